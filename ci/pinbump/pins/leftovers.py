"""The safety net of a bump: lines that still hold an old version near a mention of torch.

No list of syntaxes is ever complete, so this looks for the version itself, in every file.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from pinbump.pins.edits import Change, LeftAlone
from pinbump.pins.files import text_files
from pinbump.pins.mentions import series
from pinbump.pins.places import TORCH_WORD
from pinbump.pins.survey import Survey
from pinbump.pins.text_file import TextFile
from pinbump.util import secrets
from pinbump.util.text import one_line

_NEAR = 4  # lines
_CONTEXT = 60  # characters shown on either side
_LINE_REACH = 300  # characters; a longer line is data, and its far end is not near
_PLAIN_NUMBER = re.compile(r"\d+(?:\.|, ?)\d+")
# Code that only uses torch: torch.randn, torch::Tensor, import torch.
_USE_OF_TORCH = re.compile(r"torch\w*(?:\.(?!_*version)[A-Za-z_]|::)|\b(?:import|from) +torch")
# In the tag of a project's own image, as in trainer:2.11.0_cu128, only the build says whose version it is.
_A_BUILD = re.compile(r"cu(?<=\.\d[-_+]cu)(?:da)?\d")
_OWN_COMMENT = ("own pin, today ", "own pin, today ==")  # which `init` has written into matrix.yaml
_CHANGELOG = re.compile(r"(?i)(?:^|/)changelogs?(?:/|\.md$|\.rst$|$)")
_NAME_BEFORE = re.compile(r"([A-Za-z][\w.-]*)(?:\[[\w, -]*\])?(?:[=<>~!]=|@v?)$")


def find_leftovers(
    survey: Survey, targets: Mapping[str, Version], changes: Sequence[Change], listed: Sequence[LeftAlone]
) -> Iterator[LeftAlone]:
    """Leaves out what the bump rewrites or already lists, a lock, which its tool rewrites, and history."""
    patterns = {}
    for package, target in sorted(targets.items()):
        spellings = list(_old_spellings(survey, package, target))
        if spellings:
            patterns[package] = re.compile("|".join(spellings), re.IGNORECASE)
    if not patterns:
        return
    done = {(each.file, each.line) for each in listed}
    locks = {mention.file for mention in survey.mentions if mention.role == "lock"}
    for source in text_files(survey.root, survey.ignore, survey.sources, vendored=True):
        if source.file in locks or _CHANGELOG.search(source.file):
            continue
        if not (_holds_torch(source.file) or _holds_torch(source.text)):
            continue
        settled = _settled_spans(survey, source.file, targets, changes)
        for package, pattern in patterns.items():
            for found in pattern.finditer(source.view):
                line = source.line_at(found.start())
                if (source.file, line) in done or any(found.end() - 1 in span for span in settled):
                    continue
                if _is_near_torch(source, found, package):
                    done.add((source.file, line))
                    reason = f"it may still name the old {package}: {_excerpt(source, found)}"
                    yield LeftAlone(package, source.file, line, reason)


def _old_spellings(survey: Survey, package: str, target: Version) -> Iterator[str]:
    """Patterns for 2.11.0, 2.11, 2_11, torch211 and (2, 11), a nightly's date, and a commit that moves."""
    for old in survey.versions_left_behind(package, target):
        if old == str(target):
            continue
        major, minor, *rest = old.removesuffix(".*").split(".")
        # The look-behind follows the first digits, since a pattern that starts with a literal is far faster.
        start = rf"{major}(?<!\d{major})(?<!\d\.{major})"
        if ".dev" in old:
            yield old.rpartition(".dev")[2]
        if rest and old.partition(".dev")[0] != target.base_version:
            yield rf"{start}[._-]{minor}[._-]{rest[0]}(?!\d)"
        if series(old) == series(str(target)):
            continue
        yield rf"{start}\.{minor}(?!\d)"  # any patch: wheels built for torch2.11.0 also serve 2.11.1
        yield rf"{start}(?<=\({major}), ?{minor}(?!\d)"
        for prefix in ("torch", "torch_", "torch-", "pt", "pt_", "pt-"):
            yield rf"{major}(?<={prefix}{major})[_-]?{minor}\d?(?!\d)"
    if str(target) not in survey.versions_pinned(package):
        for mention in survey.live(package):
            if mention.kind == "commit":
                yield mention.value[:7]


def _holds_torch(text: str) -> bool:
    return any(word in text for word in ("torch", "TORCH", "Torch", "PT_")) or bool(_A_BUILD.search(text))


def _settled_spans(
    survey: Survey, file: str, targets: Mapping[str, Version], changes: Sequence[Change]
) -> list[range]:
    """What is rewritten, and the versions of packages that stay, such as torchaudio 2.11.0."""
    spans = [range(each.start, each.start + len(each.old)) for each in changes if each.file == file]
    if file not in survey.sources:
        return spans
    for mention in survey.mentions:
        stays = mention.package not in targets and mention.file == file
        if stays and mention.version and survey.live(mention.package):
            spans.append(range(mention.start, mention.end))
    return spans


def _is_near_torch(source: TextFile, found: re.Match[str], package: str) -> bool:
    before = source.view[max(0, found.start() - _LINE_REACH) : found.start()].rpartition("\n")[2]
    after = source.view[found.end() : found.end() + _LINE_REACH].partition("\n")[0]
    owner = _NAME_BEFORE.search(before)
    if owner and owner[1].islower() and not TORCH_WORD.search(owner[1]):
        return False  # pydantic==2.11.0
    if before.endswith(_OWN_COMMENT):
        return False
    own_line = before + found[0] + after
    if "," in found[0] and "ver" not in own_line.lower():
        return False  # a tensor's shape

    line = source.line_at(found.start())
    others = [*source.lines[max(0, line - 1 - _NEAR) : line + _NEAR], *source.parents(line), source.file]
    nearby = "\n".join([own_line, *(text for text in others if len(text) < _LINE_REACH)])
    if not _PLAIN_NUMBER.fullmatch(found[0]):
        return bool(TORCH_WORD.search(nearby) or _A_BUILD.search(nearby))
    # 2.11 and 0.25 are also ordinary numbers, so they need the package to be named, and not merely used.
    nearby = _USE_OF_TORCH.sub(" ", nearby)
    if package == "torch":
        return bool(TORCH_WORD.search(nearby))
    return bool(re.search(rf"(?i)(?:torch|(?<![a-z])){package.removeprefix('torch')}[\W_]", nearby))


def _excerpt(source: TextFile, found: re.Match[str]) -> str:
    # Credentials are masked first, since half of a URL would no longer be recognised.
    line = source.lines[source.line_at(found.start()) - 1]
    secrets.note_file(line, is_code=not secrets.is_env_file(source.file))
    line = secrets.mask(line).strip()
    start = max(0, line.find(found[0]) - _CONTEXT)
    return one_line(("…" if start else "") + line[start:], limit=2 * _CONTEXT)

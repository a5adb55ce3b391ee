"""Telling a version that is there on purpose from one that was forgotten."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pinbump.pins.mentions import Mention, agree, leading_version, version_order
from pinbump.pins.names import other_version_word
from pinbump.pins.places import condition_line, is_record, labels, named_on_purpose
from pinbump.pins.text_file import TextFile

_PLATFORMS = "rocm|amd|xpu|intel|ipex|tpu|xla|npu|ascend|s390x|ppc64le"
_OWN_PLATFORM = re.compile(rf"(?<![a-z0-9])({_PLATFORMS})(?![a-z0-9])")
# These vendors ship a torch of their own, on their own schedule.
_OWN_TORCH = re.compile(r"(?<![a-z0-9])(gaudi|hpu|habana|neuron|jetson)(?![a-z0-9])")
_OWN_PROJECT = re.compile(r"(?:^|/)(examples?|tutorials?|demos?|samples?|freezes?|releases|archive|history)/")
_FOR_DOCS = re.compile(r"(?<![a-z0-9])docs?(?![a-z0-9])")
_MATRIX_KEY = re.compile(r"""[\s-]*["']?(?:matrix|strategy|parallel|axes)["']? *:""")
_BRANCH = re.compile(
    r"""\s*(?:\}\s*)?(?:(?:if|elif|else|elseif|case)\b|[\w."'*|-]+\)(?:\s|$))""", re.IGNORECASE
)
_INLINE_CONDITION = re.compile(
    r"\b(?:if|else|then|markers?)\b"
    r"|; *\(?(?:python_|sys_|platform_|os_)"  # an environment marker
    r"|^\s*[\w{},!-]+: +torch"  # a tox factor
    r"|^\s*[\w.-]+ *= *\["  # an extra
)
_DEFAULT = re.compile(r"^ARG |\$\{\w+:[-=]|(?:getenv|environ\.get)\(")  # which the caller may override
_GROUP = re.compile(r"\s*[\w.-]+ *= *\[\s*$")
_IN_LIST, _IN_MATRIX = "one of a list of versions", "one of a CI matrix"
_BESIDE = range(-3, 12)  # how many lines below its torch a companion is written


def mark_variants(mentions: list[Mention], sources: Mapping[str, TextFile]) -> list[Mention]:
    """Torch goes first, since its companions and its channel follow the torch that they stand beside."""
    mentions = _without_records(mentions)
    live_torch = [mention for mention in mentions if mention.live and mention.package == "torch"]
    today = leading_version(live_torch)
    has_main_torch = any(each.version and not _OWN_TORCH.search(each.file.lower()) for each in live_torch)
    mentions = [_set_apart(each, sources[each.file], today, has_main_torch) for each in mentions]

    marked: dict[Mention, Mention] = {}
    torch: dict[str, list[Mention]] = {}
    for package in sorted({mention.package for mention in mentions}):
        own = [each for each in mentions if each.package == package and _names_a_build(each)]
        live = [each for each in own if each.live]
        for mention, reason in _reasons(live, _locked(mentions, package), torch, sources).items():
            if reason:
                marked[mention] = replace(mention, role="variant", note=reason)
        if package == "torch":
            torch = _by_file([marked.get(mention, mention) for mention in own])
    for mention in mentions:
        if mention.live and mention.kind == "channel":
            reason = _follows(mention, torch)
            if reason:
                marked[mention] = replace(mention, role="variant", note=reason)
    return [marked.get(mention, mention) for mention in mentions]


def _without_records(mentions: list[Mention]) -> list[Mention]:
    """A record of a past release stays. If it is the one file that names torch, it is no record."""
    files = {each.file for each in mentions if each.role not in ("comment", "prose") and not each.is_baseline}
    records = set(filter(is_record, files)) if len(files) > 1 else set()
    return [
        _as_set_apart(each, "a record of a past release") if each.file in records else each
        for each in mentions
    ]


def _as_set_apart(mention: Mention, reason: str) -> Mention:
    return replace(mention, role="variant" if mention.live else mention.role, note=reason, is_set_apart=True)


def is_tested_in_ci(mention: Mention) -> bool:
    return mention.note in (_IN_LIST, _IN_MATRIX) and bool(mention.version)


def _names_a_build(mention: Mention) -> bool:
    is_installed = mention.live or mention.is_set_apart
    return is_installed and (bool(mention.version) or mention.kind == "commit")


def _set_apart(mention: Mention, source: TextFile, today: str, has_main_torch: bool) -> Mention:
    """Some places hold their version on purpose, even while it is also today's pin."""
    if mention.role not in ("live", "bound", "lock") or mention.kind in ("index", "reference", "date"):
        return mention
    names = [mention.file.lower()] if mention.role == "lock" else labels(mention, source)
    torch = mention.version if mention.package == "torch" and mention.version else today
    reason = named_on_purpose(names, torch)
    vendor = _OWN_TORCH.search(mention.file.lower())
    if vendor and has_main_torch:
        reason = f"the torch that ships for {vendor[1]}"
    if not reason and mention.role != "lock" and not mention.is_requirement_check:
        line = condition_line(mention, source, today)
        if line:
            reason = f"it belongs with the condition on torch's version in line {line}"
    return _as_set_apart(mention, reason) if reason else mention


def _locked(mentions: list[Mention], package: str) -> str:
    """The newest version in the project's own locks."""
    locks = (each for each in mentions if each.role == "lock" and each.package == package and each.is_exact)
    own = (each.version for each in locks if not each.is_set_apart and not _aside(each.file))
    return max(own, key=version_order, default="")


def _reasons(
    own: list[Mention], locked: str, torch: Mapping[str, list[Mention]], sources: Mapping[str, TextFile]
) -> dict[Mention, str]:
    """For each live mention of one package, why it is a variant; empty if it is not."""
    by_file = _by_file(own)
    reasons = {}
    tested = set()
    for mention in own:
        reason = _one_of_several(mention, by_file[mention.file], sources[mention.file])
        reasons[mention] = reason or _follows(mention, torch)
        if reasons[mention] in (_IN_LIST, _IN_MATRIX) and mention.version:
            tested.add(mention.version)

    rest = [mention for mention in own if not reasons[mention]]
    by_file = _by_file(rest)
    excuses = {each: _may_differ(each, by_file[each.file], sources[each.file], tested) for each in rest}
    firm = [mention for mention in rest if not excuses[mention]]
    leading = leading_version(firm) or leading_version(rest)
    if not firm and leading:  # beside a range of today's series, an exact pin may be an old platform's
        series = (each.version for each in rest if each.kind in ("range", "series"))
        leading = max([leading, *(each for each in series if not agree(each, leading))], key=version_order)
    if tested and not firm and any(_differ(rest[0], other) for other in rest):
        leading = max(tested, key=version_order)  # only stale defaults are left, so CI has the last word
    if locked and all(_aside(mention.file) for mention in rest):
        leading = locked
    commits = {mention.value[:7] for mention in firm if mention.kind == "commit"}
    for mention in rest:
        if mention.version and leading:
            differs = not agree(mention.version, leading)
        else:
            differs = bool(firm) and mention.value[:7] not in commits
        if differs:
            reasons[mention] = excuses[mention]
    return reasons


def _by_file(mentions: list[Mention]) -> dict[str, list[Mention]]:
    files: dict[str, list[Mention]] = {}
    for mention in mentions:
        files.setdefault(mention.file, []).append(mention)
    return files


def _follows(mention: Mention, torch: Mapping[str, list[Mention]]) -> str:
    """The note of the nearest torch, if that one is a variant."""
    beside = []
    for other in torch.get(mention.file, []):
        # A companion under the same name or condition has been set apart in its own right.
        if mention.line - other.line in _BESIDE and (not other.is_set_apart or other.line == mention.line):
            beside.append(other)
    if not beside:
        return ""
    nearest = min(beside, key=lambda other: (other.line > mention.line, abs(other.line - mention.line)))
    return "" if nearest.live else nearest.note


def _one_of_several(mention: Mention, in_file: list[Mention], source: TextFile) -> str:
    word = other_version_word(mention.variable)
    if word:
        return f"its name says `{word}`"
    others = [other for other in in_file if _differ(mention, other)]
    if mention.variable and any(_share_a_list(mention, other, source) for other in others):
        return _IN_LIST
    if others and _in_ci_matrix(mention, source) and any(_in_ci_matrix(other, source) for other in others):
        return _IN_MATRIX
    return ""


def _aside(file: str) -> str:
    """What the file is for, if that is not the project itself."""
    path = file.lower()
    if platform := _OWN_PLATFORM.search(path) or _OWN_TORCH.search(path):
        return f"the pin for {platform[1]}"
    if project := _OWN_PROJECT.search(path):
        return f"under {project[1]}/"
    return "the pin for the docs" if _FOR_DOCS.search(path) else ""


def _may_differ(mention: Mention, in_file: list[Mention], source: TextFile, tested: set[str]) -> str:
    """Why this mention need not match the others. While it does match, it is live and moves with them."""
    path, line = mention.file.lower(), source.lines[mention.line - 1]
    if reason := _aside(path):
        return reason
    for label in labels(mention, source):
        word = other_version_word(label)
        if word:
            return f"its place says `{word}`"
    if _in_ci_matrix(mention, source):
        return _IN_MATRIX
    if tested and mention.version and _DEFAULT.search(line):
        return "a default, where CI chooses among several versions"
    if any(_differ(mention, other) for other in in_file):
        parents = list(source.parents(mention.line))
        in_group = path.endswith(".toml") and any(map(_GROUP.match, parents))
        if in_group or _INLINE_CONDITION.search(line) or any(map(_BRANCH.match, parents)):
            return "one of several alternatives in its file"
    return ""


def _in_ci_matrix(mention: Mention, source: TextFile) -> bool:
    if not mention.file.endswith((".yml", ".yaml")):
        return False
    return any(map(_MATRIX_KEY.match, (source.lines[mention.line - 1], *source.parents(mention.line))))


def _differ(one: Mention, other: Mention) -> bool:
    return bool(one.version and other.version) and not agree(one.version, other.version)


def _share_a_list(one: Mention, other: Mention, source: TextFile) -> bool:
    first, second = sorted((one, other), key=lambda mention: mention.start)
    return one.variable == other.variable and one.variable not in source.view[first.end : second.start]

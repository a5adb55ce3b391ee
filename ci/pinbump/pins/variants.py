"""Telling a second version that is there on purpose from one that was forgotten."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pinbump.pins.mentions import Mention, agree, leading_version
from pinbump.pins.names import other_version_word
from pinbump.pins.text_file import TextFile

_PLATFORMS = "rocm|amd|xpu|intel|ipex|gaudi|hpu|habana|neuron|tpu|xla|npu|ascend|jetson|s390x|ppc64le"
_OWN_PLATFORM = re.compile(rf"(?<![a-z0-9])({_PLATFORMS})(?![a-z0-9])")
_OWN_PROJECT = re.compile(r"(?:^|/)(examples?|tutorials?|demos?|samples?)/")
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
_GROUP = re.compile(r"\s*[\w.-]+ *= *\[\s*$")
_HEADING = re.compile(r"\s*(?:def )?[\w.-]+(?:\(.*\))? *(?::|= *\[|\{)\s*$")
_IN_LIST, _IN_MATRIX = "one of a list of versions", "one of a CI matrix"
_BESIDE = range(-3, 12)  # how many lines below its torch a companion is written


def mark_variants(mentions: list[Mention], sources: Mapping[str, TextFile]) -> list[Mention]:
    """Torch goes first, since its companions and its channel follow the torch pin that they stand beside."""
    marked: dict[Mention, Mention] = {}
    torch: dict[str, list[Mention]] = {}
    for package in sorted({mention.package for mention in mentions}):
        own = [
            mention
            for mention in mentions
            if mention.live and mention.package == package and (mention.version or mention.kind == "commit")
        ]
        reasons = _reasons(own, torch, sources)
        marked |= {
            mention: replace(mention, role="variant", note=reason)
            for mention, reason in reasons.items()
            if reason
        }
        if package == "torch":
            torch = _by_file([marked.get(mention, mention) for mention in own])
    for mention in mentions:
        if mention.live and mention.kind == "channel" and (reason := _follows(mention, torch)):
            marked[mention] = replace(mention, role="variant", note=reason)
    return [marked.get(mention, mention) for mention in mentions]


def _reasons(
    own: list[Mention], torch: Mapping[str, list[Mention]], sources: Mapping[str, TextFile]
) -> dict[Mention, str]:
    """For each live pin of one package, why it is a variant; empty if it is not."""
    by_file = _by_file(own)
    reasons = {
        mention: _always_apart(mention, by_file[mention.file], sources[mention.file])
        or _follows(mention, torch)
        for mention in own
    }
    tested = {
        mention.version
        for mention, reason in reasons.items()
        if reason in (_IN_LIST, _IN_MATRIX) and mention.version
    }
    rest = [mention for mention in own if not reasons[mention]]
    by_file = _by_file(rest)
    excuses = {
        mention: _may_differ(mention, by_file[mention.file], sources[mention.file], tested)
        for mention in rest
    }
    firm = [mention for mention in rest if not excuses[mention]]
    leading = leading_version(firm) or leading_version(rest)
    commits = {mention.value[:7] for mention in firm if mention.kind == "commit"}
    for mention in rest:
        if mention.version and leading:
            differs = not agree(mention.version, leading)
        else:
            differs = bool(firm) and mention.value[:7] not in commits
        reasons[mention] = excuses[mention] if differs else ""
    return reasons


def _by_file(mentions: list[Mention]) -> dict[str, list[Mention]]:
    files: dict[str, list[Mention]] = {}
    for mention in mentions:
        files.setdefault(mention.file, []).append(mention)
    return files


def _follows(mention: Mention, torch: Mapping[str, list[Mention]]) -> str:
    beside = [other for other in torch.get(mention.file, []) if mention.line - other.line in _BESIDE]
    nearest = min(
        beside, key=lambda other: (other.line > mention.line, abs(other.line - mention.line)), default=None
    )
    return nearest.note if nearest and not nearest.live else ""


def _always_apart(mention: Mention, in_file: list[Mention], source: TextFile) -> str:
    if word := other_version_word(mention.variable):
        return f"its name says `{word}`"
    others = [other for other in in_file if _differ(mention, other)]
    if mention.variable and any(_share_a_list(mention, other, source) for other in others):
        return _IN_LIST
    if others and _in_ci_matrix(mention, source) and any(_in_ci_matrix(other, source) for other in others):
        return _IN_MATRIX
    return ""


def _may_differ(mention: Mention, in_file: list[Mention], source: TextFile, tested: set[str]) -> str:
    """Why this pin need not match the others. While it does match, it is live and moves with them."""
    path, line = mention.file.lower(), source.lines[mention.line - 1]
    if found := _OWN_PLATFORM.search(path):
        return f"the pin for {found[1]}"
    if found := _OWN_PROJECT.search(path):
        return f"under {found[1]}/"
    parents = list(source.parents(mention.line))
    if word := next(filter(None, map(other_version_word, (path, *filter(_HEADING.match, parents)))), ""):
        return f"its place says `{word}`"
    if _in_ci_matrix(mention, source):
        return _IN_MATRIX
    if line.startswith("ARG ") and mention.version and any(agree(mention.version, other) for other in tested):
        return "the default of an argument, and one of a CI matrix"
    if any(_differ(mention, other) for other in in_file):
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

"""Telling a second version that is there on purpose from one that was forgotten."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pinbump.pins.mentions import Pin, agree, leading_version
from pinbump.pins.names import other_version_word
from pinbump.pins.text_file import Source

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


def mark_variants(pins: list[Pin], sources: Mapping[str, Source]) -> list[Pin]:
    """Torch goes first, since its companions and its channel follow the torch pin that they stand beside."""
    marked: dict[Pin, Pin] = {}
    torch: dict[str, list[Pin]] = {}
    for package in sorted({pin.package for pin in pins}):
        own = [
            pin
            for pin in pins
            if pin.live and pin.package == package and (pin.version or pin.kind == "commit")
        ]
        reasons = _reasons(own, torch, sources)
        marked |= {
            pin: replace(pin, role="variant", note=reason) for pin, reason in reasons.items() if reason
        }
        if package == "torch":
            torch = _by_file([marked.get(pin, pin) for pin in own])
    for pin in pins:
        if pin.live and pin.kind == "channel" and (reason := _follows(pin, torch)):
            marked[pin] = replace(pin, role="variant", note=reason)
    return [marked.get(pin, pin) for pin in pins]


def _reasons(own: list[Pin], torch: Mapping[str, list[Pin]], sources: Mapping[str, Source]) -> dict[Pin, str]:
    """For each live pin of one package, why it is a variant; empty if it is not."""
    by_file = _by_file(own)
    reasons = {
        pin: _always_apart(pin, by_file[pin.file], sources[pin.file]) or _follows(pin, torch) for pin in own
    }
    tested = {
        pin.version for pin, reason in reasons.items() if reason in (_IN_LIST, _IN_MATRIX) and pin.version
    }
    rest = [pin for pin in own if not reasons[pin]]
    by_file = _by_file(rest)
    excuses = {pin: _may_differ(pin, by_file[pin.file], sources[pin.file], tested) for pin in rest}
    firm = [pin for pin in rest if not excuses[pin]]
    leading = leading_version(firm) or leading_version(rest)
    commits = {pin.value[:7] for pin in firm if pin.kind == "commit"}
    for pin in rest:
        if pin.version and leading:
            differs = not agree(pin.version, leading)
        else:
            differs = bool(firm) and pin.value[:7] not in commits
        reasons[pin] = excuses[pin] if differs else ""
    return reasons


def _by_file(pins: list[Pin]) -> dict[str, list[Pin]]:
    files: dict[str, list[Pin]] = {}
    for pin in pins:
        files.setdefault(pin.file, []).append(pin)
    return files


def _follows(pin: Pin, torch: Mapping[str, list[Pin]]) -> str:
    beside = [other for other in torch.get(pin.file, []) if pin.line - other.line in _BESIDE]
    nearest = min(beside, key=lambda other: (other.line > pin.line, abs(other.line - pin.line)), default=None)
    return nearest.note if nearest and not nearest.live else ""


def _always_apart(pin: Pin, in_file: list[Pin], source: Source) -> str:
    if word := other_version_word(pin.variable):
        return f"its name says `{word}`"
    others = [other for other in in_file if _differ(pin, other)]
    if pin.variable and any(_share_a_list(pin, other, source) for other in others):
        return _IN_LIST
    if others and _in_ci_matrix(pin, source) and any(_in_ci_matrix(other, source) for other in others):
        return _IN_MATRIX
    return ""


def _may_differ(pin: Pin, in_file: list[Pin], source: Source, tested: set[str]) -> str:
    """Why this pin need not match the others. While it does match, it is live and moves with them."""
    path, line = pin.file.lower(), source.lines[pin.line - 1]
    if found := _OWN_PLATFORM.search(path):
        return f"the pin for {found[1]}"
    if found := _OWN_PROJECT.search(path):
        return f"under {found[1]}/"
    parents = list(source.parents(pin.line))
    if word := next(filter(None, map(other_version_word, (path, *filter(_HEADING.match, parents)))), ""):
        return f"its place says `{word}`"
    if _in_ci_matrix(pin, source):
        return _IN_MATRIX
    if line.startswith("ARG ") and pin.version and any(agree(pin.version, other) for other in tested):
        return "the default of an argument, and one of a CI matrix"
    if any(_differ(pin, other) for other in in_file):
        in_group = path.endswith(".toml") and any(map(_GROUP.match, parents))
        if in_group or _INLINE_CONDITION.search(line) or any(map(_BRANCH.match, parents)):
            return "one of several alternatives in its file"
    return ""


def _in_ci_matrix(pin: Pin, source: Source) -> bool:
    if not pin.file.endswith((".yml", ".yaml")):
        return False
    return any(map(_MATRIX_KEY.match, (source.lines[pin.line - 1], *source.parents(pin.line))))


def _differ(one: Pin, other: Pin) -> bool:
    return bool(one.version and other.version) and not agree(one.version, other.version)


def _share_a_list(one: Pin, other: Pin, source: Source) -> bool:
    first, second = sorted((one, other), key=lambda pin: pin.start)
    return one.variable == other.variable and one.variable not in source.view[first.end : second.start]

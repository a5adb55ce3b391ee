"""Telling a second version that is there on purpose from one that was forgotten."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pinbump.pins.model import Pin, agree, leading_version
from pinbump.pins.names import other_version_word
from pinbump.pins.source import Source

_OWN_PLATFORM = re.compile(
    r"(?<![a-z0-9])(rocm|amd|xpu|intel|ipex|gaudi|hpu|habana"
    r"|neuron|tpu|xla|npu|ascend|jetson|s390x|ppc64le)(?![a-z])"
)
_OWN_PROJECT = re.compile(r"(?:^|/)(examples?|tutorials?|demos?|samples?)/")
_MATRIX_KEY = re.compile(r"""[\s-]*["']?(?:matrix|strategy|parallel|axes)["']? *:""")
_BRANCH = re.compile(
    r"""\s*(?:\}\s*)?(?:(?:if|elif|else|elseif|case)\b|[\w."'*|-]+\)(?:\s|$))""", re.IGNORECASE
)
_INLINE_CONDITION = re.compile(
    r"\b(?:if|else|then|markers?)\b|; *\(?(?:python_|sys_|platform_|os_)|^\s*[\w{},!-]+: +torch|^\s*[\w.-]+ *= *\["
)
_GROUP = re.compile(r"\s*[\w.-]+ *= *\[\s*$")
_FARTHEST_PARENT = 400  # lines


def mark_variants(pins: list[Pin], sources: Mapping[str, Source]) -> list[Pin]:
    """Companions go second, since each follows the torch pin that it stands beside."""
    marked = {pin: pin for pin in pins}
    torch: dict[str, list[Pin]] = {}
    for package in sorted({pin.package for pin in pins if pin.live}):
        own = [
            pin
            for pin in pins
            if pin.live and pin.package == package and (pin.version or pin.kind == "commit")
        ]
        reasons = {pin: _always_apart(pin, own, sources[pin.file]) or _follows(pin, torch) for pin in own}
        rest = [pin for pin in own if not reasons[pin]]
        excuses = {pin: _may_differ(pin, rest, sources[pin.file]) for pin in rest}
        firm = [pin for pin in rest if not excuses[pin]]
        leading = leading_version(firm) or leading_version(rest)
        for pin in own:
            differs = not agree(pin.version, leading) if pin.version and leading else bool(firm)
            if reason := reasons[pin] or (excuses[pin] if differs else ""):
                marked[pin] = replace(pin, role="variant", note=reason)
            if package == "torch":
                torch.setdefault(pin.file, []).append(marked[pin])
    return [marked[pin] for pin in pins]


def _follows(pin: Pin, torch: Mapping[str, list[Pin]]) -> str:
    beside = torch.get(pin.file, []) if pin.package != "torch" else []
    # Companions are written after their torch, so the one above wins a tie.
    nearest = min(beside, key=lambda other: (abs(other.line - pin.line), other.line), default=None)
    return nearest.note if nearest and not nearest.live else ""


def _always_apart(pin: Pin, own: list[Pin], source: Source) -> str:
    if word := other_version_word(pin.variable):
        return f"its name says `{word}`"
    others = [other for other in own if other.file == pin.file and _differ(pin, other)]
    if pin.variable and any(_share_a_list(pin, other, source) for other in others):
        return "one of a list of versions"
    if others and in_ci_matrix(pin, source) and any(in_ci_matrix(other, source) for other in others):
        return "one of a CI matrix"
    return ""


def _may_differ(pin: Pin, own: list[Pin], source: Source) -> str:
    """Why this pin need not match the others. While it does match, it is live and moves with them."""
    path = pin.file.lower()
    if found := _OWN_PLATFORM.search(path):
        return f"the pin for {found[1]}"
    if found := _OWN_PROJECT.search(path):
        return f"under {found[1]}/"
    parents = list(_parents(pin, source))
    headings = [
        parent
        for parent in parents
        if re.fullmatch(r"\s*(?:def )?[\w.-]+(?:\(.*\))? *(?::|= *\[|\{)\s*", parent)
    ]
    if word := next(filter(None, map(other_version_word, (path, *headings))), ""):
        return f"its place says `{word}`"
    if in_ci_matrix(pin, source):
        return "one of a CI matrix"
    if any(other.file == pin.file and _differ(pin, other) for other in own):
        in_group = path.endswith(".toml") and any(map(_GROUP.match, parents))
        if (
            in_group
            or _INLINE_CONDITION.search(source.lines[pin.line - 1])
            or any(map(_BRANCH.match, parents))
        ):
            return "one of several alternatives in its file"
    return ""


def in_ci_matrix(pin: Pin, source: Source) -> bool:
    lines = (source.lines[pin.line - 1], *_parents(pin, source))
    return pin.file.endswith((".yml", ".yaml")) and any(map(_MATRIX_KEY.match, lines))


def _differ(one: Pin, other: Pin) -> bool:
    return bool(one.version and other.version) and not agree(one.version, other.version)


def _share_a_list(one: Pin, other: Pin, source: Source) -> bool:
    first, second = sorted((one, other), key=lambda pin: pin.start)
    return one.variable == other.variable and one.variable not in source.view[first.end : second.start]


def _parents(pin: Pin, source: Source) -> Iterator[str]:
    """The lines that enclose a pin, by indentation, from the nearest outwards."""

    def indent(line: str) -> int:
        return len(line) - len(line.lstrip(" \t-"))

    depth = indent(source.lines[pin.line - 1])
    for line in reversed(source.lines[max(0, pin.line - _FARTHEST_PARENT) : pin.line - 1]):
        if line.strip() and not line.lstrip().startswith("#") and indent(line) < depth:
            depth = indent(line)
            yield line

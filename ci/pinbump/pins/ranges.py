"""Ranges of versions in any spelling: which versions one holds, and how it moves."""

import re
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.pins.mentions import Mention, agree, leading_version, series

_CLAUSE = re.compile(r"(?P<operator>[<>]=?|[~!=]=|[~^])(?P<gap> *)(?P<number>\d+(?:\.\d+)*)(?P<rest>[\w.*]*)")
_FLOORS = (">=", ">", "~=", "~", "^", "==")


def standard_range(text: str) -> str:
    """A range as pip writes it. One with alternatives, such as `^1 || ^2`, stays as it is."""
    return text if "|" in text else ",".join(_standard(found[0]) for found in _CLAUSE.finditer(text))


def _standard(clause: str) -> str:
    """Poetry's ^2.6 and ~2.6 mean ~=2.6 and ~=2.6.0; below 1.0 its ^ is as narrow as its ~."""
    clause = clause.replace(" ", "")
    clause = re.sub(r"^(?:~|\^(?=0))(\d+\.\d+)(\.\d+)?$", lambda f: f"~={f[1]}{f[2] or '.0'}", clause)
    return re.sub(r"^\^((\d+)[\d.]*)$", r">=\1,==\2.*", clause)


def excludes(text: str, version: str) -> bool:
    """`version` may be a series, such as 2.11.*, of which the range must then take no release."""
    patches = [version.replace("*", str(patch)) for patch in range(30 if "*" in version else 1)]
    try:
        return not any(SpecifierSet(standard_range(text)).filter(patches, prereleases=True))
    except InvalidSpecifier:
        return False


def top_series(text: str) -> str:
    """The last series that a range takes, such as 2.11.*. Empty if it has no such cap."""
    for found in _CLAUSE.finditer(text):
        major, minor = (*map(int, found["number"].split(".")), 0)[:2]
        for last in (minor, minor - 1) if minor else (minor,):
            later = (f"{major}.{last + step}.*" for step in (1, 2))  # two, since `!=` may skip one
            if not excludes(text, f"{major}.{last}.*") and all(excludes(text, each) for each in later):
                return f"{major}.{last}.*"
    return ""


def _floor_series(text: str) -> str:
    floors = [found["number"] for found in _CLAUSE.finditer(text) if found["operator"] in _FLOORS]
    return f"{series(floors[0] + '.0')}.*" if floors else ""


def is_narrow(text: str) -> bool:
    """Whether a range takes one series alone."""
    return bool(top_series(text)) and top_series(text) == _floor_series(text)


def moved_range(text: str, target: Version, *, raises_floor: bool) -> str:
    """The range in its own spelling, with each bound that shuts out `target` moved just far enough."""

    def moved(found: re.Match[str]) -> str:
        operator, parts = found["operator"], found["number"].split(".")
        rises = raises_floor and operator in _FLOORS
        if operator == "!=" or not (rises or excludes(found[0], str(target))):
            return found[0]
        release, length = [target.major, target.minor, target.micro], max(2, len(parts))
        if operator == "<":
            caps_a_patch = any(map(int, parts[2:]))
            release[1:] = [target.minor, target.micro + 1] if caps_a_patch else [target.minor + 1, 0]
        elif operator == "<=" and target.micro:
            length = 3
        rest = found["rest"] if operator == "<" or found["rest"] == ".*" else ""
        number = ".".join(map(str, release[:length]))
        return f"{'>=' if operator == '>' else operator}{found['gap']}{number}{rest}"

    return _CLAUSE.sub(moved, text)


def promote_ranges(mentions: list[Mention]) -> list[Mention]:
    """A range of one series is a pin. So is a wider `~=`, where nothing else pins or locks its package."""
    # A matrix's baseline only repeats the pin, which must be somewhere else.
    pinned = {m.package for m in mentions if m.version and m.role in ("live", "lock") and not m.is_baseline}
    pinned |= {each.package for each in mentions if each.role == "bound" and is_narrow(each.value)}

    def is_pin(bound: Mention) -> bool:
        is_alone = bound.package not in pinned and bool(re.fullmatch(r"~= *[\d.]+", bound.value))
        return is_alone or is_narrow(bound.value)

    return [
        replace(each, role="live", version=_floor_series(each.value))
        if each.role == "bound" and is_pin(each)
        else each
        for each in mentions
    ]


def demote_ranges(mentions: list[Mention]) -> list[Mention]:
    """A range of another series than the pin's is not drift, and only a bound."""

    def differs(bound: Mention) -> bool:
        today = leading_version(each for each in mentions if each.live and each.package == bound.package)
        return not agree(bound.version, today)

    return [
        replace(each, role="bound", version="")
        if each.kind == "range" and each.live and differs(each)
        else each
        for each in mentions
    ]

"""Blank what two runs may differ in: the installed version of torch, and the addresses in a test's name."""

import re

from pinbump.incell.pinbump_ids import steady  # type: ignore[import-not-found]

_RELEASE = r"\d{1,4}\.\d{1,4}\.\d{1,4}(?:(?:a|b|rc)\d{1,3})?"
_LOCAL = r"\+(?:cpu|cu\d|rocm|xpu|git)(?:[\w.]{0,40}\w)?"
# Only torch and the packages built with it have such versions.
_BUILD = re.compile(rf"(?<![\w.]){_RELEASE}(?:\.dev\d{{8}}(?:{_LOCAL})?|{_LOCAL})")
_NAMED = re.compile(
    rf"(?i)\b(?:py)?torch(?:\.__version__)?(?: version)?(?: is)?[ :=('-]{{1,3}}({_RELEASE})(?!\.?\d)"
)
_BUNDLED = re.compile(r"(?<=, NCCL version )\d[\d.]*\d")  # signs every NCCL error, and moves with torch
_ASKS_FOR = re.compile(
    r"(?i)(?:[<>~!]=? ?|\b(?:require[sd]?|needs?|expect(?:s|ed)?|since|at least|(?:removed|deprecated) in"
    r"|(?:built|compiled) \w+)(?: (?:py)?torch)?(?: version)?[ :=]{1,2})$"
)


def without_torch_version(text: str, version: str) -> str:
    text = _BUILD.sub(_blank, _BUNDLED.sub("<torch>", text))
    if not version:
        return _NAMED.sub(_blank, text)
    own = "|".join(map(re.escape, (version, version.partition("+")[0] or version)))
    return re.sub(rf"(?<![\d.])(?:{own})(?!\w|\.\d)", _blank, text)


def _blank(match: re.Match[str]) -> str:
    start = match.start(match.lastindex or 0)
    if _ASKS_FOR.search(match.string[max(0, start - 40) : start]):
        return match[0]
    return match.string[match.start() : start] + "<torch>"


def steady_name(name: str, torch_version: str = "") -> str:
    """The name as a cell compares it, and without the version of torch, which differs between cells."""
    return name and without_torch_version(steady(name), torch_version)

"""Blank the numbers that a run measures, and leave those that a program states: shapes, counts and codes."""

import re
from enum import Enum
from typing import NamedTuple

from pinbump.causes.terminal import with_rules

_FLOAT = r"(?:\d{1,30}\.\d{1,30}(?:[eE][-+]?\d{1,3})?|\d{1,30}\.?[eE][-+]?\d{1,3})"
_EDGE = r"(?<![\w.])[-+]?"
_END = r"(?!\w|\.\d)"
_NUMBER = rf"{_EDGE}(?:{_FLOAT}|\d{{1,30}})"
_FLOATS = re.compile(rf"{_EDGE}{_FLOAT}{_END}")

_TIME_UNIT = r"(?:[nu\u00b5m]?s|(?:milli|micro|nano)?(?:secs?|seconds)|mins|minutes|hours)"
_STATISTIC = (
    r"(?:(?:diff(?:erence)?|mean|median|std|mse|rmse|sq?nr|psnr|loss|similarity|accuracy|elapsed|took"
    r"|(?:abs|absolute|rel|relative|max|mean)[ _]err(?:or)?)(?: (?:of|is|was))?[ :=(]{1,3}|(?:max|min|abs): )"
)
_RULES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"{_NUMBER} ?{_TIME_UNIT}\b(?![=-])", "<time>"),
        (rf"{_NUMBER}(?:/{_FLOAT})? ?(?:[KMGT]i?B|kB)\b", "<size>"),
        (rf"{_EDGE}{_FLOAT} ?%", "<n>%"),
        (r"(?i)\b(seed[=: ]{1,2})\d+", r"\1<n>"),
        (r"(?i)(out of resources?: [\w ]{1,40}, required:) \d+(, hardware limit:) \d+", r"\1 <n>\2 <n>"),
        (r"\b(unexpected pos) \d+ vs \d+", r"\1 <n>"),  # where a write stopped
        # How far two results lie apart, and where. A NaN stays, and so do the tolerance and the total.
        (r"(?i)(mismatch(?:ed elements)?:) \d+ (/ \d+)(?: \((?:<n>|\d+)%\))?", r"\1 <n> \2"),
        (rf"(?i)((?:absolute|relative) difference[a-z ]{{0,30}}:) {_NUMBER}\.?", r"\1 <n>"),
        (rf"(?i)(?<![a-z])({_STATISTIC}) ?{_EDGE}{_FLOAT}{_END}(?:(?:,| vs\.?) [-+]?{_FLOAT})?", r"\1<n>"),
        (rf"\b(err(?:or)?(?: of|=)?) ?{_EDGE}\d\.\d{{2,30}}(?:e-?\d+)?{_END}", r"\1 <n>"),
        (r"(<n>|\bnan|\binf) at index (?:\([\d, ]{0,200}\)|\d+)", r"\1"),
        (rf"\u00b1 {_NUMBER}", "\u00b1 <n>"),
        (r"(?m)^(?:\[[\d, ]{1,99}\]: .{1,60} \(ACTUAL\), .*|(?:First \d+ m|M)ismatch\w* .{0,9}ind\w+:)$", ""),
    )
)
# These know a measured value by the blank that the rules above have left.
_AFTERWARDS = (
    (re.compile(r"At index \d+ (diff: <n>)"), r"\1"),
    (re.compile(r"(?m)^[\d(), ]{1,40}\| <n> {1,40}\| .*\n?"), ""),  # a row of pytest.approx's table
)

_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|not enough memory|failed to allocate", re.I)
_BYTES = re.compile(rf"{_NUMBER} ?bytes\b")
_SENTENCE_END = re.compile(r"(?<=[a-z>)]\.) ")
# pytest escapes the line ends in a value's repr, and cuts a long one with dots at any character.
_TENSOR = re.compile(
    r"""(\b(?:tensor|array)\((?=\[|[^,()]{1,40}(?:\)|,\ [a-z]))\[{0,40}|\b(?:ACTUAL|DESIRED):\ \[{1,40})
    ((?:nan|inf|True|False|[-+\d\s,\[\]ej]|\\n?|\.\.\.(?:n|[Trualse]{1,4})\b|[TrueFals]{1,4}(?=\.\.\.)|\.)+)""",
    re.X,
)
_NUMBER_LIST = re.compile(r"\[[-+\d.,e\s\u00b1]+\]")
_LONG_FRACTION = re.compile(r"\.\d{4}|\d\.\d{1,3}\.\.\.")


_MAY_HOLD_FIGURES = re.compile(r"(?i)\d(?:\.|e[-+\d]| ?[kmgt]i?b| ?bytes)|mismatch|diff|[ _]err")
_MISMATCHES = re.compile(r"(?i)mismatch(?:ed elements|es)?[:=] ?(\d{1,30})(?: ?/ ?\d+)?(?: \([\d.e-]+%\))?")
_DIFFERENCE = re.compile(
    r"(?i)(?:absolute difference[a-z ]{0,30}"
    r"|(?:max|abs|mean)\w{0,5}[ _](?:abs\w{0,5}[ _])?(?:diff|err)\w{0,6})"
    rf"(?: (?:of|is|was))?[ :=(]{{1,3}}(?:tensor\()?({_NUMBER})"
)
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([KMGTk])i?B|bytes)\b")
_SCALAR = re.compile(rf"\b(?:tensor|array)\(\[?({_NUMBER})\]?(?=[,)])(?!, ?[-\d])")
# These jump about between two equally wrong results, or with the machine's load.
_UNTELLING = re.compile(
    rf"(?i)relative difference[a-z ]{{0,30}}: {_NUMBER}|{_NUMBER} ?{_TIME_UNIT}\b|\u00b1 {_NUMBER}"
    r"|(?m:^\[[\d, ]{1,99}\]: .{1,60} \(ACTUAL\), .*|^[\d(), ]{1,40}\| .*)"
)


class Quantity(Enum):
    MISMATCHES = "mismatches"
    DIFFERENCE = "difference"
    SIZE = "size"
    OTHER = "other"


class Figure(NamedTuple):
    quantity: Quantity
    value: float
    text: str


def figures_in(text: str) -> tuple[Figure, ...]:
    """The measurements that say how bad a failure is. Its cause leaves them out."""
    if not _MAY_HOLD_FIGURES.search(text):
        return ()
    figures = []
    for quantity, pattern in ((Quantity.MISMATCHES, _MISMATCHES), (Quantity.DIFFERENCE, _DIFFERENCE)):
        for found in pattern.finditer(text):
            figures.append(Figure(quantity, float(found[1]), found[1]))
        text = pattern.sub(" ", text)
    # Out of memory, the first size is the one that was asked for. The rest tell of the machine.
    sizes = list(_SIZE.finditer(text))
    for found in sizes[:1] if _OUT_OF_MEMORY.search(text) else sizes:
        unit = 1024 ** " KMGT".index((found[2] or " ").upper())
        figures.append(Figure(Quantity.SIZE, float(found[1]) * unit, found[0]))
    text = _UNTELLING.sub(" ", _SIZE.sub(" ", text))
    text = _NUMBER_LIST.sub(" ", _TENSOR.sub(" ", _SCALAR.sub(r" \1 ", text)))
    for number in _FLOATS.findall(text):
        figures.append(Figure(Quantity.OTHER, float(number), number))
    return tuple(figures)


def without_measurements(text: str) -> str:
    text = _TENSOR.sub(_tensor, text)
    text = _NUMBER_LIST.sub(lambda match: "[<values>]" if _LONG_FRACTION.search(match[0]) else match[0], text)
    text = with_rules(_RULES, text)
    text = _FLOATS.sub(lambda match: "<n>" if _is_measured(match[0]) else match[0], text)
    text = with_rules(_AFTERWARDS, text)
    if _OUT_OF_MEMORY.search(text):
        text = "\n".join(map(_without_memory_report, text.split("\n")))
    return text


def _tensor(match: re.Match[str]) -> str:
    """The rank stays, and so does a NaN or an infinity: that is another fault than a small error."""
    opening, values = match.groups()
    if not re.search(r"\d|nan|inf|True|False", values):
        return match[0]
    special = "".join(f" with {word}" for word in ("nan", "inf") if word in values)
    return f"{opening}<values{special}>" + ("\n" if values.rstrip(" ").endswith("\n") else " ")


def _is_measured(number: str) -> bool:
    """People type 0.001, 2.11 and 65504.0. They do not type 0.0137 or 1.25437."""
    whole, _, fraction = number.lower().lstrip("+-").partition("e")[0].partition(".")
    significant = len((whole + fraction).lstrip("0"))
    return fraction not in ("", "0") and significant >= (3 if len(fraction) >= 4 else 5)


def _without_memory_report(line: str) -> str:
    """After "out of memory" comes an account of who holds how much, in as many sentences as there are."""
    found = _OUT_OF_MEMORY.search(line)
    if not found:
        return line
    first, *rest = _SENTENCE_END.split(_BYTES.sub("<size>", line[found.start() :]))
    return " ".join((line[: found.start()] + first, *(each for each in rest if "<size>" not in each)))

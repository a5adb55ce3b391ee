"""Blank the numbers that a run measures, and leave those that a program states: shapes, counts and codes."""

import re

_INTEGER = r"\d{1,30}"
_FLOAT = r"(?:\d{1,30}\.\d{0,30}(?:[eE][-+]?\d{1,3})?|\d{1,30}[eE][-+]?\d{1,3})"
_NUMBER = rf"(?<![\w.])[-+]?(?:{_FLOAT}|{_INTEGER})"
_FLOATS = re.compile(rf"(?<![\w.])[-+]?{_FLOAT}(?<!\.)(?![\w]|\.\d)")

_QUANTITIES = (
    (
        rf"{_NUMBER} ?(?:[nu\u00b5m]s|(?:milli|micro|nano)?sec(?:ond)?s?|s|min(?:ute)?s?|hours?)\b(?!=)",
        "<time>",
    ),
    (rf"{_NUMBER} ?(?:[KMGT]i?B|kB)\b", "<size>"),
    (r"(?i)(mismatch(?:ed elements)?:) \d+ (/ \d+) \([\d.e+-]{1,20}%\)", r"\1 <n> \2"),
    (rf"(?i)(difference[a-z ]{{0,30}}:) {_NUMBER}", r"\1 <n>"),
    (r"(<n>|nan|inf) at index (?:\([\d, ]{0,200}\)|\d+)", r"\1"),
    (
        r"(?m)^ ?\[[\d, ]{1,99}\]: .{1,60} \(ACTUAL\), .{1,60} \(DESIRED\)$|^(?:First \d+ m|M)ismatch\w* .*:$",
        "",
    ),
    (rf"(?<![\w.]){_FLOAT} ?%", "<n>%"),
    (r"(?i)\b(seed[=: ]{1,2})\d+", r"\1<n>"),
)
_RULES = tuple((re.compile(pattern), replacement) for pattern, replacement in _QUANTITIES)

_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|not enough memory|failed to allocate", re.I)
_BYTES = re.compile(rf"{_NUMBER} ?(?:bytes|B)\b")
_STATISTIC = re.compile(
    r"^assert |^\+? ?(?:where|and) |\b(?:diff\w*|mismatch\w*|mean|median|max|min|std|mse|rmse|s?q?nr|psnr|loss"
    r"|similarity|accuracy|close|obtained|actual|elapsed|duration|took|abs(?:olute)? err\w*)(?:\b|_)",
    re.I,
)
_LIMIT = re.compile(
    r"(?:tol(?:erance)?|threshold|up to|version|python|torch|cuda|opset|tosa)[ =:<>(-]{0,4}$", re.I
)
_VALUE = r"(?:[-+]?(?:\d[\d.]{0,40}(?:e[-+]?\d+)?j?|nan|inf)|True|False)"
_TENSOR = re.compile(
    r"(?:\b(?:tensor|array|Tensor)\(|\b(?:ACTUAL|DESIRED): (?=\[))(\[*)((?:[-+\d\s.,\[\]ej]|nan|inf|True|False)+)"
)
_FLOAT_LIST = re.compile(rf"\[ ?[-+]?{_FLOAT}(?:,? {{1,9}}(?:[-+]?{_FLOAT}|\.\.\.)){{1,999}} ?\]")


def without_measurements(text: str) -> str:
    text = _TENSOR.sub(_tensor, text)
    text = _FLOAT_LIST.sub(lambda match: "[<values>]" if re.search(r"\.\d{3}", match[0]) else match[0], text)
    if _OUT_OF_MEMORY.search(text):
        text = _BYTES.sub("<size>", text)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return "\n".join(map(_without_floats, text.split("\n")))


def _tensor(match: re.Match[str]) -> str:
    """The rank stays, and so does a NaN or an infinity: that is another fault than a small error."""
    head = match.string[match.start() : match.start(1)]
    if not re.search(_VALUE, match[2]):
        return match[0]
    special = "".join(f" with {word}" for word in ("nan", "inf") if word in match[2])
    return f"{head}{match[1]}<values{special}>" + ("\n" if match[2].endswith("\n") else "")


def _without_floats(line: str) -> str:
    """Nobody types five significant digits; in a line of statistics, fewer are measured too."""
    statistics = bool(_STATISTIC.search(line))

    def blank(match: re.Match[str]) -> str:
        digits = re.sub(r"\D", "", match[0].lower().partition("e")[0]).lstrip("0")
        stated = _LIMIT.search(line[max(0, match.start() - 16) : match.start()])
        return "<n>" if len(digits) >= 5 or (statistics and not stated) else match[0]

    return _FLOATS.sub(blank, line)

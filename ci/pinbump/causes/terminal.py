"""Text as a terminal would show it."""

import re
from collections.abc import Iterable

# pytest writes the escape character as #x1B, and some runners as U+FFFD or its control picture.
_ESCAPE = re.compile(
    r"(?:\x1b|#x(?:00)?1[Bb]|\\x1b|\\033|\\u001b|\u241b|\ufffd)"
    r"(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B|\]8;[^\n\x07\x1b#]{0,200}(?:\x07|#x07|(?:\x1b|#x1B)\\))"
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Compilers choose their quotes by the locale.
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# What launchers and CI put before every line that a process prints.
_LOG_PREFIX = re.compile(
    r"""^(?:\[rank\ ?\d+\]:\ ?|\(\w{1,40}\ pid=\d{1,9}[^()\n]{0,40}\)\ ?
    |\[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d[.,\d]{0,10}Z?\]?\ ){1,4}""",
    re.M | re.X,
)


def plain(text: str) -> str:
    """Without colour codes, control characters and log prefixes, and with one kind of line end."""
    text = _ESCAPE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    text = without_log_prefixes(_CONTROL.sub(lambda match: f"#x{ord(match[0]):02X}", text))
    return text if text.isascii() else text.translate(_QUOTES)


def without_log_prefixes(text: str) -> str:
    return _LOG_PREFIX.sub("", text)


def with_rules(rules: Iterable[tuple[re.Pattern[str], str]], text: str) -> str:
    """Apply each replacement in turn. Few match, and `search` finds that out sooner than `sub`."""
    for pattern, replacement in rules:
        if pattern.search(text):
            text = pattern.sub(replacement, text)
    return text


def squeezed(text: str) -> str:
    return " ".join(text.split())


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())

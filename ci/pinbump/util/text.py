"""Making other programs' text safe to store and to show."""

import difflib
import fnmatch
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import urlsplit, urlunsplit

from pinbump.util import secrets

_ESCAPE_CODE = re.compile(r"(?:\x1b|#x1B)\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2])) if "@" in parts.netloc else url


def printable(text: str) -> str:
    """Drop colour codes, and spell out every other character that would steer a display."""
    text = _ESCAPE_CODE.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int = 400) -> str:
    # Masked before it is cut, since half a secret would no longer be recognised.
    line = " ".join(printable(secrets.mask_document(text[: limit * 4 + 4096])[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that mends a misspelt word."""
    options = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(options)}." if options else "There are none to choose from."


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def matches(pattern: str, text: str) -> bool:
    """A glob in which only * and ? are special, since test names are full of brackets."""
    return bool(_glob(pattern).match(text))

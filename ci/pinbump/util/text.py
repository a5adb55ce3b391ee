"""Making other programs' text safe to store and to show."""

import difflib
import fnmatch
import hashlib
import re
from collections.abc import Callable, Iterable
from functools import cache
from urllib.parse import unquote, urlsplit, urlunsplit

_USERINFO = re.compile(r"(?<=://)[^/\s\"'<>]{1,2000}@")
_ESCAPE_CODE = re.compile(r"(?:\x1b|#x1B)\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A shorter secret would blank out ordinary words. It is still masked wherever it stands in a URL.
_SHORTEST_SECRET = 6
_MARKED = re.compile(r"\*\*\*\*~[0-9a-f]{8}")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2])) if "@" in parts.netloc else url


class Redactor:
    """Masks the credentials of any URL, and those of the given URLs wherever they turn up."""

    def __init__(self, urls: Iterable[str] = ()) -> None:
        given = (parts.password or parts.username or "" for parts in map(urlsplit, urls))
        secrets = {form for secret in given for form in (secret, unquote(secret))}
        self._secrets = sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return self._masked(text, lambda secret: "****")

    def in_name(self, name: str) -> str:
        """For a test's name: each mask bears a mark of what it hides, so that two names stay two."""
        return self._masked(name, _marked_mask)

    def _masked(self, text: str, mask: Callable[[str], str]) -> str:
        def mask_login(found: re.Match[str]) -> str:
            login = found[0].removesuffix("@")
            return found[0] if login == "git" or _MARKED.fullmatch(login) else f"{mask(login)}@"

        if "@" in text:
            text = _USERINFO.sub(mask_login, text)
        for secret in self._secrets:
            if secret in text:
                text = text.replace(secret, mask(secret))
        return text


@cache
def _marked_mask(secret: str) -> str:
    # Slow to compute and short, so that the mark is of little use for guessing the secret.
    mark = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"pinbump", 20_000, dklen=4)
    return f"****~{mark.hex()}"


def printable(text: str) -> str:
    """Drop colour codes, and spell out every other character that would steer a display."""
    text = _ESCAPE_CODE.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int = 400) -> str:
    line = " ".join(printable(text[: limit * 4]).split())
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

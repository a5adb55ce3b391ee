"""Turning a user's file into text, whichever Unicode encoding their editor or shell gave it."""

import json
from dataclasses import dataclass

_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Encoding:
    """How a file is written. `encode(decode(data))` gives the very same bytes."""

    name: str = "utf-8"  # with its byte order, as in utf-16-le, so the codec adds no mark of its own
    mark: bytes = b""

    def decode(self, data: bytes) -> str:
        """The text after the mark. Raises UnicodeDecodeError on broken UTF-16 or UTF-32."""
        return data.removeprefix(self.mark).decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self._errors)

    @property
    def _errors(self) -> str:
        # Latin-1 and its kin are read as UTF-8, and their other bytes only need to survive.
        return "surrogateescape" if self.name == "utf-8" else "surrogatepass"


def detect_encoding(head: bytes) -> Encoding:
    """From a file's first bytes: their mark, or else where the zeros of an ASCII character fall."""
    detected = json.detect_encoding(head).removesuffix("-sig")
    names = [detected]
    if detected in ("utf-16", "utf-32"):
        names = [f"{detected}-le", f"{detected}-be"]
    for name in names:
        mark = _BYTE_ORDER_MARK.encode(name)
        if head.startswith(mark):
            return Encoding(name, mark)
    return Encoding(detected)


def decode(data: bytes, errors: str = "replace") -> str:
    """The text of a file that will not be written back."""
    encoding = detect_encoding(data)
    return data.removeprefix(encoding.mark).decode(encoding.name, errors)

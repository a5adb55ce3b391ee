"""The text of a JUnit file: decoding it in pieces, and bounding what is kept of it."""

import codecs
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from pinbump.util.decoding import Encoding, detect_encoding

KEPT_CHARS = 256 * 1024  # of a giant text, at each end
_CHUNK = 1024 * 1024


class UnreadableJUnit(Exception):
    """The file gives no results at all. The message says why."""


def decoded(stream: BinaryIO) -> Iterator[str]:
    """The file's text in pieces. Decoded here because expat knows only four encodings."""
    chunk = stream.read(_CHUNK)
    detected = detect_encoding(chunk)
    chunk, encoding = chunk.removeprefix(detected.mark), detected.name
    if detected == Encoding("utf-8"):  # legible as ASCII, so the file may name its encoding
        declared = re.match(rb"""\s*<\?xml[^>]{0,99}?encoding\s*=\s*["']([\w.-]+)""", chunk)
        encoding = declared[1].decode() if declared else "utf-8"
        if encoding.lower().startswith(("utf-16", "utf-32")):  # it was legible as ASCII, so that is untrue
            encoding = "utf-8"
    try:
        b"<".decode(encoding, "ignore")  # refuses codecs that are not text, such as zlib
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, UnicodeError):
        raise UnreadableJUnit(f"line 1: unknown encoding {encoding!r}") from None
    line = 1
    while chunk:
        following = stream.read(_CHUNK)
        try:
            text = decoder.decode(chunk, not following)
        except UnicodeError as error:
            line += chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise UnreadableJUnit(f"line {line}: the text is not valid {encoding}") from None
        yield text
        line += text.count("\n")
        chunk = following


class BoundedText:
    """Gathers text, keeping both ends of a giant one and a checksum of the rest."""

    def __init__(self, start: str = "") -> None:
        self.kept, self.left_out, self.checksum = start, 0, 0

    def add(self, text: str) -> None:
        self.kept += text
        if len(self.kept) > 4 * KEPT_CHARS:
            self._cut()

    def _cut(self) -> None:
        middle = self.kept[KEPT_CHARS:-KEPT_CHARS]
        self.left_out += len(middle)
        self.checksum = zlib.crc32(middle.encode(errors="replace"), self.checksum)
        self.kept = self.kept[:KEPT_CHARS] + self.kept[-KEPT_CHARS:]

    def __str__(self) -> str:
        if not self.left_out and len(self.kept) < 3 * KEPT_CHARS:
            return self.kept
        self._cut()
        gap = f"\n[{self.left_out} characters left out, checksum {self.checksum}]\n"
        return self.kept[:KEPT_CHARS] + gap + self.kept[KEPT_CHARS:]


def tail_of(text: str) -> str:
    """The end of a test's output, from the start of a line."""
    tail = text[-KEPT_CHARS // 4 :]
    return tail if tail == text else tail.partition("\n")[2] or tail

"""A text file, decoded so that encoding it again gives the same bytes."""

import io
import os
import re
import stat
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pinbump.util.decoding import Encoding, detect_encoding

SIZE_LIMIT = 8 << 20
_SNIFF = 4096
_CONTINUES = ("\\", " `", " ^")  # sh, PowerShell, cmd
_FILLERS = ("", "then", "(", "{")  # they say less about a block than the line above them
_LONGEST_COMMAND = 60  # lines


@dataclass(frozen=True)
class TextFile:
    file: str
    text: str
    encoding: Encoding = field(default_factory=Encoding)

    def encode(self, text: str) -> bytes:
        return self.encoding.encode(text)

    @cached_property
    def view(self) -> str:
        """The text with every line ended by LF alone, and every offset unchanged."""
        return self.text.replace("\r\n", " \n").replace("\r", "\n") if "\r" in self.text else self.text

    @cached_property
    def lines(self) -> list[str]:
        return self.view.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.view))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def parents(self, line: int) -> Iterator[str]:
        for number in self.parent_numbers(line):
            yield self.lines[number - 1]

    def parent_numbers(self, line: int) -> Iterator[int]:
        """The lines that enclose this one, by indentation, from the nearest outwards."""
        while line := self._parent_lines[line - 1]:
            yield line

    def indent(self, line: int) -> int:
        """The dash of a YAML list counts as indentation."""
        text = self.lines[line - 1]
        return len(text) - len(text.lstrip(" \t-"))

    @cached_property
    def _parent_lines(self) -> list[int]:
        parents: list[int] = []
        enclosing = [(-1, 0)]  # indent and line
        for number, line in enumerate(self.lines, 1):
            indent = self.indent(number)
            parents.append(next(parent for depth, parent in reversed(enclosing) if depth < indent))
            if line.strip() not in _FILLERS and not line.lstrip().startswith("#"):
                while enclosing[-1][0] >= indent:
                    enclosing.pop()
                enclosing.append((indent, number))
        return parents

    def command_lines(self, line: int) -> range:
        """The lines that are joined to this one by continuation marks."""

        def continues(number: int) -> bool:
            return 1 <= number < len(self.lines) and self.lines[number - 1].rstrip().endswith(_CONTINUES)

        first = last = line
        while continues(first - 1) and line - first < _LONGEST_COMMAND:
            first -= 1
        while continues(last) and last - line < _LONGEST_COMMAND:
            last += 1
        return range(first, last + 1)


def read_text_file(root: Path, file: str) -> TextFile | None:
    """None for what is not text, is too large, or is a link: its target is read under its own name."""
    path = f"{root}/{file}"  # as text: for thousands of files, pathlib costs as much as the reading
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > SIZE_LIMIT:
        return None
    with io.FileIO(path) as stream:
        head = stream.read(_SNIFF)
        encoding = detect_encoding(head)
        if not _is_text(head, encoding):
            return None
        data = head + stream.read() if len(head) < status.st_size else head
    try:
        return TextFile(file, encoding.decode(data), encoding)
    except UnicodeDecodeError:
        return None


def _is_text(head: bytes, encoding: Encoding) -> bool:
    if encoding.mark or b"\0" not in head:
        return True
    # Zeros with no mark mean a binary file, unless they are the other halves of ASCII characters.
    return encoding.name != "utf-8" and bool(re.match(r"[\t-~]{4}", head.decode(encoding.name, "replace")))

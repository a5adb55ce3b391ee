"""Find the frames of a traceback, in any of pytest's styles or the interpreter's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from pinbump.causes.tracebacks import CHAIN_LINK, UNDERLINE

_NATIVE = re.compile(r'File "(?P<path>[^"]{1,999})", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?')
# `in name` comes before its source in pytest's short style. Its long style puts the place after the source.
_PYTEST = re.compile(r"(?P<path>\S.{0,999}?\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+)$| |$)")
_MARGIN = re.compile(r"(?:E(?= |$))?[\s|+]*")
_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_STANDARD_LIBRARY = re.compile(r"^<|/lib(?:64)?/python\d[\d.]*t?/|/Lib/")
_STACK_DUMP = "(most recent call first)"


@dataclass(frozen=True)
class Frame:
    path: str  # as printed, with forward slashes
    line: int
    function: str = ""
    source: str = ""
    rows: tuple[int, ...] = ()  # where its place and its source stand among the lines of the text
    # FX quotes the stack that once made a graph's node. The error did not pass through those frames.
    quoted: bool = False

    @property
    def installed_path(self) -> str:
        """The path from site-packages, if the file lies there."""
        parts = _INSTALLED.split(self.path)
        return parts[-1] if len(parts) > 1 else ""

    @property
    def in_torch(self) -> bool:
        return self.installed_path.startswith("torch/")

    @property
    def in_python(self) -> bool:
        return not self.installed_path and bool(_STANDARD_LIBRARY.search(self.path))


@dataclass
class _Stack:
    """The frames of one exception, as they were printed."""

    heading: str = ""
    link: str = ""  # the sentence that chains it to the stack before
    frames: list[Frame] = field(default_factory=list)

    def deepest_first(self) -> list[Frame]:
        return self.frames if _STACK_DUMP in self.heading else self.frames[::-1]


def frames_in(lines: Sequence[str]) -> list[Frame]:
    """Every frame, the nearest to the error first."""
    ordered: list[Frame] = []
    for before, stack in pairwise([_Stack(), *_stacks(lines)]):
        if _wraps(stack, before):
            ordered += stack.deepest_first()
        else:
            ordered[:0] = stack.deepest_first()
    return sorted(ordered, key=lambda frame: frame.quoted)


def _wraps(stack: _Stack, before: _Stack) -> bool:
    """Whether the real error lies in the frames that were printed before this stack."""
    if "direct cause" in stack.link or stack.heading.startswith("Thread "):
        return True
    if not (stack.link and stack.frames and before.frames):
        return False
    # A handler that raises puts the error in other words. One that goes on, and fails later, has a new error.
    handler, raiser = before.frames[0], stack.frames[-1]
    if (handler.path, handler.function) == (raiser.path, raiser.function):
        return True
    return any(each.in_torch for each in before.frames) and not any(each.in_torch for each in stack.frames)


def _stacks(lines: Sequence[str]) -> list[_Stack]:
    stacks = [_Stack()]
    marked: int | None = None  # the row to which pytest's long style last pointed
    quoted = False
    for row, line in enumerate(lines):
        words = _without_margin(line)
        if CHAIN_LINK.match(words):
            stacks.append(_Stack(link=words))
            quoted = False
        elif "(most recent call " in words or words == "from user code:":
            if stacks[-1].frames:
                stacks.append(_Stack())
            stacks[-1].heading = words
            quoted = False
        elif words == "Original traceback:":
            quoted = True
        elif line.startswith("> "):
            marked = row
        elif native := _NATIVE.match(words):
            stacks[-1].frames.append(replace(_frame(native, lines, row, row + 1), quoted=quoted))
        elif ".py:" in line and line == words and (place := _PYTEST.match(line)):
            source = row + 1 if place["function"] else marked
            # Any warning looks like this too. A frame has its source, or ends pytest's one-line style.
            if source is not None or row == len(lines) - 1:
                stacks[-1].frames.append(_frame(place, lines, row, source))
            marked = None
    return stacks


def _without_margin(line: str) -> str:
    margin = _MARGIN.match(line)
    return line[margin.end() if margin else 0 :].rstrip()


def _frame(place: re.Match[str], lines: Sequence[str], row: int, source_row: int | None) -> Frame:
    frame = Frame(place["path"].replace("\\", "/"), int(place["line"]), place["function"] or "", rows=(row,))
    if source_row is None or source_row >= len(lines):
        return frame
    line = lines[source_row]
    source = _without_margin(line.removeprefix(">"))
    is_source = source_row < row or _depth(line) > _depth(lines[row])
    error_below = line.startswith("E ") and not lines[row].startswith("E ")
    if not is_source or error_below or source == "???" or UNDERLINE.match(source):
        return frame
    return replace(frame, source=source, rows=(row, source_row))


def _depth(line: str) -> int:
    return len(line.rstrip()) - len(_without_margin(line))

"""Find the exceptions in a Python traceback, in any of pytest's styles or the interpreter's own."""

import re
from typing import NamedTuple

from pinbump.causes.terminal import indent_of, squeezed

CHAIN_LINK = re.compile(r"\s*(?:The above exception was the direct cause|During handling of the above exc)")
NATIVE_START = re.compile(r"\s*(?:\+ Exception Group |Exception Group )?Traceback \(most recent call last\):")
PYTEST_ERROR_LINE = re.compile(r"\s*E(?: |$)")
UNDERLINE = re.compile(r"\s*[~^][~^ ]*$")
# An exception's type with nothing after it.
WORDLESS = re.compile(r"(?:^|: )[\w.]{0,99}(?:Error|Exception|StopIteration):? ?$", re.M)

_NATIVE_FRAME = re.compile(r'\s*File "[^"]*", line \d+')
_SHORT_FRAME = re.compile(r"\S.{0,999}:\d{1,9}: in \S{1,200}$")
_GROUP_RULE = re.compile(r"\s*\+(?:-\+)?-{8}")
_GROUP_MARGIN = re.compile(r"\s*[|+](?: |$)")
_ONE_LINE_DEF = re.compile(r"^(?:async )?def \w+\([^()]*\): ?")
_REWRITTEN_ASSERT = re.compile(r"^ {0,9}(?:AssertionError: )?assert ", re.M)
_CHECK_CALL = re.compile(r"(?:^|[;:] ?)(?:with )?(?:\w{1,40}\.){0,6}(?:assert\w{1,60}|raises|warns)\(")


class Raised(NamedTuple):
    text: str
    statement: str = ""  # the source that failed, only where the text says too little without it


def exceptions_in(text: str) -> list[Raised]:
    """In the order printed: a chain's root comes first. Empty when the text is no traceback."""
    lines = text.splitlines()
    found: list[Raised] = []
    for section in _sections(lines):
        if NATIVE_START.match(next((line for line in section if line.strip()), "")):
            found += _native(section)
        elif raised := _pytest(section):
            found += raised
        elif len(section) < len(lines):  # a link in a chain that was never raised has no frames
            found.append(Raised("\n".join(section).strip()))
    return [raised for raised in found if raised.text]


def _sections(lines: list[str]) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for line in lines:
        if CHAIN_LINK.match(line):
            sections.append([])
        else:
            sections[-1].append(line)
    return sections


def _pytest(lines: list[str]) -> list[Raised]:
    """Each run of `E` lines is an exception. A frame's source follows `>`, or `file:line: in name`."""
    blocks: list[tuple[list[str], list[list[str]]]] = []
    frames: list[list[str]] = []
    in_block = in_source = False
    for line in lines:
        # In a log, a line may start with E by chance: pytest's have a frame above, or a wide margin.
        if PYTEST_ERROR_LINE.match(line) and (frames or line.startswith("E   ") or in_block):
            if not in_block:
                blocks.append(([], frames))
                frames = []
            blocks[-1][0].append(line.lstrip()[1:])
            in_block, in_source = True, False
            continue
        in_block = False
        if line.lstrip().startswith("> ") and (line[0] == ">" or not in_source):
            frames.append([line.lstrip()[1:]])
            in_source = True
        elif _SHORT_FRAME.match(line):
            frames.append([])
            in_source = True
        elif not line.strip():
            in_source = False
        elif in_source and not UNDERLINE.match(line):
            frames[-1].append(line)
    return [_raised(block, sources) for block, sources in blocks]


def _native(lines: list[str]) -> list[Raised]:
    """A group's members are drawn in boxes; each is read as a traceback of its own."""
    if not any(_GROUP_RULE.match(line) for line in lines):
        return [_after_frames(lines)]
    boxes: list[list[str]] = [[]]
    for line in lines:
        if _GROUP_RULE.match(line):
            boxes.append([])
        else:
            margin = _GROUP_MARGIN.match(line)
            boxes[-1].append(line[margin.end() :] if margin else line)
    group, *members = [[_after_frames(part) for part in _sections(box)] for box in boxes]
    # Concurrent tasks fail in any order.
    return [raised for chain in (*sorted(members), group) for raised in chain]


def _after_frames(lines: list[str]) -> Raised:
    frames: list[list[str]] = [[]]
    margin = None
    for at, line in enumerate(lines):
        if margin is None and NATIVE_START.match(line):
            margin = indent_of(line)
        elif margin is not None and _NATIVE_FRAME.match(line):
            frames.append([])
        elif line.strip() and (margin is None or indent_of(line) <= margin):
            return _raised(lines[at:], frames)
        elif not UNDERLINE.match(line):
            frames[-1].append(line)
    return Raised(squeezed(" ".join(frames[-1])))  # the traceback was cut short


def _raised(lines: list[str], frames: list[list[str]]) -> Raised:
    margin = min((indent_of(line) for line in lines if line.strip()), default=0)
    text = "\n".join(line[margin:] for line in lines).strip("\n")
    sources = [_ONE_LINE_DEF.sub("", squeezed(" ".join(frame))) for frame in frames] or [""]
    return Raised(text, _telling_statement(text, sources))


def _telling_statement(text: str, sources: list[str]) -> str:
    """Two checks in one test can fail with the same words: `assert False`, or tensors that are not close."""
    if _REWRITTEN_ASSERT.search(text) or text.startswith(("SyntaxError", "IndentationError")):
        return sources[-1]
    if text.startswith(("AssertionError", "Failed: DID NOT")) and not sources[-1].startswith("assert "):
        for source in reversed(sources):
            if _CHECK_CALL.search(source):
                return source
    wordless = WORDLESS.search(text) or not any(map(str.isspace, text.strip()))
    return sources[-1] if wordless else ""

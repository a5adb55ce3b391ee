"""Find the exceptions in a Python traceback, in any of pytest's styles or the interpreter's own."""

import re
from typing import NamedTuple

from pinbump.causes.terminal import indent_of, squeezed

CHAIN_LINK = re.compile(r"\s*(?:The above exception was the direct cause|During handling of the above exc)")
NATIVE_START = re.compile(r"\s*(?:Exception Group )?Traceback \(most recent call last\):")
NATIVE_FRAME = re.compile(r'\s*File "[^"]*", line \d+')
PYTEST_ERROR_LINE = re.compile(r"\s*E(?: |$)")
UNDERLINE = re.compile(r"\s*[~^][~^ ]*$")

_SHORT_FRAME = re.compile(r"\S.{0,999}:\d+: in \S+$")
_GROUP_RULE = re.compile(r"\s*\+(?:-\+)?-{8}")
_GROUP_MARGIN = re.compile(r"\s*[|+](?: |$)")


class Raised(NamedTuple):
    text: str
    statement: str = ""  # the source that raised it


def exceptions_in(text: str) -> list[Raised]:
    """In the order printed: a chain's root comes first. Empty when the text is no traceback."""
    lines = text.splitlines()
    found: list[Raised] = []
    for section in _sections(lines):
        first = next((line for line in section if line.strip()), "")
        if NATIVE_START.match(first.replace("+", " ", 1)):
            found += _native(section)
        elif raised := _pytest(section):
            found += raised
        elif found or len(section) < len(lines):  # an exception that was never raised has no frames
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
    blocks: list[tuple[list[str], list[str]]] = []
    statement: list[str] = []
    in_block = in_statement = False
    for line in lines:
        if PYTEST_ERROR_LINE.match(line) and (line[0] == "E" or statement):
            if not in_block:
                blocks.append(([], statement))
            blocks[-1][0].append(line.lstrip()[1:])
            in_block, in_statement = True, False
            continue
        in_block = False
        if line.lstrip().startswith("> ") and (line[0] == ">" or not in_statement):
            statement, in_statement = [line.lstrip()[1:]], True
        elif _SHORT_FRAME.match(line):
            statement, in_statement = [], True
        elif not line.strip():
            in_statement = False
        elif in_statement and not UNDERLINE.match(line):
            statement.append(line)
    # pytest's E lines come with a frame, or first; in a log, a line may start with E by chance.
    if not any(source for _, source in blocks) and not (lines and lines[0].startswith("E   ")):
        blocks = [block for block in blocks if block[0][0].startswith("   ")]
    return [Raised(_dedented(block), squeezed(" ".join(source))) for block, source in blocks]


def _dedented(lines: list[str]) -> str:
    margin = min((indent_of(line) for line in lines if line.strip()), default=0)
    return "\n".join(line[margin:] for line in lines).strip("\n")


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
    statement: list[str] = []
    margin = None
    for at, line in enumerate(lines):
        if margin is None and NATIVE_START.match(line):
            margin = indent_of(line)
        elif margin is not None and NATIVE_FRAME.match(line):
            statement = []
        elif line.strip() and (margin is None or indent_of(line) <= margin):
            return Raised(_dedented(lines[at:]), squeezed(" ".join(statement)))
        elif not UNDERLINE.match(line):
            statement.append(line)
    return Raised(squeezed(" ".join(statement)))

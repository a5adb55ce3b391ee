"""Which of the project's uses of torch ran.

The recorder sees the lines that touched a tensor. Tracing every line would be slow, so the others
are inferred from those: a statement ran if it stands on the way to one that was seen, or plainly after it.
"""

import ast
import contextlib
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pinbump.checks.sources import SourceSet
from pinbump.pins.files import project_files
from pinbump.util import process, storage

Lines = dict[str, tuple[int, ...]]  # by file
_LEAVES = (ast.Return, ast.Raise, ast.Break, ast.Continue)
_ALWAYS_ENTERED = (ast.With, ast.AsyncWith, ast.Try, ast.ClassDef)


def places_in(project: Path, ignore: tuple[str, ...], log: process.Log) -> Lines:
    """The lines on which the `api` check finds a use of torch."""
    sources = SourceSet(["torch"])
    sources.add_project(
        project, [file for file in project_files(project, ignore, with_reports=True) if file.endswith(".py")]
    )
    cache = storage.cache_folder() / "scans" / storage.short_hash(project.resolve().name) / "reach.json"
    places = {file.path: {use.line for use in file.scan.uses} for file in sources.scan(cache, log)}
    return {file: tuple(sorted(lines)) for file, lines in sorted(places.items()) if lines}


def reached_of(places: Lines, project: Path, seen: dict[str, set[int]]) -> Lines:
    """`seen` has every file that was imported or run, with the lines that the recorder saw in it."""
    reached = {}
    for file in sorted(places.keys() & seen.keys()):
        with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ran = set(lines_that_ran(ast.parse((project / file).read_bytes()).body, seen[file]))
            reached[file] = tuple(line for line in places[file] if line in ran)
    return reached


def lines_that_ran(block: Sequence[ast.stmt], seen: Collection[int]) -> Iterator[int]:
    """Of a block that was entered."""
    last_seen = max((place for place, each in enumerate(block) if _holds([each], seen)), default=-1)
    for place, statement in enumerate(block):
        own = set(_lines([statement]))
        for inner in _blocks_in(statement):
            own -= set(_lines(inner)) - {statement.lineno}
            is_entered = isinstance(statement, _ALWAYS_ENTERED) and inner is statement.body
            if is_entered or _holds(inner, seen):
                yield from lines_that_ran(inner, seen)
        yield from own
        if place >= last_seen and _may_leave(statement):
            return


def _lines(block: Sequence[ast.stmt]) -> range:
    first = min(node.lineno for node in (block[0], *getattr(block[0], "decorator_list", ())))
    return range(first, (block[-1].end_lineno or first) + 1)


def _holds(block: Sequence[ast.stmt], seen: Collection[int]) -> bool:
    lines = _lines(block)
    return any(line in lines for line in seen)


def _blocks_in(statement: ast.stmt) -> list[list[ast.stmt]]:
    holders = (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    blocks = (getattr(holder, name, None) for holder in holders for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def _may_leave(statement: ast.stmt) -> bool:
    """A branch that only raises is a check of arguments, and is taken to have passed."""
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return False
    inner = (each for block in _blocks_in(statement) for each in block if not isinstance(each, ast.Raise))
    return isinstance(statement, _LEAVES) or any(map(_may_leave, inner))

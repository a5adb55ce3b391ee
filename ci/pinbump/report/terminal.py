"""The report on a terminal, or as plain lines where there is none."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Grid,
    Heading,
    Hyperlink,
    Line,
    Paragraph,
    Verbatim,
)
from pinbump.model.results import IN_COPIES, NO_LIBRARY, Revision
from pinbump.model.triage import Category, Triage, Verdict
from pinbump.report.outline import experiments_outline, outline
from pinbump.report.words import NO_TESTS, is_linkable, job_words, place_of
from pinbump.util.text import one_line, printable

_STYLES = {Verdict.PASS: "green", Verdict.REGRESSION: "red", Verdict.INCONCLUSIVE: "yellow", None: ""}
_DIFF_STYLES = {"+": "green", "-": "red"}
_TRACED = tuple(category for category in Category if category.meaning.traced)
_SCREEN_LINES, _BRIEF_LINES = 40, 3
_DETAIL = Detail(causes=15, items=6, places=10, diff_lines=12, traces=_TRACED, environments=False)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go quiet when the reader has left, as `head` does. rich would exit with 1, as for a regression."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() else 10_000  # a log keeps its lines whole
    return _Console(stderr=errors, width=width, markup=False, emoji=False, highlight=False)


def inert(text: str) -> str:
    """Text that neither a terminal nor a CI runner reading the log will act on."""
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", printable(text)).replace("##[", "## [")


def show_triage(triage: Triage, next_command: str = "") -> None:
    """A report that would not fit a screen gives only a few lines to what does not affect the verdict."""
    notes = tuple(note for note in triage.notes if not note.endswith((IN_COPIES, NO_LIBRARY)))
    shown = _without_idle_checks(replace(triage, notes=notes, next_step=""))
    if not triage.revision.merge_base:  # the reader knows when it ran, and on what
        shown = replace(shown, started="", revision=Revision())
    if triage.since and not (triage.since.appeared or triage.since.gone):
        shown = replace(shown, since=None)
    blocks = list(outline(_said_once(shown), _DETAIL))
    screen = console()
    with screen.capture() as whole:
        _draw(screen, blocks)
    _draw(screen, blocks if whole.get().count("\n") <= _SCREEN_LINES else _shortened(blocks))
    if step := triage.next_step or next_command:
        _draw(screen, [Paragraph([""]), Paragraph([f"Next: {step}."])])


def _without_idle_checks(triage: Triage) -> Triage:
    """A project with no compiled code has no use for a column of `abi`."""
    busy = {square.suite for row in triage.grid for square in row.squares if job_words(square) != NO_TESTS}
    idle = set(triage.checks) - busy
    grid = [replace(row, squares=tuple(s for s in row.squares if s.suite not in idle)) for row in triage.grid]
    return replace(triage, grid=tuple(grid), suites=tuple(name for name in triage.suites if name not in idle))


def _said_once(triage: Triage) -> Triage:
    """A job that stopped is one fact, however many tests it lost, and a check may have told its cause."""
    checked = {str(at) for test in triage.tests if test.category is Category.NEW for at in test.places}
    causes, problems = list(triage.causes), []
    for problem in triage.problems:
        for group in [each for each in causes if each.section is Category.LOST and not each.known]:
            if set(group.cells) <= set(problem.cells) and set(group.suites) <= set(problem.suites):
                causes.remove(group)
                problem = replace(problem, lost_tests=problem.lost_tests + len(group.tests))
        if problem.origin and place_of(problem.origin) in checked:
            problem = replace(problem, trace="", callers=(), leads=(), comparison=None)
        problems.append(problem)
    unexamined = triage.unexamined
    if not any(group.section is Category.LOST for group in causes):
        unexamined = tuple(each for each in unexamined if each.reason != Category.LOST.words)
    return replace(triage, causes=tuple(causes), problems=tuple(problems), unexamined=unexamined)


def _shortened(blocks: Sequence[Block]) -> Iterator[Block]:
    starts = [at for at, block in enumerate(blocks) if isinstance(block, Heading) and block.level == 2]
    for start, end in itertools.pairwise([0, *starts, len(blocks)]):
        heading, *body = blocks[start:end]
        assert isinstance(heading, Heading)
        if heading.effect:
            yield from blocks[start:end]
            continue
        lines = [block.line for block in body if isinstance(block, Heading)]
        lines = lines or [line for block in body if isinstance(block, Bullets) for line in block.lines]
        yield from (heading, Bullets(lines[:_BRIEF_LINES])) if lines else (heading,)
        if len(lines) > _BRIEF_LINES:
            yield Bullets([["The report has the rest."]])


def show_experiments(triage: Triage) -> None:
    show_blocks(experiments_outline(triage, _DETAIL))


def show_blocks(blocks: Iterable[Block]) -> None:
    _draw(console(), blocks)


def _draw(screen: Console, blocks: Iterable[Block]) -> None:
    for block in blocks:
        match block:
            case Heading(level, line, effect):
                text = Text(_line(line), style=f"bold {_STYLES[effect]}{' underline' if level == 2 else ''}")
                screen.print(*(() if level == 1 else ("",)), text, sep="\n")
            case Paragraph(line):
                screen.print(Text(_line(line)), soft_wrap=True)  # a link must stay whole
            case Bullets(lines):
                screen.print(Text("\n".join(f"  - {_line(line)}" for line in lines)))
            case Verbatim(diff, "diff"):
                for row in inert(diff).splitlines():
                    screen.print(Text(f"    {row}", style=_DIFF_STYLES.get(row[:1], "dim")), soft_wrap=True)
            case Verbatim(verbatim):
                quoted = "\n".join(f"    {line}" for line in inert(verbatim).splitlines())
                screen.print(Text(quoted, style="dim"), soft_wrap=True)
            case Grid():
                screen.print("", _table(block, screen.is_terminal), sep="\n")


def _line(line: Line) -> str:
    return inert("".join(_part(part).replace("\n", " ") for part in line))


def _part(part: str | Hyperlink) -> str:
    if not isinstance(part, Hyperlink):
        return part
    return f"{part.text}: {part.address}" if is_linkable(part.address) else part.text


def _table(grid: Grid, drawn: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD if drawn else None, pad_edge=False, show_edge=False)
    for name in grid.header:
        table.add_column(Text(inert(one_line(name))), overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(inert(one_line(text)), style=_STYLES[effect]) for text, effect in row))
    return table

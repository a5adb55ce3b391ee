"""The answer of `pinbump supported`, for people."""

import shlex
from collections.abc import Iterator, Sequence

from pinbump.model.blocks import Block, Bullets, Grid, Heading, Paragraph, Quoted
from pinbump.model.triage import Verdict
from pinbump.supported.answer import FAIL, INCONCLUSIVE, PASS, Support, VersionRow
from pinbump.util.text import count, one_line

_EFFECTS = {PASS: Verdict.PASS, FAIL: Verdict.REGRESSION, INCONCLUSIVE: Verdict.INCONCLUSIVE}
_CAUSES_SHOWN = 5


def support_blocks(support: Support, repro_options: Sequence[str]) -> Iterator[Block]:
    yield Heading(1, [_sentence(support)], support.verdict)
    yield Grid(["torch", "Python", "Result", "Tests", "Cause"], [_cells(row) for row in support.versions])
    yield Paragraph([""])
    if not support.requirement:
        yield Paragraph(["No version was shown to pass."])
    elif support.verdict is Verdict.REGRESSION:
        yield Paragraph([f"The requirement that would be true: {support.requirement}"])
    elif support.verdict is Verdict.INCONCLUSIVE:
        yield Paragraph([f"What was shown to pass: {support.requirement}"])
    notes = list(support.notes)
    if support.untested:
        notes.append(f"Not tested, and taken to be like their neighbours: {', '.join(support.untested)}")
    if notes:
        yield Bullets([[Quoted(note)] for note in notes])
    yield from _causes(support.versions, repro_options)


def _sentence(support: Support) -> str:
    declared = f"{support.declared_in} declares torch{support.declared}"
    outcomes = [row.outcome for row in support.versions]
    if FAIL in outcomes:
        return f"{declared}, and {count(outcomes.count(FAIL), 'tested version')} failed"
    if INCONCLUSIVE in outcomes:
        return f"{declared}, and {count(outcomes.count(INCONCLUSIVE), 'version')} gave no answer"
    return f"{declared}, and every tested version passed"


def _cells(row: VersionRow) -> list[tuple[str, Verdict | None]]:
    numbers = {"passed": row.passed, "failed": row.failed, "skipped": row.skipped}
    tests = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)
    cause = row.reason
    if row.causes:
        cause = one_line(max(row.causes, key=lambda each: len(each.tests)).headline, 120)
    if len(row.causes) > 1:
        cause += f" (and {len(row.causes) - 1} more)"
    return [
        (row.version, None),
        (row.python, None),
        (row.outcome, _EFFECTS[row.outcome]),
        (tests, None),
        (cause, None),
    ]


def _causes(rows: Sequence[VersionRow], repro_options: Sequence[str]) -> Iterator[Block]:
    """Each cause once, with a command that shows it again."""
    shown = set()
    for row in rows:
        for cause in row.causes[:_CAUSES_SHOWN]:
            if cause.headline in shown:
                continue
            shown.add(cause.headline)
            repro = ["pinbump", "repro", row.cell, cause.suite, *filter(None, [cause.nodeid]), *repro_options]
            more = f" and {len(cause.tests) - 1:,} more" if len(cause.tests) > 1 else ""
            yield Heading(3, [f"torch {row.version}: ", Quoted(cause.headline)], Verdict.REGRESSION)
            yield Bullets([["Fails: ", Quoted(cause.tests[0]), more], [Quoted(shlex.join(repro))]])

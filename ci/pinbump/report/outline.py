"""A triage as a list of blocks, for the Markdown and terminal reports."""

from collections.abc import Iterable, Iterator, Sequence

from pinbump.evidence import KINDS
from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Grid,
    Heading,
    Line,
    Paragraph,
    Quoted,
    bullets,
    quoted_list,
)
from pinbump.model.triage import Category, Difference, Problem, Triage, Verdict, worst
from pinbump.report import why, words
from pinbump.report.entries import cause_blocks, problem_blocks
from pinbump.util.text import count

_UNEXAMINED_NAMED = 3


def outline(triage: Triage, detail: Detail) -> Iterator[Block]:
    yield Heading(1, [triage.sentence], triage.verdict)
    if context := words.revision_words(triage):
        yield Paragraph([Quoted(context)])
    yield from _since(triage, detail)
    if triage.known:
        lines = [
            [
                "Known: ",
                Quoted(words.known_scope(use)),
                f" {words.known_words(use)}, ",
                Quoted(f"{use.entry.link} {use.entry.reason}"),
            ]
            for use in triage.known
        ]
        yield bullets(lines, detail.causes)
    yield from _grid(triage, detail)
    if triage.notes:
        yield bullets([[Quoted(note)] for note in triage.notes], detail.causes)
    for section in Category:
        yield from _section(triage, section, detail)
        if section is Category.NEW:
            yield from _problems(triage.problems, detail)
    yield from _unexamined(triage, detail)
    for heading, differences in words.differences_by_heading(triage).items():
        yield from _differences(heading, differences, detail)
    yield from evidence_blocks(triage, detail)
    if detail.environments:
        yield from _environments(triage)


def _since(triage: Triage, detail: Detail) -> Iterator[Block]:
    if since := triage.since:
        changes = [
            [label, Quoted(each)]
            for label, found in (("Appeared: ", since.appeared), ("Gone: ", since.gone))
            for each in found
        ]
        when = Quoted(words.moment(since.previous.started))
        news = words.since_words(triage, since)
        yield Paragraph(
            ["Causes since the previous run (", when, f", {since.previous.verdict.value}): {news}."]
        )
        if changes:
            yield bullets(changes, detail.items)


def _grid(triage: Triage, detail: Detail) -> Iterator[Block]:
    rows = [
        [(Quoted(row.cell), None), (Quoted(row.installed.torch) if row.installed else "", None)]
        + [(words.job_words(square), square.effect) for square in row.squares]
        for row in triage.grid[: detail.rows]
    ]
    header = ["Cell", "torch", *map(Quoted, triage.suites)]
    if not any(row.installed for row in triage.grid):
        header, rows = [header[0], *header[2:]], [[row[0], *row[2:]] for row in rows]
    if rows:
        yield Grid(header, rows)
    if len(triage.grid) > detail.rows:
        yield Paragraph([f"{count(len(triage.grid) - detail.rows, 'more cell')} in triage.html."])


def _section(triage: Triage, section: Category, detail: Detail) -> Iterator[Block]:
    if not (groups := [group for group in triage.causes if group.section is section]):
        return
    effect = worst(*(group.effect for group in groups))
    size = words.size_words(triage, groups)
    yield Heading(2, [f"{section.meaning.heading} ({size})"], None if effect is Verdict.PASS else effect)
    for group, repeats in why.with_repeats(groups[: detail.causes]):
        yield from cause_blocks(triage, group, detail, repeats)
    if len(groups) > detail.causes:
        yield Paragraph([f"{count(len(groups) - detail.causes, 'more cause')} in triage.html."])


def _problems(problems: Sequence[Problem], detail: Detail) -> Iterator[Block]:
    if problems:
        effect = problems[0].effect
        yield Heading(
            2, [f"Problems with whole jobs ({len(problems)})"], None if effect is Verdict.PASS else effect
        )
    for problem in problems[: detail.causes]:
        yield from problem_blocks(problem, detail)


def _unexamined(triage: Triage, detail: Detail) -> Iterator[Block]:
    if not triage.unexamined:
        return
    yield Heading(2, [f"{words.UNEXAMINED} ({sum(each.count for each in triage.unexamined):,})"])
    lines: list[Line] = []
    for each in triage.unexamined:
        line = [f"{count(each.count, 'test')}: ", Quoted(each.reason), f". {each.remedy}."]
        if each.tests and detail.traces:
            named = each.tests[: min(_UNEXAMINED_NAMED, detail.items)]
            line += [" For example: " if each.count > len(named) else " ", *quoted_list(named, len(named))]
        lines.append(line)
    yield bullets(lines, detail.causes)


def _differences(heading: str, differences: Sequence[Difference], detail: Detail) -> Iterator[Block]:
    effect = Verdict.REGRESSION if differences[0].blocks else None
    yield Heading(2, [f"{heading} ({len(differences)})"], effect)
    lines: list[Line] = []
    for each in differences[: detail.causes]:
        line = ["Blocking: "] if each.blocks else []
        line += [Quoted(each.name), ": ", Quoted(each.change), " in ", *quoted_list(each.cells, detail.items)]
        if each.places:
            line += [" at ", *quoted_list([str(place) for place in each.places], detail.items)]
        if each.tests:
            line += [" for ", *quoted_list(each.tests, min(3, detail.items))]
        if each.known:
            line += ["; known: ", Quoted(each.known)]
        lines.append(line)
        if blocks := list(words.kind_of(each).show_difference(each, detail)):
            yield from (Bullets(lines), *blocks)
            lines = []
    if len(differences) > detail.causes:
        lines.append([f"and {len(differences) - detail.causes:,} more"])
    if lines:
        yield Bullets(lines)


def evidence_blocks(triage: Triage, detail: Detail) -> Iterator[Block]:
    """What the kinds of evidence show apart from their differences."""
    for kind in KINDS.values():
        yield from kind.show(triage, detail)


def _environments(triage: Triage) -> Iterable[Block]:
    blocks: list[Block] = []
    for row in triage.grid:
        if not row.installed:
            continue
        changes = [words.package_change(name, *versions) for name, versions in row.differences.items()]
        lines: list[Line] = [
            ["Wheel: ", Quoted(f"torch {row.installed.torch} sha256:{row.installed.torch_sha256}")]
        ]
        lines += [["Differs from its baseline: ", *quoted_list(changes, len(changes))]] if changes else []
        lines += [["Overridden: ", Quoted(requirement)] for requirement in row.installed.overridden]
        lines += [["Time: ", Quoted(words.timing_words(row))]] if row.seconds else []
        blocks += [Heading(3, [Quoted(row.cell)]), Bullets(lines)]
    return [Heading(2, ["Environments"]), *blocks] if blocks else []

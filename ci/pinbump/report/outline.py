"""A triage as a list of plain blocks, which the Markdown and terminal reports both draw."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pinbump.model.explanation import Explanation
from pinbump.model.triage import Category, Group, Problem, Triage, Verdict, worst
from pinbump.report import why, words
from pinbump.util.text import count


class Quoted(str):
    """Text that pinbump did not write. It must be shown as it is, and never take effect."""


@dataclass(frozen=True)
class Hyperlink:
    text: str
    address: str


Line = Sequence[str | Hyperlink]


@dataclass(frozen=True)
class Heading:
    level: int
    line: Line
    effect: Verdict | None = None


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Verbatim:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[tuple[str, Verdict | None]]]


Block = Heading | Paragraph | Bullets | Verbatim | Grid


@dataclass(frozen=True)
class Detail:
    """How much to show. The verdict and the counts are always there."""

    causes: int = 200  # per section
    items: int = 25  # per list
    rows: int = 2000
    traces: tuple[Category, ...] = tuple(Category)
    environments: bool = True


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
        yield _bullets(lines, detail.causes)
    yield from _grid(triage, detail)
    if triage.notes:
        yield _bullets([[Quoted(note)] for note in triage.notes], detail.causes)
    for section in Category:
        yield from _section(triage, section, detail)
        if section is Category.NEW:
            yield from _problems(triage.problems, detail)
    yield from _observations(triage, detail)
    if detail.environments:
        yield from _environments(triage)


def _bullets(lines: Sequence[Line], limit: int) -> Bullets:
    return Bullets([*lines[:limit], *([[f"and {len(lines) - limit:,} more"]] if len(lines) > limit else [])])


def _quoted_list(items: Sequence[str], limit: int) -> list[str]:
    shown = [part for item in items[:limit] for part in (", ", Quoted(item))][1:]
    return [*shown, f" and {len(items) - limit:,} more"] if len(items) > limit else shown


def _since(triage: Triage, detail: Detail) -> Iterator[Block]:
    if since := triage.since:
        changes = [
            [label, Quoted(each)]
            for label, found in (("Appeared: ", since.appeared), ("Gone: ", since.gone))
            for each in found
        ]
        when = Quoted(words.moment(since.previous.started))
        news = (
            f"{len(since.appeared)} appeared, {len(since.gone)} gone"
            if changes
            else "none appeared and none is gone"
        )
        yield Paragraph(
            ["Causes since the previous run (", when, f", {since.previous.verdict.value}): {news}."]
        )
        if changes:
            yield _bullets(changes, detail.items)


def _grid(triage: Triage, detail: Detail) -> Iterator[Block]:
    rows = [
        [(Quoted(row.cell), None), (Quoted(row.installed.torch) if row.installed else "", None)]
        + [(words.square_words(square), square.effect) for square in row.squares]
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
    tests = count(sum(len(group.tests) for group in groups), "test")
    yield Heading(2, [f"{words.SECTIONS[section]} ({tests})"], None if effect is Verdict.PASS else effect)
    for group, repeats in why.with_repeats(groups[: detail.causes]):
        yield from _group(triage, group, detail, repeats)
    if len(groups) > detail.causes:
        yield Paragraph([f"{count(len(groups) - detail.causes, 'more cause')} in triage.html."])


def _group(triage: Triage, group: Group, detail: Detail, repeats: bool) -> Iterator[Block]:
    yield Heading(3, [Quoted(group.headline)])
    first, *more = words.group_facts(group)
    facts = [
        f"{first}: ",
        *_quoted_list(group.cells, detail.items),
        *(part for fact in more for part in ("; ", Quoted(fact))),
    ]
    yield Paragraph([*facts, *(["; known: ", Quoted(group.known)] if group.known else [])])
    cells: dict[tuple[str, str], list[str]] = {}
    for test in (triage.tests[place] for place in group.tests):
        notes = [
            "changed" if test.category is Category.CHANGED else "",
            test.note if test.note != group.headline else "",
        ]
        cells.setdefault((test.label, ", ".join(filter(None, notes))), []).append(test.cell)
    yield _bullets([_test_line(*key, where, group, detail) for key, where in cells.items()], detail.items)
    if group.section is Category.NEW and group.baseline_headline:
        yield Paragraph(["On the baseline: ", Quoted(group.baseline_headline)])
    yield from _explanation(group, detail, repeats)
    if group.section in detail.traces and group.section is not Category.FIXED:
        if group.trace:
            yield Verbatim(group.trace)
        if group.repro:
            yield Verbatim(group.repro)
        if group.comparison:
            yield Paragraph(["A bug report to paste: ", Quoted(words.bug_report_file(group))])


def _explanation(found: Explanation, detail: Detail, repeats: bool = False) -> Iterator[Block]:
    if origin := found.origin:
        whose = "In a dependency: " if origin.package else "In your code: "
        source = [": ", Quoted(origin.source)] if origin.source else []
        yield Paragraph([whose, Quoted(why.place_of(origin)), *source])
    callers: list[Line] = [
        ["also through ", Quoted(why.place_of(each)), " (a dependency)" if each.package else " (your code)"]
        for each in why.other_callers(found)
    ]
    if callers and detail.traces:
        yield Bullets(callers)
    if found.suspects:
        yield from _suspects(found, detail, repeats)
    elif found.comparison:
        yield Paragraph([why.no_suspect_words(found)])
    if found.leads and detail.traces:
        yield Paragraph(["Leads:"])
        yield _bullets(
            [[Quoted(lead.subject), ": ", Quoted(lead.change)] for lead in found.leads], detail.items
        )
    if found.comparison and why.is_pytorch_link(found.comparison.link) and detail.traces and not repeats:
        yield Paragraph([Hyperlink("All commits between the two torches", found.comparison.link)])


def _suspects(found: Explanation, detail: Detail, repeats: bool) -> Iterator[Block]:
    first, *others = found.suspects
    label = "Suspect, as above" if repeats else "Suspect"
    place = Hyperlink(Quoted(why.place_of(first)), first.link)
    yield Paragraph([f"{label} ({first.change.words}): ", Quoted(first.function), " at ", place])
    if detail.traces and not repeats:
        yield Verbatim(first.diff, "diff")
        if others:
            names = [f"{each.function} at {why.place_of(each)}" for each in others]
            yield Paragraph(["Less likely: ", *_quoted_list(names, detail.items)])


def _test_line(label: str, note: str, cells: list[str], group: Group, detail: Detail) -> Line:
    where = [" in ", *_quoted_list(cells, detail.items)] if len(cells) < len(group.cells) else []
    return [Quoted(label), *where, *([": ", Quoted(note)] if note else [])]


def _problems(problems: Sequence[Problem], detail: Detail) -> Iterator[Block]:
    if problems:
        effect = problems[0].effect
        yield Heading(
            2, [f"Problems with whole jobs ({len(problems)})"], None if effect is Verdict.PASS else effect
        )
    for problem in problems[: detail.causes]:
        yield Heading(3, [Quoted(problem.headline)])
        line = ["Known: ", Quoted(problem.known)] if problem.known else [problem.effect.value.capitalize()]
        line += [" in ", *_quoted_list(problem.cells, detail.items)] if problem.cells else []
        yield Paragraph(
            [*line, *([" for ", *_quoted_list(problem.suites, detail.items)] if problem.suites else [])]
        )
        yield from _explanation(problem, detail)
        if problem.trace and Category.NEW in detail.traces:
            yield Verbatim(problem.trace)


def _observations(triage: Triage, detail: Detail) -> Iterator[Block]:
    if not triage.observations:
        return
    blocks = any(each.blocks for each in triage.observations)
    yield Heading(
        2, [f"Observations that differ ({len(triage.observations)})"], Verdict.REGRESSION if blocks else None
    )
    lines = [
        [
            *(["Blocking: "] if each.blocks else []),
            *(Quoted(each.name), ": ", Quoted(each.change), " in "),
            *_quoted_list(each.cells, detail.items),
            *([" for ", *_quoted_list(each.tests, min(3, detail.items))] if each.tests else []),
        ]
        for each in sorted(triage.observations, key=lambda each: not each.blocks)
    ]
    yield _bullets(lines, detail.causes)


def _environments(triage: Triage) -> Iterable[Block]:
    blocks: list[Block] = []
    for row in triage.grid:
        if not row.installed:
            continue
        changes = [words.package_change(name, *versions) for name, versions in row.differences.items()]
        lines: list[Line] = [
            ["Wheel: ", Quoted(f"torch {row.installed.torch} sha256:{row.installed.torch_sha256}")]
        ]
        lines += [["Differs from its baseline: ", *_quoted_list(changes, len(changes))]] if changes else []
        lines += [["Overridden: ", Quoted(requirement)] for requirement in row.installed.overridden]
        lines += [["Time: ", Quoted(words.timing_words(row))]] if row.seconds else []
        blocks += [Heading(3, [Quoted(row.cell)]), Bullets(lines)]
    return [Heading(2, ["Environments"]), *blocks] if blocks else []

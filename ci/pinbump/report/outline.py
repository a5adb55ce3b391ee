"""A triage as a list of blocks, for the Markdown and terminal reports."""

from collections.abc import Iterable, Iterator, Sequence

from pinbump.evidence import KINDS
from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Grid,
    Heading,
    Hyperlink,
    Line,
    Paragraph,
    Quoted,
    Verbatim,
    bullets,
    quoted_list,
)
from pinbump.model.explanation import Ending, Explanation
from pinbump.model.triage import Category, Difference, Group, Problem, Triage, Verdict, worst
from pinbump.report import words
from pinbump.util.text import count

_UNEXAMINED_NAMED = 3


def outline(triage: Triage, detail: Detail) -> Iterator[Block]:
    yield Heading(1, [triage.sentence], triage.verdict)
    yield from (Paragraph([line]) for line in words.summaries(triage))
    if context := words.revision_words(triage):
        yield Paragraph([Quoted(context)])
    yield from _since(triage, detail)
    if triage.known:
        lines = [
            [
                "Known: ",
                Quoted(words.known_scope(use)),
                f" {words.known_words(use)}, ",
                Quoted(f"{use.entry.link} {use.entry.reason}".strip()),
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
            yield from _sections_of_differences(triage, detail, blocking=True)
    yield from _unexamined(triage, detail)
    yield from _sections_of_differences(triage, detail, blocking=False)
    yield from evidence_blocks(triage, detail)
    if detail.environments:
        yield from _environments(triage)
    if triage.next_step:
        yield Paragraph([f"Next: {triage.next_step}."])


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
    for group in groups[: detail.causes]:
        yield from _cause(triage, group, detail)
    if len(groups) > detail.causes:
        yield Paragraph([f"{count(len(groups) - detail.causes, 'more cause')} in triage.html."])


def _problems(problems: Sequence[Problem], detail: Detail) -> Iterator[Block]:
    if problems:
        effect = problems[0].effect
        yield Heading(
            2, [f"Problems with whole jobs ({len(problems)})"], None if effect is Verdict.PASS else effect
        )
    for problem in problems[: detail.causes]:
        yield from _problem(problem, detail)


def _unexamined(triage: Triage, detail: Detail) -> Iterator[Block]:
    if not triage.unexamined:
        return
    yield Heading(2, [f"{words.UNEXAMINED} ({sum(each.count for each in triage.unexamined):,})"])
    lines: list[Line] = []
    for each in triage.unexamined:
        line = [f"{count(each.count, 'test')}: ", Quoted(each.reason.rstrip(".")), f". {each.remedy}."]
        if each.tests and detail.traces:
            named = each.tests[: min(_UNEXAMINED_NAMED, detail.items)]
            line += [" For example: " if each.count > len(named) else " ", *quoted_list(named, len(named))]
        lines.append(line)
    yield bullets(lines, detail.causes)


def _sections_of_differences(triage: Triage, detail: Detail, *, blocking: bool) -> Iterator[Block]:
    for heading, differences in words.differences_by_heading(triage).items():
        if differences[0].blocks == blocking:
            yield from _differences(heading, differences, detail)


def _differences(heading: str, differences: Sequence[Difference], detail: Detail) -> Iterator[Block]:
    effect = Verdict.REGRESSION if differences[0].blocks else None
    yield Heading(2, [f"{heading} ({len(differences)})"], effect)
    lines: list[Line] = []
    for each in differences[: detail.causes]:
        title = ["Blocking: "] if each.blocks else []
        title += [Quoted(each.name), ": ", Quoted(each.change)]
        line = quoted_list(each.cells, detail.items)
        if each.places:
            line += [" at ", *quoted_list([str(place) for place in each.places], detail.items)]
        if each.tests:
            line += [" for ", *quoted_list(each.tests, min(3, detail.items))]
        if each.on_builtin_models:
            line += [f"; {words.BUILTIN_MODELS}"]
        if each.known:
            line += ["; known: ", Quoted(each.known)]
        if blocks := list(difference_blocks(each, detail)):
            yield from ([Bullets(lines)] if lines else ())
            yield from (Heading(3, title), Paragraph(["In ", *line]), *blocks)
            lines = []
        else:
            lines.append([*title, " in ", *line])
    if len(differences) > detail.causes:
        lines.append([f"and {len(differences) - detail.causes:,} more"])
    if lines:
        yield Bullets(lines)


def difference_blocks(difference: Difference, detail: Detail) -> Iterator[Block]:
    yield from words.kind_of(difference).show_difference(difference, detail)
    if difference.explanation:
        yield from finding_blocks(difference.explanation, detail, words.AS_IT_WAS)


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


def _cause(triage: Triage, group: Group, detail: Detail) -> Iterator[Block]:
    yield Heading(3, [Quoted(group.headline)])
    size, *more = words.group_facts(triage, group)
    facts = [f"{size}: ", *quoted_list(group.cells, detail.items)]
    for fact in more:
        facts += ["; ", Quoted(fact)]
    if group.known:
        facts += ["; known: ", Quoted(group.known)]
    yield Paragraph(facts)
    yield bullets(_test_lines(triage, group, detail), detail.items)
    yield from _symptoms(group, detail)
    if group.may_explain:
        yield Paragraph([words.may_explain_words(group)])
    if words.is_of_check(triage, group):
        yield from _of_check(triage, group, detail)
    else:
        yield from _of_tests(group, detail)


def _test_lines(triage: Triage, group: Group, detail: Detail) -> list[Line]:
    cells_by_test: dict[tuple[str, str], list[str]] = {}
    for place in group.tests:
        test = triage.tests[place]
        remark = ", ".join(words.remarks_on(test, group))
        cells_by_test.setdefault((words.name_of(triage, test), remark), []).append(test.cell)
    lines: list[Line] = []
    for (name, remark), cells in cells_by_test.items():
        line: list[str] = [Quoted(name)]
        if len(cells) < len(group.cells):
            line += [" in ", *quoted_list(cells, detail.items)]
        if remark:
            line += [": ", Quoted(remark)]
        lines.append(line)
    return lines


def _of_check(triage: Triage, group: Group, detail: Detail) -> Iterator[Block]:
    """A check's places and remedy. They are all that it has to say, so every section shows them."""
    if group.proven:
        yield from finding_blocks(group, detail)
    places = words.places_of(triage, group)
    if places and detail.places:
        yield Paragraph(["Used at:"])
        yield bullets([[Quoted(place)] for place in places], detail.places)
        if len(places) > detail.places:
            yield Paragraph(["triage.json and the HTML report list every place."])
    if group.advice:
        yield Paragraph(["Remedy: ", Quoted(group.advice)])
    if detail.traces and group.trace and group.trace != group.headline:
        yield Verbatim(group.trace)


def _of_tests(group: Group, detail: Detail) -> Iterator[Block]:
    if group.section is Category.NEW and group.baseline_headline:
        yield Paragraph(["On the baseline: ", Quoted(group.baseline_headline)])
    if group.difference:
        yield Paragraph(["What differs: ", Quoted(group.difference)])
    yield from _explanation(group, detail)
    if group.section not in detail.traces or group.section is Category.FIXED:
        return
    if group.trace:
        yield Verbatim(group.trace)
    if group.repro:
        yield Verbatim(group.repro)
    yield from _for_upstream(group)
    if group.known_entry:
        yield Paragraph([f"{words.KNOWN_ENTRY}:"])
        yield Verbatim(group.known_entry, "yaml")


def _problem(problem: Problem, detail: Detail) -> Iterator[Block]:
    yield Heading(3, [Quoted(problem.headline)])
    line = ["Known: ", Quoted(problem.known)] if problem.known else [problem.effect.value.capitalize()]
    if problem.cells:
        line += [" in ", *quoted_list(problem.cells, detail.items)]
    if problem.suites:
        line += [" for ", *quoted_list(problem.suites, detail.items)]
    yield Paragraph(line)
    if problem.lost_tests:
        yield Paragraph([words.lost_words(problem)])
    yield from _explanation(problem, detail)
    if problem.trace and Category.NEW in detail.traces:
        yield Verbatim(problem.trace)


def _explanation(found: Explanation, detail: Detail) -> Iterator[Block]:
    if found.logs and detail.items:
        line: list[str | Hyperlink] = ["Log: "]
        for log in found.logs[: detail.items]:
            line += [Hyperlink(Quoted(words.log_words(log)), log.place), ", "]
        yield Paragraph(line[:-1])
    if origin := found.origin:
        whose = "In a dependency: " if origin.package else "In your code: "
        source = [": ", Quoted(origin.source)] if origin.source else []
        yield Paragraph([whose, Quoted(words.place_of(origin)), *source])
    callers: list[Line] = [
        ["also through ", Quoted(words.place_of(each)), " (a dependency)" if each.package else " (your code)"]
        for each in words.other_callers(found)
    ]
    if callers and detail.traces:
        yield Bullets(callers)
    if found.comparison:
        yield from finding_blocks(found, detail)
    if found.leads and detail.traces:
        yield Paragraph(["Leads:"])
        yield bullets(
            [[Quoted(lead.subject), ": ", Quoted(lead.change)] for lead in found.leads], detail.items
        )
    if found.comparison and words.is_pytorch_link(found.comparison.link) and detail.traces:
        yield Paragraph([Hyperlink("All commits between the two torches", found.comparison.link)])


def finding_blocks(found: Explanation, detail: Detail, subject: str = words.TEST_PASSES) -> Iterator[Block]:
    """What is known of a cause: the proof first, then torch's change."""
    if found.proven or not found.suspects:
        yield Paragraph(words.finding_words(found, subject))
    for each in found.suspects:
        place = Hyperlink(Quoted(words.place_of(each)), each.link)
        yield Paragraph([f"{words.suspect_label(each)}: ", Quoted(each.function), " at ", place])
        if detail.traces and each.diff:
            yield _diff(each.diff, detail)
    if call := words.call_words(found):
        yield Paragraph(call)
    if found.graph_diff and detail.traces:
        yield from (Paragraph([f"{words.GRAPH_DIFFERS}:"]), _diff(found.graph_diff, detail))


def _diff(diff: str, detail: Detail) -> Verbatim:
    rows = diff.splitlines()
    if len(rows) <= detail.diff_lines:
        return Verbatim(diff, "diff")
    changed = [row for row in rows if row.startswith(("+", "-"))][: detail.diff_lines]
    return Verbatim("\n".join([*changed, "The report has the whole change."]), "diff")


def experiments_outline(triage: Triage, detail: Detail) -> Iterator[Block]:
    """What the experiments add to a report that has been shown."""
    found = [*triage.causes, *triage.problems, *(each.explanation for each in triage.observations)]
    if any(each and _is_settled(each) for each in found):
        yield Heading(2, ["What the experiments show"])
    for group in triage.causes:
        if _is_settled(group):
            yield Heading(3, [Quoted(group.headline)])
            yield from (*_symptoms(group, detail), *finding_blocks(group, detail), *_for_upstream(group))
    for problem in triage.problems:
        if _is_settled(problem):
            yield from (Heading(3, [Quoted(problem.headline)]), *finding_blocks(problem, detail))
    for each in triage.observations:
        if each.explanation and _is_settled(each.explanation):
            yield Heading(3, [Quoted(each.name), ": ", Quoted(each.change)])
            yield from finding_blocks(each.explanation, detail, words.AS_IT_WAS)


def _is_settled(found: Explanation) -> bool:
    return found.experiment is not None and found.experiment.ending is not Ending.UNFINISHED


def _symptoms(group: Group, detail: Detail) -> Iterator[Block]:
    if group.joined:
        yield Paragraph(["The same change also gives:"])
        yield bullets([[Quoted(each)] for each in group.joined.values()], detail.items)


def _for_upstream(group: Group) -> Iterator[Block]:
    if group.announced:
        yield Paragraph([words.ANNOUNCED])
    elif group.offers_bug_report:
        script = ["; a script that shows it: ", Quoted(words.script_file(group))] if group.script else []
        yield Paragraph(["A bug report to paste: ", Quoted(words.bug_report_file(group)), *script])

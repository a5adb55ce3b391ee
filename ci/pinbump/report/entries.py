"""One cause, or one problem with whole jobs, as blocks."""

from collections.abc import Iterator

from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Heading,
    Hyperlink,
    Line,
    Paragraph,
    Quoted,
    Verbatim,
    bullets,
    quoted_list,
)
from pinbump.model.explanation import Explanation
from pinbump.model.triage import Category, Group, Problem, Triage
from pinbump.report import why, words


def cause_blocks(triage: Triage, group: Group, detail: Detail, repeats: bool) -> Iterator[Block]:
    """`repeats` says that the cause above has shown the same suspect."""
    yield Heading(3, [Quoted(group.headline)])
    size, *more = words.group_facts(triage, group)
    facts = [f"{size}: ", *quoted_list(group.cells, detail.items)]
    for fact in more:
        facts += ["; ", Quoted(fact)]
    if group.known:
        facts += ["; known: ", Quoted(group.known)]
    yield Paragraph(facts)
    yield bullets(_test_lines(triage, group, detail), detail.items)
    if group.may_explain:
        yield Paragraph([words.may_explain_words(group)])
    if words.is_of_check(triage, group):
        yield from _of_check(triage, group, detail)
    else:
        yield from _of_tests(group, detail, repeats)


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
    """Its places and its remedy are all that `pinbump check` has to say, so every section shows them."""
    places = words.places_of(triage, group)
    if places and detail.places:
        yield Paragraph(["Used at:"])
        yield bullets([[Quoted(place)] for place in places], detail.places)
    if detail.traces and group.trace and group.trace != group.headline:
        yield Verbatim(group.trace)


def _of_tests(group: Group, detail: Detail, repeats: bool) -> Iterator[Block]:
    if group.section is Category.NEW and group.baseline_headline:
        yield Paragraph(["On the baseline: ", Quoted(group.baseline_headline)])
    if group.difference:
        yield Paragraph(["What differs: ", Quoted(group.difference)])
    yield from _explanation(group, detail, repeats)
    if group.section not in detail.traces or group.section is Category.FIXED:
        return
    if group.trace:
        yield Verbatim(group.trace)
    if group.repro:
        yield Verbatim(group.repro)
    if group.comparison:
        yield Paragraph(["A bug report to paste: ", Quoted(words.bug_report_file(group))])
    if group.known_entry:
        yield Paragraph([f"{words.KNOWN_ENTRY}:"])
        yield Verbatim(group.known_entry, "yaml")


def problem_blocks(problem: Problem, detail: Detail) -> Iterator[Block]:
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
        yield bullets(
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
            yield Paragraph(["Less likely: ", *quoted_list(names, detail.items)])

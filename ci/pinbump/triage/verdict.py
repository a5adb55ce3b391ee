"""The one place where findings become a verdict, and the line that states it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pinbump.evidence import KINDS
from pinbump.model.results import State
from pinbump.model.triage import Category, Problem, Row, Triage, Verdict, worst
from pinbump.triage.coverage import coverage_of
from pinbump.triage.differences import merged_differences
from pinbump.triage.findings import Finding, about_run
from pinbump.triage.grouping import Lister, problems_of
from pinbump.triage.judge import Judge
from pinbump.util.text import count


def assemble(
    findings: Sequence[Finding], judge: Judge, lister: Lister, grid: Sequence[Row], extent: str
) -> Triage:
    """`extent` ends the first sentence, and says how much was compared."""
    differences = merged_differences(findings)
    notes, evidence = list(judge.excuses.warnings), {}
    for kind in KINDS.values():
        concluded = kind.conclude(lister.pairs, [each for each in differences if each.evidence == kind.name])
        findings = [*findings, *map(about_run, concluded.doubts)]
        notes += concluded.notes
        evidence.update(concluded.json)
    tests, causes = lister.tests_and_causes(findings)
    judged, unexamined = coverage_of(lister.pairs, findings)
    triage = Triage(
        verdict=worst(*{finding.effect for finding in findings}),
        sentence="",
        suites=tuple(square.suite for square in grid[0].squares) if grid else (),
        grid=tuple(grid),
        causes=causes,
        problems=problems_of(findings),
        tests=tests,
        observations=differences,
        evidence=evidence,
        judged=judged,
        unexamined=unexamined,
        known=judge.excuses.uses(),
        notes=tuple(dict.fromkeys(notes)),
    )
    # It holds counts and pinbump's own words only, so it is safe in any format.
    parts = ", ".join(_counts(triage, flaky_blocks=judge.policy.flaky_blocks))
    return replace(
        triage, sentence=f"{triage.verdict.value.capitalize()}: {parts}; {extent}. {_reach(triage)}"
    )


def _counts(triage: Triage, *, flaky_blocks: bool) -> list[str]:
    open_tests = [test for test in triage.tests if not test.known]
    counts = Counter(test.category for test in open_tests)
    blamed = [test for test in open_tests if test.category.section is Category.NEW]
    parts = ["no new failure"] if triage.verdict is Verdict.PASS else []
    if blamed:
        causes = count(len({test.cause for test in blamed}), "cause")
        parts.append(f"{count(len(blamed), 'new failure')} from {causes}")
    parts += _problems([problem for problem in triage.problems if problem.effect is not Verdict.PASS])
    known = len(triage.tests) - len(open_tests) + sum(bool(problem.known) for problem in triage.problems)
    known += sum(bool(each.known) for each in triage.observations)
    blocking = Counter(KINDS[each.evidence].counted_as for each in triage.observations if each.blocks)
    numbered = [(number, words) for words, number in blocking.items()]
    for category in Category:
        if words := category.meaning.counted_as:
            blocks = flaky_blocks and category is Category.FLAKY
            numbered.append((counts[category], f"{words} (blocking)" if blocks else words))
    numbered.append((known, "known"))
    return parts + [f"{number:,} {words}" for number, words in numbered if number]


def _problems(problems: Sequence[Problem]) -> list[str]:
    cells: dict[str, set[str]] = {}
    for problem in problems:
        if problem.state:
            words = "a job that proves nothing" if problem.state is State.COMPLETED else problem.state.words
            cells.setdefault(words, set()).update(problem.cells)
    of_the_run = [problem.headline for problem in problems if not problem.state]
    return [*of_the_run, *(f"{words} ({count(len(ids), 'cell')})" for words, ids in cells.items())]


def _reach(triage: Triage) -> str:
    others = sum(group.count for group in triage.unexamined)
    if not triage.judged and not others:
        return "No test was run."
    return f"{count(triage.judged, 'test')} judged the bump, and {others:,} could not."

"""The one place where findings become a verdict, and the line that states it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pinbump.model.results import State
from pinbump.model.triage import Category, Problem, Row, Triage, Verdict, worst
from pinbump.triage.coverage import coverage_of
from pinbump.triage.findings import Finding
from pinbump.triage.grouping import Lister, problems_of
from pinbump.triage.judge import Judge
from pinbump.triage.observations import differences
from pinbump.util.text import count


def assemble(
    findings: Sequence[Finding], judge: Judge, lister: Lister, grid: Sequence[Row], extent: str
) -> Triage:
    """`extent` ends the first sentence, and says how much was compared."""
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
        observations=differences(lister.pairs, judge.policy.blocking_observations),
        judged=judged,
        unexamined=unexamined,
        known=judge.excuses.uses(),
        notes=tuple(dict.fromkeys(judge.excuses.warnings)),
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
    numbered = [(sum(each.blocks for each in triage.observations), "changed among blocking observations")]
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

"""The verdict in one sentence."""

from collections import Counter
from collections.abc import Sequence

from pinbump.model.triage import Category, Difference, ListedTest, Problem, Verdict
from pinbump.util.text import count


def sentence(
    verdict: Verdict,
    tests: Sequence[ListedTest],
    problems: Sequence[Problem],
    observations: Sequence[Difference],
    coverage: str,
    *,
    flaky_blocks: bool = False,
) -> str:
    """It holds counts and pinbump's own words only, so it is safe in any format."""
    open_tests = [test for test in tests if not test.known]
    counts = Counter(test.category for test in open_tests)
    blamed = [test for test in open_tests if test.category.effect is Verdict.REGRESSION]
    parts = []
    if blamed:
        causes = count(len({test.cause for test in blamed}), "cause")
        parts.append(f"{count(len(blamed), 'new failure')} from {causes}")
    parts += _problems([problem for problem in problems if problem.effect is not Verdict.PASS])
    known = len(tests) - len(open_tests) + sum(bool(problem.known) for problem in problems)
    numbered = (
        (sum(each.blocks for each in observations), "{} changed among blocking observations"),
        (counts[Category.LOST], "{} lost"),
        (counts[Category.UNCLASSIFIED], "{} unclassified"),
        (counts[Category.FLAKY], "{} flaky (blocking)" if flaky_blocks else "{} flaky"),
        (counts[Category.BROKEN_TRUNK], "{} broken on trunk"),
        (counts[Category.FIXED], "{} fixed"),
        (known, "{} known"),
    )
    parts += [words.format(f"{number:,}") for number, words in numbered if number]
    if verdict is Verdict.PASS:
        parts.insert(0, "no new failure")
    return f"{verdict.value.capitalize()}: {', '.join(parts)}; {coverage}."


def _problems(problems: Sequence[Problem]) -> list[str]:
    cells: dict[str, set[str]] = {}
    for problem in problems:
        if problem.state:
            words = "a job that proves nothing" if problem.state.value == "completed" else problem.state.words
            cells.setdefault(words, set()).update(problem.cells)
    of_the_run = [problem.headline for problem in problems if not problem.state]
    return [*of_the_run, *(f"{words} ({count(len(ids), 'cell')})" for words, ids in cells.items())]

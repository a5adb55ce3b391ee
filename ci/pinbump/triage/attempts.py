"""A test's attempts on both sides, and how often each of its failures showed in them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pinbump.causes import cause_of
from pinbump.causes.comparison import AttemptFailure, Series, compare, describe_difference
from pinbump.causes.versions import steady_name
from pinbump.model.outcomes import Failure, FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import Pair, own_failure

_UNSAID = own_failure("it failed, and its runner tried it again")


class Attempt(NamedTuple):
    """One execution of a test, in which it passed or failed. A job's first run is in context."""

    series: Series
    failures: tuple[Failure, ...]
    is_retried: bool = False  # its runner tried again in the same process, and then it passed


class Tally(NamedTuple):
    failed: int = 0
    total: int = 0

    @property
    def always(self) -> bool:
        return 0 < self.failed == self.total

    def __str__(self) -> str:
        return f"{self.failed} of {self.total}"


class SideCounts(NamedTuple):
    """One side's attempts."""

    in_context: Tally
    alone: Tally

    @property
    def together(self) -> Tally:
        return Tally(self.in_context.failed + self.alone.failed, self.in_context.total + self.alone.total)


@dataclass(frozen=True, slots=True)
class FailureCounts:
    """How often a failure of the candidate's showed on each side."""

    failures: tuple[Failure, ...]  # several, where the baseline shows none of them
    on_candidate: SideCounts
    on_baseline: SideCounts
    any_on_baseline: SideCounts  # of this failure or another
    began_later: bool = False  # the baseline shows it in every attempt but its first
    needs_repeats: bool = False
    difference: str = ""  # from the baseline's failure
    later: tuple[Failure, ...] = ()  # those of later attempts, where the baseline shows none of them either

    first_was_crowded: bool = False  # the candidate's first attempt ran beside another cell's tests

    @property
    def is_crash(self) -> bool:
        """Whether the process crashed. One kill beside other tests only means that memory ran short."""
        kinds = {failure.kind for failure in self.failures}
        starved = self.first_was_crowded and self.candidate.failed == 1
        return FailureKind.CRASH in kinds or (FailureKind.KILLED in kinds and not starved)

    @property
    def order_matters(self) -> bool:
        """Whether the test behaves otherwise on its own, in which case those attempts say nothing."""
        now, before = self.on_candidate, self.on_baseline
        needs_context = now.in_context.total > 1 and now.in_context.always and not now.alone.failed
        lacks_context = before.in_context.total > 1 and not before.in_context.failed and before.alone.always
        return (needs_context and now.alone.total > 0) or lacks_context

    @property
    def candidate(self) -> Tally:
        return self.on_candidate.in_context if self.order_matters else self.on_candidate.together

    @property
    def baseline(self) -> Tally:
        return self.on_baseline.in_context if self.order_matters else self.on_baseline.together

    @property
    def other_failures_on_baseline(self) -> int:
        every = self.any_on_baseline.in_context if self.order_matters else self.any_on_baseline.together
        return every.failed - self.baseline.failed


def broken_modules(tests: Iterable[TestResult]) -> dict[str, TestResult]:
    return {test.name: test for test in tests if not test.classname and test.outcome is Outcome.FAILED}


def enclosing(classname: str, modules: Mapping[str, TestResult]) -> TestResult | None:
    while classname and classname not in modules:
        classname = classname.rpartition(".")[0]
    return modules.get(classname)  # pytest 7 gives a broken conftest no name


def attempt_of(test: TestResult | None, series: Series) -> list[Attempt]:
    """A test's result as a list of one attempt, or of none if it did not run."""
    if not test or test.outcome is Outcome.SKIPPED:
        return []
    if test.outcome is Outcome.FLAKY:
        return [Attempt(series, test.failures or (_UNSAID,), is_retried=True)]
    return [Attempt(series, test.failures if test.outcome is Outcome.FAILED else ())]


def later_attempts(pair: Pair) -> dict[TestKey, list[Attempt]]:
    found: dict[TestKey, list[Attempt]] = {}
    for rerun in pair.candidate.reruns:
        series = Series(rerun.on_baseline, rerun.in_context)
        for test in rerun.tests:
            found.setdefault(test.key, []).extend(attempt_of(test, series))
    return found


def count_failures(pair: Pair, attempts: Sequence[Attempt]) -> list[FailureCounts]:
    """Count the failures: each one that the baseline shows too, and then all the others together."""
    left = [_failures_in(pair, attempt) for attempt in attempts]
    first_old = next((list(each.values()) for each in _of_baseline(attempts, left) if each), [])
    found = []
    novel: list[tuple[int, Failure, AttemptFailure]] = []
    showing_novel: set[int] = set()
    for place, attempt in enumerate(attempts):
        while left[place] and not attempt.series.on_baseline:
            number, focus = next(iter(left[place].items()))
            showing, needs_repeats = _take_alike(focus, left)
            if any(attempts[each].series.on_baseline for each in showing):
                counts = _counted((attempt.failures[number],), attempts, showing)
                found.append(replace(counts, needs_repeats=True) if needs_repeats else counts)
            else:
                novel.append((place, attempt.failures[number], focus))
                showing_novel |= showing
    if novel:
        first_place, _, focus = novel[0]
        failures = tuple(failure for place, failure, _ in novel if place == first_place)
        old = next((each for each in first_old if each.subtest == focus.subtest), next(iter(first_old), None))
        difference = "; ".join(describe_difference(old, focus)) if old else ""
        later = tuple(failure for place, failure, _ in novel if place != first_place)
        found.append(replace(_counted(failures, attempts, showing_novel), difference=difference, later=later))
    found = [replace(each, first_was_crowded=pair.candidate.crowded) for each in found]
    # A failure that only shows when the test lacks the tests before it is pinbump's doing.
    return [each for each in found if each.candidate.failed] or found


def _of_baseline(
    attempts: Sequence[Attempt], left: list[dict[int, AttemptFailure]]
) -> list[dict[int, AttemptFailure]]:
    return [each for attempt, each in zip(attempts, left, strict=True) if attempt.series.on_baseline]


def _failures_in(pair: Pair, attempt: Attempt) -> dict[int, AttemptFailure]:
    torch = pair.baseline_torch if attempt.series.on_baseline else pair.torch
    return {
        number: AttemptFailure(attempt.series, steady_name(failure.subtest, torch), cause_of(failure, torch))
        for number, failure in enumerate(attempt.failures)
    }


def _take_alike(focus: AttemptFailure, left: list[dict[int, AttemptFailure]]) -> tuple[set[int], bool]:
    """Remove the failure from each attempt that shows it, so that one old failure excuses one new one."""
    nearest = {place: _nearest(focus, failures) for place, failures in enumerate(left) if failures}
    likeness = compare(focus, [left[place][number] for place, number in nearest.items()])
    showing = set()
    for (place, number), is_alike in zip(nearest.items(), likeness.alike, strict=True):
        if is_alike:
            del left[place][number]
            showing.add(place)
    return showing, likeness.needs_repeats


def _nearest(focus: AttemptFailure, failures: dict[int, AttemptFailure]) -> int:
    same_subtest = []
    for number, failure in failures.items():
        if failure.subtest == focus.subtest:
            if failure.cause.key == focus.cause.key:
                return number
            same_subtest.append(number)
    return next(iter(same_subtest or failures))


def _counted(failures: tuple[Failure, ...], attempts: Sequence[Attempt], showing: set[int]) -> FailureCounts:
    totals = Counter(attempt.series for attempt in attempts)
    failed = Counter(attempts[place].series for place in showing)
    failed_at_all = Counter(attempt.series for attempt in attempts if attempt.failures)

    def counts(failed: Counter[Series], *, on_baseline: bool) -> SideCounts:
        in_context, alone = Series(on_baseline, True), Series(on_baseline, False)
        return SideCounts(Tally(failed[in_context], totals[in_context]), Tally(failed[alone], totals[alone]))

    now, before = counts(failed, on_baseline=False), counts(failed, on_baseline=True)
    reruns = [place for place, attempt in enumerate(attempts) if attempt.series.on_baseline][1:]
    began_later = before.in_context.total > 1 and showing.issuperset(reruns)
    return FailureCounts(failures, now, before, counts(failed_at_all, on_baseline=True), began_later)

"""Facts that a test records as `observe:NAME` properties. They are stored with the test's own result."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from pinbump.evidence.kind import EvidenceKind, Repeat
from pinbump.evidence.repeats import Readings, Steadiness, are_equal, steadiness_of_score
from pinbump.model.outcomes import Observed, TestKey, TestResult
from pinbump.model.results import JobResult, Pair, Rerun
from pinbump.model.triage import Difference


@dataclass(frozen=True)
class _Score:
    """A number that differed in the first runs."""

    test: TestResult
    name: str
    before: float
    now: float
    readings: Readings[float]
    needs_whole_job: bool

    @property
    def steadiness(self) -> Steadiness:
        return steadiness_of_score(self.readings)

    @property
    def is_unproven(self) -> bool:
        """Whether it may be noise. Too few repeats suffice if each gave its side's first number."""
        readings = self.readings
        is_constant = {*readings.before} == {self.before} and {*readings.now} == {self.now}
        return self.steadiness is Steadiness.UNDECIDED and not is_constant

    def __str__(self) -> str:
        readings = self.readings
        if not readings.repeats:
            return _numbers(self.before, self.now)
        if len({*readings.before}) == len({*readings.now}) == 1:
            return _numbers(readings.before[0], readings.now[0])
        means = _numbers(statistics.fmean(readings.before), statistics.fmean(readings.now))
        return f"{means} on average{readings.caveat(self.steadiness)}"


class Observations(EvidenceKind):
    name = "observations"

    def measured(self, job: JobResult) -> set[str]:
        return {name for test in job.tests for name in test.observations}

    def to_repeat(self, pair: Pair) -> Repeat | None:
        scores = [each for each in _scores(pair) if each.steadiness is Steadiness.UNDECIDED]
        scores = [each for each in scores if each.test.passed and not each.readings.is_hopeless]
        if not scores or pair.is_builtin:  # whose models are seeded
            return None
        return Repeat(
            frozenset(each.test.key for each in scores), any(each.needs_whole_job for each in scores)
        )

    def compare(self, pair: Pair) -> Iterator[Difference]:
        for test, name, old, new in _changes(pair):
            if new is None:
                yield Difference(name, "no longer recorded", tests=(test.label,))
            elif isinstance(old, tuple) and isinstance(new, tuple):
                sides = (("added", set(new) - set(old)), ("removed", set(old) - set(new)))
                if parts := [f"{verb} {', '.join(sorted(items))}" for verb, items in sides if items]:
                    yield Difference(name, "; ".join(parts), tests=(test.label,))
            elif not (isinstance(old, int | float) and isinstance(new, int | float)):
                yield Difference(name, f"{old} → {new}", tests=(test.label,))
        for score in _scores(pair):
            if score.steadiness is not Steadiness.NOISE:
                is_unproven = score.is_unproven and not pair.is_builtin
                yield Difference(score.name, str(score), tests=(score.test.label,), is_unproven=is_unproven)


def _changes(pair: Pair) -> Iterator[tuple[TestResult, str, Observed, Observed | None]]:
    before = {test.key: test.observations for test in pair.baseline.tests if test.observations}
    for test in pair.candidate.tests if before else ():
        for name, old in before.get(test.key, {}).items():
            new = test.observations.get(name)
            if new != old and (new is not None or test.passed):
                yield test, name, old, new


def _scores(pair: Pair) -> Iterator[_Score]:
    indexed = {id(rerun): {test.key: test for test in rerun.tests} for rerun in pair.candidate.reruns}

    def readings(key: TestKey, name: str, *, of_whole_jobs: bool) -> Readings[float]:
        def read(rerun: Rerun) -> float | None:
            value = indexed[id(rerun)][key].observations.get(name)
            return value if isinstance(value, int | float) else None

        reruns = [each for each in pair.candidate.reruns if bool(each.seconds) == of_whole_jobs]
        return Readings.of([each for each in reruns if key in indexed[id(each)]], read)

    for test, name, old, new in _changes(pair):
        if not (isinstance(old, int | float) and isinstance(new, int | float)) or are_equal(old, new):
            continue
        if pair.is_builtin and _is_the_same_rounding(name, old, new):
            continue
        alone, in_job = (readings(test.key, name, of_whole_jobs=whole) for whole in (False, True))
        # If the test agrees on its own, the change may still need what the tests before it leave behind.
        agrees_alone = alone.repeats > 1 and len({*alone.before, *alone.now}) == 1
        is_in_job = not test.nodeid or agrees_alone or alone.misses > 0 or in_job.repeats > alone.repeats
        yield _Score(test, name, old, new, in_job if is_in_job else alone, is_in_job)


def _is_the_same_rounding(name: str, before: float, now: float) -> bool:
    """A built-in suite's `error` is no score but rounding, of which only the order of magnitude tells."""
    return name == "error" and max(before, now) <= min(before, now) * 10


def _numbers(before: float, now: float) -> str:
    """With as many digits as it takes to tell them apart."""
    if isinstance(before, int) and isinstance(now, int):
        return f"{before} → {now}"
    digits = next((each for each in range(3, 17) if f"{before:.{each}g}" != f"{now:.{each}g}"), 3)
    return f"{before:.{digits}g} → {now:.{digits}g}"

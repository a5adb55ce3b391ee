"""Tests, whole suites and replayed calls that have become much slower."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pinbump.evidence.kind import EvidenceKind, Repeat
from pinbump.evidence.repeats import Readings, Steadiness, steadiness_of_growth
from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Pair, Rerun
from pinbump.model.triage import Difference
from pinbump.model.values import replays_of
from pinbump.util.text import count

# What is worth telling. Whether it is real is for the repeats to say.
_MUCH_SLOWER = 2
_LEAST_SECONDS, _LEAST_SECONDS_WITH_IMPORTS = 0.5, 1.0
_MOST_TESTS = 5  # of one job, repeated each for its own sake
_SECONDS_FOR_A_SUITE = 30  # of its tests, in one repeat on the candidate


@dataclass(frozen=True)
class _Suspect:
    """One test, or those that speak for their suite, with the seconds that they took in the first runs."""

    tests: Sequence[TestResult]
    before: float
    is_suite: bool = False

    @property
    def now(self) -> float:
        return sum(test.seconds for test in self.tests)

    @property
    def has_imports(self) -> bool:
        return any(test.cold or not test.nodeid for test in self.tests)

    def is_much_slower(self, before: float, now: float, *, own_time: float | None = None) -> bool:
        least = _LEAST_SECONDS_WITH_IMPORTS if self.has_imports else _LEAST_SECONDS
        return now - before >= max(least, (before if own_time is None else own_time) * (_MUCH_SLOWER - 1))

    def readings(self, pair: Pair) -> Readings[float]:
        keys = {test.key for test in self.tests}

        def total(rerun: Rerun) -> float | None:
            own = [test.seconds for test in rerun.tests if test.key in keys and test.passed]
            return sum(own) if len(own) == len(keys) else None

        reruns = [each for each in pair.candidate.reruns if keys <= {test.key for test in each.tests}]
        return Readings.of(reruns, total)

    def steadiness(self, pair: Pair) -> Steadiness:
        # On its own a test may pay for imports that another paid for, which must not water its ratio down.
        keys = {test.key for test in self.tests if not test.cold}
        has_paid = any(
            test.cold and test.key in keys for each in pair.candidate.reruns for test in each.tests
        )
        own_time = self.before if has_paid else None
        return steadiness_of_growth(
            self.readings(pair), lambda before, now: self.is_much_slower(before, now, own_time=own_time)
        )


class Durations(EvidenceKind):
    name = "durations"
    heading = "Time and memory"
    counted_as = "much slower"

    def measured(self, job: JobResult) -> list[str]:
        return ["duration"]

    def to_repeat(self, pair: Pair) -> Repeat | None:
        undecided = [each for each in _suspects(pair) if each.steadiness(pair) is Steadiness.UNDECIDED]
        undecided = [each for each in undecided if not each.readings(pair).is_hopeless]
        tests = [test for each in undecided for test in each.tests]
        if not tests:
            return None
        runs_alone = all(test.nodeid for test in tests) and not any(
            s.readings(pair).misses for s in undecided
        )
        return Repeat(frozenset(test.key for test in tests), whole=not runs_alone)

    def compare(self, pair: Pair) -> Iterator[Difference]:
        of_suite = 0.0  # how many times as long the whole suite takes
        for suspect in _suspects(pair) if pair.torch else ():  # others' results come from unknown machines
            readings, steadiness = suspect.readings(pair), suspect.steadiness(pair)
            if steadiness is Steadiness.NOISE:
                continue
            before, now = readings.medians(suspect.before, suspect.now)
            change = f"{before:.1f} s → {now:.1f} s{readings.caveat(steadiness)}"
            found = Difference("duration", change, is_unproven=not readings.repeats)
            if suspect.is_suite:
                of_suite = now / max(before, 1e-3) if readings.repeats else 0
                tests = count(len(suspect.tests), "test")
                yield replace(found, change=f"the suite {pair.candidate.suite}, timed on {tests}: {change}")
            elif now > before * of_suite * _MUCH_SLOWER:
                yield replace(found, tests=(suspect.tests[0].label,))
        for call in (each for replayed in replays_of(pair) for each in replayed.slower):
            change = f"a call of {call.operation}: {call.old} → {call.new}"
            yield Difference("duration", change, tests=call.tests, places=call.places)


def _suspects(pair: Pair) -> list[_Suspect]:
    """What the first runs show to be much slower: the suite, and then single tests, the worst first."""
    before = {test.key: test.seconds for test in pair.baseline.tests if test.outcome is Outcome.PASSED}
    both = [test for test in pair.candidate.tests if test.outcome is Outcome.PASSED and test.key in before]
    slower = [test for test in both if test.seconds - before[test.key] >= _LEAST_SECONDS]
    slower.sort(key=lambda test: before[test.key] - test.seconds)
    found = [_Suspect([test], before[test.key]) for test in slower]
    found = [each for each in found if each.is_much_slower(each.before, each.now)][:_MOST_TESTS]
    return [*_suite(both, before), *found]


def _suite(tests: list[TestResult], before: dict[TestKey, float]) -> list[_Suspect]:
    """Nothing if one test accounts for most of it. A long suite is timed on the tests that lost most."""
    whole = _Suspect(tests, sum(before[test.key] for test in tests), is_suite=True)
    if not whole.is_much_slower(whole.before, whole.now):
        return []
    worst_first = sorted(tests, key=lambda test: before[test.key] - test.seconds)
    if worst_first[0].seconds - before[worst_first[0].key] >= (whole.now - whole.before) / 2:
        return []
    chosen: list[TestResult] = []
    spent = 0.0
    for test in worst_first:
        if len(chosen) < 2 or spent + test.seconds <= _SECONDS_FOR_A_SUITE:
            chosen.append(test)
            spent += test.seconds
    return [_Suspect(chosen, sum(before[test.key] for test in chosen), is_suite=True)]

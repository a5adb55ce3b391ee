"""Tests that have become much slower. Their times are stored with their own results."""

import statistics
from collections.abc import Iterator

from pinbump.evidence.kind import EvidenceKind, Repeat
from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import Pair
from pinbump.model.triage import Difference

SLOWER_FACTOR = 3
SLOWER_SECONDS = 2
_MOST_TIMED = 3


class Durations(EvidenceKind):
    name = "durations"

    def to_repeat(self, pair: Pair) -> Repeat | None:
        timed = {test.key for rerun in pair.candidate.reruns if not rerun.in_context for test in rerun.tests}
        keys = frozenset([test.key for test in slow_suspects(pair) if test.nodeid][:_MOST_TIMED]) - timed
        return Repeat(keys) if keys and pair.candidate.crowded == pair.baseline.crowded else None

    def compare(self, pair: Pair) -> Iterator[Difference]:
        # One timing proves nothing on a busy machine, so a rerun on both sides must agree.
        times: dict[tuple[bool, TestKey], float] = {}
        for rerun in pair.candidate.reruns:
            if not rerun.in_context:
                times |= {(rerun.on_baseline, test.key): test.seconds for test in rerun.tests if test.passed}
        for test in slow_suspects(pair) if times else ():
            before, now = times.get((True, test.key)), times.get((False, test.key))
            if before is not None and now is not None and _is_slower(before, now):
                yield Difference("duration", f"{before:.1f} s → {now:.1f} s", tests=(test.label,))


def slow_suspects(pair: Pair) -> list[TestResult]:
    """The tests that slowed down by much more than the job as a whole, the worst first."""
    before = {test.key: test.seconds for test in pair.baseline.tests if test.outcome is Outcome.PASSED}
    both = [t for t in pair.candidate.tests if t.outcome is Outcome.PASSED and t.key in before and not t.cold]
    ratios = [test.seconds / before[test.key] for test in both if before[test.key] > 0.05]
    drift = max(1, statistics.median(ratios)) if len(ratios) >= 5 else 1
    slower = [test for test in both if _is_slower(before[test.key] * drift, test.seconds)]
    return sorted(slower, key=lambda test: before[test.key] - test.seconds)


def _is_slower(before: float, now: float) -> bool:
    return now > before * SLOWER_FACTOR and now > before + SLOWER_SECONDS

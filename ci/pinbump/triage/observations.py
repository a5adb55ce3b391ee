"""What changed between baseline and candidate in tests that may well still pass."""

import statistics
from collections.abc import Iterator, Sequence

from pinbump.causes import cause_of
from pinbump.model.outcomes import Observed, Outcome, TestResult
from pinbump.model.results import State, own_failure
from pinbump.model.triage import Difference
from pinbump.triage.pairs import Pair
from pinbump.util.text import matches

MEASUREMENT_FACTOR = 10
SLOWER_FACTOR = 3
SLOWER_SECONDS = 2
DEPRECATIONS = "deprecation warnings"
DURATION = "duration"


def differences(pairs: Sequence[Pair], blocking: Sequence[str]) -> tuple[Difference, ...]:
    found: dict[tuple[str, str], tuple[set[str], set[str]]] = {}
    for pair in pairs:
        for name, change, test in (*_recorded(pair), *_deprecations(pair), *_slower(pair)):
            cells, tests = found.setdefault((name, change), (set(), set()))
            cells.add(pair.cell)
            tests.update([test.nodeid or f"{test.classname}::{test.name}"] if test else [])
    return tuple(
        Difference(
            name, change, tuple(sorted(cells)), tuple(sorted(tests)), any(matches(p, name) for p in blocking)
        )
        for (name, change), (cells, tests) in sorted(found.items())
    )


def describe_change(before: Observed, now: Observed) -> str:
    """Nothing if the two count as equal."""
    if isinstance(before, tuple) and isinstance(now, tuple):
        sides = (("added", set(now) - set(before)), ("removed", set(before) - set(now)))
        return "; ".join(f"{verb} {', '.join(sorted(items))}" for verb, items in sides if items)
    if isinstance(before, float) and isinstance(now, float):
        small, large = sorted((abs(before), abs(now)))
        return f"{before:.3g} → {now:.3g}" if large > small * MEASUREMENT_FACTOR else ""
    return "" if before == now else f"{before} → {now}"


def _recorded(pair: Pair) -> Iterator[tuple[str, str, TestResult | None]]:
    before = {test.key: test.observations for test in pair.baseline.tests if test.observations}
    for test in pair.candidate.tests if before else ():
        for name, old in before.get(test.key, {}).items():
            if name in test.observations:
                if change := describe_change(old, test.observations[name]):
                    yield name, change, test
            elif test.passed:
                yield name, "no longer recorded", test


def _deprecations(pair: Pair) -> Iterator[tuple[str, str, None]]:
    """Per job, not per test: a warning at import is charged to whichever test comes first."""
    if pair.baseline.state is State.COMPLETED and not pair.baseline.not_run:
        before = {cause_of(own_failure(text), pair.baseline_torch).key for text in pair.baseline.deprecations}
        now = {
            (cause := cause_of(own_failure(text), pair.torch)).key: cause
            for text in pair.candidate.deprecations
        }
        yield from (
            (DEPRECATIONS, f"added {cause.headline}", None) for key, cause in now.items() if key not in before
        )


def _is_slower(before: float, now: float) -> bool:
    return now > before * SLOWER_FACTOR and now > before + SLOWER_SECONDS


def slow_suspects(pair: Pair) -> list[TestResult]:
    """Tests that slowed down by much more than the job as a whole, the worst first."""
    before = {test.key: test.seconds for test in pair.baseline.tests if test.outcome is Outcome.PASSED}
    both = [t for t in pair.candidate.tests if t.outcome is Outcome.PASSED and t.key in before and not t.cold]
    ratios = [test.seconds / before[test.key] for test in both if before[test.key] > 0.05]
    drift = max(1, statistics.median(ratios)) if len(ratios) >= 5 else 1
    slower = [test for test in both if _is_slower(before[test.key] * drift, test.seconds)]
    return sorted(slower, key=lambda test: before[test.key] - test.seconds)


def _slower(pair: Pair) -> Iterator[tuple[str, str, TestResult]]:
    """One timing proves nothing on a busy machine, so a rerun on both sides must agree."""
    reruns = [rerun for rerun in pair.candidate.reruns if not rerun.in_context]
    times = {
        (rerun.on_baseline, test.key): test.seconds for rerun in reruns for test in rerun.tests if test.passed
    }
    for test in slow_suspects(pair) if times else ():
        before, now = times.get((True, test.key)), times.get((False, test.key))
        if before is not None and now is not None and _is_slower(before, now):
            yield DURATION, f"{before:.1f} s → {now:.1f} s", test

"""Facts that a test records as `observe:NAME` properties. They are stored with the test's own result."""

from collections.abc import Iterator

from pinbump.evidence.kind import EvidenceKind
from pinbump.model.outcomes import Observed
from pinbump.model.results import Pair
from pinbump.model.triage import Difference

MEASUREMENT_FACTOR = 10


class Observations(EvidenceKind):
    name = "observations"

    def compare(self, pair: Pair) -> Iterator[Difference]:
        before = {test.key: test.observations for test in pair.baseline.tests if test.observations}
        for test in pair.candidate.tests if before else ():
            for name, old in before.get(test.key, {}).items():
                if name in test.observations:
                    if change := _describe_change(old, test.observations[name]):
                        yield Difference(name, change, tests=(test.label,))
                elif test.passed:
                    yield Difference(name, "no longer recorded", tests=(test.label,))


def _describe_change(before: Observed, now: Observed) -> str:
    """Say how a value changed, or nothing if the two count as equal."""
    if isinstance(before, tuple) and isinstance(now, tuple):
        sides = (("added", set(now) - set(before)), ("removed", set(before) - set(now)))
        return "; ".join(f"{verb} {', '.join(sorted(items))}" for verb, items in sides if items)
    if isinstance(before, float) and isinstance(now, float):
        small, large = sorted((abs(before), abs(now)))
        return f"{before:.3g} → {now:.3g}" if large > small * MEASUREMENT_FACTOR else ""
    return "" if before == now else f"{before} → {now}"

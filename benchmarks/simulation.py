"""How often triage is wrong, on generated tests whose truth is known: python benchmarks/simulation.py"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "ci"), str(ROOT / "tests")]

from support.simulation import FLAKY, HARMLESS, INTERMITTENT, NOISY, STEADY, simulate  # noqa: E402

TESTS = 50
# The number of projects, and the conditions that they run under.
CONDITIONS: dict[str, tuple[int, dict[str, float]]] = {
    "Quick tests": (200, {}),
    "Tests of five minutes": (40, {"seconds": 300}),
    "Two shards": (40, {"shards": 2}),
}


def main() -> None:
    for name, (projects, options) in CONDITIONS.items():
        counts: Counter[tuple[str, str]] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            for seed in range(projects):
                counts += simulate(Path(folder, str(seed)), seed, TESTS, **options)
        print(f"\n{name}")
        show_rates(counts)


def show_rates(counts: Counter[tuple[str, str]]) -> None:
    def show(what: str, wrong: int, total: int) -> None:
        print(f"{what}: {wrong:,} of {total:,} ({wrong / total:.1%})")

    print(f"{sum(number for (_, which), number in counts.items() if which == 'all'):,} tests")
    steady, failed = counts[STEADY, "all"], counts[INTERMITTENT, "failed"]
    show("Steady regressions that pass", steady - counts[STEADY, "blocked"], steady)
    show(
        "Intermittent regressions that fail at first, excused",
        failed - counts[INTERMITTENT, "blocked"],
        failed,
    )
    show("Equally flaky tests that block", counts[FLAKY, "blocked"], counts[FLAKY, "all"])
    show("  of those that failed at first", counts[FLAKY, "blocked"], counts[FLAKY, "failed"])
    show("Old failures with varying text that block", counts[NOISY, "blocked"], counts[NOISY, "all"])
    show("Other tests that block", counts[HARMLESS, "blocked"], counts[HARMLESS, "all"])


if __name__ == "__main__":
    main()

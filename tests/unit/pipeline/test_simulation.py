"""Generated projects with a known truth. benchmarks/simulation.py gives the rates over many more."""

from collections import Counter

import pytest

from pinbump.model.triage import Verdict
from support.fake_machine import FakeMachine
from support.simulation import DETERMINED, FLAKY, HARMLESS, INTERMITTENT, NOISY, STEADY, generate, simulate


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))


def test_regressions_block_and_noise_does_not(tmp_path):
    counts = sum((simulate(tmp_path / str(seed), seed, 40) for seed in range(6)), Counter())
    assert counts[STEADY, "blocked"] == counts[STEADY, "all"] > 20
    assert counts[INTERMITTENT, "blocked"] == counts[INTERMITTENT, "failed"] > 5
    assert counts[FLAKY, "failed"] > 5
    assert counts[NOISY, "all"] > 10
    assert counts[FLAKY, "blocked"] + counts[NOISY, "blocked"] <= 1
    assert counts[HARMLESS, "blocked"] == 0


@pytest.mark.parametrize("seed", range(25))
def test_a_quick_run_blocks_on_what_a_whole_run_does(tmp_path, seed):
    def blocking(**options):
        tests = generate(seed, 2 + seed, DETERMINED).tests
        triage = FakeMachine(tmp_path, {"unit": tests}, seed).triage(fresh=True, **options)
        found = [test for test in triage.tests if test.category.effect is not Verdict.PASS]
        return [triage.verdict, *((test.name.partition("[")[0], test.category, test.cause) for test in found)]

    assert blocking(quick=True) == blocking()

"""Which releases `pinbump supported` tries and what it makes of them, on the fake machine."""

import pytest

from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.triage import Verdict
from support.fake_machine import ABSENT, SKIP, crash
from support.searches import Searcher, fails_on, minor


@pytest.fixture
def searcher(tmp_path, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    return Searcher(tmp_path, {"unit": {"test_fine": fails_on([])}})


def add(searcher, **tests):
    searcher.suites["unit"].update(tests)


def outcomes(support):
    return {row.version: row.outcome for row in support.versions}


def test_a_true_range_takes_two_environments_and_no_rerun(searcher):
    add(searcher, test_new_feature=lambda call: SKIP if minor(call) < 5 else None)
    support = searcher.supported(16)
    assert support.verdict is Verdict.PASS
    assert searcher.built == ["2.16.0", "2.0.0"]
    assert len(searcher.jobs) == 2
    assert support.requirement == "torch>=2.0"


@pytest.mark.parametrize(
    ("failing", "requirement"), [(range(6), "torch>=2.6.0"), (range(13, 17), "torch>=2.0,<2.13.0")]
)
def test_one_wrong_bound_takes_a_logarithm_of_environments(searcher, failing, requirement):
    add(searcher, test_it=fails_on(failing))
    support = searcher.supported(16)
    assert support.verdict is Verdict.REGRESSION
    assert support.requirement == requirement
    assert len(searcher.built) == 6


def test_a_narrow_range_is_found_between_ends_that_fail_different_tests(searcher):
    add(searcher, test_new=fails_on(range(3)), test_old=fails_on(range(4, 17)))
    assert searcher.supported(16).requirement == "torch>=2.3.0,<2.4.0"


def test_a_test_that_fails_at_both_ends_for_different_causes_may_pass_between(searcher):
    add(searcher, test_it=lambda call: {-1: "not yet", 0: None}.get(max(-1, minor(call) - 3), "removed"))
    assert searcher.supported(16).requirement == "torch>=2.3.0,<2.4.0"


def test_a_test_that_fails_alike_at_both_ends_is_tried_on_the_baseline(searcher):
    add(searcher, test_it=fails_on(set(range(17)) - {11, 12}))
    assert searcher.supported(16).requirement == "torch>=2.11.0,<2.13.0"


def test_a_test_that_is_broken_everywhere_is_named_and_does_not_count(searcher):
    add(searcher, test_broken=fails_on(range(17)))
    support = searcher.supported(16)
    assert support.verdict is Verdict.PASS
    assert len(searcher.built) == 3
    assert "such as test_broken" in support.notes[-1]
    assert searcher.attempts["2.0.0", "test_broken"] == 1


def test_a_test_that_fails_wherever_it_is_not_skipped_counts(searcher):
    add(searcher, test_it=lambda call: SKIP if minor(call) < 3 else "wrong")
    assert searcher.supported(4).requirement == "torch>=2.0,<2.3.0"


@pytest.mark.parametrize("last", [0, 16])
def test_nothing_is_supported_if_nothing_passes(searcher, last):
    searcher.suites["unit"] = {"test_it": fails_on(range(17))}
    support = searcher.supported(last)
    assert support.verdict is Verdict.REGRESSION
    assert support.lowest_passing is None
    assert support.requirement is None


def test_a_module_that_lacks_a_package_everywhere_is_no_pass(searcher):
    failure = Failure("ModuleNotFoundError: No module named 'scipy'")
    tests = (TestResult("", "tests.test_b", Outcome.FAILED, (failure,)), TestResult("a", "b", Outcome.PASSED))
    searcher.on_job = lambda job: JobResult("unit", State.COMPLETED, tests)
    support = searcher.supported(16)
    assert support.verdict is Verdict.INCONCLUSIVE
    assert "scipy" in support.versions[0].reason
    assert len(searcher.built) == 3


def test_a_version_on_which_every_test_is_skipped_does_not_pass(searcher):
    searcher.suites["unit"] = {"test_it": lambda call: None if minor(call) else SKIP}
    assert outcomes(searcher.supported(1)) == {"2.0.0": "inconclusive", "2.1.0": "pass"}


def test_every_minor_finds_a_hole_and_tries_the_newest_patch(searcher):
    add(searcher, test_it=fails_on([2]))
    support = searcher.supported(4, patches=["2.1.1"], every_minor=True)
    assert support.requirement == "torch>=2.0,!=2.2.0"
    assert support.untested == ("2.1.0",)


def test_an_end_that_cannot_be_tested_is_no_pass_and_the_next_takes_its_place(searcher):
    searcher.unbuildable = {8: False}
    support = searcher.supported(8, obstacles=[0])
    assert support.verdict is Verdict.INCONCLUSIVE
    assert outcomes(support) == {
        "2.0.0": "inconclusive",
        "2.1.0": "pass",
        "2.7.0": "pass",
        "2.8.0": "inconclusive",
    }


def test_a_build_that_fails_on_some_versions_counts_against_them(searcher):
    searcher.unbuildable = {0: True, 1: True}
    support = searcher.supported(8)
    assert support.verdict is Verdict.REGRESSION
    assert support.lowest_passing == "2.2.0"


@pytest.mark.parametrize("in_project", [True, False])
def test_a_build_that_fails_everywhere_says_nothing_of_torch(searcher, in_project):
    searcher.unbuildable = dict.fromkeys(range(17), in_project)
    support = searcher.supported(16)
    assert support.verdict is Verdict.INCONCLUSIVE
    assert len(support.versions) <= 6


@pytest.mark.parametrize(("failing_attempts", "outcome"), [([1], "pass"), ([1, 9], "inconclusive")])
def test_a_failure_that_comes_and_goes_is_excused_only_if_it_never_recurs(
    searcher, failing_attempts, outcome
):
    add(
        searcher,
        test_it=lambda call: "fluke" if not minor(call) and call.attempt in failing_attempts else None,
    )
    assert outcomes(searcher.supported(8)) == {"2.0.0": outcome, "2.8.0": "pass"}


def test_a_known_failure_does_not_count(searcher):
    add(searcher, test_it=fails_on([0]))
    searcher.write_matrix(
        known=[{"test": "test_it", "link": "https://bugs.example/1", "expires": "2999-01-01"}]
    )
    support = searcher.supported(8)
    assert support.verdict is Verdict.PASS
    assert "`known` accepts" in support.notes[-1]


def test_a_name_counts_only_if_some_version_has_it(searcher):
    def looked_up(name, is_there):
        if is_there:
            return TestResult("api", name, Outcome.PASSED)
        return TestResult("api", name, Outcome.FAILED, (Failure(f"{name} is missing"),))

    def api(job):
        names = (looked_up("never", False), looked_up("added", job.cell.cell.pin.torch >= "2.3"))
        return JobResult("api", State.COMPLETED, names) if job.suite.name == "api" else None

    searcher.on_job = api
    searcher.write_matrix(checks=["api"])
    support = searcher.supported(8)
    assert support.requirement == "torch>=2.3.0"
    assert support.versions[0].reason == "added is missing"


def test_a_test_that_fails_only_after_another_counts_even_if_its_suite_outlasts_the_budget(searcher):
    searcher.seconds = 1000
    add(
        searcher,
        test_a=lambda call: call.process.update(ran=True),
        test_b=lambda call: "stale" if call.process and not minor(call) else None,
    )
    assert outcomes(searcher.supported(1)) == {"2.0.0": "fail", "2.1.0": "pass"}


def test_a_crash_is_never_excused(searcher):
    add(searcher, test_it=lambda call: crash() if not minor(call) and call.attempt == 1 else None)
    assert outcomes(searcher.supported(1))["2.0.0"] == "inconclusive"


def test_a_failure_whose_test_is_absent_from_the_reruns_is_not_excused(searcher):
    add(
        searcher,
        test_random_id=lambda call: ("wrong" if call.attempt == 1 else ABSENT) if minor(call) else None,
    )
    assert outcomes(searcher.supported(1)) == {"2.0.0": "pass", "2.1.0": "fail"}


def test_one_test_is_rerun_for_each_cause(searcher):
    add(searcher, test_a=fails_on([1]), test_b=fails_on([1]))
    assert searcher.supported(1).versions[1].failed == 2
    assert searcher.attempts["2.1.0", "test_a"] + searcher.attempts["2.1.0", "test_b"] == 5

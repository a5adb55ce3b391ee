"""Cells side by side, quick runs, and bad news first, on the fake machine."""

import threading
import time

import pytest

from pinbump.model.outcomes import FailureKind
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.triage import Verdict
from pinbump.pipeline.runs import run_with_baseline
from pinbump.pipeline.scope import load_scope
from pinbump.report.words import job_words
from pinbump.util.errors import InputError
from support.fake_machine import ABSENT, NEW, OLD, SKIP, categories, crash

BUSY, ERROR = "OSError: the port is in use", "RuntimeError: no kernel"


def fine(call):
    return None


def regressed(call):
    return ERROR if call.new else None


def side_by_side(machine, behaviour):
    return machine({"test_a": behaviour}, core_count=2, meeting=threading.Barrier(2))


@pytest.mark.parametrize(
    ("behaviour", "verdict"),
    [
        (lambda call: BUSY if call.crowded and call.new else None, "pass"),
        (lambda call: BUSY if call.crowded else None, "pass"),
        (lambda call: SKIP if call.crowded and call.new else None, "pass"),
        (lambda call: crash("SIGKILL", FailureKind.KILLED) if call.crowded and call.new else None, "pass"),
        (lambda call: BUSY if call.crowded else regressed(call), "regression"),
        (lambda call: BUSY if call.crowded and not call.new else regressed(call), "regression"),
        (lambda call: SKIP if call.crowded and not call.new else regressed(call), "regression"),
        (lambda call: SKIP if call.crowded and call.new else regressed(call), "regression"),
        (lambda call: SKIP if call.new else BUSY if call.crowded else None, "inconclusive"),
        (lambda call: ERROR, "pass"),
    ],
)
def test_what_was_met_side_by_side_is_confirmed_alone(machine, behaviour, verdict):
    assert side_by_side(machine, behaviour).triage().verdict.value == verdict


def test_a_job_whose_values_could_not_be_compared_is_no_pass(machine, monkeypatch):
    monkeypatch.setattr("pinbump.pipeline.confirm.stage.with_values", lambda *arguments: 1 / 0)
    assert machine({"test_a": fine}).triage().verdict is Verdict.INCONCLUSIVE


def test_a_job_that_could_not_start_beside_another_runs_again_alone(machine):
    fake = machine(core_count=2)
    met = threading.Barrier(2)

    def on_job(job):
        if len(fake.jobs) <= 2:
            met.wait(30)
            return JobResult("unit", State.SETUP_FAILED, fault=Fault.said(BUSY, in_project=True))
        return None

    fake.on_job = on_job
    assert fake.triage().verdict is Verdict.PASS


def test_tests_that_pass_or_are_skipped_side_by_side_are_not_run_again(machine):
    fake = side_by_side(machine, lambda call: SKIP)
    assert fake.triage().verdict is Verdict.PASS
    assert len(fake.jobs) == 2


@pytest.mark.parametrize(
    "keys",
    [
        {"suites": {"unit": {"pytest": "tests", "exclusive": True}}},
        {"checkout": "shared"},
        {"blocking": {"flaky": True}},
        {"reruns": 0},
    ],
)
def test_some_matrices_run_one_job_at_a_time(machine, keys):
    def behaviour(call):
        time.sleep(0.1)  # long enough for another job to start, if it may
        return BUSY if len(fake.running) > 1 else None

    fake = machine({"test_a": behaviour}, core_count=4)
    fake.write_matrix(**keys)
    assert categories(fake.triage()) == {}


def test_a_ready_baseline_does_not_wait_for_the_candidates_set_up(machine):
    baseline_ran = threading.Event()
    fake = machine({"test_a": lambda call: baseline_ran.set()}, core_count=2)
    build = fake.build

    def slow_build(spec, lock):
        assert spec.cell.role == "baseline" or baseline_ran.wait(30)
        return build(spec, lock)

    fake.build = slow_build
    assert fake.triage().verdict is Verdict.PASS


def with_subtests(call):
    call.subtests = {"(i=1)": "passed"}


def test_a_quick_baseline_runs_what_did_not_pass_with_its_context(machine):
    tests = {
        "a.py::test_before": fine,
        "b.py::test_fails": regressed,
        "b.py::test_same_file": fine,
        "c.py::test_after": fine,
        "c.py::test_skipped": lambda call: SKIP,
        "c.py::test_gone": lambda call: ABSENT if call.new else None,
        "c.py::test_subtests": with_subtests,
    }
    fake = machine(tests)
    triage = fake.triage(quick=True)
    assert categories(triage) == {"test_fails": "new", "test_gone": "lost"}
    assert [name for name in tests if not fake.attempts[OLD, name]] == ["c.py::test_after"]
    assert any("observations and fixed tests are not known" in note for note in triage.notes)


def test_a_quick_run_in_which_all_pass_runs_no_test_on_the_baseline(machine):
    fake = machine()
    triage = fake.triage(quick=True)
    assert triage.verdict is Verdict.PASS
    assert triage.judged == 1
    assert job_words(triage.grid[0].squares[0]) == "1 not needed"
    assert fake.count("test_fine") == [0, 1]


def test_a_quick_baseline_that_fails_out_of_context_runs_whole(machine):
    def needs_set_up(call):
        if call.new:
            return SKIP
        return None if call.process else ERROR

    fake = machine(
        {"a.py::test_sets_up": lambda call: call.process.update(ready=1), "b.py::test_b": needs_set_up}
    )
    assert categories(fake.triage(quick=True)) == {"test_b": "lost"}


def test_a_matrix_that_blocks_on_observations_runs_whole(machine):
    fake = machine()
    fake.write_matrix(blocking={"observations": ["ops"]})
    fake.triage(quick=True)
    assert fake.count("test_fine") == [1, 1]


def test_quick_and_repeat_exclude_each_other(machine):
    with pytest.raises(InputError, match="one of the two"):
        machine().triage(quick=True, repeat=2)


@pytest.mark.parametrize(("behaviour", "built"), [(fine, [NEW]), (regressed, [NEW, OLD])])
def test_a_lone_candidate_builds_its_baseline_only_to_confirm_a_failure(machine, behaviour, built):
    fake = machine({"test_a": behaviour})
    scope = load_scope(fake.request())
    result = run_with_baseline(fake.context(scope), scope.cells[1])
    assert fake.built == built
    assert bool(result.jobs[0].reruns) == (behaviour is regressed)


def test_fail_fast_ends_the_run_at_the_first_confirmed_regression(machine):
    fake = machine(suites={"one": {"test_a": regressed}, "two": {"test_b": fine}})
    triage = fake.triage(fail_fast=True)
    assert triage.verdict is Verdict.REGRESSION
    assert fake.count("test_b") == [0, 0]
    assert any("--fail-fast" in note for note in triage.notes)
    assert any(line.endswith(f"new failure: test_a: {ERROR}") for line in fake.progress.lines)


def test_fail_fast_goes_on_past_what_does_not_block(machine):
    flaky = {"test_a": lambda call: ERROR if call.new and call.attempt == 1 else None}
    fake = machine(suites={"one": flaky, "two": {"test_b": fine}})
    assert fake.triage(fail_fast=True).verdict is Verdict.PASS
    assert fake.count("test_b") == [1, 1]


def test_the_suite_that_failed_lately_runs_first(machine):
    fake = machine(suites={"one": {"test_a": fine}, "two": {"test_b": regressed}})
    fake.triage()
    fake.jobs.clear()
    fake.triage(fresh=True)
    assert fake.jobs[0].suite.name == "two"


@pytest.mark.parametrize("fail_fast", [False, True])
def test_last_nights_failure_is_printed_before_a_long_job_starts(machine, fail_fast):
    fake = machine({f"test_{n}": fine for n in range(20)} | {"test_last": regressed}, seconds=5)
    fake.triage()
    fake.attempts.clear()
    triage = fake.triage(fresh=True, fail_fast=fail_fast)
    assert "fails as in the last run: test_last" in fake.progress.lines[1]
    assert categories(triage) == {"test_last": "new"}
    assert fake.count("test_last") == [4, 4]
    assert fake.count("test_0") == ([0, 0] if fail_fast else [1, 1])

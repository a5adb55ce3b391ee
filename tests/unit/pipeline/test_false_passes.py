"""Regressions that could slip past triage, reruns, shards, `known` or --failed."""

from dataclasses import replace

import pytest

from pinbump.jobs.junit import read_junit
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.triage import Verdict
from pinbump.pipeline.failed import failed_scope
from pinbump.pipeline.runs import run_matrix
from support.fake_machine import ABSENT, categories
from support.results import matrix_triage, passing

ERROR = "RuntimeError: no kernel"


def breaks(call):
    return ERROR if call.new else None


def with_known(fake, **entry):
    fake.write_matrix(known=[{"reason": "accepted", **entry}])
    return fake.triage()


def test_a_known_failure_does_not_cover_a_lost_subtest(machine):
    def behaviour(call):
        call.subtests["(half)"] = "skipped" if call.new else "passed"
        return Failure(ERROR, subtest="(int8)") if call.new else None

    assert with_known(machine({"test_a": behaviour}), cause="no kernel").verdict is Verdict.INCONCLUSIVE


def test_a_known_failure_does_not_cover_another_that_comes_and_goes(machine):
    def behaviour(call):
        return [ERROR, *["KeyError: race"] * (call.attempt > 1)] if call.new else None

    assert with_known(machine({"test_a": behaviour}), cause="no kernel").verdict is Verdict.REGRESSION


@pytest.mark.parametrize(
    "error",
    [
        "subprocess.CalledProcessError: Command 'train' died with <Signals.SIGSEGV: 11>.",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Segmentation fault.",
    ],
)
def test_a_known_entry_with_no_cause_does_not_cover_a_childs_crash(machine, error):
    fake = machine({"test_a": lambda call: error if call.new else "KeyError: old"})
    assert with_known(fake, test="test_a").verdict is Verdict.REGRESSION


def test_a_failure_that_needs_other_workers_is_not_flaky(machine):
    def on_job(job):
        if job.cell.cell.baseline and job.selection.nodeids is None:
            fine = TestResult("tests", "test_fine", Outcome.PASSED, nodeid="test_fine", worker="gw0")
            failed = replace(fine, name="test_a", nodeid="test_a", worker="gw1", outcome=Outcome.FAILED)
            return JobResult("unit", State.COMPLETED, (fine, replace(failed, failures=(Failure(ERROR),))))
        return None

    assert machine({"test_a": lambda call: None}, on_job=on_job).triage().verdict is not Verdict.PASS


def test_a_random_parameter_does_not_hide_that_another_is_gone(machine):
    tests = {
        "test_a[{random}]": lambda call: None,
        "test_a[half]": lambda call: ABSENT if call.new else None,
        "test_a[double]": lambda call: None if call.new else ABSENT,
    }
    assert categories(machine(tests).triage()).get("test_a[half]") == "lost"


def test_one_of_several_cases_with_one_name_cannot_vanish(tmp_path):
    def cases(number):
        (tmp_path / "mocha.xml").write_text(
            "<testsuite>" + '<testcase name="works"/>' * number + "</testsuite>"
        )
        return read_junit(tmp_path / "mocha.xml")

    assert categories(matrix_triage((cases(3), cases(3)))) == {}
    assert categories(matrix_triage((cases(3), cases(2)))) == {"works": "lost"}


def test_a_module_that_one_side_cannot_import_and_the_other_skips_is_inconclusive():
    broken = TestResult(
        "", "tests.test_ops", Outcome.FAILED, (Failure("collection failure", f"E   {ERROR}"),)
    )
    skipped = TestResult("", "tests.test_ops", Outcome.SKIPPED)
    assert matrix_triage(([passing("a"), broken], [passing("a"), skipped])).verdict is Verdict.INCONCLUSIVE


def test_a_fixed_test_still_runs_before_the_one_that_it_breaks(machine):
    def first(ending):
        return lambda call: call.process.update(dirty=True) or ending(call)

    fake = machine({"test_a": first(breaks), "test_b": lambda call: breaks(call) if call.process else None})
    fake.triage()
    fake.suites["unit"]["test_a"] = first(lambda call: None)
    for after, out in (("out", "second"), ("second", "third")):
        request = fake.request(from_run=fake.root / "reports" / after)
        triage = run_matrix(fake.context(failed_scope(request), out), request=request).triage
        assert categories(triage)["test_b"] == "new"


def test_a_shard_whose_tests_all_vanish_has_lost_them(machine):
    def on_job(job):
        return JobResult("unit", State.DESELECTED) if job.cell.cell.baseline else None

    fake = machine({f"test_{n}": lambda call: None for n in range(9)}, on_job=on_job)
    assert set(categories(fake.triage(shard=(1, 2))).values()) == {"lost"}

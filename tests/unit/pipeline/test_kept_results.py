"""Resuming, reuse and joining: a result that is kept must earn its place. On the fake machine."""

import pytest

from pinbump.model.specs import Snapshot
from pinbump.model.triage import Verdict
from pinbump.pipeline.merge import merge
from pinbump.sources.runs import triage_run
from pinbump.util.errors import InputError
from support.fake_machine import NEW, OLD, SKIP, categories
from support.results import TODAY

ERROR = "OSError: down"


def fine(call):
    return None


def interrupt_when(fake, condition):
    def on_job(job):
        if condition(job):
            fake.on_job = None
            raise KeyboardInterrupt

    fake.on_job = on_job


def test_resume_confirms_a_failure_whose_reruns_were_cut_off(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new and call.attempt == 1 else None})
    interrupt_when(fake, lambda job: job.is_rerun)
    assert categories(fake.triage()) == {"test_a": "new"}
    assert categories(fake.resume()) == {"test_a": "flaky"}


def test_an_old_failure_whose_figures_were_never_compared_is_no_pass(machine):
    fake = machine({"test_a": lambda call: f"ValueError: accuracy {0.1012 if call.new else 0.7589}"})
    interrupt_when(fake, lambda job: job.is_rerun)
    assert fake.triage().verdict is Verdict.INCONCLUSIVE
    assert categories(fake.resume()) == {"test_a": "changed"}


def test_resume_tries_again_what_an_outage_left_out(machine):
    fake = machine(missing=(OLD,))
    assert fake.triage().verdict is Verdict.INCONCLUSIVE
    fake.missing = ()
    assert fake.resume().verdict is Verdict.PASS
    assert fake.count("test_fine") == [1, 1]


def test_resume_refuses_other_code(machine):
    fake = machine(code=Snapshot({"code.py": [1, 1]}))
    fake.triage()
    fake.code = Snapshot({"code.py": [2, 2]})
    with pytest.raises(InputError, match=r"code\.py has changed"):
        fake.resume()


def test_a_kept_baseline_excuses_only_what_still_fails_on_it(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new or call.attempt == 1 else None})
    interrupt_when(fake, lambda job: job.cell.cell.role == "candidate")
    fake.triage()
    assert categories(fake.resume()) == {"test_a": "new"}


def test_a_flaky_test_is_confirmed_anew_against_a_baseline_that_runs_later(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new and call.attempt == 1 else None}, missing=(OLD,))
    assert categories(fake.triage()) == {"test_a": "flaky"}
    fake.missing = ()
    assert categories(fake.resume()) == {"test_a": "flaky"}
    assert fake.count("test_a")[0] == 20


def test_a_reused_baseline_that_was_never_checked_excuses_nothing(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new or call.attempt == 1 else None})
    assert categories(fake.triage()) == {"test_a": "broken_trunk"}
    interrupt_when(fake, lambda job: job.is_rerun)
    assert fake.triage().verdict is Verdict.INCONCLUSIVE
    assert categories(fake.resume()) == {"test_a": "new"}


@pytest.mark.parametrize(
    ("then", "now", "category", "is_reused"),
    [
        ((ERROR, ERROR), (None, ERROR), "new", False),
        ((None, None), (ERROR, ERROR), "broken_trunk", False),
        ((SKIP, SKIP), (None, SKIP), "lost", False),
        ((ERROR, ERROR), (ERROR, ERROR), "broken_trunk", True),
    ],
)
def test_no_blame_and_no_excuse_rests_on_a_reused_result(machine, then, now, category, is_reused):
    endings = list(then)
    fake = machine({"test_a": lambda call: endings[call.new]})
    fake.triage()
    endings[:] = now
    triage = fake.triage()
    assert categories(triage) == {"test_a": category}
    assert any("reused its results" in note for note in triage.notes) is is_reused


def test_a_quick_baseline_is_not_kept_for_a_whole_run(machine):
    fake = machine()
    fake.triage(quick=True)
    fake.triage()
    assert fake.count("test_fine") == [1, 2]


def report(fake, *runs):
    merged = merge([fake.root / "reports" / run for run in runs])
    return triage_run(merged.run, merged.results, TODAY)


def test_report_joins_partial_runs_test_by_test(machine):
    fake = machine({"test_wrong": lambda call: ERROR if call.new else None, "test_right": fine})
    fake.triage("one", keyword="wrong")
    fake.triage("two", keyword="right")
    joined = report(fake, "one", "two")
    assert categories(joined) == {"test_wrong": "new"}
    assert joined.judged == 2


def test_a_later_pass_on_its_own_does_not_undo_a_regression(machine):
    def needs_order(call):
        return ERROR if call.process.get("dirty") else None

    fake = machine({"test_a": lambda call: call.process.update(dirty=call.new), "test_b": needs_order})
    fake.triage("one")
    assert fake.triage("two", keyword="test_b").verdict is Verdict.PASS
    assert categories(report(fake, "one", "two")) == {"test_b": "new"}


def test_a_newer_whole_run_takes_the_place_of_an_older_one(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new and call.attempt < 5 else None})
    assert fake.triage("one").verdict is Verdict.REGRESSION
    fake.triage("two")
    assert report(fake, "one", "two").verdict is Verdict.PASS


def test_a_part_is_not_joined_with_a_part_of_other_code(machine):
    fake = machine({"test_wrong": lambda call: ERROR if call.new else None})
    fake.triage("one", keyword="wrong")
    (fake.root / "code.py").write_text("edited")
    fake.triage("two", keyword="fine")
    assert report(fake, "one", "two").verdict is Verdict.INCONCLUSIVE


def test_a_quick_baseline_does_not_serve_a_candidate_that_lost_what_it_left_out(machine):
    fake = machine({"test_a": lambda call: SKIP if call.new and call.attempt > 1 else None})
    fake.triage("one", quick=True)
    fake.triage("two")
    cells = [
        next(fake.root.glob(f"reports/{run}/cells/*{torch}*")) for run, torch in (("one", OLD), ("two", NEW))
    ]
    assert report(fake, *cells).verdict is Verdict.INCONCLUSIVE

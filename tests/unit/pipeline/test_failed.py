"""run --failed, through the real pipeline on a fake machine. To edit the code is to replace a test."""

import pytest

from pinbump.model.outcomes import Failure
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.triage import Verdict
from pinbump.pipeline.failed import failed_scope
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.resume import reopen
from pinbump.pipeline.runs import resume_matrix, run_matrix
from pinbump.sources.runs import triage_run
from pinbump.util.errors import InputError
from support.fake_machine import ABSENT, NEW, OLD, SKIP, categories
from support.results import TODAY


def passes(call):
    return None


def breaks(call):
    return "RuntimeError: wrong dtype" if call.new else None


def always(message):
    return lambda call: message


def failed(fake, edits=None, *, after="out", out="again", **options):
    fake.suites["unit"].update(edits or {})
    fake.attempts.clear()
    request = fake.request(from_run=fake.root / "reports" / after, **options)
    return run_matrix(fake.context(failed_scope(request), out), request=request).triage


def notes(triage):
    return {test.name: test.note for test in triage.tests}


def test_only_what_did_not_pass_runs_once_on_each_side(machine):
    fake = machine({"test_a": breaks, "test_b": breaks})
    fake.triage()
    triage = failed(fake, {"test_a": passes})
    assert triage.verdict is Verdict.REGRESSION
    assert categories(triage) == {"test_a": "fixed", "test_b": "new"}
    assert notes(triage)["test_b"] == "still fails"
    assert "partial" in triage.sentence
    assert not triage.complete
    assert fake.count("test_fine") == [0, 0]
    assert fake.count("test_a") == [1, 1]
    assert fake.count("test_b") == [1, 1]

    triage = failed(fake, {"test_b": passes}, after="again", out="third")
    assert triage.verdict is Verdict.PASS
    assert categories(triage) == {"test_b": "fixed"}
    assert triage.causes[0].headline == "RuntimeError: wrong dtype"
    with pytest.raises(InputError, match="nothing failed in"):
        failed(fake, after="third", out="fourth")


@pytest.mark.parametrize(
    "edit",
    [always("NameError: typo"), lambda call: None if call.new else "AttributeError: only on the new torch"],
)
def test_what_the_edit_broke_on_the_baseline_blocks_until_it_is_put_right(machine, edit):
    fake = machine({"test_a": breaks})
    fake.triage()
    for triage in (failed(fake, {"test_a": edit}), failed(fake, after="again", out="third")):
        assert triage.verdict is Verdict.REGRESSION
        assert categories(triage) == {"test_a": "broken_by_edit"}
        assert "1 broken on the baseline by the edit" in triage.sentence
        assert "0 tests judged the bump, and 1 could not" in triage.sentence
        assert triage.causes[0].repro.startswith("pinbump repro baseline-")
    assert failed(fake, {"test_a": passes}, after="third", out="fourth").verdict is Verdict.PASS


def test_an_old_failure_neither_hides_a_fix_nor_passes_for_one(machine):
    fake = machine({"test_a": breaks, "test_old": always("ValueError: since long ago")})
    fake.triage()
    triage = failed(fake, {"test_a": passes})
    assert triage.verdict is Verdict.PASS
    assert categories(triage) == {"test_a": "fixed", "test_old": "broken_trunk"}
    assert failed(fake, after="again", out="third").verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("message", "verdict"), [("ValueError: old", Verdict.PASS), ("NameError: typo", Verdict.REGRESSION)]
)
def test_a_changed_test_is_put_right_only_by_its_old_cause(machine, message, verdict):
    fake = machine({"test_a": lambda call: "TypeError: new" if call.new else "ValueError: old"})
    fake.triage()
    assert failed(fake, {"test_a": always(message)}).verdict is verdict


@pytest.mark.parametrize(
    ("ending", "category", "verdict"),
    [(SKIP, "skipped_by_change", Verdict.PASS), (ABSENT, "lost", Verdict.INCONCLUSIVE)],
)
def test_to_skip_or_delete_a_test_is_no_fix(machine, ending, category, verdict):
    fake = machine({"test_a": breaks})
    fake.triage()
    triage = failed(fake, {"test_a": lambda call: ending if call.new else None})
    assert (categories(triage), triage.verdict) == ({"test_a": category}, verdict)


def test_a_skip_that_was_there_before_the_edit_stays_lost(machine):
    fake = machine({"test_a": lambda call: SKIP if call.new else None})
    fake.triage()
    assert categories(failed(fake)) == {"test_a": "lost"}


def test_to_skip_the_only_test_is_no_pass(machine):
    fake = machine({"test_fine": breaks})
    fake.triage()
    assert failed(fake, {"test_fine": always(SKIP)}).verdict is Verdict.INCONCLUSIVE


def test_to_drop_the_failing_subtest_is_no_fix(machine):
    fake = machine({"test_a": lambda call: Failure("KeyError: op", subtest="(half)") if call.new else None})
    fake.triage()
    assert categories(failed(fake, {"test_a": passes})) == {"test_a": "lost"}
    mended = {"test_a": lambda call: call.subtests.update({"(half)": "passed"})}
    assert categories(failed(fake, mended)) == {"test_a": "fixed"}


def test_a_test_that_never_failed_alone_is_fixed_only_after_the_others(machine):
    six = [f"b.py::test_{n}" for n in range(6)]
    tests = {"a.py::test_first": lambda call: call.process.update(dirty=True)} | dict.fromkeys(six, breaks)
    fake = machine(tests | {"b.py::test_last": lambda call: breaks(call) if call.process else None})
    fake.triage()
    triage = failed(fake, dict.fromkeys(six, passes))
    assert triage.sentence.startswith("Regression: 1 new failure from 1 cause, 6 fixed;")
    assert failed(fake, {"b.py::test_last": passes}, after="again", out="third").verdict is Verdict.PASS


def test_a_test_with_random_parameters_can_be_fixed(machine):
    fake = machine({"test_a[{random}-a]": passes, "test_a[{random}-b]": breaks})
    fake.triage()
    fake.seed += 1
    assert failed(fake).verdict is Verdict.REGRESSION
    fake.seed += 1
    assert failed(fake, {"test_a[{random}-b]": passes}, after="again", out="third").verdict is Verdict.PASS


@pytest.mark.parametrize("reruns", [5, 0])
def test_a_failure_that_needs_the_tests_before_it_runs_after_them(machine, reruns):
    def victim(call):
        return "RuntimeError: polluted" if call.new and call.process else None

    fake = machine({"test_first": lambda call: call.process.update(dirty=True), "test_victim": victim})
    fake.write_matrix(reruns=reruns)
    fake.triage()
    assert categories(failed(fake)) == {"test_victim": "new"}
    triage = failed(fake, {"test_first": always("NameError: typo")}, after="again", out="third")
    assert categories(triage) == {"test_first": "broken_by_edit", "test_victim": "fixed"}


@pytest.mark.parametrize("reruns", [5, 0])
def test_a_failure_that_an_edit_brought_in_runs_after_the_tests_before_it(machine, reruns):
    def victim(call):
        return "RuntimeError: polluted" if call.new and call.process else None

    fake = machine({"test_first": breaks, "test_victim": breaks})
    fake.triage()
    fake.write_matrix(reruns=reruns)
    failed(fake, {"test_first": lambda call: call.process.update(dirty=True), "test_victim": victim})
    assert categories(failed(fake, after="again", out="third")) == {"test_victim": "new"}


def test_one_pass_does_not_fix_an_intermittent_failure(machine):
    def sometimes(turn):
        return lambda call: "RuntimeError: race" if call.new and call.attempt % 2 == turn else None

    fake = machine({"test_a": sometimes(1)})
    assert categories(fake.triage()) == {"test_a": "new"}
    assert categories(failed(fake, {"test_a": sometimes(0)})) == {"test_a": "new"}
    assert failed(fake, {"test_a": passes}, after="again", out="third").verdict is Verdict.PASS


def test_a_job_that_crashed_runs_whole(machine):
    fake = machine({"test_old": always("ValueError: since long ago")})
    crashed = JobResult("unit", State.CRASHED, fault=Fault.said("crashed", in_project=True))
    fake.on_job = lambda job: crashed if job.cell.cell.baseline else None
    fake.triage()
    fake.on_job = None
    assert failed(fake).verdict is Verdict.PASS
    assert fake.count("test_fine") == [1, 1]


def test_what_a_filter_left_out_is_not_forgotten(machine):
    fake = machine({"test_a": breaks, "test_b": breaks})
    fake.write_matrix(candidates=[{"channel": "release", "torch": each} for each in (NEW, "2.13.0")])
    fake.triage()
    assert failed(fake, {"test_a": passes}, keyword="test_a", cells=[f"*{NEW}*"]).verdict is Verdict.PASS
    triage = failed(fake, after="again", out="third")
    assert sorted((test.cell.split("-")[1], test.name, test.category.value) for test in triage.tests) == [
        (NEW, "test_b", "new"),
        ("2.13.0", "test_a", "fixed"),
        ("2.13.0", "test_b", "new"),
    ]


def test_the_wheels_are_the_first_runs_and_a_cell_that_passed_is_left_out(machine):
    fake = machine({"test_a": lambda call: "RuntimeError: no" if call.torch == NEW else None})
    fake.write_matrix(candidates=[{"channel": "release", "torch": each} for each in (NEW, "2.13.0")])
    fake.triage()
    fake.write_matrix(candidates=[{"channel": "release", "torch": "2.14.0"}])
    fake.built.clear()
    failed(fake)
    assert sorted(fake.built) == [OLD, NEW]


def test_the_run_can_be_resumed_and_reported_on_by_itself(machine):
    def interrupt(job):
        raise KeyboardInterrupt

    fake = machine({"test_a": breaks})
    fake.triage()
    fake.on_job = interrupt
    assert failed(fake, {"test_a": always("NameError: typo")}).verdict is Verdict.INCONCLUSIVE
    fake.on_job = None
    assert categories(failed(fake, after="again", out="third")) == {"test_a": "broken_by_edit"}
    folder = RunFolder(fake.root / "reports" / "again")
    scope, checkpoint = reopen(fake.request(), folder)
    assert categories(resume_matrix(fake.context(scope, "again"), checkpoint).triage) == {
        "test_a": "broken_by_edit"
    }
    assert fake.count("test_fine") == [0, 0]
    results = {cell: folder.read_result(cell) for cell in folder.stored_cells()}
    assert triage_run(folder.read_run(), results, TODAY).verdict is Verdict.REGRESSION


def test_a_folder_without_a_run_or_a_filter_without_a_failure_is_refused(machine):
    fake = machine(suites={"unit": {"test_a": breaks}, "other": {"test_fine": passes}})
    with pytest.raises(InputError, match="holds no run"):
        failed(fake)
    fake.triage()
    with pytest.raises(InputError, match=r"leave out all that failed.*/unit"):
        failed(fake, suites=["other"])

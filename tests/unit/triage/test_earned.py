"""What a pass has to rest on, and which tests are one and the same."""

from dataclasses import replace

import pytest

from pinbump.model.outcomes import Failure, FailureKind, Outcome, TestResult
from pinbump.model.results import JobResult, Revision, State
from pinbump.model.settings import Known, Policy
from pinbump.model.triage import Verdict
from pinbump.report.markdown import render_markdown
from pinbump.sources.junit import SUITE
from pinbump.sources.runs import triage_run
from pinbump.triage.history import Earlier, with_history
from support.results import TODAY, failing, matrix_results, matrix_triage, passing, skipped, triage_jobs

LINK = "https://example.invalid/bug"
NO_CUDA = "OSError: CUDA_HOME environment variable is not set"


def categories(triage):
    return {test.name: test.category.value for test in triage.tests}


def folders(baseline, candidate):
    def jobs(side):
        return {job: JobResult(SUITE, State.COMPLETED, tuple(tests)) for job, tests in side.items()}

    return triage_jobs(jobs(baseline), jobs(candidate), TODAY)


def uncollected(error):
    return TestResult("", "tests.test_onnx", Outcome.FAILED, (Failure("collection failure", f"E   {error}"),))


def test_the_first_line_counts_the_tests_that_judged_the_bump():
    tests = [
        passing("a"),
        passing("b"),
        failing("old"),
        skipped("x", "needs a GPU"),
        skipped("y", "needs a GPU"),
    ]
    triage = matrix_triage((tests, tests))
    assert triage.verdict is Verdict.PASS
    assert triage.sentence.endswith("2 tests judged the bump, and 3 could not.")
    assert {group.reason: group.count for group in triage.unexamined} == {
        "skipped: needs a GPU": 2,
        "fails on both sides: ValueError: bad": 1,
    }


def test_a_missing_package_is_inconclusive_unless_it_is_known():
    tests = [passing("a"), uncollected("ModuleNotFoundError: No module named 'onnx'")]
    triage = matrix_triage((tests, tests))
    assert triage.verdict is Verdict.INCONCLUSIVE
    assert "the package onnx" in triage.problems[0].headline
    assert matrix_triage((tests, tests), Policy((Known(LINK, TODAY, cause="onnx"),))).verdict is Verdict.PASS
    assert folders({"j": tests}, {"j": tests}).verdict is Verdict.PASS


@pytest.mark.parametrize("error", ["SyntaxError: bad", "ModuleNotFoundError: No module named 'torch.old'"])
def test_a_module_that_neither_side_can_import_is_inconclusive_unless_it_is_known(error):
    tests = [passing("a"), uncollected(error)]
    triage = matrix_triage((tests, tests))
    assert triage.verdict is Verdict.INCONCLUSIVE
    assert triage.problems[0].headline == f"tests cannot be imported on either side: {error}"
    known = Known(test="tests.test_onnx", reason="nobody uses it")
    assert matrix_triage((tests, tests), Policy((known,))).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("broken", "fine", "verdict"),
    [(6, 1, "inconclusive"), (5, 4, "inconclusive"), (4, 1, "pass"), (5, 5, "pass")],
)
def test_one_cause_that_fails_most_of_a_suite_is_inconclusive(broken, fine, verdict):
    tests = [*(failing(f"b{n}", NO_CUDA) for n in range(broken)), *(passing(f"f{n}") for n in range(fine))]
    assert matrix_triage((tests, tests)).verdict.value == verdict
    assert (
        matrix_triage((tests, tests), Policy((Known(LINK, TODAY, cause="CUDA_HOME"),))).verdict
        is Verdict.PASS
    )
    assert folders({"j": tests}, {"j": tests}).verdict is Verdict.PASS


def test_many_tests_broken_for_different_causes_are_ordinary():
    tests = [passing("a"), *(failing(name, f"KeyError: {name}") for name in "uvwxyz")]
    assert matrix_triage((tests, tests)).verdict is Verdict.PASS


def test_passes_that_the_runner_calls_empty_are_no_pass():
    job = JobResult("unit", State.COMPLETED, (passing("a"),), proves_nothing="no test compiled a model")
    assert matrix_triage((job, job)).problems[0].headline == "no test compiled a model"


def test_results_of_different_code_are_not_compared():
    run, results = matrix_results(([failing("a"), passing("b")], [failing("a"), passing("b")]))
    baseline = run.cells[0].id
    results[baseline] = replace(results[baseline], run=replace(run, revision=Revision(uncommitted="x")))
    assert "different code" in triage_run(run, results, TODAY).sentence


def having(test, **subtests):
    return replace(test, subtests={label: Outcome(outcome) for label, outcome in subtests.items()})


@pytest.mark.parametrize(
    ("before", "now", "category"),
    [
        (having(passing("t"), a="passed"), passing("t"), "lost"),
        (
            having(passing("t"), cpu="passed", mps="skipped"),
            having(passing("t"), cpu="skipped", mps="passed"),
            "lost",
        ),
        (having(passing("t"), half="passed"), having(passing("t"), double="passed"), "lost"),
        (having(passing("t"), a="passed"), having(passing("t"), a="passed", b="skipped"), None),
        (having(failing("t"), a="passed"), having(failing("t"), a="skipped"), "lost"),
        (having(failing("t"), a="passed"), having(failing("t"), a="passed"), "broken_trunk"),
        (having(failing("t"), a="passed"), having(passing("t"), a="passed", b="passed"), "fixed"),
    ],
)
def test_a_subtest_is_followed_by_its_label(before, now, category):
    assert categories(matrix_triage(([before], [now]))).get("t") == category


CLOSE = "AssertionError: Mismatched elements: {} / 1000 ({}%)\nGreatest absolute difference: {} at index (3,)"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU 0 has {} free."


@pytest.mark.parametrize(
    ("before", "now", "category"),
    [
        (CLOSE.format(1, 0.1, 0.012), CLOSE.format(1000, 100.0, 12.3), "changed"),
        (CLOSE.format(1, 0.1, 0.012), CLOSE.format(1, 0.1, 0.12), "changed"),
        (CLOSE.format(3, 0.3, 0.012), CLOSE.format(30, 3.0, 0.012), "changed"),
        (CLOSE.format(3, 0.3, 0.012), CLOSE.format(12, 1.2, 0.05), "broken_trunk"),
        (CLOSE.format(1000, 100.0, 12.3), CLOSE.format(1, 0.1, 0.012), "broken_trunk"),
        (OUT_OF_MEMORY.format("20.00 MiB", "3 MiB"), OUT_OF_MEMORY.format("48.00 GiB", "3 MiB"), "changed"),
        (
            OUT_OF_MEMORY.format("2.00 GiB", "3 MiB"),
            OUT_OF_MEMORY.format("4.00 GiB", "1 GiB"),
            "broken_trunk",
        ),
        ("ValueError: accuracy 0.7589", "ValueError: accuracy 0.1012", "broken_trunk"),
        ("RuntimeError: no such op", "NotImplementedError: no such op", "broken_trunk"),
        ("RuntimeError: CUDA error: bad", "torch.AcceleratorError: CUDA error: bad", "broken_trunk"),
    ],
)
def test_from_text_alone_only_a_much_worse_failure_is_changed(before, now, category):
    assert categories(folders({"j": [failing("t", before)]}, {"j": [failing("t", now)]})) == {"t": category}


@pytest.mark.parametrize(
    ("before", "now", "is_paired"),
    [
        ("t[<function gelu at 0x7f3a2c1b9e40>]", "t[<function gelu at 0x7f99d0011a80>]", True),
        ("t[/tmp/tmpab_12xyz/m.pt]", "t[/tmp/tmp9qq8r7s6/m.pt]", True),
        ("t[/tmp/pytest-of-ci/pytest-3/a0]", "t[/tmp/pytest-of-ci/pytest-4/a0]", True),
        ("t[0b9f4a52-1c1e-4d7a-9c55-0f6f0e2a7b11]", "t[7d3c0e1a-55aa-4f02-8e19-aa01b2c3d4e5]", True),
        ("t[1798552800.123456]", "t[1798552911.5432]", True),
        ("t[2.11.0]", "t[2.13.0.dev20260801]", True),
        ("t[<function gelu at 0x7f3a2c1b9e40>]", "t[<function relu at 0x7f99d0011a80>]", False),
        ("t[0.0125]", "t[0.0375]", False),
        ("t[cuda:0]", "t[cuda:1]", False),
        ("t[0xff00]", "t[0x00ff]", False),
        ("t[/tmp/resnet18/m.pt]", "t[/tmp/resnet50/m.pt]", False),
    ],
)
def test_one_test_is_never_two(before, now, is_paired):
    assert categories(matrix_triage(([passing(before)], [passing(now)]))) == (
        {} if is_paired else {before: "lost"}
    )


def test_twins_that_cannot_be_told_apart_are_not_paired():
    def lambdas(*addresses):
        return [passing(f"t[<function <lambda> at 0x7f{each:010x}>]") for each in addresses]

    assert matrix_triage((lambdas(1, 2), lambdas(3))).verdict is Verdict.INCONCLUSIVE


A, B, OLD = passing("a"), passing("b"), failing("old")


@pytest.mark.parametrize(
    ("baseline", "candidate", "found"),
    [
        ({"shard1": [A, passing("c")], "shard2": [B]}, {"shard1": [passing("c")], "shard2": [A, B]}, {}),
        ({"shard1": [A, OLD], "shard2": [B]}, {"shard1": [A], "shard2": [B, OLD]}, {"old": "broken_trunk"}),
        ({"results": [A, B]}, {"junit": [A, failing("b")]}, {"b": "new"}),
        ({"all": [A, B]}, {"part-1": [A], "part-2": [B]}, {}),
        ({"cpu": [A, OLD]}, {"cuda": [A, OLD]}, {"a": "lost", "old": "unclassified"}),
        ({"py311": [A]}, {"py312": [A]}, {"a": "lost"}),
        ({"foo": [A, OLD], "bar": [B]}, {"foo": [A], "bar": [B, OLD]}, {"old": "unclassified"}),
        ({"foo": [A], "bar": [A]}, {"bar": [A]}, {"a": "lost"}),
    ],
)
def test_a_test_is_followed_to_its_new_file_but_not_to_another_platform(baseline, candidate, found):
    assert categories(folders(baseline, candidate)) == found


@pytest.mark.parametrize("state", [State.CANCELLED, State.UNAVAILABLE])
def test_a_job_that_never_ran_is_one_problem_with_a_count(state):
    triage = matrix_triage(([A, B], JobResult("unit", state)))
    assert triage.tests == ()
    assert [problem.lost_tests for problem in triage.problems] == [2]


def test_history_skips_a_run_that_ran_no_test():
    def run_of(sides, started):
        run, results = matrix_results(sides, started=started)
        return Earlier(triage_run(run, results, TODAY), results)

    broken = ([A, B], [A, failing("b")])
    now, cancelled = (
        run_of(broken, "2026-08-03"),
        run_of(([A, B], JobResult("unit", State.CANCELLED)), "2026-08-02"),
    )
    since = with_history(now.triage, now.results, [cancelled, run_of(broken, "2026-08-01")]).since
    assert since.previous.started == "2026-08-01"
    assert since.appeared == ()


@pytest.mark.parametrize("before", [failing("test_k", "AssertionError: not close"), passing("test_k")])
def test_only_a_known_entry_with_a_cause_covers_a_crash(before):
    segfault = TestResult(
        "c", "test_k", Outcome.FAILED, (Failure("crashed: SIGSEGV", kind=FailureKind.CRASH),)
    )

    def verdict(**patterns):
        return matrix_triage(([A, before], [A, segfault]), Policy((Known(reason="r", **patterns),))).verdict

    assert verdict(test="test_k") is verdict(cell="*") is Verdict.REGRESSION
    assert verdict(test="test_k", cause="SIGSEGV") is Verdict.PASS


def test_a_known_entry_that_covers_another_cause_is_pointed_out():
    sides = ([A, failing("k")], [A, failing("k", "KeyError: new")])
    triage = matrix_triage(sides, Policy((Known(reason="unused op", test="k"),)))
    assert triage.verdict is Verdict.PASS
    assert any("unused op" in note and "KeyError" in note for note in triage.notes)


def test_a_test_judged_the_bump_only_if_the_baseline_ran():
    triage = matrix_triage((JobResult("unit", State.SETUP_FAILED), [A, B]))
    assert triage.sentence.endswith("covers 1 of 2 cells. 0 tests judged the bump, and 2 could not.")


def test_a_cancelled_cell_is_not_covered():
    cancelled = JobResult("unit", State.CANCELLED, (A,))
    assert "covers 0 of 2 cells" in matrix_triage((cancelled, cancelled)).sentence


@pytest.mark.parametrize("state", sorted(set(State) - {State.DESELECTED, State.NOT_RUN_HERE}))
def test_an_inconclusive_report_ends_with_the_next_step(state):
    triage = matrix_triage(([A, B], JobResult("unit", state, (A,))))
    assert triage.verdict is Verdict.INCONCLUSIVE
    assert render_markdown(triage).splitlines()[-1] == f"Next: {triage.next_step}."
    assert "Next:" not in render_markdown(matrix_triage(([A], [A])))


def test_an_expected_failure_that_passes_is_said_to():
    triage = matrix_triage(([A, skipped("t")], [A, failing("t", "[XPASS(strict)] broken on 2.11")]))
    assert triage.sentence.startswith("Inconclusive: 1 expected to fail and now passing;")
    assert "remove the mark" in triage.next_step


def test_a_runners_retry_excuses_only_where_nothing_can_be_rerun():
    retried = replace(failing("b"), outcome=Outcome.FLAKY)
    assert categories(matrix_triage(([A, B], [A, retried]))) == {"b": "unclassified"}
    assert categories(folders({"j": [A, B]}, {"j": [A, retried]})) == {"b": "flaky"}
    assert categories(matrix_triage(([A, retried], [A, failing("b")]))) == {"b": "new"}


def test_a_giant_name_is_cut():
    names = ["t" * 1_000_000 + end for end in "ab"]
    triage = matrix_triage((list(map(passing, names)), list(map(failing, names))))
    assert len({test.name for test in triage.tests}) == 2
    assert len(render_markdown(triage)) < 10_000

"""Time, memory, scores and output are repeated on both sides until a change can be told from noise."""

import random
from dataclasses import replace

import pytest

from pinbump.github.gather import _overlaid
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.triage import Verdict
from pinbump.pipeline.folder import today
from pinbump.pipeline.runs import run_cell, run_with_baseline
from pinbump.pipeline.scope import load_scope
from pinbump.sources.runs import triage_run

COMMAND = ("python", "-c", "pass")


def measuring(machine, measure, *, tests=1, seed=0, **keys):
    """`measure(is_new, chance, job)` gives fields for each test, and under `evidence` those of the job."""
    chance = random.Random(seed)

    def run(job):
        is_new = job.cell.cell.role == "candidate"
        results, evidence = [], {}
        for nodeid in job.selection.nodeids or [f"t.py::t{number}" for number in range(tests)]:
            fields = measure(is_new, chance, job)
            evidence = fields.pop("evidence", {})
            test = TestResult("t", nodeid[6:], Outcome.PASSED, nodeid="" if job.suite.is_one_test else nodeid)
            results.append(replace(test, **fields))
        seconds = 0.1 + sum(test.seconds for test in results)
        return JobResult(job.suite.name, State.COMPLETED, tuple(results), evidence=evidence, seconds=seconds)

    made = machine(on_job=run)
    made.write_matrix(**keys)
    return made


def changes(triage):
    return [f"{each.name}: {each.change}" for each in triage.observations]


def score(value):
    return {"observations": {"auc": value}}


def memory(megabytes):
    return {"evidence": {"memory": ({"host": megabytes * 1e6, "device": 0, "test": "t.py::t0"},)}}


def printed(*lines):
    return {"evidence": {"output": ({"lines": list(lines)},)}}


def test_nothing_suspicious_costs_no_job(machine):
    made = measuring(
        machine, lambda new, *_: {"seconds": 1 + new / 2, **score(0.5), **memory(300 + 100 * new)}, tests=3
    )
    assert changes(made.triage()) == []
    assert len(made.jobs) == 2


@pytest.mark.parametrize(("now", "words"), [(0.652, "0.667 → 0.652"), (0.66701, "0.667 → 0.66701")])
def test_a_steady_score_blocks_only_if_it_is_named(machine, now, words):
    made = measuring(machine, lambda new, *_: score(now if new else 0.667))
    triage = made.triage()
    assert (changes(triage), triage.verdict) == ([f"auc: {words}"], Verdict.PASS)
    made.write_matrix(blocking={"observations": ["auc"]})
    assert made.triage().verdict is Verdict.REGRESSION


def test_a_noisy_score_is_told_from_one_that_has_moved(machine):
    def found(shift, seed):
        made = measuring(machine, lambda new, chance, _: score(chance.gauss(shift * new, 1)), seed=seed)
        return bool(changes(made.triage(fresh=True)))

    assert [found(0, seed) for seed in range(12)] == [False] * 12
    assert [found(5, seed) for seed in range(6)] == [True] * 6


def noisy(_, chance, __):
    return score(chance.random())


def test_a_blocking_score_that_was_not_repeated_is_neither_a_regression_nor_a_pass(machine):
    triage = measuring(machine, noisy, reruns=0, blocking={"observations": "auc"}).triage()
    assert changes(triage) == ["auc: 0.844 → 0.758"]
    assert triage.verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("measure", "verdict"), [(noisy, Verdict.PASS), (lambda new, *_: score(0.5 + new), Verdict.REGRESSION)]
)
def test_a_candidate_on_a_machine_of_its_own_repeats_a_blocking_score(machine, measure, verdict):
    made = measuring(machine, measure, blocking={"observations": "auc"}, compare=False)
    scope = load_scope(made.request())
    baseline, candidate = scope.cells
    elsewhere = run_cell(made.context(scope, "baseline"), baseline)
    lab = made.context(scope, "candidate")
    results = {candidate.id: run_with_baseline(lab, candidate)}
    results[baseline.id] = _overlaid(elsewhere, [lab.ledger.results[baseline.id]])
    assert triage_run(scope.run, results, today()).verdict is verdict


def test_a_score_that_changes_only_after_other_tests_is_repeated_after_them(machine):
    made = measuring(machine, lambda new, _, job: score(0.5 if new and not job.selection.nodeids else 0.7))
    assert changes(made.triage()) == ["auc: 0.7 → 0.5"]


def test_a_test_that_fails_on_its_own_is_measured_in_its_job(machine):
    def measure(new, _, job):
        if job.selection.nodeids:
            return {"outcome": Outcome.FAILED, "failures": (Failure("KeyError: 'model'"),)}
        return {"seconds": 1 + 3 * new, **score(0.5 + new)}

    made = measuring(machine, measure)
    triage = made.triage()
    assert (changes(triage), triage.tests) == (["auc: 0.5 → 1.5", "duration: 1.0 s → 4.0 s"], ())
    assert len(made.jobs) == 10


def test_a_failure_in_a_repeat_is_rerun_like_any_other(machine):
    attempts = iter(range(999))

    def measure(new, _, job):
        if new and next(attempts) == 1:
            return {"outcome": Outcome.FAILED, "failures": (Failure("ValueError: nan"),)}
        return printed(f"loss {new}")

    triage = measuring(machine, measure).triage(command=COMMAND)
    assert (triage.verdict, [test.category.value for test in triage.tests]) == (Verdict.PASS, ["flaky"])


def test_a_suite_whose_every_test_is_slower_is_one_finding(machine):
    made = measuring(machine, lambda new, *_: {"seconds": 0.8 if new else 0.2}, tests=8)
    assert changes(made.triage()) == ["duration: the suite unit, timed on 8 tests: 1.6 s → 6.4 s"]


def test_a_long_suite_is_timed_on_a_few_of_its_tests(machine):
    made = measuring(machine, lambda new, *_: {"seconds": 8 if new else 2}, tests=200)
    assert changes(made.triage()) == ["duration: the suite unit, timed on 3 tests: 6.0 s → 24.0 s"]
    assert max(len(job.selection.nodeids) for job in made.jobs if job.is_rerun) == 5


def test_imports_that_a_test_pays_for_only_on_its_own_do_not_hide_it(machine):
    def measure(new, _, job):
        return {"seconds": 1 + 2 * new + 10 * job.is_rerun, "cold": job.is_rerun}

    assert changes(measuring(machine, measure).triage()) == ["duration: 11.0 s → 13.0 s"]


@pytest.mark.parametrize("large", [{"seconds": 9}, memory(900)])
def test_one_bad_run_is_cleared_by_one_repeat(machine, large):
    usual = {"seconds": 1, **memory(300)}
    made = measuring(machine, lambda new, _, job: usual | (large if new and not job.is_rerun else {}))
    assert changes(made.triage()) == []
    assert len(made.jobs) == 4


def test_more_memory_names_its_test_and_can_block(machine):
    made = measuring(
        machine, lambda new, *_: memory(900 if new else 300), blocking={"observations": "memory"}
    )
    triage = made.triage()
    assert changes(triage) == ["memory: the suite unit: 300 MB → 900 MB"]
    assert (triage.observations[0].tests, triage.verdict) == (("t.py::t0",), Verdict.REGRESSION)


def test_what_the_budget_cut_short_says_so(machine):
    made = measuring(machine, lambda new, *_: {"seconds": 900 if new else 200})
    assert changes(made.triage()) == [
        "duration: 200.0 s → 900.0 s (there was time for only 2 runs on each side)"
    ]
    made.write_matrix(reruns=0, blocking={"observations": "duration"})
    triage = made.triage()
    assert changes(triage) == ["duration: 200.0 s → 900.0 s (in one run on each side)"]
    assert triage.sentence.startswith("Inconclusive: a blocking measurement was not repeated")


def test_only_output_that_is_steady_on_each_side_is_shown(machine):
    def measure(new, chance, _):
        return printed(f"run {chance.random()}", f"loss {0.5 + new} after {chance.random()}", "done")

    triage = measuring(machine, measure).triage(command=COMMAND)
    assert triage.verdict is Verdict.PASS
    assert triage.observations[0].data["rows"] == [["loss 0.5 after <varies>", "loss 1.5 after <varies>"]]


def test_output_that_only_varies_is_not_shown(machine):
    made = measuring(machine, lambda _, chance, __: printed(f"run {chance.random()}"))
    assert changes(made.triage(command=COMMAND)) == []
    assert {job.seed for job in made.jobs} == {0}


@pytest.mark.parametrize(("unlucky", "category"), [(range(99), "new"), ([0], "flaky")])
def test_each_rerun_of_a_failed_command_has_another_seed_alike_on_both_sides(machine, unlucky, category):
    def measure(new, _, job):
        failure = {"outcome": Outcome.FAILED, "failures": (Failure("ValueError: nan"),)}
        return failure if new and job.seed in unlucky else {}

    made = measuring(machine, measure)
    assert [test.category.value for test in made.triage(command=COMMAND).tests] == [category]
    old, new = ([j.seed for j in made.jobs if j.cell.cell.role == role] for role in ("baseline", "candidate"))
    assert old == new == list(range(len(new)))


def test_a_report_says_what_ran_only_pinbumps_models(machine):
    def fails(call):
        return "ValueError: no" if call.new else None

    made = machine(suites={"export": {"test_a[stft]": fails, "test_a[mlp]": lambda call: None}})
    made.write_matrix(suites=["export"])
    triage = made.triage()
    assert (triage.verdict, triage.causes[0].on_builtin_models) == (Verdict.REGRESSION, True)
    assert triage.sentence.endswith("All of those that did ran pinbump's own models, not the project's code.")
    made.suites["export"]["test_a[user_net]"] = fails
    triage = made.triage(fresh=True)
    assert not triage.causes[0].on_builtin_models
    assert "3 tests judged the bump, and 0 could not. 2 of those" in triage.sentence

"""What a whole run adds to its explanations: the leads, and the order of the causes."""

from dataclasses import replace

import pytest

from pinbump.model.explanation import (
    Comparison,
    Ending,
    Experiment,
    Explanation,
    Lead,
    Novelty,
    Suspect,
    TorchBuild,
)
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.triage import Category, Difference, Group
from pinbump.sources.runs import triage_run
from pinbump.triage.explanations import failure_digest, with_leads
from pinbump.triage.history import Earlier, with_history
from support.reports import CPU, CUDA, sample
from support.results import TODAY, failing, matrix_results

SIDES = Comparison(TorchBuild("2.11.0"), TorchBuild("2.12.0"), CPU)


def cause(name, tests, function="", suite="export"):
    suspects = (Suspect("torch/a.py", function, 1, Novelty.NEW_STATEMENT),) if function else ()
    places = tuple(range(tests))
    return Group(name, Category.NEW, name, (CPU,), (suite,), places, suspects=suspects, comparison=SIDES)


def test_causes_with_one_suspect_stand_together_and_echoes_come_last():
    causes = (
        cause("echo", 8),
        cause("wrapped", 5, "bmm"),
        cause("other", 4, "cat"),
        cause("real", 1, "bmm"),
        cause("import", 1, suite="companions"),
    )
    ordered = with_leads(replace(sample(), causes=causes)).causes
    assert [each.id for each in ordered] == ["import", "wrapped", "real", "other", "echo"]


def test_causes_that_miss_one_removed_name_are_one_and_history_knows_both():
    lead = Lead("removed", "torch.gone, which the baseline has in torch/a.py:1", True)
    failures = [Failure("ImportError: cannot import name 'gone'"), Failure("AttributeError: no 'gone'")]
    tests = tuple(replace(failing(f"t{n}"), failures=(each,)) for n, each in enumerate(failures))
    before = [TestResult(*test.key, Outcome.PASSED) for test in tests]
    found = {failure_digest(each): Explanation(leads=(lead,)) for each in failures}
    apart, one = (
        triage_run(
            *matrix_results((before, JobResult("unit", State.COMPLETED, tests, explanations=e))), TODAY
        )
        for e in ({}, found)
    )
    assert (len(apart.causes), len(one.causes)) == (2, 1)
    assert {test.cause for test in one.tests} == {one.causes[0].id}
    for now, earlier in ((apart, one), (one, apart)):
        since = with_history(now, {}, [Earlier(earlier)]).since
        assert since.appeared == since.gone == ()


def test_leads_are_what_differs_for_these_tests_in_this_cell():
    observations = (
        Difference("decomposed_operators", "added aten.hann_window", (CPU,), ("another",)),
        Difference("operators", "added aten.reshape", (CPU,), ("test_ops.py::test_op[0]",)),
        Difference("operators", "added aten.of_another_test", (CPU,), ("another",)),
        Difference("operators", "added aten.of_another_cell", (CUDA,), ("test_ops.py::test_op[0]",)),
    )
    triage = replace(
        sample(), causes=(cause("named", 1, "bmm"), cause("unnamed", 1)), observations=observations
    )
    named, unnamed = with_leads(triage).causes
    assert not named.leads
    assert {lead.subject: lead.change for lead in unnamed.leads} == {
        "operators": "added aten.reshape",
        "decompositions": "added aten.hann_window",
        "packages": "sympy 1.13 → 1.14",
    }


@pytest.mark.parametrize(
    ("error", "shown", "explains"),
    [
        ("bad", None, 0),
        ("lib.so: undefined symbol", None, 1),
        ("bad", Experiment(Ending.LIBRARY, names=("lib.so",)), 1),
    ],
)
def test_a_broken_library_explains_only_a_failure_that_names_it_or_was_shown_to_follow(
    error, shown, explains
):
    failure = Failure(f"OSError: {error}", f"site-packages/ext/ops.py:3: in run\nE   OSError: {error}")
    found = {failure_digest(failure): Explanation(experiment=shown)}
    library = TestResult("ext", "lib.so", Outcome.FAILED, (Failure("no link"),), explains=("ext",))
    tests = (replace(failing("t"), failures=(failure,)), library)
    before = [TestResult(*test.key, Outcome.PASSED) for test in tests]
    run, results = matrix_results(
        (before[:1], JobResult("unit", State.COMPLETED, tests[:1], explanations=found))
    )
    run = replace(run, suites=("abi", "unit"), checks=("abi",))
    for cell, result in results.items():
        abi = JobResult("abi", State.COMPLETED, (library if result.cell.baseline else before[1],))
        results[cell] = replace(result, run=run, jobs=(abi, *result.jobs))
    triage = triage_run(run, results, TODAY)
    assert sum(group.may_explain for group in triage.causes) == explains

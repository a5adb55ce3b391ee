"""What a whole run adds to its explanations: the leads, and the order of the causes."""

from dataclasses import replace

import pytest

from pinbump.model.explanation import Comparison, Explanation, Novelty, Suspect, TorchBuild
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.triage import Category, Difference, Group
from pinbump.sources.runs import triage_run
from pinbump.triage.explanations import failure_digest, with_leads
from support.reports import CPU, CUDA, sample
from support.results import TODAY, failing, matrix_results

SIDES = Comparison(TorchBuild("2.11.0"), TorchBuild("2.12.0"), CPU)


def cause(name, tests, function="", change=Novelty.CHANGED_FUNCTION, suite="export"):
    suspects = (Suspect("torch/a.py", function, 1, change),) if function else ()
    places = tuple(range(tests))
    return Group(name, Category.NEW, name, (CPU,), (suite,), places, suspects=suspects, comparison=SIDES)


def test_causes_with_one_suspect_stand_together_and_echoes_come_last():
    causes = (
        cause("echo", 8),
        cause("wrapped", 5, "bmm"),
        cause("other", 4, "cat"),
        cause("real", 1, "bmm", Novelty.NEW_STATEMENT),
        cause("import", 1, suite="companions"),
    )
    ordered = with_leads(replace(sample(), causes=causes)).causes
    assert [each.id for each in ordered] == ["import", "real", "wrapped", "other", "echo"]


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
        "packages": "sympy 1.13 → 1.14, triton absent → 3.7",
    }


@pytest.mark.parametrize(
    ("change", "echoes", "first"), [(Novelty.NEW_STATEMENT, 0, "c"), (Novelty.CHANGED_FUNCTION, 1, "ext")]
)
def test_a_broken_library_does_not_claim_a_failure_in_torchs_new_code(change, echoes, first):
    failure = Failure("ValueError: bad", "site-packages/ext/ops.py:3: in run\nE   ValueError: bad")
    found = {failure_digest(failure): Explanation(suspects=(Suspect("torch/a.py", "bmm", 1, change),))}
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
    assert sum(group.may_explain for group in triage.causes) == echoes
    assert triage.tests[triage.causes[0].tests[0]].classname == first

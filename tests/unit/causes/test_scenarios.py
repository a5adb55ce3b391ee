"""Causes on whole runs: broken trunk keeps its cause, and a changed test does not."""

import json

import pytest

from pinbump.causes import cause_of, causes_of, short_trace
from pinbump.jobs.junit import read_junit
from pinbump.model.outcomes import Failure
from support.project import REPOSITORY

SCENARIOS = REPOSITORY / "tests/data/scenarios"
FAILED_ON_BOTH = [
    (path.parent.name, test, category)
    for path in sorted(SCENARIOS.glob("*/expected.json"))
    for test, category in json.loads(path.read_text(encoding="utf-8"))["tests"].items()
    if category in ("broken_trunk", "changed")
]


def failures(scenario: str, side: str, test: str) -> tuple[Failure, ...]:
    job, classname, name = test.split("::", 2)
    results = read_junit(SCENARIOS / scenario / side / f"{job}.xml")
    return next(result.failures for result in results if result.key == (classname, name))


@pytest.mark.parametrize(("scenario", "test", "category"), FAILED_ON_BOTH)
def test_same_or_changed(scenario: str, test: str, category: str) -> None:
    before, after = (
        [cause.key for cause in causes_of(failures(scenario, side, test))]
        for side in ("baseline", "candidate")
    )
    assert (before == after) == (category == "broken_trunk"), (before, after)


def test_the_real_incident_is_named() -> None:
    (failure,) = failures(
        "real_torch_2_11_to_2_12", "candidate", "cpu::test_tosa::test_tosa[sigmoid_linear_bmm-INT]"
    )
    error = "FoldAndAnnotateQParamsPass: expected scalar type torch.float32 but found torch.int32"
    assert cause_of(failure).headline == f"RuntimeError: {error}"
    trace = short_trace(failure)
    assert error in trace
    assert "test_tosa.py:6" in trace
    assert len(trace.splitlines()) <= 20


def test_the_headline_looks_through_wrappers() -> None:
    (chained,) = failures("chained_cause", "baseline", "cpu::tests.test_export::test_linear")
    assert cause_of(chained).headline == "KeyError: 'val' (in DecomposeLinearPass)"
    (nested,) = failures("constant_wrapper_line", "candidate", "cpu::tests.test_export::test_conv2d")
    assert cause_of(nested).headline.startswith("LoweringException: NotImplementedError: aten.convolution")


def test_one_import_error_in_four_tests_is_one_cause() -> None:
    results = read_junit(SCENARIOS / "real_torch_2_11_to_2_16" / "candidate" / "cpu.xml")
    tosa = [failure for result in results if result.classname == "test_tosa" for failure in result.failures]
    assert len(tosa) == 4
    assert len(causes_of(tosa)) == 1

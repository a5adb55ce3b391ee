"""The `checks` key, and which runs have checks."""

import pytest

from pinbump.matrix.load import load_matrix
from pinbump.model.outcomes import Advisory
from pinbump.model.specs import Request
from pinbump.pipeline.scope import scope_of
from pinbump.util.errors import InputError


@pytest.fixture
def matrix(tmp_path):
    def load(text=""):
        path = tmp_path / "matrix.yaml"
        path.write_text(f"baseline: 2.11.0\ncandidates: [2.12.0]\n{text}\n")
        return load_matrix(path)

    return load


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ["api", "abi"]),
        ("checks: []", []),
        ("checks: abi", ["abi"]),
        ("checks: [abi, api, abi]", ["api", "abi"]),
        ("checks: {ignore: [legacy/]}", ["api", "abi"]),
        ("checks: {run: [api], ignore: [legacy/]}", ["api"]),
        ("suites: {api: {command: [make]}}", ["api-check", "abi"]),
    ],
)
def test_the_checks_of_a_matrix(matrix, text, names):
    assert [check.name for check in matrix(text).checks] == names


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("checks: [apis]", "api"),
        ("checks: {run: [], ignore: [x]}", "nothing to ignore"),
        ("blocking: {checks: [example]}", "examples"),
    ],
)
def test_a_mistake_names_its_line(matrix, text, said):
    with pytest.raises(InputError, match=rf"matrix.yaml:3.*{said}"):
        matrix(text)


def test_blocking_names_kinds_of_finding(matrix):
    policy = matrix("blocking: {checks: [dependencies, deprecated]}").policy
    assert policy.blocking_advisories == (Advisory.DEPENDENCIES, Advisory.DEPRECATED)


@pytest.mark.parametrize(
    ("request_", "checks"),
    [
        (Request(), ["api", "abi"]),
        (Request(cells=["*2.12*"]), ["api", "abi"]),
        (Request(keyword="bmm"), []),
        (Request(suites=["export"]), []),
        (Request(suites=["abi"]), ["abi"]),
    ],
)
def test_a_filter_of_suites_or_tests_leaves_the_checks_out(matrix, request_, checks):
    scope = scope_of(matrix(), request_)
    assert [name for name in scope.selections if name in scope.run.checks] == checks

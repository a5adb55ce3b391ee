"""Causes of what a real pytest writes, in each traceback style."""

import subprocess
import sys

import pytest

from pinbump.causes import Cause, cause_of, short_trace
from pinbump.jobs.junit import read_junit
from pinbump.model.outcomes import Failure

SUITE = """
import unittest
import pytest

def lower(op):
    raise NotImplementedError(f"no lowering for {op}\\nsecond line")

def wrapped(op):
    try:
        lower(op)
    except NotImplementedError as error:
        raise RuntimeError("An error occurred when running the 'Fold' pass") from error

@pytest.fixture
def lowered():
    lower("roll")

def test_call():
    lower("roll")

def test_setup(lowered):
    pass

def test_chain_roll():
    wrapped("roll")

def test_chain_flip():
    wrapped("flip")

def test_first_assert():
    first = False
    assert first

def test_second_assert():
    second = False
    assert second

def test_first_raises():
    with pytest.raises(ValueError, match="a"):
        pass

def test_second_raises():
    with pytest.raises(ValueError, match="b"):
        pass

def test_group_key():
    raise ExceptionGroup("tasks", [ValueError("v"), KeyError("k")])

def test_group_reordered():
    raise ExceptionGroup("tasks", [KeyError("k"), ValueError("v")])

def test_group_index():
    raise ExceptionGroup("tasks", [ValueError("v"), IndexError("k")])

class TestUnit(unittest.TestCase):
    def test_first_check(self):
        self.assertTrue(1 > 2)

    def test_second_check(self):
        self.assertTrue(1 > 3)
"""
Failures = dict[str, Failure]


@pytest.fixture(scope="module", params=["long", "short", "native"])
def failures(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Failures:
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "pytest.ini").write_text("")
    (folder / "test_suite.py").write_text(SUITE)
    (folder / "test_syntax.py").write_text("def f(:\n")
    for name in ("test_import_a", "test_import_b"):
        (folder / f"{name}.py").write_text("import no_such_package\n")
    options = [f"--tb={request.param}", "--junitxml=out.xml", "--continue-on-collection-errors"]
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *options]
    subprocess.run(command, cwd=folder, capture_output=True, timeout=120, check=False)
    return {test.name.removeprefix("test_"): test.failures[0] for test in read_junit(folder / "out.xml")}


@pytest.fixture
def causes(failures: Failures) -> dict[str, Cause]:
    return {name: cause_of(failure) for name, failure in failures.items()}


def test_the_phase_and_the_style_are_no_part_of_a_cause(causes: dict[str, Cause]) -> None:
    bare = cause_of(Failure("NotImplementedError: no lowering for roll\nsecond line"))
    assert causes["call"] == causes["setup"] == bare


def test_a_chain_counts_whole(causes: dict[str, Cause]) -> None:
    assert causes["chain_roll"].key != causes["chain_flip"].key
    assert causes["chain_flip"].headline == "NotImplementedError: no lowering for flip (in Fold)"


@pytest.mark.parametrize("kind", ["assert", "raises", "check"])
def test_a_bare_check_keeps_its_statement(causes: dict[str, Cause], kind: str) -> None:
    assert causes[f"first_{kind}"].key != causes[f"second_{kind}"].key
    assert "test_" not in causes[f"first_{kind}"].key


def test_a_bare_assert_is_headed_by_its_statement(causes: dict[str, Cause]) -> None:
    assert causes["first_assert"].headline == "AssertionError: assert first"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_a_group_counts_its_members_in_any_order(causes: dict[str, Cause]) -> None:
    assert causes["group_key"] == causes["group_reordered"]
    assert causes["group_key"].key != causes["group_index"].key
    assert causes["group_key"].headline == "ValueError: v"


def test_collection_errors(causes: dict[str, Cause]) -> None:
    assert causes["import_a"] == causes["import_b"]
    assert causes["import_a"].headline == "ModuleNotFoundError: No module named 'no_such_package'"
    assert causes["syntax"].headline.startswith("SyntaxError: ")


@pytest.mark.parametrize("lines", [4, 8, 20])
def test_a_short_trace_shows_every_error_of_a_chain(failures: Failures, lines: int) -> None:
    trace = short_trace(failures["chain_flip"], lines)
    assert len(trace.splitlines()) <= lines
    assert "no lowering for flip" in trace
    assert "RuntimeError: An error occurred" in trace

"""Confirming before blaming, in real processes."""

from support.project import script

PRELUDE = """
import os, pathlib, time, warnings, pytest, torch
NEW = torch.__version__.startswith("2.12")
def attempt(name):
    with open(f"{os.environ['OUTSIDE']}/{name}.count", "a") as file:
        file.write(".")
        return file.tell()
"""


def run(project, files, **suite):
    project.serve_releases()
    project.matrix(suites={"unit": {"pytest": "tests", "workers": 0} | suite}, rerun_budget={"attempts": 4})
    project.write({f"tests/{name}.py": PRELUDE + text for name, text in files.items()})
    return project.run()


def test_only_evidence_from_a_rerun_excuses_a_failure(project):
    polluter = "def test_pollutes():\n    if NEW: os.environ['OTHER_FILE'] = '1'"
    tests = """
def test_pollutes():
    if NEW: os.environ["SAME_FILE"] = "1"
    else: os.environ["PREPARED"] = "1"
def test_after_its_file(): assert "SAME_FILE" not in os.environ
def test_after_another_file(): assert "OTHER_FILE" not in os.environ
def test_needs_the_one_before(): assert "PREPARED" in os.environ
def test_steady(): assert not NEW
def test_flaky(): assert not NEW or attempt("flaky") > 1
def test_outage_began_after_the_baseline():
    if attempt(f"outage{NEW}") > 1 or NEW: raise ConnectionError("hub is down")
"""
    done = run(project, {"test_a": polluter, "test_b": tests})
    assert done.categories == {
        "test_after_its_file": "new",
        "test_after_another_file": "new",
        "test_needs_the_one_before": "new",
        "test_steady": "new",
        "test_flaky": "flaky",
        "test_outage_began_after_the_baseline": "broken_trunk",
    }, done
    assert "1 flaky" in done.triage["sentence"]
    assert "passes alone, but not after" in done.markdown


def test_a_crash_is_never_flaky(project):
    done = run(
        project, {"test_a": "def test_once():\n    if NEW and attempt('a') == 1: os.abort()"}, workers=1
    )
    assert done.status == 1
    assert done.categories == {"test_once": "new"}


def test_a_flaky_command_does_not_block(project):
    project.serve_releases()
    once = PRELUDE.replace(" pytest,", "") + "assert not NEW or attempt('command') > 1"
    project.matrix(suites={"check": script(once)}, rerun_budget={"attempts": 3})
    done = project.run()
    assert done.status == 0
    assert done.categories == {"check": "flaky"}


def test_a_users_test_can_record_observations_and_warnings_are_noticed(project):
    tests = """
def test_a(record_property):
    record_property("observe:ops", {"add", "reshape" if NEW else "view"})
    record_property("observe:same", 3)
    warnings.warn("old is deprecated", FutureWarning)
    if NEW: warnings.warn("size_hint is deprecated", FutureWarning)
"""
    done = run(project, {"test_a": tests})
    changes = {each["name"]: each["change"] for each in done.triage["observations"]}
    assert done.status == 0
    assert changes == {
        "ops": "added reshape; removed view",
        "deprecation warnings": "added FutureWarning: size_hint is deprecated",
    }

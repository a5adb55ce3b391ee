"""Telling from its words and its output that a command stopped at a failure."""

import pytest

from pinbump.jobs.command_job import why_stopped, words_of


@pytest.mark.parametrize(
    ("command", "failures"),
    [
        (["python", "-m", "pytest", "-x"], 1),
        (["/venv/bin/pytest", "-xvs"], 1),
        (["pytest", "--maxfail", "2"], 2),
        (["ctest", "--stop-on-failure"], 1),
        (["python", "-m", "unittest", "-f"], 1),
        (["python", "-m", "xmlrunner", "--failfast"], 1),
        (["./tests", "--gtest_fail_fast"], 1),
        (["go", "test", "-failfast"], 1),
        (["jest", "--bail"], 1),
        (["bash", "-ec", "make&&pytest -x >log; true"], 1),
    ],
)
def test_options_that_stop(command, failures):
    assert why_stopped(words_of(command), "", failures)
    assert not why_stopped(words_of(command), "", failures - 1)


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-x", "run.sh"],
        ["bash", "-c", "pytest; tar -x"],
        ["bash", "-c", "echo 'unclosed"],
        ["pytest", "--maxfail=0"],
        ["pytest", "--maxfail=5", "-rx"],
        ["cargo", "nextest", "run", "--no-fail-fast"],
        ["./tests", "--gtest_fail_fast=0"],
        ["python", "-c", "print('pytest -x')"],
    ],
)
def test_options_that_do_not(command):
    assert not why_stopped(words_of(command), "1 failed", 1)


@pytest.mark.parametrize(
    "said",
    [
        "stopping after 1 failures",
        "xdist.dsession.Interrupted: stopping after 3 failures",
        "Interrupted: 2 errors during collection",
        "Interrupted: Test failed, continuing from this test next run.",
    ],
)
def test_what_pytest_says_in_a_script(said):
    assert why_stopped(["make", "test"], f"...\n!!!!!!! {said} !!!!!!!\n1 failed", 1)

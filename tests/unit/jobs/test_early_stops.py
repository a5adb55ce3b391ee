"""Telling from its words and its output that a command stopped at a failure."""

import pytest

from pinbump.jobs.command_job import why_stopped


@pytest.mark.parametrize(
    ("command", "failures"),
    [
        (["pytest", "--maxfail", "2"], 2),
        (["ctest", "--stop-on-failure"], 1),
        (["python", "-m", "xmlrunner", "--failfast"], 1),
        (["./tests", "--gtest_fail_fast"], 1),
        (["go", "test", "-failfast"], 1),
        (["jest", "--bail"], 1),
        (["bash", "-ec", "make&&ctest --stop-on-failure>log; true"], 1),
    ],
)
def test_options_that_stop(command, failures):
    assert why_stopped(command, "", failures)
    assert not why_stopped(command, "", failures - 1)


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-x", "run.sh"],
        ["pytest", "--maxfail=0"],
        ["pytest", "--maxfail=5", "-rx"],
        ["cargo", "nextest", "run", "--no-fail-fast"],
        ["./tests", "--gtest_fail_fast=0"],
    ],
)
def test_options_that_do_not(command):
    assert not why_stopped(command, "1 failed", 1)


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

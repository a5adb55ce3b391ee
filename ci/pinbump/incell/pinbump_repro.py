"""For `pinbump repro`: an exit status that says what became of the tests.

pytest's own is 0 when every test was skipped, and 2 both for an import error and for leaving the debugger.
"""

import pytest

_passed: "list[str]" = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" and report.passed:
        _passed.append(report.nodeid)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.testsfailed:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    elif session.exitstatus == pytest.ExitCode.OK and not _passed:
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

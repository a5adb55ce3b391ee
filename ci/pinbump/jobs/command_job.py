"""A suite that is a command, with or without JUnit files of its own."""

import shutil
from dataclasses import replace
from pathlib import Path

from pinbump.causes import last_error
from pinbump.environment.built import Environment
from pinbump.jobs.junit import UnreadableJUnit, read_junit
from pinbump.model.outcomes import Failure, FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import Fault, JobResult, State, crash_failure, own_failure
from pinbump.model.settings import Suite
from pinbump.util import process
from pinbump.util.crashes import crash_of

COMMAND_CLASS = "command"


def failure_of(finished: process.Finished, timeout: float) -> Failure | None:
    if finished.timed_out:
        return own_failure(f"timed out after {timeout:g} s", finished.tail, FailureKind.TIMEOUT)
    if crash := crash_of(finished.status):
        return crash_failure(crash, finished.tail)
    if finished.ok:
        return None
    return own_failure(f"exit status {finished.status}: {last_error(finished.tail)}", finished.tail)


def single_test(key: TestKey, failure: Failure | None) -> TestResult:
    return TestResult(*key, Outcome.FAILED, (failure,)) if failure else TestResult(*key, Outcome.PASSED)


def run_command(suite: Suite, environment: Environment, log: process.Log) -> JobResult:
    # A file that this command does not write, such as the last cell's, must not be read as its result.
    before = _stamps(environment.workdir, suite.junit)
    variables = environment.variables(suite.env)
    program = shutil.which(suite.arguments[0], path=variables["PATH"]) or suite.arguments[0]
    timeout = min(suite.timeout, suite.job_timeout)
    finished = process.run(
        [program, *suite.arguments[1:]], cwd=environment.workdir, env=variables, log=log, timeout=timeout
    )
    failure = failure_of(finished, timeout)
    state = (
        State.TIMED_OUT
        if finished.timed_out
        else State.CRASHED
        if failure and failure.crash
        else State.COMPLETED
    )
    if not suite.junit:
        fault = Fault(failure) if failure and state is not State.COMPLETED else None
        return JobResult(suite.name, state, (single_test((COMMAND_CLASS, suite.name), failure),), fault)
    written = [
        path for path, stamp in _stamps(environment.workdir, suite.junit).items() if before.get(path) != stamp
    ]
    tests, unreadable = _read(written, log)
    if failure and (
        state is not State.COMPLETED or not any(test.outcome is Outcome.FAILED for test in tests)
    ):
        # Nothing in the files accounts for the command's failure, so it is charged to the job.
        ours = failure.kind in (FailureKind.TIMEOUT, FailureKind.KILLED)
        ended = State.SETUP_FAILED if state is State.COMPLETED else state
        return JobResult(suite.name, ended, tests, Fault(failure, in_project=not ours))
    if unreadable or not written:
        why = unreadable or f"the command wrote no {suite.junit}"
        return JobResult(
            suite.name, State.UNREADABLE if unreadable else State.MISSING, tests, Fault.said(why)
        )
    return JobResult(suite.name, state, tests, exit_status=finished.status, junit_files=len(written))


def _stamps(folder: Path, pattern: str) -> dict[Path, tuple[int, int]]:
    files = [path for path in sorted(folder.glob(pattern)) if path.is_file()] if pattern else []
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in files}


def _read(files: list[Path], log: process.Log) -> tuple[tuple[TestResult, ...], str]:
    tests: dict[TestKey, TestResult] = {}
    unreadable = ""
    for file in files:
        try:
            found = read_junit(file)
        except UnreadableJUnit as error:
            unreadable = f"{file.name} cannot be read: {error}"
            continue
        for test in found:
            earlier = tests.get(test.key)
            if earlier and earlier.outcome is Outcome.FAILED:
                more = test.failures if test.outcome is Outcome.FAILED else ()
                tests[test.key] = replace(earlier, failures=earlier.failures + more)
            else:
                tests[test.key] = test
    return tuple(_redacted(test, log) for test in tests.values()), unreadable


def _redacted(test: TestResult, log: process.Log) -> TestResult:
    failures = tuple(
        replace(f, message=log.redact(f.message), text=log.redact(f.text)) for f in test.failures
    )
    return replace(
        test, name=log.redact(test.name), skip_reason=log.redact(test.skip_reason), failures=failures
    )

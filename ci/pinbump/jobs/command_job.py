"""A suite that is a command, with or without JUnit files of its own."""

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from pinbump.causes import last_error
from pinbump.environment.built import Environment
from pinbump.jobs.invocation import Listeners, invocation_of
from pinbump.jobs.junit import UnreadableJUnit, read_junit
from pinbump.jobs.spelling import Spelling
from pinbump.jobs.witness import Heard, Session, tests_of
from pinbump.model.outcomes import CasePlace, Failure, FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import Fault, JobResult, State, crash_failure, own_failure
from pinbump.model.specs import JobSpec
from pinbump.model.twins import join_files
from pinbump.util import process
from pinbump.util.crashes import crash_of

# pytest and unittest are heard directly. Of other runners there are only the options to go by.
_AT_FIRST_FAILURE = re.compile(
    r"(?<!\S)--?(stop-on-failure|fail-?fast|bail(?! \d)|gtest_fail_fast|notest_keep_going)"
    r"(=(1|true))?(?![\w=-])"
)
_AFTER_SOME = re.compile(r"--(?:maxfail|bail)[= ](\d+)")
# pytest's own account, for one that runs out of hearing, as in a container.
_PYTEST_STOPPED = re.compile(
    r"!{3,} (?:[\w.]*Interrupted: )?"
    r"(stopping after \d+ failures|\d+ errors? during collection|Test failed, continuing from this test)"
)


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


def run_command(
    job: JobSpec,
    environment: Environment,
    log: process.Log,
    listeners: Listeners,
    read_failure: Callable[[process.Finished, float], Failure | None] = failure_of,
) -> JobResult:
    suite = job.suite
    timeout = min(suite.timeout, suite.job_timeout)
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:
        start = invocation_of(job, environment, Path(scratch))
        # A file that this command does not write, such as the last cell's, must not be read as its result.
        before = _stamps(start.cwd, suite.junit)
        log.path.touch()
        logged, started = log.path.stat().st_size, time.monotonic()
        finished = process.run(start.command, cwd=start.cwd, env=start.variables, log=log, timeout=timeout)
        seconds = round(time.monotonic() - started, 3)
    failure, state = read_failure(finished, timeout), State.COMPLETED
    if finished.timed_out:
        state = State.TIMED_OUT
    elif failure and failure.crash:
        state = State.CRASHED
    spelling, said = Spelling.of(environment, job.cell.project, start), Heard.of(job)
    sessions = said.sessions
    heard = tests_of(sessions, spelling)
    stopped = "pytest or unittest did not reach its end" if said.has_stopped else ""
    for program, death in said.died if finished.ok else ():
        key = ("python", program)
        heard.setdefault(key, single_test(key, replace(death, text=spelling.text(death.text))))
    if not suite.junit:
        fault = Fault(failure) if failure and state is not State.COMPLETED else None
        test = replace(single_test((suite.kind, suite.name), failure), seconds=seconds)
        printed = log.mask_again(logged).partition("\n")[2]  # its first line is the command
        result = JobResult(suite.name, state, (test, *heard.values()), fault, printed=printed)
        if _is_explained(finished, sessions):
            result = replace(result, tests=result.tests[1:], printed="")
        elif sessions and not any(test.passed for test in heard.values()):
            result = replace(result, proves_nothing="none of the tests that the command started passed")
        return _stopped_early(result, stopped) if stopped and not fault else result
    written = [path for path, stamp in _stamps(start.cwd, suite.junit).items() if before.get(path) != stamp]
    tests, unreadable = _read(written, start.cwd, spelling)
    tests = _with_heard(tests, heard)
    failures = sum(len(test.failures) for test in tests if test.outcome is Outcome.FAILED)
    if failure and (state is not State.COMPLETED or not failures):
        # Nothing in the files accounts for the command's failure, so it is charged to the job.
        ours = failure.kind in (FailureKind.TIMEOUT, FailureKind.KILLED)
        ended = State.SETUP_FAILED if state is State.COMPLETED else state
        return JobResult(suite.name, ended, tests, Fault(failure, in_project=not ours))
    if unreadable:
        return JobResult(suite.name, State.UNREADABLE, tests, Fault.said(unreadable))
    if not written:
        return JobResult(suite.name, State.MISSING, tests, Fault.said(f"the command wrote no {suite.junit}"))
    if sign := (failures and why_stopped(suite.arguments, finished.tail, failures)) or stopped:
        return _stopped_early(JobResult(suite.name, state, tests), sign)
    return JobResult(suite.name, state, tests, exit_status=finished.status, junit_files=len(written))


def _is_explained(finished: process.Finished, sessions: Sequence[Session]) -> bool:
    """Whether the command was one run of pytest or unittest, whose tests say all that its status does."""
    if len(sessions) != 1 or not sessions[0].is_the_whole_command or not sessions[0].reports:
        return False
    failures = [text for _, outcome, _, text, _ in sessions[0].reports if outcome == "failed"]
    # Where nothing captured a child's error, only the command's output has it.
    lacks_a_cause = any("CalledProcessError" in text and "ChildProcessError" not in text for text in failures)
    return finished.status == sessions[0].status == int(bool(failures)) and not lacks_a_cause


def _with_heard(reported: Sequence[TestResult], heard: dict[TestKey, TestResult]) -> tuple[TestResult, ...]:
    """Add the tests and failures that the JUnit files lack, as when a later session overwrote one."""
    unreported, tests = dict(heard), []
    for test in reported:
        classname = test.classname.removesuffix(test.case_place.mark) if test.case_place else test.classname
        same = unreported.pop((classname, test.name), None)
        is_worse = same and classname == test.classname and len(same.failures) > len(test.failures)
        if same and (is_worse or same.subtests):
            test = same if is_worse else replace(test, subtests=same.subtests)  # JUnit has no labels
        tests.append(test)
    return (*tests, *unreported.values())


def _stopped_early(result: JobResult, sign: str) -> JobResult:
    why = f"the command stopped with tests still to run ({sign}). Let it run every test"
    return replace(result, state=State.STOPPED_EARLY, fault=Fault.said(why))


def _stamps(folder: Path, pattern: str) -> dict[Path, tuple[int, int]]:
    files = [path for path in sorted(folder.glob(pattern)) if path.is_file()] if pattern else []
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in files}


def _read(files: list[Path], root: Path, spelling: Spelling) -> tuple[tuple[TestResult, ...], str]:
    by_file, unreadable = {}, ""
    for file in files:
        try:
            by_file[file.relative_to(root).as_posix()] = read_junit(file)
        except UnreadableJUnit as error:
            unreadable = f"{file.name} cannot be read: {error}"
    return tuple(_stored(test, spelling) for test in join_files(by_file)), unreadable


def _stored(test: TestResult, spelling: Spelling) -> TestResult:
    failures = [replace(failure, subtest=spelling.name(failure.subtest)) for failure in test.failures]
    return replace(
        test,
        classname=spelling.name(test.classname),
        name=spelling.name(test.name),
        failures=tuple(failures),
        case_place=test.case_place and CasePlace(*map(spelling.name, astuple(test.case_place))),
    )


def why_stopped(command: Sequence[str], output: str, failures: int) -> str:
    """What shows that a command left tests unrun, if anything does. An old failure could hide a new one."""
    if said := _PYTEST_STOPPED.search(output):
        return f'pytest says "{said[1]}"'
    text = " ".join(command)
    options = [some for some in _AFTER_SOME.finditer(text) if 0 < int(some[1]) <= failures]
    options += _AT_FIRST_FAILURE.finditer(text) if failures else ()
    return f"it has `{options[0][0]}`" if options else ""

"""Read one CI job's log: how the job ended, and what failed in the steps that failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.causes.output import TRAILER, complaints_in
from pinbump.model.outcomes import Failure
from pinbump.model.results import State, own_failure
from pinbump.sources.log_failures import (
    AT_A_PLACE,
    PYTEST_TOTALS,
    Logged,
    crash_in,
    errors_in,
    failed_tests,
    last_words,
    says_no_cause,
    with_earlier_lines,
)
from pinbump.sources.log_text import LogStep, LogText, steps_of

LARGEST_LOG = 64 << 20
TOO_LARGE = f"is larger than {LARGEST_LOG >> 20} MiB, the most that pinbump reads of one log"

_EXIT = re.compile(r"Process completed with exit code (-?\d+)")
_SCRIPT_FAILED = re.compile(
    rf"{_EXIT.pattern}|Unable to process (?:file )?command|An error occurred trying to start process"
    r"|The template is not valid|Executing the custom container|\w+: command not found$"
)
_ONLY_WARNS = re.compile(r"\s*(?:\[notice\]|WARNING|DEPRECATION)")
# After a failure, such an action fails only because a report is red or a file was never made.
_REPORTS = re.compile(r"(?i)upload|report|publish|artifact|codecov|annotat|junit|summary|teardown|clean")
# What the runner says when the job's own commands are not at fault. The first row that is found decides.
_INTERRUPTIONS = (
    (
        State.UNAVAILABLE,
        re.compile(
            r"runner has received a shutdown|lost communication with the server|No space left on device"
            r"|Failed to (?:download (?:archive|action)|resolve action download|initialize container)"
            r"|Unable to download artifact|pod failed to come online"
        ),
    ),
    (State.TIMED_OUT, re.compile(r"^The action .*has timed out|has exceeded the maximum execution time")),
    (State.CANCELLED, re.compile(r"^The (?:operation|run) was canceled|^received SIGINT")),
)
# How output ends when all went well. Without a runner's markers, nothing else shows that it is whole.
_SUCCESS = re.compile(
    r"OK(?: \(.*\))?$|100% tests passed|\[  PASSED  \]|Success: no issues|All checks passed"
    r"|\[100%\] Built target|\[(\d+)/\1\] |Job succeeded|Finished: SUCCESS|nox > Session \S+ was successful"
    r"|Successfully (?:built|installed)|congratulations :\)|Total Test time|Done\. Your build exited with 0"
)
_ENDS_IN_FAILURE = re.compile(r"\bexit(?:ed)? (?:with )?(?:exit )?(?:code |status )?[1-9]\d*\W*$")
_MERGE = re.compile(r"HEAD is now at \w+ Merge [0-9a-f]{40} into ([0-9a-f]{40})$")


@dataclass(frozen=True)
class FailedStep:
    """A step that GitHub's API says has failed."""

    number: int
    started: str
    completed: str


@dataclass(frozen=True)
class LogFailure:
    test: str  # empty for an error outside any test
    failure: Failure
    step: str
    line: int
    anchor: str = ""  # of that line on the job's page


@dataclass(frozen=True)
class JobLog:
    state: State = State.COMPLETED
    why: str = ""  # the job did not complete
    failures: tuple[LogFailure, ...] = ()
    steps: tuple[str, ...] = ()
    name: str = ""  # the job's whole name, which the API may have cut
    merged_into: str = ""  # the commit of trunk that a pull request was tested against
    is_recognized: bool = True  # False if nothing shows that the file is a log at all

    @property
    def passed(self) -> bool:
        return self.state is State.COMPLETED and not self.failures


def read_log(file: Path, failed: Sequence[FailedStep] = ()) -> JobLog:
    """The file's one job."""
    return read_jobs(file, failed)[0]


def read_jobs(file: Path, failed: Sequence[FailedStep] = ()) -> list[JobLog]:
    """Only the output of `gh run view --log` can hold more than one."""
    try:
        if file.stat().st_size > LARGEST_LOG:
            return [JobLog(State.UNREADABLE, f"{file.name} {TOO_LARGE}")]
        log = LogText(file.read_bytes())
    except OSError as error:
        return [JobLog(State.UNREADABLE, f"{file.name} cannot be read: {error.strerror}")]
    if b"\0" in log.data[:100]:
        return [JobLog(State.UNREADABLE, f"{file.name} is not text", is_recognized=False)]
    if log.has_columns:
        return [replace(_of_job(text, failed), name=name) for name, text in log.jobs()]
    return [_of_job(log, failed)]


def _of_job(log: LogText, failed: Sequence[FailedStep]) -> JobLog:
    steps = steps_of(log)
    if len(steps) == 1 and not steps[0].errors and not _place_of(log, "Current runner version", 0, 1000):
        return _of_plain_output(log)
    name = _place_of(log, "Complete job name: ", 0, steps[0].end)
    checkouts = (step for step in steps if "checkout" in step.title)
    heads = (at for step in checkouts for at in log.lines_with(b"HEAD is now at", step.start, step.end))
    merges = (found[1] for at in heads if (found := _MERGE.match(log.line(at))))
    return replace(
        _of_steps(log, steps, failed),
        steps=tuple(step.title for step in steps),
        name=log.line(name[0]).partition(": ")[2] if name else "",
        merged_into=next(merges, ""),
    )


def _place_of(log: LogText, words: str, start: int, end: int) -> list[int]:
    """Where the runner says these words at the start of a line."""
    return [at for at in log.lines_with(words.encode(), start, end) if log.line(at).startswith(words)]


def _of_steps(log: LogText, steps: list[LogStep], failed: Sequence[FailedStep]) -> JobLog:
    last, size = steps[-1], len(log.data)
    # Searching a long step takes time, and only the runner's marks need telling from those of the clean-up.
    start = last.errors[0][0] if last.errors and _EXIT.match(last.errors[0][1]) else last.start
    start = start if last.errors else max(start, size - 100_000)
    cleanup = _place_of(log, "Post job cleanup.", start, size) or _place_of(
        log, "Cleaning up orphan", start, size
    )
    late = [said for at, said in last.errors if cleanup and at > cleanup[0]]
    last.errors = last.errors[: len(last.errors) - len(late)]

    red = [step for step in steps if step.errors and (not cleanup or _has_failed(step))]
    if last.errors and not red and log.after(last.errors[-1][0]) == cleanup[0]:
        red = [last]  # the job's last word is an error, in a form that is not known here
    red = [step for step in red if _listed(log, step, failed)] or red  # others had continue-on-error
    red = red[:1] + [step for step in red[1:] if step.is_script or not _REPORTS.search(step.title)]
    job = JobLog()
    for step in red:
        state, why = _interruption(step) or (State.COMPLETED, "")
        stopped = bool(why or job.why)  # what a later step then says is an echo
        found = failed_tests(log, step.start, step.errors[-1][0])[0] if stopped else _failures_of(log, step)
        listed = _listed(log, step, failed)
        # The page counts from the step's first line. A composite action's is before that of its script.
        top = next((each for each in steps[1:] if listed and log.time(each.header) >= listed.started), step)
        top = step if listed and log.time(step.header) <= listed.started else top
        failures = []
        for at, test, failure, _ in sorted(found, key=lambda each: each.at):
            anchor = ""
            if listed:
                hidden = log.data.count(b"##[endgroup]", top.header, at)
                anchor = f"#step:{listed.number}:{log.data.count(10, top.header, at) + 1 - hidden}"
            failures.append(LogFailure(test, failure, step.title, log.number(at), anchor))
        job = replace(job, failures=(*job.failures, *failures))
        if why and not job.why:
            job = replace(job, state=state, why=why)
    if red or (cleanup and not late):
        return job
    if late:
        return JobLog(State.UNAVAILABLE, f"only the clean-up failed: {late[0]}")
    found, _ = failed_tests(log, last.start, size)
    return JobLog(State.UNREADABLE, "the log ends before the job does", _located(log, found, last.title))


def _has_failed(step: LogStep) -> bool:
    """A problem matcher also marks lines of a script that passes, and an action may mark its warnings."""
    if not step.is_script:
        return not all(_ONLY_WARNS.match(said) for _, said in step.errors)
    return bool(_interruption(step)) or any(_SCRIPT_FAILED.match(said) for _, said in step.errors)


def _interruption(step: LogStep) -> tuple[State, str] | None:
    for state, pattern in _INTERRUPTIONS:
        for _, said in step.errors:
            if pattern.search(said):
                return state, f"a fault of the runner: {said}" if state is State.UNAVAILABLE else said
    return None


def _listed(log: LogText, step: LogStep, failed: Sequence[FailedStep]) -> FailedStep | None:
    ended = log.time(step.errors[-1][0])
    return next((each for each in failed if each.started <= ended <= each.completed), None)


def _failures_of(log: LogText, step: LogStep) -> list[Logged]:
    exits = [(at, int(told[1])) for at, said in step.errors if (told := _EXIT.match(said))]
    end, status = exits[0] if exits else (log.after(step.errors[-1][0]), 0)
    tests, reported = failed_tests(log, step.start, end)
    errors, explained = errors_in(log, reported, end)
    found = [*tests, *errors, *crash_in(log, reported, end, status)]
    if len(found) == len(errors):
        if not exits and not errors:  # an action or the runner says itself why the step failed
            found += [
                Logged(at, "", own_failure(said), log.after(at))
                for at, said in step.errors
                if not says_no_cause(said)
            ]
        if not found and (commands := _place_of(log, "FAILED: ", step.start, end)):
            # ninja goes on with other work after the command that failed, and the line that repeats it.
            explained, end = log.after(commands[-1], 2), min(end, log.after(commands[-1], 10))
        if errors or not found:
            found += last_words(log, explained, end, has_errors=bool(errors))
    return with_earlier_lines(log, found, reported) or [Logged(end, "", Failure(""))]


def _of_plain_output(log: LogText) -> JobLog:
    size = len(log.data)
    tests, reported = failed_tests(log, 0, size)
    errors, explained = errors_in(log, reported, size)
    crash = crash_in(log, reported, size)
    ending = [line.strip() for line in log.text(log.before(size, 20), size).splitlines() if line.strip()]
    last = next((line for line in reversed(ending) if _SUCCESS.match(line) or not TRAILER.match(line)), "")
    if PYTEST_TOTALS.match(last) and re.search(r"\d (?:failed|error)", last):
        found = with_earlier_lines(log, [*tests, *errors], reported)
        return JobLog(failures=_located(log, found or [Logged(size, "", Failure(""))]))
    if _SUCCESS.match(last) or (PYTEST_TOTALS.match(last) and " passed" in last):
        # Tests that pass may print any error, but a compiler's or a type checker's stands.
        errors = [each for each in errors if AT_A_PLACE.match(each.failure.message)]
        return JobLog(failures=_located(log, [*tests, *errors]))
    found = [*tests, *errors, *crash]
    has_failed = bool(_ENDS_IN_FAILURE.search(last))
    if not tests and not crash and (has_failed or complaints_in(ending)):
        found += last_words(log, explained, size, has_errors=bool(errors) or not has_failed)
    if errors or crash or reported or (found and not tests):
        return JobLog(failures=_located(log, with_earlier_lines(log, found, reported)))
    why = "the log shows neither a failure's cause nor that the job ran to its end"
    return JobLog(State.UNREADABLE, why, _located(log, found), is_recognized=bool(found))


def _located(log: LogText, found: list[Logged], step: str = "") -> tuple[LogFailure, ...]:
    found = sorted(found, key=lambda each: each.at)
    return tuple(LogFailure(test, failure, step, log.number(at)) for at, test, failure, _ in found)

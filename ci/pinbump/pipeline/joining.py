"""Joining several results of one cell, test by test."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.model.cells import Role
from pinbump.model.outcomes import Outcome, TestResult
from pinbump.model.results import LEFT_OUT, CellResult, JobResult, Rerun, Revision, State, joined_evidence
from pinbump.model.specs import Selection
from pinbump.pipeline.shards import join_shards

_OTHER_CODE = "it ran in part, and the result that has the rest is of other code or another wheel"


def join_results(results: Sequence[CellResult]) -> CellResult:
    """The oldest comes first. Only those of the newest one's wheel and code are joined with it."""
    built = [result for result in results if result.installed]
    newest = results[-1]
    if built and all(job.state in LEFT_OUT for job in newest.jobs):
        newest = built[-1]
    alike = [result for result in results if _identity(result) == _identity(newest)]
    others = [result for result in built if _identity(result) != _identity(newest)]
    jobs = []
    for suite in dict.fromkeys(job.suite for result in reversed(alike) for job in result.jobs):
        job = _join_all(join_shards(_jobs_of(alike, suite)), newest.cell.role)
        is_part = job.selection.keyword or job.selection.nodeids is not None
        if is_part and any(each.tests for each in _jobs_of(others, suite)):
            job = replace(job, proves_nothing=_OTHER_CODE)
        jobs.append(job)
    return replace(newest, jobs=tuple(jobs))


def _identity(result: CellResult) -> tuple[str, Revision]:
    return (result.installed.torch_sha256 if result.installed else "", result.run.revision)


def _jobs_of(results: Sequence[CellResult], suite: str) -> list[JobResult]:
    return [job for result in results for job in result.jobs if job.suite == suite]


def _join_all(jobs: list[JobResult], role: Role) -> JobResult:
    ran = [job for job in jobs if job.state not in LEFT_OUT]
    if not ran:
        return jobs[-1]
    # A job takes the place of an earlier one that selected the same tests, and a whole job of all earlier.
    standing: list[JobResult] = []
    for job in ran:
        is_whole = job.selection.is_whole and not job.not_run
        standing = [each for each in standing if not is_whole and not _selects_the_same(each, job)]
        standing.append(job)
    joined = standing[0]
    for job in standing[1:]:
        joined = _join(joined, job, role)
    return joined


def _selects_the_same(one: JobResult, other: JobResult) -> bool:
    return one.selection == other.selection and one.not_run == other.not_run


def _join(older: JobResult, newer: JobResult, role: Role) -> JobResult:
    tests = {test.key: test for test in older.tests}
    overruled = []
    for test in newer.tests:
        if test.key not in tests or _overrules(test, tests[test.key], newer, role):
            tests[test.key] = test
        elif role == "candidate" and tests[test.key].outcome is Outcome.FAILED:
            overruled.append(test)
    reruns = (*older.reruns, *newer.reruns)
    if overruled:
        reruns += (Rerun(False, False, tuple(overruled)),)
    ending = newer if older.state is State.COMPLETED else older
    collected_all = any(replace(job.selection, unless=()).is_whole for job in (older, newer))
    return replace(
        ending,
        tests=tuple(tests.values()),
        reruns=reruns,
        evidence=joined_evidence((older, newer)),
        deleted=tuple(sorted({*older.deleted, *newer.deleted})),
        seconds=older.seconds + newer.seconds,
        reused_from=older.reused_from or newer.reused_from,
        unconfirmed=older.unconfirmed or newer.unconfirmed,
        crowded=older.crowded or newer.crowded,
        proves_nothing=older.proves_nothing and newer.proves_nothing,
        not_run=tuple(key for key in dict.fromkeys((*older.not_run, *newer.not_run)) if key not in tests),
        selection=Selection() if collected_all else newer.selection,
        explanations=older.explanations | newer.explanations,
    )


def _overrules(test: TestResult, earlier: TestResult, job: JobResult, role: Role) -> bool:
    """In doubt, the result counts that blocks: a failure on a candidate, and a pass on a baseline."""
    if role == "candidate":
        return earlier.outcome is not Outcome.FAILED and test.outcome is not Outcome.SKIPPED
    # A quick baseline ran each failure in its context, and the candidate's reruns were decided beside it.
    return not earlier.passed or bool(job.selection.unless)

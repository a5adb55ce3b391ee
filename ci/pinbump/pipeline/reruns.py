"""What follows a candidate's first run: the evidence that its verdict must rest on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pinbump.causes import causes_of
from pinbump.jobs.pytest_job import automatic_workers
from pinbump.model.outcomes import Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.pipeline.cell_run import CellRun
from pinbump.pipeline.confirm import confirm
from pinbump.pipeline.merge_base import deleted_tests
from pinbump.triage.classify import Pair
from pinbump.triage.matrix_run import pair_of
from pinbump.triage.observations import differences


def settle(run: CellRun) -> None:
    if not (baseline := run.baseline):
        return
    for job in (job for job in run.result.jobs if job.unconfirmed):
        with run.guarded():
            _settle_job(run, baseline, job)


def _settle_job(run: CellRun, baseline: CellRun, job: JobResult) -> None:
    def rerun(side: CellRun, nodeids: Sequence[str]) -> JobResult:
        run.doing(f"{job.suite}: confirming on the {side.cell.role}")
        with run.timed("reruns"):
            return side.rerun(job.suite, nodeids)

    pair = pair_of(run.result, baseline.result, job.suite)
    if pair.baseline.reused_from:
        _check_live(pair, baseline, run.matrix.policy.blocking_observations)
        pair = pair_of(run.result, baseline.result, job.suite)
    if baseline.matrix.project != run.matrix.project:
        job = replace(
            job, deleted=deleted_tests(pair.baseline, job, baseline.matrix.project, run.matrix.project)
        )
        run.record(job)
    on_baseline = partial(rerun, baseline) if baseline.result.installed else None
    at_once = job.suite in run.matrix.builtin_suites and automatic_workers(run.cell.accelerator) > 1
    reruns = confirm(pair, run.matrix.reruns, partial(rerun, run), on_baseline, at_once=at_once)
    run.record(replace(job, reruns=reruns, unconfirmed=False))


def _check_live(pair: Pair, baseline: CellRun, blocking: Sequence[str]) -> None:
    """No blame and no excuse may rest on a reused result.

    What did not pass on the candidate runs on the baseline again. If any of it now ends otherwise,
    or cannot be run apart, the whole job runs again.
    """
    stored, suite = pair.baseline, pair.baseline.suite
    passed = {test.key for test in pair.candidate.tests if test.outcome is Outcome.PASSED}
    doubtful = {test.key: test for test in (*pair.candidate.tests, *stored.tests) if test.key not in passed}
    whole = pair.candidate.state is not State.COMPLETED or not all(test.nodeid for test in doubtful.values())
    whole = whole or any(difference.blocks for difference in differences([pair], blocking))
    if not whole and not doubtful:
        return
    # Until the check is through, the job has no result: an interrupt must not leave the stored one.
    baseline.record(JobResult(suite, State.PENDING))
    if not whole:
        baseline.doing(f"{suite}: checking its reused result")
        live = baseline.rerun(suite, [test.nodeid for test in doubtful.values()])
        before, now = ({t.key: _ending(t) for t in job.tests if t.key in doubtful} for job in (stored, live))
        whole = live.state is not State.COMPLETED or before != now
    if whole:
        baseline.run_job(suite)
    else:
        baseline.record(stored)


def _ending(test: TestResult) -> tuple[object, ...]:
    return (test.outcome, len(test.failures), *(cause.key for cause in causes_of(test.failures)))

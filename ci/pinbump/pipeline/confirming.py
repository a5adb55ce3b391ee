"""The stage that follows a candidate's job: gathering the evidence that its verdict rests on."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.causes import causes_of
from pinbump.environment.built import Environment
from pinbump.environment.failure import SetupFailed
from pinbump.model.cells import Cell
from pinbump.model.outcomes import Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.pipeline import reuse, stages
from pinbump.pipeline.merge_base import deleted_tests
from pinbump.pipeline.reruns import confirm
from pinbump.pipeline.stages import RunContext
from pinbump.triage.classify import Pair
from pinbump.triage.matrix_run import pair_of
from pinbump.triage.observations import differences


class Side:
    """A cell in which tests can run again. If this run has not built it, the first rerun does."""

    def __init__(self, context: RunContext, cell: Cell, environment: Environment | None) -> None:
        self.context, self.cell = context, cell
        self._environment = environment
        self._tried = environment is not None

    def environment(self) -> Environment | None:
        if not self._tried:
            self._tried = True
            lock = self.context.folder.read_lock(self.cell.id)
            self._environment = stages.build_cell(self.context, self.cell, lock)
        return self._environment

    def rerun(self, suite: str, nodeids: Sequence[str] | None) -> JobResult:
        job, environment = self.context.job(self.cell, suite), self.environment()
        if not job or not environment:
            return JobResult(suite, State.SETUP_FAILED)
        try:
            return self.context.machine.run(
                job.rerun_of(None if nodeids is None else tuple(nodeids)), environment
            )
        except SetupFailed as failed:
            return JobResult(suite, State.SETUP_FAILED, fault=failed.fault)

    def run_again(self, suite: str) -> None:
        """The whole job. Its result takes the place of the first."""
        job, environment = self.context.job(self.cell, suite), self.environment()
        if job and environment:
            job = replace(job, cores=self.context.machine.cores(self.cell))
            if result := stages.run_job(self.context, job, environment):
                reuse.keep(self.context.machine, job, environment, result)


def confirm_job(candidate: Side, baseline: Side, suite: str) -> None:
    context = candidate.context
    ledger, scope = context.ledger, context.scope
    job = ledger.job(candidate.cell.id, suite)
    if not job or not job.unconfirmed:
        return

    def current_pair() -> Pair:
        return pair_of(ledger.results[candidate.cell.id], ledger.results[baseline.cell.id], suite)

    if current_pair().baseline.reused_from:
        _recheck_baseline(current_pair(), baseline, scope.run.policy.blocking_observations)
    old_code, new_code = scope.spec(baseline.cell).project, scope.spec(candidate.cell).project
    if old_code != new_code:
        job = replace(job, deleted=deleted_tests(current_pair().baseline, job, old_code, new_code))
        ledger.record(candidate.cell.id, job)

    def on_candidate(nodeids: Sequence[str]) -> JobResult:
        with ledger.timed(candidate.cell.id, "reruns"):
            return candidate.rerun(suite, nodeids)

    def on_baseline(nodeids: Sequence[str]) -> JobResult:
        with ledger.timed(candidate.cell.id, "reruns"):
            return baseline.rerun(suite, nodeids)

    has_baseline = ledger.results[baseline.cell.id].installed is not None
    at_once = suite in scope.matrix.builtin_suites and context.machine.cores(candidate.cell) > 1
    reruns = confirm(
        current_pair(),
        scope.matrix.reruns,
        on_candidate,
        on_baseline if has_baseline else None,
        at_once=at_once,
    )
    ledger.record(candidate.cell.id, replace(job, reruns=reruns, unconfirmed=False))


def _recheck_baseline(pair: Pair, baseline: Side, blocking: Sequence[str]) -> None:
    """Before a failure is called new or old on the word of a reused result, the baseline runs it again.

    If any such test now ends otherwise, or cannot be run apart, the whole job runs again.
    """
    stored, suite = pair.baseline, pair.baseline.suite
    ledger = baseline.context.ledger
    passed = {test.key for test in pair.candidate.tests if test.outcome is Outcome.PASSED}
    doubtful = {test.key: test for test in (*pair.candidate.tests, *stored.tests) if test.key not in passed}
    whole = (
        pair.candidate.state is not State.COMPLETED
        or not all(test.nodeid for test in doubtful.values())
        or any(difference.blocks for difference in differences([pair], blocking))
    )
    if not whole and not doubtful:
        return
    # Until the check is through, the job has no result: an interrupt must not leave the stored one.
    ledger.record(baseline.cell.id, JobResult(suite, State.PENDING))
    if not whole:
        live = baseline.rerun(suite, [test.nodeid for test in doubtful.values()])
        before = {test.key: _ending(test) for test in stored.tests if test.key in doubtful}
        now = {test.key: _ending(test) for test in live.tests if test.key in doubtful}
        whole = live.state is not State.COMPLETED or before != now
    if whole:
        baseline.run_again(suite)
    else:
        ledger.record(baseline.cell.id, stored)


def _ending(test: TestResult) -> tuple[object, ...]:
    return (test.outcome, len(test.failures), *(cause.key for cause in causes_of(test.failures)))

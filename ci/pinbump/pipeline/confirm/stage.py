"""The stage that follows a candidate's job: gathering the evidence that its verdict rests on."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.evidence.durations import slow_suspects
from pinbump.model.outcomes import Outcome
from pinbump.model.results import JobResult, Pair, Rerun, State
from pinbump.model.triage import Category
from pinbump.pipeline.comparing import with_values
from pinbump.pipeline.confirm import rechecks
from pinbump.pipeline.confirm.explaining import explain_job
from pinbump.pipeline.confirm.news import News
from pinbump.pipeline.confirm.repeating import Repeater, results_for
from pinbump.pipeline.confirm.reruns import RerunRounds
from pinbump.pipeline.deleted_tests import deleted_tests
from pinbump.pipeline.stages import RunContext
from pinbump.triage.classify import classify
from pinbump.triage.pairs import pair_of


def has_doubts(context: RunContext, cell_id: str, suite: str) -> bool:
    """Whether confirming this job may run tests."""
    results = context.ledger.results
    job = context.ledger.job(cell_id, suite)
    if not job or not job.unconfirmed or suite in context.scope.run.checks:
        return False
    pair = pair_of(results[cell_id], results[results[cell_id].cell.baseline], suite)
    if context.scope.repeat > 1 or {pair.candidate.state, pair.baseline.state} != {State.COMPLETED}:
        return True
    if pair.baseline.reused_from and (
        context.scope.run.policy.blocking_observations or rechecks.unpassed(pair)
    ):
        return True
    return bool(
        rechecks.unpassed(pair) - rechecks.skipped_on_both(pair) or classify(pair) or slow_suspects(pair)
    )


def confirm_job(repeater: Repeater, suite: str, early: Sequence[Rerun] = ()) -> None:
    """`early` holds the attempts that were made before the job, of tests that failed in the last run."""
    candidate, baseline = repeater.candidate, repeater.baseline
    context = candidate.context
    ledger, scope = context.ledger, context.scope
    job = ledger.job(candidate.cell.id, suite)
    if not job or not job.unconfirmed:
        return
    news = News(context)
    if suite in scope.run.checks:  # it gives the same answer every time, and has no traceback
        ledger.record(candidate.cell.id, replace(job, unconfirmed=False))
        news.conclude(repeater.pair(suite))
        return
    with ledger.timed(candidate.cell.id, "reruns"):
        pair = _with_attempts(repeater, _rechecked(repeater, suite), early)
        reruns = pair.candidate.reruns
        if scope.matrix.reruns:
            budget = scope.matrix.rerun_budget
            reruns = RerunRounds(pair, repeater, scope.matrix.reruns, budget, news.tell).run()
    job = replace(pair.candidate, reruns=reruns, unconfirmed=False)
    job = with_values(context, job, candidate.cell, candidate.environment, baseline.environment)
    ledger.record(candidate.cell.id, job)
    pair = replace(pair, candidate=job)
    new = [each for each in classify(pair) if each.category.section is Category.NEW]
    explained = explain_job(context, job, [(each.test, each.failures) for each in new], candidate, baseline)
    if explained is not job:
        ledger.record(candidate.cell.id, explained)
    news.conclude(pair)


def _rechecked(repeater: Repeater, suite: str) -> Pair:
    """The pair, once each result that was reused, cut short or met side by side has been checked."""
    candidate, baseline = repeater.candidate, repeater.baseline
    context = candidate.context
    rechecks.check_quick_baseline(repeater, suite)
    rechecks.check_reused_baseline(repeater, suite)
    rechecks.check_crowded_jobs(repeater, suite)
    pair = repeater.pair(suite)
    old_code, new_code = (context.scope.spec(side.cell).project for side in (baseline, candidate))
    if old_code == new_code:
        return pair
    job = replace(pair.candidate, deleted=deleted_tests(pair.baseline, pair.candidate, old_code, new_code))
    context.ledger.record(candidate.cell.id, job)
    return replace(pair, candidate=job)


def _with_attempts(repeater: Repeater, pair: Pair, early: Sequence[Rerun]) -> Pair:
    """Add the attempts that --repeat asks for, and the early ones of tests that have failed again."""
    job = pair.candidate
    failing = {test.key for test in job.tests if test.outcome is Outcome.FAILED}
    reruns = rechecks.only_of(early, failing)
    repeats = []
    for _ in range(repeater.candidate.context.scope.repeat - 1):
        again = repeater.candidate.rerun(job.suite, None)
        repeats.append(Rerun(False, True, results_for(job.tests, pair.torch, again, pair.torch)))
        job = _with_worse_ending(job, again)
        if repeater.has_baseline:
            again = repeater.baseline.rerun(job.suite, None)
            repeats.append(Rerun(True, True, results_for(job.tests, pair.torch, again, pair.baseline_torch)))
    # Of the many attempts that passed, only those of a test that also failed say anything.
    failing |= {test.key for each in repeats for test in each.tests if test.outcome is Outcome.FAILED}
    reruns += rechecks.only_of(repeats, failing)
    return replace(pair, candidate=replace(job, reruns=(*job.reruns, *reruns)))


def _with_worse_ending(job: JobResult, again: JobResult) -> JobResult:
    """A job that crashes only now and then has still crashed. A test's own fault counts as its."""
    is_a_tests = again.fault and any(again.fault.failure in test.failures for test in again.tests)
    if job.state is State.COMPLETED and again.state is not State.COMPLETED and not is_a_tests:
        return replace(job, state=again.state, fault=again.fault)
    return job

"""Results that were cheaper to get than a whole job on an idle machine. Each is checked before it counts.

Only the tests that the candidate did not pass run again. If they end otherwise, the whole job does.
"""

from collections.abc import Iterable
from dataclasses import replace

from pinbump.causes import causes_of
from pinbump.model.outcomes import FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, JobResult, Pair, Rerun, State
from pinbump.model.triage import Category
from pinbump.pipeline import reuse
from pinbump.pipeline.confirm.repeating import Repeater, Side
from pinbump.triage.classify import classify
from pinbump.triage.judge import differences
from pinbump.triage.pairs import named_like


def unpassed(pair: Pair) -> set[TestKey]:
    """The tests of either side that the candidate did not pass."""
    passed = _with_outcome(pair.candidate, Outcome.PASSED)
    return {test.key for test in (*pair.candidate.tests, *pair.baseline.tests)} - passed


def skipped_on_both(pair: Pair) -> set[TestKey]:
    return _with_outcome(pair.candidate, Outcome.SKIPPED) & _with_outcome(pair.baseline, Outcome.SKIPPED)


def only_of(reruns: Iterable[Rerun], keys: set[TestKey]) -> list[Rerun]:
    """The attempts of these tests alone."""
    kept = []
    for rerun in reruns:
        tests = tuple(test for test in rerun.tests if test.key in keys)
        if tests:
            kept.append(replace(rerun, tests=tests))
    return kept


def check_quick_baseline(repeater: Repeater, suite: str) -> None:
    """A test that the candidate skips or lacks ran without its context, so its failure excuses nothing."""
    pair = repeater.pair(suite)
    if not pair.baseline.not_run:
        return
    with_context = _with_outcome(pair.candidate, Outcome.FAILED, Outcome.PASSED)
    if _with_outcome(pair.baseline, Outcome.FAILED) - with_context:
        _run_baseline_again(repeater.baseline, suite)


def check_reused_baseline(repeater: Repeater, suite: str) -> None:
    """Before a failure is called new or old on the word of a reused result, the baseline runs it again."""
    pair = repeater.pair(suite)
    if not pair.baseline.reused_from:
        return
    baseline = repeater.baseline
    ledger = baseline.context.ledger
    stored = ledger.job(baseline.cell.id, suite)
    keys = unpassed(pair)
    doubtful = {test.key: test for test in (*pair.candidate.tests, *pair.baseline.tests) if test.key in keys}
    whole = (
        pair.candidate.state is not State.COMPLETED
        or not all(test.nodeid for test in doubtful.values())
        or any(
            each.blocks for each in differences(pair, baseline.context.scope.run.policy.blocking_observations)
        )
    )
    if not stored or (not whole and not doubtful):
        return
    # Until the check is through, the job has no result: an interrupt must not leave the stored one.
    ledger.record(baseline.cell.id, JobResult(suite, State.PENDING))
    if not whole:
        live = baseline.rerun(suite, [test.nodeid for test in doubtful.values()])
        tests = named_like(list(doubtful.values()), pair.torch, live.tests, pair.baseline_torch)
        before = {test.key: _ending(test) for test in pair.baseline.tests if test.key in doubtful}
        now = {test.key: _ending(test) for test in tests if test.key in doubtful}
        whole = live.state is not State.COMPLETED or before != now
    if whole:
        _run_baseline_again(baseline, suite)
    else:
        ledger.record(baseline.cell.id, stored)


def check_crowded_jobs(repeater: Repeater, suite: str) -> None:
    """What went wrong beside another cell's tests is tried alone before it blames or excuses anything.

    A new failure needs nothing here, since all of its reruns are alone.
    """
    pair = repeater.pair(suite)
    if not pair.candidate.crowded and not pair.baseline.crowded:
        return
    if _ended_by_crowding(pair.baseline):
        _run_baseline_again(repeater.baseline, suite)
    if _ended_by_crowding(pair.candidate):
        _run_candidate_again(repeater.candidate, pair.candidate)
    pair = repeater.pair(suite)
    lost = {finding.test.key for finding in classify(pair) if finding.category is Category.LOST}
    passed_before = {test.key for test in pair.baseline.tests if test.passed}
    doubtful = (unpassed(pair) - passed_before - skipped_on_both(pair)) | lost
    if pair.retried:  # or the edit would get the blame
        doubtful |= _with_outcome(pair.baseline, Outcome.FAILED)
    on_candidate = repeater.repeat_on(pair, doubtful, on_baseline=False, in_context=False)
    on_baseline = []
    if repeater.has_baseline:
        on_baseline = repeater.repeat_on(pair, doubtful - lost, on_baseline=True, in_context=False)
    failing = _with_outcome(pair.candidate, Outcome.FAILED)
    is_comparable = failing & _with_outcome(pair.baseline, Outcome.FAILED)  # the counts will tell
    if pair.baseline.crowded and _ends_otherwise(pair.baseline, on_baseline, doubtful - lost - is_comparable):
        _run_baseline_again(repeater.baseline, suite)
    if pair.candidate.crowded and _ends_otherwise(pair.candidate, on_candidate, doubtful - failing):
        _run_candidate_again(repeater.candidate, pair.candidate)
    job = repeater.pair(suite).candidate
    reruns = only_of([*on_candidate, *on_baseline], failing)
    if reruns:
        repeater.candidate.context.ledger.record(pair.cell, replace(job, reruns=(*job.reruns, *reruns)))


def _ended_by_crowding(job: JobResult) -> bool:
    """It may have been. A crash is the process's own doing, and another try could only hide it."""
    if not job.crowded or job.state in (State.COMPLETED, *LEFT_OUT):
        return False
    return not job.fault or job.fault.failure.kind is not FailureKind.CRASH


def _ends_otherwise(job: JobResult, reruns: list[Rerun], keys: set[TestKey]) -> bool:
    first = {test.key: (test.outcome, test.passed_subtests) for test in job.tests if test.key in keys}
    for rerun in only_of(reruns, keys):
        for test in rerun.tests:
            if first.get(test.key) != (test.outcome, test.passed_subtests):
                return True
    return False


def _run_baseline_again(baseline: Side, suite: str) -> None:
    result = baseline.run_again(suite)
    job, environment = baseline.context.job(baseline.cell, suite), baseline.environment()
    if result and job and environment:
        reuse.keep(baseline.context.machine, job, environment, result)


def _run_candidate_again(candidate: Side, first: JobResult) -> None:
    """The first run's failures stay on as attempts, or a regression that comes and goes would be lost."""
    result = candidate.run_again(first.suite)
    failed = tuple(test for test in first.tests if test.outcome is Outcome.FAILED)
    if result and failed:
        reruns = (*first.reruns, Rerun(False, True, failed))
        candidate.context.ledger.record(candidate.cell.id, replace(result, reruns=reruns, crowded=True))


def _with_outcome(job: JobResult, *outcomes: Outcome) -> set[TestKey]:
    return {test.key for test in job.tests if test.outcome in outcomes}


def _ending(test: TestResult) -> tuple[object, ...]:
    return (test.outcome, len(test.failures), *(cause.key for cause in causes_of(test.failures)))

"""Checking the results that were cheaper to get than a whole job on an idle machine, before they count.

Only the tests that the candidate did not pass run again. If they end otherwise, the whole job does.
"""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.causes import causes_of
from pinbump.model.outcomes import FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, JobResult, Pair, Rerun, State
from pinbump.model.triage import Category
from pinbump.pipeline.baselines import keep_for_reuse
from pinbump.pipeline.confirm.context import restore_context
from pinbump.pipeline.confirm.varying import find_varying_names
from pinbump.pipeline.sampling import PairSample, only_of
from pinbump.triage.classify import classify
from pinbump.triage.judge import differences
from pinbump.triage.pairs import named_like


def recheck(sample: PairSample) -> None:
    if _quick_baseline_is_doubtful(sample.pair) or _reused_baseline_is_stale(sample):
        _run_baseline_again(sample)
    find_varying_names(sample)
    if sample.pair.candidate.crowded or sample.pair.baseline.crowded:
        _retry_alone(sample)
    restore_context(sample)


def unpassed(pair: Pair) -> set[TestKey]:
    """The tests of either side that the candidate did not pass."""
    passed = with_outcome(pair.candidate, Outcome.PASSED)
    return {test.key for test in (*pair.candidate.tests, *pair.baseline.tests)} - passed


def skipped_on_both(pair: Pair) -> set[TestKey]:
    return with_outcome(pair.candidate, Outcome.SKIPPED) & with_outcome(pair.baseline, Outcome.SKIPPED)


def with_outcome(job: JobResult, *outcomes: Outcome) -> set[TestKey]:
    return {test.key for test in job.tests if test.outcome in outcomes}


def _quick_baseline_is_doubtful(pair: Pair) -> bool:
    """A test that the candidate skips or lacks ran without its context, so its failure excuses nothing."""
    with_context = with_outcome(pair.candidate, Outcome.FAILED, Outcome.PASSED)
    return bool(pair.baseline.not_run and with_outcome(pair.baseline, Outcome.FAILED) - with_context)


def _reused_baseline_is_stale(sample: PairSample) -> bool:
    """Before a failure is called new or old on the word of a reused result, the baseline runs it again."""
    pair = sample.pair
    if not pair.baseline.reused_from:
        return False
    keys = unpassed(pair)
    doubtful = {test.key: test for test in (*pair.candidate.tests, *pair.baseline.tests) if test.key in keys}
    if pair.candidate.state is not State.COMPLETED or not all(test.nodeid for test in doubtful.values()):
        return True
    if any(each.blocks for each in differences(pair, sample.lab.scope.run.policy.blocking_observations)):
        return True
    if not doubtful:
        return False
    live = sample.attempt(sample.baseline, [test.nodeid for test in doubtful.values()])
    tests = named_like(list(doubtful.values()), pair.torch, live.tests, pair.baseline_torch)
    before = {test.key: _ending(test) for test in pair.baseline.tests if test.key in doubtful}
    now = {test.key: _ending(test) for test in tests if test.key in doubtful}
    return live.state is not State.COMPLETED or before != now


def _retry_alone(sample: PairSample) -> None:
    """What went wrong beside another cell's tests is tried alone before it blames or excuses anything.

    A new failure needs nothing here, since all of its reruns are alone.
    """
    if _may_have_collided(sample.pair.baseline):
        _run_baseline_again(sample)
    if _may_have_collided(sample.pair.candidate):
        _run_candidate_again(sample)
    pair = sample.pair
    lost = {finding.test.key for finding in classify(pair) if finding.category is Category.LOST}
    passed_before = {test.key for test in pair.baseline.tests if test.passed}
    doubtful = (unpassed(pair) - passed_before - skipped_on_both(pair)) | lost
    if pair.retried:  # or the edit would get the blame
        doubtful |= with_outcome(pair.baseline, Outcome.FAILED)
    reruns = sample.reruns_of(doubtful, doubtful - lost)
    failing = with_outcome(pair.candidate, Outcome.FAILED)
    is_comparable = failing & with_outcome(pair.baseline, Outcome.FAILED)  # the counts will tell
    if _ends_otherwise(pair.baseline, [r for r in reruns if r.on_baseline], doubtful - lost - is_comparable):
        _run_baseline_again(sample)
    if _ends_otherwise(pair.candidate, [r for r in reruns if not r.on_baseline], doubtful - failing):
        _run_candidate_again(sample)
    sample.keep(only_of(reruns, failing))


def _may_have_collided(job: JobResult) -> bool:
    """Whether the job as a whole went wrong beside another. A crash is its own, and a retry could hide it."""
    if not job.crowded or job.state in (State.COMPLETED, *LEFT_OUT):
        return False
    return not job.fault or job.fault.failure.kind is not FailureKind.CRASH


def _ends_otherwise(job: JobResult, reruns: Sequence[Rerun], keys: set[TestKey]) -> bool:
    first = {test.key: _extent(test) for test in job.tests if test.key in keys}
    again = [test for rerun in only_of(reruns, keys) for test in rerun.tests]
    return job.crowded and any(first.get(test.key) != _extent(test) for test in again)


def _extent(test: TestResult) -> tuple[Outcome, int]:
    return (test.outcome, list(test.subtests.values()).count(Outcome.PASSED))


def _run_baseline_again(sample: PairSample) -> None:
    result, job = sample.run_whole(sample.baseline), sample.lab.job(sample.baseline, sample.suite)
    if result and job:
        keep_for_reuse(sample.lab, job, result)


def _run_candidate_again(sample: PairSample) -> None:
    """The first run's failures stay on as attempts, or a regression that comes and goes would be lost."""
    first = sample.pair.candidate
    result = sample.run_whole(sample.candidate)
    failed = tuple(test for test in first.tests if test.failures)
    if result and failed:
        result = replace(result, reruns=(*first.reruns, Rerun(False, True, failed)), crowded=True)
    if result:
        sample.record(replace(result, varying=first.varying))


def _ending(test: TestResult) -> tuple[object, ...]:
    return (test.outcome, len(test.failures), *(cause.key for cause in causes_of(test.failures)))

"""Checking the results that were cheaper to get than a whole job on an idle machine, before they count.

Only the tests that the candidate did not pass run again. If they end otherwise, the whole job does.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pinbump.causes import causes_of
from pinbump.model.outcomes import FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, JobResult, Pair, Rerun, State
from pinbump.model.triage import Category
from pinbump.pipeline.baselines import keep_for_reuse
from pinbump.pipeline.confirm.context import restore_context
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
    keys = unpassed(pair) - skipped_on_both(pair)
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
        sample.run_again(sample.candidate)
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
        sample.run_again(sample.candidate)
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
    sample.run_again(sample.baseline)
    lab, cell = sample.lab, sample.baseline
    if (job := lab.job(cell, sample.suite)) and (result := lab.ledger.job(cell.id, sample.suite)):
        keep_for_reuse(lab, job, result)


def _ending(test: TestResult) -> tuple[object, ...]:
    return (test.outcome, len(test.failures), *(cause.key for cause in causes_of(test.failures)))


def find_varying_names(sample: PairSample) -> None:
    suspects = renamed_functions(sample.pair)
    if not suspects or len(sample.sides) < 2:
        return
    # As they were recorded, before any was given its twin's name.
    recorded = sample.lab.ledger.job(sample.baseline.id, sample.suite) or sample.pair.baseline
    first = [test for test in recorded.tests if test.function in suspects]
    nodeids = list(dict.fromkeys(test.nodeid.partition("[")[0] for test in first))
    again = sample.attempt(sample.baseline, nodeids if all(nodeids) else None)
    before, now = _names(first, suspects), _names(again.tests, suspects)
    on_candidate = _names(sample.pair.candidate.tests, suspects)
    varying = []
    for key in sorted(suspects):
        # A shard or a quick baseline ran only some of the cases, so there may be more now.
        if len(now[key]) >= len(before[key]) and now[key].isdisjoint(before[key] - on_candidate[key]):
            varying.append(key)
    if varying:
        sample.record(replace(sample.pair.candidate, varying=tuple(varying)))


def renamed_functions(pair: Pair) -> set[TestKey]:
    """The functions for which each side has a case or a subtest that the other lacks."""
    tests = (*pair.baseline.tests, *pair.candidate.tests)
    functions = {test.function for test in tests if test.subtests or test.failures or "[" in test.name}
    before, now = _names(pair.baseline.tests, functions), _names(pair.candidate.tests, functions)
    return {key for key in functions if before[key] - now[key] and now[key] - before[key]}


def _names(
    tests: Iterable[TestResult], functions: Collection[TestKey]
) -> dict[TestKey, set[tuple[str, str]]]:
    """For each function, the names of its cases, each with the labels of its subtests."""
    names: dict[TestKey, set[tuple[str, str]]] = {key: set() for key in functions}
    for test in tests:
        if test.function in names:
            labels = ("", *test.subtests, *(failure.subtest for failure in test.failures))
            names[test.function].update((test.name, label) for label in labels)
    return names

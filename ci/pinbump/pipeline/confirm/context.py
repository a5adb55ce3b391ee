"""Giving tests back the others that a shard or `--failed` parted them from, before their results count."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Pair, Rerun, State
from pinbump.model.specs import Selection
from pinbump.pipeline.sampling import PairSample
from pinbump.triage.edits import retried_tests

_SHARE_FOR_WHOLE_SUITE = 0.5  # of the time for reruns


def parted_tests(pair: Pair) -> list[TestResult]:
    """The candidate's tests that might end otherwise beside those which the job left out."""
    selection = pair.candidate.selection
    tests = [test for test in pair.candidate.tests if test.nodeid and test.classname]
    if selection.shard:
        return [test for test in tests if test.outcome is Outcome.FAILED or test.skipped_itself]
    if not pair.retried or selection.nodeids is None:
        return []
    doubtful = {key for key, test in retried_tests(pair).items() if test.may_need_others}
    passes_on_baseline = {test.key for test in pair.baseline.tests if test.passed}
    # One that still fails on the candidate alone has been seen as it was.
    return [t for t in tests if t.key in doubtful and not (t.failures and t.key in passes_on_baseline)]


def restore_context(sample: PairSample) -> None:
    parted = parted_tests(sample.pair)
    if parted and sample.pair.candidate.selection.shard:
        _beyond_the_shard(sample, parted)
    elif parted:
        selection = Selection(sample.pair.candidate.selection.keyword)
        for cell in sample.sides:
            sample.run_again(cell, selection)


def _beyond_the_shard(sample: PairSample, parted: Sequence[TestResult]) -> None:
    """Only the parted tests take their results from the wider attempt. The others belong to other shards."""
    selection, keys = _wider_selection(sample, parted), {test.key for test in parted}
    passed_on_baseline = {test.key for test in sample.pair.baseline.tests if test.passed}
    for cell in sample.sides:
        spec, job = sample.lab.job(cell, sample.suite), sample.lab.ledger.job(cell.id, sample.suite)
        if not spec or not job:
            continue
        wider = sample.widen(spec, selection)
        wanted = [test for test in job.tests if test.key in keys]
        found = {test.key: test for test in sample.as_rerun(cell, wider, wanted, in_context=True).tests}
        if cell is sample.baseline:
            job = _with_results(job, found, keys - passed_on_baseline)
        else:
            # These failures stay on as attempts, or a regression that comes and goes would be lost.
            passes_now = {key for key, test in found.items() if not test.failures} & passed_on_baseline
            failed = tuple(test for test in wanted if test.failures and test.key in passes_now)
            job = _with_results(job, found, keys)
            job = replace(job, reruns=(*job.reruns, Rerun(False, False, failed)) if failed else job.reruns)
        if job.state is State.COMPLETED and wider.state is not State.COMPLETED:
            job = replace(job, state=wider.state, fault=wider.fault)
        sample.record(job, cell)


def _wider_selection(sample: PairSample, parted: Sequence[TestResult]) -> Selection:
    """For a failure, the whole suite if there is time for it. Otherwise the tests' own files."""
    pair = sample.pair
    shard, keyword = pair.candidate.selection.shard, pair.candidate.selection.keyword
    seconds = (pair.candidate.seconds + pair.baseline.seconds) * (shard.total if shard else 1)
    if any(test.failures for test in parted) and seconds <= sample.budget.time * _SHARE_FOR_WHOLE_SUITE:
        return Selection(keyword)
    files = dict.fromkeys(test.nodeid.partition("::")[0] for test in parted)
    return Selection(keyword, tuple(files), collects_all=True)


def _with_results(job: JobResult, found: dict[TestKey, TestResult], keys: Collection[TestKey]) -> JobResult:
    return replace(
        job, tests=tuple(found.get(test.key, test) if test.key in keys else test for test in job.tests)
    )

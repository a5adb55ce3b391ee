"""The stage that follows a candidate's job: gathering the evidence that its verdict rests on."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.evidence import KINDS
from pinbump.evidence.kind import Repeat
from pinbump.model.cells import Cell
from pinbump.model.outcomes import Outcome
from pinbump.model.results import JobResult, Pair, Rerun, State
from pinbump.model.triage import Category
from pinbump.pipeline.comparing import with_values
from pinbump.pipeline.confirm import rechecks
from pinbump.pipeline.confirm.context import parted_tests
from pinbump.pipeline.confirm.early import Announcer
from pinbump.pipeline.confirm.explaining import explain_job
from pinbump.pipeline.confirm.reruns import RerunRounds
from pinbump.pipeline.deleted_tests import deleted_tests, skipped_by_change
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.sampling import PairSample, only_of
from pinbump.triage.classify import classify

_FAILING = (Outcome.FAILED, Outcome.FLAKY)


def has_doubts(lab: Lab, cell: Cell, suite: str) -> bool:
    """Whether confirming this job may run tests."""
    job = lab.ledger.job(cell.id, suite)
    if not job or not job.unconfirmed or suite in lab.scope.run.checks:
        return False
    pair = PairSample(lab, cell, suite).pair
    if lab.scope.repeat > 1 or {pair.candidate.state, pair.baseline.state} != {State.COMPLETED}:
        return True
    if parted_tests(pair):
        return True
    unpassed = rechecks.unpassed(pair)
    if pair.baseline.reused_from and (lab.scope.run.policy.blocking_observations or unpassed):
        return True
    return bool(unpassed - rechecks.skipped_on_both(pair) or classify(pair) or _wanted_by_evidence(pair))


def confirm_job(lab: Lab, cell: Cell, suite: str, early: Sequence[Rerun] = ()) -> None:
    """`early` holds the attempts that were made before the job, of tests that failed in the last run."""
    job = lab.ledger.job(cell.id, suite)
    if not job or not job.unconfirmed:
        return
    sample, announcer = PairSample(lab, cell, suite), Announcer(lab)
    if not sample.pair.is_check:  # which gives the same answer every time, and has no traceback
        with lab.ledger.timed(cell.id, "reruns"):
            _rerun(sample, early, announcer)
        job = with_values(lab, sample.pair.candidate, cell)
    pair = replace(sample.pair, candidate=replace(job, unconfirmed=False))
    lab.ledger.record(cell.id, pair.candidate)  # before it is explained, which an interrupt may cut short
    if not pair.is_check:
        new = [(each.test, each.failures) for each in classify(pair) if each.category.section is Category.NEW]
        if explanations := explain_job(lab, cell, pair.candidate, new):
            lab.ledger.record(cell.id, replace(pair.candidate, explanations=explanations))
    announcer.conclude(pair)


def _rerun(sample: PairSample, early: Sequence[Rerun], announcer: Announcer) -> None:
    rechecks.recheck(sample)
    pair, scope = sample.pair, sample.lab.scope
    old_code, new_code = (scope.spec(cell).project for cell in (sample.baseline, sample.candidate))
    deleted = skipped_by_change(pair.baseline, pair.candidate, old_code, new_code)
    if old_code != new_code:
        deleted += deleted_tests(pair.baseline, pair.candidate, old_code, new_code)
    allowed = sample.budget.attempts
    sample.pair = replace(pair, candidate=replace(pair.candidate, deleted=deleted, attempts_allowed=allowed))
    sample.keep(only_of(early, rechecks.with_outcome(pair.candidate, Outcome.FAILED)))
    _repeat_whole(sample, range(1, scope.repeat), Repeat())
    if scope.matrix.reruns:
        RerunRounds(sample, announcer.tell).run()
        if _may_need_other_workers(sample):
            _repeat_whole(sample, [0], Repeat())
        failures = _failed_attempts(sample)
        _repeat_for_evidence(sample)
        if _failed_attempts(sample) > failures:
            RerunRounds(sample, lambda finding: None).run()


def _failed_attempts(sample: PairSample) -> int:
    tests = (test for rerun in sample.pair.candidate.reruns for test in rerun.tests)
    return sum(test.outcome is Outcome.FAILED for test in tests)


def _may_need_other_workers(sample: PairSample) -> bool:
    """Whether a failure looks flaky only by reruns in one process, though the job ran in several at once."""
    pair = sample.pair
    if len({test.worker.partition(".")[0] for test in pair.candidate.tests}) < 2:
        return False
    flaky = [finding for finding in classify(pair) if finding.category is Category.FLAKY]
    return any(each.candidate.failed == 1 and not each.baseline.failed for f in flaky for each in f.counts)


def _wanted_by_evidence(pair: Pair) -> Repeat | None:
    wanted = [repeat for kind in KINDS.values() if (repeat := kind.to_repeat(pair))]
    if not wanted:
        return None
    return Repeat(frozenset().union(*(each.tests for each in wanted)), any(each.whole for each in wanted))


def _repeat_for_evidence(sample: PairSample) -> None:
    """Go on for as long as a kind of evidence cannot tell a change from noise."""
    sample.restart_clock()
    asked_before = None
    while len(sample.sides) > 1 and not sample.is_spent and (wanted := _wanted_by_evidence(sample.pair)):
        results = sum(len(rerun.tests) + bool(rerun.seconds) for rerun in sample.pair.candidate.reruns)
        if asked_before == (wanted, results):
            return  # the last attempt gave no result
        asked_before = (wanted, results)
        if wanted.whole:
            _repeat_whole(sample, [0], wanted)  # the first attempt's seed, so that it does the same work
        else:
            sample.keep([_as_measurement(each) for each in sample.reruns_of(wanted.tests, wanted.tests)])


def _as_measurement(rerun: Rerun) -> Rerun:
    """A test that passed in its job may need the tests before it, so failing on its own is no attempt."""
    tests = [
        each if each.passed else replace(each, outcome=Outcome.SKIPPED, failures=()) for each in rerun.tests
    ]
    return replace(rerun, tests=tuple(tests))


def _repeat_whole(sample: PairSample, seeds: Sequence[int], wanted: Repeat) -> None:
    job, repeats = sample.pair.candidate, []
    for seed in seeds:
        for cell in sample.sides:
            again = sample.attempt(cell, None, seed)
            rerun = sample.as_rerun(cell, again, job.tests, in_context=True)
            if again.state is State.COMPLETED and not seed:
                rerun = replace(rerun, seconds=again.seconds, evidence=again.evidence)
            repeats.append(rerun)
            if cell is sample.candidate:
                job = _with_worse_ending(job, again)
    # Of the many attempts that passed, only those of a test that also failed, or was asked for, say anything.
    kept = {test.key for each in repeats for test in each.tests if test.outcome in _FAILING}
    kept |= wanted.tests | rechecks.with_outcome(job, *_FAILING)
    sample.pair = replace(sample.pair, candidate=job)
    sample.keep([replace(each, tests=tuple(t for t in each.tests if t.key in kept)) for each in repeats])


def _with_worse_ending(job: JobResult, again: JobResult) -> JobResult:
    """A job that crashes only now and then has still crashed. A test's own fault counts as its."""
    is_a_tests = again.fault and any(again.fault.failure in test.failures for test in again.tests)
    if job.state is State.COMPLETED and again.state is not State.COMPLETED and not is_a_tests:
        return replace(job, state=again.state, fault=again.fault)
    return job

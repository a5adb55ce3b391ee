"""Confirming before blaming: reruns of a candidate's failures, on both sides, in fresh processes."""

from collections.abc import Callable, Sequence
from functools import partial

from pinbump.model.outcomes import RUNNER_TYPE, FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Rerun
from pinbump.model.triage import Category
from pinbump.triage.classify import Finding, Pair, classify, fails_alike
from pinbump.triage.observations import slow_suspects
from pinbump.util import process

MOST_RERUNS = 100  # in one job, over all causes
_MOST_TIMED = 3

# Runs the given node ids of the job's suite. A suite that is a command ignores them and runs whole.
Rerunner = Callable[[Sequence[str]], JobResult]


def confirm(
    pair: Pair, per_cause: int, on_candidate: Rerunner, on_baseline: Rerunner | None, *, at_once: bool = False
) -> tuple[Rerun, ...]:
    suspects = _suspects(pair, per_cause)
    timed = (
        [test for test in slow_suspects(pair) if test.nodeid][:_MOST_TIMED]
        if per_cause and on_baseline
        else []
    )
    # A crash is never flaky, so only the baseline's rerun could say anything about it.
    curable = [finding for finding in suspects if not any(failure.crash for failure in finding.failures)]
    own_side = partial(
        _both_ways, pair.candidate, curable, timed, on_candidate, False, lambda finding, test: test.passed
    )
    if not on_baseline:
        return tuple(own_side())
    ran_there = {test.key for test in pair.baseline.tests if test.outcome is not Outcome.SKIPPED}
    comparable = [finding for finding in suspects if finding.test.key in ran_there]
    other_side = partial(_both_ways, pair.baseline, comparable, timed, on_baseline, True, fails_alike)
    if not at_once:
        return (*own_side(), *other_side())
    with process.threads(1) as helper:
        own, others = helper.submit(own_side), other_side()
        return (*process.result_of(own), *others)


def _suspects(pair: Pair, per_cause: int) -> list[Finding]:
    by_cause: dict[tuple[str, ...], list[Finding]] = {}
    for finding in classify(pair):
        if finding.category in (Category.NEW, Category.CHANGED, Category.UNCLASSIFIED):
            by_cause.setdefault(tuple(cause.key for cause in finding.causes), []).append(finding)
    chosen = []
    for findings in by_cause.values():
        # Each rerun of a hang costs the whole time limit.
        hangs = any(failure.kind is FailureKind.TIMEOUT for failure in findings[0].failures)
        chosen += findings[: min(per_cause, 1) if hangs else per_cause]
    return chosen[:MOST_RERUNS]


def _both_ways(
    first: JobResult,
    suspects: list[Finding],
    timed: list[TestResult],
    rerun: Rerunner,
    on_baseline: bool,
    would_excuse: Callable[[Finding, TestResult], bool],
) -> list[Rerun]:
    """Rerun the suspects alone, then in context those whose rerun would excuse them."""
    tests = [*(finding.test for finding in suspects), *timed]
    if not tests:
        return []
    alone = _only(rerun([test.nodeid for test in tests]), {test.key for test in tests})
    again = {test.key: test for test in alone}
    doubtful = [f.test for f in suspects if f.test.key in again and would_excuse(f, again[f.test.key])]
    reruns = [Rerun(on_baseline, False, alone)]
    if doubtful:
        keys = {test.key for test in doubtful}
        context = _context(first, doubtful)
        # A command ran whole, which is all the context there is.
        in_context = (
            _only(rerun(context), keys) if doubtful[0].nodeid else tuple(again[key] for key in sorted(keys))
        )
        reruns.append(Rerun(on_baseline, True, in_context))
    return reruns


def _only(job: JobResult, keys: set[TestKey]) -> tuple[TestResult, ...]:
    return tuple(test for test in job.tests if test.key in keys)


def _context(first: JobResult, tests: list[TestResult]) -> list[str]:
    """The tests, with the rest of their files and whatever their process had run before them."""
    keys = {test.key for test in tests}
    files = {test.nodeid.partition("::")[0] for test in tests}
    last_place = {test.worker: place for place, test in enumerate(first.tests) if test.key in keys}
    chosen = [
        test.nodeid
        for place, test in enumerate(first.tests)
        if (place <= last_place.get(test.worker, -1) or test.nodeid.partition("::")[0] in files)
        # These would end the process, and with it the state that is being tested for.
        and (test.key in keys or not any(failure.type == RUNNER_TYPE for failure in test.failures))
    ]
    return list(dict.fromkeys([*chosen, *(test.nodeid for test in tests)]))

"""The category of each test of one job, against the same job on its baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pinbump.causes import cause_of
from pinbump.causes.comparison import Series
from pinbump.causes.versions import steady_name
from pinbump.model.outcomes import Advisory, Outcome, TestKey, TestResult
from pinbump.model.results import Pair, State, own_failure
from pinbump.model.triage import Category, Verdict
from pinbump.triage.attempts import (
    Attempt,
    FailureCounts,
    attempt_of,
    broken_modules,
    count_failures,
    enclosing,
    later_attempts,
)
from pinbump.triage.chance import category_of, looks_steady
from pinbump.triage.findings import Finding, Subject

_FIRST_ON_CANDIDATE, _FIRST_ON_BASELINE = Series(False, True), Series(True, True)
_ALONE_ON_CANDIDATE = Series(False, False)
_PASSED = Outcome.PASSED
_NO_REPLACEMENT = (
    "torch names no public replacement. Keep a copy of the old code in the project, "
    "or look for the name at https://github.com/pytorch/pytorch/releases"
)
PASSES_UNEXPECTEDLY = "it is marked as an expected failure, and now passes"


def classify(pair: Pair) -> list[Finding]:
    """A finding for each test that has a category."""
    if pair.is_check:
        return list(_of_check(pair))
    before = {test.key: test for test in pair.baseline.tests}
    now = {test.key: test for test in pair.candidate.tests}
    reruns = later_attempts(pair)
    modules = broken_modules(now.values())
    deleted = set(pair.candidate.deleted)
    skipped_modules = {test.name: test for test in now.values() if not test.classname and not test.failures}
    findings = []
    accounted_for: set[TestKey] = set()
    for key, old in before.items():
        if key in now:
            continue
        module = enclosing(old.classname, modules) if modules else None
        if key in deleted:
            findings.append(_finding(pair, old, Category.DELETED, "removed by the change"))
        elif (skip := enclosing(old.classname, skipped_modules)) and skip.key in deleted:
            findings.append(_finding(pair, old, Category.SKIPPED, _skip_words(skip)))
        elif old.passed and module and module.key not in before:
            accounted_for.add(module.key)
            uncollected = replace(old, outcome=Outcome.FAILED, failures=module.failures)
            found = _of_failing(pair, old, uncollected, reruns.get(key, ()))
            findings.append(replace(found, note=_joined("its module cannot be collected", found.note)))
        elif old.passed or _PASSED in old.subtests.values():
            findings.append(_absent(pair, old))
    for key, test in now.items():
        twin = before.get(key)
        if key in accounted_for or (_plainly_passed(test) and _plainly_passed(twin) and key not in reruns):
            continue
        if finding := _compare(pair, twin, test, reruns.get(key, ())):
            if finding.category is Category.LOST and key in deleted:
                finding = replace(finding, category=Category.SKIPPED)
            findings.append(finding)
    return findings


def _plainly_passed(test: TestResult | None) -> bool:
    """Whether a test passed with no subtests. Nearly all do, and those need no comparing."""
    return bool(test and test.outcome is _PASSED and not test.subtests)


def _finding(pair: Pair, test: TestResult, category: Category, note: str = "") -> Finding:
    return Finding(Subject.TEST, category, pair, test, note=note)


def _of_check(pair: Pair) -> Iterator[Finding]:
    """Find what stopped working. Much of what a check looks up is absent from every torch."""
    worked = {test.key: test for test in pair.baseline.tests if test.passed}
    for test in pair.candidate.tests:
        old = worked.get(test.key)
        if old and test.passed and test.defaults != old.defaults:
            test = _with_changed_defaults(old, test)
        if old and test.outcome is Outcome.FAILED:
            last_resort = _NO_REPLACEMENT if test.places else ""
            test = replace(test, advice=test.advice or old.advice or test.fallback_advice or last_resort)
            category = Category.ADVISORY if test.advisory else Category.NEW
            yield Finding(Subject.TEST, category, pair, test, test.failures)


def _with_changed_defaults(old: TestResult, test: TestResult) -> TestResult:
    """Fail a call that leaves out an argument whose default has changed."""
    changed = {
        keyword: (old.defaults[keyword], value)
        for keyword, value in test.defaults.items()
        if value != old.defaults.get(keyword, value)
    }
    if not changed:
        return test
    changes = " and ".join(f"{keyword} from {was} to {now}" for keyword, (was, now) in changed.items())
    failure = own_failure(f"{test.name.rpartition('(')[0]} has changed the default of {changes}")
    keywords = ", ".join(f"{keyword}={was}" for keyword, (was, _) in changed.items())
    advice = f"Pass {keywords} to keep the old default."
    return replace(
        test, outcome=Outcome.FAILED, failures=(failure,), advisory=Advisory.DIFFERS, advice=advice
    )


def _absent(pair: Pair, old: TestResult) -> Finding:
    job = pair.candidate
    if job.state is State.COMPLETED:
        return _finding(pair, old, Category.LOST, "absent from the candidate's results")
    return _finding(pair, old, Category.LOST, f"no result, as the job's state is: {job.state.words}")


def _compare(
    pair: Pair, old: TestResult | None, test: TestResult, reruns: Sequence[Attempt]
) -> Finding | None:
    was = old.outcome if old else None
    fails = test.outcome in (Outcome.FAILED, Outcome.FLAKY)
    if reruns and not fails:
        fails = any(attempt.failures and not attempt.series.on_baseline for attempt in reruns)
    if fails:
        finding = _of_failing(pair, old, test, reruns)
        lost = _lost_subtests(pair, old, test)
        if finding.effect is Verdict.PASS:
            return lost or finding
        ran_to_its_end = all(failure.subtest for failure in finding.failures)
        return replace(finding, if_known=lost) if lost and ran_to_its_end else finding
    match was, test.outcome:
        case ((Outcome.PASSED | Outcome.FLAKY), Outcome.SKIPPED):
            return _finding(pair, test, Category.LOST, _skip_words(test))
        case Outcome.FAILED, Outcome.SKIPPED if old and not test.classname:
            note = "the baseline cannot import this module, and the candidate skips it"
            return replace(_finding(pair, test, Category.LOST, note), baseline_failures=old.failures)
        case Outcome.FAILED, Outcome.PASSED if old:
            fixed = Finding(Subject.TEST, Category.FIXED, pair, test, old.failures)
            return _lost_subtests(pair, old, test) or fixed
        case _:
            return _lost_subtests(pair, old, test)


def _skip_words(test: TestResult) -> str:
    return f"skipped: {test.skip_reason}".removesuffix(": ")


def _lost_subtests(pair: Pair, old: TestResult | None, test: TestResult) -> Finding | None:
    """Each subtest that passed on the baseline must have run on the candidate."""
    if not old or old.outcome is Outcome.SKIPPED:
        return None
    passed = _labels(old, Outcome.PASSED, pair.baseline_torch)
    skipped = _labels(test, Outcome.SKIPPED, pair.torch)
    ran = _labels(test, Outcome.PASSED, pair.torch) + _labels(test, Outcome.FAILED, pair.torch)
    missing = passed - ran
    if test.function in pair.candidate.varying and not missing & skipped:
        others = ran - passed - _labels(old, Outcome.FAILED, pair.baseline_torch)
        if others.total() >= missing.total():
            return None
    if not missing and old.passed and not old.subtests:
        missing = skipped
    if not missing:
        return None
    label = next(iter(missing))
    note = f"its subtest {label} {'is skipped' if label in skipped else 'did not run'}"
    more = missing.total() - 1
    return _finding(pair, test, Category.LOST, f"{note}, and {more:,} more are lost" if more else note)


def _labels(test: TestResult, outcome: Outcome, torch: str) -> Counter[str]:
    labels = [label for label, ending in test.subtests.items() if ending is outcome]
    if outcome is Outcome.FAILED is test.outcome:
        labels = [failure.subtest for failure in test.failures if failure.subtest]
    return Counter(steady_name(label, torch) for label in labels)


def _judged(pair: Pair, attempts: Sequence[Attempt]) -> list[tuple[Category, FailureCounts]]:
    """Judge how the attempts ended. If the candidate's runner retried any, also judge how they began."""
    judge = partial(category_of, allowed=pair.candidate.attempts_allowed)
    endings = [each._replace(failures=()) if each.is_retried else each for each in attempts]
    judged = [(judge(each), each) for each in count_failures(pair, endings)]
    if any(each.is_retried and not each.series.on_baseline for each in attempts):
        for counts in count_failures(pair, attempts):
            category = judge(counts)
            judged.append((Category.FLAKY if category is Category.BROKEN_TRUNK else category, counts))
    return judged


def _of_failing(pair: Pair, old: TestResult | None, test: TestResult, reruns: Sequence[Attempt]) -> Finding:
    """Classify a test that failed on the candidate in any attempt, by its gravest failure."""
    attempts = [*attempt_of(test, _FIRST_ON_CANDIDATE), *attempt_of(old, _FIRST_ON_BASELINE), *reruns]
    judged = _judged(pair, attempts)
    judged.sort(key=lambda each: each[0].rank)
    category, counts = judged[0]
    failures = tuple(dict.fromkeys(f for kind, each in judged if kind is category for f in each.failures))
    on_baseline = [() if each.is_retried else each.failures for each in attempts if each.series.on_baseline]
    broken_before = bool(on_baseline) and all(on_baseline)
    ever_passed = any(
        each.is_retried or not each.failures for each in attempts if not each.series.on_baseline
    )
    fails_alone = any(each.failures for each in reruns if each.series == _ALONE_ON_CANDIDATE)
    note = _note(category, counts, fails_alone) if reruns else ""
    if test.outcome is Outcome.FLAKY:
        note = _joined("passed on its runner's retry", note)
    if test.outcome is Outcome.FLAKY and not reruns and category is not Category.FLAKY:
        category = Category.UNCLASSIFIED
    elif category is Category.NEW and broken_before:
        category = Category.CHANGED
    elif category is Category.FLAKY and not ever_passed:
        category = Category.BROKEN_TRUNK if broken_before else Category.UNCLASSIFIED
        note = "it fails in every attempt, in more than one way"
    elif category is Category.UNCLASSIFIED and not on_baseline:
        note = _joined("skipped on the baseline" if old else "no result on the baseline", note)
    elif category is Category.BROKEN_TRUNK and not all(cause_of(f, pair.torch).key for f in failures):
        category = Category.UNCLASSIFIED
        note = "it fails on both sides with no message, so the causes cannot be compared"
    before = next((each for each in on_baseline if each), ())
    found = tuple(each for _, each in judged)
    blocking = [each for kind, each in judged if kind.effect is not Verdict.PASS]
    others = tuple(f for each in blocking for f in (*each.failures, *each.later) if f not in failures)
    finding = Finding(
        Subject.TEST, category, pair, test, failures, before, note, found, other_failures=others
    )
    return replace(finding, note=PASSES_UNEXPECTEDLY) if finding.passes_unexpectedly else finding


def _note(category: Category, counts: FailureCounts, fails_alone: bool) -> str:
    alone = counts.on_candidate.alone
    if category is Category.BROKEN_TRUNK:
        return "" if counts.baseline.always else "the baseline failed in the same way when rerun"
    if category is Category.FLAKY:
        return "passed when rerun"
    if counts.on_candidate.in_context.always and alone.total and not alone.failed:
        if fails_alone:
            return "needs the tests that run before it, and fails after them"
        return "passes alone, but not after the tests that run before it"
    if looks_steady(counts):
        return "failed again when rerun" if counts.candidate.total > 1 else ""
    if category is Category.NEW:
        return "fails more often than chance explains" if counts.candidate.failed > 1 else ""
    return "the attempts ran out before they could tell it from chance" if counts.baseline.total else ""


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))

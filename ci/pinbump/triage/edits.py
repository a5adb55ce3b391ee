"""In a run of `--failed`: what the edit did to each test, judged against the run before it.

The baseline runs the edited code too, so a failure on both sides is no longer an old one for that alone.
"""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.causes import cause_of
from pinbump.causes.versions import steady_name
from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import Pair, RetriedJob, RetriedTest, State, own_failure
from pinbump.model.triage import Category, Verdict
from pinbump.triage.findings import Finding, Subject, about_run
from pinbump.triage.grouping import cause_id
from pinbump.triage.pairs import named_like
from pinbump.util.storage import short_hash


def since_the_edit(pair: Pair, findings: Sequence[Finding]) -> list[Finding]:
    job = pair.retried
    if not job:
        return list(findings)
    earlier = retried_tests(pair)
    found = {finding.test.key: finding for finding in findings}
    now = {test.key: test for test in pair.candidate.tests}
    broken = _broken_on_baseline(pair, job, earlier)
    for key, before in earlier.items():
        finding = found.get(key)
        if finding and finding.category.meaning.fails and finding.category.meaning.retried:
            found[key] = replace(finding, note=_still_words(finding, before))
        elif finding and finding.category is not Category.FIXED and not _is_skipped(now.get(key), before):
            continue
        elif key in now and now[key].passed and (label := _subtest_not_passed(pair, now[key], before)):
            found[key] = _gone(pair, now[key], before, f"its subtest {label} no longer runs")
        elif key in now and now[key].passed:
            found[key] = _fixed(pair, now[key], before)
        elif _is_skipped(now.get(key), before) and job.others_judged:
            found[key] = Finding(
                Subject.TEST, Category.SKIPPED, pair, now[key], note="skipped since the edit"
            )
        elif key in now or _would_have_run(pair, job, broken):
            found[key] = _gone(
                pair, now.get(key), before, "skipped since the edit" if key in now else "no longer exists"
            )
    for test in broken:
        if test.key not in found or found[test.key].category is not Category.FLAKY:
            found[test.key] = _broken(pair, test, now.get(test.key))
    return list(found.values())


def retried_tests(pair: Pair) -> dict[TestKey, RetriedTest]:
    """The tests to retry, by their names in this run, which may hold another address or temporary path."""
    tests = pair.retried.tests if pair.retried else ()
    named = tuple(TestResult(*test.key, Outcome.FAILED) for test in tests)
    renamed = named_like(pair.candidate.tests, pair.torch, named, pair.torch)
    # A test whose parameters vary is due with all the cases of its function.
    due = {twin.function: test for twin, test in zip(named, tests, strict=True) if _varies(test)}
    cases = (
        {case.key: due[case.function] for case in pair.candidate.tests if case.function in due} if due else {}
    )
    others = {twin.key: test for twin, test in zip(renamed, tests, strict=True) if test not in cases.values()}
    return cases | others


def _varies(test: RetriedTest) -> bool:
    return bool(test.nodeid) and "[" in test.name and "[" not in test.nodeid


def _is_skipped(test: TestResult | None, before: RetriedTest) -> bool:
    """Whether a test that ran on these wheels before the edit is skipped now."""
    return bool(test and test.outcome is Outcome.SKIPPED and not before.was_lost)


def _subtest_not_passed(pair: Pair, test: TestResult, before: RetriedTest) -> str:
    passed = {steady_name(label) for label, outcome in test.subtests.items() if outcome is Outcome.PASSED}
    if test.function in pair.candidate.varying:
        return ""
    return next((label for label in before.subtests if steady_name(label) not in passed), "")


def failing_as_before(pair: Pair, findings: Sequence[Finding]) -> set[TestKey]:
    """Steady failures that the run before has confirmed. More attempts would only lengthen the loop."""
    earlier = retried_tests(pair)
    keys = set()
    for finding in findings:
        before = earlier.get(finding.test.key)
        is_steady = before and before.blocked and before.repeat == 1 and before.cause == cause_id(finding)
        if is_steady and finding.effect is Verdict.REGRESSION:
            keys.add(finding.test.key)
    return keys


def about_the_edit(pairs: Sequence[Pair], findings: Sequence[Finding]) -> list[Finding]:
    """Make the run inconclusive unless a failure has gone. Old ones that are still there are no pass."""
    if any(
        finding.category in (Category.FIXED, Category.SKIPPED) or finding.effect is not Verdict.PASS
        for finding in findings
    ):
        return []
    for pair in pairs:
        if not pair.retried or pair.candidate.state is not State.COMPLETED:
            continue
        ran = {test.key for test in pair.candidate.tests}
        if any(test.blocked and key in ran for key, test in retried_tests(pair).items()):
            return []  # it now fails as on the baseline, or is known
        if pair.retried.went_wrong:
            return []
    return [
        about_run("nothing that failed before has passed now", next_step="finish with a whole `pinbump run`")
    ]


def causes_on_baseline(pair: Pair, test: TestResult) -> tuple[str, ...]:
    return tuple(sorted({short_hash(cause_of(each, pair.baseline_torch).key) for each in test.failures}))


def _broken_on_baseline(pair: Pair, job: RetriedJob, earlier: dict[TestKey, RetriedTest]) -> list[TestResult]:
    if pair.is_check:
        return []  # a name that resolves on neither side is no finding of a check
    failed_before = set(job.failed_on_baseline or ())
    broken = []
    for test in pair.baseline.tests:
        if test.outcome is not Outcome.FAILED:
            continue
        if test.key in earlier:
            causes = earlier[test.key].baseline_causes
            is_broken = causes is not None and not set(causes).issuperset(causes_on_baseline(pair, test))
        else:
            is_broken = job.failed_on_baseline is not None and test.key not in failed_before
        if is_broken:
            broken.append(test)
    return broken


def _would_have_run(pair: Pair, job: RetriedJob, broken: Sequence[TestResult]) -> bool:
    """Whether nothing else explains why a test has no result."""
    selection = pair.candidate.selection
    if pair.candidate.state is not State.COMPLETED or selection.keyword != job.keyword or selection.shard:
        return False
    return all(test.classname for test in broken)  # a module that cannot be imported has none


def _still_words(finding: Finding, before: RetriedTest) -> str:
    words = "still fails" if cause_id(finding) == before.cause else "still fails, now for another cause"
    return f"{words}; {finding.note}" if finding.note else words


def _fixed(pair: Pair, test: TestResult, before: RetriedTest) -> Finding:
    failures = (own_failure(before.headline),)
    return Finding(Subject.TEST, Category.FIXED, pair, test, failures, note="passes now")


def _gone(pair: Pair, skipped: TestResult | None, before: RetriedTest, note: str) -> Finding:
    test = skipped or TestResult(*before.key, Outcome.SKIPPED, nodeid=before.nodeid)
    # A module's import error, or a check's finding, leaves no entry once it is put right.
    if not skipped and (pair.is_check or not before.classname):
        return _fixed(pair, test, before)
    if before.blocked:
        return Finding(Subject.TEST, Category.LOST, pair, test, note=f"{note}, so nothing shows a fix")
    return Finding(Subject.TEST, Category.DELETED, pair, test, note=note)


def _broken(pair: Pair, test: TestResult, on_candidate: TestResult | None) -> Finding:
    note = ""
    if on_candidate and on_candidate.passed:
        note = "passes on the candidate"
    elif on_candidate and on_candidate.outcome is Outcome.FAILED:
        note = "fails on the candidate too"
    return Finding(Subject.TEST, Category.BROKEN_BY_EDIT, pair, test, test.failures, note=note)

"""The category of each test of one job, against the same job on its baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pinbump.causes import Cause, cause_of
from pinbump.model.outcomes import Failure, Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Rerun, State, own_failure
from pinbump.model.triage import Category


@dataclass(frozen=True)
class Pair:
    """A candidate's job, and the only job that can excuse its failures."""

    job: str
    cell: str
    candidate: JobResult
    baseline: JobResult
    torch: str = ""
    baseline_torch: str = ""
    traits: dict[str, str] = field(default_factory=dict)  # what can set this cell apart from others


@dataclass(frozen=True, slots=True)
class Finding:
    pair: Pair
    test: TestResult
    category: Category
    failures: tuple[Failure, ...] = ()  # for a changed test, only those that the baseline lacks
    baseline_failures: tuple[Failure, ...] = ()
    note: str = ""

    @property
    def causes(self) -> list[Cause]:
        version = self.pair.baseline_torch if self.category is Category.FIXED else self.pair.torch
        found = {(cause := cause_of(failure, version)).key: cause for failure in self.failures}
        return [found[key] for key in sorted(found)]


def classify(pair: Pair) -> list[Finding]:
    findings = list(_first_run(pair))
    if not pair.candidate.reruns:
        return findings
    attempts = _Attempts(pair.candidate.reruns)
    return [_confirmed(finding, attempts) for finding in findings]


def fails_alike(finding: Finding, rerun: TestResult | None) -> bool:
    """Whether a rerun on the baseline shows the candidate's failure."""
    if not rerun or rerun.outcome is not Outcome.FAILED or not all(cause.key for cause in finding.causes):
        return False
    return not _unexcused(finding.pair, finding.failures, rerun.failures)


def _unexcused(pair: Pair, failures: Sequence[Failure], before: Sequence[Failure]) -> tuple[Failure, ...]:
    """The failures that the baseline does not account for. One there excuses only one here."""

    def identity(failure: Failure, torch: str) -> tuple[str, str]:
        return (cause_of(own_failure(failure.subtest), torch).key, cause_of(failure, torch).key)

    allowed = Counter(identity(failure, pair.baseline_torch) for failure in before)
    extra = []
    for failure in failures:
        allowed[key := identity(failure, pair.torch)] -= 1
        if allowed[key] < 0:
            extra.append(failure)
    return tuple(extra)


def _first_run(pair: Pair) -> Iterator[Finding]:
    before = {test.key: test for test in pair.baseline.tests}
    now = {test.key: test for test in pair.candidate.tests}
    broken_modules = {
        test.name: test for test in now.values() if not test.classname and test.outcome is Outcome.FAILED
    }
    deleted = set(pair.candidate.deleted)
    accounted_for: set[TestKey] = set()
    for key, old in before.items():
        if key in now:
            continue
        module = _enclosing(old.classname, broken_modules) if broken_modules else None
        if key in deleted:
            yield Finding(pair, old, Category.DELETED, note="removed by the change")
        elif old.passed and module and module.key not in before:
            accounted_for.add(module.key)
            yield Finding(pair, old, Category.NEW, module.failures, note="its module cannot be collected")
        elif old.passed:
            yield _absent(pair, old)
    for key, test in now.items():
        if key not in accounted_for and (finding := _compare(pair, before.get(key), test)):
            yield finding


def _enclosing(classname: str, modules: dict[str, TestResult]) -> TestResult | None:
    while classname and classname not in modules:
        classname = classname.rpartition(".")[0]
    return modules.get(classname)  # pytest 7 gives a broken conftest no name


def _absent(pair: Pair, old: TestResult) -> Finding:
    job = pair.candidate
    if job.state is State.COMPLETED:
        return Finding(pair, old, Category.LOST, note="absent from the candidate's results")
    return Finding(pair, old, Category.LOST, note=f"no result, as the job's state is: {job.state.words}")


def _compare(pair: Pair, old: TestResult | None, test: TestResult) -> Finding | None:
    was = old.outcome if old else None
    old_failures = old.failures if old and was is Outcome.FAILED else ()
    match was, test.outcome:
        case _, Outcome.FLAKY:
            return Finding(
                pair, test, Category.FLAKY, test.failures, old_failures, "passed on its runner's retry"
            )
        case Outcome.FAILED, Outcome.PASSED:
            return Finding(pair, test, Category.FIXED, old_failures)
        case ((Outcome.PASSED | Outcome.FLAKY), Outcome.SKIPPED):
            return Finding(pair, test, Category.LOST, note=f"skipped: {test.skip_reason}".removesuffix(": "))
        case ((Outcome.PASSED | Outcome.FLAKY), Outcome.FAILED):
            return Finding(pair, test, Category.NEW, test.failures)
        case Outcome.FAILED, Outcome.FAILED:
            if extra := _unexcused(pair, test.failures, old_failures):
                return Finding(pair, test, Category.CHANGED, extra, old_failures)
            if not all(cause_of(failure, pair.torch).key for failure in test.failures):
                note = "it fails on both sides with no message, so the causes cannot be compared"
                return Finding(pair, test, Category.UNCLASSIFIED, test.failures, note=note)
            return Finding(pair, test, Category.BROKEN_TRUNK, test.failures, old_failures)
        case ((None | Outcome.SKIPPED), Outcome.FAILED):
            note = "skipped on the baseline" if old else "no result on the baseline"
            return Finding(pair, test, Category.UNCLASSIFIED, test.failures, note=note)
        case ((Outcome.PASSED | Outcome.FLAKY), Outcome.PASSED) if (
            old and test.skipped_subtests > old.skipped_subtests
        ):
            return Finding(pair, test, Category.LOST, note="more of its subtests are skipped")
        case _:
            return None


class _Attempts:
    def __init__(self, reruns: Sequence[Rerun]) -> None:
        self._tests = {(r.on_baseline, r.in_context, test.key): test for r in reruns for test in r.tests}

    def of(self, key: TestKey, *, on_baseline: bool, in_context: bool) -> TestResult | None:
        return self._tests.get((on_baseline, in_context, key))


def _confirmed(finding: Finding, attempts: _Attempts) -> Finding:
    """A rerun excuses a failure only if it still does so after the tests that ran before it."""
    if finding.category not in (Category.NEW, Category.CHANGED, Category.UNCLASSIFIED):
        return finding
    key = finding.test.key
    trunk = attempts.of(key, on_baseline=True, in_context=True)
    if trunk and fails_alike(finding, trunk):
        note = "the baseline failed in the same way when rerun"
        return replace(finding, category=Category.BROKEN_TRUNK, baseline_failures=trunk.failures, note=note)
    alone, in_context = (attempts.of(key, on_baseline=False, in_context=each) for each in (False, True))
    if not alone or any(failure.crash for failure in finding.failures):
        return finding
    if not alone.passed:
        return replace(
            finding, note="failed again when rerun" if alone.outcome is Outcome.FAILED else finding.note
        )
    if in_context and in_context.passed:
        return replace(finding, category=Category.FLAKY, note="passed when rerun")
    return replace(finding, note="passes alone, but not after the tests that run before it")

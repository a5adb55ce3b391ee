"""What counts against a version, where no version is known to be good.

Every failure does, unless `known` accepts it or the test is broken on every version.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pinbump.bisect.symptoms import Case, Judgement, Symptom, findings_of, judge, steady_key
from pinbump.model.outcomes import Outcome
from pinbump.model.results import LEFT_OUT, CellResult, State
from pinbump.triage.attempts import broken_modules, enclosing
from pinbump.triage.findings import Subject
from pinbump.triage.pairs import pair_of


@dataclass(frozen=True)
class VersionResult:
    """What one version showed, once its failures were rerun."""

    result: CellResult
    judgement: Judgement  # the failures that came every time
    passed: frozenset[Case]
    doubt: str = ""  # about a failure that came only sometimes


def all_failures(result: CellResult) -> Judgement:
    judgement = _against_a_pass(result)
    return replace(judgement, symptoms=frozenset(each for each in judgement.symptoms if not each.known))


def known_failures(result: CellResult) -> list[Symptom]:
    return [symptom for symptom in _against_a_pass(result).symptoms if symptom.known]


def _against_a_pass(result: CellResult) -> Judgement:
    """The result, judged against a version on which everything passed."""
    jobs = []
    for job in result.jobs:
        tests = [
            replace(test, outcome=Outcome.PASSED, failures=())
            for test in job.tests
            if test.outcome is Outcome.FAILED
        ]
        jobs.append(replace(job, state=State.COMPLETED, tests=tuple(tests), fault=None))
    return judge(result, replace(result, jobs=tuple(jobs)))


def as_flaky(result: CellResult, cases: Collection[Case]) -> CellResult:
    """These tests passed when they were rerun."""
    jobs = []
    for job in result.jobs:
        tests = []
        for test in job.tests:
            is_flaky = test.outcome is Outcome.FAILED and (job.suite, steady_key(test, result)) in cases
            tests.append(replace(test, outcome=Outcome.FLAKY) if is_flaky else test)
        jobs.append(replace(job, tests=tuple(tests)))
    return replace(result, jobs=tuple(jobs))


def failing_everywhere(results: Sequence[VersionResult]) -> set[Case]:
    """The tests and jobs that failed on each version that could run them, and on two at least."""
    failed = [tested.judgement.cases for tested in results]
    everywhere = set()
    for case in {
        symptom.case for each in results for symptom in each.judgement.symptoms if not symptom.in_check
    }:
        elsewhere = [tested for tested, cases in zip(results, failed, strict=True) if case not in cases]
        if len(results) - len(elsewhere) > 1 and not any(_could_run(case, each.result) for each in elsewhere):
            everywhere.add(case)
    return everywhere


def _could_run(case: Case, result: CellResult) -> bool:
    suite, key = case
    job = result.job(suite)
    if not job or job.state is not State.COMPLETED:
        return False
    return not key or not enclosing(key[0], broken_modules(job.tests))


def standing(results: Sequence[VersionResult]) -> list[frozenset[Symptom]]:
    """For each version, the failures that count against it."""
    passed = {case for tested in results for case in tested.passed}
    # A suite in which nothing passes anywhere has shown no version to work.
    working_suites = {suite for suite, _ in passed}
    broken = {(suite, key) for suite, key in failing_everywhere(results) if key and suite in working_suites}

    def counts(symptom: Symptom) -> bool:
        if symptom.in_check and symptom.test:
            return symptom.case in passed  # much of what a check looks up is absent from every torch
        return symptom.case not in broken

    return [frozenset(filter(counts, tested.judgement.symptoms)) for tested in results]


def blind_spot(result: CellResult) -> str:
    """Why `pinbump run` would not call this a pass, even beside a baseline with the same failures."""
    for job in result.jobs:
        for finding in findings_of(pair_of(result, result, job.suite), result):
            if finding.subject is Subject.JOB and not finding.known:
                return f"{job.suite}: {finding.note}"
    if all(job.state in LEFT_OUT for job in result.jobs):
        return "no test was selected"
    return ""

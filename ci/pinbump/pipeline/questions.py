"""What a run leaves to be explained by experiment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from pinbump.causes import cause_of
from pinbump.evidence.calls import with_scripts
from pinbump.model.cells import PYTHON_ALONE
from pinbump.model.explanation import Explanation
from pinbump.model.outcomes import Failure, Outcome, TestKey, TestResult
from pinbump.model.results import State
from pinbump.model.triage import Category, Triage, Verdict
from pinbump.pipeline.lab import Lab
from pinbump.triage.attempts import broken_modules, enclosing
from pinbump.triage.explanations import failure_digest, script_digest


@dataclass(frozen=True)
class Unexplained:
    """A failure to explain: a test's, a whole job's, or that of the script which shows a difference."""

    title: str
    cell: str
    suite: str
    digest: str  # its key among the job's explanations
    failure: Failure | None = None
    test: TestResult | None = None
    script: str = ""


def open_questions(lab: Lab, triage: Triage) -> list[Unexplained]:
    """In the order of the report, without those that are answered."""
    questions = [*_of_tests(lab, triage), *_of_jobs(lab, triage), *_of_differences(lab, triage)]
    return [
        each
        for each in questions
        if _can_be_asked(lab, each) and not ((done := stored(lab, each).experiment) and done.is_complete)
    ]


def _can_be_asked(lab: Lab, question: Unexplained) -> bool:
    job = lab.scope.job(lab.scope.matrix.cell(question.cell), question.suite)
    result = lab.ledger.job(question.cell, question.suite)
    has_run = result and result.state is not State.SETUP_FAILED
    return bool(has_run and job and job.suite.run_by.runs_tests) and not question.cell.startswith(
        PYTHON_ALONE
    )


def stored(lab: Lab, question: Unexplained) -> Explanation:
    job = lab.ledger.job(question.cell, question.suite)
    return job.explanations.get(question.digest, Explanation()) if job else Explanation()


def _of_tests(lab: Lab, triage: Triage) -> Iterator[Unexplained]:
    failing = cache(partial(_failing_tests, lab))
    for group in triage.causes:
        if group.known or any(cell.startswith(PYTHON_ALONE) for cell in group.cells):
            continue
        asked = [
            Unexplained(group.headline, each.cell, each.suite, failure_digest(failure), failure, test)
            for each in (triage.tests[at] for at in group.tests)
            if each.category is Category.NEW
            and (test := failing(each.cell, each.suite).get((each.classname, each.name)))
            for failure in test.failures
        ]
        # The report shows what is stored under one failure's digest.
        if shown := next((each for each in asked if stored(lab, each).comparison), None):
            # The test is run many times, so it is the quickest of those that fail alike.
            alike = [each for each in asked if _likeness(each) == _likeness(shown)]
            quickest = min(alike, key=lambda each: each.test.seconds if each.test else 0)
            yield replace(quickest, digest=shown.digest)


def _likeness(question: Unexplained) -> object:
    failures = question.test.failures if question.test else ()
    return question.cell, question.suite, cause_of(question.failure or Failure("")).key, len(failures)


def _failing_tests(lab: Lab, cell: str, suite: str) -> dict[TestKey, TestResult]:
    """With those of the baseline's whose module cannot be imported."""
    job, before = (lab.ledger.job(each, suite) for each in (cell, lab.scope.matrix.cell(cell).baseline))
    own = job.tests if job else ()
    modules = broken_modules(own)
    hidden = [
        replace(test, outcome=Outcome.FAILED, failures=module.failures)
        for test in (before.tests if before and modules else ())
        if (module := enclosing(test.classname, modules))
    ]
    return {test.key: test for test in (*hidden, *own) if test.failures}


def _of_jobs(lab: Lab, triage: Triage) -> Iterator[Unexplained]:
    for problem in triage.problems:
        if problem.effect is Verdict.REGRESSION and problem.comparison:
            for job in lab.ledger.results[problem.comparison.cell].jobs:
                if job.suite in problem.suites and job.fault and job.fault.in_project:
                    digest = failure_digest(job.fault.failure)
                    yield Unexplained(
                        problem.headline, problem.comparison.cell, job.suite, digest, job.fault.failure
                    )
                    break


def _of_differences(lab: Lab, triage: Triage) -> Iterator[Unexplained]:
    for each in sorted(with_scripts(triage), key=lambda each: not each.blocks):
        script, cell = each.data["script"], each.cells[0]
        digest = script_digest(script)
        jobs = [job for job in lab.ledger.results[cell].jobs if job.tests]
        # Any job's variables will do, so long as it is the same each time.
        if not each.known and (users := [job for job in jobs if _is_users(lab, cell, job.suite)]):
            yield Unexplained(f"{each.name}: {each.change}", cell, users[0].suite, digest, script=script)


def _is_users(lab: Lab, cell: str, suite: str) -> bool:
    job = lab.scope.job(lab.scope.matrix.cell(cell), suite)
    return bool(job and job.suite.run_by.is_users)

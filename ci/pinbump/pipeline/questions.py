"""What a run leaves to be explained by experiment."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from pinbump.causes import cause_of
from pinbump.evidence.calls import with_scripts
from pinbump.model.cells import PYTHON_ALONE
from pinbump.model.explanation import Explanation
from pinbump.model.outcomes import Failure, TestResult
from pinbump.model.results import State
from pinbump.model.triage import Category, Triage, Verdict
from pinbump.pipeline.lab import Lab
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
    for group in triage.causes:
        if group.known or any(cell.startswith(PYTHON_ALONE) for cell in group.cells):
            continue
        listed = [each for at in group.tests if (each := triage.tests[at]).category is Category.NEW]
        jobs = {(each.cell, each.suite): lab.ledger.job(each.cell, each.suite) for each in listed}
        keys = {(each.cell, each.suite, each.classname, each.name) for each in listed}
        found = (
            Unexplained(group.headline, *place, failure_digest(failure), failure, test)
            for place, job in jobs.items()
            if job
            for test in sorted(job.tests, key=lambda test: test.key)
            for failure in test.failures
            if (*place, *test.key) in keys and failure_digest(failure) in job.explanations
        )
        if question := next(found, None):
            yield _on_the_quickest_test(lab, question, keys)


def _on_the_quickest_test(lab: Lab, question: Unexplained, keys: Collection[object]) -> Unexplained:
    """Of those that fail alike. It is run many times."""
    place = question.cell, question.suite
    job = lab.ledger.job(*place)
    cause = cause_of(question.failure or Failure("")).key
    alike = [
        replace(question, test=test, failure=test.failures[0])
        for test in (job.tests if job else ())
        if (*place, *test.key) in keys and [cause_of(each).key for each in test.failures] == [cause]
    ]
    return min(alike, key=lambda each: each.test.seconds if each.test else 0, default=question)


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

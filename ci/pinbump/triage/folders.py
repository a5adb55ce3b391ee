"""Triage of two sets of JUnit results, with no matrix."""

from collections.abc import Mapping
from datetime import date

from pinbump.model.results import Fault, JobResult, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Problem, Row, Triage, Verdict, worst
from pinbump.triage.classify import Pair
from pinbump.triage.judge import Judge
from pinbump.triage.observations import differences
from pinbump.triage.sentence import sentence
from pinbump.util.text import count

SUITE = "tests"
_ABSENT = JobResult(SUITE, State.MISSING, fault=Fault.said("the candidate has no file for this job"))


def triage_jobs(baseline: Mapping[str, JobResult], candidate: Mapping[str, JobResult], today: date) -> Triage:
    judge = Judge(Policy(), today)
    rows, notes = [], []
    for job in sorted({*baseline, *candidate}):
        pair = Pair(job, job, candidate.get(job, _ABSENT), baseline.get(job, _ABSENT), traits={"job": job})
        rows.append(Row(job, "candidate", (judge.take(pair),)))
        if pair.baseline.state is not State.COMPLETED:
            why = (
                pair.baseline.fault.failure.message
                if job in baseline and pair.baseline.fault
                else "it has no file"
            )
            notes.append(f"{job} has no baseline to be compared with: {why}")
    empty = () if baseline else (Problem(Verdict.INCONCLUSIVE, "the baseline's folder holds no XML file"),)
    problems = (*empty, *judge.problems())
    tests, causes = judge.tests_and_causes()
    observations = differences(judge.pairs, ())
    verdict = worst(*(problem.effect for problem in problems), *(group.effect for group in causes))
    said = sentence(verdict, tests, problems, observations, f"compared {count(len(rows), 'job')}")
    return Triage(
        verdict, said, (SUITE,), tuple(rows), causes, problems, tests, observations, notes=tuple(notes)
    )

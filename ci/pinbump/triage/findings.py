"""The one type for all that a report lists. A run's verdict is the worst effect among its findings."""

from dataclasses import dataclass
from enum import Enum

from pinbump.causes import Cause, cause_of
from pinbump.model.outcomes import Failure, TestResult
from pinbump.model.triage import Category, Verdict
from pinbump.triage.attempts import Evidence
from pinbump.triage.pairs import Pair


class Subject(Enum):
    TEST = "test"  # or a name or a library that a check examined
    JOB = "job"
    RUN = "run"
    OBSERVATION = "observation"


NO_TEST = TestResult.__new__(TestResult)


@dataclass(frozen=True, slots=True)
class Finding:
    subject: Subject
    pair: Pair
    effect: Verdict
    test: TestResult
    category: Category
    failures: tuple[Failure, ...] = ()
    note: str = ""

"""The one type for all that a report lists. A run's verdict is the worst effect among its findings."""

from dataclasses import dataclass, field
from enum import Enum

from pinbump.causes import Cause, beside_old, cause_of
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import JobResult, Pair, State
from pinbump.model.triage import Category, Difference, Verdict
from pinbump.triage.attempts import FailureCounts

_NO_JOB = JobResult("run", State.COMPLETED)
_NO_PAIR = Pair("", "", _NO_JOB, _NO_JOB)
_NO_TEST = TestResult("", "", Outcome.SKIPPED)


class Subject(Enum):
    TEST = "test"  # or a name or a library that a check examined
    JOB = "job"
    RUN = "run"
    DIFFERENCE = "difference"  # what a kind of evidence found


@dataclass(frozen=True, slots=True)
class Finding:
    subject: Subject
    category: Category
    pair: Pair = _NO_PAIR  # the job that it is about, or lies in
    test: TestResult = field(default_factory=lambda: _NO_TEST)
    failures: tuple[Failure, ...] = ()  # for a changed test, only those that the baseline lacks
    baseline_failures: tuple[Failure, ...] = ()
    note: str = ""  # where the subject is no test, this is the headline
    counts: tuple[FailureCounts, ...] = ()  # for a test that failed, what decided its category first
    cells: tuple[str, ...] = ()  # those that a finding about the run names
    lost_tests: int = 0  # of a job that never ran, those that pass on its baseline
    known: str = ""  # the link or the reason of the entry that excuses it
    blocks: bool = False  # though its category does not, as the matrix can make flaky tests do
    difference: Difference | None = None
    other_failures: tuple[Failure, ...] = ()  # that would block too, so a `known` entry must cover them
    if_known: "Finding | None" = None  # what is left to say of the test once its failures are accepted
    next_step: str = ""  # what to do if it makes the run inconclusive, where its subject does not tell
    unless_others_judge: bool = False  # it is dropped if another suite judged the bump in its cell

    @property
    def effect(self) -> Verdict:
        if self.known:
            return Verdict.PASS
        return Verdict.REGRESSION if self.blocks else self.category.effect

    @property
    def passes_unexpectedly(self) -> bool:
        """Whether the test is marked as an expected failure, and fails only because it has passed."""
        said = [failure.message.removeprefix("Failed: ") for failure in self.failures]
        return bool(said) and all(each.startswith(("[XPASS(strict)]", "Unexpected success")) for each in said)

    @property
    def causes(self) -> list[Cause]:
        version = self.pair.baseline_torch if self.category is Category.FIXED else self.pair.torch
        found = {}
        for failure in self.failures:
            cause = cause_of(failure, version)
            if self.category is Category.CHANGED:
                old = (cause_of(each, self.pair.baseline_torch) for each in self.baseline_failures)
                cause = beside_old(failure, version, old)
            found[cause.key] = cause
        return [found[key] for key in sorted(found)]


def about_run(headline: str, cells: tuple[str, ...] = (), next_step: str = "") -> Finding:
    """Something that makes the whole run inconclusive."""
    return Finding(Subject.RUN, Category.UNCLASSIFIED, note=headline, cells=cells, next_step=next_step)

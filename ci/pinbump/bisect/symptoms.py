"""What one wheel showed, judged as triage would judge it against the good end."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from pinbump.causes import cause_of
from pinbump.model.outcomes import Failure, TestKey
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.specs import Selection
from pinbump.model.triage import Category
from pinbump.triage.classify import classify
from pinbump.triage.pairs import Pair, pair_of

Selections = Mapping[str, Selection]  # for each suite that is to run


@dataclass(frozen=True)
class Symptom:
    """A test, or a whole job, that fails for one cause."""

    suite: str
    test: TestKey | None
    cause: str
    headline: str = field(compare=False)
    failure: Failure = field(compare=False)
    nodeid: str = field(default="", compare=False)
    passed_before: bool = field(default=True, compare=False)  # on the good end
    in_build: bool = field(default=False, compare=False)  # the project did not install

    @property
    def label(self) -> str:
        return self.nodeid or ("::".join(filter(None, self.test)) if self.test else self.suite)


@dataclass(frozen=True)
class Judgement:
    symptoms: frozenset[Symptom] = frozenset()
    skipped: str = ""  # why the wheel says nothing either way

    @property
    def outcome(self) -> str:
        return "skipped" if self.skipped else "bad" if self.symptoms else "good"

    @property
    def reason(self) -> str:
        return self.skipped or "; ".join(sorted({symptom.headline for symptom in self.symptoms}))


def judge(result: CellResult, good: CellResult, sought: Collection[Symptom] = ()) -> Judgement:
    """Only the tests of `sought`, the bad end's symptoms, count. With none given, every test does."""
    symptoms: set[Symptom] = set()
    doubts: list[str] = []
    for job in result.jobs:
        keys = {symptom.test for symptom in sought if symptom.suite == job.suite}
        if sought and not keys:
            continue
        pair = pair_of(result, good, job.suite)
        if sought and None not in keys:
            pair = replace(pair, baseline=_only(pair.baseline, keys))
        findings = [f for f in classify(pair) if not sought or None in keys or f.test.key in keys]
        found = {
            Symptom(
                job.suite,
                finding.test.key,
                (cause := cause_of(failure, pair.torch)).key,
                cause.headline,
                failure,
                finding.test.nodeid,
                finding.category is Category.NEW,
            )
            for finding in findings
            if finding.category in (Category.NEW, Category.CHANGED)
            for failure in finding.failures
        }
        # A wheel that does not install is skipped, unless the project's build is what is being sought.
        if not found and (result.installed or not sought or any(each.in_build for each in sought)):
            found = set(_of_job(pair, result))
        symptoms |= found
        if job.state not in (State.COMPLETED, State.DESELECTED):
            doubts.append(job.fault.failure.message if job.fault else f"{job.suite}: {job.state.words}")
        doubts += [f"{f.test.name}: {f.note}" for f in findings if sought and f.category is Category.LOST]
    return Judgement(frozenset(symptoms), doubts[0] if doubts and not symptoms else "")


def _only(job: JobResult, keys: Collection[TestKey | None]) -> JobResult:
    return replace(job, tests=tuple(test for test in job.tests if test.key in keys))


def _of_job(pair: Pair, result: CellResult) -> Iterator[Symptom]:
    fault = pair.candidate.fault
    if fault and fault.in_project and pair.baseline.state is State.COMPLETED:
        cause = cause_of(fault.failure, pair.torch or result.cell.pin.torch)
        suite, in_build = pair.candidate.suite, not result.installed
        yield Symptom(suite, None, cause.key, cause.headline, fault.failure, in_build=in_build)


def narrowed(selection: Selections, symptoms: Collection[Symptom], good: CellResult) -> Selections:
    """Only the failing tests, in the order in which they ran. A command can only run whole."""
    narrow: dict[str, Selection] = {}
    for job in good.jobs:
        if keys := {symptom.test for symptom in symptoms if symptom.suite == job.suite}:
            tests = [test for test in job.tests if test.key in keys]
            nodeids = tuple(test.nodeid for test in tests)
            can_narrow = None not in keys and all(nodeids) and len(tests) < len(job.tests)
            whole = selection[job.suite]
            narrow[job.suite] = replace(whole, nodeids=nodeids) if can_narrow else whole
    return narrow

"""What one wheel showed, judged as triage would judge it against the good end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

from pinbump.causes import cause_of
from pinbump.causes.versions import steady_name
from pinbump.model.outcomes import Failure, TestKey, TestResult
from pinbump.model.results import CellResult, Pair, State
from pinbump.model.specs import Selection
from pinbump.model.triage import Category
from pinbump.triage.findings import Finding, Subject
from pinbump.triage.judge import Judge
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import pair_of

Selections = Mapping[str, Selection]  # for each suite that is to run
Case = tuple[str, TestKey | None]  # a suite, and one test of it or else its job as a whole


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
    in_check: bool = field(default=False, compare=False)
    known: bool = field(default=False, compare=False)
    place: str = field(default="", compare=False)  # the first line that uses what a check found fault with

    @property
    def case(self) -> Case:
        return (self.suite, self.test)

    @property
    def label(self) -> str:
        return self.nodeid or self.place or ("::".join(filter(None, self.test)) if self.test else self.suite)

    def whatever_the_cause(self) -> "Symptom":
        return replace(self, cause=f"any failure of {self.suite} {self.test}")


@dataclass(frozen=True)
class Judgement:
    symptoms: frozenset[Symptom] = frozenset()
    skipped: str = ""  # why the wheel says nothing either way

    @property
    def outcome(self) -> str:
        if self.skipped:
            return "skipped"
        return "bad" if self.symptoms else "good"

    @property
    def reason(self) -> str:
        return self.skipped or "; ".join(sorted({symptom.headline for symptom in self.symptoms}))

    @property
    def cases(self) -> set[Case]:
        return {symptom.case for symptom in self.symptoms}


def blurred(symptoms: Collection[Symptom], varying: Collection[Case]) -> frozenset[Symptom]:
    """A message that differs from run to run must not make each wheel a break of its own."""
    return frozenset(each.whatever_the_cause() if each.case in varying else each for each in symptoms)


def steady_key(test: TestResult, result: CellResult) -> TestKey:
    """The same on every wheel, even if the test's id holds an address or the version of torch."""
    torch = result.installed.torch if result.installed else ""
    return (steady_name(test.classname, torch), steady_name(test.name, torch))


def passed_cases(result: CellResult) -> frozenset[Case]:
    cases: set[Case] = set()
    for job in result.jobs:
        cases.update((job.suite, steady_key(test, result)) for test in job.tests if test.passed)
    return frozenset(cases)


def findings_of(pair: Pair, result: CellResult) -> list[Finding]:
    policy = result.run.policy
    today = date.fromisoformat(result.run.started[:10])
    return Judge(policy, Excuses(policy.known, today)).findings_of(pair)


def judge(result: CellResult, good: CellResult, sought: Collection[Symptom] = ()) -> Judgement:
    """Only the tests of `sought`, the bad end's symptoms, count. With none given, every test does."""
    symptoms: set[Symptom] = set()
    doubts: list[str] = []
    seeks_build = not sought or any(symptom.in_build for symptom in sought)
    for job in result.jobs:
        keys = {symptom.test for symptom in sought if symptom.suite == job.suite}
        if sought and not keys:
            continue
        findings = findings_of(pair_of(result, good, job.suite), result)
        found = set()
        for finding in findings:
            if finding.subject is not Subject.TEST:
                continue
            key = steady_key(finding.test, result)
            if sought and None not in keys and key not in keys:
                continue
            if finding.category.section is Category.NEW:
                found |= _symptoms_of(finding, key, result)
            elif sought and finding.category is Category.LOST:
                doubts.append(f"{finding.test.name}: {finding.note}")
        # A wheel that does not install is skipped, unless the project's build is what is being sought.
        if not found and (result.installed or seeks_build):
            for finding in findings:
                if finding.subject is Subject.JOB and finding.category is Category.NEW:
                    found |= _symptoms_of(finding, None, result)
        symptoms |= found
        if job.state not in (State.COMPLETED, State.DESELECTED):
            doubts.insert(0, job.fault.failure.message if job.fault else f"{job.suite}: {job.state.words}")
    return Judgement(frozenset(symptoms), doubts[0] if doubts and not symptoms else "")


def _symptoms_of(finding: Finding, key: TestKey | None, result: CellResult) -> set[Symptom]:
    pair, symptoms = finding.pair, set()
    for failure in finding.failures:
        cause = cause_of(failure, pair.torch or result.cell.pin.torch)
        symptom = Symptom(
            pair.candidate.suite,
            key,
            cause.key,
            cause.headline,
            failure,
            finding.test.nodeid,
            passed_before=finding.category is Category.NEW,
            in_build=not result.installed,
            in_check=pair.is_check,
            known=bool(finding.known),
            place=str(min(finding.test.places, default="")),
        )
        # A check also says where a name went, which can change while the name stays gone.
        symptoms.add(symptom.whatever_the_cause() if pair.is_check else symptom)
    return symptoms


def narrowed(selection: Selections, symptoms: Collection[Symptom], order: CellResult) -> Selections:
    """Only the failing tests, in the order in which they ran there. Commands and checks run whole."""
    narrow: dict[str, Selection] = {}
    for suite, whole in selection.items():
        keys = {symptom.test for symptom in symptoms if symptom.suite == suite}
        if not keys:
            continue
        job = order.job(suite)
        ran = job.tests if job else ()
        # An id that is not steady would select nothing on another wheel.
        tests = [test for test in ran if test.key in keys and test.nodeid]
        can_narrow = len(keys) == len(tests) < len(ran)
        narrow[suite] = replace(whole, nodeids=tuple(test.nodeid for test in tests)) if can_narrow else whole
    return narrow

"""The outcome of triage. triage.json is this, and every other report is drawn from it."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from pinbump.model.explanation import Explanation
from pinbump.model.outcomes import Advisory, Place
from pinbump.model.results import Installed, Revision, State
from pinbump.model.settings import Known
from pinbump.util.errors import Exit


class Verdict(str, Enum):
    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    REGRESSION = "regression"

    @property
    def status(self) -> Exit:
        return Exit[self.name]


@dataclass(frozen=True)
class Meaning:
    """All that is known of one category. Its colour and its level as an annotation follow from `effect`."""

    effect: Verdict
    heading: str = ""  # of its section. With none, its tests are listed with the new failures
    counted_as: str = ""  # what follows their number in the first sentence. With none, they are not counted
    remedy: str = ""  # why such a test could not judge the bump, as what to do about it
    judges: bool = False  # the test counts among those that judged the bump
    fails: bool = False  # the test failed on the candidate, so history follows its cause
    on_baseline: bool = False  # the failure to show is the baseline's
    resolved: bool = False  # nothing is left to excuse or to reproduce
    retried: bool = True  # `run --failed` runs it again
    traced: bool = False  # the terminal shows its traceback
    annotated: bool = False  # GitHub marks its lines even though it does not block


class Category(str, Enum):
    """The table of categories, in the order of a report: the gravest first."""

    meaning: Meaning

    def __new__(cls, name: str, meaning: Meaning) -> "Category":
        category = str.__new__(cls, name)
        category._value_, category.meaning = name, meaning
        return category

    # fmt: off
    NEW = "new", Meaning(Verdict.REGRESSION, "New failures", judges=True, fails=True, traced=True)
    CHANGED = "changed", Meaning(Verdict.REGRESSION, judges=True, fails=True)
    # With --failed: it fails on the baseline, and did not before.
    BROKEN_BY_EDIT = "broken_by_edit", Meaning(
        Verdict.REGRESSION, "Broken on the baseline by the edit", "broken on the baseline by the edit",
        remedy="Make it pass on the baseline again", on_baseline=True, traced=True)
    UNCLASSIFIED = "unclassified", Meaning(
        Verdict.INCONCLUSIVE, "Unclassified failures", "unclassified",
        remedy="See the unclassified failures", fails=True, traced=True)
    LOST = "lost", Meaning(Verdict.INCONCLUSIVE, "Lost tests", "lost", remedy="See the lost tests")
    ADVISORY = "advisory", Meaning(
        Verdict.PASS, "Findings that do not block", "advisory", retried=False, annotated=True)
    FLAKY = "flaky", Meaning(Verdict.PASS, "Flaky tests", "flaky", judges=True, fails=True, retried=False)
    BROKEN_TRUNK = "broken_trunk", Meaning(Verdict.PASS, "Broken trunk", "broken on trunk", fails=True)
    FIXED = "fixed", Meaning(
        Verdict.PASS, "Fixed", "fixed", judges=True, on_baseline=True, resolved=True, retried=False)
    SKIPPED = "skipped_by_change", Meaning(
        Verdict.PASS, "Skipped by the change", "skipped by the change",
        remedy="Make sure that you can do without what it tests", resolved=True, retried=False)
    DELETED = "deleted", Meaning(Verdict.PASS, "Deleted by the change", resolved=True, retried=False)
    # fmt: on

    @property
    def words(self) -> str:
        return str(self.value).replace("_", " ")

    @property
    def effect(self) -> Verdict:
        return self.meaning.effect

    @property
    def section(self) -> "Category":
        """The category under whose heading a report lists this one."""
        return self if self.meaning.heading else Category.NEW

    @property
    def rank(self) -> int:
        return list(Category).index(self)


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=list(Verdict).index, default=Verdict.PASS)


@dataclass(frozen=True, slots=True)
class ListedTest:
    """A test that has a category, in one job."""

    job: str
    classname: str
    name: str
    category: Category
    cell: str
    suite: str
    cause: str  # the id of its group
    nodeid: str = ""
    note: str = ""
    known: str = ""  # the link or the reason of the entry that excuses it
    attempts: str = ""  # where it was rerun, as in "failed 7 of 20; baseline 0 of 20"
    places: tuple[Place, ...] = ()  # where the source uses what a check found fault with
    advisory: Advisory | None = None

    @property
    def label(self) -> str:
        return self.nodeid or "::".join(filter(None, (self.classname, self.name)))


@dataclass(frozen=True)
class Group(Explanation):
    """Tests that share a cause and a section of the report."""

    id: str
    section: Category  # changed tests stand with the new ones
    headline: str
    cells: tuple[str, ...]
    suites: tuple[str, ...]
    tests: tuple[int, ...]  # places in Triage.tests
    trace: str = ""
    baseline_headline: str = ""
    baseline_trace: str = ""
    only_on: str = ""
    repro: str = ""
    known: str = ""
    first_seen: str = ""
    last_passed: str = ""
    difference: str = ""  # for a changed cause, the words that differ from the baseline's
    known_entry: str = ""  # for a changed cause, the lines of matrix.yaml that would accept it
    advice: str = ""  # for a check's finding, what to write instead
    may_explain: int = 0  # for a library that does not link, the failures that it is known to explain
    joined: dict[str, str] = field(default_factory=dict)  # the headlines of its other symptoms, by their ids
    on_builtin_models: bool = False  # none of its tests runs the project's code
    blocks: bool = False  # though its section does not, as the matrix can make flaky tests do

    @property
    def effect(self) -> Verdict:
        if self.known:
            return Verdict.PASS
        return Verdict.REGRESSION if self.blocks else self.section.effect


@dataclass(frozen=True)
class Problem(Explanation):
    """Something wrong with whole jobs, or with the run."""

    effect: Verdict
    headline: str
    cells: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    state: State | None = None
    trace: str = ""
    known: str = ""
    lost_tests: int = 0  # they pass on the baseline, and have no result here


@dataclass(frozen=True)
class JobSummary:
    """One job in the grid: how it ended, and its counts."""

    suite: str
    state: State
    effect: Verdict | None  # None: it counts for nothing, or is a baseline that ran
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    categories: dict[Category, int] = field(default_factory=dict)
    log: str = ""
    not_needed: int = 0  # tests that a quick baseline left out
    differences: int = 0  # those that block, for a job may be red though every test passed


@dataclass(frozen=True)
class Row:
    cell: str
    role: str
    squares: tuple[JobSummary, ...]  # one for each suite; triage.json has always named them so
    installed: Installed | None = None
    # Each package whose version is not the baseline's, with both versions.
    differences: dict[str, tuple[str, str]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    """Something that a kind of evidence found to differ from the baseline."""

    name: str  # what `blocking.observations` names
    change: str
    cells: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    blocks: bool = False
    known: str = ""  # the link of the entry that excuses it; it then no longer blocks
    places: tuple[Place, ...] = ()  # in the project's source
    on_builtin_models: bool = False
    is_unproven: bool = False  # it may be noise, so if `blocking` names it the run is only inconclusive
    evidence: str = "observations"  # the name of its kind
    data: dict[str, Any] = field(default_factory=dict)  # JSON that only its kind understands
    explanation: Explanation | None = None  # once there have been experiments on it


@dataclass(frozen=True)
class Unexamined:
    """Tests that say nothing about the bump, for one reason."""

    reason: str
    remedy: str
    count: int
    cells: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # the first few


@dataclass(frozen=True)
class KnownUse:
    entry: Known
    status: Literal["active", "expired", "unused"]
    matches: int


@dataclass(frozen=True)
class PastRun:
    started: str
    verdict: Verdict
    torch: tuple[str, ...] = ()  # the candidates' versions


@dataclass(frozen=True)
class Since:
    """What changed since the previous run."""

    previous: PastRun
    appeared: tuple[str, ...] = ()
    gone: tuple[str, ...] = ()


@dataclass(frozen=True)
class Triage:
    verdict: Verdict
    sentence: str
    suites: tuple[str, ...]
    grid: tuple[Row, ...]
    causes: tuple[Group, ...]
    problems: tuple[Problem, ...]
    tests: tuple[ListedTest, ...]
    observations: tuple[Difference, ...] = ()  # of every kind of evidence
    checks: tuple[str, ...] = ()  # those of `suites` that are checks
    judged: int = 0  # how many tests judged the bump, over all candidates
    judged_on_builtin_models: int = 0
    unexamined: tuple[Unexamined, ...] = ()
    known: tuple[KnownUse, ...] = ()
    notes: tuple[str, ...] = ()
    next_step: str = ""  # what to do about an inconclusive verdict, in pinbump's own words
    started: str = ""
    source: str = "run"  # where the results came from; history is kept apart for each
    profile: str = ""
    partial: bool = False
    complete: bool = False  # every planned job ran, unfiltered
    revision: Revision = field(default_factory=Revision)
    since: Since | None = None
    history: tuple[PastRun, ...] = ()
    evidence: dict[str, Any] = field(default_factory=dict)  # the keys that kinds of evidence add

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> Any:
        """Store the keys of `evidence` at the top of triage.json, and gather them from there."""
        from pydantic_core import core_schema

        def gather(stored: dict[str, Any]) -> dict[str, Any]:
            own = {"format", *cls.__dataclass_fields__}
            return stored | {"evidence": {key: stored[key] for key in stored if key not in own}}

        def spread(triage: Triage, dump: Any) -> Any:
            stored = dump(triage)
            stored.update(stored.pop("evidence", {}))
            return stored

        writer = core_schema.wrap_serializer_function_ser_schema(spread)
        return core_schema.no_info_before_validator_function(gather, handler(source), serialization=writer)

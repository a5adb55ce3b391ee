"""The outcome of triage. triage.json is this, and every other report is drawn from it."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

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


class Category(str, Enum):
    NEW = "new"
    CHANGED = "changed"
    BROKEN_BY_EDIT = "broken_by_edit"  # with --failed: it fails on the baseline, and did not before
    UNCLASSIFIED = "unclassified"
    LOST = "lost"
    ADVISORY = "advisory"  # a check's finding that does not block
    FLAKY = "flaky"
    BROKEN_TRUNK = "broken_trunk"
    FIXED = "fixed"
    DELETED = "deleted"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")

    @property
    def effect(self) -> Verdict:
        if self in (Category.NEW, Category.CHANGED, Category.BROKEN_BY_EDIT):
            return Verdict.REGRESSION
        return Verdict.INCONCLUSIVE if self in (Category.UNCLASSIFIED, Category.LOST) else Verdict.PASS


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
    known: str = ""  # the link of the entry that excuses it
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
    may_explain: int = 0  # for a library that does not link, the failures in its package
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
class Square:
    """One job in the grid."""

    suite: str
    state: State
    effect: Verdict | None  # None: it counts for nothing, or is a baseline that ran
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    categories: dict[Category, int] = field(default_factory=dict)
    log: str = ""
    not_needed: int = 0  # tests that a quick baseline left out


@dataclass(frozen=True)
class Row:
    cell: str
    role: str
    squares: tuple[Square, ...]
    installed: Installed | None = None
    # Each package whose version is not the baseline's, with both versions.
    differences: dict[str, tuple[str, str]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    """An observation that is not what it was on the baseline."""

    name: str
    change: str
    cells: tuple[str, ...]
    tests: tuple[str, ...] = ()
    blocks: bool = False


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
    observations: tuple[Difference, ...] = ()
    checks: tuple[str, ...] = ()  # those of `suites` that are checks
    judged: int = 0  # how many tests judged the bump, over all candidates
    unexamined: tuple[Unexamined, ...] = ()
    known: tuple[KnownUse, ...] = ()
    notes: tuple[str, ...] = ()
    started: str = ""
    profile: str = ""
    partial: bool = False
    complete: bool = False  # every planned job ran, unfiltered
    revision: Revision = field(default_factory=Revision)
    since: Since | None = None
    history: tuple[PastRun, ...] = ()

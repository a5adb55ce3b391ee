"""What happened to one test, whichever runner reported it."""

from dataclasses import dataclass, field
from enum import Enum

# A test records an observation as a property whose name starts with this.
OBSERVATION_PREFIX = "observe:"
OUTPUT_TYPE = "output"  # the type of a failure whose text is merely what the test printed
RUNNER_TYPE = "pinbump"  # of a failure in pinbump's own words, whose message is the whole cause
UNREAD = "unread"  # the classname of a check's result for a file that names torch and cannot be read

Observed = str | int | float | tuple[str, ...]
TestKey = tuple[str, str]


class Outcome(str, Enum):
    PASSED = "passed"
    FLAKY = "flaky"  # failed, then passed on the runner's own rerun
    FAILED = "failed"
    SKIPPED = "skipped"


class FailureKind(str, Enum):
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"  # the process died of a fault of its own
    KILLED = "killed"  # it was ended from outside, often for lack of memory


@dataclass(frozen=True, slots=True)
class Failure:
    """One failure or error, split as JUnit splits it."""

    message: str
    text: str = ""
    type: str = ""
    kind: FailureKind = FailureKind.ERROR
    subtest: str = ""

    @property
    def crash(self) -> bool:
        """Whether the process died. No rerun can excuse that."""
        return self.kind in (FailureKind.CRASH, FailureKind.KILLED)


class Advisory(str, Enum):
    """Why a check's finding does not block, unless `blocking` names this."""

    EXAMPLES = "examples"
    DEPENDENCIES = "dependencies"
    DEPRECATED = "deprecated"
    LIKELY = "likely"
    GUARDED = "guarded"
    DIFFERS = "differs"


@dataclass(frozen=True, slots=True, order=True)
class Place:
    file: str  # from the project's folder, or for an installed package, from site-packages
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class CasePlace:
    """Where a JUnit case stands. It tells apart cases with one classname and name."""

    suite: str = ""
    source: str = ""  # the case's or the suite's `file`
    report: str = ""  # the XML file
    mark: str = ""  # what was added to the classname of such a twin


# Never changed once made. Freezing it would make it five times as slow to create, and there may be millions.
@dataclass(slots=True)
class TestResult:
    """One test of one job. A collection error has no classname, and the dotted module as its name.

    For a check it is one name, header or library.
    """

    __test__ = False

    classname: str
    name: str
    outcome: Outcome
    failures: tuple[Failure, ...] = ()  # for a flaky test, those of its failed attempts
    seconds: float = 0.0
    skip_reason: str = ""
    nodeid: str = ""  # what pytest needs to run it again; empty for other runners
    worker: str = ""
    cold: bool = False  # it paid for heavy imports, so its time says little
    observations: dict[str, Observed] = field(default_factory=dict)
    subtests: dict[str, Outcome] = field(default_factory=dict)  # by label, those that did not fail
    places: tuple[Place, ...] = ()  # where the source uses what a check found fault with
    advisory: Advisory | None = None
    explains: tuple[str, ...] = ()  # a library that does not link may explain failures in these packages
    advice: str = ""  # what to write instead. On a baseline it is torch's own notice of deprecation
    fallback_advice: str = ""  # for when neither side has any
    defaults: dict[str, str] = field(default_factory=dict)  # those that a call of torch relies on
    skipped_itself: bool = False  # as it ran, and not by a mark, so the tests before it may be the reason
    case_place: CasePlace | None = field(default=None, compare=False)

    @property
    def key(self) -> TestKey:
        return (self.classname, self.name)

    @property
    def label(self) -> str:
        return self.nodeid or "::".join(filter(None, self.key))

    @property
    def function(self) -> TestKey:
        """Its key without its parameters."""
        return (self.classname, self.name.partition("[")[0])

    @property
    def passed(self) -> bool:
        return self.outcome in (Outcome.PASSED, Outcome.FLAKY)

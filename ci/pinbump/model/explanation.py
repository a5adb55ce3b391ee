"""Why a test fails on the candidate: the project's line, and torch's change. Stored with a job's result."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Caller:
    """A line outside torch that led to the error."""

    file: str  # from the project's root, or from site-packages
    line: int
    function: str = ""
    source: str = ""
    package: str = ""  # the dependency that the file belongs to; empty for the project's own


class Novelty(str, Enum):
    """How a part of the candidate's torch differs from the baseline's."""

    NEW_STATEMENT = "new_statement"
    NEW_FUNCTION = "new_function"
    CHANGED_FUNCTION = "changed_function"
    CHANGED_VALUE = "changed_value"
    REMOVED = "removed"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


@dataclass(frozen=True)
class Suspect:
    """A change in torch. Unless it is proven, it is a new check that raised the error."""

    file: str
    function: str
    line: int
    change: Novelty
    diff: str = ""
    link: str = ""
    proven: bool = False  # the test passes with the baseline's version of it, and of any other proven one


class Ending(str, Enum):
    """What the experiments on a failure have shown."""

    PROVEN = "proven"
    PACKAGE = "package"  # the test passes with the baseline's version of other packages
    LIBRARY = "library"  # it fails so on the baseline too, when libraries that do not link cannot be loaded
    VERSION = "version"  # it passes when torch gives the baseline's version number
    COMPILED = "compiled"  # no change of torch's Python code explains it
    NOT_REPEATED = "not_repeated"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Experiment:
    ending: Ending
    test: str = ""
    # The packages, the libraries, the changes that could not be put back, or those that proven ones need.
    names: tuple[str, ...] = ()
    tried: int = 0  # where no change explains it, how many were put back
    trials: int = 0
    seconds: float = 0.0
    is_complete: bool = False  # `pinbump explain` has nothing to add


@dataclass(frozen=True)
class Lead:
    """A difference between the two sides that may bear on a failure, though it is not on the traceback."""

    subject: str
    change: str
    in_error: bool = False  # the error itself names it, so it is next to certain


@dataclass(frozen=True)
class TorchBuild:
    version: str
    channel: str = ""
    commit: str = ""
    sha256: str = ""


@dataclass(frozen=True)
class Comparison:
    """The two torches between which a failure is explained, and where they ran."""

    baseline: TorchBuild
    candidate: TorchBuild
    cell: str = ""
    accelerator: str = "cpu"
    platform: str = ""
    link: str = ""  # to the commits between them
    frames: int = 0  # of the traceback, in torch


@dataclass(frozen=True)
class LogLine:
    """Where a CI job's log shows a failure."""

    job: str
    place: str  # the log's file, or the address of the line on the job's page
    line: int = 0  # in the whole log


@dataclass(frozen=True, kw_only=True)
class Explanation:
    # The project's own frame nearest the error. If the project has none, a dependency's.
    origin: Caller | None = None
    callers: tuple[Caller, ...] = ()  # the nearest frames outside torch, one per file
    suspects: tuple[Suspect, ...] = ()  # several are all proven, and are needed together
    comparison: Comparison | None = None
    leads: tuple[Lead, ...] = ()
    logs: tuple[LogLine, ...] = ()
    experiment: Experiment | None = None
    call: str = ""  # the call into torch that raises, or the first that gives another result
    graph_diff: str = ""  # of the first exported graph that differs
    announced: bool = False  # it is a removal that torch warned of, so there is no bug to report
    environment: str = ""  # what torch's collect_env says on the candidate
    script: str = ""  # the failing call, or else a built-in test, as a program that needs no pinbump
    requirements: tuple[str, ...] = ()  # what the script imports, besides torch

    @property
    def proven(self) -> tuple[Suspect, ...]:
        return tuple(each for each in self.suspects if each.proven)

    @property
    def offers_bug_report(self) -> bool:
        return bool(self.comparison) and not self.announced and not self.is_outside_torch

    @property
    def is_outside_torch(self) -> bool:
        ending = self.experiment and self.experiment.ending
        return ending in (Ending.PACKAGE, Ending.LIBRARY, Ending.VERSION)

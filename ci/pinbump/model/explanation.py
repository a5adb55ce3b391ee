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
    """How a frame of the candidate's torch differs from the baseline's."""

    NEW_STATEMENT = "new_statement"
    NEW_FUNCTION = "new_function"
    CHANGED_FUNCTION = "changed_function"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


@dataclass(frozen=True)
class Suspect:
    """A frame of the traceback, in code that torch changed."""

    file: str
    function: str
    line: int
    change: Novelty
    diff: str = ""
    link: str = ""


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
    """The two torches between which a traceback was compared, and where they ran."""

    baseline: TorchBuild
    candidate: TorchBuild
    cell: str = ""
    accelerator: str = "cpu"
    platform: str = ""
    link: str = ""  # to the commits between them
    frames: int = 0  # of the traceback, in torch
    uncompared: int = 0  # of those, how many could not be read on both sides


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
    suspects: tuple[Suspect, ...] = ()  # the likeliest first
    comparison: Comparison | None = None
    leads: tuple[Lead, ...] = ()
    logs: tuple[LogLine, ...] = ()
    script: str = ""  # a built-in test, as a program that needs no pinbump
    requirements: tuple[str, ...] = ()  # what the script imports, besides torch

    @property
    def names_new_code(self) -> bool:
        """The error passed through code that the baseline lacks, so it is a break of its own and no echo."""
        return bool(self.suspects) and self.suspects[0].change is not Novelty.CHANGED_FUNCTION

"""What a matrix says, as frozen values."""

import re
from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from pinbump.model.cells import Cell
from pinbump.model.outcomes import Advisory
from pinbump.model.runners import RUNNERS, Runner

BUILTIN_SUITES = ("export", "aoti", "tosa")
CHECKS = ("api", "abi")
COMPANIONS_JOB = "companions"


@dataclass(frozen=True)
class InstallStep:
    """One line of `install`."""

    requirements: tuple[str, ...] = ()  # as lines of a requirements file
    no_deps: bool = False
    isolated: bool = True
    config_settings: tuple[str, ...] = ()
    overrules: bool = False  # it is a pin's own, and wins over what the project declares or locks


@dataclass(frozen=True)
class Locked:
    """The project's own lock, and the part of it to install."""

    file: str = ""
    groups: tuple[str, ...] | None = None  # None: those that the lock's own tool installs
    extras: tuple[str, ...] = ()
    declined: bool = False  # `locked: false`


@dataclass(frozen=True)
class SetupStep:
    """One command of `setup`."""

    command: tuple[str, ...]
    timeout: float = 3 * 3600


@dataclass(frozen=True)
class Suite:
    name: str
    kind: str  # its row in RUNNERS
    arguments: tuple[str, ...] = ()  # for a check, which of CHECKS it is
    junit: str = ""
    timeout: float = 600  # for one test; a command is one test
    job_timeout: float = 6 * 3600
    workers: int | None = 1  # None: as many as the machine suits
    env: dict[str, str] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()  # globs of what a check passes over
    exclusive: bool = field(default=False, repr=False)  # no other job runs meanwhile
    # Where GitHub runs it, which changes no result.
    shards: int = field(default=1, repr=False)
    runner: tuple[str, ...] = field(default=(), repr=False)

    @property
    def run_by(self) -> Runner:
        return RUNNERS[self.kind]

    @property
    def is_one_test(self) -> bool:
        """Whether it is a program of the project's that gives only its exit status and its output."""
        return self.run_by.is_users and not self.run_by.selects_tests and not self.junit


COMPANIONS_SUITE = Suite(COMPANIONS_JOB, "imports")


@dataclass(frozen=True)
class Known:
    """An accepted failure or outage. It covers what matches all of its patterns."""

    link: str = ""
    expires: date | None = None
    test: str = ""
    cause: str = ""
    cell: str = ""
    reason: str = ""

    @property
    def label(self) -> str:
        """What a report shows beside all that the entry covers."""
        return self.link or self.reason

    def has_expired(self, today: date) -> bool:
        return self.expires is not None and self.expires < today


@dataclass(frozen=True)
class Policy:
    """What blocks a bump, beyond new failures, and what is excused."""

    known: tuple[Known, ...] = ()
    flaky_blocks: bool = False
    blocking_observations: tuple[str, ...] = ()
    blocking_advisories: tuple[Advisory, ...] = ()


@dataclass(frozen=True)
class RerunBudget:
    """How far the repeats of one job's failures may go."""

    attempts: int = 80  # of one test on one side, the first included
    time: float = 600


@dataclass(frozen=True)
class Indexes:
    pytorch: str = "https://download.pytorch.org/whl"
    pypi: str = ""  # the user's mirror, or else PyPI
    timeout: float = 20


@dataclass(frozen=True)
class PinPattern:
    regex: re.Pattern[str]  # its group `version`, or else its first, is the pin
    package: str = "torch"
    files: tuple[str, ...] = ("*",)


@dataclass(frozen=True)
class PinSettings:
    patterns: tuple[PinPattern, ...] = ()
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Container:
    image: str
    options: str = ""  # for `docker create`


@dataclass(frozen=True)
class Matrix:
    path: Path
    profile: str
    cells: tuple[Cell, ...]  # each baseline stands before its candidates
    cell_env: dict[str, dict[str, str]]  # apart from Cell, which is stored: values may be secret
    locked: Locked
    install: tuple[InstallStep, ...]
    suites: tuple[Suite, ...]
    checks: tuple[Suite, ...]
    indexes: Indexes
    policy: Policy
    reruns: int
    rerun_budget: RerunBudget
    tier: str
    checkout: str
    models: tuple[str, ...]
    shims: tuple[str, ...]
    installs_executorch: bool
    pins: PinSettings
    sync: tuple[tuple[str, ...], ...]
    after_bump: tuple[tuple[str, ...], ...]
    runners: tuple[tuple[str, tuple[str, ...]], ...]  # a pattern, and the labels of its runner
    containers: tuple[tuple[str, Container], ...]
    setup: tuple[SetupStep, ...] = ()
    compare: bool = True
    share: tuple[str, ...] = ()

    @property
    def project(self) -> Path:
        return self.path.parent

    @property
    def builtin_suites(self) -> list[str]:
        return [suite.name for suite in self.suites if suite.kind == "builtin"]

    def cell(self, cell_id: str) -> Cell:
        return next(cell for cell in self.cells if cell.id == cell_id)

    def runner_of(self, cell: Cell) -> tuple[str, ...]:
        for pattern, labels in self.runners:
            if _covers(pattern, cell):
                return labels
        return ()

    def container_of(self, cell: Cell) -> Container | None:
        for pattern, container in self.containers:
            if _covers(pattern, cell):
                return container
        return None


def _covers(pattern: str, cell: Cell) -> bool:
    return any(fnmatchcase(name, pattern) for name in (cell.id, cell.accelerator, cell.os))

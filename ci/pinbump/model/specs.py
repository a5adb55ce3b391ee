"""What was asked for, what a cell is built from and what a job runs, with the one fingerprint of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump import __version__
from pinbump.model.cells import Cell
from pinbump.model.settings import InstallStep, Locked, SetupStep, Suite
from pinbump.util.storage import short_hash

_LOGS = (".txt", ".out", ".log")


def fingerprint(*values: object) -> str:
    """Decides reuse, resuming and what a bisection remembers.

    It covers every field of a spec, so a new field needs no further step. `repr=False` leaves one out.
    """
    return short_hash(repr((__version__, values)))


@dataclass(frozen=True)
class Request:
    """What the user asked for, as the command line has it."""

    matrix: Path = Path("matrix.yaml")
    profile: str = ""
    cells: Sequence[str] = ()
    suites: Sequence[str] = ()
    keyword: str = ""
    require_all: bool = False
    from_run: Path | None = None
    base: str = ""
    only_pin: bool = False
    shard: tuple[int, int] | None = None
    balance_by: Sequence[Path] = ()  # earlier runs, whose durations even out the shards
    fresh: bool = False
    quick: bool = False
    repeat: int = 0
    fail_fast: bool = False
    version: str = ""  # the one candidate
    baseline: str = ""
    command: tuple[str, ...] = ()  # the one suite, with its secrets masked
    matrix_text: str = ""  # where there is no file, what `init` would write
    notes: Sequence[str] = ()  # for the report, on the choices in that text
    lacks_pin: bool = False  # that project has no pin for `bump` to move

    @property
    def has_no_matrix(self) -> bool:
        return self.matrix == Request.matrix and not self.matrix.exists()


@dataclass(frozen=True)
class Snapshot:
    """The size and time of each file of the project's code."""

    files: dict[str, list[int]] = field(default_factory=dict)  # by their paths from the project's folder

    def first_change(self, now: "Snapshot") -> str:
        """A file that was changed, removed or added. One with an empty stamp may change."""
        changed = [name for name, stamp in self.files.items() if stamp and now.files.get(name) != stamp]
        added = now.files.keys() - self.files.keys()
        # The shell makes the file for this command's own output just before it starts.
        changed += [name for name in added if now.files[name][0] or not name.endswith(_LOGS)]
        return min(changed, default="")

    def after_run(self, now: "Snapshot", *, is_shared: bool) -> "Snapshot":
        """Let the run's own output go on changing.

        In a shared checkout that is whatever changed, but for code. Otherwise it is only a log of the run.
        """
        files = dict(self.files)
        for name in now.files.keys() | self.files.keys() if is_shared else self.files:
            is_output = not name.endswith(".py") if is_shared else name.endswith(_LOGS)
            if is_output and now.files.get(name) != files.get(name):
                files[name] = []
            elif is_shared and name in now.files:
                files[name] = now.files[name]
        return Snapshot(files)


@dataclass(frozen=True)
class CellSpec:
    """All that goes into a cell's environment. It is never stored, since `env` may hold secrets."""

    cell: Cell
    project: Path  # the folder that its code comes from
    env: dict[str, str] = field(default_factory=dict)
    install: tuple[InstallStep, ...] = ()
    needs: tuple[str, ...] = ()  # the packages that its suites need
    checkout: str = "auto"
    setup: tuple[SetupStep, ...] = ()
    locked: Locked = field(default_factory=Locked)
    share: tuple[str, ...] = ()
    # What a bump's files resolve to with no override. The lock keeps these wherever they fit.
    versions: dict[str, str] = field(default_factory=dict, repr=False)
    builds_afresh: bool = field(default=False, repr=False)  # --fresh
    # The user's own checkout, where `project` is a copy of it with a bump's edits or an earlier commit.
    guarded: tuple[Path, ...] = field(default=(), repr=False)


_NOT_STORED = {"exclude": True}


@dataclass(frozen=True)
class Shard:
    """Part `index`, from 1, of a suite that is split into `total` parts."""

    index: int
    total: int
    # Seconds by node id, to balance the parts. Every part must be given the same.
    durations: dict[str, float] = field(default_factory=dict, compare=False, metadata=_NOT_STORED)

    def __str__(self) -> str:
        return f"{self.index}/{self.total}"


@dataclass(frozen=True)
class Selection:
    """Which tests of a suite a job runs. By default, all."""

    keyword: str = ""  # an expression for pytest's -k
    nodeids: tuple[str, ...] | None = None  # only these, in this order and in one process
    collects_all: bool = False  # with `nodeids`, import the other test files too, as a whole job does
    unless: tuple[str, ...] = ()  # node ids that are collected and not run
    # Node ids that a built-in suite runs before the others.
    first: tuple[str, ...] = field(default=(), repr=False, compare=False, metadata=_NOT_STORED)
    shard: Shard | None = None

    @property
    def is_whole(self) -> bool:
        return self == Selection()


@dataclass(frozen=True)
class BuiltinSettings:
    """What the matrix tells the built-in suites."""

    tier: str = "default"
    models: tuple[str, ...] = ()
    shims: tuple[str, ...] = ()
    executorch: bool = False


@dataclass(frozen=True)
class JobSpec:
    """One selection of one suite, in one cell, on one state of the code."""

    cell: CellSpec
    suite: Suite
    selection: Selection = Selection()
    code: Snapshot = field(default_factory=Snapshot)
    builtin: BuiltinSettings = BuiltinSettings()
    change: Path | None = None  # with --base, the code whose uses a baseline's check must answer for too
    variables: dict[str, str] = field(default_factory=dict)  # on top of the suite's own
    plugins: tuple[str, ...] = ()  # modules of incell/ that pytest loads
    packages: tuple[str, ...] = ()  # exact requirements, which this job gets in place of the cell's
    records_calls: bool = False  # into torch, to be replayed on the candidates. A rerun never does
    seed: int = 0  # for a suite that is one test. Each rerun of a failure has another, alike on both sides
    cores: int = field(default=1, repr=False)  # its share of the machine, for `workers: auto`
    is_rerun: bool = field(default=False, repr=False)
    is_trial: bool = field(default=False, repr=False)  # a rerun that is an experiment on a failure's cause

    def rerun_of(self, nodeids: tuple[str, ...] | None, *, in_context: bool = False) -> "JobSpec":
        """With no node ids, the whole job again."""
        if nodeids is None:
            return replace(self, is_rerun=True)
        # Another file's import can be what makes a test fail.
        collects_all = in_context and (self.selection.nodeids is None or self.selection.collects_all)
        return replace(
            self, selection=Selection(self.selection.keyword, nodeids, collects_all), is_rerun=True
        )

    def without_code(self) -> "JobSpec":
        """For those who compare the code file by file, with `Snapshot.first_change`."""
        return replace(self, code=Snapshot())

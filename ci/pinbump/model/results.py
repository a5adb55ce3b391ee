"""What a run plans and what each cell reports back. These values are stored as JSON."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar

from pinbump.model import migrations
from pinbump.model.cells import Cell, check_name
from pinbump.model.explanation import Explanation
from pinbump.model.outcomes import RUNNER_TYPE, Failure, FailureKind, TestKey, TestResult
from pinbump.model.settings import Policy
from pinbump.model.specs import Selection
from pinbump.util import secrets
from pinbump.util.crashes import Crash

RUN_FILE, RESULT_FILE = "run.json", "result.json"
NO_LIBRARY = "found no library that links to torch, and no C++ that includes its headers"
IN_COPIES = "Tests ran in a copy of the checkout for each cell, which was put back after every job"  # a note

Record = Any  # one small JSON value that a kind of evidence keeps of a job


@dataclass(frozen=True)
class RetriedTest:
    """A test that did not pass."""

    classname: str
    name: str
    nodeid: str = ""
    headline: str = ""  # of its cause
    cause: str = ""  # the id of that cause
    blocked: bool = False  # it stood in the way of a pass
    # Digests of the causes for which the baseline failed. None if its result says nothing of an edit.
    baseline_causes: tuple[str, ...] | None = None
    repeat: int = 1  # how many attempts it takes to tell that an intermittent failure is gone
    was_lost: bool = False  # it did not run, so a skip is nothing new
    may_need_others: bool = False  # it has not been seen to fail without the tests that run before it
    subtests: tuple[str, ...] = ()  # the labels of those that failed

    @property
    def key(self) -> TestKey:
        return (self.classname, self.name)


@dataclass(frozen=True)
class RetriedJob:
    """What is still to be put right in one job of a candidate."""

    cell: str
    suite: str
    tests: tuple[RetriedTest, ...] = ()
    nodeids: tuple[str, ...] | None = None  # what to run. None if it takes the whole suite to show the fault
    went_wrong: bool = False  # the job as a whole, as when it crashed
    keyword: str = ""  # the -k of the first run
    others_judged: bool = False  # some test passed in this job of the first run
    # Every test that failed on the baseline before any edit. None if the baseline did not get through.
    failed_on_baseline: tuple[TestKey, ...] | None = None


class State(str, Enum):
    """How a job ended. `completed` says that its tests ran, not that they passed."""

    COMPLETED = "completed"
    DESELECTED = "deselected"
    NOT_RUN_HERE = "not_run_here"
    PENDING = "pending"
    AWAITING_APPROVAL = "awaiting_approval"
    CANCELLED = "cancelled"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    UNAVAILABLE = "unavailable"
    SETUP_FAILED = "setup_failed"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    STOPPED_EARLY = "stopped_early"  # a command, at a failure

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


LEFT_OUT = (State.DESELECTED, State.NOT_RUN_HERE)


@dataclass(frozen=True)
class Fault:
    """Why a job did not complete, or its cell could not be set up."""

    failure: Failure
    # True for the project's own build, import or crash; False for the network, the disk or the machine.
    in_project: bool = False

    @classmethod
    def said(cls, message: str, text: str = "", *, in_project: bool = False) -> "Fault":
        return cls(own_failure(secrets.mask_document(message), secrets.mask_document(text)), in_project)


class SetupFailed(Exception):
    """A cell cannot be locked, built or used any further."""

    def __init__(self, message: str, text: str = "", *, in_project: bool = False) -> None:
        super().__init__(message)
        self.fault = Fault.said(message, text, in_project=in_project)


def own_failure(message: str, text: str = "", kind: FailureKind = FailureKind.ERROR) -> Failure:
    """A failure in pinbump's words. Its cause is its message; the text is only context."""
    return Failure(message, text, RUNNER_TYPE, kind)


@dataclass(frozen=True)
class Rerun:
    """Tests of a candidate's job, run again in a fresh process to confirm what they showed."""

    on_baseline: bool
    in_context: bool  # after the tests that ran before them, and not on their own
    tests: tuple[TestResult, ...] = ()
    # Only of a whole job that completed:
    seconds: float = 0.0
    evidence: dict[str, tuple[Record, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class JobResult:
    suite: str
    state: State
    tests: tuple[TestResult, ...] = ()  # in the order in which they ran
    fault: Fault | None = None
    reruns: tuple[Rerun, ...] = ()
    evidence: dict[str, tuple[Record, ...]] = field(default_factory=dict)  # by the name of its kind
    deleted: tuple[tuple[str, str], ...] = ()  # tests that the change removed, or added a skip to
    attempts_allowed: int | None = None  # for each test, by the matrix's budget for reruns
    varying: tuple[TestKey, ...] = ()  # functions whose cases or subtests have other names in each process
    seconds: float = 0.0
    # All that a suite of one test printed, until the evidence has been read.
    printed: str = field(default="", repr=False, compare=False, metadata={"exclude": True})
    exit_status: int = 0  # of a command that writes JUnit
    junit_files: int = 0
    reused_from: str = ""  # when it really ran, if that was in an earlier run
    unconfirmed: bool = False  # a candidate's job, until its reruns and the check of a reused baseline
    crowded: bool = False  # another cell's tests ran meanwhile, and may have taken a port or the memory
    proves_nothing: str = ""  # why its passing tests do not count, where the runner can tell
    not_run: tuple[TestKey, ...] = ()  # collected, and left out by the selection's `unless`
    split: str = ""  # of a shard: a digest of which shard has each of the suite's tests
    selection: Selection = field(default_factory=Selection)
    notes: tuple[str, ...] = ()  # for the report; they do not change the verdict
    explanations: dict[str, Explanation] = field(default_factory=dict)  # by the digest of a failure

    def __post_init__(self) -> None:
        check_name(self.suite)


def joined_evidence(jobs: Iterable[JobResult]) -> dict[str, tuple[Record, ...]]:
    """The records of several parts of one job, each once."""
    joined: dict[str, dict[str, Record]] = {}
    for job in jobs:
        for kind, records in job.evidence.items():
            joined.setdefault(kind, {}).update((repr(record), record) for record in records)
    return {kind: tuple(records.values()) for kind, records in joined.items()}


@dataclass(frozen=True)
class Revision:
    commit: str = ""
    uncommitted: str = ""  # a digest of the edits and untracked source files, if there are any
    merge_base: str = ""
    synced: str = ""  # a digest of what a bump's `sync` commands changed for its candidates


@dataclass(frozen=True)
class Run:
    """Everything that a report needs to know beyond the results."""

    MIGRATIONS: ClassVar = (migrations.run_from_format_1,)

    started: str
    cells: tuple[Cell, ...]
    suites: tuple[str, ...]
    deselected_cells: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()  # as they were typed, for the report
    narrowed: bool = False  # a filter left out some tests of the suites that ran
    shard: str = ""  # such as 2/4, in a run that is one part of several
    require_all: bool = False
    quick: bool = False  # the baselines ran only what the candidates did not pass
    policy: Policy = field(default_factory=Policy)
    revision: Revision = field(default_factory=Revision)
    matrix_file: str = "matrix.yaml"
    matrix_text: str = ""  # what stood in for that file, if there was none
    profile: str = ""
    notes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()  # those of `suites` that are checks
    retried: tuple[RetriedJob, ...] = ()  # with --failed, what had not passed
    builtin: tuple[str, ...] = ()  # those of `suites` that are pinbump's own
    command: tuple[str, ...] = ()  # what ran in place of the matrix's suites, with its secrets masked
    lacks_tests: bool = False  # tests were asked for, and the project has none

    def __post_init__(self) -> None:
        baselines = {cell.id for cell in self.cells if cell.role == "baseline"}
        if any(cell.role == "candidate" and cell.baseline not in baselines for cell in self.cells):
            raise ValueError("a candidate's baseline is not among the cells")
        for suite in self.suites:
            check_name(suite)

    @property
    def source(self) -> str:
        """Runs share a history only if they have this in common."""
        return " ".join(("run", *self.command))


@dataclass(frozen=True)
class Installed:
    """What the probe found in a ready environment."""

    torch: str
    torch_sha256: str
    torch_commit: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    overridden: tuple[str, ...] = ()
    reused: bool = False


@dataclass(frozen=True)
class CellResult:
    """One self-contained file: any set of these can be merged into a report."""

    MIGRATIONS: ClassVar = (migrations.result_from_format_1, migrations.result_from_format_2)

    cell: Cell
    run: Run
    jobs: tuple[JobResult, ...]
    installed: Installed | None = None
    updated: str = ""
    seconds: dict[str, float] = field(default_factory=dict)  # by stage

    def job(self, suite: str) -> JobResult | None:
        return next((job for job in self.jobs if job.suite == suite), None)


@dataclass(frozen=True, eq=False)
class Pair:
    """A candidate's job, and the only job that can excuse its failures."""

    job: str
    cell: str
    candidate: JobResult
    baseline: JobResult
    torch: str = ""
    baseline_torch: str = ""
    traits: dict[str, str] = field(default_factory=dict)  # what can set this cell apart from others
    is_check: bool = False
    is_builtin: bool = False
    retried: RetriedJob | None = None  # with --failed, what had not passed in this job

    def is_on_builtin_models(self, test: TestResult) -> bool:
        return self.is_builtin and not is_on_users_model(test.name)


def is_on_users_model(test: str) -> bool:
    """A built-in suite also runs the project's `models`, whose tests are named for that."""
    return bool(re.search(r"[\[-]user_|test_model_file_loads", test))


def crash_failure(crash: Crash, text: str, detail: str = "") -> Failure:
    kind = FailureKind.KILLED if crash.from_outside else FailureKind.CRASH
    return own_failure(f"{crash}{detail}", text, kind)

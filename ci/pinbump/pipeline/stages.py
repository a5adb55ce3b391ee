"""The stages that one cell goes through. A run, a bisection, `repro` and the GitHub steps all use these.

A stage that fails puts the reason into the cell's result and returns None. No other cell is affected.
"""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.jobs.imports_job import companions_of
from pinbump.jobs.pytest_job import Interrupted
from pinbump.jobs.spelling import without_spaces
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, Fault, JobResult, SetupFailed, State
from pinbump.model.runners import RUNNERS
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import JobSpec, Snapshot
from pinbump.pipeline.earlier_runs import LastRun
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.local_machine import LocalMachine, known_folders
from pinbump.pipeline.machine import Machine
from pinbump.pipeline.scope import Scope
from pinbump.pipeline.shards import is_for_another_shard
from pinbump.project.snapshot import ProjectFiles
from pinbump.report.progress import Progress
from pinbump.util import outputs
from pinbump.util.tasks import Crowd
from pinbump.wheels.resolve import Plan, Resolved

_PASSED_OVER_NOTES = 10


@dataclass(frozen=True)
class RunContext:
    """What the stages of one run share."""

    scope: Scope
    folder: RunFolder
    machine: Machine
    progress: Progress
    ledger: Ledger
    last_run: LastRun = field(default_factory=LastRun)
    crowd: Crowd = field(default_factory=Crowd)
    _code: dict[Path, Snapshot] = field(default_factory=dict)
    _cores: dict[str, int] = field(default_factory=dict)

    @classmethod
    def open(cls, scope: Scope, out: Path | None, kind: type[LocalMachine] = LocalMachine) -> "RunContext":
        """Raises InputError, before it writes anything, if the run could harm a file of the user's."""
        if out:
            outputs.refuse_to_replace(out, outputs.RUN_FILES)
        files = ProjectFiles(scope.matrix, out)
        for matrix in {scope.matrix_of(cell).project: scope.matrix_of(cell) for cell in scope.cells}.values():
            files.take(matrix)
        folder = RunFolder.at(out, ()) if out else RunFolder.fresh(scope.matrix.project)
        progress = Progress()
        machine = kind(scope.matrix, folder, progress, files)
        return cls(scope, folder, machine, progress, Ledger(scope.run, folder, progress))

    def code(self, cell: Cell) -> Snapshot:
        """The cell's code as it was when first asked for. It is read once a run."""
        matrix = self.scope.matrix_of(cell)
        if matrix.project not in self._code:
            self._code[matrix.project] = self.machine.read_code(matrix)
        return self._code[matrix.project]

    def job(self, cell: Cell, suite: str) -> JobSpec | None:
        job = self.scope.job(cell, suite)
        if not job:
            return None
        cores = self.cores(cell)
        if job.suite.kind == "builtin":
            # These run side by side. That beats xdist, where every worker pays for the imports.
            cores = max(1, cores // self.scope.builtin_jobs_at_once(cell))
        return replace(job, code=self.code(cell), cores=cores)

    def cores(self, cell: Cell) -> int:
        """As when first asked for, so that every attempt has the same. The free memory goes up and down."""
        return self._cores.setdefault(cell.accelerator, self.machine.cores(cell))

    @contextlib.contextmanager
    def guarded(self, cell: Cell) -> Iterator[None]:
        """Whatever goes wrong in this block ends the cell, and no more."""
        try:
            yield
        except SetupFailed as failed:
            job = JobResult("setup", State.SETUP_FAILED, fault=failed.fault)
            fault = without_spaces(job, known_folders(self.scope.spec(cell))).fault
            self.ledger.end(cell.id, State.SETUP_FAILED, fault or failed.fault)
        except OSError as error:
            self.ledger.end(cell.id, State.SETUP_FAILED, Fault.said(str(error)))
        except Exception as error:
            why = f"pinbump failed: {error!r}"
            self.progress.say(f"{cell.id}: {why}")
            self.ledger.end(cell.id, State.CRASHED, Fault.said(why, traceback.format_exc()))
        finally:
            self.progress.finished(cell.id)


def planned_result(scope: Scope, cell: Cell) -> CellResult:
    """A cell's result before anything has run."""
    jobs = []
    for suite in scope.run.suites:
        jobs.append(JobResult(suite, State.PENDING if suite in scope.selections else State.DESELECTED))
    return CellResult(cell, scope.run, tuple(jobs))


def check_cell(context: RunContext, cell: Cell) -> None:
    """End a cell that this machine cannot run, before any other cell downloads."""
    if lacking := context.machine.lacking(cell):
        context.ledger.end(cell.id, State.NOT_RUN_HERE, Fault.said(lacking))
    elif context.ledger.pending(cell.id):
        with context.guarded(cell):
            context.machine.check_python(context.scope.spec(cell))


def resolve_wheels(context: RunContext, cells: Sequence[Cell]) -> Plan:
    """Choose each cell's wheels, unless --from has settled that. What was learnt joins the run's notes."""
    if context.scope.locks:
        return Plan()
    context.progress.say("Resolving wheels")
    plan = context.machine.resolve(context.scope.matrix, {cell.id for cell in cells})
    notes = [*plan.warnings, *map(str, plan.passed_over[:_PASSED_OVER_NOTES])]
    unlisted = len(plan.passed_over) - _PASSED_OVER_NOTES
    if unlisted > 0:
        notes.append(f"{unlisted} more versions were passed over; `pinbump plan` lists them")
    for cell in cells:
        answer = plan.cells[cell.id]
        if context.machine.lacking(cell) and not isinstance(answer, Resolved):
            notes.append(f"{cell.id} would be unavailable on any machine: {answer}")
    for note in notes:
        context.progress.say(note)
    context.ledger.add_notes(*notes)
    return plan


def lock_cell(context: RunContext, cell: Cell, plan: Plan, baseline: Lock | None) -> Lock | None:
    """Lock every package around the cell's wheels, keeping the baseline's versions where they fit."""
    spec = context.scope.spec(cell)
    lock = context.scope.locks.get(cell.id)
    wheels = plan.cells.get(cell.id, "the run that --from names has no lock for this cell")
    with context.guarded(cell):
        if not lock and isinstance(wheels, Resolved):
            with context.ledger.timed(cell.id, "resolve"):
                lock = context.machine.lock(spec, wheels.wheels, baseline)
        if not lock:
            context.ledger.end(cell.id, State.UNAVAILABLE, Fault.said(str(wheels)))
            return None
        context.folder.write_lock(cell.id, lock, spec.project)
        for remark in lock.remarks:
            if remark not in context.ledger.run.notes:
                context.progress.say(remark)
        context.ledger.add_notes(*lock.remarks)
        return lock
    return None


def build_cell(context: RunContext, cell: Cell, lock: Lock | None) -> Environment | None:
    if not lock:
        return None
    ledger = context.ledger
    with context.guarded(cell):
        with ledger.timed(cell.id, "install"):
            environment = context.machine.build(context.scope.spec(cell), lock)
        ledger.set_installed(cell.id, environment.installed)
        # Only the lock shows whether there is a companion to import.
        is_selected = COMPANIONS_JOB in context.scope.selections
        if is_selected and companions_of(environment) and not ledger.job(cell.id, COMPANIONS_JOB):
            ledger.record(cell.id, JobResult(COMPANIONS_JOB, State.PENDING))
        return environment
    return None


def run_job(context: RunContext, job: JobSpec, environment: Environment) -> JobResult | None:
    """Run a job and record its result. A candidate's stays unconfirmed until its reruns are through."""
    cell = job.cell.cell
    if is_for_another_shard(job):
        left_out = JobResult(job.suite.name, State.DESELECTED, selection=job.selection)
        context.ledger.record(cell.id, left_out)
        return left_out
    with context.guarded(cell):
        try:
            with context.ledger.timed(cell.id, job.suite.name), context.crowd.joined(job.suite.kind) as met:
                result = context.machine.run(job, environment)
        except Interrupted as interrupted:
            context.ledger.record(cell.id, replace(interrupted.job, selection=job.selection))
            raise
        crowded = job.suite.run_by.is_users and any(RUNNERS[kind].runs_tests for kind in met)
        result = replace(
            result, selection=job.selection, unconfirmed=cell.role == "candidate", crowded=crowded
        )
        context.ledger.finish(cell.id, result)
        return result
    return None

"""Locking and building cells, and running jobs in them. Every command that runs a job does so here.

A step that fails ends the jobs that its cell has yet to run, with the reason. No other cell is affected.
"""

import contextlib
import threading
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
from pinbump.model.results import Fault, JobResult, SetupFailed, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import JobSpec, Snapshot
from pinbump.pipeline.earlier_runs import LastRun
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.machine import LocalMachine, Machine, known_folders
from pinbump.pipeline.scope import Scope
from pinbump.pipeline.shards import is_for_another_shard
from pinbump.project.snapshot import ProjectFiles
from pinbump.report.progress import Progress
from pinbump.util import outputs
from pinbump.util.tasks import Overlaps
from pinbump.wheels.resolve import Plan, Resolved

_PASSED_OVER_NOTES = 10


@dataclass
class _CellState:
    lock: Lock | None = None
    environment: Environment | None = None
    ending: tuple[State, Fault] | None = None  # why nothing more can run in it
    building: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Lab:
    scope: Scope
    folder: RunFolder
    machine: Machine
    progress: Progress
    ledger: Ledger
    last_run: LastRun = field(default_factory=LastRun)
    _overlaps: Overlaps = field(default_factory=Overlaps)
    _cells: dict[str, _CellState] = field(default_factory=dict)
    _code: dict[Path, Snapshot] = field(default_factory=dict)
    _cores: dict[str, int] = field(default_factory=dict)

    @classmethod
    def open(cls, scope: Scope, out: Path | None, kind: type[LocalMachine] = LocalMachine) -> "Lab":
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

    def for_scope(self, scope: Scope) -> "Lab":
        """For other cells of the same project. None of them has been locked or built."""
        return replace(self, scope=scope, ledger=Ledger(scope.run, self.folder, self.progress), _cells={})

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

    def check_machine(self, cell: Cell) -> None:
        """End a cell that this machine cannot run, before any other cell downloads."""
        if lacking := self.machine.lacking(cell):
            self.end(cell, State.NOT_RUN_HERE, Fault.said(lacking))
        elif self.ledger.pending(cell.id):
            with self.guarded(cell):
                self.machine.check_python(self.scope.spec(cell))

    def resolve(self, cells: Sequence[Cell]) -> Plan:
        """Choose each cell's wheels, unless --from has settled that. What was learnt joins the notes."""
        if self.scope.locks:
            return Plan()
        self.progress.say("Resolving wheels")
        plan = self.machine.resolve(self.scope.matrix, {cell.id for cell in cells})
        notes = [*plan.warnings, *map(str, plan.passed_over[:_PASSED_OVER_NOTES])]
        unlisted = len(plan.passed_over) - _PASSED_OVER_NOTES
        if unlisted > 0:
            notes.append(f"{unlisted} more versions were passed over; `pinbump plan` lists them")
        for cell in cells:
            answer = plan.cells[cell.id]
            if self.machine.lacking(cell) and not isinstance(answer, Resolved):
                notes.append(f"{cell.id} would be unavailable on any machine: {answer}")
        self.ledger.add_notes(*notes)
        return plan

    def lock(self, cell: Cell, plan: Plan, baseline: Lock | None) -> Lock | None:
        """Lock every package around the cell's wheels, keeping the baseline's versions where they fit."""
        spec = self.scope.spec(cell)
        lock = self.scope.locks.get(cell.id)
        wheels = plan.cells.get(cell.id, "the run that --from names has no lock for this cell")
        with self.guarded(cell):
            if not lock and isinstance(wheels, Resolved):
                with self.ledger.timed(cell.id, "resolve"):
                    lock = self.machine.lock(spec, wheels.wheels, baseline)
            if not lock:
                self.end(cell, State.UNAVAILABLE, Fault.said(str(wheels)))
                return None
            self.folder.write_lock(cell.id, lock, spec.project)
            self.ledger.add_notes(*lock.remarks)
            self._state(cell).lock = lock
        return self._state(cell).lock

    def environment(self, cell: Cell) -> Environment | None:
        """Built when it is first asked for, from the cell's lock. None if it cannot be used."""
        state = self._state(cell)
        with state.building, self.guarded(cell):
            if not state.environment and not state.ending:
                state.environment = self._build(cell, state.lock or self.folder.read_lock(cell.id))
        if state.ending:
            self.ledger.end(cell.id, *state.ending)  # any job that was planned since
            return None
        return state.environment

    def _build(self, cell: Cell, lock: Lock | None) -> Environment:
        if not lock:
            raise SetupFailed("the run's folder has no lock for this cell")
        with self.ledger.timed(cell.id, "install"):
            environment = self.machine.build(self.scope.spec(cell), lock)
        # Only the lock shows whether there is a companion to import.
        has_companions = COMPANIONS_JOB in self.scope.selections and bool(companions_of(environment))
        self.ledger.set_installed(cell.id, environment.installed, [COMPANIONS_JOB] if has_companions else [])
        return environment

    def run(self, job: JobSpec) -> JobResult:
        """One attempt at a job, with the conditions that it met. It is not recorded."""
        cell, runner = job.cell.cell, job.suite.run_by
        if is_for_another_shard(job):
            return JobResult(job.suite.name, State.DESELECTED, selection=job.selection)
        if environment := self.environment(cell):
            with self.guarded(cell), self._overlaps.during(runner.runs_tests) as others_run_tests:
                result = self.machine.run(job, environment)
                crowded = runner.is_users and True in others_run_tests
                return replace(result, selection=job.selection, crowded=crowded)
        state, fault = self._state(cell).ending or (State.SETUP_FAILED, None)
        return JobResult(job.suite.name, state, fault=fault)

    def run_and_record(self, job: JobSpec) -> JobResult:
        """The attempt becomes the job's result. A candidate's stays unconfirmed until its reruns are done."""
        cell = job.cell.cell
        try:
            with self.ledger.timed(cell.id, job.suite.name):
                result = self.run(job)
        except Interrupted as interrupted:
            self.ledger.record(cell.id, replace(interrupted.job, selection=job.selection))
            raise
        if self._state(cell).ending or is_for_another_shard(job):
            self.ledger.record(cell.id, result)
        else:
            result = replace(result, unconfirmed=cell.role == "candidate")
            self.ledger.finish(cell.id, result)
        return result

    def end(self, cell: Cell, state: State, fault: Fault) -> None:
        self._state(cell).ending = (state, fault)
        self.ledger.end(cell.id, state, fault)

    @contextlib.contextmanager
    def guarded(self, cell: Cell) -> Iterator[None]:
        """Whatever goes wrong in this block ends the cell, and no more."""
        try:
            yield
        except SetupFailed as failed:
            job = JobResult("setup", State.SETUP_FAILED, fault=failed.fault)
            fault = without_spaces(job, known_folders(self.scope.spec(cell))).fault
            self.end(cell, State.SETUP_FAILED, fault or failed.fault)
        except OSError as error:
            self.end(cell, State.SETUP_FAILED, Fault.said(str(error)))
        except Exception as error:
            why = f"pinbump failed: {error!r}"
            self.progress.say(f"{cell.id}: {why}")
            self.end(cell, State.CRASHED, Fault.said(why, traceback.format_exc()))
        finally:
            self.progress.finished(cell.id)

    def _state(self, cell: Cell) -> _CellState:
        return self._cells.setdefault(cell.id, _CellState())

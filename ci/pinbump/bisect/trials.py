"""Running tests on one wheel after another, each in an environment that is removed afterwards."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pinbump.bisect.listing import Listing
from pinbump.bisect.question import Basis, Choice
from pinbump.bisect.record import Record, recall
from pinbump.bisect.symptoms import Selections
from pinbump.environment.built import Environment
from pinbump.environment.places import cell_folder, remove_cell
from pinbump.jobs.imports_job import companions_of
from pinbump.locks.lock import Lock
from pinbump.matrix.axes import pin_label
from pinbump.model.cells import Cell, cell_id
from pinbump.model.results import CellResult, JobResult, SetupFailed, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import Request
from pinbump.pipeline import stages
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.scope import scope_of
from pinbump.pipeline.stages import RunContext
from pinbump.util import storage


@dataclass
class Visit:
    """The attempts on one wheel. Its environment is built for the first that is not in the record."""

    context: RunContext
    record: Record
    cell: Cell
    lock: Lock | None
    attempts: int = 0
    recalled: bool = False
    _environment: Environment | None = field(default=None, repr=False)
    _has_run: bool = False

    @property
    def repeats(self) -> bool:
        return bool(self.context.scope.matrix.reruns)

    def run(self, selections: Selections) -> CellResult:
        cell, ledger = self.cell, self.context.ledger
        if not self.lock:
            return ledger.results[cell.id]
        context = replace(self.context, scope=replace(self.context.scope, selections=dict(selections)))
        jobs = [job for suite in selections if (job := context.job(cell, suite))]
        self.attempts += 1
        path = self.record.path_of(jobs, self.lock, self.attempts)
        if result := recall(path):
            self.recalled = True
            return result
        installed = self._environment.installed if self._environment else None
        has_companions = self._environment and companions_of(self._environment)
        suites = list(selections) if has_companions else _planned(selections)
        ledger.open(CellResult(cell, ledger.run, _pending(suites), installed))
        self._environment = self._environment or stages.build_cell(context, cell, self.lock)
        if not self._environment:
            return ledger.results[cell.id]  # not recorded: the network or the disk may be back by next time
        for job in jobs:
            if job.suite.name in ledger.pending(cell.id):
                job = replace(job, cores=context.cores(cell), is_rerun=self._has_run)
                stages.run_job(context, job, self._environment)
        self._has_run = True
        storage.write_text(path, storage.to_json(ledger.results[cell.id], compact=True))
        return ledger.results[cell.id]


class Trials:
    """Every wheel after the first keeps the first one's versions of the other packages, where it can."""

    def __init__(self, basis: Basis, context: RunContext, listing: Listing, asked: object) -> None:
        """`asked` names the search, so that the same command finds its record again."""
        self.basis, self.progress = basis, context.progress
        self._context, self._listing = context, listing
        template = basis.template
        self.record = Record((basis.matrix.path, template.target, asked), context.code(template))
        self._visits: dict[Choice, Visit] = {}
        self._cells: dict[Choice, Cell] = {}
        self._first_lock: Lock | None = None

    def was_recalled(self, wheel: Choice) -> bool:
        return self._visits[wheel].recalled

    def has_python(self, python: str) -> bool:
        spec = self._context.scope.spec(self.basis.template)
        try:
            self._context.machine.check_python(replace(spec, cell=replace(spec.cell, python=python)))
        except SetupFailed:
            return False
        return True

    @contextlib.contextmanager
    def visit(self, wheel: Choice) -> Iterator[Visit]:
        if wheel not in self._cells:
            self._cells[wheel] = self._cell(wheel)
        cell, context = self._cells[wheel], self._context_so_far()
        with context.machine.claim([context.scope.spec(cell)]):
            try:
                earlier = self._visits.get(wheel)
                if earlier and earlier.lock:
                    visit = Visit(
                        context, self.record, cell, earlier.lock, earlier.attempts, earlier.recalled
                    )
                else:
                    visit = Visit(context, self.record, cell, self._lock(context, cell))
                self._visits[wheel] = visit
                yield visit
            finally:
                self._remove_environment(cell)

    def _lock(self, context: RunContext, cell: Cell) -> Lock | None:
        plan = context.machine.resolve(context.scope.matrix, {cell.id, cell.baseline or cell.id})
        context.ledger.open(CellResult(cell, context.scope.run, _pending(_planned(self.basis.selection))))
        lock = stages.lock_cell(context, cell, plan, self._first_lock)
        self._first_lock = self._first_lock or lock
        return lock

    def _context_so_far(self) -> RunContext:
        """A run of the cells that were tried so far. With their locks, it is what `pinbump repro` needs."""
        cells = tuple(self._cells.values())
        cell_env = {cell.id: self.basis.env for cell in cells}
        scope = scope_of(replace(self.basis.matrix, cells=cells, cell_env=cell_env, compare=False), Request())
        self._context.folder.write_run(scope.run)
        ledger = Ledger(scope.run, self._context.folder, self.progress)
        return replace(self._context, scope=scope, ledger=ledger)

    def _remove_environment(self, cell: Cell) -> None:
        """The matrix's own environments stay for its next run."""
        matrix = self.basis.matrix
        if cell.id not in matrix.cell_env:
            remove_cell(cell_folder(matrix.project, cell))

    def _cell(self, wheel: Choice) -> Cell:
        template, version = self.basis.template, str(wheel.version)
        # With torch alone, it must not take the place of the matrix's own environment.
        label = pin_label(wheel.channel, version) + ("-alone" if self.basis.scripts else "")
        pin = replace(template.pin, label=label, channel=wheel.channel, torch=version, wheel="")
        cell = replace(template, pin=pin, python=wheel.python or template.python)
        cell = replace(cell, pin=replace(pin, companions=self._listing.companions(cell)))
        if not self._cells:
            return replace(cell, id=cell_id(f"baseline-{label}", cell.target))
        first = next(iter(self._cells.values()))
        return replace(cell, id=cell_id(label, cell.target), role="candidate", baseline=first.id)


def _planned(selections: Selections) -> list[str]:
    """The companions job is added once the lock shows a companion, unless it is all there is."""
    return [suite for suite in selections if suite != COMPANIONS_JOB] or [COMPANIONS_JOB]


def _pending(suites: list[str]) -> tuple[JobResult, ...]:
    return tuple(JobResult(suite, State.PENDING) for suite in suites)

"""Running some tests on one wheel, in an environment that is removed afterwards."""

from dataclasses import replace

from pinbump.bisect.question import End, Question
from pinbump.bisect.record import Record, recall
from pinbump.bisect.symptoms import Selections
from pinbump.environment.lock import Lock
from pinbump.environment.places import cell_folder, remove_cell
from pinbump.matrix.axes import pin_label
from pinbump.model.cells import LATEST, Cell, Companion, Pin, cell_id
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline import stages
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.scope import Request, scope_of
from pinbump.pipeline.stages import RunContext
from pinbump.util import storage
from pinbump.util.errors import PinbumpError
from pinbump.wheels.family import Family, Lacking, wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget


class Trials:
    """The good end runs first: every later step keeps its versions of the other packages."""

    def __init__(self, question: Question, context: RunContext, reader: IndexReader) -> None:
        self._question, self._matrix = question, question.matrix
        self._context, self._reader = context, reader
        self.progress = context.progress
        self.record = Record(question, context.code(question.template))
        self._target = WheelTarget.of(question.template)
        self._cells: dict[End, Cell] = {}
        self._good_lock: Lock | None = None
        self.recalled: set[End] = set()

    def wheels(self) -> list[End]:
        """Both ends, and what the channel has between them for this place, oldest first."""
        good, bad, channel = self._question.good, self._question.bad, self._question.channel
        try:
            listed = wanted_versions(LATEST, channel, self._reader.builds(channel, "torch", self._target))
        except Outage as outage:
            raise PinbumpError(self._context.machine.redact(str(outage))) from None
        return [good, *(End(v, channel) for v in sorted(listed) if good.version < v < bad.version), bad]

    def run(self, wheel: End, selections: Selections, attempt: int = 1) -> CellResult:
        if wheel not in self._cells:
            self._cells[wheel] = self._cell(wheel)
        cell = self._cells[wheel]
        context = self._context_for(selections)
        good = context.scope.cells[0]
        plan = context.machine.resolve(context.scope.matrix, {cell.id, good.id})
        context.ledger.open(CellResult(cell, context.scope.run, _pending(selections)))
        with context.machine.claim([context.scope.spec(cell)]):
            try:
                lock = stages.lock_cell(context, cell, plan, None if cell is good else self._good_lock)
                if cell is good:
                    self._good_lock = lock
                return self._recall_or_run(context, wheel, lock, attempt)
            finally:
                self._remove_environment(cell)

    def _recall_or_run(self, context: RunContext, wheel: End, lock: Lock | None, attempt: int) -> CellResult:
        cell, results = self._cells[wheel], context.ledger.results
        if not lock:
            return results[cell.id]
        jobs = [job for suite in context.scope.selections if (job := context.job(cell, suite))]
        path = self.record.path_of(jobs, lock, attempt)
        if result := recall(path):
            self.recalled.add(wheel)
            return result
        environment = stages.build_cell(context, cell, lock)
        if not environment:
            return results[cell.id]  # not recorded: the network or the disk may be back by the next time
        for job in jobs:
            if job.suite.name in context.ledger.pending(cell.id):
                stages.run_job(context, replace(job, cores=context.machine.cores(cell)), environment)
        storage.write_text(path, storage.to_json(results[cell.id], compact=True))
        return results[cell.id]

    def _context_for(self, selections: Selections) -> RunContext:
        """A run of the cells that were tried so far. With their locks, it is what `pinbump repro` needs."""
        cells = tuple(self._cells.values())
        matrix = replace(self._matrix, cells=cells, cell_env={cell.id: self._question.env for cell in cells})
        scope = replace(scope_of(matrix, Request()), selections=dict(selections))
        self._context.folder.write_run(scope.run)
        return replace(
            self._context, scope=scope, ledger=Ledger(scope.run, self._context.folder, self.progress)
        )

    def _remove_environment(self, cell: Cell) -> None:
        """The matrix's own environments stay for its next run."""
        if cell.id not in self._matrix.cell_env:
            remove_cell(cell_folder(self._matrix.project, cell))

    def _cell(self, wheel: End) -> Cell:
        template = self._question.template
        pin = Pin(pin_label(wheel.channel, str(wheel.version)), wheel.channel, str(wheel.version))
        companions = tuple(self._fitting(each, pin, wheel) for each in template.pin.companions)
        cell = replace(template, pin=replace(pin, companions=companions))
        if not self._cells:
            return replace(cell, id=cell_id(f"baseline-{pin.label}", cell.target))
        return replace(
            cell,
            id=cell_id(pin.label, cell.target),
            role="candidate",
            baseline=self._cells[self._question.good].id,
        )

    def _fitting(self, companion: Companion, pin: Pin, wheel: End) -> Companion:
        """A companion's pinned version is let go only for a torch that it does not fit."""
        if companion.version != LATEST:
            alone = replace(pin, companions=(companion,))
            try:
                Family(self._reader, self._matrix.project, alone, self._target).wheels(wheel.version, {})
            except Lacking:
                return replace(companion, version=LATEST)
            except Outage:
                pass  # resolving the cell meets it again, and reports it
        return companion


def _pending(selections: Selections) -> tuple[JobResult, ...]:
    """The companions job is added once the lock shows a companion, unless it is all there is."""
    suites = [suite for suite in selections if suite != COMPANIONS_JOB] or [COMPANIONS_JOB]
    return tuple(JobResult(suite, State.PENDING) for suite in suites)

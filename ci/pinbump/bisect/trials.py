"""Running tests on one wheel after another, each in an environment that is removed afterwards."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.bisect.listing import Listing
from pinbump.bisect.question import Basis, Choice
from pinbump.bisect.symptoms import Selections
from pinbump.environment.places import cell_folder, remove_cell
from pinbump.jobs.imports_job import companions_of
from pinbump.locks.lock import Lock
from pinbump.matrix.axes import pin_label
from pinbump.model.cells import Cell, paired
from pinbump.model.results import CellResult, JobResult, SetupFailed, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import JobSpec, Request, Snapshot, fingerprint
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import scope_of
from pinbump.util import storage


class Record:
    """A trial is filed under its jobs and the hash of every package, so other wheel bytes never match."""

    def __init__(self, asked: object, code: Snapshot) -> None:
        self._folder = storage.cache_folder() / "bisections" / fingerprint(asked)
        with contextlib.suppress(storage.UnreadableFile):
            if not storage.read_json(self._folder / "code.json", Snapshot).first_change(code):
                return
        self.discard()
        storage.write_text(self._folder / "code.json", storage.to_json(code, compact=True))

    def path_of(self, jobs: Sequence[JobSpec], lock: Lock, attempt: int) -> Path:
        key = fingerprint([job.without_code() for job in jobs], sorted(lock.digests().items()), attempt)
        return self._folder / f"{key}.json"

    def discard(self) -> None:
        storage.remove(self._folder)


def recall(path: Path) -> CellResult | None:
    with contextlib.suppress(storage.UnreadableFile):
        return storage.read_json(path, CellResult)
    return None


@dataclass
class Visit:
    """The attempts on one wheel. Its environment is built for the first that is not in the record."""

    lab: Lab
    record: Record
    cell: Cell
    lock: Lock | None
    attempts: int = 0
    recalled: bool = False
    _has_run: bool = False

    @property
    def repeats(self) -> bool:
        return bool(self.lab.scope.matrix.reruns)

    @property
    def result(self) -> CellResult:
        """Of the last attempt."""
        return self.lab.ledger.results[self.cell.id]

    def jobs(self, selections: Selections) -> list[JobSpec]:
        cores = self.lab.cores(self.cell)
        jobs = (self.lab.job(self.cell, suite) for suite in selections)
        return [replace(job, selection=selections[job.suite.name], cores=cores) for job in jobs if job]

    def run(self, jobs: Sequence[JobSpec]) -> list[JobResult]:
        lab, cell, results = self.lab, self.cell, self.lab.ledger.results
        if not self.lock:
            return list(self.result.jobs)
        self.attempts += 1
        path = self.record.path_of(jobs, self.lock, self.attempts)
        if recalled := recall(path):
            self.recalled, results[cell.id] = True, recalled
            return list(recalled.jobs)
        results[cell.id] = _pending(lab, cell, [job.suite.name for job in jobs])
        # If it cannot be built, that is not recorded: the network or the disk may be back by next time.
        if environment := lab.environment(cell):
            if not companions_of(environment) and len(jobs) > 1:
                jobs = [job for job in jobs if job.suite.name != COMPANIONS_JOB]
            planned = _pending(lab, cell, [job.suite.name for job in jobs])
            results[cell.id] = replace(planned, installed=environment.installed)
            for job in jobs:
                lab.ledger.finish(cell.id, lab.run(replace(job, is_rerun=self._has_run)))
            self._has_run = True
            storage.write_text(path, storage.to_json(self.result, compact=True))
        return list(self.result.jobs)


class Trials:
    """Every wheel after the first keeps the first one's versions of the other packages, where it can."""

    def __init__(self, basis: Basis, lab: Lab, listing: Listing, asked: object) -> None:
        """`asked` names the search, so that the same command finds its record again."""
        self.basis, self.progress = basis, lab.progress
        self._lab, self._listing = lab, listing
        template = basis.template
        self.record = Record((basis.matrix.path, template.target, asked), lab.code(template))
        self._visits: dict[Choice, Visit] = {}
        self._cells: dict[Choice, Cell] = {}
        self._first_lock: Lock | None = None

    def was_recalled(self, wheel: Choice) -> bool:
        return self._visits[wheel].recalled

    def has_python(self, python: str) -> bool:
        spec = self._lab.scope.spec(self.basis.template)
        try:
            self._lab.machine.check_python(replace(spec, cell=replace(spec.cell, python=python)))
        except SetupFailed:
            return False
        return True

    @contextlib.contextmanager
    def visit(self, wheel: Choice) -> Iterator[Visit]:
        if wheel not in self._cells:
            self._cells[wheel] = self._cell(wheel)
        cell, lab = self._cells[wheel], self._lab_so_far()
        with lab.machine.claim([lab.scope.spec(cell)]):
            try:
                earlier = self._visits.get(wheel)
                if earlier and earlier.lock:
                    visit = Visit(lab, self.record, cell, earlier.lock, earlier.attempts, earlier.recalled)
                else:
                    visit = Visit(lab, self.record, cell, self._lock(lab, cell))
                self._visits[wheel] = visit
                yield visit
            finally:
                self._remove_environment(cell)

    def _lock(self, lab: Lab, cell: Cell) -> Lock | None:
        plan = lab.machine.resolve(lab.scope.matrix, {cell.id, cell.baseline or cell.id})
        lab.ledger.results[cell.id] = _pending(lab, cell, self.basis.selection)
        lock = lab.lock(cell, plan, self._first_lock)
        self._first_lock = self._first_lock or lock
        return lock

    def _lab_so_far(self) -> Lab:
        """A run of the cells that were tried so far. With their locks, it is what `pinbump repro` needs."""
        cells = tuple(self._cells.values())
        cell_env = {cell.id: self.basis.env for cell in cells}
        scope = scope_of(replace(self.basis.matrix, cells=cells, cell_env=cell_env, compare=False), Request())
        self._lab.folder.write_run(scope.run)
        return self._lab.for_scope(scope)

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
        pin = replace(pin, companions=self._listing.companions(cell), python="")
        baseline, candidate = paired(pin, pin, cell.target)
        return replace(candidate, baseline=next(iter(self._cells.values())).id) if self._cells else baseline


def _pending(lab: Lab, cell: Cell, suites: Collection[str]) -> CellResult:
    return CellResult(cell, lab.scope.run, tuple(JobResult(suite, State.PENDING) for suite in suites))

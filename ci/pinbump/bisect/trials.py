"""Running some tests on one wheel, in an environment that is removed afterwards."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from pinbump.bisect.question import End, Question
from pinbump.bisect.record import Record, recall
from pinbump.bisect.symptoms import Selection
from pinbump.environment.build import cell_folder
from pinbump.environment.bytecode import bytecode_folder
from pinbump.environment.failure import SetupFailed
from pinbump.jobs.runners import companions_of, run_job
from pinbump.matrix.axes import pin_label
from pinbump.model.cells import LATEST, Cell, Companion, Pin, cell_id
from pinbump.model.results import CellResult, Fault, JobResult, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.cell_run import CellRun, NoWheels
from pinbump.pipeline.folder import REPORTS
from pinbump.pipeline.runs import open_context, today
from pinbump.pipeline.scope import Request, scope_of
from pinbump.util import storage
from pinbump.util.errors import PinbumpError
from pinbump.util.process import Log
from pinbump.wheels.family import Family, Lacking, wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.resolve import resolve
from pinbump.wheels.targets import WheelTarget


class Trials:
    """The good end runs first: every later step keeps its versions of the other packages."""

    def __init__(self, question: Question, out: Path) -> None:
        self._question, self._matrix = question, question.matrix
        self._context = open_context(scope_of(self._matrix, Request()), out)
        self.folder, self.progress = self._context.folder, self._context.progress
        self.redact = self._context.reader.access.redactor()
        self.record = Record(question, (self.folder.path, self._matrix.project / REPORTS))
        self._target = WheelTarget.of(question.template)
        self._cells: dict[End, Cell] = {}
        self._good: CellRun | None = None
        self.recalled: set[End] = set()

    def wheels(self) -> list[End]:
        """Both ends, and what the channel has between them for this place, oldest first."""
        good, bad, channel = self._question.good, self._question.bad, self._question.channel
        try:
            listed = wanted_versions(
                LATEST, channel, self._context.reader.builds(channel, "torch", self._target)
            )
        except Outage as outage:
            raise PinbumpError(self.redact(str(outage))) from None
        return [good, *(End(v, channel) for v in sorted(listed) if good.version < v < bad.version), bad]

    def run(self, wheel: End, selection: Selection, attempt: int = 1) -> CellResult:
        run = self._cell_run(wheel)
        try:
            lock = run.lock()
            self.folder.write_lock(run.cell.id, lock, self._matrix.project)
            path = self.record.path_of(lock, selection, attempt)
            if result := recall(path):
                self.recalled.add(wheel)
                return result
            jobs = self._jobs(run, selection)
            result = replace(run.result, jobs=jobs)
            storage.write_text(path, storage.to_json(result, compact=True))
            return result
        # Neither is recorded: the next attempt may find the network or the disk mended.
        except NoWheels as unavailable:
            return _ended(run, selection, State.UNAVAILABLE, Fault.said(self.redact(str(unavailable))))
        except SetupFailed as failed:
            return _ended(run, selection, State.SETUP_FAILED, failed.fault)
        finally:
            self._put_away(run)

    def _jobs(self, run: CellRun, selection: Selection) -> tuple[JobResult, ...]:
        environment = run.environment()
        jobs = []
        for suite, nodeids in selection.items():
            if suite != COMPANIONS_JOB or companions_of(environment):
                self.progress.doing(run.cell.id, suite)
                log = Log(self.folder.log(run.cell.id, suite), self.redact)
                keyword = self._question.keyword
                jobs.append(run_job(self._matrix, suite, environment, log, keyword=keyword, select=nodeids))
        return tuple(jobs)

    def _put_away(self, run: CellRun) -> None:
        """The matrix's own environments stay for its next run. Any other goes while it is still claimed."""
        with contextlib.closing(run):
            self.progress.finished(run.cell.id)
            if run.cell.id not in self._matrix.cell_env:
                folder = cell_folder(self._matrix.project, run.cell)
                for each in (folder, bytecode_folder(folder)):
                    shutil.rmtree(each, ignore_errors=True)

    def _cell_run(self, wheel: End) -> CellRun:
        cell = self._cells[wheel] = self._cells.get(wheel) or self._cell(wheel)
        cells = tuple(self._cells.values())
        matrix = replace(self._matrix, cells=cells, cell_env={c.id: self._question.env for c in cells})
        plan = resolve(matrix, self._context.reader, today(), {cell.id, cells[0].id})
        context = replace(self._context, scope=scope_of(matrix, Request()), plan=plan)
        self.folder.write_run(context.scope.run)  # with the locks, this is what `pinbump repro` needs
        run = CellRun(context, cell, self._good)
        self._good = self._good or run
        return run

    def _cell(self, wheel: End) -> Cell:
        template = self._question.template
        pin = Pin(pin_label(wheel.channel, str(wheel.version)), wheel.channel, str(wheel.version))
        companions = tuple(self._fitting(each, pin, wheel) for each in template.pin.companions)
        cell = replace(template, pin=replace(pin, companions=companions))
        if not self._good:
            return replace(cell, id=cell_id(f"baseline-{pin.label}", cell.target))
        return replace(
            cell, id=cell_id(pin.label, cell.target), role="candidate", baseline=self._good.cell.id
        )

    def _fitting(self, companion: Companion, pin: Pin, wheel: End) -> Companion:
        """A companion's pinned version is let go only for a torch that it does not fit."""
        if companion.version != LATEST:
            alone = replace(pin, companions=(companion,))
            try:
                Family(self._context.reader, self._matrix.project, alone, self._target).wheels(
                    wheel.version, {}
                )
            except Lacking:
                return replace(companion, version=LATEST)
            except Outage:
                pass  # resolving the cell meets it again, and reports it
        return companion


def _ended(run: CellRun, selection: Selection, state: State, fault: Fault) -> CellResult:
    suites = [suite for suite in selection if suite != COMPANIONS_JOB] or [COMPANIONS_JOB]
    return replace(run.result, jobs=tuple(JobResult(suite, state, fault=fault) for suite in suites))

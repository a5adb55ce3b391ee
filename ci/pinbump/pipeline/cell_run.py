"""One cell from wheels to results. Its result file is current after every step."""

import contextlib
import os
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pinbump.environment.build import Builder, cell_folder, claim, torch_stamp
from pinbump.environment.built import Environment
from pinbump.environment.failure import SetupFailed
from pinbump.environment.lock import Lock
from pinbump.environment.uv import Uv
from pinbump.jobs.pytest_job import Interrupted
from pinbump.jobs.runners import companions_of, run_job
from pinbump.jobs.spaces import without_spaces
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, Fault, JobResult, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.folder import REPORTS, RunFolder, now
from pinbump.pipeline.reuse import KeptResults
from pinbump.pipeline.scope import Scope
from pinbump.report.progress import Progress
from pinbump.report.words import square_words
from pinbump.triage.judge import square_of
from pinbump.triage.matrix_run import stand_in
from pinbump.util import storage
from pinbump.util.platforms import lacking_here
from pinbump.util.process import Log
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Plan, Resolved


@dataclass
class Context:
    """What the cells of one run share."""

    scope: Scope
    folder: RunFolder
    reader: IndexReader
    progress: Progress
    plan: Plan = field(default_factory=Plan)


class NoWheels(Exception):
    pass


class CellRun:
    def __init__(self, context: Context, cell: Cell, baseline: "CellRun | None" = None) -> None:
        self._context, self.cell, self.baseline = context, cell, baseline
        self._scope = context.scope
        self.matrix = self._scope.matrix_of(cell)
        self._lock: Lock | None = self._scope.locks.get(cell.id)
        self._environment: Environment | None = None
        self._claims = contextlib.ExitStack()
        self._claimed = False
        self._outputs = (context.folder.path, self.matrix.project / REPORTS)
        self._kept: KeptResults | None = None
        self._updating = threading.RLock()  # of `result`, which jobs in several threads add to
        states = {
            name: State.PENDING if name in self._scope.suites else State.DESELECTED
            for name in self._scope.run.suites
        }
        self.result = CellResult(cell, self._scope.run, tuple(JobResult(*each) for each in states.items()))

    def save(self) -> None:
        with self._updating:
            self.result = replace(self.result, run=self._context.scope.run, updated=now())
            self._context.folder.write_result(self.result)

    def adopt(self, result: CellResult | None, lock: Lock | None) -> None:
        """Take up a cell that ran earlier, in whole or in part, or that runs elsewhere."""
        self.result = result or stand_in(self.cell, self._scope.run, State.MISSING)
        self._lock = lock or self._lock

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong here ends up in this cell's result, and costs no other cell its own."""
        try:
            yield
        except NoWheels as unavailable:
            self.end(State.UNAVAILABLE, Fault.said(str(unavailable)))
        except SetupFailed as failed:
            self.end(State.SETUP_FAILED, failed.fault)
        except OSError as error:
            self.end(State.SETUP_FAILED, Fault.said(str(error)))
        except Exception as error:
            redact = self._context.reader.access.redactor()
            why = redact(f"pinbump failed: {error!r}")
            self._context.progress.say(f"{self.cell.id}: {why}")
            self.end(State.CRASHED, Fault.said(why, redact(traceback.format_exc())))
        finally:
            self._context.progress.finished(self.cell.id)

    def pending(self) -> list[str]:
        return [job.suite for job in self.result.jobs if job.state is State.PENDING]

    def doing(self, what: str) -> None:
        self._context.progress.doing(self.cell.id, what)

    def find_interpreter(self) -> None:
        """Ends the cell if its Python is missing, so that this is known before any other cell downloads."""
        if self.pending() and not lacking_here(self.cell.accelerator, self.cell.os):
            with self.guarded():
                Uv(self._context.reader, self._log("setup"), self.matrix.project).find_python(
                    self.cell.python
                )

    def claim(self) -> None:
        with self.guarded():
            if lacking := lacking_here(self.cell.accelerator, self.cell.os):
                self.end(State.NOT_RUN_HERE, Fault.said(lacking))
            else:
                self._claim()

    def resolve(self) -> None:
        if self.pending():
            with self.guarded():
                self.lock()

    def set_up(self, *, may_reuse: bool = False) -> None:
        if self._environment or not self.pending():
            return
        with self.guarded():
            environment = self.environment()
            if companions_of(environment) and not self.result.job(COMPANIONS_JOB):
                self.result = replace(
                    self.result, jobs=(JobResult(COMPANIONS_JOB, State.PENDING), *self.result.jobs)
                )
            # A device and its driver are no part of the key, so only the CPU's results are kept.
            if self.cell.role == "baseline" and self.cell.accelerator == "cpu":
                self._kept = KeptResults(self.matrix, environment, self._scope.keyword, self._outputs)
                for job in filter(
                    None,
                    map(self._kept.recall, self.pending() if may_reuse and not self._scope.fresh else ()),
                ):
                    self._log(job.suite).write(f"# not run: its result is reused from {job.reused_from}")
                    self._finish(job, "reused")

    def run_job(self, name: str, workers: int | None = None) -> None:
        """Safe to call from several threads, for different suites."""
        if name not in self.pending():
            return
        label = f"{self.cell.id}: {name}"
        doing = partial(self._context.progress.doing, label, "running")
        with self.guarded():
            doing()
            environment = self.environment()
            stamp = torch_stamp(environment)
            try:
                with self.timed(name):
                    job = run_job(
                        self.matrix,
                        name,
                        environment,
                        self._log(name),
                        keyword=self._scope.keyword,
                        workers=workers,
                        say=lambda done: doing(detail=done),
                    )
            except Interrupted as interrupted:
                self.record(interrupted.job)
                raise
            finally:
                self._context.progress.finished(label)
            if torch_stamp(environment) != stamp:
                raise SetupFailed(f"the suite {name} reinstalled torch, so nothing since can be trusted")
            job = replace(self._tidy(job), unconfirmed=bool(self.baseline))
            self._finish(job, f"{job.seconds:.0f} s")
            if self._kept:
                self._kept.keep(job)

    def _finish(self, job: JobResult, cost: str) -> None:
        self.record(job)
        if job.state is not State.DESELECTED:
            self._context.folder.write_junit(self.cell.id, job)
        self._context.progress.say(f"{self.cell.id}: {job.suite}: {square_words(square_of(job))} ({cost})")

    def end(self, state: State, fault: Fault | None = None) -> None:
        """Give every job that has not run this state."""
        if suites := self.pending():
            why = f": {fault.failure.message}" if fault else ""
            self._context.progress.say(f"{self.cell.id}: {state.words}{why}")
            with contextlib.suppress(OSError):  # the report is still drawn from memory
                self.record(*(self._tidy(JobResult(suite, state, fault=fault)) for suite in suites))

    def close(self) -> None:
        self._claims.close()
        self._claimed, self._environment = False, None

    def lock(self, platform: Sequence[str] = ()) -> Lock:
        if not self._lock:
            answer = self._context.plan.cells.get(
                self.cell.id, "the run that --from names has no lock for this cell"
            )
            if not isinstance(answer, Resolved):
                raise NoWheels(answer)
            preferred = self.baseline.versions(platform) if self.baseline else {}
            with self.timed("resolve"):
                self._lock = self._builder().lock(answer.wheels, preferred, platform)
        return self._lock

    def versions(self, platform: Sequence[str] = ()) -> Mapping[str, str]:
        """What this baseline's candidates keep. A baseline that cannot be locked constrains nothing."""
        if self._lock or any(job.state is State.SETUP_FAILED for job in self.result.jobs):
            return self._lock.versions if self._lock else {}
        try:
            return self.lock(platform).versions
        except (NoWheels, SetupFailed):
            return {}
        finally:
            self._context.progress.finished(self.cell.id)

    def environment(self) -> Environment:
        if not self._environment:
            lock = self.lock()
            self._context.folder.write_lock(self.cell.id, lock, self.matrix.project)
            with self.timed("install"):
                self._environment, installed = self._builder().build(lock)
            self.result = replace(self.result, installed=installed)
        return self._environment

    def rerun(self, suite: str, nodeids: Sequence[str] | None) -> JobResult:
        try:
            log = self._log(f"{suite}.reruns")
            return self._tidy(run_job(self.matrix, suite, self.environment(), log, select=nodeids))
        except (NoWheels, SetupFailed):
            return JobResult(suite, State.SETUP_FAILED)

    def _claim(self) -> None:
        if not self._claimed:
            waiting = partial(self.doing, "waiting for another run to finish with it")
            self._claims.enter_context(claim(cell_folder(self.matrix.project, self.cell), waiting))
            self._claimed = True

    def _builder(self) -> Builder:
        def warn(warning: str) -> None:
            self._context.progress.say(f"warning: {self.cell.id}: {warning}")

        self._claim()
        return Builder(
            self.matrix, self.cell, self._context.reader, self._log("setup"), self._outputs, self.doing, warn
        )

    def _tidy(self, job: JobResult) -> JobResult:
        project = self.matrix.project
        named = (os.environ.get("UV_CACHE_DIR", ""), tempfile.gettempdir())
        folders = (
            project,
            storage.cache_folder(),
            cell_folder(project, self.cell),
            Path.home(),
            *map(Path, named),
        )
        return without_spaces(job, folders)

    def _log(self, name: str) -> Log:
        return Log(self._context.folder.log(self.cell.id, name), self._context.reader.access.redactor())

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        with self._updating:
            seconds = round(self.result.seconds.get(stage, 0) + time.monotonic() - started, 1)
            self.result = replace(self.result, seconds=self.result.seconds | {stage: seconds})

    def record(self, *jobs: JobResult) -> None:
        newer = {job.suite: job for job in jobs}
        with self._updating:
            self.result = replace(
                self.result, jobs=tuple(newer.get(job.suite, job) for job in self.result.jobs)
            )
            self.save()

"""One cell from wheels to results. Its result file is current after every step."""

import contextlib
import os
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pinbump import storage
from pinbump.environment.build import Builder, cell_folder, claim, torch_stamp
from pinbump.environment.failure import SetupFailed
from pinbump.environment.lock import Lock
from pinbump.environment.ready import Environment
from pinbump.index.reader import IndexReader
from pinbump.index.resolve import Plan, Resolved
from pinbump.jobs.confirm import confirm
from pinbump.jobs.pytest_job import Interrupted
from pinbump.jobs.run import companions_of, run_job
from pinbump.jobs.spaces import without_spaces
from pinbump.matrix.model import COMPANIONS_JOB, Cell
from pinbump.platforms import lacking_here
from pinbump.process import Log
from pinbump.report.progress import Progress
from pinbump.report.words import square_words
from pinbump.results import CellResult, Fault, JobResult, State
from pinbump.runs.base import deleted_tests
from pinbump.runs.folder import REPORTS, RunFolder, now
from pinbump.runs.scope import Scope
from pinbump.triage.cells import pair_of, stand_in
from pinbump.triage.judge import square_of


@dataclass
class Context:
    """What the cells of one run share."""

    scope: Scope
    folder: RunFolder
    reader: IndexReader
    progress: Progress
    plan: Plan = field(default_factory=Plan)


class Unavailable(Exception):
    pass


class CellRun:
    def __init__(self, context: Context, cell: Cell, baseline: "CellRun | None" = None) -> None:
        self._context, self.cell, self._baseline = context, cell, baseline
        self._scope = context.scope
        self._matrix = self._scope.matrix_of(cell)
        self._lock: Lock | None = self._scope.locks.get(cell.id)
        self._environment: Environment | None = None
        self._claims = contextlib.ExitStack()
        self._claimed = False
        states = {
            name: State.PENDING if name in self._scope.suites else State.DESELECTED
            for name in self._scope.run.suites
        }
        self.result = CellResult(cell, self._scope.run, tuple(JobResult(*each) for each in states.items()))

    def save(self) -> None:
        self.result = replace(self.result, run=self._context.scope.run, updated=now())
        self._context.folder.write_result(self.result)

    def adopt(self, result: CellResult | None, lock: Lock | None) -> None:
        """Stand for a cell that ran earlier, or that runs elsewhere."""
        self.result = result or stand_in(self.cell, self._scope.run, State.MISSING)
        self._lock = lock or self._lock

    def run(self) -> None:
        """Whatever goes wrong here ends up in this cell's result, and costs no other cell its own."""
        try:
            if lacking := lacking_here(self.cell.accelerator, self.cell.os):
                self.end(State.NOT_RUN_HERE, Fault.said(lacking))
                return
            environment = self.environment()
            if companions_of(environment) and not self.result.job(COMPANIONS_JOB):
                self.result = replace(
                    self.result, jobs=(JobResult(COMPANIONS_JOB, State.PENDING), *self.result.jobs)
                )
            for name in [job.suite for job in self.result.jobs if job.state is State.PENDING]:
                self._run_job(name, environment)
        except Unavailable as unavailable:
            self.end(State.UNAVAILABLE, Fault.said(str(unavailable)))
        except SetupFailed as failed:
            self.end(State.SETUP_FAILED, failed.fault)
        except Exception as error:
            redact = self._log("setup").redact
            self.end(
                State.CRASHED,
                Fault.said(redact(f"pinbump failed: {error!r}"), redact(traceback.format_exc())),
            )
        finally:
            self._context.progress.finished(self.cell.id)

    def end(self, state: State, fault: Fault | None = None) -> None:
        """Give every job that has not run this state."""
        if any(job.state is State.PENDING for job in self.result.jobs):
            jobs = (
                self._tidy(replace(job, state=state, fault=fault)) if job.state is State.PENDING else job
                for job in self.result.jobs
            )
            self.result = replace(self.result, jobs=tuple(jobs))
            self._context.progress.say(
                f"{self.cell.id}: {state.words}{f': {fault.failure.message}' if fault else ''}"
            )
            with contextlib.suppress(OSError):  # the report is still drawn from memory
                self.save()

    def close(self) -> None:
        self._claims.close()
        self._claimed, self._environment = False, None

    def lock(self, platform: Sequence[str] = ()) -> Lock:
        if not self._lock:
            answer = self._context.plan.cells.get(
                self.cell.id, "the run that --from names has no lock for this cell"
            )
            if not isinstance(answer, Resolved):
                raise Unavailable(answer)
            preferred = self._baseline.versions(platform) if self._baseline else {}
            with self._timed("resolve"):
                self._lock = self._builder().lock(answer.wheels, preferred, platform)
        return self._lock

    def versions(self, platform: Sequence[str] = ()) -> Mapping[str, str]:
        """What this baseline's candidates keep. A baseline that cannot be locked constrains nothing."""
        if any(job.state is State.SETUP_FAILED for job in self.result.jobs):
            return self._lock.versions if self._lock else {}
        try:
            return self.lock(platform).versions
        except (Unavailable, SetupFailed):
            return {}
        finally:
            self._context.progress.finished(self.cell.id)

    def environment(self) -> Environment:
        if not self._environment:
            lock = self.lock()
            self._context.folder.write_lock(self.cell.id, lock, self._matrix.project)
            with self._timed("install"):
                self._environment, installed = self._builder().build(lock)
            self.result = replace(self.result, installed=installed)
        return self._environment

    def rerun(self, suite: str, nodeids: Sequence[str] | None) -> JobResult:
        try:
            log = self._log(f"{suite}.reruns")
            return self._tidy(run_job(self._matrix, suite, self.environment(), log, select=nodeids))
        except (Unavailable, SetupFailed):
            return JobResult(suite, State.SETUP_FAILED)

    def _builder(self) -> Builder:
        outputs = (self._context.folder.path, self._matrix.project / REPORTS)
        say = partial(self._context.progress.doing, self.cell.id)
        builder = Builder(self._matrix, self.cell, self._context.reader, self._log("setup"), outputs, say)
        if not self._claimed:
            self._claims.enter_context(
                claim(builder.folder, lambda: say("waiting for another run to finish with it"))
            )
            self._claimed = True
        return builder

    def _tidy(self, job: JobResult) -> JobResult:
        project = self._matrix.project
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
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        seconds = round(self.result.seconds.get(stage, 0) + time.monotonic() - started, 1)
        self.result = replace(self.result, seconds=self.result.seconds | {stage: seconds})

    def _record(self, job: JobResult) -> None:
        self.result = replace(
            self.result, jobs=tuple(job if j.suite == job.suite else j for j in self.result.jobs)
        )
        self.save()

    def _run_job(self, name: str, environment: Environment) -> None:
        doing = partial(self._context.progress.doing, self.cell.id, name)
        doing()
        stamp = torch_stamp(environment)
        try:
            with self._timed(name):
                job = run_job(
                    self._matrix,
                    name,
                    environment,
                    self._log(name),
                    keyword=self._scope.keyword,
                    say=lambda done: doing(detail=done),
                )
        except Interrupted as interrupted:
            self._record(interrupted.job)
            raise
        job = self._tidy(job)
        if torch_stamp(environment) != stamp:
            raise SetupFailed(f"the suite {name} reinstalled torch, so nothing since can be trusted")
        if self._scope.base and self._baseline and (before := self._baseline.result.job(name)):
            job = replace(
                job, deleted=deleted_tests(before, job, self._scope.base.matrix.project, self._matrix.project)
            )
        self._record(job)
        if job.state is not State.DESELECTED:
            self._context.folder.write_junit(self.cell.id, job)
        self._context.progress.say(
            f"{self.cell.id}: {name}: {square_words(square_of(job))} ({job.seconds:.0f} s)"
        )
        if self._baseline:
            self._confirm(job, self._baseline)

    def _confirm(self, job: JobResult, baseline: "CellRun") -> None:
        def announced(run: CellRun, nodeids: Sequence[str]) -> JobResult:
            self._context.progress.doing(self.cell.id, f"{job.suite}: confirming on the {run.cell.role}")
            with self._timed("reruns"):
                return run.rerun(job.suite, nodeids)

        pair = pair_of(self.result, baseline.result, job.suite)
        on_baseline = partial(announced, baseline) if baseline.result.installed else None
        if reruns := confirm(pair, self._matrix.reruns, partial(announced, self), on_baseline):
            self._record(replace(job, reruns=reruns))

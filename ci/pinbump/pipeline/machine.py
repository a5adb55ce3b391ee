"""The pipeline's way to indexes, environments and processes. Its policies are tested on a stand-in."""

import contextlib
import os
import platform
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import psutil

from pinbump.environment.build import Builder
from pinbump.environment.built import IN_CELL, Environment, telling_variables
from pinbump.environment.places import cell_folder, claim
from pinbump.evidence.collecting import run_with_evidence
from pinbump.jobs.attempts import attempt
from pinbump.jobs.invocation import Listeners
from pinbump.jobs.runners import run_job
from pinbump.jobs.spelling import from_the_project, without_spaces
from pinbump.locks.lock import Lock
from pinbump.locks.sources import logins_of
from pinbump.locks.uv import find_python
from pinbump.model.cells import Cell
from pinbump.model.outcomes import TestResult
from pinbump.model.results import JobResult, SetupFailed, State
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec, JobSpec, Snapshot
from pinbump.model.values import NotCompared, Replayed
from pinbump.pipeline.folder import RunFolder, today
from pinbump.project.snapshot import ProjectFiles
from pinbump.report.progress import Progress
from pinbump.util import storage
from pinbump.util.platforms import find_compiler, lacking_here, usable_cores
from pinbump.util.process import Log
from pinbump.values.recording import run_recorded
from pinbump.values.replaying import Replay, replay
from pinbump.wheels.access import find_access, note_secrets
from pinbump.wheels.family import Wheel
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Plan, resolve

_WORKER_MEMORY = 3 << 30
_MOST_WORKERS = 8  # each pays for importing torch


class Machine(Protocol):
    """`check_python`, `lock`, `build` and `run` raise SetupFailed. Different cells may be used at once."""

    def lacking(self, cell: Cell) -> str:
        """Why this machine cannot run the cell, or nothing if it can."""

    def check_python(self, spec: CellSpec) -> None: ...

    def cores(self, cell: Cell) -> int:
        """How many test processes may run at once on the cell's target."""

    def read_code(self, matrix: Matrix) -> Snapshot:
        """The project's files as they are now."""

    def resolve(self, matrix: Matrix, cell_ids: Collection[str]) -> Plan: ...

    def claim(self, specs: Sequence[CellSpec], *, waits: bool = True) -> AbstractContextManager[None]:
        """Keep other runs out of these cells, while they are locked, built and used."""

    def lock(self, spec: CellSpec, wheels: tuple[Wheel, ...], baseline: Lock | None) -> Lock:
        """Packages keep the versions of the baseline's lock where they can."""

    def build(self, spec: CellSpec, lock: Lock) -> Environment: ...

    def run(self, job: JobSpec, environment: Environment) -> JobResult: ...

    def replay(self, wanted: Replay) -> Replayed | NotCompared:
        """Make a recording's calls on the baseline's torch and on a candidate's."""

    def conditions(self, job: JobSpec, environment: Environment) -> object:
        """What a job's result could depend on beyond its spec, for the fingerprint."""


def reader_for(matrix: Matrix) -> IndexReader:
    note_secrets(matrix)
    access = find_access(matrix.indexes, matrix.project)
    return IndexReader(replace(access, logins=logins_of(matrix, access)))


class LocalMachine:
    """A `Machine` whose logs go to a run's folder."""

    def __init__(self, matrix: Matrix, folder: RunFolder, progress: Progress, files: ProjectFiles) -> None:
        self.reader = reader_for(matrix)
        self._folder, self._progress = folder, progress
        self._files = files

    def lacking(self, cell: Cell) -> str:
        return lacking_here(cell.accelerator, cell.os)

    def check_python(self, spec: CellSpec) -> None:
        find_python(spec.cell.python)

    def cores(self, cell: Cell) -> int:
        if cell.accelerator != "cpu":
            return 1
        return max(1, min(usable_cores(), psutil.virtual_memory().available // _WORKER_MEMORY, _MOST_WORKERS))

    def read_code(self, matrix: Matrix) -> Snapshot:
        return self._files.snapshot(matrix)

    def resolve(self, matrix: Matrix, cell_ids: Collection[str]) -> Plan:
        return resolve(matrix, self.reader, today(), cell_ids)

    @contextlib.contextmanager
    def claim(self, specs: Sequence[CellSpec], *, waits: bool = True) -> Iterator[None]:
        def waiting(cell: Cell) -> None:
            if not waits:
                raise BlockingIOError(f"another run is using {cell.id}")
            self._progress.doing(cell.id, "waiting for another run to finish with it")

        with contextlib.ExitStack() as claims:
            # Always in one order, so that two runs cannot deadlock.
            for spec in sorted(specs, key=lambda spec: spec.cell.id):
                claims.enter_context(claim(cell_folder(spec.project, spec.cell), partial(waiting, spec.cell)))
            yield

    def lock(self, spec: CellSpec, wheels: tuple[Wheel, ...], baseline: Lock | None) -> Lock:
        builder = self.builder(spec)
        with _with_short_paths(builder):
            return builder.lock(wheels, baseline.versions if baseline else {})

    def build(self, spec: CellSpec, lock: Lock) -> Environment:
        builder = self.builder(spec)
        with _with_short_paths(builder):
            return builder.build(lock)

    def replay(self, wanted: Replay) -> Replayed | NotCompared:
        name, candidate = wanted.job.suite.name, wanted.candidate.cell.id
        self._progress.doing(f"{candidate}: {name}", "comparing values")
        try:
            return replay(wanted, self._log(wanted.job.cell, f"{name}.values"))
        finally:
            self._progress.finished(f"{candidate}: {name}")

    def run(self, job: JobSpec, environment: Environment) -> JobResult:
        if job.packages:
            try:
                environment = self.builder(job.cell).with_packages(environment, job.packages)
            except SetupFailed as failed:  # the cell itself is still sound
                return JobResult(job.suite.name, State.SETUP_FAILED, fault=failed.fault)
        return run_recorded(job, environment, partial(self._run, environment=environment))

    def _run(self, job: JobSpec, environment: Environment) -> JobResult:
        name = job.suite.name
        label = f"{job.cell.cell.id}: {name}"
        doing = partial(self._progress.doing, label, "confirming" if job.is_rerun else "running")
        log = self._log(job.cell, f"{name}.reruns" if job.is_rerun else name)
        if job.is_trial:
            doing = partial(self._progress.doing, label, "running", detail="a trial")
            log = self._log(job.cell, f"{name}.trials")
        failed: list[TestResult] = []

        def show(done: str) -> None:
            doing(detail=f"{done}, {len(failed)} failed" if failed else done)

        doing()
        try:
            with attempt(job, environment) as prepared:
                run = partial(
                    run_job, environment=prepared, log=log, listeners=Listeners(show, failed.append)
                )
                result = run_with_evidence(job, prepared, run)
                if dropped := prepared.mounts.dropped():
                    result = replace(result, notes=(*result.notes, dropped))
        finally:
            self._progress.finished(label)
        return without_spaces(from_the_project(result, environment.checkout), known_folders(job.cell))

    def conditions(self, job: JobSpec, environment: Environment) -> object:
        variables = environment.variables(job.suite.env)
        telling = telling_variables(variables)
        programs = sorted(IN_CELL.rglob("*.py"))
        if compiler := find_compiler(variables):
            programs.append(compiler.resolve())
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in programs]
        return (telling, stamps, platform.uname()[:5], os.cpu_count())

    def builder(self, spec: CellSpec) -> Builder:
        def warn(warning: str) -> None:
            self._progress.say(f"warning: {spec.cell.id}: {warning}")

        def doing(what: str, detail: str = "") -> None:
            self._progress.doing(spec.cell.id, what, detail=detail)

        return Builder(spec, self.reader, self._log(spec, "setup"), self._files, doing, warn)

    def _log(self, spec: CellSpec, name: str) -> Log:
        return Log(self._folder.log(spec.cell.id, name))


@contextlib.contextmanager
def _with_short_paths(builder: Builder) -> Iterator[None]:
    try:
        yield
    except SetupFailed as failed:
        job = JobResult("setup", State.SETUP_FAILED, fault=failed.fault)
        failed.fault = from_the_project(job, builder.checkout).fault or failed.fault
        raise


def known_folders(spec: CellSpec) -> list[Path]:
    """Those that may turn up in a failure's text."""
    named = (os.environ.get("UV_CACHE_DIR", ""), tempfile.gettempdir())
    own = (spec.project, storage.cache_folder(), cell_folder(spec.project, spec.cell), Path.home())
    return [*own, *map(Path, named)]

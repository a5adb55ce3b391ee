"""Each cell's result so far. It is the one thing that the stages change, and is always current on disk."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, Fault, Installed, JobResult, Run, State
from pinbump.pipeline.folder import RunFolder, now
from pinbump.report.progress import Progress
from pinbump.report.words import job_words
from pinbump.triage.driver import summary_of


class Ledger:
    """Safe to use from several threads."""

    def __init__(self, run: Run, folder: RunFolder, progress: Progress) -> None:
        self.run = run
        self.results: dict[str, CellResult] = {}
        self._folder, self._progress = folder, progress
        self._changing = threading.RLock()

    def plan(self, cell: Cell, suites: Collection[str]) -> None:
        """Give the cell a result in which these suites are pending. It is stored at its first change."""
        jobs = [
            JobResult(name, State.PENDING if name in suites else State.DESELECTED) for name in self.run.suites
        ]
        self.results[cell.id] = CellResult(cell, self.run, tuple(jobs))

    def add_notes(self, *notes: str) -> None:
        for note in notes:
            if note not in self.run.notes:
                self._progress.say(note)
        self.run = replace(self.run, notes=tuple(dict.fromkeys((*self.run.notes, *notes))))
        self._folder.write_run(self.run)

    def job(self, cell_id: str, suite: str) -> JobResult | None:
        result = self.results.get(cell_id)
        return result.job(suite) if result else None

    def pending(self, cell_id: str) -> list[str]:
        return [job.suite for job in self.results[cell_id].jobs if job.state is State.PENDING]

    def set_installed(self, cell_id: str, installed: Installed | None, more_suites: Collection[str]) -> None:
        with self._changing:
            result = self.results[cell_id] = replace(self.results[cell_id], installed=installed)
            self.record(
                cell_id, *(JobResult(name, State.PENDING) for name in more_suites if not result.job(name))
            )

    def record(self, cell_id: str, *jobs: JobResult) -> None:
        """Each takes the place of its suite's job. One that was not planned comes first."""
        with self._changing:
            result = self.results[cell_id]
            newer = {job.suite: job for job in jobs}
            planned = [newer.pop(job.suite, job) for job in result.jobs]
            result = replace(result, jobs=(*newer.values(), *planned), run=self.run, updated=now())
            self.results[cell_id] = result
            self._folder.write_result(result)

    def finish(self, cell_id: str, job: JobResult) -> None:
        self.record(cell_id, job)
        if job.state is not State.DESELECTED and job.suite not in self.run.checks:
            self._folder.write_junit(cell_id, job)
        summary = summary_of(job, is_check=job.suite in self.run.checks)
        cost = "reused" if job.reused_from else f"{job.seconds:.0f} s"
        self._progress.say(f"{cell_id}: {job.suite}: {job_words(summary)} ({cost})")

    def end(self, cell_id: str, state: State, fault: Fault) -> None:
        """Give every job of the cell that has not run this state."""
        suites = self.pending(cell_id)
        if suites:
            self._progress.say(f"{cell_id}: {state.words}: {fault.failure.message}")
            with contextlib.suppress(OSError):  # the report is still drawn from memory
                self.record(cell_id, *(JobResult(suite, state, fault=fault) for suite in suites))

    @contextlib.contextmanager
    def timed(self, cell_id: str, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        with self._changing:
            result = self.results[cell_id]
            seconds = round(result.seconds.get(stage, 0) + time.monotonic() - started, 1)
            self.results[cell_id] = replace(result, seconds=result.seconds | {stage: seconds})

"""The report job's merge. The plan says which cells count and by what policy; artifacts give only results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.environment.lock import sha256_of
from pinbump.github.artifacts import Upload
from pinbump.github.executions import Execution
from pinbump.github.layout import GitHubJob, Layout
from pinbump.model.cells import Cell
from pinbump.model.results import RESULT_FILE, CellResult, Fault, JobResult, Run, State
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.merge import Merged
from pinbump.triage.matrix_run import stand_in
from pinbump.util import storage


@dataclass(frozen=True)
class Gathering:
    plan: RunFolder
    run: Run
    layout: Layout
    uploads: Mapping[str, Upload]
    executions: Mapping[str, Execution]  # empty if GitHub could not be asked
    attempt: int
    scratch: Path

    def merged(self) -> Merged:
        results, sources = {}, {}
        for cell in self.run.cells:
            if cell.id in self.run.deselected_cells:
                continue
            jobs = [job for job in self.layout.jobs if job.cell == cell.id]
            sources[cell.id] = [self.plan.cell(cell.id), *(self._folder(job, cell) for job in jobs)]
            result = self._result_of(jobs[0], cell) if jobs else self.plan.read_result(cell.id)
            if result:
                results[cell.id] = result
        return Merged(self.run, results, sources)

    def _folder(self, job: GitHubJob, cell: Cell) -> Path:
        return self.scratch / job.id / cell.id

    def _result_of(self, job: GitHubJob, cell: Cell) -> CellResult:
        upload, execution = self.uploads.get(job.id), self.executions.get(job.id)
        absent = execution.state if execution else State.MISSING
        status = f" (GitHub says: {execution.outcome.replace('_', ' ')})" if execution else ""
        if not upload:
            return stand_in(cell, self.run, absent, f"its job left no result{status}")
        if execution and execution.supersedes(upload.attempt):
            why = f"attempt {execution.attempt} of its job left no result{status}"
            return stand_in(cell, self.run, absent, why)
        if not execution and upload.attempt < self.attempt:
            why = f"its result is from attempt {upload.attempt}, and GitHub did not say if it ran again"
            return stand_in(cell, self.run, State.MISSING, why)
        try:
            upload.unpack(self.scratch / job.id)
            result = self._read(job, cell)
        except storage.UnreadableFile as error:
            why = str(error).replace(str(self._folder(job, cell) / RESULT_FILE), RESULT_FILE)
            return stand_in(cell, self.run, State.UNREADABLE, f"its artifact cannot be used: {why}")
        # A suite that the change added is left out on the merge base. Nothing else may be.
        may_skip = cell.role == "baseline" and bool(self.run.revision.merge_base)

        def settled(ran: JobResult) -> JobResult:
            if ran.state is State.PENDING or (ran.state is State.DESELECTED and not may_skip):
                return replace(ran, state=absent, fault=Fault.said(f"its job did not run this suite{status}"))
            return replace(ran, deleted=())

        planned = (ran for ran in result.jobs if ran.suite in job.suites)
        return replace(result, run=self.run, jobs=tuple(map(settled, planned)))

    def _read(self, job: GitHubJob, cell: Cell) -> CellResult:
        result = storage.read_json(self._folder(job, cell) / RESULT_FILE, CellResult)
        lock = self.plan.read_lock(cell.id)
        torch = result.installed.torch_sha256 if result.installed else ""
        if result.cell != cell:
            raise storage.UnreadableFile("it is another cell's")
        if result.run.revision.commit != self.run.revision.commit:
            raise storage.UnreadableFile("it is not of the plan's commit")
        ran = result.installed or any(each.tests for each in result.jobs)
        if not lock or (ran and torch != sha256_of(lock.entry("torch"))):
            raise storage.UnreadableFile("it is not of the plan's torch wheel")
        return result

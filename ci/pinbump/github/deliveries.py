"""What one GitHub job delivered, checked against the plan. Whatever is amiss becomes a state that blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.github.artifacts import Upload
from pinbump.github.executions import Execution
from pinbump.github.layout import GitHubJob
from pinbump.locks.lock import sha256_of
from pinbump.model.cells import Cell
from pinbump.model.results import RESULT_FILE, CellResult, Fault, JobResult, Run, State
from pinbump.model.specs import Shard
from pinbump.pipeline.folder import RunFolder
from pinbump.util import storage


@dataclass(frozen=True)
class Deliveries:
    plan: RunFolder
    run: Run
    uploads: Mapping[str, Upload]
    executions: Mapping[str, Execution]  # empty if GitHub could not be asked
    attempt: int
    scratch: Path
    _unpacked: set[str] = field(default_factory=set)

    def folder(self, job: GitHubJob, cell: Cell) -> Path:
        return self.scratch / job.id / cell.id

    def result(self, job: GitHubJob, cell: Cell) -> CellResult:
        """Of the job's own cell or its baseline, with the job's suites alone and no word of shards.

        Its `updated` is empty if the job delivered nothing of use.
        """
        upload, execution = self.uploads.get(job.id), self.executions.get(job.title)
        absent = execution.state if execution else State.MISSING
        status = f" (GitHub says: {execution.outcome.replace('_', ' ')})" if execution else ""
        who = "its job" if job.id == cell.id else f"the job {job.id}"

        def nothing(state: State, why: str) -> CellResult:
            suites = [suite for suite in self.run.suites if suite in job.suites]
            return CellResult(
                cell, self.run, tuple(JobResult(suite, state, fault=Fault.said(why)) for suite in suites)
            )

        if not upload:
            return nothing(absent, f"{who} left no result{status}")
        if execution and execution.supersedes(upload.attempt):
            return nothing(absent, f"attempt {execution.attempt} of {who} left no result{status}")
        if not execution and upload.attempt < self.attempt:
            why = f"its result is from attempt {upload.attempt}, and GitHub did not say if {who} ran again"
            return nothing(State.MISSING, why)
        try:
            result = self._read(job, cell, upload)
        except storage.UnreadableFile as error:
            why = str(error).replace(str(self.folder(job, cell) / RESULT_FILE), RESULT_FILE)
            return nothing(State.UNREADABLE, f"the artifact of {who} cannot be used: {why}")

        def settled(ran: JobResult) -> JobResult:
            ran = replace(ran, deleted=(), selection=replace(ran.selection, shard=None))
            # A suite that the change added is left out on the merge base, and a shard may hold no test.
            is_on_base = cell.role == "baseline" and bool(self.run.revision.merge_base)
            may_skip = is_on_base or (job.splits(ran.suite) and ran.split)
            if ran.state is State.PENDING or (ran.state is State.DESELECTED and not may_skip):
                return replace(ran, state=absent, fault=Fault.said(f"{who} did not run this suite{status}"))
            return ran

        jobs = tuple(settled(ran) for ran in result.jobs if ran.suite in job.suites)
        return replace(result, run=self.run, jobs=jobs)

    def _read(self, job: GitHubJob, cell: Cell, upload: Upload) -> CellResult:
        if job.id not in self._unpacked:
            upload.unpack(self.scratch / job.id)
            self._unpacked.add(job.id)
        result = storage.read_json(self.folder(job, cell) / RESULT_FILE, CellResult)
        if result.cell != cell:
            raise storage.UnreadableFile("it is another cell's")
        if result.run.revision.commit != self.run.revision.commit:
            raise storage.UnreadableFile("it is not of the plan's commit")
        lock = self.plan.read_lock(cell.id)
        torch = result.installed.torch_sha256 if result.installed else ""
        has_run = result.installed or any(ran.tests for ran in result.jobs)
        if not lock or (has_run and torch != sha256_of(lock.entry("torch"))):
            raise storage.UnreadableFile("it is not of the plan's torch wheel")
        for ran in result.jobs:
            planned = Shard(job.shard, job.shards) if job.splits(ran.suite) else None
            if (ran.tests or ran.split) and ran.selection.shard != planned:
                raise storage.UnreadableFile("it is not of the planned shard")
        return result

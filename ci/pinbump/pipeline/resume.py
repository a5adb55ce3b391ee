"""--resume: what a run notes down so that it can be continued, and what of it is then kept."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import ClassVar

from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.specs import Request, Snapshot, fingerprint
from pinbump.pipeline.failed import retrying
from pinbump.pipeline.folder import RESUME_FILE, RunFolder, shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import Scope, load_scope
from pinbump.util import storage
from pinbump.util.errors import InputError
from pinbump.wheels.resolve import Plan, Resolved


@dataclass(frozen=True)
class Checkpoint:
    NEEDS_SECRETS: ClassVar = True  # to reach its wheels, whose addresses are stored with ${NAME}

    request: Request
    settings: str
    code: Snapshot
    wheels: dict[str, Resolved] = field(default_factory=dict)  # so that `latest` stays what it was

    @classmethod
    def of(cls, request: Request, lab: Lab) -> "Checkpoint":
        # Resolved, since reports/latest moves on.
        from_run = request.from_run and Path(shown_path(request.from_run.resolve()))
        request = replace(request, matrix=Request.matrix, from_run=from_run)
        return cls(request, _settings(lab.scope), lab.code(lab.scope.cells[-1]))

    def write(self, folder: RunFolder) -> None:
        storage.write_text(folder.path / RESUME_FILE, storage.to_json(self, compact=True))


@contextlib.contextmanager
def write_checkpoint(lab: Lab, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """Before the run, in case it is killed, and after it, without the files that the run itself changed."""
    checkpoint.write(lab.folder)
    yield checkpoint
    with contextlib.suppress(OSError, storage.UnreadableFile):
        stored = storage.read_json(lab.folder.path / RESUME_FILE, Checkpoint)
        now = lab.machine.read_code(lab.scope.matrix)
        is_shared = lab.scope.matrix.checkout == "shared"
        code = stored.code.after_run(now, is_shared=is_shared)
        replace(stored, code=code).write(lab.folder)


def resolve_resumably(lab: Lab, checkpoint: Checkpoint | None) -> Plan:
    """The wheels that the checkpoint has are kept. The rest are resolved, and added to it."""
    cells = lab.scope.cells
    if not checkpoint:
        return lab.resolve(cells)
    is_whole = all(cell.id in checkpoint.wheels for cell in cells)
    plan = Plan() if is_whole else lab.resolve(cells)
    plan.cells.update(checkpoint.wheels)
    wheels = {cell_id: answer for cell_id, answer in plan.cells.items() if isinstance(answer, Resolved)}
    replace(checkpoint, wheels=wheels).write(lab.folder)
    return plan


def _settings(scope: Scope) -> str:
    return fingerprint([scope.job(cell, suite) for cell in scope.cells for suite in scope.selections])


def reopen(asked: Request, folder: RunFolder) -> tuple[Scope, Checkpoint]:
    name = shown_path(folder.path)
    if not (folder.path / RESUME_FILE).is_file():
        raise InputError(f"--resume: {name} holds no run to resume. Name its folder, or leave --resume out.")
    checkpoint, run = storage.read_json(folder.path / RESUME_FILE, Checkpoint), folder.read_run()
    request = replace(checkpoint.request, matrix=asked.matrix)
    for option in fields(Request):
        given, first = getattr(asked, option.name), getattr(request, option.name)
        if option.name != "from_run" and given and given != first:
            raise InputError(f"--resume: {name} was started with other options. Give the same ones, or none.")
    scope = load_scope(request)
    if run.retried:
        scope = replace(retrying(scope, run.retried), run=run)
    notes = tuple(dict.fromkeys((*run.notes, "This run was resumed")))
    return replace(scope, run=replace(scope.run, started=run.started, notes=notes)), checkpoint


def check_unchanged(lab: Lab, checkpoint: Checkpoint) -> None:
    """Results of other code or other settings must not be mixed with new ones."""
    if _settings(lab.scope) != checkpoint.settings:
        changed = "the matrix or pinbump"
    else:
        changed = checkpoint.code.first_change(lab.code(lab.scope.cells[-1]))
    if changed:
        name = shown_path(lab.folder.path)
        raise InputError(f"--resume: {changed} has changed since {name} ran. Start a new run.")


def finished_parts(scope: Scope, folder: RunFolder) -> Mapping[str, CellResult]:
    """Each cell's stored result, in which every job that is still to run is pending."""
    kept: dict[str, CellResult] = {}
    for cell in scope.cells:
        stored = folder.read_result(cell.id)
        if not stored or stored.run.started != scope.run.started or not folder.read_lock(cell.id):
            continue
        jobs = [job if _stands(job) else JobResult(job.suite, State.PENDING) for job in stored.jobs]
        kept[cell.id] = replace(stored, jobs=tuple(jobs))
    return {cell_id: _doubted(result, kept, scope) for cell_id, result in kept.items()}


def _doubted(result: CellResult, kept: Mapping[str, CellResult], scope: Scope) -> CellResult:
    """The machine or its variables may have changed since the run stopped.

    So if either side of a suite still has work to do, the baseline's kept result is rechecked like a
    reused one, and the candidate's failures are confirmed again.
    """
    cell = result.cell
    partners = [cell.baseline] if cell.baseline else [c.id for c in scope.cells if c.baseline == cell.id]

    def is_through(cell_id: str, suite: str) -> bool:
        job = kept[cell_id].job(suite) if cell_id in kept else None
        return job is not None and job.state is not State.PENDING and not job.unconfirmed

    jobs = []
    for job in result.jobs:
        if not job.seconds or all(is_through(partner, job.suite) for partner in partners):
            jobs.append(job)
        elif cell.baseline:
            jobs.append(replace(job, unconfirmed=True, reruns=()))
        else:
            jobs.append(replace(job, reused_from=job.reused_from or result.updated))
    return replace(result, jobs=tuple(jobs))


def _stands(job: JobResult) -> bool:
    """A crash or a timeout is a result: running it until it passes would hide it."""
    endings = (State.CRASHED, State.TIMED_OUT, State.STOPPED_EARLY)
    ran_to_an_end = job.state in endings or (job.fault and job.fault.in_project)
    return job.state in (State.COMPLETED, State.DESELECTED) or bool(job.seconds and ran_to_an_end)

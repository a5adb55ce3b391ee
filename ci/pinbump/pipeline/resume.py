"""--resume: what a run notes down so that it can be continued, and what of it is then kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from pinbump import __version__
from pinbump.model.results import CellResult, JobResult, State
from pinbump.pipeline.folder import REPORTS, RESUME_FILE, RunFolder
from pinbump.pipeline.scope import Request, Scope, load_scope, shown_path
from pinbump.pipeline.snapshot import Snapshot
from pinbump.util import storage
from pinbump.util.errors import InputError
from pinbump.wheels.resolve import Plan, Resolved


@dataclass(frozen=True)
class Checkpoint:
    request: Request
    settings: str
    code: Snapshot
    wheels: dict[str, Resolved] = field(default_factory=dict)  # so that `latest` stays what it was

    @classmethod
    def of(cls, request: Request, scope: Scope, folder: RunFolder) -> "Checkpoint":
        # Resolved, since reports/latest moves on.
        from_run = request.from_run and Path(shown_path(request.from_run.resolve()))
        request = replace(request, matrix=Request.matrix, from_run=from_run)
        return cls(request, _settings(scope), _code(scope, folder))

    def with_wheels(self, plan: Plan) -> "Checkpoint":
        return replace(self, wheels={c: w for c, w in plan.cells.items() if isinstance(w, Resolved)})

    def after_run(self, scope: Scope, folder: RunFolder) -> "Checkpoint":
        return replace(self, code=self.code.after_run(_code(scope, folder)))

    def write(self, folder: RunFolder) -> None:
        storage.write_text(folder.path / RESUME_FILE, storage.to_json(self, compact=True))


def _settings(scope: Scope) -> str:
    matrix = scope.matrix
    tested = (matrix.cells, matrix.cell_env, matrix.install, matrix.suites, matrix.tier, matrix.models)
    return storage.short_hash(
        repr((__version__, tested, matrix.shims, matrix.checkout, scope.run.revision.merge_base))
    )


def _code(scope: Scope, folder: RunFolder) -> Snapshot:
    return Snapshot.of(scope.matrix, (folder.path, scope.matrix.project / REPORTS))


def reopen(asked: Request, folder: RunFolder) -> tuple[Scope, Checkpoint]:
    """Results of other code or other settings would be mixed with new ones, so such a run is refused."""
    name = shown_path(folder.path)
    if not (folder.path / RESUME_FILE).is_file():
        raise InputError(f"--resume: {name} holds no run to resume. Name its folder, or leave --resume out.")
    checkpoint, run = storage.read_json(folder.path / RESUME_FILE, Checkpoint), folder.read_run()
    request = replace(checkpoint.request, matrix=asked.matrix)
    for option in (each for each in fields(Request) if each.name != "from_run"):
        given, first = getattr(asked, option.name), getattr(request, option.name)
        if given and given != first:
            raise InputError(f"--resume: {name} was started with other options. Give the same ones, or none.")
    scope = load_scope(request)
    if _settings(scope) != checkpoint.settings:
        changed = "the matrix or pinbump"
    else:
        changed = checkpoint.code.first_change(_code(scope, folder))
    if changed:
        raise InputError(f"--resume: {changed} has changed since {name} ran. Start a new run.")
    notes = tuple(dict.fromkeys((*run.notes, "This run was resumed")))
    return replace(scope, run=replace(scope.run, started=run.started, notes=notes)), checkpoint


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
    """The machine or its variables may have changed, so a pair with work left gets the checks of a reuse."""
    cell = result.cell
    partners = [cell.baseline] if cell.baseline else [c.id for c in scope.cells if c.baseline == cell.id]

    def doubt(job: JobResult) -> JobResult:
        others = (kept[each].job(job.suite) if each in kept else None for each in partners)
        if not job.seconds or all(o and o.state is not State.PENDING and not o.unconfirmed for o in others):
            return job
        if cell.baseline:
            return replace(job, unconfirmed=True, reruns=())
        return replace(job, reused_from=job.reused_from or result.updated)

    return replace(result, jobs=tuple(map(doubt, result.jobs)))


def _stands(job: JobResult) -> bool:
    """A crash or a timeout is a result: running it until it passes would hide it."""
    ran_to_an_end = job.state in (State.CRASHED, State.TIMED_OUT) or (job.fault and job.fault.in_project)
    return job.state in (State.COMPLETED, State.DESELECTED) or bool(job.seconds and ran_to_an_end)

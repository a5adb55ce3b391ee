"""--resume: what a run notes down so that it can be continued, and what of it is then kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from pinbump import __version__, storage
from pinbump.environment.source import Snapshot
from pinbump.errors import InputError
from pinbump.index.resolve import Plan, Resolved
from pinbump.results import CellResult, JobResult, State
from pinbump.runs.folder import REPORTS, RESUME_FILE, RunFolder
from pinbump.runs.scope import Request, Scope, load_scope, shown_path


@dataclass(frozen=True)
class Checkpoint:
    request: Request
    settings: str
    code: Snapshot | None = None  # in a git repository, the run's revision serves
    wheels: dict[str, Resolved] = field(default_factory=dict)  # so that `latest` stays what it was

    @classmethod
    def of(cls, request: Request, scope: Scope, folder: RunFolder) -> "Checkpoint":
        from_run = request.from_run and Path(
            shown_path(request.from_run.resolve())
        )  # reports/latest moves on
        request = replace(request, matrix=Request.matrix, from_run=from_run)
        return cls(request, _settings(scope), None if scope.run.revision.commit else _code(scope, folder))

    def with_wheels(self, plan: Plan) -> "Checkpoint":
        return replace(self, wheels={c: w for c, w in plan.cells.items() if isinstance(w, Resolved)})

    def write(self, folder: RunFolder) -> None:
        storage.write_text(folder.path / RESUME_FILE, storage.to_json(self, compact=True))


def _settings(scope: Scope) -> str:
    matrix = scope.matrix
    tested = (matrix.cells, matrix.cell_env, matrix.install, matrix.suites, matrix.tier, matrix.models)
    return storage.short_hash(repr((__version__, tested, matrix.shims, matrix.checkout)))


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
    changes = {
        "the matrix or pinbump": _settings(scope) != checkpoint.settings,
        "the project's code": scope.run.revision != run.revision
        or (checkpoint.code and not checkpoint.code.still_holds(_code(scope, folder))),
    }
    if changed := next((what for what, differs in changes.items() if differs), ""):
        raise InputError(f"--resume: {changed} has changed since {name} began. Start a new run.")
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
        if cell.baseline:
            # Against a baseline that is yet to run, nothing has been confirmed.
            before = kept[cell.baseline].jobs if cell.baseline in kept else ()
            known = {job.suite for job in before if job.state is not State.PENDING}
            jobs = [
                replace(job, unconfirmed=True) if job.seconds and job.suite not in known else job
                for job in jobs
            ]
        kept[cell.id] = replace(stored, jobs=tuple(jobs))
    return kept


def _stands(job: JobResult) -> bool:
    """A crash or a timeout is a result: running it until it passes would hide it."""
    ran_to_an_end = job.state in (State.CRASHED, State.TIMED_OUT) or (job.fault and job.fault.in_project)
    return job.state in (State.COMPLETED, State.DESELECTED) or bool(job.seconds and ran_to_an_end)

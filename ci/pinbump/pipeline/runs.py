"""The stages of a run, in order. The command line and the nox sessions both come here."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timezone
from pathlib import Path

from pinbump.environment.caches import drop_old_nightlies
from pinbump.jobs.pytest_job import INTERRUPTED
from pinbump.jobs.runners import NO_COMPILER, lacks_compiler
from pinbump.matrix.install_steps import urls_in
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, Fault, Run, State
from pinbump.model.settings import Matrix
from pinbump.model.triage import Triage
from pinbump.pipeline.cell_run import CellRun, Context
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.folder import REPORTS, RunFolder
from pinbump.pipeline.resume import Checkpoint, finished_parts, reopen
from pinbump.pipeline.schedule import run_together
from pinbump.pipeline.scope import Request, Scope, shown_path
from pinbump.report.progress import Progress
from pinbump.triage.history import Earlier, with_history
from pinbump.triage.matrix_run import triage_run
from pinbump.util import storage
from pinbump.util.platforms import lacking_here
from pinbump.wheels.access import find_access
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Plan, Resolved, resolve

_PASSED_OVER_NOTES = 10
_SPACE_IN_CACHE = "AOTInductor cannot compile under a path with a space. Set PINBUMP_CACHE_DIR to one without"


@dataclass(frozen=True)
class FinishedRun:
    triage: Triage
    folder: RunFolder
    interrupted: bool = False


def today() -> date:
    return datetime.now(timezone.utc).date()


def reader_for(matrix: Matrix) -> IndexReader:
    access = find_access(matrix.indexes, matrix.project)
    return IndexReader(replace(access, logins=urls_in(matrix.install, matrix.project)))


def open_context(scope: Scope, out: Path | None) -> Context:
    reader = reader_for(scope.matrix)
    return Context(
        scope, RunFolder.at(out) if out else RunFolder.fresh(scope.matrix.project), reader, Progress()
    )


def run_matrix(
    scope: Scope, out: Path | None = None, history: Sequence[Path] = (), request: Request | None = None
) -> FinishedRun:
    """Run the selected cells, and write the report whatever happens to them.

    Given the request that the scope came from, the run can be resumed.
    """
    earlier = find_earlier([*history, out or scope.matrix.project / REPORTS], scope.run.profile)
    context = open_context(scope, out)
    with context.folder.exclusive():
        context.folder.clear({*context.folder.stored_cells(), *(cell.id for cell in scope.matrix.cells)})
        checkpoint = Checkpoint.of(request, scope, context.folder) if request else None
        return _run(context, earlier, checkpoint, {})


def resume_matrix(request: Request, out: Path, history: Sequence[Path] = ()) -> FinishedRun:
    """Run what the run in `out` left undone, on the same wheels, and report on all of it."""
    folder = RunFolder(out.resolve())
    with folder.exclusive():
        scope, checkpoint = reopen(request, folder)
        in_reports = folder.path.parent == (reports := scope.matrix.project.resolve() / REPORTS)
        earlier = find_earlier([*history, *([reports] if in_reports else [])], scope.run.profile)
        kept = finished_parts(scope, folder)
        folder.clear_reports()
        return _run(open_context(scope, out), earlier, checkpoint, kept)


def _run(
    context: Context,
    earlier: Sequence[Earlier],
    checkpoint: Checkpoint | None,
    kept: Mapping[str, CellResult],
) -> FinishedRun:
    scope, folder = context.scope, context.folder
    runs: dict[str, CellRun] = {}
    for cell in scope.cells:
        runs[cell.id] = CellRun(context, cell, runs.get(cell.baseline))
        if cell.id in kept:
            runs[cell.id].adopt(kept[cell.id], folder.read_lock(cell.id))
    suites = [suite for suite in scope.matrix.suites if suite.name in scope.suites]
    if any(lacks_compiler(suite, scope.matrix.cell_env[cell.id]) for suite in suites for cell in scope.cells):
        context.progress.say(f"warning: {NO_COMPILER}")
    if "aoti" in scope.suites and " " in str(storage.cache_folder()):
        context.progress.say(f"warning: {_SPACE_IN_CACHE}")
    interrupted = False
    try:
        with _running(context, list(runs.values())):
            for run in runs.values():
                run.find_interpreter()
            checkpoint = _plan_resumably(context, checkpoint)
            for baseline in (run for run in runs.values() if not run.baseline):
                run_together([baseline, *(run for run in runs.values() if run.baseline is baseline)])
            drop_old_nightlies(scope.matrix)
    except KeyboardInterrupt:
        interrupted = True
    if checkpoint:
        with contextlib.suppress(OSError):
            checkpoint.after_run(scope, folder).write(folder)
    results = {cell_id: run.result for cell_id, run in runs.items()}
    return FinishedRun(write_report(context.scope.run, results, folder, earlier), folder, interrupted)


def _plan_resumably(context: Context, checkpoint: Checkpoint | None) -> Checkpoint | None:
    cells = context.scope.cells
    if not checkpoint:
        plan_cells(context, cells)
        return None
    checkpoint.write(context.folder)
    if not all(cell.id in checkpoint.wheels for cell in cells):
        plan_cells(context, cells)
    context.plan.cells.update(checkpoint.wheels)
    checkpoint = checkpoint.with_wheels(context.plan)
    checkpoint.write(context.folder)
    return checkpoint


def run_cell(scope: Scope, cell: Cell, out: Path | None = None) -> tuple[CellResult, RunFolder]:
    """Run one cell and no other. Its baseline's result and lock are used if `out` has them."""
    context = open_context(scope, out)
    context.folder.clear([cell.id])
    baseline = CellRun(context, scope.matrix.cell(cell.baseline)) if cell.baseline else None
    if baseline:
        baseline.adopt(context.folder.read_result(cell.baseline), context.folder.read_lock(cell.baseline))
    run = CellRun(context, cell, baseline)
    with _running(context, [run]), contextlib.closing(baseline or run):
        plan_cells(context, [cell, *([baseline.cell] if baseline else [])])
        run_together([run])
    return run.result, context.folder


def plan_cells(context: Context, cells: Sequence[Cell]) -> None:
    """Resolve the cells to wheels, unless --from has settled that, and note what was learnt."""
    scope = context.scope
    if not scope.locks:
        context.progress.say("Resolving wheels")
        context.plan = resolve(scope.matrix, context.reader, today(), {cell.id for cell in cells})
        notes = _notes(context.plan, cells)
        for note in notes:
            context.progress.say(note)
        context.scope = replace(
            scope, run=replace(scope.run, notes=tuple(dict.fromkeys((*scope.run.notes, *notes))))
        )
    context.folder.write_run(context.scope.run)


def write_report(
    run: Run, results: Mapping[str, CellResult], folder: RunFolder, earlier: Sequence[Earlier]
) -> Triage:
    earlier = [each for each in earlier if each.triage.started < run.started]
    triage = with_history(triage_run(run, results, today(), shown_path(folder.path)), results, earlier)
    folder.write_reports(triage)
    return triage


@contextlib.contextmanager
def _running(context: Context, runs: Sequence[CellRun]) -> Iterator[None]:
    """Every cell has a result on disk from the start, and none is left pending at the end."""
    context.folder.write_run(context.scope.run)
    for run in runs:
        run.save()
    state, why = State.CANCELLED, INTERRUPTED
    try:
        with context.progress.shown():
            yield
    except Exception as error:
        state, why = State.CRASHED, context.reader.access.redactor()(f"pinbump failed: {error!r}")
    finally:
        for run in runs:
            run.end(state, Fault.said(why))
            run.close()


def _notes(plan: Plan, cells: Sequence[Cell]) -> list[str]:
    notes = [*plan.warnings, *map(str, plan.passed_over[:_PASSED_OVER_NOTES])]
    if (more := len(plan.passed_over) - _PASSED_OVER_NOTES) > 0:
        notes.append(f"{more} more versions were passed over; `pinbump plan` lists them")
    for cell in cells:
        if lacking_here(cell.accelerator, cell.os) and not isinstance(
            answer := plan.cells[cell.id], Resolved
        ):
            notes.append(f"{cell.id} would be unavailable on any machine: {answer}")
    return notes

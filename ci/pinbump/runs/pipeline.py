"""The stages of a run, in order. The command line and the nox sessions both come here."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timezone
from pathlib import Path

from pinbump.environment.caches import drop_old_nightlies
from pinbump.index.access import find_access
from pinbump.index.reader import IndexReader
from pinbump.index.resolve import Plan, Resolved, resolve
from pinbump.jobs.run import NO_COMPILER, lacks_compiler
from pinbump.matrix.model import Cell, Matrix
from pinbump.matrix.steps import urls_in
from pinbump.platforms import lacking_here
from pinbump.report.progress import Progress
from pinbump.results import CellResult, Fault, Run, State
from pinbump.runs.cell_run import CellRun, Context
from pinbump.runs.earlier import find_earlier
from pinbump.runs.folder import REPORTS, RunFolder
from pinbump.runs.schedule import run_together
from pinbump.runs.scope import Scope, shown_path
from pinbump.triage.cells import triage_run
from pinbump.triage.history import Earlier, with_history
from pinbump.triage.model import Triage

_PASSED_OVER_NOTES = 10


@dataclass(frozen=True)
class Outcome:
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


def run_matrix(scope: Scope, out: Path | None = None, history: Sequence[Path] = ()) -> Outcome:
    """Run the selected cells, and write the report whatever happens to them."""
    earlier = find_earlier([*history, out or scope.matrix.project / REPORTS], scope.run.profile)
    context = open_context(scope, out)
    context.folder.clear({*context.folder.stored_cells(), *(cell.id for cell in scope.matrix.cells)})
    runs: dict[str, CellRun] = {}
    for cell in scope.cells:
        runs[cell.id] = CellRun(context, cell, runs.get(cell.baseline))
    suites = [suite for suite in scope.matrix.suites if suite.name in scope.suites]
    if any(lacks_compiler(suite, scope.matrix.cell_env[cell.id]) for suite in suites for cell in scope.cells):
        context.progress.say(f"warning: {NO_COMPILER}")
    interrupted = False
    try:
        with _running(context, list(runs.values())):
            plan_cells(context, scope.cells)
            for baseline in (run for run in runs.values() if not run.baseline):
                run_together([baseline, *(run for run in runs.values() if run.baseline is baseline)])
            drop_old_nightlies(scope.matrix)
    except KeyboardInterrupt:
        interrupted = True
    results = {cell_id: run.result for cell_id, run in runs.items()}
    return Outcome(
        write_report(context.scope.run, results, context.folder, earlier), context.folder, interrupted
    )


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
        context.scope = replace(scope, run=replace(scope.run, notes=(*scope.run.notes, *notes)))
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
    state, why = State.CANCELLED, "the run was interrupted"
    try:
        for run in runs:
            run.save()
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

"""A run from its scope to its report. `_run` is the pipeline; the command line and nox both come here."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pinbump.environment.caches import drop_old_nightlies
from pinbump.jobs.pytest_job import INTERRUPTED
from pinbump.jobs.runners import NO_COMPILER, lacks_compiler
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, Fault, Run, State
from pinbump.model.specs import Request
from pinbump.model.triage import Triage
from pinbump.pipeline import stages
from pinbump.pipeline.comparing import replay_for_absent_candidates
from pinbump.pipeline.confirm.news import FailedFast
from pinbump.pipeline.earlier_runs import LastRun, find_earlier
from pinbump.pipeline.failed import keep_other_locks
from pinbump.pipeline.folder import RunFolder, shown_path, today
from pinbump.pipeline.resume import (
    Checkpoint,
    check_unchanged,
    finished_parts,
    resolve_resumably,
    write_checkpoint,
)
from pinbump.pipeline.schedule import Schedule
from pinbump.pipeline.scope import BaselineRuns
from pinbump.pipeline.stages import RunContext
from pinbump.project.layout import reports_folder
from pinbump.sources.runs import stand_in, triage_run
from pinbump.triage.history import Earlier, with_history
from pinbump.util.tasks import Task, run_tasks
from pinbump.wheels.resolve import Plan

_FAILED_FAST = "--fail-fast ended the run at its first regression"


@dataclass(frozen=True)
class FinishedRun:
    triage: Triage
    folder: RunFolder
    interrupted: bool = False


def _run(context: RunContext, checkpoint: Checkpoint | None, earlier: Sequence[Earlier]) -> FinishedRun:
    """resolve → lock → build → run → confirm → triage → report"""
    context = replace(context, last_run=LastRun(earlier))
    scope, interrupted = context.scope, False
    try:
        with running(context, scope.cells):
            plan = resolve_resumably(context, checkpoint)
            # Cells that share the checkout take turns. Others go side by side.
            for cells in scope.by_target() if scope.matrix.checkout == "shared" else [scope.cells]:
                run_cells(context, cells, plan)
            drop_old_nightlies(scope.matrix)
    except FailedFast:
        context.ledger.add_notes(_FAILED_FAST)
    except KeyboardInterrupt:
        interrupted = True
    triage = write_report(context.ledger.run, context.ledger.results, context.folder, earlier)
    return FinishedRun(triage, context.folder, interrupted)


def run_cells(context: RunContext, cells: Sequence[Cell], plan: Plan) -> None:
    """Take the cells through the stages, which overlap where they can."""
    schedule = Schedule(context, cells)
    locks = schedule.lock(plan)
    environments = schedule.build(locks)
    early = schedule.try_first(environments)
    jobs = schedule.run(environments, early)
    reruns = schedule.confirm(environments, early, jobs)
    with claimed(context, cells):
        tasks: list[Task[Any]] = [
            *locks.values(),
            *environments.values(),
            *early.values(),
            *reruns,
            *jobs.values(),
        ]
        run_tasks(tasks, schedule.rooms.cores)


def write_report(
    run: Run, results: Mapping[str, CellResult], folder: RunFolder, earlier: Sequence[Earlier]
) -> Triage:
    earlier = [each for each in earlier if each.triage.started < run.started]
    triage = with_history(triage_run(run, results, today(), shown_path(folder.path)), results, earlier)
    folder.write_reports(triage)
    return triage


def run_matrix(
    context: RunContext, history: Sequence[Path] = (), request: Request | None = None
) -> FinishedRun:
    """Run the selected cells, and write the report whatever happens to them.

    Given the request that the scope came from, the run can be resumed.
    """
    scope, folder = context.scope, context.folder
    earlier = find_earlier([*history, folder.path, *_reports_above(context)], scope.run.profile)
    with folder.exclusive():
        folder.clear({*folder.stored_cells(), *(cell.id for cell in scope.matrix.cells)})
        if scope.run.retried:
            keep_other_locks(scope, folder)
        if not request:
            return _run(context, None, earlier)
        with write_checkpoint(context, Checkpoint.of(request, context)) as checkpoint:
            return _run(context, checkpoint, earlier)


def resume_matrix(context: RunContext, checkpoint: Checkpoint, history: Sequence[Path] = ()) -> FinishedRun:
    """Run what the run in this folder left undone, on the same wheels, and report on all of it.

    The caller holds the folder's `exclusive`, since it has read the checkpoint from there.
    """
    check_unchanged(context, checkpoint)
    earlier = find_earlier([*history, *_reports_above(context)], context.scope.run.profile)
    context.ledger.results.update(finished_parts(context.scope, context.folder))
    context.folder.clear_reports()
    with write_checkpoint(context, checkpoint):
        return _run(context, checkpoint, earlier)


def run_cell(context: RunContext, cell: Cell) -> CellResult:
    """Run one cell and no other. Its baseline's result and lock are used if the folder has them."""
    scope, folder = context.scope, context.folder
    folder.clear([cell.id])
    baselines = [scope.matrix.cell(cell.baseline)] if cell.baseline else []
    for baseline in baselines:
        stored = folder.read_result(baseline.id)
        context.ledger.results[baseline.id] = stored or stand_in(baseline, scope.run, State.MISSING)
    with running(context, [cell]):
        plan = stages.resolve_wheels(context, [cell, *baselines])
        for baseline in baselines:
            if context.ledger.pending(cell.id) and not folder.read_lock(baseline.id):
                with claimed(context, [baseline]):
                    stages.lock_cell(context, baseline, plan, None)
        run_cells(context, [cell], plan)
        replay_for_absent_candidates(context, cell)
    return context.ledger.results[cell.id]


def run_with_baseline(context: RunContext, candidate: Cell) -> CellResult:
    """Run a candidate, and of its baseline only what it takes to confirm the candidate's failures.

    The rest of the baseline runs on another machine, unless the run is quick. Both cells leave a result.
    """
    scope = context.scope
    if not scope.run.quick:
        context = replace(context, scope=replace(scope, baseline_runs=BaselineRuns.ONLY_FOR_FAILURES))
    cells = [scope.matrix.cell(candidate.baseline), candidate]
    context.folder.clear([cell.id for cell in cells])
    with running(context, cells):
        run_cells(context, cells, stages.resolve_wheels(context, cells))
    return context.ledger.results[candidate.id]


@contextlib.contextmanager
def running(context: RunContext, cells: Sequence[Cell]) -> Iterator[None]:
    """Every cell has a result on disk from the start, and none is left pending at the end."""
    ledger = context.ledger
    context.folder.write_run(ledger.run)
    for cell in cells:
        ledger.open(ledger.results.get(cell.id) or stages.planned_result(context.scope, cell))
    _warn(context, cells)
    state, why = State.CANCELLED, INTERRUPTED
    try:
        with context.progress.shown():
            for cell in cells:
                stages.check_cell(context, cell)
            yield
    except FailedFast:
        why = _FAILED_FAST
        raise
    except Exception as error:
        state, why = State.CRASHED, f"pinbump failed: {error!r}"
    finally:
        for cell_id in list(ledger.results):
            ledger.end(cell_id, state, Fault.said(why))


@contextlib.contextmanager
def claimed(context: RunContext, cells: Sequence[Cell]) -> Iterator[None]:
    """Keep other runs out of these cells, and of their baselines, in which failures are rerun."""
    scope = context.scope
    ids = {cell.id for cell in cells} | {cell.baseline for cell in cells if cell.baseline}
    specs = [scope.spec(scope.matrix.cell(cell_id)) for cell_id in ids]
    with contextlib.ExitStack() as claims:
        try:
            claims.enter_context(context.machine.claim(specs))
        except OSError as error:
            for cell in cells:
                context.ledger.end(cell.id, State.SETUP_FAILED, Fault.said(str(error)))
        yield


def _reports_above(context: RunContext) -> list[Path]:
    """A run under reports/ takes its history from the others there."""
    reports = reports_folder(context.scope.matrix.project.resolve())
    return [reports] if context.folder.path.parent == reports else []


def _warn(context: RunContext, cells: Sequence[Cell]) -> None:
    scope = context.scope
    suites = [suite for suite in scope.matrix.suites if suite.name in scope.selections]
    if any(lacks_compiler(suite, scope.matrix.cell_env[cell.id]) for suite in suites for cell in cells):
        context.progress.say(f"warning: {NO_COMPILER}")

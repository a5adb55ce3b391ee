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
from pinbump.pipeline.comparing import replay_for_absent_candidates
from pinbump.pipeline.confirm.early import FailedFast
from pinbump.pipeline.earlier_runs import LastRun, find_earlier
from pinbump.pipeline.failed import keep_other_locks
from pinbump.pipeline.folder import RunFolder, shown_path, today
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.resume import (
    Checkpoint,
    check_unchanged,
    finished_parts,
    resolve_resumably,
    write_checkpoint,
)
from pinbump.pipeline.schedule import Schedule
from pinbump.pipeline.scope import BaselineRuns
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


def _run(lab: Lab, checkpoint: Checkpoint | None, earlier: Sequence[Earlier]) -> FinishedRun:
    """resolve → lock → build → run → confirm → triage → report"""
    lab = replace(lab, last_run=LastRun(earlier))
    scope, interrupted = lab.scope, False
    try:
        with running(lab, scope.cells):
            plan = resolve_resumably(lab, checkpoint)
            # Cells that share the checkout take turns. Others go side by side.
            for cells in scope.by_target() if scope.matrix.checkout == "shared" else [scope.cells]:
                run_cells(lab, cells, plan)
            drop_old_nightlies(scope.matrix)
    except FailedFast:
        lab.ledger.add_notes(_FAILED_FAST)
    except KeyboardInterrupt:
        interrupted = True
    triage = write_report(lab.ledger.run, lab.ledger.results, lab.folder, earlier)
    return FinishedRun(triage, lab.folder, interrupted)


def run_cells(lab: Lab, cells: Sequence[Cell], plan: Plan) -> None:
    """Take the cells through the stages, which overlap where they can."""
    schedule = Schedule(lab, cells)
    locks = schedule.lock(plan)
    environments = schedule.build(locks)
    early = schedule.try_first(environments)
    jobs = schedule.run(environments, early)
    reruns = schedule.confirm(early, jobs)
    with claimed(lab, cells):
        tasks: list[Task[Any]] = [
            *locks.values(),
            *environments.values(),
            *early.values(),
            *reruns,
            *jobs.values(),
        ]
        run_tasks(tasks, schedule.demands.cores)


def write_report(
    run: Run, results: Mapping[str, CellResult], folder: RunFolder, earlier: Sequence[Earlier]
) -> Triage:
    earlier = [each for each in earlier if each.triage.started < run.started]
    triage = with_history(triage_run(run, results, today(), shown_path(folder.path)), results, earlier)
    folder.write_reports(triage)
    return triage


def run_matrix(lab: Lab, history: Sequence[Path] = (), request: Request | None = None) -> FinishedRun:
    """Run the selected cells, and write the report whatever happens to them.

    Given the request that the scope came from, the run can be resumed.
    """
    scope, folder = lab.scope, lab.folder
    earlier = find_earlier([*history, folder.path, *_reports_above(lab)], scope.run.profile, scope.run.source)
    with folder.exclusive():
        folder.clear({*folder.stored_cells(), *(cell.id for cell in scope.matrix.cells)})
        if scope.run.retried:
            keep_other_locks(scope, folder)
        if not request:
            return _run(lab, None, earlier)
        with write_checkpoint(lab, Checkpoint.of(request, lab)) as checkpoint:
            return _run(lab, checkpoint, earlier)


def resume_matrix(lab: Lab, checkpoint: Checkpoint, history: Sequence[Path] = ()) -> FinishedRun:
    """Run what the run in this folder left undone, on the same wheels, and report on all of it.

    The caller holds the folder's `exclusive`, since it has read the checkpoint from there.
    """
    check_unchanged(lab, checkpoint)
    earlier = find_earlier([*history, *_reports_above(lab)], lab.scope.run.profile, lab.scope.run.source)
    lab.ledger.results.update(finished_parts(lab.scope, lab.folder))
    lab.folder.clear_reports()
    with write_checkpoint(lab, checkpoint):
        return _run(lab, checkpoint, earlier)


def run_cell(lab: Lab, cell: Cell) -> CellResult:
    """Run one cell and no other. Its baseline's result and lock are used if the folder has them."""
    scope, folder = lab.scope, lab.folder
    folder.clear([cell.id])
    baselines = [scope.matrix.cell(cell.baseline)] if cell.baseline else []
    for baseline in baselines:
        stored = folder.read_result(baseline.id)
        lab.ledger.results[baseline.id] = stored or stand_in(baseline, scope.run, State.MISSING)
    with running(lab, [cell]):
        plan = lab.resolve([cell, *baselines])
        for baseline in baselines:
            if lab.ledger.pending(cell.id) and not folder.read_lock(baseline.id):
                with claimed(lab, [baseline]):
                    lab.lock(baseline, plan, None)
        run_cells(lab, [cell], plan)
        replay_for_absent_candidates(lab, cell)
    return lab.ledger.results[cell.id]


def run_with_baseline(lab: Lab, candidate: Cell) -> CellResult:
    """Run a candidate, and of its baseline only what it takes to confirm the candidate's failures.

    The rest of the baseline runs on another machine, unless the run is quick. Both cells leave a result.
    """
    scope = lab.scope
    if not scope.run.quick:
        lab = replace(lab, scope=replace(scope, baseline_runs=BaselineRuns.ONLY_FOR_FAILURES))
    cells = [scope.matrix.cell(candidate.baseline), candidate]
    lab.folder.clear([cell.id for cell in cells])
    with running(lab, cells):
        run_cells(lab, cells, lab.resolve(cells))
    return lab.ledger.results[candidate.id]


@contextlib.contextmanager
def running(lab: Lab, cells: Sequence[Cell]) -> Iterator[None]:
    """Every cell has a result on disk from the start, and none is left pending at the end."""
    ledger = lab.ledger
    lab.folder.write_run(ledger.run)
    for cell in cells:
        if cell.id not in ledger.results:
            ledger.plan(cell, lab.scope.selections)
        ledger.record(cell.id)
    _warn(lab, cells)
    state, why = State.CANCELLED, INTERRUPTED
    try:
        with lab.progress.shown():
            for cell in cells:
                lab.check_machine(cell)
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
def claimed(lab: Lab, cells: Sequence[Cell]) -> Iterator[None]:
    """Keep other runs out of these cells, and of their baselines, in which failures are rerun."""
    scope = lab.scope
    ids = {cell.id for cell in cells} | {cell.baseline for cell in cells if cell.baseline}
    specs = [scope.spec(scope.matrix.cell(cell_id)) for cell_id in ids]
    with contextlib.ExitStack() as claims:
        try:
            claims.enter_context(lab.machine.claim(specs))
        except OSError as error:
            for cell in cells:
                lab.end(cell, State.SETUP_FAILED, Fault.said(str(error)))
        yield


def _reports_above(lab: Lab) -> list[Path]:
    """A run under reports/ takes its history from the others there."""
    reports = reports_folder(lab.scope.matrix.project.resolve())
    return [reports] if lab.folder.path.parent == reports else []


def _warn(lab: Lab, cells: Sequence[Cell]) -> None:
    scope = lab.scope
    suites = [suite for suite in scope.matrix.suites if suite.name in scope.selections]
    if any(lacks_compiler(suite, scope.matrix.cell_env[cell.id]) for suite in suites for cell in cells):
        lab.progress.say(f"warning: {NO_COMPILER}")

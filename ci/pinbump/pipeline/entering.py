"""One cell, built and held for as long as the user works in it."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.jobs.attempts import attempt
from pinbump.jobs.runners import attached
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Cell
from pinbump.model.results import RUN_FILE
from pinbump.model.specs import JobSpec, Request
from pinbump.pipeline import stages
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.scope import Scope, load_scope
from pinbump.pipeline.stages import RunContext
from pinbump.project.layout import reports_folder
from pinbump.report.terminal import inert
from pinbump.util.attached import run_attached
from pinbump.util.outputs import LATEST


def scope_for_cell(request: Request, cell_id: str) -> Scope:
    """With the wheels of the latest run. A cell of the matrix that it did not lock is resolved now."""
    if request.from_run:
        return load_scope(request)
    latest = RunFolder(reports_folder(request.matrix.parent) / LATEST)
    if not (latest.path / RUN_FILE).is_file():
        return load_scope(request)
    scope = load_scope(replace(request, from_run=latest.path))
    if scope.locks.get(cell_id):
        return scope
    profile = request.profile or scope.run.profile
    if any(cell.id == cell_id for cell in load_matrix(request.matrix, profile).cells):
        return load_scope(replace(request, profile=profile))
    return scope


@contextlib.contextmanager
def entered(scope: Scope, cell: Cell) -> Iterator[tuple[RunContext, Environment | None]]:
    """With no environment if the cell cannot be built. The stage that failed has then said why."""
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch, contextlib.ExitStack() as held:
        context = RunContext.open(scope, Path(scratch))
        context.ledger.open(stages.planned_result(scope, cell))
        with context.progress.shown():
            stages.check_cell(context, cell)
            environment = _built(context, cell, held) if context.ledger.pending(cell.id) else None
        yield context, environment


def run_in_view(
    job: JobSpec,
    environment: Environment,
    options: Sequence[str] = (),
    *,
    is_masked: bool = True,
) -> int:
    """Run a job on the user's terminal, from the same files and variables as in a run. Gives its status."""
    with attempt(job, environment) as prepared, attached(job, prepared, options) as start:
        variables = {"PYTHONUNBUFFERED": "1", **start.variables}
        return run_attached(start.command, start.cwd, variables, inert if is_masked else None)


def _built(context: RunContext, cell: Cell, held: contextlib.ExitStack) -> Environment | None:
    scope = context.scope
    # A candidate keeps its baseline's versions, here as in a run.
    baselines = [scope.matrix.cell(cell.baseline)] if cell.baseline and not scope.locks else []
    plan = stages.resolve_wheels(context, [cell, *baselines])
    kept = None
    for baseline in baselines:
        context.ledger.open(stages.planned_result(scope, baseline))
        with context.machine.claim([scope.spec(baseline)]):
            kept = stages.lock_cell(context, baseline, plan, None)
    held.enter_context(context.machine.claim([scope.spec(cell)]))
    return stages.build_cell(context, cell, stages.lock_cell(context, cell, plan, kept))

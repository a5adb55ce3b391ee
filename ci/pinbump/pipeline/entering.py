"""One cell, built and held for as long as the user works in it."""

import contextlib
import sys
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
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import Scope, load_scope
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
def entered(scope: Scope, cell: Cell) -> Iterator[tuple[Lab, Environment | None]]:
    """With no environment if the cell cannot be built. The stage that failed has then said why."""
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch, contextlib.ExitStack() as held:
        lab = Lab.open(scope, Path(scratch))
        lab.ledger.plan(cell, scope.selections)
        with lab.progress.shown():
            lab.check_machine(cell)
            environment = _built(lab, cell, held) if lab.ledger.pending(cell.id) else None
        yield lab, environment


def run_in_view(
    job: JobSpec,
    environment: Environment,
    options: Sequence[str] = (),
    *,
    is_shell: bool = False,
) -> int:
    """Run a job on the user's terminal, from the same files and variables as in a run. Gives its status."""
    with attempt(job, environment, is_shell=is_shell) as prepared, attached(job, prepared, options) as start:
        variables = {"PYTHONUNBUFFERED": "1", **start.variables}
        status = run_attached(start.command, start.cwd, variables, None if is_shell else inert)
        if dropped := prepared.mounts.dropped():
            print(f"{inert(dropped)}.", file=sys.stderr)
        return status


def _built(lab: Lab, cell: Cell, held: contextlib.ExitStack) -> Environment | None:
    scope = lab.scope
    # A candidate keeps its baseline's versions, here as in a run.
    baselines = [scope.matrix.cell(cell.baseline)] if cell.baseline and not scope.locks else []
    plan = lab.resolve([cell, *baselines])
    kept = None
    for baseline in baselines:
        lab.ledger.plan(baseline, scope.selections)
        with lab.machine.claim([scope.spec(baseline)]):
            kept = lab.lock(baseline, plan, None)
    held.enter_context(lab.machine.claim([scope.spec(cell)]))
    lab.lock(cell, plan, kept)
    return lab.environment(cell)

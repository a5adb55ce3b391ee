"""The stages as tasks, so that a baseline and its candidates share the machine.

Each function takes the tasks of the stages before it. Nothing runs until `run_tasks` is given them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pinbump.environment.built import Environment
from pinbump.environment.checkout import local_projects
from pinbump.environment.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.pipeline import reuse, stages
from pinbump.pipeline.confirming import Side, confirm_job
from pinbump.pipeline.stages import RunContext
from pinbump.util.tasks import Room, Task
from pinbump.wheels.resolve import Plan

LockTasks = dict[str, Task[Lock | None]]
BuildTasks = dict[str, Task[Environment | None]]
JobTasks = dict[tuple[str, str], Task[None]]  # by cell and suite

_LONGEST_FIRST = ("aoti", "tosa", "export")


def lock(context: RunContext, cells: Sequence[Cell], plan: Plan) -> LockTasks:
    """A candidate keeps its baseline's versions, so it waits for that lock."""
    tasks: LockTasks = {}

    def work(cell: Cell) -> Lock | None:
        if cell.baseline in tasks:
            baseline = tasks[cell.baseline].result
        else:
            baseline = context.folder.read_lock(cell.baseline) if cell.baseline else None
        kept = context.folder.read_lock(cell.id)  # by the run that is being resumed
        if kept or not context.ledger.pending(cell.id):
            return kept
        return stages.lock_cell(context, cell, plan, baseline)

    for cell in cells:
        after = [tasks[cell.baseline]] if cell.baseline in tasks else []
        tasks[cell.id] = Task(partial(work, cell), after, partial(_room_to_set_up, context, cell))
    return tasks


def build(context: RunContext, cells: Sequence[Cell], locks: LockTasks) -> BuildTasks:
    def work(cell: Cell) -> Environment | None:
        if not context.ledger.pending(cell.id):
            return None
        return stages.build_cell(context, cell, locks[cell.id].result)

    return {
        cell.id: Task(partial(work, cell), [locks[cell.id]], partial(_room_to_set_up, context, cell))
        for cell in cells
    }


def run(context: RunContext, cells: Sequence[Cell], environments: BuildTasks) -> JobTasks:
    """Built-in suites run side by side. That beats xdist, where every worker pays for the imports."""
    cores = context.machine.cores(cells[0])
    builtin = [name for name in _LONGEST_FIRST if name in context.scope.matrix.builtin_suites]
    builtin = [name for name in builtin if name in context.scope.selections]
    others = [name for name in context.scope.selections if name not in builtin]
    share = max(1, cores // max(1, len(builtin) * len(cells)))
    may_reuse = len(cells) > 1 and not context.scope.fresh

    def work(cell: Cell, suite: str, job: JobSpec | None) -> None:
        environment = environments[cell.id].result
        if not environment or suite not in context.ledger.pending(cell.id):
            return
        if not job:
            context.ledger.record(cell.id, JobResult(suite, State.DESELECTED))
        elif cell.role == "candidate":
            stages.run_job(context, job, environment)
        else:
            _run_or_reuse(context, job, environment, may_reuse)

    tasks: JobTasks = {}
    for suites, given in ((builtin, share), (others, cores)):
        for cell in cells:
            for suite in suites:
                job = context.job(cell, suite)
                job = replace(job, cores=given) if job else None
                room = Room(job.suite.workers or given) if job and suite in builtin else Room(cores)
                after: list[Task[Any]] = (
                    [environments[cell.id]] if suite in builtin else [*environments.values(), *tasks.values()]
                )
                tasks[cell.id, suite] = Task(partial(work, cell, suite, job), after, partial(replace, room))
    return tasks


def confirm(
    context: RunContext, cells: Sequence[Cell], environments: BuildTasks, jobs: JobTasks
) -> list[Task[None]]:
    sides: dict[str, Side] = {}

    def side(cell: Cell) -> Side:
        built = environments[cell.id].result if cell.id in environments else None
        return sides.setdefault(cell.id, Side(context, cell, built))

    def work(cell: Cell, suite: str) -> None:
        with context.guarded(cell):
            confirm_job(side(cell), side(context.scope.matrix.cell(cell.baseline)), suite)

    alone = partial(Room, context.machine.cores(cells[0]))
    return [
        Task(partial(work, cell, suite), list(jobs.values()), alone)
        for cell in cells
        for suite in context.scope.selections
        if cell.role == "candidate"
    ]


def _run_or_reuse(context: RunContext, job: JobSpec, environment: Environment, may_reuse: bool) -> None:
    cell = job.cell.cell
    with context.guarded(cell):
        kept = reuse.recall(context.machine, job, environment) if may_reuse else None
        if kept:
            context.folder.write_log(
                cell.id, kept.suite, f"# not run: its result is reused from {kept.reused_from}"
            )
            context.ledger.finish(cell.id, kept)
        elif result := stages.run_job(context, job, environment):
            reuse.keep(context.machine, job, environment, result)


def _room_to_set_up(context: RunContext, cell: Cell) -> Room:
    """A local project is rebuilt in place, which must not happen under a running test."""
    spec = context.scope.spec(cell)
    if any(local_projects(spec.install, spec.project)):
        return Room(context.machine.cores(cell))
    return Room()

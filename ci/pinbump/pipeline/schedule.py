"""The stages as tasks, so that cells share the machine.

Each method takes the tasks of the stages before it. Nothing runs until `run_tasks` is given them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pinbump.environment.built import Environment
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import JobResult, Rerun, State
from pinbump.pipeline import stages
from pinbump.pipeline.baselines import run_baseline
from pinbump.pipeline.confirm.news import try_last_failures
from pinbump.pipeline.confirm.repeating import Repeater, Side
from pinbump.pipeline.confirm.stage import confirm_job, has_doubts
from pinbump.pipeline.rooms import Rooms
from pinbump.pipeline.scope import BaselineRuns
from pinbump.pipeline.stages import RunContext
from pinbump.util.tasks import Room, Task
from pinbump.wheels.resolve import Plan

JobId = tuple[str, str]  # a cell's id, and a suite
LockTasks = dict[str, Task[Lock | None]]
BuildTasks = dict[str, Task[Environment | None]]
EarlyTasks = dict[JobId, Task[list[Rerun]]]
JobTasks = dict[JobId, Task[None]]


class Schedule:
    def __init__(self, context: RunContext, cells: Sequence[Cell]) -> None:
        self._context, self._cells = context, cells
        self._scope, self._ledger = context.scope, context.ledger
        self._sides: dict[str, Side] = {}
        self.rooms = Rooms(context, cells)

    def lock(self, plan: Plan) -> LockTasks:
        """A candidate keeps its baseline's versions, so it waits for that lock. Baselines take turns."""
        context = self._context
        tasks: LockTasks = {}

        def work(cell: Cell) -> Lock | None:
            if cell.baseline in tasks:
                baseline = tasks[cell.baseline].result
            else:
                baseline = context.folder.read_lock(cell.baseline) if cell.baseline else None
            kept = context.folder.read_lock(cell.id)  # by the run that is being resumed
            if kept or not self._ledger.pending(cell.id):
                return kept
            return stages.lock_cell(context, cell, plan, baseline)

        for cell in self._cells:
            after = [tasks[cell.baseline]] if cell.baseline in tasks else list(tasks.values())
            tasks[cell.id] = Task(partial(work, cell), after, partial(self.rooms.to_set_up, cell))
        return tasks

    def build(self, locks: LockTasks) -> BuildTasks:
        def work(cell: Cell) -> Environment | None:
            if not self._ledger.pending(cell.id) or self._is_on_demand(cell):
                return None
            return stages.build_cell(self._context, cell, locks[cell.id].result)

        tasks: BuildTasks = {}
        for cell in self._cells:
            earlier_targets = [
                tasks[each.id] for each in self._cells if each.id in tasks and each.target != cell.target
            ]
            room = partial(self.rooms.to_set_up, cell)
            tasks[cell.id] = Task(partial(work, cell), [locks[cell.id], *earlier_targets], room)
        return tasks

    def try_first(self, environments: BuildTasks) -> EarlyTasks:
        """What failed in the last run gets an attempt before any long job starts."""

        def work(cell: Cell, suite: str) -> list[Rerun]:
            is_ready = environments[cell.id].result and environments[cell.baseline].result
            with self._context.guarded(cell):
                if is_ready and suite in self._ledger.pending(cell.id):
                    return try_last_failures(self._repeater(cell, suite, environments), suite)
            return []

        tasks: EarlyTasks = {}
        for cell, suite in self.rooms.jobs_in_order():
            if cell.baseline not in environments or not self._scope.selections[suite].is_whole:
                continue
            if self._context.last_run.is_worth_trying_first(cell, suite):
                after = [environments[cell.id], environments[cell.baseline]]
                tasks[cell.id, suite] = Task(partial(work, cell, suite), after, self.rooms.whole_machine)
        return tasks

    def run(self, environments: BuildTasks, early: EarlyTasks) -> JobTasks:
        tasks: JobTasks = {}
        jobs = self.rooms.jobs_in_order()
        for cell, suite in jobs:
            work = partial(self._run_job, cell, suite, environments)
            tasks[cell.id, suite] = Task(work, room=partial(self.rooms.for_job, cell, suite))
        for cell, suite in jobs:
            after: list[Task[Any]] = [environments[cell.id]]
            if self.rooms.share_checkout:
                after += environments.values()
            if suite not in self._scope.run.checks:
                after += [tasks[cell.id, each] for each in self._scope.run.checks if (cell.id, each) in tasks]
            if self._follows_candidates(cell, suite):
                after += [tasks[each.id, suite] for each in self._candidates_of(cell)]
            after += [task for (other, _), task in early.items() if cell.id in self._pair_ids(other)]
            tasks[cell.id, suite].after = after
        return tasks

    def confirm(self, environments: BuildTasks, early: EarlyTasks, jobs: JobTasks) -> list[Task[None]]:
        def work(cell: Cell, suite: str) -> None:
            attempts = early[cell.id, suite].result if (cell.id, suite) in early else []
            with self._context.guarded(cell):
                confirm_job(self._repeater(cell, suite, environments), suite, attempts)

        def room(cell: Cell, suite: str) -> Room:
            return self.rooms.whole_machine() if has_doubts(self._context, cell.id, suite) else Room()

        tasks = []
        for cell, suite in self.rooms.jobs_in_order():
            if cell.role == "candidate":
                after = [jobs[each, suite] for each in self._pair_ids(cell.id) if (each, suite) in jobs]
                if self.rooms.share_checkout:
                    after = list(jobs.values())
                tasks.append(Task(partial(work, cell, suite), after, partial(room, cell, suite)))
        return tasks

    def _run_job(self, cell: Cell, suite: str, environments: BuildTasks) -> None:
        context = self._context
        if suite not in self._ledger.pending(cell.id):
            return
        job, environment = context.job(cell, suite), environments[cell.id].result
        candidates = None
        if self._follows_candidates(cell, suite):
            results = (self._ledger.job(each.id, suite) for each in self._candidates_of(cell))
            candidates = [result for result in results if result and result.tests]
        if self._is_on_demand(cell):
            is_needed = any(test.failures for each in candidates or () for test in each.tests)
            if not is_needed or suite in self._scope.run.checks:
                self._ledger.record(cell.id, JobResult(suite, State.DESELECTED))
                return
            environment = self._side(cell, environments).environment()
        if not environment:
            return
        if not job:
            self._ledger.record(cell.id, JobResult(suite, State.DESELECTED))
            return
        if job.selection.is_whole and candidates is None:
            context.progress.expect(f"{cell.id}: {suite}", context.last_run.seconds(cell, suite))
        if cell.role == "candidate":
            first = tuple(context.last_run.regressions(cell, suite)) if job.suite.kind == "builtin" else ()
            stages.run_job(context, replace(job, selection=replace(job.selection, first=first)), environment)
        elif self._candidates_of(cell):
            run_baseline(context, job, environment, None if job.suite.run_by.is_check else candidates)
        else:
            stages.run_job(context, job, environment)  # with no candidate here to recheck it, none is reused

    def _follows_candidates(self, cell: Cell, suite: str) -> bool:
        """Whether a baseline's job waits, to run only what its candidates did not pass."""
        if cell.role != "baseline" or not self._candidates_of(cell):
            return False
        is_quick = (
            self._scope.baseline_runs is BaselineRuns.WHAT_IS_NEEDED and suite not in self._scope.run.checks
        )
        return is_quick or self._is_on_demand(cell)

    def _is_on_demand(self, cell: Cell) -> bool:
        return cell.role == "baseline" and self._scope.baseline_runs is BaselineRuns.ONLY_FOR_FAILURES

    def _candidates_of(self, baseline: Cell) -> list[Cell]:
        return [cell for cell in self._cells if cell.baseline == baseline.id]

    def _pair_ids(self, candidate_id: str) -> tuple[str, str]:
        return (candidate_id, self._scope.matrix.cell(candidate_id).baseline)

    def _side(self, cell: Cell, environments: BuildTasks) -> Side:
        built = environments[cell.id].result if cell.id in environments else None
        return self._sides.setdefault(cell.id, Side(self._context, cell, built))

    def _repeater(self, cell: Cell, suite: str, environments: BuildTasks) -> Repeater:
        baseline = self._scope.matrix.cell(cell.baseline)
        at_once = suite in self._scope.matrix.builtin_suites and self._context.cores(cell) > 1
        return Repeater(self._side(cell, environments), self._side(baseline, environments), at_once)

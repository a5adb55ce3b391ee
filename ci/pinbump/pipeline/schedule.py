"""The stages as tasks, so that cells share the machine.

Each method takes the tasks of the stages before it. Nothing runs until `run_tasks` is given them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pinbump.evidence import KINDS
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import JobResult, Rerun, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.baselines import run_baseline
from pinbump.pipeline.confirm.early import try_last_failures
from pinbump.pipeline.confirm.stage import confirm_job, has_doubts
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import BaselineRuns
from pinbump.project.checkout import local_projects
from pinbump.util.tasks import Resources, Task
from pinbump.util.text import matches
from pinbump.wheels.resolve import Plan

JobId = tuple[str, str]  # a cell's id, and a suite
LockTasks = dict[str, Task[Lock | None]]
BuildTasks = dict[str, Task[None]]
EarlyTasks = dict[JobId, Task[list[Rerun]]]
JobTasks = dict[JobId, Task[None]]
_LONGEST_FIRST = ("aoti", "tosa", "export")
_DEVICE = "device"  # cu126 and cu130 are one card


class Schedule:
    def __init__(self, lab: Lab, cells: Sequence[Cell]) -> None:
        self._lab, self._cells = lab, cells
        self._scope, self._ledger = lab.scope, lab.ledger
        self.demands = Demands(lab, cells)

    def lock(self, plan: Plan) -> LockTasks:
        """A candidate keeps its baseline's versions, so it waits for that lock. Baselines take turns."""
        lab = self._lab
        tasks: LockTasks = {}

        def work(cell: Cell) -> Lock | None:
            if cell.baseline in tasks:
                baseline = tasks[cell.baseline].result
            else:
                baseline = lab.folder.read_lock(cell.baseline) if cell.baseline else None
            kept = lab.folder.read_lock(cell.id)  # by the run that is being resumed
            if kept or not self._ledger.pending(cell.id):
                return kept
            return lab.lock(cell, plan, baseline)

        for cell in self._cells:
            after = [tasks[cell.baseline]] if cell.baseline in tasks else list(tasks.values())
            tasks[cell.id] = Task(partial(work, cell), after, partial(self.demands.to_set_up, cell))
        return tasks

    def build(self, locks: LockTasks) -> BuildTasks:
        def work(cell: Cell) -> None:
            if self._ledger.pending(cell.id) and not self._is_on_demand(cell):
                self._lab.environment(cell)

        tasks: BuildTasks = {}
        for cell in self._cells:
            earlier_targets = [
                tasks[each.id] for each in self._cells if each.id in tasks and each.target != cell.target
            ]
            resources = partial(self.demands.to_set_up, cell)
            tasks[cell.id] = Task(partial(work, cell), [locks[cell.id], *earlier_targets], resources)
        return tasks

    def try_first(self, environments: BuildTasks) -> EarlyTasks:
        """What failed in the last run gets an attempt before any long job starts."""

        def work(cell: Cell, suite: str) -> list[Rerun]:
            with self._lab.guarded(cell):
                if all(suite in self._ledger.pending(each) for each in self._pair_ids(cell.id)):
                    return try_last_failures(self._lab, cell, suite)
            return []

        tasks: EarlyTasks = {}
        for cell, suite in self.demands.jobs_in_order():
            if cell.baseline not in environments or not self._scope.selections[suite].is_whole:
                continue
            if self._lab.last_run.is_worth_trying_first(cell, suite):
                after = [environments[cell.id], environments[cell.baseline]]
                tasks[cell.id, suite] = Task(partial(work, cell, suite), after, self.demands.whole_machine)
        return tasks

    def run(self, environments: BuildTasks, early: EarlyTasks) -> JobTasks:
        tasks: JobTasks = {}
        jobs = self.demands.jobs_in_order()
        for cell, suite in jobs:
            work = partial(self._run_job, cell, suite)
            tasks[cell.id, suite] = Task(work, needs=partial(self.demands.for_job, cell, suite))
        for cell, suite in jobs:
            after: list[Task[Any]] = [environments[cell.id]]
            if self.demands.share_checkout:
                after += environments.values()
            if suite not in self._scope.run.checks:
                after += [tasks[cell.id, each] for each in self._scope.run.checks if (cell.id, each) in tasks]
            if self._follows_candidates(cell, suite):
                after += [tasks[each.id, suite] for each in self._candidates_of(cell)]
            after += [task for (other, _), task in early.items() if cell.id in self._pair_ids(other)]
            tasks[cell.id, suite].after = after
        return tasks

    def confirm(self, early: EarlyTasks, jobs: JobTasks) -> list[Task[None]]:
        def work(cell: Cell, suite: str) -> None:
            attempts = early[cell.id, suite].result if (cell.id, suite) in early else []
            with self._lab.guarded(cell):
                confirm_job(self._lab, cell, suite, attempts)

        def resources(cell: Cell, suite: str) -> Resources:
            return self.demands.whole_machine() if has_doubts(self._lab, cell, suite) else Resources()

        tasks = []
        for cell, suite in self.demands.jobs_in_order():
            if cell.role == "candidate":
                after = [jobs[each, suite] for each in self._pair_ids(cell.id) if (each, suite) in jobs]
                if self.demands.share_checkout:
                    after = list(jobs.values())
                tasks.append(Task(partial(work, cell, suite), after, partial(resources, cell, suite)))
        return tasks

    def _run_job(self, cell: Cell, suite: str) -> None:
        lab = self._lab
        if suite not in self._ledger.pending(cell.id):
            return
        job = lab.job(cell, suite)
        candidates = None
        if self._follows_candidates(cell, suite):
            results = (self._ledger.job(each.id, suite) for each in self._candidates_of(cell))
            candidates = [result for result in results if result and result.tests]
        is_needed = any(test.failures for each in candidates or () for test in each.tests)
        if any(map(self._has_blocking_measurement, candidates or ())):
            is_needed, candidates = True, None  # all of it, so that both sides can be repeated here
        if not job or (self._is_on_demand(cell) and (not is_needed or job.suite.run_by.is_check)):
            self._ledger.record(cell.id, JobResult(suite, State.DESELECTED))
            return
        if job.selection.is_whole and candidates is None:
            lab.progress.expect(f"{cell.id}: {suite}", lab.last_run.seconds(cell, suite))
        if cell.role == "candidate":
            first = tuple(lab.last_run.regressions(cell, suite)) if job.suite.kind == "builtin" else ()
            lab.run_and_record(replace(job, selection=replace(job.selection, first=first)))
        elif self._candidates_of(cell):
            with lab.guarded(cell):
                run_baseline(lab, job, None if job.suite.run_by.is_check else candidates)
        else:
            lab.run_and_record(job)  # with no candidate here to recheck it, none is reused

    def _has_blocking_measurement(self, job: JobResult) -> bool:
        names = (name for kind in KINDS.values() for name in kind.measured(job))
        blocking = self._scope.run.policy.blocking_observations
        return any(matches(pattern, name) for name in names for pattern in blocking)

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


class Demands:
    """What each step takes up of the machine, and which job goes first."""

    def __init__(self, lab: Lab, cells: Sequence[Cell]) -> None:
        self._lab, self._cells = lab, cells
        self._matrix = lab.scope.matrix
        self.cores = max(lab.cores(cell) for cell in cells)
        self.share_checkout = self._matrix.checkout == "shared"

    def whole_machine(self) -> Resources:
        return Resources(self.cores)

    def to_set_up(self, cell: Cell) -> Resources:
        """In a shared checkout a local project is rebuilt in place, which must not happen under a test."""
        spec = self._lab.scope.spec(cell)
        if self.share_checkout and any(local_projects(spec.install, spec.project)):
            return self.whole_machine()
        return Resources()

    def for_job(self, cell: Cell, name: str) -> Resources:
        job = self._lab.job(cell, name)
        if not job:
            return Resources()
        suite = job.suite
        needs: set[Hashable] = {(cell.id, name)}
        if cell.accelerator != "cpu":
            needs.add(_DEVICE)
        if not suite.run_by.is_users:
            return Resources(suite.workers or job.cores, frozenset(needs))
        # A failure that was met side by side takes reruns to clear, and is then called flaky.
        cannot_clear = not self._matrix.reruns or self._matrix.policy.flaky_blocks
        if suite.exclusive or self.share_checkout or cannot_clear:
            return self.whole_machine()
        # It may write to the cell's copy of the checkout, which the cell's other jobs read.
        needs.update((cell.id, other) for other in self._lab.scope.selections)
        workers = job.cores if suite.workers is None else suite.workers
        return Resources(max(1, workers), frozenset(needs))

    def jobs_in_order(self) -> list[tuple[Cell, str]]:
        """Target by target: the checks, what failed lately, the project's suites, then the built-in ones."""
        scope, last_run = self._lab.scope, self._lab.last_run
        builtin = [name for name in _LONGEST_FIRST if name in self._matrix.builtin_suites]
        own = [suite.name for suite in self._matrix.suites if suite.name not in builtin]
        names = dict.fromkeys((*scope.run.checks, COMPANIONS_JOB, *own, *builtin, *scope.selections))
        suites = [name for name in names if name in scope.selections]
        if self.share_checkout:
            # Here a suite may use what the one before it left.
            return [(cell, suite) for cell in self._cells for suite in suites]
        jobs = [(cell, suite) for suite in suites for cell in self._cells]
        failed = {(cell.target, suite) for cell, suite in jobs if last_run.regressions(cell, suite)}
        targets = [cell.target for cell in self._cells]

        def rank(job: tuple[Cell, str]) -> tuple[int, bool, bool]:
            cell, suite = job
            return (
                targets.index(cell.target),
                suite not in scope.run.checks,
                (cell.target, suite) not in failed,
            )

        return sorted(jobs, key=rank)

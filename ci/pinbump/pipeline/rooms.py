"""What each step takes up of the machine, and which job goes first."""

from collections.abc import Hashable, Sequence

from pinbump.model.cells import Cell
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.lab import Lab
from pinbump.project.checkout import local_projects
from pinbump.util.tasks import Resources

_LONGEST_FIRST = ("aoti", "tosa", "export")
_DEVICE = "device"  # cu126 and cu130 are one card


class Rooms:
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

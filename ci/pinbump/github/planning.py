"""The plan job: resolve once, lock every cell for its own machine, and list the jobs."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.environment.lock import Lock
from pinbump.github import cache
from pinbump.github.runner import install_pythons
from pinbump.model.cells import Cell
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec
from pinbump.pipeline.local_machine import LocalMachine
from pinbump.pipeline.scope import Scope
from pinbump.pipeline.stages import RunContext, lock_cell, planned_result, resolve_wheels
from pinbump.util.errors import InputError
from pinbump.util.platforms import DEFAULT_SYSTEM, SYSTEMS, running_python, running_system
from pinbump.wheels.family import Wheel
from pinbump.wheels.targets import WheelTarget

JOB_LIMIT = 256
HOSTED_RUNNERS = {
    "linux-x86_64": "ubuntu-latest",
    "linux-aarch64": "ubuntu-24.04-arm",
    "macos-arm64": "macos-latest",
    "windows-x86_64": "windows-latest",
}
# uv would lock for macOS 13, and so refuse the wheels that need a later one.
_LOCKING_DEFAULTS = {"MACOSX_DEPLOYMENT_TARGET": "15.0"}


@dataclass(frozen=True)
class CellJob:
    """One entry of the workflow's job matrix."""

    cell: str
    runner: tuple[str, ...]
    cache_key: str
    cache_bytes: int


def plan_jobs(scope: Scope, out: Path) -> list[CellJob]:
    """Write the plan. A cell that cannot be locked gets its result there, and no job."""
    _check(scope)
    runners = {cell.id: runner_of(scope.matrix, cell) for cell in scope.cells}
    install_pythons(scope.cells)
    locks = _lock_cells(scope, out)
    keys = {cell.id: cache.key_of(cell, locks[cell.id]) for cell in scope.cells if cell.id in locks}
    return [CellJob(cell, runners[cell], key, cache.share(keys.values())) for cell, key in keys.items()]


def _check(scope: Scope) -> None:
    if len(scope.cells) > JOB_LIMIT:
        raise InputError(
            f"{scope.run.matrix_file} has {len(scope.cells)} cells, and GitHub runs at most {JOB_LIMIT} "
            "jobs in a matrix. Split it into profiles, and call the workflow once for each."
        )
    for cell in scope.cells:
        # Such a step's requirements are known only once the cell's torch is installed.
        unisolated = not all(step.isolated for step in scope.matrix_of(cell).install)
        if unisolated and WheelTarget.of(cell).system != running_system():
            raise InputError(
                f"{scope.run.matrix_file}: {cell.id} has a --no-build-isolation step, which cannot be locked "
                f"on {running_system()}. Run that OS in one job, with pinbump's action."
            )


def runner_of(matrix: Matrix, cell: Cell) -> tuple[str, ...]:
    if labels := matrix.runner_of(cell):
        return labels
    if cell.accelerator != "cpu":
        raise InputError(
            f"{matrix.path.name}: {cell.id} needs a runner with that device. "
            f"Name its label: `runners: {{{cell.accelerator}: LABEL}}`."
        )
    return (HOSTED_RUNNERS[cell.os or DEFAULT_SYSTEM],)


class _PlanningMachine(LocalMachine):
    """Locks each cell for the machine that will run it."""

    def lock(self, spec: CellSpec, wheels: tuple[Wheel, ...], baseline: Lock | None) -> Lock:
        builder = self.builder(replace(spec, env=_LOCKING_DEFAULTS | spec.env))
        return builder.lock(wheels, baseline.versions if baseline else {}, _platform_options(spec.cell))


def _lock_cells(scope: Scope, out: Path) -> dict[str, Lock]:
    context = RunContext.open(scope, out)
    context = replace(context, machine=_PlanningMachine(scope.matrix, context.folder, context.progress))
    context.folder.clear(cell.id for cell in scope.matrix.cells)
    plan = resolve_wheels(context, scope.cells)
    locks: dict[str, Lock] = {}
    for cell in scope.cells:
        # Not `open`: only a cell that cannot be locked gets a result in the plan.
        context.ledger.results[cell.id] = planned_result(scope, cell)
        with context.machine.claim([scope.spec(cell)]):
            if lock := lock_cell(context, cell, plan, locks.get(cell.baseline)):
                locks[cell.id] = lock
    return locks


def _platform_options(cell: Cell) -> list[str]:
    """The interpreter gives the ABI and runs any build. The rest describes the cell's machine."""
    target = WheelTarget.of(cell)
    return [
        f"--python={sys.executable if cell.python == running_python() else cell.python}",
        f"--python-version={target.full_python}",
        f"--python-platform={SYSTEMS[target.system].uv_platform}",
    ]

"""The plan job: resolve once, lock every cell for its own machine, and list the jobs."""

import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.github import cache
from pinbump.github.layout import JOB_LIMIT, JOBS_FILE, GitHubJob, Layout, is_on_hosted_runner, jobs_of
from pinbump.github.tools import install_pythons
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import SetupFailed
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.machine import LocalMachine
from pinbump.pipeline.scope import Scope
from pinbump.pipeline.shards import durations_of
from pinbump.project.snapshot import ProjectFiles
from pinbump.report.progress import Progress
from pinbump.util import outputs, storage
from pinbump.util.errors import InputError
from pinbump.util.platforms import SYSTEMS, running_python, running_system
from pinbump.wheels.family import Wheel
from pinbump.wheels.targets import WheelTarget

# uv would lock for macOS 13, and so refuse the wheels that need a later one.
_LOCKING_DEFAULTS = {"MACOSX_DEPLOYMENT_TARGET": "15.0"}
_OLDEST_GLIBC = "2_28"  # that torch's wheels support
_HOSTED_GLIBC = "2_39"  # of Ubuntu 24.04


def plan_jobs(scope: Scope, out: Path, history: Sequence[Path] = ()) -> list[GitHubJob]:
    """Write the plan. A cell that cannot be locked gets its result there, and no job."""
    _check(scope, _jobs_for(scope, scope.cells))
    install_pythons(scope.cells)
    locks = _lock_cells(scope, out)
    jobs = _with_caches(scope, _jobs_for(scope, [cell for cell in scope.cells if cell.id in locks]), locks)
    durations = {}
    if any(job.shard for job in jobs):
        durations = durations_of(history, scope.run.profile)
    storage.write_text(out / JOBS_FILE, storage.to_json(Layout(tuple(jobs), durations)))
    return jobs


def _jobs_for(scope: Scope, cells: Sequence[Cell]) -> list[GitHubJob]:
    """In a quick run, a candidate's jobs run all that they need of its baseline."""
    served = {cell.baseline for cell in cells} if scope.run.quick else set()
    return [job for cell in cells if cell.id not in served for job in jobs_of(scope, cell)]


def _with_caches(scope: Scope, jobs: list[GitHubJob], locks: dict[str, Lock]) -> list[GitHubJob]:
    keys = {}
    for job in jobs:
        keys[job.id] = cache.key_of(scope.spec(scope.matrix.cell(job.cell)), locks[job.cell], job.container)
    return [replace(job, cache_key=keys[job.id], cache_bytes=cache.share(keys.values())) for job in jobs]


def _check(scope: Scope, jobs: list[GitHubJob]) -> None:
    if len(jobs) > JOB_LIMIT:
        raise InputError(
            f"{scope.run.matrix_file} makes {len(jobs)} jobs of {len(scope.cells)} cells, and GitHub runs at "
            f"most {JOB_LIMIT} in a matrix. Use fewer shards, or call the workflow once for each profile."
        )
    for cell in scope.cells:
        # Such a step's requirements are known only once the cell's torch is installed.
        unisolated = not all(step.isolated for step in scope.spec(cell).install)
        if unisolated and WheelTarget.of(cell).system != running_system():
            raise InputError(
                f"{scope.run.matrix_file}: {cell.id} has a --no-build-isolation step, which cannot be locked "
                f"on {running_system()}. Run that OS in one job, with pinbump's action."
            )


class _PlanningMachine(LocalMachine):
    """Locks each cell for the machine that will run it."""

    def __init__(self, matrix: Matrix, folder: RunFolder, progress: Progress, files: ProjectFiles) -> None:
        super().__init__(matrix, folder, progress, files)
        self._matrix = matrix

    def lock(self, spec: CellSpec, wheels: tuple[Wheel, ...], baseline: Lock | None) -> Lock:
        builder = self.builder(replace(spec, env=_LOCKING_DEFAULTS | spec.env))
        preferred = baseline.versions if baseline else {}
        is_linux = WheelTarget.of(spec.cell).system.startswith("linux")
        if is_linux and not is_on_hosted_runner(self._matrix, spec.cell):
            # Its glibc is unknown. Wheels for the oldest install anywhere, so newer ones are a last resort.
            with contextlib.suppress(SetupFailed):
                return builder.lock(wheels, preferred, _platform_options(spec.cell, _OLDEST_GLIBC))
        return builder.lock(wheels, preferred, _platform_options(spec.cell, _HOSTED_GLIBC))


def _lock_cells(scope: Scope, out: Path) -> dict[str, Lock]:
    outputs.refuse_to_replace(out, outputs.PLAN_FILES)
    lab = Lab.open(scope, out, _PlanningMachine)
    lab.folder.clear(cell.id for cell in scope.matrix.cells)
    plan = lab.resolve(scope.cells)
    locks: dict[str, Lock] = {}
    for cell in scope.cells:
        lab.ledger.plan(cell, scope.selections)  # only a cell that cannot be locked has it stored
        with lab.machine.claim([scope.spec(cell)]):
            if lock := lab.lock(cell, plan, locks.get(cell.baseline)):
                locks[cell.id] = lock
    return locks


def _platform_options(cell: Cell, glibc: str) -> list[str]:
    """The interpreter gives the ABI and runs any build. The rest describes the cell's machine."""
    target = WheelTarget.of(cell)
    options = [
        f"--python={sys.executable if cell.python == running_python() else cell.python}",
        f"--python-version={target.full_python}",
    ]
    if target.system in SYSTEMS:  # any other is this machine's own
        platform = re.sub(r"(?<=manylinux_)\w+", glibc, SYSTEMS[target.system].uv_platform)
        options.append(f"--python-platform={platform}")
    return options

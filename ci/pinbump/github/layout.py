"""Which GitHub jobs a matrix becomes, and the runner and container of each."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.model.cells import Cell
from pinbump.model.settings import Container, Matrix
from pinbump.pipeline.scope import Scope
from pinbump.util import git
from pinbump.util.errors import InputError
from pinbump.util.platforms import DEFAULT_SYSTEM, SYSTEMS, vendor_of
from pinbump.util.storage import short_hash

JOBS_FILE = "jobs.json"
JOB_LIMIT = 256
_LONGEST_TITLE = 55  # a `name` has up to 40 characters
HOSTED_RUNNERS = {
    "linux-x86_64": "ubuntu-latest",
    "linux-aarch64": "ubuntu-24.04-arm",
    "macos-arm64": "macos-latest",
    "windows-x86_64": "windows-latest",
}
# Docker hides the runner's devices from a container unless it is given these.
_DEVICE_OPTIONS = {
    "cpu": "",
    "cuda": "--gpus all",
    "rocm": "--device /dev/kfd --device /dev/dri",
    "xpu": "--device /dev/dri",
}


@dataclass(frozen=True)
class GitHubJob:
    """One entry of the workflow's job matrix."""

    id: str  # names the job, its nox session and its artifact
    cell: str
    suites: tuple[str, ...]
    runner: tuple[str, ...]
    shard: int = 0  # from 1
    shards: int = 0
    submodules: str = ""
    container: str = ""
    container_options: str = ""
    cache_key: str = ""
    cache_bytes: int = 0
    lfs: bool = False

    @property
    def title(self) -> str:
        """What GitHub calls the job, after the workflow's `name`. Its API cuts names at 100 characters."""
        if len(self.id) <= _LONGEST_TITLE:
            return self.id
        return f"{self.id[: _LONGEST_TITLE - 7]}~{short_hash(self.id)[:6]}"

    def splits(self, suite: str) -> bool:
        """A shard is of one suite. The first job of a cell runs the checks before it, and runs them whole."""
        return bool(self.shard) and suite == self.suites[-1]


@dataclass(frozen=True)
class Layout:
    """Stored in the plan, so that the report knows every artifact that it must be given."""

    jobs: tuple[GitHubJob, ...]
    # Seconds by suite and test. Every shard reads them here, so that all split a suite alike.
    durations: dict[str, dict[str, float]] = field(default_factory=dict)

    def job(self, job_id: str) -> GitHubJob:
        for job in self.jobs:
            if job.id == job_id:
                return job
        raise InputError(f"the plan has no job `{job_id}`.")


def jobs_of(scope: Scope, cell: Cell) -> list[GitHubJob]:
    """One for each shard and each suite with a runner of its own, and one for the other suites."""
    matrix = scope.matrix
    container, lfs = _container_of(matrix, cell), uses_lfs(matrix.project)

    def job(job_id: str, suites: tuple[str, ...], runner: tuple[str, ...] = ()) -> GitHubJob:
        return GitHubJob(
            job_id,
            cell.id,
            suites,
            runner or _runner_of(matrix, cell),
            submodules=submodules_for(matrix) or submodules_for(scope.matrix_of(cell)),
            container=container.image,
            container_options=container.options,
            lfs=lfs,
        )

    jobs, together = [], []
    for suite in matrix.suites:
        if suite.shards > 1:
            for number in range(1, suite.shards + 1):
                part = job(f"{cell.id}+{suite.name}+{number}of{suite.shards}", (suite.name,), suite.runner)
                jobs.append(replace(part, shard=number, shards=suite.shards))
        elif suite.runner:
            jobs.append(job(f"{cell.id}+{suite.name}", (suite.name,), suite.runner))
        else:
            together.append(suite.name)
    if together:
        jobs.insert(0, job(cell.id, tuple(together)))
    # The checks and the companions' imports take seconds, so they are not worth a job of their own.
    suites = {suite.name for suite in matrix.suites}
    others = [name for name in scope.selections if name not in suites]
    jobs[0] = replace(jobs[0], suites=(*others, *jobs[0].suites))
    return jobs


def submodules_for(matrix: Matrix) -> str:
    """The input of actions/checkout. `setup` builds the project, which is what its submodules are for."""
    return "recursive" if matrix.setup else ""


def uses_lfs(project: Path) -> bool:
    """Without Git LFS, a checkout has only pointers in place of such files."""
    return bool(git.ask(project, "ls-files", "--", ":(top,attr:filter=lfs)"))


def is_on_hosted_runner(matrix: Matrix, cell: Cell) -> bool:
    """Whether every job of the cell runs on the machine that pinbump chose, whose system is known."""
    return not (
        matrix.runner_of(cell) or matrix.container_of(cell) or any(suite.runner for suite in matrix.suites)
    )


def _runner_of(matrix: Matrix, cell: Cell) -> tuple[str, ...]:
    if labels := matrix.runner_of(cell):
        return labels
    if cell.accelerator != "cpu":
        raise InputError(
            f"{matrix.path.name}: {cell.id} needs a runner with that device. "
            f"Name its label: `runners: {{{cell.accelerator}: LABEL}}`."
        )
    return (HOSTED_RUNNERS[cell.os or DEFAULT_SYSTEM],)


def _container_of(matrix: Matrix, cell: Cell) -> Container:
    container = matrix.container_of(cell)
    if not container:
        return Container("")
    if SYSTEMS[cell.os or DEFAULT_SYSTEM].sys_platform != "linux":
        raise InputError(
            f"{matrix.path.name}: `containers` gives {cell.id} an image, and GitHub runs containers only on "
            'Linux. Narrow that key, as in "*-linux-*".'
        )
    return Container(container.image, container.options or _DEVICE_OPTIONS[vendor_of(cell.accelerator)])

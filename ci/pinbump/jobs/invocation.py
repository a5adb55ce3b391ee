"""The command, folder and variables that start a suite, and the orders that pinbump's pytest plugin gets."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pinbump.environment.built import IN_CELL, Environment
from pinbump.model.outcomes import TestResult
from pinbump.model.specs import JobSpec
from pinbump.util import secrets
from pinbump.util.platforms import usable_cores

BUILTIN = IN_CELL / "suites"
_MOST_AUTO_WORKERS = 8
_START = {"PINBUMP_START": str(IN_CELL)}  # for START_HOOK in environment/installing.py

ShortPaths = list[tuple[str, str]]  # each long form with its short one, the longest first


@dataclass(frozen=True)
class Invocation:
    command: tuple[str, ...]
    cwd: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class Listeners:
    """What a runner may call while its job runs."""

    progress: Callable[[str], None] = lambda done: None
    failed: Callable[[TestResult], None] = lambda test: None


@dataclass(frozen=True)
class Orders:
    """What incell/pinbump_pytest.py needs to know beyond the job's selection."""

    short_paths: ShortPaths
    workers: int = 0  # of xdist; with none, pytest's first process runs the tests
    attached: bool = False  # a person is watching, so nothing is overruled, timed or recorded
    # After a process has died: the tests that have their result, and the files not to import again.
    done: Sequence[str] = ()
    broken: Sequence[str] = ()


def invocation_of(job: JobSpec, environment: Environment, scratch: Path) -> Invocation:
    """It does not depend on the selection, so that a rerun meets what the first attempt met."""
    suite = job.suite
    if suite.kind == "builtin":
        return _builtin(job, environment, scratch)
    variables = environment.variables(_START | _seeds(job, scratch) | suite.env | job.variables)
    if not suite.run_by.selects_tests:
        first, *rest = suite.arguments
        if suite.run_by.script:
            first, rest = "python", [str(IN_CELL / suite.run_by.script), first]
        program = shutil.which(first, path=variables["PATH"]) or first
        return Invocation((program, *rest), environment.workdir, variables)
    start: tuple[str, ...] = (str(environment.python), "-m", "pytest")
    # `python -m` puts the checkout on the path, where it would hide a project installed as a wheel.
    if environment.holds_a_built_folder():
        start = (str(environment.python.with_name("pytest")),)
    return Invocation((*start, *suite.arguments), environment.workdir, _threads(job) | variables)


def _seeds(job: JobSpec, scratch: Path) -> dict[str, str]:
    """Unbuffered, a command's output and its errors arrive in the order in which it wrote them."""
    if not job.suite.is_one_test:
        return {}
    return {"PINBUMP_SEED": str(job.seed), "PINBUMP_SEED_FOLDER": str(scratch), "PYTHONUNBUFFERED": "1"}


def _threads(job: JobSpec) -> dict[str, str]:
    """Workers share the cores. Free memory has no say here, or the sides could get different sums."""
    workers = job.suite.workers
    if workers is None:
        workers = min(usable_cores(), _MOST_AUTO_WORKERS) if job.cell.cell.accelerator == "cpu" else 1
    return {"OMP_NUM_THREADS": str(max(1, usable_cores() // workers))} if workers > 1 else {}


def _builtin(job: JobSpec, environment: Environment, scratch: Path) -> Invocation:
    settings = _START | {
        "PINBUMP_TIER": job.builtin.tier,
        "PINBUMP_MODELS": os.pathsep.join(str(environment.workdir / path) for path in job.builtin.models),
        "PINBUMP_SHIMS": os.pathsep.join(str(environment.workdir / path) for path in job.builtin.shims),
        "PINBUMP_EXECUTORCH": "1" if job.builtin.executorch else "",
        "PYTEST_ADDOPTS": "",
        "PYTEST_PLUGINS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = (
        *(environment.python, "-m", "pytest", "-c", BUILTIN / "pytest.ini"),
        *("--rootdir", BUILTIN, "--confcutdir", BUILTIN, BUILTIN / job.suite.name),
        f"--basetemp={scratch / 'tmp'}",
    )
    # The models are tiny, and the thread count must not differ between the sides: it changes sums.
    variables = {"OMP_NUM_THREADS": "1"} | environment.variables(settings | job.suite.env | job.variables)
    return Invocation(tuple(map(str, command)), scratch, variables)


def _processes_of(job: JobSpec) -> int:
    return job.cores if job.suite.workers is None else job.suite.workers


def xdist_workers(job: JobSpec) -> int:
    """One process needs no xdist. But a rerun keeps it if the whole suite has it, as tests can tell."""
    processes = _processes_of(job)
    if processes < 2:
        return 0
    if job.selection.nodeids is None:
        return processes
    return 0 if job.suite.kind == "builtin" else 1


def with_plugin(
    start: Invocation, job: JobSpec, orders: Orders, folder: Path, options: Sequence[str] = ()
) -> Invocation:
    """The orders go into `folder`, as a file, since they may hold more ids than a command line can."""
    selection = job.selection
    told = {
        **vars(orders),
        "folder": str(folder),
        "timeout": job.suite.timeout,
        "worker_count": _processes_of(job),
        "keyword": selection.keyword,
        "nodeids": selection.nodeids and [secrets.unmask_name(nodeid) for nodeid in selection.nodeids],
        "collects_all": selection.collects_all,
        "unless": [secrets.unmask_name(nodeid) for nodeid in selection.unless],
        "first": selection.first if job.suite.kind == "builtin" else (),
        "shard": selection.shard and asdict(selection.shard),
    }
    (folder / "orders.json").write_text(json.dumps(told), "utf-8")
    ours = ["-p", "pinbump_pytest", f"--pinbump-orders={folder / 'orders.json'}"]
    ours += [word for plugin in job.plugins for word in ("-p", plugin)]
    ours += ["-o", f"cache_dir={folder / 'cache'}"]
    command = start.command
    end = command.index("--") if "--" in command else len(command)
    return replace(start, command=(*command[:end], *ours, *options, *command[end:]))

"""Running a job of any kind."""

import contextlib
import os
import pkgutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.jobs.disk import unless_disk_was_full
from pinbump.jobs.invocation import Invocation, Listeners, Orders, invocation_of, with_plugin
from pinbump.jobs.spelling import Spelling
from pinbump.jobs.witness import run_witnessed
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec
from pinbump.util import process
from pinbump.util.platforms import find_compiler

NO_COMPILER = "the aoti suite needs a C++ compiler. Install one, name it in CXX, or leave the suite out"

_RUNNER_NEEDS = ("pytest", "pytest-xdist")
_BUILTIN_NEEDS = {"export": ("numpy",), "aoti": ("numpy", "setuptools"), "tosa": ("numpy", "tosa-tools")}


def packages_for(suites: Sequence[Suite]) -> tuple[str, ...]:
    """What a cell needs in order to run these. A command may well be pytest too."""
    needs = list(_RUNNER_NEEDS)
    for suite in suites:
        needs += suite.run_by.needs
        if suite.kind == "builtin":
            needs += _BUILTIN_NEEDS[suite.name]
    return tuple(dict.fromkeys(needs))


def lacks_compiler(suite: Suite, cell_env: Mapping[str, str]) -> bool:
    return (suite.kind, suite.name) == ("builtin", "aoti") and not find_compiler(
        {**os.environ, **cell_env, **suite.env}
    )


def run_job(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    started = time.monotonic()
    suite, runner = job.suite, job.suite.run_by
    if job.selection.keyword and runner.runs_tests and not runner.selects_tests:
        result = JobResult(suite.name, State.DESELECTED)
    elif lacks_compiler(suite, environment.cell_env):
        result = JobResult(suite.name, State.SETUP_FAILED, fault=Fault.said(NO_COMPILER))
    else:
        run = partial(
            pkgutil.resolve_name(runner.function), environment=environment, log=log, listeners=listeners
        )
        result = run_witnessed(job, environment, run) if runner.is_users else run(job)
    if not runner.is_check:
        result = unless_disk_was_full(result, environment)
    return replace(result, seconds=max(0.01, round(time.monotonic() - started, 2)))


@contextlib.contextmanager
def attached(job: JobSpec, environment: Environment, options: Sequence[str] = ()) -> Iterator[Invocation]:
    """How to start a suite in a terminal, with these options added: in one process, with no time limit."""
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        start = invocation_of(job, environment, scratch)
        if not job.suite.run_by.selects_tests:
            yield replace(start, command=(*start.command, *options))
        else:
            spelling = Spelling.of(environment, job.cell.project, start)
            yield with_plugin(start, job, Orders(spelling.in_names, attached=True), scratch, options)

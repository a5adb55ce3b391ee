"""Running a job of any kind."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.environment.audit import built_against_torch
from pinbump.environment.built import Environment
from pinbump.environment.probe import IMPORT_TIME_LIMIT
from pinbump.jobs.command_job import failure_of, run_command, single_test
from pinbump.jobs.disk import unless_disk_was_full
from pinbump.jobs.invocation import Invocation, Orders, invocation_of, with_plugin
from pinbump.jobs.pytest_job import Listeners, run_pytest
from pinbump.jobs.spelling import Spelling
from pinbump.locks.lock import notes_of
from pinbump.model.outcomes import TestResult
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.settings import COMPANIONS_JOB, Suite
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
        if suite.kind == "builtin":
            needs += _BUILTIN_NEEDS[suite.name]
    return tuple(dict.fromkeys(needs))


def lacks_compiler(suite: Suite, cell_env: Mapping[str, str]) -> bool:
    return (suite.kind, suite.name) == ("builtin", "aoti") and not find_compiler(
        {**os.environ, **cell_env, **suite.env}
    )


def companions_of(environment: Environment) -> list[str]:
    listed = [entry.name for entry in environment.lock.held if notes_of(entry).companion]
    return [*listed, *built_against_torch(environment.venv, environment.lock)]


def run_job(
    job: JobSpec,
    environment: Environment,
    log: process.Log,
    say: Callable[[str], None],
    failed: Callable[[TestResult], None] = lambda test: None,
) -> JobResult:
    """Only pytest can run part of a suite, and tell of each test as it fails. Other kinds run whole."""
    started = time.monotonic()
    suite = job.suite
    if suite.kind == "command" and job.selection.keyword:
        result = JobResult(suite.name, State.DESELECTED)
    elif suite.kind == "imports":
        result = _import_companions(environment, log)
    elif suite.kind == "command":
        result = run_command(job, environment, log)
    elif lacks_compiler(suite, environment.cell_env):
        result = JobResult(suite.name, State.SETUP_FAILED, fault=Fault.said(NO_COMPILER))
    else:
        result = run_pytest(job, environment, log, Listeners(say, failed))
    result = unless_disk_was_full(result, environment)
    return replace(result, seconds=max(0.01, round(time.monotonic() - started, 2)))


@contextlib.contextmanager
def attached(job: JobSpec, environment: Environment, options: Sequence[str] = ()) -> Iterator[Invocation]:
    """How to start a suite in a terminal, with these options added: in one process, with no time limit."""
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        start = invocation_of(job, environment, scratch)
        if job.suite.kind == "command":
            yield replace(start, command=(*start.command, *options))
        else:
            spelling = Spelling.of(environment, job.cell.project, start)
            yield with_plugin(start, job, Orders(spelling.in_names, attached=True), scratch, options)


def _import_companions(environment: Environment, log: process.Log) -> JobResult:
    """Some companions declare no torch requirement, so only an import shows that they fit."""
    tests = []
    for name in ("torch", *companions_of(environment)):
        command = [str(environment.python), "-m", "pinbump_import", name]
        finished = process.run(
            command, cwd=environment.workdir, env=environment.variables(), log=log, timeout=IMPORT_TIME_LIMIT
        )
        tests.append(single_test(("import", name), failure_of(finished, IMPORT_TIME_LIMIT)))
    return JobResult(COMPANIONS_JOB, State.COMPLETED, tuple(tests))

"""The job that imports torch and each package that is built against it."""

from pinbump.environment.audit import built_against_torch
from pinbump.environment.built import Environment
from pinbump.environment.probe import IMPORT_TIME_LIMIT
from pinbump.jobs.command_job import failure_of, single_test
from pinbump.jobs.invocation import Listeners
from pinbump.locks.lock import notes_of
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.util import process


def companions_of(environment: Environment) -> list[str]:
    listed = [entry.name for entry in environment.lock.held if notes_of(entry).companion]
    return [*listed, *built_against_torch(environment.venv, environment.lock)]


def run_imports(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    """Some companions declare no torch requirement, so only an import shows that they fit."""
    tests = []
    for name in ("torch", *companions_of(environment)):
        command = [str(environment.python), "-m", "pinbump_import", name]
        finished = process.run(
            command, cwd=environment.workdir, env=environment.variables(), log=log, timeout=IMPORT_TIME_LIMIT
        )
        tests.append(single_test(("import", name), failure_of(finished, IMPORT_TIME_LIMIT)))
    return JobResult(job.suite.name, State.COMPLETED, tuple(tests))

"""The job that imports torch and each package that is built against it."""

import os

from pinbump.environment.audit import built_against_torch, installed_digest
from pinbump.environment.built import Environment, telling_variables
from pinbump.environment.probe import IMPORT_TIME_LIMIT
from pinbump.jobs.command_job import failure_of, single_test
from pinbump.jobs.invocation import Listeners
from pinbump.locks.lock import notes_of
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.util import process, storage


def companions_of(environment: Environment) -> list[str]:
    listed = [entry.name for entry in environment.lock.held if notes_of(entry).companion]
    key = installed_digest(environment.venv)
    cached = storage.Cached(environment.compiled / "built-against-torch.json", key, list[str])
    if (built := cached.read()) is None:
        built = cached.write(built_against_torch(environment.venv, environment.lock))
    return [*listed, *built]


def run_imports(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    """Some companions declare no torch requirement, so only an import shows that they fit."""
    key = fingerprint(job.cell, installed_digest(environment.venv), telling_variables(os.environ))
    cached = storage.Cached(environment.compiled / "imports.json", key, JobResult)
    if kept := cached.read():
        log.write("# these packages imported last time, and none has changed")
        return kept
    tests = []
    for name in ("torch", *companions_of(environment)):
        command = [str(environment.python), "-m", "pinbump_import", name]
        finished = process.run(
            command, cwd=environment.workdir, env=environment.variables(), log=log, timeout=IMPORT_TIME_LIMIT
        )
        tests.append(single_test(("import", name), failure_of(finished, IMPORT_TIME_LIMIT)))
    result = JobResult(job.suite.name, State.COMPLETED, tuple(tests))
    # The key holds neither a device and its driver, nor what a `setup` step did.
    is_lasting = environment.cell.accelerator == "cpu" and not job.cell.setup
    return cached.write(result) if is_lasting and all(test.passed for test in tests) else result

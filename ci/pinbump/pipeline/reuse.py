"""A baseline's results, kept for as long as nothing that they could depend on changes.

They live in the cell's folder, which is emptied whenever its lock or interpreter changes.
"""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pinbump.environment.built import Environment
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.pipeline.folder import now
from pinbump.pipeline.machine import Machine
from pinbump.util import storage
from pinbump.values.recording import has_its_recording

MAX_AGE = timedelta(days=7)


def recall(machine: Machine, job: JobSpec, environment: Environment) -> JobResult | None:
    kept = _cached(machine, job, environment).read()
    if kept and datetime.now(timezone.utc) - datetime.fromisoformat(kept.reused_from) < MAX_AGE:
        return kept if has_its_recording(kept, environment) else None
    return None


def keep(machine: Machine, job: JobSpec, environment: Environment, result: JobResult) -> None:
    cached = _cached(machine, job, environment)
    cached.path.unlink(missing_ok=True)
    # A device and its driver are no part of the key, so only the CPU's results are kept.
    if result.state is State.COMPLETED and job.cell.cell.accelerator == "cpu" and job.suite.run_by.runs_tests:
        cached.write(replace(result, reused_from=now()))


def _cached(machine: Machine, job: JobSpec, environment: Environment) -> storage.Cached[JobResult]:
    key = fingerprint(job, machine.conditions(job, environment))
    return storage.Cached(environment.folder / "results" / f"{job.suite.name}.json", key, JobResult)

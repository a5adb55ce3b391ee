"""A baseline's results, kept for as long as nothing that they could depend on changes.

They live in the cell's folder, which is emptied whenever its lock or interpreter changes.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.pipeline.folder import now
from pinbump.pipeline.machine import Machine
from pinbump.util import storage

MAX_AGE = timedelta(days=7)


@dataclass(frozen=True)
class _Kept:
    key: str
    job: JobResult


def recall(machine: Machine, job: JobSpec, environment: Environment) -> JobResult | None:
    try:
        kept = storage.read_json(_path(job, environment), _Kept)
    except storage.UnreadableFile:
        return None
    age = datetime.now(timezone.utc) - datetime.fromisoformat(kept.job.reused_from)
    if age < MAX_AGE and kept.key == _key(machine, job, environment):
        return kept.job
    return None


def keep(machine: Machine, job: JobSpec, environment: Environment, result: JobResult) -> None:
    path = _path(job, environment)
    path.unlink(missing_ok=True)
    # A device and its driver are no part of the key, so only the CPU's results are kept.
    runs_tests = job.suite.kind not in ("imports", "check")
    if result.state is State.COMPLETED and job.cell.cell.accelerator == "cpu" and runs_tests:
        kept = _Kept(_key(machine, job, environment), replace(result, reused_from=now()))
        storage.write_text(path, storage.to_json(kept, compact=True))


def _key(machine: Machine, job: JobSpec, environment: Environment) -> str:
    return fingerprint(job, machine.conditions(job, environment))


def _path(job: JobSpec, environment: Environment) -> Path:
    return environment.folder / "results" / f"{job.suite.name}.json"

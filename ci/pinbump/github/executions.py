"""What GitHub says became of each cell's job."""

from collections.abc import Iterable
from dataclasses import dataclass

from pinbump.github.api import Json
from pinbump.model.results import State

_STATES = {
    "waiting": State.AWAITING_APPROVAL,
    "action_required": State.AWAITING_APPROVAL,
    "cancelled": State.CANCELLED,
    "queued": State.PENDING,
    "pending": State.PENDING,
    "requested": State.PENDING,
    "in_progress": State.PENDING,
}


@dataclass(frozen=True)
class Execution:
    """The last time that a job was run, or was asked to."""

    attempt: int
    outcome: str  # its conclusion, or its status until it has one

    @property
    def state(self) -> State:
        """The state of whatever the job left no result for."""
        return _STATES.get(self.outcome, State.MISSING)

    def supersedes(self, uploaded_in: int) -> bool:
        # A job succeeds only once it has uploaded, so its newest artifact is then the right one.
        return self.outcome != "success" and uploaded_in < self.attempt


def last_executions(jobs: Iterable[Json], name: str) -> dict[str, Execution]:
    """By title, from the jobs of every attempt. Each is called `<caller> / <name>: <title>`."""
    rows: dict[str, list[Json]] = {}
    for job in jobs:
        owner, _, job_id = job["name"].rpartition(" / ")[2].partition(": ")
        if owner == name:
            rows.setdefault(job_id, []).append(job)
    return {job_id: _last(found) for job_id, found in rows.items()}


def _last(rows: list[Json]) -> Execution:
    newest = max(rows, key=lambda row: row["run_attempt"])
    # A partial re-run lists the jobs that it kept as its own, with their old times.
    same = (row for row in rows if all(row[time] == newest[time] for time in ("started_at", "completed_at")))
    return Execution(min(row["run_attempt"] for row in same), newest["conclusion"] or newest["status"])

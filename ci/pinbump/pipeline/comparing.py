"""The stage that replays a baseline's recorded calls on a candidate's torch."""

import contextlib
from collections.abc import Callable
from functools import cache, partial

from pinbump.environment.built import Environment
from pinbump.evidence.calls import BUILT_IN
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, JobResult, SetupFailed
from pinbump.model.values import NotCompared, Recorded, records_of, with_record
from pinbump.pipeline.lab import Lab
from pinbump.values.replaying import Replay
from pinbump.wheels.resolve import Resolved

Built = Callable[[], Environment | None]


def with_values(lab: Lab, job: JobResult, cell: Cell, candidate: Built | None = None) -> JobResult:
    """`job`, with what the replay of its suite found on the candidate `cell`, or with why there was none."""
    scope = lab.scope
    spec = lab.job(scope.matrix.cell(cell.baseline), job.suite)
    if not spec or job.state in LEFT_OUT or not spec.suite.run_by.runs_tests:
        return job
    if not scope.matrix.compare:
        return with_record(job, NotCompared("the matrix has compare set to false"))
    if scope.run.quick:
        return with_record(job, NotCompared("a quick run does not record the baseline"))
    if not spec.suite.run_by.is_users:
        return with_record(job, NotCompared(BUILT_IN))
    recorded = lab.ledger.job(cell.baseline, job.suite)
    for recording in records_of(Recorded, recorded) if recorded and spec.records_calls else ():
        old = lab.environment(spec.cell.cell)
        if old and (new := candidate() if candidate else lab.environment(cell)):
            ignore = tuple(
                glob for check in scope.matrix.checks if check.name == "api" for glob in check.ignore
            )
            with lab.ledger.timed(cell.baseline, "values"):
                job = with_record(
                    job, lab.machine.replay(Replay(spec, recording, old, new, job.seconds, ignore))
                )
    return job


def replay_for_absent_candidates(lab: Lab, baseline: Cell) -> None:
    """Where cells run on separate machines, the recording stays here, so each candidate is built here too."""
    scope, ledger, machine = lab.scope, lab.ledger, lab.machine
    suites = [job.suite for job in ledger.results[baseline.id].jobs if records_of(Recorded, job)]
    for cell in (each for each in scope.cells if suites and each.baseline == baseline.id):
        own_lock = lab.folder.read_lock(baseline.id)
        # A candidate that cannot be built says so in its own job.
        with machine.claim([scope.spec(baseline), scope.spec(cell)]), contextlib.suppress(SetupFailed):
            if own_lock and (lock := _lock_of(lab, cell, own_lock)):
                new = cache(partial(machine.build, scope.spec(cell), lock))
                for job in filter(None, (ledger.job(baseline.id, suite) for suite in suites)):
                    ledger.record(baseline.id, with_values(lab, job, cell, new))


def _lock_of(lab: Lab, cell: Cell, baseline: Lock) -> Lock | None:
    scope = lab.scope
    if scope.locks:
        return scope.locks.get(cell.id)
    wheels = lab.machine.resolve(scope.matrix, {cell.id}).cells[cell.id]
    return (
        lab.machine.lock(scope.spec(cell), wheels.wheels, baseline) if isinstance(wheels, Resolved) else None
    )

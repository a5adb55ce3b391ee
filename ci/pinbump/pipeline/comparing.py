"""The stage that replays a baseline's recorded calls on a candidate's torch."""

import tempfile
from dataclasses import replace
from pathlib import Path

from pinbump.evidence.calls import BUILT_IN
from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, JobResult
from pinbump.model.values import NotCompared, Recorded, records_of, with_record
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.lab import Lab
from pinbump.values.replaying import Replay


def with_values(lab: Lab, job: JobResult, cell: Cell, built_by: Lab | None = None) -> JobResult:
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
        if old and (new := (built_by or lab).environment(cell)):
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
    scope, ledger = lab.scope, lab.ledger
    suites = [job.suite for job in ledger.results[baseline.id].jobs if records_of(Recorded, job)]
    for cell in (each for each in scope.cells if suites and each.baseline == baseline.id):
        # The candidate's result is for its own job to write, so what is built here is noted elsewhere.
        with (
            tempfile.TemporaryDirectory(prefix="pinbump-") as scratch,
            lab.machine.claim([scope.spec(baseline), scope.spec(cell)]),
        ):
            aside = replace(lab, folder=RunFolder(Path(scratch))).for_scope(scope)
            aside.ledger.plan(cell, suites)
            aside.lock(cell, aside.resolve([cell]), lab.folder.read_lock(baseline.id))
            for job in filter(None, (ledger.job(baseline.id, suite) for suite in suites)):
                ledger.record(baseline.id, with_values(lab, job, cell, aside))

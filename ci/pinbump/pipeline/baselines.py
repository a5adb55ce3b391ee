"""How little of a job a baseline has to run: none if it can be reused, and under --quick only a part.

Results to reuse live in the cell's folder, which is emptied whenever its lock or interpreter changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pinbump.causes.versions import steady_name
from pinbump.environment.built import Environment
from pinbump.model.outcomes import Outcome
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.pipeline.folder import now
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.sampling import context_of
from pinbump.pipeline.shards import is_for_another_shard
from pinbump.util import storage
from pinbump.values.recording import has_its_recording

MAX_AGE = timedelta(days=7)


def run_baseline(lab: Lab, job: JobSpec, candidates: Sequence[JobResult] | None) -> None:
    """`candidates` are their results for this job, when it is to run only what they did not pass."""
    cell = job.cell.cell
    if (kept := reusable(lab, job)) and _still_skips(lab, job, kept):
        lab.folder.write_log(cell.id, kept.suite, f"# not run: its result is reused from {kept.reused_from}")
        lab.ledger.finish(cell.id, kept)
    elif candidates and _passed_whole(job, candidates):
        passed_by = [{test.key for test in each.tests} for each in candidates]
        not_run = tuple(sorted(set.intersection(*passed_by)))
        spared = JobResult(job.suite.name, State.COMPLETED, not_run=not_run, selection=job.selection)
        lab.ledger.finish(cell.id, spared)
    elif candidates and (unless := _not_needed(candidates)):
        lab.run_and_record(replace(job, selection=replace(job.selection, unless=unless)))
    else:
        keep_for_reuse(lab, job, lab.run_and_record(job))


def reusable(lab: Lab, job: JobSpec) -> JobResult | None:
    environment = lab.environment(job.cell.cell)
    if lab.scope.fresh or not environment or not (kept := _cached(lab, job, environment).read()):
        return None
    age = datetime.now(timezone.utc) - datetime.fromisoformat(kept.reused_from)
    return kept if age < MAX_AGE and has_its_recording(kept, environment) else None


def _still_skips(lab: Lab, job: JobSpec, kept: JobResult) -> bool:
    """A stale skip would hide a lost test. It is tried now, while the candidate runs."""
    skipped = {test.key: test.nodeid for test in kept.tests if test.outcome is Outcome.SKIPPED}
    if not skipped or not all(skipped.values()):
        return not skipped
    live = lab.run(job.rerun_of(tuple(skipped.values())))
    again = {test.key for test in live.tests if test.outcome is Outcome.SKIPPED}
    return live.state is State.COMPLETED and again >= skipped.keys()


def keep_for_reuse(lab: Lab, job: JobSpec, result: JobResult) -> None:
    if not (environment := lab.environment(job.cell.cell)):
        return
    cached = _cached(lab, job, environment)
    cached.path.unlink(missing_ok=True)
    # A device and its driver are no part of the key, so only the CPU's results are kept.
    if result.state is State.COMPLETED and job.cell.cell.accelerator == "cpu" and job.suite.run_by.runs_tests:
        cached.write(replace(result, reused_from=now()))


def _cached(lab: Lab, job: JobSpec, environment: Environment) -> storage.Cached[JobResult]:
    key = fingerprint(job, lab.machine.conditions(job, environment))
    return storage.Cached(environment.folder / "results" / f"{job.suite.name}.json", key, JobResult)


def _passed_whole(job: JobSpec, candidates: Sequence[JobResult]) -> bool:
    """Whether every candidate passed a job in which no test can go missing, and none is collected."""
    if is_for_another_shard(job) or job.suite.run_by.selects_tests or job.suite.junit:
        return False
    tests = [test for each in candidates for test in each.tests]
    started_tests = job.suite.run_by.runs_tests and any(test.classname != job.suite.kind for test in tests)
    return not started_tests and all(test.outcome is Outcome.PASSED for test in tests)


def _not_needed(candidates: Sequence[JobResult]) -> tuple[str, ...]:
    """The node ids that every candidate passed whole, and that no failure has for its context."""
    passed_by = []
    for job in candidates:
        failed = {test.key for test in job.tests if test.failures}
        needed = {test.key for test in context_of(job, failed)}
        passed = set()
        for test in job.tests:
            is_plain = not test.subtests and test.key not in needed
            if test.outcome is Outcome.PASSED and is_plain and steady_name(test.name) == test.name:
                passed.add(test.nodeid)
        passed_by.append(passed)
    return tuple(sorted(set.intersection(*passed_by) - {""}))

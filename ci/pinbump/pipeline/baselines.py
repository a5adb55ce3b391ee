"""How little of a job a baseline has to run: none if it can be reused, and under --quick only a part."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.causes.steady_names import steady_name
from pinbump.environment.built import Environment
from pinbump.model.outcomes import Outcome
from pinbump.model.results import JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.pipeline import reuse, stages
from pinbump.pipeline.confirm.repeating import context_of
from pinbump.pipeline.shards import is_for_another_shard
from pinbump.pipeline.stages import RunContext


def run_baseline(
    context: RunContext, job: JobSpec, environment: Environment, candidates: Sequence[JobResult] | None
) -> None:
    """`candidates` are their results for this job, when it is to run only what they did not pass."""
    cell = job.cell.cell
    with context.guarded(cell):
        kept = None if context.scope.fresh else reuse.recall(context.machine, job, environment)
        if kept:
            context.folder.write_log(
                cell.id, kept.suite, f"# not run: its result is reused from {kept.reused_from}"
            )
            context.ledger.finish(cell.id, kept)
        elif candidates and _passed_whole(job, candidates):
            passed_by = [{test.key for test in each.tests} for each in candidates]
            not_run = tuple(sorted(set.intersection(*passed_by)))
            spared = JobResult(job.suite.name, State.COMPLETED, not_run=not_run, selection=job.selection)
            context.ledger.finish(cell.id, spared)
        elif candidates and (unless := _not_needed(candidates)):
            stages.run_job(
                context, replace(job, selection=replace(job.selection, unless=unless)), environment
            )
        elif result := stages.run_job(context, job, environment):
            reuse.keep(context.machine, job, environment, result)


def _passed_whole(job: JobSpec, candidates: Sequence[JobResult]) -> bool:
    """Whether every candidate passed a job in which no test can go missing, and none is collected."""
    if is_for_another_shard(job) or job.suite.run_by.selects_tests or job.suite.junit:
        return False
    return all(test.outcome is Outcome.PASSED for each in candidates for test in each.tests)


def _not_needed(candidates: Sequence[JobResult]) -> tuple[str, ...]:
    """The node ids that every candidate passed whole, and that no failure has for its context."""
    passed_by = []
    for job in candidates:
        failed = {test.key for test in job.tests if test.failures}
        needed = {test.key for test in context_of(job, failed)}
        passed = set()
        for test in job.tests:
            is_plain = not test.passed_subtests and not test.skipped_subtests and test.key not in needed
            if test.outcome is Outcome.PASSED and is_plain and steady_name(test.name) == test.name:
                passed.add(test.nodeid)
        passed_by.append(passed)
    return tuple(sorted(set.intersection(*passed_by) - {""}))

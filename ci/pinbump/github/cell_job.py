"""One GitHub job of a plan: running it, and deciding whether it ends red."""

from dataclasses import replace
from pathlib import Path

from pinbump.github.layout import GitHubJob
from pinbump.github.tools import prepare_runner
from pinbump.model.results import State
from pinbump.model.triage import Verdict
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.local_machine import today
from pinbump.pipeline.runs import run_cell
from pinbump.pipeline.scope import Request, load_scope
from pinbump.pipeline.stages import RunContext
from pinbump.triage.matrix_run import triage_run


def run_planned(job: GitHubJob, plan: Path, out: Path) -> RunContext:
    """Nothing is resolved: the cell, and its baseline if that is needed, are built from the plan's locks."""
    planned = RunFolder(plan).read_run()
    scope = load_scope(Request(Path(planned.matrix_file), from_run=plan, require_all=planned.require_all))
    scope = replace(scope, selections={suite: scope.selections[suite] for suite in job.suites})
    cell = scope.cell_named(job.cell)
    prepare_runner([cell])
    context = RunContext.open(scope, out)
    run_cell(context, cell)
    return context


def is_worth_a_rerun(context: RunContext, job: GitHubJob) -> bool:
    """True if a suite did not run to its end, and that blocks. Failed tests are the report's to judge.

    Such a job must really fail, since "Re-run failed jobs" is documented only for those that do.
    """
    results = context.ledger.results
    if all(each.state in (State.COMPLETED, State.DESELECTED) for each in results[job.cell].jobs):
        return False
    problems = triage_run(context.ledger.run, results, today()).problems
    return any(problem.effect is not Verdict.PASS and job.cell in problem.cells for problem in problems)

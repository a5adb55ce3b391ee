"""One GitHub job of a plan: running it, and deciding whether it ends red."""

from dataclasses import replace
from pathlib import Path

from pinbump.github.layout import GitHubJob, Layout
from pinbump.github.tools import prepare_runner
from pinbump.model.results import State
from pinbump.model.specs import Request, Shard
from pinbump.model.triage import Verdict
from pinbump.pipeline.experiments import on_first_causes
from pinbump.pipeline.folder import RunFolder, today
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.runs import run_cell, run_with_baseline
from pinbump.pipeline.scope import load_scope
from pinbump.sources.runs import triage_run


def run_planned(job: GitHubJob, layout: Layout, plan: Path, out: Path) -> Lab:
    """Nothing is resolved: the cell, and its baseline if that is needed, are built from the plan's locks."""
    planned = RunFolder(plan).read_run()
    scope = load_scope(
        Request(
            Path(planned.matrix_file), from_run=plan, require_all=planned.require_all, quick=planned.quick
        )
    )
    selections = {}
    for suite in job.suites:
        selections[suite] = scope.selections[suite]
        if job.splits(suite):
            shard = Shard(job.shard, job.shards, layout.durations.get(suite, {}))
            selections[suite] = replace(selections[suite], shard=shard)
    cell = scope.cell_named(job.cell)
    prepare_runner([cell])
    lab = Lab.open(replace(scope, selections=selections), out)
    if cell.role == "candidate":
        run_with_baseline(lab, cell)
        on_first_causes(lab, triage_run(lab.ledger.run, lab.ledger.results, today()))
    else:
        run_cell(lab, cell)
    return lab


def is_worth_a_rerun(lab: Lab, job: GitHubJob) -> bool:
    """True if a suite did not run to its end, and that blocks. Failed tests are the report's to judge.

    Such a job must really fail, since "Re-run failed jobs" is documented only for those that do.
    """
    run, results = lab.ledger.run, lab.ledger.results
    unfinished = set()
    for cell_id in results if run.quick else [job.cell]:  # a quick baseline runs nowhere else
        if any(each.state not in (State.COMPLETED, State.DESELECTED) for each in results[cell_id].jobs):
            unfinished.add(cell_id)
    if not unfinished:
        return False
    problems = triage_run(run, results, today()).problems
    return any(each.effect is not Verdict.PASS and unfinished.intersection(each.cells) for each in problems)

"""Sharing this machine among a baseline and its candidates."""

import contextlib
from collections.abc import Sequence

from pinbump.environment.checkout import local_projects
from pinbump.jobs.pytest_job import automatic_workers
from pinbump.pipeline.cell_run import CellRun
from pinbump.pipeline.reruns import settle
from pinbump.util import process

_LONGEST_FIRST = ("aoti", "tosa", "export")


def run_together(runs: Sequence[CellRun]) -> None:
    """Run cells of one accelerator, Python and OS, with the baseline, if it is among them, first.

    Built-in suites keep to folders of their own, so they run side by side: that beats xdist, where
    every worker pays for the imports. The project's suites share its checkout, so they take turns.
    """
    with contextlib.ExitStack() as claims:
        for run in sorted(runs, key=lambda run: run.cell.id):  # in one order, so two runs cannot deadlock
            claims.enter_context(contextlib.closing(run))
            run.claim()
        _run_builtin_suites(runs)
        for run in runs:
            for suite in run.pending():
                run.run_job(suite)
            settle(run)


def _run_builtin_suites(runs: Sequence[CellRun]) -> None:
    # A local project is rebuilt in place, which must not happen under a running test.
    overlap = not any(any(local_projects(run.matrix.install, run.matrix.project)) for run in runs)
    first, *others = runs
    slots = automatic_workers(first.cell.accelerator)
    asked = max((suite.workers or 1 for suite in first.matrix.suites if suite.kind == "builtin"), default=1)
    first.resolve()
    with process.threads(1, max(1, slots // asked)) as (builder, testers):
        ready = {run: builder.submit(run.set_up) for run in others if overlap}
        first.set_up(may_reuse=bool(others))
        for run in (run for run in others if not overlap):
            run.set_up()
        share = max(1, slots // max(1, sum(len(_builtin(run)) for run in runs)))
        jobs = []
        for run in runs:
            if run in ready:
                process.result_of(ready[run])
            jobs += [testers.submit(run.run_job, suite, share) for suite in _builtin(run)]
        for job in jobs:
            process.result_of(job)


def _builtin(run: CellRun) -> list[str]:
    return [name for name in _LONGEST_FIRST if name in run.matrix.builtin_suites and name in run.pending()]

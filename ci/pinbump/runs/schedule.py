"""Sharing this machine among a baseline and its candidates."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from pinbump import process
from pinbump.environment.source import local_projects
from pinbump.jobs.pytest_job import automatic_workers
from pinbump.runs.cell_run import CellRun
from pinbump.runs.settle import settle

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
    for run in runs[:1] if overlap else runs:
        run.set_up(may_reuse=len(runs) > 1)
    slots = automatic_workers(runs[0].cell.accelerator)
    share = max(1, slots // max(1, sum(len(_builtin(run)) for run in runs)))
    asked = (suite.workers or 1 for suite in runs[0].matrix.suites if suite.kind == "builtin")
    pool = ThreadPoolExecutor(max(1, slots // max(share, *asked, 1)))
    try:
        jobs = []
        for run in runs:
            run.set_up()
            jobs += [pool.submit(run.run_job, suite, share) for suite in _builtin(run)]
        while wait(jobs, timeout=1).not_done:  # with a timeout, so that Windows hears Ctrl-C
            pass
    finally:
        with process.stopping():
            pool.shutdown(cancel_futures=True)


def _builtin(run: CellRun) -> list[str]:
    builtin = {suite.name for suite in run.matrix.suites if suite.kind == "builtin"}
    return [name for name in _LONGEST_FIRST if name in builtin and name in run.pending()]

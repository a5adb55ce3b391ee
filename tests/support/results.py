"""Results made by hand, for tests that need no process."""

from datetime import date

from pinbump.model.cells import Cell, Pin, Target, cell_id
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import CellResult, Installed, JobResult, Run, State
from pinbump.model.settings import Policy
from pinbump.sources.junit import JUnitSource
from pinbump.sources.runs import triage_run
from pinbump.triage.driver import triage_source

TODAY = date(2026, 8, 1)


def passing(name):
    return TestResult("c", name, Outcome.PASSED)


def skipped(name, reason=""):
    return TestResult("c", name, Outcome.SKIPPED, skip_reason=reason)


def failing(name, message="ValueError: bad"):
    return TestResult("c", name, Outcome.FAILED, (Failure(message),))


def matrix_results(places, policy=None, torch="2.13.0.dev20260801", started="2026-08-01T00:00"):
    """`places` maps (accelerator, Python) to both sides' tests or jobs, or is one such pair."""
    jobs = {}
    for place, sides in (places if isinstance(places, dict) else {("cpu", "3.11"): places}).items():
        old, new = Pin("release-2.11.0", "release", "2.11.0"), Pin("nightly-latest", "nightly", "latest")
        baseline = Cell(cell_id(f"baseline-{old.label}", Target(*place, "")), "baseline", old, *place)
        candidate = Cell(
            cell_id(new.label, Target(*place, "")), "candidate", new, *place, baseline=baseline.id
        )
        for cell, side in zip((baseline, candidate), sides, strict=True):
            jobs[cell] = (
                side if isinstance(side, JobResult) else JobResult("unit", State.COMPLETED, tuple(side))
            )
    run = Run(started, tuple(jobs), ("unit",), policy=policy or Policy())
    installed = {"baseline": Installed("2.11.0", "a"), "candidate": Installed(torch, "b")}
    return run, {
        c.id: CellResult(c, run, (job,), installed[c.role] if job.tests else None) for c, job in jobs.items()
    }


def triage_jobs(baseline, candidate, today):
    return triage_source(JUnitSource(baseline, candidate, Policy()), today)


def matrix_triage(places, policy=None):
    return triage_run(*matrix_results(places, policy), TODAY)

"""The step that ends a candidate's confirmation: comparing its tracebacks while both torches are on disk."""

import platform
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from pinbump.causes import cause_of
from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.explain.explainer import Explainer
from pinbump.model.cells import Cell
from pinbump.model.explanation import Comparison, TorchBuild
from pinbump.model.outcomes import Failure, TestResult
from pinbump.model.results import Installed, JobResult
from pinbump.pipeline.stages import RunContext
from pinbump.triage.explanations import failure_digest

Blamed = Sequence[tuple[TestResult, Sequence[Failure]]]

_MOST_CAUSES = 500  # of one job: nobody reads further, and each is stored
# The jobs of a cell share what has been parsed. The work is all Python, so taking turns costs nothing.
_explainer = lru_cache(maxsize=4)(Explainer)
_one_at_a_time = threading.Lock()


class LazyCell(Protocol):
    """A cell whose environment is built when it is first asked for."""

    @property
    def cell(self) -> Cell: ...

    def environment(self) -> Environment | None: ...


def explain_job(
    context: RunContext, job: JobResult, blamed: Blamed, candidate: LazyCell, baseline: LazyCell
) -> JobResult:
    """The job with an explanation of each cause among `blamed`, and of its own fault."""
    old, new = (context.ledger.results[side.cell.id].installed for side in (baseline, candidate))
    if not old or not new:
        return job
    samples = _one_per_cause(job, blamed, new.torch)
    if not samples:
        return job
    before, now = baseline.environment(), candidate.environment()
    if not before or not now:
        return job
    cell = candidate.cell
    sides = Comparison(
        _build(baseline.cell, old), _build(cell, new), cell.id, cell.accelerator, _platform(cell)
    )
    roots = (now.workdir, context.scope.spec(cell).project)
    explanations = {}
    with _one_at_a_time:
        explainer = _explainer(_site(before), _site(now), roots, sides)
        for failure, nodeid in samples:
            if job.suite in context.scope.matrix.builtin_suites:
                explanations[failure_digest(failure)] = explainer.explain_builtin(failure, nodeid)
            else:
                explanations[failure_digest(failure)] = explainer.explain(failure)
    return replace(job, explanations=explanations)


def _one_per_cause(job: JobResult, blamed: Blamed, torch: str) -> list[tuple[Failure, str]]:
    """Each failure with its test's node id. A test with several causes is listed apart, so it has its own."""
    samples: dict[frozenset[str], tuple[Failure, str]] = {}
    for test, failures in sorted(blamed, key=lambda each: each[0].key):
        if failures:
            causes = frozenset(cause_of(failure, torch).key for failure in failures)
            samples.setdefault(causes, (failures[0], test.nodeid))
    found = list(samples.values())[:_MOST_CAUSES]
    if job.fault and job.fault.in_project:
        found.append((job.fault.failure, ""))
    return found


def _build(cell: Cell, installed: Installed) -> TorchBuild:
    channel = "" if cell.pin.wheel else cell.pin.channel
    return TorchBuild(installed.torch, channel, installed.torch_commit, installed.torch_sha256)


def _platform(cell: Cell) -> str:
    return f"{cell.accelerator}, Python {cell.python}, {platform.system()} {platform.machine()}"


def _site(environment: Environment) -> Path:
    return next(iter(site_folders(environment.venv)), environment.venv)

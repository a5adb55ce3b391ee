"""The step that ends a candidate's confirmation: comparing its tracebacks while both torches are on disk."""

import platform
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pinbump.causes import cause_of
from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.explain.explainer import Explainer
from pinbump.model.cells import Cell
from pinbump.model.explanation import Comparison, Explanation, TorchBuild
from pinbump.model.outcomes import Failure, TestResult
from pinbump.model.results import Installed, JobResult
from pinbump.pipeline.lab import Lab
from pinbump.triage.explanations import failure_digest

Blamed = Sequence[tuple[TestResult, Sequence[Failure]]]

_MOST_CAUSES = 500  # of one job: nobody reads further, and each is stored
# The jobs of a cell share what has been parsed. The work is all Python, so taking turns costs nothing.
_explainer = lru_cache(maxsize=4)(Explainer)
_one_at_a_time = threading.Lock()


def explain_job(lab: Lab, cell: Cell, job: JobResult, blamed: Blamed) -> dict[str, Explanation]:
    """An explanation of each cause among `blamed`, and of the job's own fault."""
    baseline = lab.scope.matrix.cell(cell.baseline)
    old, new = (lab.ledger.results[each.id].installed for each in (baseline, cell))
    if not old or not new or not (samples := _one_per_cause(job, blamed, new.torch)):
        return {}
    before, now = lab.environment(baseline), lab.environment(cell)
    if not before or not now:
        return {}
    sides = Comparison(_build(baseline, old), _build(cell, new), cell.id, cell.accelerator, _platform(cell))
    roots = (now.workdir, lab.scope.spec(cell).project)
    explanations = {}
    with _one_at_a_time:
        explainer = _explainer(_site(before), _site(now), roots, sides)
        for failure, nodeid in samples:
            if job.suite in lab.scope.matrix.builtin_suites:
                explanations[failure_digest(failure)] = explainer.explain_builtin(failure, nodeid)
            else:
                explanations[failure_digest(failure)] = explainer.explain(failure)
    return explanations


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

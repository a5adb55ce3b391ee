"""The step that ends a candidate's confirmation: comparing its tracebacks while both torches are on disk."""

import platform
import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pinbump.causes import cause_of
from pinbump.environment.audit import metadata_folders, site_folders
from pinbump.environment.built import Environment
from pinbump.evidence.warnings import Warnings
from pinbump.explain.changes import DEPRECATION
from pinbump.explain.explainer import Explainer
from pinbump.explain.torches import IN_PYTORCH, Torches
from pinbump.locks.lock import notes_of
from pinbump.model.cells import Cell
from pinbump.model.companions import KNOWN_COMPANIONS
from pinbump.model.explanation import Comparison, Explanation, TorchBuild
from pinbump.model.outcomes import Failure, TestResult
from pinbump.model.results import Installed, JobResult
from pinbump.pipeline.lab import Lab
from pinbump.triage.explanations import failure_digest

Blamed = Sequence[tuple[TestResult, Sequence[Failure]]]

_MOST_CAUSES = 500  # of one job: nobody reads further, and each is stored
# The work is all Python, so taking turns costs nothing.
_one_at_a_time = threading.Lock()


def explain_job(lab: Lab, cell: Cell, job: JobResult, blamed: Blamed) -> dict[str, Explanation]:
    """An explanation of each cause among `blamed`, and of the job's own fault."""
    installed = lab.ledger.results[cell.id].installed
    samples = _one_per_cause(job, blamed, installed.torch) if installed else []
    if not samples or not (explainer := explainer_of(lab, cell)):
        return {}
    before = lab.ledger.job(cell.baseline, job.suite)
    warnings = before.evidence.get(Warnings.name, ()) if before else ()
    warned = [each["text"] for each in warnings if DEPRECATION.search(each["text"]) or each["is_deprecation"]]
    explanations = {}
    with _one_at_a_time:
        for failure, nodeid in samples:
            if job.suite in lab.scope.matrix.builtin_suites:
                explanations[failure_digest(failure)] = explainer.explain_builtin(failure, nodeid)
            else:
                explanations[failure_digest(failure)] = explainer.explain(failure, warned)
    return explanations


def explainer_of(lab: Lab, cell: Cell) -> Explainer | None:
    """For a candidate, if both it and its baseline can be used."""
    baseline = lab.scope.matrix.cell(cell.baseline)
    old, new = (getattr(lab.ledger.results.get(each.id), "installed", None) for each in (baseline, cell))
    if not (old and new and (before := lab.environment(baseline)) and (now := lab.environment(cell))):
        return None
    sides = Comparison(_build(baseline, old), _build(cell, new), cell.id, cell.accelerator, _platform(cell))
    records = [folder / "RECORD" for folder in metadata_folders(now.venv, companions_in(lab, cell))]
    folders = {each for record in records for each in re.findall(r"(?m)^(\w+)/", record.read_text("utf-8"))}
    packages = (*IN_PYTORCH, *sorted(folders))
    return _explainer(_site(before), _site(now), packages, (now.workdir, lab.scope.spec(cell).project), sides)


@lru_cache(maxsize=4)  # the jobs of a cell share what has been parsed
def _explainer(
    old: Path, new: Path, packages: tuple[str, ...], roots: tuple[Path, ...], sides: Comparison
) -> Explainer:
    return Explainer(Torches(old, new, packages), roots, sides)


def companions_in(lab: Lab, cell: Cell) -> set[str]:
    """The packages that count as torch."""
    environment = lab.environment(cell)
    held = environment.lock.held if environment else ()
    return {
        *(each.name for each in KNOWN_COMPANIONS),
        *(each.name for each in held if notes_of(each).companion),
    }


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

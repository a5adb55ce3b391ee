"""A candidate's job beside its baseline's, with each test beside its twin."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pinbump.causes.steady_names import steady_name
from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import CellResult, JobResult, Pair, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.twins import named_alike


def pair_of(candidate: CellResult, baseline: CellResult, suite: str) -> Pair:
    cell = candidate.cell
    traits = {
        "pin": cell.pin.label,
        "accelerator": cell.accelerator,
        "python": f"Python {cell.python}",
        "os": cell.os,
    }
    now, before = job_of(candidate, suite), job_of(baseline, suite)
    if suite == COMPANIONS_JOB and now.state in (State.COMPLETED, State.DESELECTED):
        # A candidate may list fewer companions than its baseline. That loses no test.
        listed = {test.key for test in now.tests}
        before = replace(before, tests=tuple(test for test in before.tests if test.key in listed))
    pair = Pair(f"{cell.id}/{suite}", cell.id, now, before, _torch_of(candidate), _torch_of(baseline), traits)
    for retried in candidate.run.retried:
        if retried.cell == cell.id and retried.suite == suite:
            pair = replace(pair, retried=retried)
    if suite in candidate.run.checks:
        return replace(pair, is_check=True)
    return with_twins(replace(pair, is_builtin=suite in candidate.run.builtin))


def job_of(result: CellResult, suite: str) -> JobResult:
    if job := result.job(suite):
        return job
    if suite != COMPANIONS_JOB:
        return JobResult(suite, State.MISSING)
    # This job exists only where there is a companion to import.
    if result.jobs and not result.installed:
        return replace(result.jobs[0], suite=suite)
    return JobResult(suite, State.DESELECTED)


def with_twins(pair: Pair) -> Pair:
    """Give the baseline's tests the names that they have on the candidate. Their node ids stay."""
    now, before = named_alike(pair.candidate.tests, pair.baseline.tests)
    before = named_like(now, pair.torch, before, pair.baseline_torch)
    return replace(
        pair, candidate=replace(pair.candidate, tests=now), baseline=replace(pair.baseline, tests=before)
    )


def named_like(
    model: Sequence[TestResult], model_torch: str, tests: tuple[TestResult, ...], torch: str
) -> tuple[TestResult, ...]:
    """Rename each test that the model has under another address, temporary path or torch version."""
    keys, model_keys = {test.key for test in tests}, {test.key for test in model}
    unmatched = _by_steady_name(keys - model_keys, torch)
    if not unmatched:
        return tests
    twins = _by_steady_name(model_keys - keys, model_torch)
    renames = {key: twins[steady] for steady, key in unmatched.items() if steady in twins}
    renamed = []
    for test in tests:
        classname, name = renames.get(test.key, test.key)
        renamed.append(replace(test, classname=classname, name=name) if test.key in renames else test)
    return tuple(renamed)


def _by_steady_name(keys: set[TestKey], torch: str) -> Mapping[TestKey, TestKey]:
    """Map each steady name to its test, leaving out the names that several tests share."""
    steady = {key: (steady_name(key[0], torch), steady_name(key[1], torch)) for key in keys}
    uses = Counter(steady.values())
    return {name: key for key, name in steady.items() if uses[name] == 1}


def _torch_of(result: CellResult) -> str:
    return result.installed.torch if result.installed else ""

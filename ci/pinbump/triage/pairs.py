"""A candidate's job beside its baseline's, with each test beside its twin."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pinbump.causes.versions import steady_name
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
    if now.selection.nodeids is not None and before.selection.nodeids is None and candidate.run.retried:
        # Under --failed, the baseline ran whole for another candidate's sake.
        asked = set(now.selection.nodeids)
        tests = (test for test in before.tests if not asked.isdisjoint(_ids_naming(test)))
        before = replace(before, tests=tuple(tests))
    pair = Pair(f"{cell.id}/{suite}", cell.id, now, before, _torch_of(candidate), _torch_of(baseline), traits)
    for retried in candidate.run.retried:
        if retried.cell == cell.id and retried.suite == suite:
            pair = replace(pair, retried=retried)
    if suite in candidate.run.checks:
        return replace(pair, is_check=True)
    return with_twins(replace(pair, is_builtin=suite in candidate.run.builtin))


def _ids_naming(test: TestResult) -> tuple[str, ...]:
    return (test.nodeid, test.nodeid.partition("[")[0], test.nodeid.partition("::")[0])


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
    """Give the baseline's tests the names that they have on the candidate."""
    now, before = named_alike(pair.candidate.tests, pair.baseline.tests)
    varying = set(pair.candidate.varying)
    not_run = set(pair.baseline.not_run)
    before = named_like(
        [test for test in now if test.key not in not_run], pair.torch, before, pair.baseline_torch, varying
    )
    if varying:
        now, before = (tuple(_findable(test, varying) for test in tests) for tests in (now, before))
    return replace(
        pair, candidate=replace(pair.candidate, tests=now), baseline=replace(pair.baseline, tests=before)
    )


def _findable(test: TestResult, varying: Collection[TestKey]) -> TestResult:
    """A case whose name varies can only be run again together with its function's other cases."""
    return replace(test, nodeid=test.nodeid.partition("[")[0]) if test.function in varying else test


def named_like(
    model: Sequence[TestResult],
    model_torch: str,
    tests: tuple[TestResult, ...],
    torch: str,
    varying: Collection[TestKey] = (),
) -> tuple[TestResult, ...]:
    """Rename each test that the model has under another address, temporary path or torch version.

    The cases of the `varying` functions may differ in anything. Tests that then look alike are paired in
    their order, if both sides have as many.
    """
    keys, model_keys = {test.key for test in tests}, {test.key for test in model}
    unmatched = _by_steady_name((test for test in tests if test.key not in model_keys), torch, varying)
    if not unmatched:
        return tests
    twins = _by_steady_name((test for test in model if test.key not in keys), model_torch, varying)
    renames: dict[TestKey, TestKey] = {}
    for steady, alike in unmatched.items():
        if len(alike) == len(twins.get(steady, ())):
            renames.update(zip(alike, twins[steady], strict=True))
    renamed = []
    for test in tests:
        classname, name = renames.get(test.key, test.key)
        renamed.append(replace(test, classname=classname, name=name) if test.key in renames else test)
    return tuple(renamed)


def _by_steady_name(
    tests: Iterable[TestResult], torch: str, varying: Collection[TestKey]
) -> dict[TestKey, list[TestKey]]:
    found: dict[TestKey, list[TestKey]] = {}
    for test in tests:
        classname, name = test.function if test.function in varying else test.key
        found.setdefault((steady_name(classname, torch), steady_name(name, torch)), []).append(test.key)
    return found


def _torch_of(result: CellResult) -> str:
    return result.installed.torch if result.installed else ""

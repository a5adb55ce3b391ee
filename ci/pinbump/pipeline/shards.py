"""Running one part of every job, and joining the parts.

Which test goes to which shard is decided in the cell, by incell/pinbump_ids.py.
"""

import contextlib
import zlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, RUN_FILE, Fault, JobResult, Run, State, joined_evidence
from pinbump.model.specs import JobSpec, Selection, Shard
from pinbump.pipeline.folder import RunFolder
from pinbump.util import storage

Durations = dict[str, float]  # seconds, by node id

_RAN_THROUGH = (State.COMPLETED, State.DESELECTED)  # a shard with none of a suite's tests is deselected
_RUNS_READ = 5


def in_shard(
    run: Run, selections: Mapping[str, Selection], shard: Shard, history: Sequence[Path]
) -> tuple[Run, dict[str, Selection]]:
    durations = durations_of(history, run.profile)
    parts = {}
    for suite, selection in selections.items():
        parts[suite] = replace(selection, shard=replace(shard, durations=durations.get(suite, {})))
    return replace(run, shard=str(shard), filters=(*run.filters, f"--shard {shard}")), parts


def is_for_another_shard(job: JobSpec) -> bool:
    """What cannot be split runs whole, in the one shard that its name points to."""
    shard = job.selection.shard
    if not shard or job.suite.run_by.selects_tests:
        return False
    return zlib.crc32(job.suite.name.encode()) % shard.total + 1 != shard.index


def without_shard(run: Run) -> Run:
    """For a report that joins parts. Its jobs say whether any is missing."""
    filters = tuple(each for each in run.filters if each != f"--shard {run.shard}")
    return replace(run, shard="", filters=filters)


def join_shards(jobs: Sequence[JobResult]) -> list[JobResult]:
    """The jobs of one suite in one cell, with those that are shards made one, in the place of the last.

    That job has completed only if each part is there once, and all split the same tests in the same way.
    """
    parts = [job for job in jobs if job.selection.shard]
    joined = []
    for job in jobs:
        if not job.selection.shard:
            joined.append(job)
        elif job is parts[-1]:
            joined.append(_joined(parts))
    return joined


def _shard_of(part: JobResult) -> Shard:
    assert part.selection.shard
    return part.selection.shard


def _joined(parts: list[JobResult]) -> JobResult:
    parts = sorted(parts, key=lambda part: _shard_of(part).index)
    ran = [part for part in parts if part.state not in LEFT_OUT] or parts
    whole = ran[0]
    for field in fields(JobResult):
        if isinstance(getattr(whole, field.name), tuple):
            gathered = [each for part in ran for each in getattr(part, field.name)]
            whole = replace(whole, **{field.name: tuple(gathered)})  # type: ignore[arg-type]
    state, fault = _ending(parts)
    unless = tuple(nodeid for part in ran for nodeid in part.selection.unless)
    return replace(
        whole,
        state=state,
        fault=fault,
        tests=_each_once(whole.tests),
        evidence=joined_evidence(ran),
        seconds=round(sum(part.seconds for part in ran), 2),
        reused_from=min((part.reused_from for part in ran if part.reused_from), default=""),
        unconfirmed=any(part.unconfirmed for part in ran),
        crowded=any(part.crowded for part in ran),
        notes=tuple(dict.fromkeys(whole.notes)),
        explanations=dict(ChainMap(*(part.explanations for part in ran))),
        proves_nothing=_proves_nothing(ran),
        split="",
        selection=replace(whole.selection, shard=None, unless=unless),
    )


def _ending(parts: list[JobResult]) -> tuple[State, Fault | None]:
    unfinished = [part for part in parts if part.state not in _RAN_THROUGH]
    # What the project's own code did may be a regression, which outranks a shard that is missing.
    for part in unfinished:
        if part.fault and part.fault.in_project:
            return part.state, part.fault
    if unfinished:
        first = unfinished[0]
        return first.state, first.fault or Fault.said(f"shard {_shard_of(first)} did not complete")
    if flaw := _flaw_of(parts):
        return State.MISSING, Fault.said(flaw)
    if all(part.state is State.DESELECTED for part in parts):
        return State.DESELECTED, None
    return State.COMPLETED, None


def _flaw_of(parts: list[JobResult]) -> str:
    """Why these parts may not hold every test exactly once."""
    totals = sorted({_shard_of(part).total for part in parts})
    if len(totals) > 1:
        return f"the shards are of different splits, into {' and '.join(map(str, totals))}. Report one split"
    (total,) = totals
    times = Counter(_shard_of(part).index for part in parts)
    missing = [f"{index}/{total}" for index in range(1, total + 1) if not times[index]]
    repeated = [f"{index}/{total}" for index in sorted(times) if times[index] > 1]
    flaws = []
    if missing:
        flaws.append(f"there is no result for shard {', '.join(missing)}")
    if repeated:
        flaws.append(f"there are several results for shard {', '.join(repeated)}")
    if flaws:
        return f"{', and '.join(flaws)}. Report each shard once"
    if len({part.split for part in parts}) > 1:
        return (
            "the shards did not split the same tests in the same way. "
            "Give each the same code, options and --history, and keep random values out of test ids"
        )
    return ""


def _each_once(tests: Sequence[TestResult]) -> tuple[TestResult, ...]:
    """Every shard reports a module that cannot be collected. No result takes the place of a failure."""
    kept: dict[TestKey, TestResult] = {}
    for test in tests:
        if test.key not in kept or kept[test.key].outcome is not Outcome.FAILED:
            kept[test.key] = test
    return tuple(kept.values())


def _proves_nothing(parts: list[JobResult]) -> str:
    reasons = [part.proves_nothing for part in parts if any(test.passed for test in part.tests)]
    return reasons[0] if reasons and all(reasons) else ""


def durations_of(history: Sequence[Path], profile: str) -> dict[str, Durations]:
    """For each suite, its tests' times in the newest run that has any. Each place is a run or holds runs.

    A lone shard is passed over, or the first to finish would change the split for those after it.
    """
    durations: dict[str, Durations] = {}
    for folder in _whole_runs(history, profile)[:_RUNS_READ]:
        found: dict[str, Durations] = {}
        for suite, test in _timed_tests(folder):
            seconds = found.setdefault(suite, {})
            seconds[test.nodeid] = max(test.seconds, seconds.get(test.nodeid, 0))
        durations = found | durations
    return durations


def _whole_runs(history: Sequence[Path], profile: str) -> list[RunFolder]:
    """The newest first."""
    started = {}
    for place in history:
        for file in (*place.glob(RUN_FILE), *place.glob(f"*/{RUN_FILE}")):
            with contextlib.suppress(storage.UnreadableFile):
                run = storage.read_json(file, Run)
                if run.profile == profile and not run.shard and not run.narrowed:
                    started[file.parent.resolve()] = run.started
    return [RunFolder(path) for path in sorted(started, key=lambda path: (started[path], path), reverse=True)]


def _timed_tests(folder: RunFolder) -> Iterator[tuple[str, TestResult]]:
    for cell_id in folder.stored_cells():
        result = folder.read_result(cell_id)
        for job in result.jobs if result else ():
            for test in job.tests:
                if test.nodeid:
                    yield job.suite, test

"""Running one part of every job. fold.py joins the parts.

Which test goes to which shard is decided in the cell, by incell/pinbump_ids.py.
"""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.model.outcomes import TestResult
from pinbump.model.results import RUN_FILE, Run
from pinbump.model.specs import JobSpec, Selection, Shard
from pinbump.pipeline.folder import RunFolder
from pinbump.util import storage

Durations = dict[str, float]  # seconds, by node id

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

"""Finding earlier runs to draw history from."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.triage import Triage, Verdict
from pinbump.pipeline.folder import TRIAGE_FILE, RunFolder
from pinbump.triage.history import Earlier
from pinbump.util import storage
from pinbump.util.outputs import LATEST

# Each triage carries the history before it, so a few runs are enough.
_RUNS_READ = 10
_RUNS_WITH_RESULTS = 2
_TRIED_FIRST = 5
_LONG_JOB_SECONDS = 10


def find_earlier(places: Sequence[Path], profile: str, source: str = "run") -> list[Earlier]:
    """Each place is a run or a folder of runs. History is optional, so what cannot be read is passed over."""
    files = {
        file.resolve()
        for place in places
        for pattern in (TRIAGE_FILE, f"*/{TRIAGE_FILE}")
        for file in place.glob(pattern)
    }
    # The sample that a repository ships is nobody's history.
    files = {
        file
        for file in files
        if file.parent.name not in ("sample", LATEST) or file.parent in map(Path.resolve, places)
    }
    found: list[tuple[Triage, RunFolder]] = []
    for file in sorted(files, key=lambda file: (file.stat().st_mtime, file), reverse=True):
        with contextlib.suppress(storage.UnreadableFile):
            triage = storage.read_json(file, Triage)
            if triage.started and (triage.profile, triage.source) == (profile, source):
                found.append((triage, RunFolder(file.parent)))
        if len(found) == _RUNS_READ:
            break
    found.sort(key=lambda each: each[0].started, reverse=True)
    return [
        Earlier(
            triage, {cell: result for cell in folder.stored_cells() if (result := folder.read_result(cell))}
        )
        if place < _RUNS_WITH_RESULTS
        else Earlier(triage)
        for place, (triage, folder) in enumerate(found)
    ]


@dataclass(frozen=True)
class LastRun:
    """What the newest runs say about a job before it starts. A dated pin's id changes, so targets match."""

    earlier: Sequence[Earlier] = ()

    def seconds(self, cell: Cell, suite: str) -> float:
        """How long the whole job took, or 0."""
        for job in self._jobs(cell, suite):
            if job.state is State.COMPLETED and job.selection.is_whole:
                return job.seconds
        return 0

    def regressions(self, cell: Cell, suite: str) -> dict[str, str]:
        """The node ids of a few of the last run's regressions, one for each cause, with that cause's id."""
        for run, result in self._results(cell, suite):
            by_cause: dict[str, str] = {}
            for test in run.triage.tests:
                is_regression = test.category.effect is Verdict.REGRESSION and not test.known
                if (test.cell, test.suite) == (result.cell.id, suite) and test.nodeid and is_regression:
                    by_cause.setdefault(test.cause, test.nodeid)
            return {nodeid: cause for cause, nodeid in list(by_cause.items())[:_TRIED_FIRST]}
        return {}

    def is_worth_trying_first(self, cell: Cell, suite: str) -> bool:
        """Whether the regressions on their own would report much sooner than the job does."""
        nodeids = self.regressions(cell, suite)
        for job in self._jobs(cell, suite):
            own = sum(test.seconds for test in job.tests if test.nodeid in nodeids)
            return bool(nodeids) and self.seconds(cell, suite) > max(_LONG_JOB_SECONDS, own * 4)
        return False

    def _jobs(self, cell: Cell, suite: str) -> Iterator[JobResult]:
        for _, result in self._results(cell, suite):
            if job := result.job(suite):
                yield job

    def _results(self, cell: Cell, suite: str) -> Iterator[tuple[Earlier, CellResult]]:
        """Those in which the suite ran, the newest first."""
        for run in self.earlier:
            alike = [
                r for r in run.results.values() if (r.cell.role, r.cell.target) == (cell.role, cell.target)
            ]
            for result in sorted(alike, key=lambda result: result.cell.id != cell.id):
                job = result.job(suite)
                if job and job.tests:
                    yield run, result

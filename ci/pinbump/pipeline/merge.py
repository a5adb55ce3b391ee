"""Merging what several machines, or several attempts, left of one run."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.locks.lock import LOCK_FILE
from pinbump.model.results import LEFT_OUT, RESULT_FILE, RUN_FILE, CellResult, JobResult, Run, State
from pinbump.model.specs import Request
from pinbump.pipeline.deleted_tests import deleted_tests
from pinbump.pipeline.fold import fold
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.scope import load_scope
from pinbump.pipeline.shards import without_shard
from pinbump.sources.runs import stand_in
from pinbump.triage.pairs import pair_of
from pinbump.util import storage
from pinbump.util.errors import InputError


@dataclass(frozen=True)
class Merged:
    run: Run
    results: dict[str, CellResult]
    sources: dict[str, list[Path]]  # the folders that each cell's result came from, the newest last

    def copy_into(self, folder: RunFolder) -> None:
        """Gather the logs and locks, so that the report's links and repro lines work."""
        folder.write_run(self.run)
        for cell_id, sources in self.sources.items():
            target, others = folder.cell(cell_id), [each for each in sources if each != folder.cell(cell_id)]
            for lock in _files_in(others, LOCK_FILE)[-1:]:
                target.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(lock, target / LOCK_FILE)
            logs = _files_in(list(dict.fromkeys(others)), "logs/*.log")
            for name in {log.name for log in logs}:
                # The shards of a job have logs of one name, and the report links to one file.
                (target / "logs").mkdir(parents=True, exist_ok=True)
                with (target / "logs" / name).open("wb") as whole:
                    for log in (each for each in logs if each.name == name):
                        with log.open("rb") as part:
                            shutil.copyfileobj(part, whole)
        for result in self.results.values():
            folder.write_result(result)
            for job in result.jobs:
                if job.tests:
                    folder.write_junit(result.cell.id, job)


def _files_in(folders: Sequence[Path], pattern: str) -> list[Path]:
    """Links are left out: one in a downloaded artifact could lead to any file on this machine."""
    return [
        file for each in folders for file in each.glob(pattern) if file.resolve() == file and file.is_file()
    ]


def merge(folders: Sequence[Path]) -> Merged:
    runs: list[Run] = []
    attempts: dict[str, list[tuple[CellResult, Path]]] = {}
    unreadable: dict[Path, str] = {}
    for file in _files(folders):
        try:
            if file.name == RUN_FILE:
                runs.append(storage.read_json(file, Run))
            else:
                result = storage.read_json(file, CellResult)
                runs.append(result.run)
                attempts.setdefault(result.cell.id, []).append((result, file.parent))
        except storage.NewerFormat:
            raise
        except storage.UnreadableFile as error:
            unreadable[file] = str(error)
    if not runs:
        raise storage.UnreadableFile(
            next(iter(unreadable.values()), f"no {RESULT_FILE} in {', '.join(map(str, folders))}")
        )
    run = _merge_runs(runs)
    for cell_id, found in attempts.items():
        if len(profiles := sorted({result.run.profile or "(none)" for result, _ in found})) > 1:
            raise InputError(
                f"{cell_id} has results of several profiles: {', '.join(profiles)}. Report each apart."
            )
        found.sort(
            key=lambda attempt: (
                attempt[0].installed is not None or _was_tried(attempt[0]),
                attempt[0].updated,
            )
        )
    results = {cell_id: fold([result for result, _ in found]) for cell_id, found in attempts.items()}
    notes = []
    for file, why in unreadable.items():
        # Nobody can tell whether the damaged file was the newest attempt, so it is not passed over.
        cells = [cell for cell in run.cells if cell.id == file.parent.name and file.name == RESULT_FILE]
        results |= {cell.id: stand_in(cell, run, State.UNREADABLE, why) for cell in cells}
        notes += [] if cells else [why]
    sources = {cell_id: [path for _, path in found] for cell_id, found in attempts.items()}
    return Merged(replace(run, notes=(*run.notes, *notes)), results, sources)


def _files(folders: Sequence[Path]) -> list[Path]:
    files = []
    for folder in folders:
        if not folder.exists():
            raise InputError(f"{folder}: no such folder.")
        found = (
            [folder]
            if folder.is_file()
            else [f for name in (RUN_FILE, RESULT_FILE) for f in folder.resolve().rglob(name)]
        )
        files += [file.resolve() for file in found if file.is_file() and not file.is_symlink()]
    return sorted(set(files))


def _merge_runs(runs: list[Run]) -> Run:
    runs = sorted(map(without_shard, runs), key=lambda run: run.started)
    cells = {cell.id: cell for run in runs for cell in run.cells}
    selected = {cell.id for run in runs for cell in run.cells if cell.id not in run.deselected_cells}
    return replace(
        runs[-1],
        started=runs[0].started,
        cells=tuple(cells.values()),
        suites=tuple(dict.fromkeys(suite for run in runs for suite in run.suites)),
        checks=tuple(dict.fromkeys(check for run in runs for check in run.checks)),
        deselected_cells=tuple(cell_id for cell_id in cells if cell_id not in selected),
        filters=tuple(dict.fromkeys(each for run in runs for each in run.filters)),
        narrowed=any(run.narrowed for run in runs),
        quick=any(run.quick for run in runs),
        require_all=any(run.require_all for run in runs),
        notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def _was_tried(result: CellResult) -> bool:
    return any(job.state not in LEFT_OUT for job in result.jobs)


def with_deleted_tests(merged: Merged, locks: RunFolder, checkout: Path) -> Merged:
    """Tell the tests that a change removed from those that its torch lost.

    That takes both sides' results, which a cell that ran on its own lacks. None of the checkout's code runs.
    """
    if not merged.run.revision.merge_base:
        return merged
    try:
        scope = load_scope(Request(checkout / merged.run.matrix_file, from_run=locks.path))
        if scope.run.revision.commit != merged.run.revision.commit:
            raise InputError("this folder is not at the commit that was tested.")
    except InputError as error:
        note = f"Tests that the change deleted may count as lost: {error}"
        return replace(merged, run=replace(merged.run, notes=(*merged.run.notes, note)))

    def marked(result: CellResult, job: JobResult) -> JobResult:
        baseline = merged.results.get(result.cell.baseline)
        if not baseline or job.suite in merged.run.checks or not baseline.job(job.suite):
            return job
        old, new = scope.matrix_of(baseline.cell).project, scope.matrix.project
        return replace(
            job, deleted=deleted_tests(pair_of(result, baseline, job.suite).baseline, job, old, new)
        )

    results = {}
    for cell_id, result in merged.results.items():
        results[cell_id] = replace(result, jobs=tuple(marked(result, job) for job in result.jobs))
    return replace(merged, results=results)

"""The report job's merge. The plan says which jobs count and by what policy; artifacts give only results."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.github.deliveries import Deliveries
from pinbump.github.layout import GitHubJob, Layout
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, JobResult, State, joined_evidence
from pinbump.model.specs import Shard
from pinbump.pipeline.fold import fold
from pinbump.pipeline.merge import Merged
from pinbump.triage.pairs import job_of


def gather(deliveries: Deliveries, layout: Layout) -> Merged:
    """One result for each cell, from all the jobs that ran some of it."""
    run, plan = deliveries.run, deliveries.plan
    results, sources = {}, {}
    for cell in (each for each in run.cells if each.id not in run.deselected_cells):
        candidates = {each.id for each in run.cells if each.baseline == cell.id}
        jobs = [job for job in layout.jobs if job.cell == cell.id]
        jobs += [job for job in layout.jobs if job.cell in candidates]
        # The plan's log comes first, and its lock is the one that counts.
        sources[cell.id] = [
            plan.cell(cell.id),
            *(deliveries.folder(job, cell) for job in jobs),
            plan.cell(cell.id),
        ]
        if unlocked := plan.read_result(cell.id):  # only a cell that could not be locked has one there
            results[cell.id] = unlocked
        elif parts := _parts_of(cell, jobs, deliveries):
            # A part that was never installed is of the plan's wheel all the same.
            installed = next((part.installed for part in parts if part.installed), None)
            results[cell.id] = fold([replace(part, installed=installed) for part in reversed(parts)])
    return Merged(run, results, sources)


def _parts_of(cell: Cell, jobs: Sequence[GitHubJob], deliveries: Deliveries) -> list[CellResult]:
    """A result for each shard or group of suites. A baseline's candidates have each run some of it too."""
    by_part: dict[tuple[tuple[str, ...], int], list[GitHubJob]] = {}
    for job in jobs:
        by_part.setdefault((job.suites, job.shard), []).append(job)
    parts = []
    for alike in by_part.values():
        first = alike[0]
        results = [deliveries.result(job, cell) for job in alike]
        if first.cell != cell.id:
            # In a quick run there are only the candidates' copies, and each candidate needs its own whole.
            results = [each for each in results if each.updated] or results
            results.sort(key=lambda result: len(_completed(result)))
        part = _overlaid(results[0], results[1:])
        parts.append(replace(part, jobs=tuple(_as_planned(ran, first) for ran in part.jobs)))
    return parts


def _completed(result: CellResult) -> set[str]:
    return {job.suite for job in result.jobs if job.state is State.COMPLETED}


def _overlaid(first: CellResult, copies: Sequence[CellResult]) -> CellResult:
    """Add the baseline's results that ran beside each candidate, against which its failures are judged.

    A job that `first` did not complete stays incomplete, whatever the copies hold.
    """
    layers = [first]
    for copy in copies:
        suites = _completed(first) & _completed(copy)
        if suites:
            # A copy may take the place of the first's job, which alone has recorded and replayed.
            jobs = [
                replace(job, evidence=joined_evidence((job_of(first, job.suite), job)))
                for job in copy.jobs
                if job.suite in suites
            ]
            layers.append(replace(first, jobs=tuple(jobs)))
    return replace(fold(layers), seconds=first.seconds)


def _as_planned(ran: JobResult, job: GitHubJob) -> JobResult:
    if not job.splits(ran.suite):
        return ran
    return replace(ran, selection=replace(ran.selection, shard=Shard(job.shard, job.shards)))

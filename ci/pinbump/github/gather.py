"""The report job's merge. The plan says which jobs count and by what policy; artifacts give only results."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.github.deliveries import Deliveries
from pinbump.github.layout import GitHubJob, Layout
from pinbump.model.cells import Cell
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.specs import Shard
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.joining import join_results
from pinbump.pipeline.merge import Merged
from pinbump.pipeline.shards import join_shards


def gather(deliveries: Deliveries, layout: Layout, scratch: RunFolder) -> Merged:
    """One result for each cell, from all the jobs that ran some of it. `scratch` takes its logs."""
    run, plan = deliveries.run, deliveries.plan
    results, sources = {}, {}
    for cell in run.cells:
        if cell.id in run.deselected_cells:
            continue
        sources[cell.id] = [plan.cell(cell.id), scratch.cell(cell.id)]
        jobs = [job for job in layout.jobs if job.cell == cell.id]
        candidates = {each.id for each in run.cells if each.baseline == cell.id}
        jobs += [job for job in layout.jobs if job.cell in candidates]
        result = plan.read_result(cell.id)  # only a cell that could not be locked has one there
        if not result and jobs:
            result = _joined(_parts_of(cell, jobs, deliveries))
            for job in jobs:
                _append_logs(deliveries.folder(job, cell), scratch.cell(cell.id), job)
            for ran in result.jobs:
                if ran.tests:
                    scratch.write_junit(cell.id, ran)
        if result:
            results[cell.id] = result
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
    """A failure is judged against the baseline that ran beside it. No copy completes what `first` did not."""
    layers = [first]
    for copy in copies:
        suites = _completed(first) & _completed(copy)
        if suites:
            layers.append(replace(first, jobs=tuple(job for job in copy.jobs if job.suite in suites)))
    return join_results(layers)


def _as_planned(ran: JobResult, job: GitHubJob) -> JobResult:
    if not job.splits(ran.suite):
        return ran
    return replace(ran, selection=replace(ran.selection, shard=Shard(job.shard, job.shards)))


def _joined(parts: Sequence[CellResult]) -> CellResult:
    by_suite: dict[str, list[JobResult]] = {}
    seconds: Counter[str] = Counter()
    for part in parts:
        seconds.update(part.seconds)
        for job in part.jobs:
            by_suite.setdefault(job.suite, []).append(job)
    jobs = [job for shards in by_suite.values() for job in join_shards(shards)]
    built = [part for part in parts if part.installed] or parts
    return replace(built[0], jobs=tuple(jobs), seconds=dict(seconds))


def _append_logs(source: Path, target: Path, job: GitHubJob) -> None:
    """Several jobs have a log of one name, and the report links to one file."""
    for log in sorted(source.glob("logs/*.log")):
        (target / "logs").mkdir(parents=True, exist_ok=True)
        with log.open("rb") as part, (target / "logs" / log.name).open("ab") as whole:
            whole.write(f"# from the GitHub job {job.id}\n".encode())
            shutil.copyfileobj(part, whole)

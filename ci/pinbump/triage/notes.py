"""What a report says about how a run went, apart from its findings."""

from collections.abc import Iterator, Mapping

from pinbump.model.results import CellResult, Run, State

Results = Mapping[str, CellResult]

_QUICK = (
    "Quick run: the baseline ran only what the candidate did not pass, "
    "so observations and fixed tests are not known"
)


def notes_of_run(run: Run, results: Results, is_partial: bool) -> list[str]:
    notes = [f"Partial run: {' '.join(run.filters)}"] if is_partial else []
    jobs = [job for result in results.values() for job in result.jobs]
    if any(job.not_run for job in jobs):
        notes.append(_QUICK)
    notes += run.notes
    notes += [note for job in jobs for note in job.notes]
    notes += [*_elsewhere(results), *_same_wheels(results), *_reused(results)]
    return list(dict.fromkeys(notes))


def not_run_here(results: Results) -> dict[str, str]:
    """The cells that this machine could not run, and why."""
    reasons = {}
    for cell_id, result in results.items():
        for job in result.jobs:
            if job.state is State.NOT_RUN_HERE:
                reasons[cell_id] = job.fault.failure.message if job.fault else ""
    return reasons


def _elsewhere(results: Results) -> list[str]:
    cells: dict[str, list[str]] = {}
    for cell_id, reason in not_run_here(results).items():
        cells.setdefault(reason, []).append(cell_id)
    return [f"Not run here, as {reason}: {', '.join(ids)}" for reason, ids in cells.items() if reason]


def _same_wheels(results: Results) -> list[str]:
    wheels = {cell: result.installed.torch_sha256 for cell, result in results.items() if result.installed}
    same = [cell for cell, wheel in wheels.items() if wheels.get(results[cell].cell.baseline) == wheel]
    return [f"The same torch wheel as the baseline: {', '.join(same)}"] if same else []


def _reused(results: Results) -> Iterator[str]:
    for cell, result in results.items():
        if jobs := [job for job in result.jobs if job.reused_from]:
            suites, day = ", ".join(job.suite for job in jobs), min(job.reused_from for job in jobs)[:10]
            yield f"{cell} reused its results of {day} for {suites}; --fresh runs them again"

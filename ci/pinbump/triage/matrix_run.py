"""Triage of a matrix run: each candidate against the baseline of its own accelerator, Python and OS."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, CellResult, Fault, JobResult, Run, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Problem, Row, Square, Triage, Verdict, worst
from pinbump.triage.classify import Finding, Pair
from pinbump.triage.judge import Judge, square_of
from pinbump.triage.observations import differences
from pinbump.triage.sentence import sentence
from pinbump.util.text import count

_NEVER_SET_UP = (State.UNAVAILABLE, State.PENDING, State.AWAITING_APPROVAL, *LEFT_OUT)


def torch_of(result: CellResult) -> str:
    return result.installed.torch if result.installed else ""


def pair_of(candidate: CellResult, baseline: CellResult, suite: str) -> Pair:
    cell = candidate.cell
    traits = {
        "pin": cell.pin.label,
        "accelerator": cell.accelerator,
        "python": f"Python {cell.python}",
        "os": cell.os,
    }
    now, before = _job(candidate, suite), _job(baseline, suite)
    if suite == COMPANIONS_JOB and now.state in (State.COMPLETED, State.DESELECTED):
        # A candidate may list fewer companions than its baseline. That loses no test.
        listed = {test.key for test in now.tests}
        before = replace(before, tests=tuple(test for test in before.tests if test.key in listed))
    return Pair(f"{cell.id}/{suite}", cell.id, now, before, torch_of(candidate), torch_of(baseline), traits)


def package_differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each package whose version differs, with both versions. An absent one has an empty version."""
    names = sorted({*old, *new})
    return {name: (old.get(name, ""), new.get(name, "")) for name in names if old.get(name) != new.get(name)}


def _job(result: CellResult, suite: str) -> JobResult:
    if job := result.job(suite):
        return job
    if suite != COMPANIONS_JOB:
        return JobResult(suite, State.MISSING)
    # This job exists only where there is a companion to import.
    shared = result.jobs[0] if result.jobs and not result.installed else JobResult(suite, State.DESELECTED)
    return replace(shared, suite=suite)


def stand_in(cell: Cell, run: Run, state: State, why: str = "") -> CellResult:
    """The result of a cell in which nothing ran."""
    jobs = tuple(JobResult(suite, state, fault=Fault.said(why) if why else None) for suite in run.suites)
    return CellResult(cell, run, jobs)


def triage_run(run: Run, found: Mapping[str, CellResult], today: date, folder: str = "") -> Triage:
    """`folder` is where the results lie, for the `pinbump repro` lines."""
    results = {cell.id: found.get(cell.id) or _absent(cell, run) for cell in run.cells}
    has_companions = any(result.job(COMPANIONS_JOB) for result in results.values())
    suites = (*([COMPANIONS_JOB] if has_companions else []), *run.suites)
    judge = Judge(run.policy, today, lambda finding: _repro(run, finding, folder))
    rows = tuple(_row(judge, result, results, suites) for result in results.values())
    problems = (*_problems_of_run(run, results, judge), *judge.problems())
    tests, causes = judge.tests_and_causes()
    observations = differences(judge.pairs, run.policy.blocking_observations)
    verdict = worst(
        *(problem.effect for problem in problems),
        *(group.effect for group in causes),
        *(Verdict.REGRESSION for difference in observations if difference.blocks),
    )
    states = [job.state for result in results.values() for job in result.jobs]
    partial = run.narrowed or (bool(run.filters) and State.DESELECTED in states)
    coverage = _coverage(results, partial)
    return Triage(
        verdict=verdict,
        sentence=sentence(
            verdict, tests, problems, observations, coverage, flaky_blocks=run.policy.flaky_blocks
        ),
        suites=suites,
        grid=rows,
        causes=causes,
        problems=problems,
        tests=tests,
        observations=observations,
        known=judge.excuses.uses(),
        notes=(
            *([f"Partial run: {' '.join(run.filters)}"] if partial else []),
            *run.notes,
            *_not_run_here(results),
            *_same_wheels(results),
            *_reused(results),
        ),
        started=run.started,
        profile=run.profile,
        partial=partial,
        complete=not partial and State.NOT_RUN_HERE not in states,
        revision=run.revision,
    )


def _absent(cell: Cell, run: Run) -> CellResult:
    if cell.id in run.deselected_cells:
        return stand_in(cell, run, State.DESELECTED)
    return stand_in(cell, run, State.MISSING, "the cell was planned, and left no result")


def _row(judge: Judge, result: CellResult, results: Mapping[str, CellResult], suites: tuple[str, ...]) -> Row:
    cell = result.cell
    squares = []
    for suite in suites:
        job = _job(result, suite)
        if cell.role == "baseline":
            square = _baseline_square(judge, result, job, results)
        elif job.state is State.NOT_RUN_HERE or (job.state is State.DESELECTED and not result.installed):
            square = square_of(job)
        else:
            square = judge.take(pair_of(result, results[cell.baseline], suite))
        ran = job.seconds or job.tests
        set_up = result.updated and job.state not in _NEVER_SET_UP
        log = f"cells/{cell.id}/logs/{suite if ran else 'setup'}.log" if ran or set_up else ""
        squares.append(replace(square, log=log))
    changed = {}
    if cell.baseline and result.installed and (before := results[cell.baseline].installed):
        changed = package_differences(before.packages, result.installed.packages)
    return Row(cell.id, cell.role, tuple(squares), result.installed, changed, result.seconds)


def _baseline_square(
    judge: Judge, result: CellResult, job: JobResult, results: Mapping[str, CellResult]
) -> Square:
    """Without a whole baseline, tests that the candidate lost would go unseen."""
    relying = [_job(r, job.suite) for r in results.values() if r.cell.baseline == result.cell.id]
    needed = any(each.state not in LEFT_OUT for each in relying)
    # A command that crashed on the baseline still gave its one test's result.
    whole = job.state is State.COMPLETED or (
        job.fault and any(job.fault.failure in t.failures for t in job.tests)
    )
    if whole or not needed or (job.state is State.DESELECTED and result.installed):
        return square_of(job)
    problem = judge.add_problem(result.cell.id, job, Verdict.INCONCLUSIVE)
    return square_of(job, None if problem.known else problem.effect)


def _problems_of_run(run: Run, results: Mapping[str, CellResult], judge: Judge) -> list[Problem]:
    problems = []
    jobs = (pair.candidate for pair in judge.pairs if pair.candidate.suite != COMPANIONS_JOB)
    explained = any(problem.effect is not Verdict.PASS for problem in judge.problems())
    if not any(job.tests for job in jobs) and not explained:
        problems.append(Problem(Verdict.INCONCLUSIVE, "no candidate ran any test"))
    required = _elsewhere(results) if run.require_all else []
    if ids := tuple(cell for cell in required if not judge.excuses.for_job(cell, "not run here", None)):
        problems.append(Problem(Verdict.INCONCLUSIVE, "not every required cell ran", ids))
    if len({result.run.revision.commit for result in results.values() if result.installed} - {""}) > 1:
        problems.append(Problem(Verdict.INCONCLUSIVE, "the results come from different commits"))
    return problems


def _elsewhere(results: Mapping[str, CellResult]) -> list[str]:
    return [r.cell.id for r in results.values() if any(job.state is State.NOT_RUN_HERE for job in r.jobs)]


def _coverage(results: Mapping[str, CellResult], partial: bool) -> str:
    ran = sum(any(job.tests for job in result.jobs) for result in results.values())
    elsewhere = len(_elsewhere(results))
    text = f"covers {ran} of {count(len(results), 'cell')}"
    return (
        text
        + (f" ({elsewhere} not run here)" if elsewhere else "")
        + (", and the run is partial" if partial else "")
    )


def _not_run_here(results: Mapping[str, CellResult]) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for result in results.values():
        faults = (job.fault for job in result.jobs if job.state is State.NOT_RUN_HERE and job.fault)
        if fault := next(faults, None):
            reasons.setdefault(fault.failure.message, []).append(result.cell.id)
    return [f"Not run here, as {reason}: {', '.join(ids)}" for reason, ids in reasons.items()]


def _same_wheels(results: Mapping[str, CellResult]) -> list[str]:
    wheels = {cell: result.installed.torch_sha256 for cell, result in results.items() if result.installed}
    same = [cell for cell, wheel in wheels.items() if wheels.get(results[cell].cell.baseline) == wheel]
    return [f"The same torch wheel as the baseline: {', '.join(same)}"] if same else []


def _reused(results: Mapping[str, CellResult]) -> list[str]:
    notes = []
    for cell, result in results.items():
        if jobs := [job for job in result.jobs if job.reused_from]:
            suites, day = ", ".join(job.suite for job in jobs), min(job.reused_from for job in jobs)[:10]
            notes.append(f"{cell} reused its results of {day} for {suites}; --fresh runs them again")
    return notes


def _repro(run: Run, finding: Finding, folder: str) -> str:
    words = ["pinbump", "repro", finding.pair.cell, finding.pair.candidate.suite]
    words += [finding.test.nodeid] if finding.test.nodeid else []
    words += ["--matrix", run.matrix_file] if run.matrix_file != "matrix.yaml" else []
    words += ["--profile", run.profile] if run.profile else []
    return shlex.join([*words, *(["--from", folder] if folder else [])])

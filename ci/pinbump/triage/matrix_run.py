"""Triage of a matrix run: each candidate against the baseline of its own accelerator, Python and OS."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, CellResult, Fault, JobResult, Pair, Run, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Category, Row, Square, Triage, Verdict
from pinbump.triage.edits import about_the_edit
from pinbump.triage.explanations import with_leads
from pinbump.triage.findings import Finding, Subject, about_run
from pinbump.triage.grouping import Lister
from pinbump.triage.judge import Judge, judged_square, square_of
from pinbump.triage.known import Excuses
from pinbump.triage.notes import not_run_here, notes_of_run
from pinbump.triage.pairs import job_of, pair_of
from pinbump.triage.verdict import assemble
from pinbump.util.text import count

_NEVER_SET_UP = (State.UNAVAILABLE, State.PENDING, State.AWAITING_APPROVAL, *LEFT_OUT)
_LONGEST_ARGUMENT = 2000

Results = Mapping[str, CellResult]


def package_differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each package whose version differs, with both versions. An absent one has an empty version."""
    names = sorted({*old, *new})
    return {name: (old.get(name, ""), new.get(name, "")) for name in names if old.get(name) != new.get(name)}


def stand_in(cell: Cell, run: Run, state: State, why: str = "") -> CellResult:
    """The result of a cell in which nothing ran."""
    jobs = tuple(JobResult(suite, state, fault=Fault.said(why) if why else None) for suite in run.suites)
    return CellResult(cell, run, jobs)


def triage_run(run: Run, found: Results, today: date, folder: str = "") -> Triage:
    """`folder` is where the results lie, for the `pinbump repro` lines."""
    results = {cell.id: found.get(cell.id) or _absent(cell, run) for cell in run.cells}
    has_companions = any(result.job(COMPANIONS_JOB) for result in results.values())
    suites = (COMPANIONS_JOB, *run.suites) if has_companions else run.suites
    judge = Judge(run.policy, Excuses(run.policy.known, today))
    pairs: list[Pair] = []
    findings: list[Finding] = []
    rows = []
    for result in results.values():
        squares = []
        for suite in suites:
            job = job_of(result, suite)
            if result.cell.role == "baseline":
                of_job = _about_baseline(judge, result.cell, job, results)
                effect = None if all(each.known for each in of_job) else Verdict.INCONCLUSIVE
                square = square_of(job, effect, is_check=suite in run.checks)
            elif job.state is State.NOT_RUN_HERE or (job.state is State.DESELECTED and not result.installed):
                of_job, square = [], square_of(job)
            else:
                pairs.append(pair_of(result, results[result.cell.baseline], suite))
                of_job = judge.findings_of(pairs[-1])
                square = judged_square(pairs[-1], of_job)
            findings += of_job
            squares.append(replace(square, log=_log_of(result, job)))
        rows.append(_row(result, squares, results))
    findings += _about_run(run, results, pairs, findings, judge)
    states = {job.state for result in results.values() for job in result.jobs}
    is_partial = run.narrowed or bool(run.shard) or (bool(run.filters) and State.DESELECTED in states)
    lister = Lister(pairs, today, partial(_repro, run, folder))
    triage = assemble(findings, judge, lister, rows, _extent(results, is_partial))
    triage = replace(
        triage,
        notes=(*notes_of_run(run, results, is_partial), *triage.notes),
        checks=run.checks,
        started=run.started,
        profile=run.profile,
        partial=is_partial,
        complete=not is_partial and State.NOT_RUN_HERE not in states and not _only_checks(run, results),
        revision=run.revision,
    )
    return with_leads(triage)


def _absent(cell: Cell, run: Run) -> CellResult:
    if cell.id in run.deselected_cells:
        return stand_in(cell, run, State.DESELECTED)
    return stand_in(cell, run, State.MISSING, "the cell was planned, and left no result")


def _log_of(result: CellResult, job: JobResult) -> str:
    if job.seconds or job.tests:
        return f"cells/{result.cell.id}/logs/{job.suite}.log"
    if result.updated and job.state not in _NEVER_SET_UP:
        return f"cells/{result.cell.id}/logs/setup.log"
    return ""


def _row(result: CellResult, squares: Sequence[Square], results: Results) -> Row:
    cell = result.cell
    changed = {}
    if cell.baseline and result.installed and (before := results[cell.baseline].installed):
        changed = package_differences(before.packages, result.installed.packages)
    return Row(cell.id, cell.role, tuple(squares), result.installed, changed, result.seconds)


def _about_baseline(judge: Judge, cell: Cell, job: JobResult, results: Results) -> list[Finding]:
    """Without a whole baseline, tests that the candidate lost would go unseen."""
    relying = [job_of(result, job.suite) for result in results.values() if result.cell.baseline == cell.id]
    if all(each.state in LEFT_OUT for each in relying):
        return []
    itself = Pair(f"{cell.id}/{job.suite}", cell.id, job, job)
    if job.not_run and not all(_has_passed(each, job) for each in relying if each.state is State.COMPLETED):
        return [
            judge.about_job(itself, "it left out tests that the candidate did not pass; run without --quick")
        ]
    # A command that crashed on the baseline still gave its one test's result.
    gave_result = job.fault and any(job.fault.failure in test.failures for test in job.tests)
    has_no_such_suite = job.state is State.DESELECTED and results[cell.id].installed
    if job.state is State.COMPLETED or gave_result or has_no_such_suite:
        return []
    return [judge.about_job(itself)]


def _has_passed(candidate: JobResult, baseline: JobResult) -> bool:
    """Whether the candidate passed all that a quick baseline left out. Results of other runs may not fit."""
    failing = {test.key for test in candidate.tests if not test.passed}
    if not candidate.selection.is_whole:
        return failing.isdisjoint(baseline.not_run)
    return {test.key for test in candidate.tests if test.passed}.issuperset(baseline.not_run)


def _about_run(
    run: Run, results: Results, pairs: Sequence[Pair], so_far: Sequence[Finding], judge: Judge
) -> list[Finding]:
    findings = []
    suites = [pair for pair in pairs if not pair.is_check and pair.candidate.suite != COMPANIONS_JOB]
    is_explained = any(each.subject is Subject.JOB and each.effect is not Verdict.PASS for each in so_far)
    if run.retried:
        findings += about_the_edit(pairs, so_far)
    elif (
        not any(pair.candidate.tests for pair in suites)
        and not is_explained
        and not _only_checks(run, results)
    ):
        findings.append(about_run("no candidate ran any test"))
    required = not_run_here(results) if run.require_all else {}
    if ids := tuple(cell for cell in required if not judge.excuses.for_job(cell, "not run here", None)):
        findings.append(about_run("not every required cell ran", ids))
    revisions = [result.run.revision for result in results.values() if result.installed]
    if len({revision.commit for revision in revisions} - {""}) > 1:
        findings.append(about_run("the results come from different commits"))
    elif len({revision.uncommitted for revision in revisions}) > 1:
        findings.append(about_run("the results come from different code: files were edited between the runs"))
    return findings


def _only_checks(run: Run, results: Results) -> bool:
    """Whether checks were asked for, and no suite."""
    jobs = [job for result in results.values() if result.cell.baseline for job in result.jobs]
    checked = any(job.suite in run.checks and job.state is State.COMPLETED for job in jobs)
    others = [job for job in jobs if job.suite not in (*run.checks, COMPANIONS_JOB)]
    return checked and all(job.state in LEFT_OUT and not job.seconds for job in others)


def _extent(results: Results, is_partial: bool) -> str:
    def ran(result: CellResult) -> bool:
        return any(job.tests or job.state is State.COMPLETED for job in result.jobs)

    text = f"covers {sum(map(ran, results.values()))} of {count(len(results), 'cell')}"
    if elsewhere := not_run_here(results):
        text += f" ({len(elsewhere)} not run here)"
    return f"{text}, and the run is partial" if is_partial else text


def _repro(run: Run, folder: str, finding: Finding) -> str:
    cell = next(each for each in run.cells if each.id == finding.pair.cell)
    where = cell.baseline if finding.category is Category.BROKEN_BY_EDIT else cell.id
    words = ["pinbump", "repro", where, finding.pair.candidate.suite]
    if finding.test.nodeid:
        # A parameter can be of any length, and pytest takes the name without it.
        nodeid = finding.test.nodeid
        words.append(
            nodeid if len(nodeid) <= _LONGEST_ARGUMENT else nodeid.partition("[")[0][:_LONGEST_ARGUMENT]
        )
    if run.matrix_file != "matrix.yaml":
        words += ["--matrix", run.matrix_file]
    if run.profile:
        words += ["--profile", run.profile]
    if folder:
        words += ["--from", folder]
    return shlex.join(words)

"""A matrix run. Each candidate is paired with the baseline of its own accelerator, Python and OS."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, CellResult, Fault, JobResult, Pair, Run, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Category, Row, Triage, Verdict
from pinbump.triage.driver import Source, SourceJob, triage_source
from pinbump.triage.edits import about_the_edit
from pinbump.triage.findings import Finding, Subject, about_run
from pinbump.triage.judge import describe_ending
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import job_of, pair_of
from pinbump.util.text import count

_NEVER_SET_UP = (State.UNAVAILABLE, State.PENDING, State.AWAITING_APPROVAL, *LEFT_OUT)
_CUT_SHORT = (State.CANCELLED, State.PENDING, State.MISSING)
_SAME_CODE = "run every cell on the same code"
_LONGEST_ARGUMENT = 2000
_QUICK = (
    "Quick run: the baseline ran only what the candidate did not pass, "
    "so observations and fixed tests are not known"
)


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
    """Triage a run. `folder` is where its results lie, for the `pinbump repro` lines."""
    return triage_source(RunSource(run, found, folder), today)


class RunSource(Source):
    ran_the_jobs = True

    def __init__(self, run: Run, found: Results, folder: str) -> None:
        self.policy, self._run, self._folder = run.policy, run, folder
        self._results = {cell.id: found.get(cell.id) or _absent(cell, run) for cell in run.cells}
        self._states = {job.state for result in self._results.values() for job in result.jobs}
        is_filtered = run.filters and State.DESELECTED in self._states
        self._is_partial = bool(run.narrowed or run.shard or is_filtered)

    def rows(self) -> Iterator[tuple[Row, list[SourceJob]]]:
        results, suites = self._results, self._run.suites
        if any(result.job(COMPANIONS_JOB) for result in results.values()):
            suites = (COMPANIONS_JOB, *suites)
        for result in results.values():
            cell, changed = result.cell, {}
            if cell.baseline and result.installed and (before := results[cell.baseline].installed):
                changed = package_differences(before.packages, result.installed.packages)
            row = Row(cell.id, cell.role, (), result.installed, changed, result.seconds)
            yield row, [self._job(result, suite) for suite in suites]

    def _job(self, result: CellResult, suite: str) -> SourceJob:
        cell, job = result.cell, job_of(result, suite)
        log = _log_of(result, job)
        alone = Pair(f"{cell.id}/{suite}", cell.id, job, job, is_check=suite in self._run.checks)
        if cell.role == "baseline":
            return SourceJob(alone, False, _baseline_problem(cell, job, self._results), log)
        if job.state is State.NOT_RUN_HERE or (job.state is State.DESELECTED and not result.installed):
            return SourceJob(alone, False, log=log)
        return SourceJob(pair_of(result, self._results[cell.baseline], suite), log=log)

    def about_run(self, pairs: Sequence[Pair], found: Sequence[Finding], excuses: Excuses) -> list[Finding]:
        run, results = self._run, self._results
        findings = []
        suites = [pair for pair in pairs if not pair.is_check and pair.candidate.suite != COMPANIONS_JOB]
        is_explained = any(each.subject is Subject.JOB and each.effect is not Verdict.PASS for each in found)
        if run.retried:
            findings += about_the_edit(pairs, found)
        elif run.lacks_tests:
            findings.append(
                about_run(
                    "the project has no tests, so it needs a command to run",
                    next_step="name a command that uses the project, as in `pinbump run -- python train.py`",
                )
            )
        elif (
            not any(pair.candidate.tests for pair in suites)
            and not is_explained
            and not _only_checks(run, results)
        ):
            findings.append(about_run("no candidate ran any test", next_step="select a suite that has tests"))
        required = _not_run_here(results) if run.require_all else {}
        if ids := tuple(cell for cell in required if not excuses.for_job(cell, "not run here", None)):
            findings.append(
                about_run("not every required cell ran", ids, "run those cells on a machine that can")
            )
        revisions = [result.run.revision for result in results.values() if result.installed]
        if len({revision.commit for revision in revisions} - {""}) > 1:
            findings.append(about_run("the results come from different commits", next_step=_SAME_CODE))
        elif len({revision.uncommitted for revision in revisions}) > 1:
            findings.append(
                about_run(
                    "the results come from different code: files were edited between the runs",
                    next_step=_SAME_CODE,
                )
            )
        return findings

    def extent(self) -> str:
        ran = sum(map(_is_covered, self._results.values()))
        text = f"covers {ran} of {count(len(self._results), 'cell')}"
        if elsewhere := _not_run_here(self._results):
            text += f" ({len(elsewhere)} not run here)"
        return f"{text}, and the run is partial" if self._is_partial else text

    def describe(self, triage: Triage) -> Triage:
        run, results = self._run, self._results
        is_whole = not self._is_partial and State.NOT_RUN_HERE not in self._states
        return replace(
            triage,
            notes=(*dict.fromkeys(self._notes()), *triage.notes),
            source=run.source,
            checks=run.checks,
            started=run.started,
            profile=run.profile,
            partial=self._is_partial,
            complete=is_whole and not _only_checks(run, results),
            revision=run.revision,
        )

    def _notes(self) -> Iterator[str]:
        """How the run went, apart from its findings."""
        run, results = self._run, self._results
        jobs = [job for result in results.values() for job in result.jobs]
        if self._is_partial:
            yield f"Partial run: {' '.join(run.filters)}"
        if any(job.not_run for job in jobs):
            yield _QUICK
        yield from run.notes
        for job in jobs:
            yield from job.notes
        elsewhere = _not_run_here(results)
        for reason in dict.fromkeys(filter(None, elsewhere.values())):
            cells = [cell for cell in elsewhere if elsewhere[cell] == reason]
            yield f"Not run here, as {reason}: {', '.join(cells)}"
        wheels = {cell: result.installed.torch_sha256 for cell, result in results.items() if result.installed}
        if same := [cell for cell in wheels if wheels.get(results[cell].cell.baseline) == wheels[cell]]:
            yield f"The same torch wheel as the baseline: {', '.join(same)}"
        for cell, result in results.items():
            if jobs := [job for job in result.jobs if job.reused_from]:
                suites, day = ", ".join(job.suite for job in jobs), min(job.reused_from for job in jobs)[:10]
                yield f"{cell} reused its results of {day} for {suites}; --fresh runs them again"

    def repro(self, finding: Finding) -> str:
        run, folder = self._run, self._folder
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


def _absent(cell: Cell, run: Run) -> CellResult:
    if cell.id in run.deselected_cells:
        return stand_in(cell, run, State.DESELECTED)
    return stand_in(cell, run, State.MISSING, "the cell was planned, and left no result")


def _is_covered(result: CellResult) -> bool:
    """Whether each of the cell's jobs got as far as its tests, and none was cut short."""
    jobs = [job for job in result.jobs if job.state not in LEFT_OUT]
    has_run = (job.state is State.COMPLETED or (job.tests and job.state not in _CUT_SHORT) for job in jobs)
    return bool(jobs) and all(has_run)


def _log_of(result: CellResult, job: JobResult) -> str:
    if job.seconds or job.tests:
        return f"cells/{result.cell.id}/logs/{job.suite}.log"
    if result.updated and job.state not in _NEVER_SET_UP:
        return f"cells/{result.cell.id}/logs/setup.log"
    return ""


def _baseline_problem(cell: Cell, job: JobResult, results: Results) -> str:
    """Why a baseline's job cannot be relied on. Without a whole one, lost tests would go unseen."""
    relying = [job_of(result, job.suite) for result in results.values() if result.cell.baseline == cell.id]
    if all(each.state in LEFT_OUT for each in relying):
        return ""
    if job.not_run and not all(_has_passed(each, job) for each in relying if each.state is State.COMPLETED):
        return "it left out tests that the candidate did not pass; run without --quick"
    # A command that crashed on the baseline still gave its one test's result.
    gave_result = job.fault and any(job.fault.failure in test.failures for test in job.tests)
    has_no_such_suite = job.state is State.DESELECTED and results[cell.id].installed
    if job.state is State.COMPLETED or gave_result or has_no_such_suite:
        return ""
    return describe_ending(job)


def _has_passed(candidate: JobResult, baseline: JobResult) -> bool:
    """Whether the candidate passed all that a quick baseline left out. Results of other runs may not fit."""
    failing = {test.key for test in candidate.tests if not test.passed}
    if not candidate.selection.is_whole:
        return failing.isdisjoint(baseline.not_run)
    return {test.key for test in candidate.tests if test.passed}.issuperset(baseline.not_run)


def _only_checks(run: Run, results: Results) -> bool:
    """Whether checks were asked for, and no suite."""
    jobs = [job for result in results.values() if result.cell.baseline for job in result.jobs]
    checked = any(job.suite in run.checks and job.state is State.COMPLETED for job in jobs)
    others = [job for job in jobs if job.suite not in (*run.checks, COMPANIONS_JOB)]
    return checked and all(job.state in LEFT_OUT and not job.seconds for job in others)


def _not_run_here(results: Results) -> dict[str, str]:
    """The cells that this machine could not run, and why."""
    reasons = {}
    for cell_id, result in results.items():
        for job in result.jobs:
            if job.state is State.NOT_RUN_HERE:
                reasons[cell_id] = job.fault.failure.message if job.fault else ""
    return reasons

"""What a job's Pythons said of themselves, through incell/pinbump_witness.py.

A command's own account is not enough: it may test another torch, or overwrite its own results.
"""

import os
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.environment.built import IN_CELL, Environment
from pinbump.jobs.journal import key_of
from pinbump.jobs.spelling import Spelling
from pinbump.model.outcomes import Failure, Outcome, TestKey, TestResult
from pinbump.model.results import Fault, JobResult, State, own_failure
from pinbump.model.specs import JobSpec
from pinbump.util.notes import notes_in

_VARIABLE = "PINBUMP_WITNESS"
# tox hands its own environments only the variables that it is told to.
_TOX_OVERRIDE = ";".join(
    f"{table}.pass_env+={name}"
    for table in ("testenv", "env_run_base", "tool.tox.env_run_base")
    for name in ("PYTHONPATH", "PINBUMP_*")
)


@dataclass(frozen=True)
class Session:
    """One run of pytest or unittest."""

    reports: list[tuple[str, str, str, str]]  # a node id, an outcome, a message and a text
    status: int
    has_stopped: bool  # at a failure, with tests still to run
    parent: int  # the process that started it, if it was a program of its own

    @property
    def is_the_whole_command(self) -> bool:
        return self.parent == os.getpid()


def run_witnessed(job: JobSpec, environment: Environment, run: Callable[[JobSpec], JobResult]) -> JobResult:
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as folder:
        own = environment.variables(job.suite.env)
        variables = {
            _VARIABLE: folder,
            "PYTHONPATH": os.pathsep.join([str(IN_CELL / "elsewhere"), own["PYTHONPATH"]]),
            "TOX_OVERRIDE": ";".join(filter(None, [own.get("TOX_OVERRIDE"), _TOX_OVERRIDE])),
        }
        result = run(replace(job, variables=variables | job.variables))
        notes = list(notes_in(Path(folder)))
    for kind, *fields in notes:
        if kind == "torch" and not _is_the_cells(file := str(fields[0]), environment):
            why = f"`{fields[1]}` loaded the torch at {file}, not the cell's. Have it use the cell's `python`"
            return JobResult(job.suite.name, State.SETUP_FAILED, fault=Fault.said(why))
    statuses = sorted({fields[0] for kind, *fields in notes if kind == "failed_session"})
    if not statuses:
        return result
    # As a test of its own, it is judged against the baseline, and an old failure cannot hide it.
    failure = own_failure(f"a hook failed pytest's session at its end, with exit status {statuses[0]}")
    return replace(
        result, tests=(*result.tests, TestResult("pytest", "(session)", Outcome.FAILED, (failure,)))
    )


def _is_the_cells(file: str, environment: Environment) -> bool:
    return (environment.workdir / file).resolve().is_relative_to(environment.venv.resolve())


def other_torch_among(files: Collection[str], environment: Environment) -> str:
    """What is wrong with the torches that pytest itself imported, if anything. A mock has no file."""
    for file in sorted(filter(None, files)):
        if not _is_the_cells(file, environment):
            return f"the suite imports the torch at {file}, not the cell's. Check PYTHONPATH and sys.path"
    if files and not any(files):
        return "the suite puts a mock in the place of torch, and never imports the cell's"
    return ""


def sessions_of(job: JobSpec) -> list[Session]:
    """Those that the running job has had."""
    return [
        Session(*fields) for kind, *fields in notes_in(Path(job.variables[_VARIABLE])) if kind == "session"
    ]


def tests_of(sessions: Collection[Session], spelling: Spelling) -> dict[TestKey, TestResult]:
    """A test that ran in several sessions has failed if it did in any."""
    endings: dict[TestKey, list[tuple[str, str, str]]] = {}
    for nodeid, *ending in (report for session in sessions for report in session.reports):
        outcome, message, text = ending
        endings.setdefault(key_of(spelling.name(nodeid)), []).append((outcome, message, text))
    tests = {}
    for key, found in endings.items():
        outcomes = {outcome for outcome, _, _ in found}
        failures = [
            Failure(spelling.text(message), spelling.text(text))
            for outcome, message, text in found
            if outcome == ("failed" if "failed" in outcomes else "rerun")
        ]
        if "failed" in outcomes:
            tests[key] = TestResult(*key, Outcome.FAILED, tuple(dict.fromkeys(failures)))
        elif "passed" in outcomes:
            tests[key] = TestResult(*key, Outcome.FLAKY if failures else Outcome.PASSED, tuple(failures))
        else:
            tests[key] = TestResult(*key, Outcome.SKIPPED, skip_reason=spelling.text(found[0][2])[-200:])
    return tests

"""pinbump repro"""

import contextlib
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import request_of
from pinbump.environment.built import Environment
from pinbump.model.cells import Cell
from pinbump.model.results import State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import JobSpec, Selection
from pinbump.pipeline.entering import entered, run_in_view, scope_for_cell
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Scope
from pinbump.report.terminal import inert, show_triage
from pinbump.report.words import job_words
from pinbump.triage.driver import summary_of
from pinbump.util.errors import Exit, InputError
from pinbump.util.text import suggest

# By pytest's exit status. Any other is that of a process that died under a test.
_ENDINGS = {
    0: (Exit.PASS, "passed"),
    1: (Exit.REGRESSION, "failed"),
    2: (Exit.INTERRUPTED, "interrupted"),
    3: (Exit.INCONCLUSIVE, "pytest itself failed"),
    4: (Exit.INCONCLUSIVE, "pytest could not start"),
    5: (Exit.INCONCLUSIVE, "no test ran: none matches, or all were skipped"),
}
_POLL_SECONDS = 0.1


def main(args: Namespace) -> Exit:
    request = replace(request_of(args), suites=[] if args.suite == COMPANIONS_JOB else [args.suite])
    scope = scope_for_cell(request, args.cell_id)
    cell = scope.cell_named(args.cell_id)
    planned = scope.job(cell, args.suite)
    if not planned:
        known = [suite.name for suite in scope.matrix_of(cell).suites]
        raise InputError(f"{cell.id} has no suite `{args.suite}`. {suggest(args.suite, known)}")
    runner = planned.suite.run_by
    if args.passed_on and not runner.runs_tests:
        raise InputError(f"`{args.suite}` does not run pytest, so it takes no options after `--`.")
    if runner.is_check:
        return _check_again(scope, cell)
    with entered(scope, cell) as (lab, environment):
        if not environment:
            return Exit.INCONCLUSIVE
        job = replace(planned, selection=Selection(nodeids=tuple(args.tests) or None))
        if runner.selects_tests:
            status, words = _run_pytest(job, environment, args.passed_on)
        elif args.passed_on:
            ending = run_in_view(job, environment, args.passed_on)
            status, words = Exit.REGRESSION if ending else Exit.PASS, f"exit status {ending}"
        else:
            status, words = _run_as_in_a_run(lab, job)
    print(f"{cell.id}: {words}\nThe cell's interpreter: {environment.python}")
    return status


def _run_pytest(job: JobSpec, environment: Environment, options: Sequence[str]) -> tuple[Exit, str]:
    # A hang ends with its stack at the suite's limit. pytest lifts the limit when a debugger starts.
    limit = ["-o", f"faulthandler_timeout={job.suite.timeout}", "-o", "faulthandler_exit_on_timeout=true"]
    status = run_in_view(job, environment, ["-p", "pinbump_repro", "--tb=short", *limit, *options])
    return _ENDINGS.get(status, (Exit.REGRESSION, f"crashed with exit status {status}"))


def _run_as_in_a_run(lab: Lab, job: JobSpec) -> tuple[Exit, str]:
    """A command's exit status is not all that counts: its JUnit files may hold failures."""
    with _printing(lab.folder.log(job.cell.cell.id, job.suite.name)):
        result = lab.run(job)
    square = summary_of(result)
    if square.failed:
        return Exit.REGRESSION, job_words(square)
    is_whole = square.passed and result.state is State.COMPLETED
    return Exit.PASS if is_whole else Exit.INCONCLUSIVE, job_words(square)


@contextlib.contextmanager
def _printing(log: Path) -> Iterator[None]:
    """What is added to the log during the block, as it comes."""
    ended = threading.Event()

    def follow() -> None:
        with log.open(encoding="utf-8", errors="replace") as file, contextlib.suppress(BrokenPipeError):
            while not ended.wait(_POLL_SECONDS):
                print(inert(file.read()), end="", flush=True)
            print(inert(file.read()), end="", flush=True)

    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _check_again(scope: Scope, cell: Cell) -> Exit:
    """What a check finds means something only beside the baseline's, so both sides run."""
    if not cell.baseline:
        raise InputError(f"a check compares a candidate with its baseline, and {cell.id} is a baseline.")
    others = tuple(each.id for each in scope.matrix.cells if each.id not in (cell.id, cell.baseline))
    scope = replace(scope, run=replace(scope.run, deselected_cells=others))
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        outcome = run_matrix(Lab.open(scope, Path(scratch)))
    print(file=sys.stderr)
    show_triage(outcome.triage)
    return Exit.INTERRUPTED if outcome.interrupted else outcome.triage.verdict.status

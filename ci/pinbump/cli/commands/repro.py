"""pinbump repro"""

import contextlib
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import request_of
from pinbump.environment.failure import SetupFailed
from pinbump.model.results import State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.cell_run import CellRun, NoWheels
from pinbump.pipeline.folder import LATEST, REPORTS
from pinbump.pipeline.runs import open_context
from pinbump.pipeline.scope import load_scope
from pinbump.report.terminal import inert
from pinbump.report.words import square_words
from pinbump.triage.judge import square_of
from pinbump.util.errors import Exit, InputError, PinbumpError
from pinbump.util.text import suggest


def main(args: Namespace) -> Exit:
    scope = load_scope(
        replace(request_of(args), from_run=args.from_run or args.matrix.parent / REPORTS / LATEST)
    )
    cell, suites = scope.cell_named(args.cell_id), (*scope.run.suites, COMPANIONS_JOB)
    if args.suite not in suites:
        raise InputError(f"{args.matrix} has no suite `{args.suite}`. {suggest(args.suite, suites)}")
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        context = open_context(scope, Path(scratch))
        with contextlib.closing(CellRun(context, cell)) as run, context.progress.shown():
            try:
                python = run.environment().python
            except (NoWheels, SetupFailed) as error:
                raise PinbumpError(f"{cell.id}: {error}") from None
            context.progress.doing(cell.id, args.suite)
            job = run.rerun(args.suite, args.tests or None)
        log = context.folder.log(cell.id, f"{args.suite}.reruns")
        print(inert(log.read_text("utf-8")) if log.exists() else "")
    square = square_of(job)
    print(f"{cell.id}: {square_words(square)}\nThe cell's interpreter: {python}")
    if square.failed:
        return Exit.REGRESSION
    return Exit.PASS if square.passed and job.state is State.COMPLETED else Exit.INCONCLUSIVE

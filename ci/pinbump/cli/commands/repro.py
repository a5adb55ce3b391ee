"""pinbump repro"""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import request_of
from pinbump.model.results import State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.pipeline.folder import LATEST, REPORTS
from pinbump.pipeline.repeating import Side
from pinbump.pipeline.scope import load_scope
from pinbump.pipeline.stages import RunContext, build_cell, lock_cell, planned_result
from pinbump.report.terminal import inert
from pinbump.report.words import square_words
from pinbump.triage.judge import square_of
from pinbump.util.errors import Exit, InputError
from pinbump.util.text import suggest
from pinbump.wheels.resolve import Plan


def main(args: Namespace) -> Exit:
    scope = load_scope(
        replace(request_of(args), from_run=args.from_run or args.matrix.parent / REPORTS / LATEST)
    )
    cell, suites = scope.cell_named(args.cell_id), (*scope.run.suites, COMPANIONS_JOB)
    if args.suite not in suites:
        raise InputError(f"{args.matrix} has no suite `{args.suite}`. {suggest(args.suite, suites)}")
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        context = RunContext.open(scope, Path(scratch))
        context.ledger.open(planned_result(scope, cell))
        with context.machine.claim([scope.spec(cell)]), context.progress.shown():
            environment = build_cell(context, cell, lock_cell(context, cell, Plan(), None))
            if not environment:
                return Exit.INCONCLUSIVE  # the stage has said why
            job = Side(context, cell, environment).rerun(args.suite, args.tests or None)
        log = context.folder.log(cell.id, f"{args.suite}.reruns")
        print(inert(log.read_text("utf-8")) if log.exists() else "")
    square = square_of(job)
    print(f"{cell.id}: {square_words(square)}\nThe cell's interpreter: {environment.python}")
    if square.failed:
        return Exit.REGRESSION
    return Exit.PASS if square.passed and job.state is State.COMPLETED else Exit.INCONCLUSIVE

"""pinbump run"""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude, request_of
from pinbump.pipeline.folder import LATEST, REPORTS, RunFolder
from pinbump.pipeline.resume import reopen
from pinbump.pipeline.runs import resume_matrix, run_matrix
from pinbump.pipeline.scope import Request, load_scope, shown_path
from pinbump.pipeline.stages import RunContext
from pinbump.util.errors import Exit, InputError


def main(args: Namespace) -> Exit:
    request = replace(request_of(args), balance_by=args.history if args.shard else ())
    if args.resume is None:
        outcome = run_matrix(RunContext.open(load_scope(request), args.out), args.history, request)
    else:
        folder = RunFolder(_to_resume(args).resolve())
        with folder.exclusive():
            scope, checkpoint = reopen(request, folder)
            outcome = resume_matrix(RunContext.open(scope, folder.path), checkpoint, args.history)
    status = conclude(outcome.triage, outcome.folder)
    if not outcome.interrupted:
        return status
    matrix = [] if request.matrix.resolve() == Request.matrix.resolve() else ["--matrix", str(request.matrix)]
    command = ["pinbump", "run", *matrix, "--resume", shown_path(outcome.folder.path)]
    print(f"Interrupted. To run the rest: {shlex.join(command)}", file=sys.stderr)
    return Exit.INTERRUPTED


def _to_resume(args: Namespace) -> Path:
    folder = Path(args.resume or args.out or args.matrix.parent / REPORTS / LATEST)
    if args.out and args.out.resolve() != folder.resolve():
        raise InputError("--resume continues a run in its own folder. Leave --out out.")
    return folder

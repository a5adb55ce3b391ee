"""pinbump run"""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude, request_of
from pinbump.model.results import RUN_FILE
from pinbump.model.specs import Request
from pinbump.pipeline.failed import failed_scope
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.pipeline.resume import reopen
from pinbump.pipeline.runs import resume_matrix, run_matrix
from pinbump.pipeline.scope import load_scope
from pinbump.pipeline.stages import RunContext
from pinbump.project.layout import reports_folder
from pinbump.util.errors import Exit, InputError
from pinbump.util.outputs import LATEST


def main(args: Namespace) -> Exit:
    request = replace(request_of(args), balance_by=args.history if args.shard else ())
    if args.failed is not None:
        request = replace(request, from_run=_to_retry(args))
        outcome = run_matrix(RunContext.open(failed_scope(request), args.out), args.history, request)
    elif args.resume is None:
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


def _to_retry(args: Namespace) -> Path:
    """Resolved, since reports/latest is about to lead to the new run."""
    if args.resume is not None or args.quick or args.shard:
        raise InputError("--failed picks the tests itself. Leave out --resume, --quick and --shard.")
    if args.failed and args.from_run:
        raise InputError("--failed RUN uses that run's wheels. Leave --from out.")
    if args.failed or args.from_run:
        return Path(args.failed or args.from_run).resolve()
    if args.out and (args.out / RUN_FILE).is_file():
        return Path(args.out).resolve()
    return Path(reports_folder(args.matrix.parent) / LATEST).resolve()


def _to_resume(args: Namespace) -> Path:
    folder = Path(args.resume or args.out or reports_folder(args.matrix.parent) / LATEST)
    if args.out and args.out.resolve() != folder.resolve():
        raise InputError("--resume continues a run in its own folder. Leave --out out.")
    return folder

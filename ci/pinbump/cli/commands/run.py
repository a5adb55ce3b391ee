"""pinbump run"""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude, request_of, with_command, with_versions_checked
from pinbump.cli.commands.explain import explain_first_causes
from pinbump.init.scripts import suggested_commands
from pinbump.init.starter import matrix_to_run
from pinbump.model.results import RUN_FILE
from pinbump.model.specs import Request
from pinbump.pipeline.failed import failed_scope
from pinbump.pipeline.folder import RunFolder, shown_path, today
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.machine import reader_for
from pinbump.pipeline.programs import check_command
from pinbump.pipeline.resume import reopen
from pinbump.pipeline.runs import resume_matrix, run_matrix
from pinbump.pipeline.scope import Scope, load_scope
from pinbump.project.layout import reports_folder
from pinbump.util.errors import Exit, InputError
from pinbump.util.outputs import LATEST
from pinbump.wheels.resolve import Unavailable, resolve


def main(args: Namespace) -> Exit:
    request = replace(with_versions_checked(request_of(args)), balance_by=args.history if args.shard else ())
    request = with_command(request, args.passed_on)
    if (request.version or request.baseline) and (request.from_run or args.failed is not None):
        raise InputError("--from and --failed use that run's torches. Leave VERSION and --baseline out.")
    if args.failed is not None:
        request = replace(request, from_run=_to_retry(args))
        lab = Lab.open(failed_scope(request), args.out)
        outcome = run_matrix(lab, args.history, request)
    elif args.resume is None:
        if request.has_no_matrix and not request.from_run:
            request = _with_starter(request)
        scope = load_scope(request)
        if not request.matrix_text and (request.version or request.baseline):
            _check_wheels_exist(scope)
        if scope.run.command:
            check_command(scope)
        if scope.run.lacks_tests:
            notes = (*_suggestions(scope, request), *scope.run.notes)
            scope = replace(scope, run=replace(scope.run, notes=tuple(dict.fromkeys(notes))))
        lab = Lab.open(scope, args.out)
        outcome = run_matrix(lab, args.history, request)
    else:
        folder = RunFolder(_to_resume(args).resolve())
        with folder.exclusive():
            scope, checkpoint = reopen(request, folder)
            lab = Lab.open(scope, folder.path)
            outcome = resume_matrix(lab, checkpoint, args.history)
    status = conclude(outcome.triage, outcome.folder, request)
    if not outcome.interrupted:
        explain_first_causes(lab, outcome.triage)
        return status
    matrix = [] if request.matrix.resolve() == Request.matrix.resolve() else ["--matrix", str(request.matrix)]
    command = ["pinbump", "run", *matrix, "--resume", shown_path(outcome.folder.path)]
    print(f"Interrupted. To run the rest: {shlex.join(command)}", file=sys.stderr)
    return Exit.INTERRUPTED


def _with_starter(request: Request) -> Request:
    starter = matrix_to_run(Path(), request.version, request.baseline, for_command=bool(request.command))
    if starter.moves_nothing(request):
        raise InputError(
            f"the project is on torch {starter.old} already, so there is nothing to compare it with. "
            "Name a newer torch, or the one to compare it with: --baseline VERSION"
        )
    print("No matrix.yaml: running what `pinbump init` would write, on PyPI's wheels", file=sys.stderr)
    return replace(request, matrix_text=starter.text, notes=starter.notes, lacks_pin=starter.lacks_pin)


def _suggestions(scope: Scope, request: Request) -> list[str]:
    words = ["pinbump", "run", *filter(None, [request.version])]
    words += ["--baseline", request.baseline] if request.baseline else []
    words += ["--matrix", str(request.matrix)] if request.matrix != Request.matrix else []
    commands = suggested_commands(scope.matrix.project) or ["python YOUR_SCRIPT.py"]
    return [f"To judge the bump by a command, try: {shlex.join(words)} -- {each}" for each in commands]


def _check_wheels_exist(scope: Scope) -> None:
    """A mistyped version is refused before the other side's torch is downloaded."""
    answers = resolve(
        scope.matrix, reader_for(scope.matrix), today(), {cell.id for cell in scope.cells}
    ).cells
    for role in ("candidate", "baseline"):
        own = [answers[cell.id] for cell in scope.cells if cell.role == role]
        if own and all(isinstance(answer, Unavailable) and not answer.outage for answer in own):
            raise InputError(str(own[0]))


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

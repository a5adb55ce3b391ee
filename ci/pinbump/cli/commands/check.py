"""pinbump check"""

import contextlib
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude, request_of, with_versions_checked
from pinbump.init.starter import matrix_to_run
from pinbump.matrix.checks import beside, check_suites
from pinbump.matrix.load import load_matrix
from pinbump.matrix.moved import with_versions
from pinbump.model.settings import Matrix
from pinbump.model.specs import Request, Selection
from pinbump.model.triage import Verdict
from pinbump.pins.rewrites import diff_of, write_all
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Scope, scope_of
from pinbump.project.checkout import where_tests_run
from pinbump.report.terminal import inert
from pinbump.util.errors import Exit
from pinbump.util.text import count, printable


def main(args: Namespace) -> Exit:
    request = with_versions_checked(request_of(args))
    if request.has_no_matrix and not request.profile:
        starter = matrix_to_run(Path(), request.version, request.baseline, only_checks=True)
        if starter.moves_nothing(request):
            print(f"The pin is already torch {starter.old}, so there is no bump to check.")
            return Exit.PASS
        request = replace(request, matrix_text=starter.text, notes=starter.notes)
        matrix = load_matrix(request.matrix, text=starter.text)
    else:
        matrix = load_matrix(request.matrix, request.profile)
        if request.version or request.baseline:
            matrix = with_versions(matrix, request.version, request.baseline)

    outcome = run_matrix(Lab.open(_checks_alone(matrix, request), args.out))
    summary: list[str] = []
    if (args.fix or args.diff) and not outcome.interrupted:
        from pinbump.checks import fixing  # libcst is slow to import

        edits = fixing.edits_for(matrix.project, fixing.fixable_in(outcome.triage))
        if args.diff:
            diff = diff_of(edits.rewrites)
            print(printable(diff) if sys.stdout.isatty() else diff, end="")  # a pipe gets the exact line ends
        summary = [f"{file} was left alone: {why}" for file, why in edits.left_alone.items()]
        size = f"{count(edits.uses, 'use')} of torch in {count(len(edits.rewrites), 'file')}"
        if not edits.rewrites:
            summary.append("No finding has an edit that is known to be safe.")
        elif args.fix:
            write_all(matrix.project, edits.rewrites)
            print(f"Edited {size}. Checking again.", file=sys.stderr)
            summary.append(f"Edited {size}. The report above shows what is left.")
            outcome = run_matrix(Lab.open(_checks_alone(matrix, request), args.out))
        else:
            summary.append(f"--fix would edit {size}.")
    # With --diff alone, stdout holds only the diff, for `git apply`.
    with contextlib.redirect_stdout(sys.stderr if args.diff and not args.fix else sys.stdout):
        is_left_to_a_person = args.fix and outcome.triage.verdict is not Verdict.PASS
        status = conclude(outcome.triage, outcome.folder, None if is_left_to_a_person else request)
    for line in summary:
        print(inert(line), file=sys.stderr)
    if outcome.interrupted:
        print("Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
    return status


def _checks_alone(matrix: Matrix, request: Request) -> Scope:
    """The matrix keeps its suites, so that the cells are those of `pinbump run`, and are not built twice."""
    scope = scope_of(replace(matrix, checks=matrix.checks or beside(check_suites(), matrix.suites)), request)
    kept = [note for note in scope.run.notes if note not in where_tests_run(matrix)]
    run = replace(scope.run, suites=scope.run.checks, notes=tuple(kept), lacks_tests=False)
    return replace(scope, run=run, selections=dict.fromkeys(run.checks, Selection()))

"""pinbump check"""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude, has_no_matrix, request_of, with_versions_checked
from pinbump.init.starter import matrix_to_run
from pinbump.matrix.checks import beside, check_suites
from pinbump.matrix.load import load_matrix
from pinbump.matrix.moved import with_versions
from pinbump.model.settings import Matrix
from pinbump.model.specs import Request, Selection
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Scope, scope_of
from pinbump.project.checkout import where_tests_run
from pinbump.util.errors import Exit


def main(args: Namespace) -> Exit:
    request = with_versions_checked(request_of(args))
    if has_no_matrix(request) and not request.profile:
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
    status = conclude(outcome.triage, outcome.folder)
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

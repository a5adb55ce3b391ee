"""pinbump check"""

import sys
from argparse import Namespace
from dataclasses import replace

from packaging.version import Version

from pinbump.bump.bump_matrix import bump_matrix
from pinbump.cli.commands.common import conclude, request_of
from pinbump.init.check_matrix import Improviser
from pinbump.matrix.axes import default_channel, exact_version, normal_version, pin_label
from pinbump.matrix.checks import beside, check_suites
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import LATEST, Pin
from pinbump.model.settings import Matrix
from pinbump.model.specs import Request, Selection
from pinbump.pipeline.folder import today
from pinbump.pipeline.local_machine import reader_for
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Scope, scope_of
from pinbump.pipeline.stages import RunContext
from pinbump.project.checkout import where_tests_run
from pinbump.util.errors import Exit, InputError


def main(args: Namespace) -> Exit:
    request = request_of(args)
    try:
        wanted = normal_version(args.version) if args.version else ""
    except ValueError as error:
        raise InputError(str(error)) from None

    notes: list[str] = []
    if request.matrix.exists() or request.matrix != Request.matrix or request.profile:
        matrix = load_matrix(request.matrix, request.profile)
        if wanted:
            matrix = bump_matrix(matrix, matrix.cells[0].pin, _new_pin(matrix, wanted))
    else:
        defaults = load_matrix(request.matrix, pins_may_be_missing=True)
        improviser = Improviser(defaults, reader_for(defaults), today())
        matrix, notes = improviser.matrix_for(wanted or LATEST), improviser.notes
        old, new = (Version(cell.pin.torch) for cell in matrix.cells)
        if old == new or (old > new and not wanted):
            print(f"The pin is already torch {old}, so there is no bump to check.")
            return Exit.PASS

    outcome = run_matrix(RunContext.open(_checks_alone(matrix, request, notes), args.out))
    status = conclude(outcome.triage, outcome.folder)
    if outcome.interrupted:
        print("Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
    return status


def _new_pin(matrix: Matrix, wanted: str) -> Pin:
    """The matrix's own candidate of that version, or else one that is like its baseline."""
    for cell in matrix.cells:
        same = cell.pin.torch == wanted or (exact_version(wanted) or wanted) == exact_version(cell.pin.torch)
        if cell.role == "candidate" and same and (cell.pin.channel != "nightly" or ".dev" in wanted):
            return cell.pin
    old = matrix.cells[0].pin
    channel = default_channel(wanted)
    if channel == "release" and old.channel == "pypi":
        channel = "pypi"
    companions = tuple(replace(each, version=LATEST) for each in old.companions)
    return Pin(pin_label(channel, wanted), channel, wanted, companions=companions)


def _checks_alone(matrix: Matrix, request: Request, notes: list[str]) -> Scope:
    """The matrix keeps its suites, so that the cells are those of `pinbump run`, and are not built twice."""
    scope = scope_of(replace(matrix, checks=matrix.checks or beside(check_suites(), matrix.suites)), request)
    kept = [note for note in scope.run.notes if note not in where_tests_run(matrix)]
    run = replace(scope.run, suites=scope.run.checks, notes=(*kept, *notes))
    return replace(scope, run=run, selections=dict.fromkeys(run.checks, Selection()))

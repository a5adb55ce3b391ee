"""pinbump run"""

from argparse import Namespace

from pinbump.commands.common import conclude, request_of
from pinbump.errors import Exit
from pinbump.runs.pipeline import run_matrix
from pinbump.runs.scope import load_scope


def main(args: Namespace) -> Exit:
    outcome = run_matrix(load_scope(request_of(args)), args.out, args.history)
    status = conclude(outcome.triage, outcome.folder)
    return Exit.INTERRUPTED if outcome.interrupted else status

"""pinbump shell"""

import os
import shutil
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import request_of
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec
from pinbump.pipeline.entering import entered, run_in_view, scope_for_cell
from pinbump.util.errors import Exit

_SIGNALLED = 128  # plus the signal's number, as shells report it
# Such a file may activate conda or pyenv, whose Python would then come before the cell's.
_WITHOUT_START_UP_FILES = {"bash": ["--norc"], "zsh": ["--no-rcs"], "fish": ["--no-config"], "tcsh": ["-f"]}


def main(args: Namespace) -> int:
    """The exit status is the command's own."""
    scope = scope_for_cell(replace(request_of(args), suites=[args.suite] if args.suite else []), args.cell_id)
    cell = scope.cell_named(args.cell_id)
    variables: dict[str, str] = {}
    for suite in scope.matrix_of(cell).suites:
        if suite.name == args.suite:
            variables = suite.env
    command = tuple(args.passed_on) or _users_shell()
    with entered(scope, cell) as (_, environment):
        if not environment:
            return Exit.INCONCLUSIVE
        if not args.passed_on:
            variables = {"PS1": f"({cell.id}) $ ", **variables}
            print(f"A shell in {cell.id}. Other runs wait for this cell until you exit.", file=sys.stderr)
            if environment.workdir != scope.spec(cell).project.resolve():
                print("This folder is the cell's copy of the project: edits here are lost.", file=sys.stderr)
        job = JobSpec(
            scope.spec(cell), Suite("shell", "command", command, env={"PINBUMP_SEED": "", **variables})
        )
        status = run_in_view(job, environment, is_shell=True)
    return status if status >= 0 else _SIGNALLED - status


def _users_shell() -> tuple[str, ...]:
    if sys.platform == "win32":
        return (os.environ.get("COMSPEC", "cmd.exe"), "/d")
    shell = os.environ.get("SHELL") or shutil.which("bash") or "sh"
    return (shell, *_WITHOUT_START_UP_FILES.get(Path(shell).name, ()))

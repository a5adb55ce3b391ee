"""A `cell(<id>)` session for each cell of a plan, so that a repository needs no noxfile of its own.

nox -f <this file> -s "cell(<id>)" -- --from PLAN --out DIR
"""

import sys
from pathlib import Path

import nox

from pinbump import cli
from pinbump.pipeline.folder import RunFolder

# The plan names the cells, not matrix.yaml: with --base, the two differ.
PLAN = RunFolder(Path(sys.argv[sys.argv.index("--from") + 1]))


@nox.session(venv_backend="none")
@nox.parametrize("cell_id", [nox.param(each.id, id=each.id) for each in PLAN.read_run().cells])
def cell(session: nox.Session, cell_id: str) -> None:
    """Install this cell's lock and run its suites."""
    with session.chdir(session.invoked_from):
        if cli.main(["github", "cell", cell_id, *session.posargs]):
            session.error("not every suite ran to its end")

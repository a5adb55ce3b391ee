"""A `cell(<id>)` session for each job of a plan, so that a repository needs no noxfile of its own.

nox -f <this file> -s "cell(<id>)" -- --from PLAN --out DIR
"""

import sys
from pathlib import Path

import nox

from pinbump import cli
from pinbump.github.layout import JOBS_FILE, Layout
from pinbump.util import storage

# The plan names the cells, not matrix.yaml: with --base, the two differ.
PLAN = Path(sys.argv[sys.argv.index("--from") + 1])
JOBS = storage.read_json(PLAN / JOBS_FILE, Layout).jobs


@nox.session(venv_backend="none")
@nox.parametrize("job_id", [nox.param(each.id, id=each.id) for each in JOBS])
def cell(session: nox.Session, job_id: str) -> None:
    """Install this cell's lock and run its suites."""
    with session.chdir(session.invoked_from):
        if cli.main(["github", "cell", job_id, *session.posargs]):
            session.error("not every suite ran to its end")

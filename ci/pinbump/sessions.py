"""pinbump's nox sessions. Registering them reads matrix.yaml and uses no network."""

import argparse
import logging
import os
import sys
from functools import cache
from pathlib import Path

import nox

from pinbump import cli
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Cell
from pinbump.util.errors import Exit, PinbumpError
from pinbump.util.platforms import lacking_here


def register(matrix_file: str | Path = "matrix.yaml") -> None:
    """Add `matrix`, and one `cell(<id>)` per cell. A relative path starts at the noxfile's folder."""
    path = Path(matrix_file).absolute()

    @nox.session(name="matrix", venv_backend="none")
    def matrix(session: nox.Session) -> None:
        """Run every cell and write the triage report."""
        status = _call(session, "run", f"--matrix={path}")
        if status == Exit.REGRESSION:
            session.error("regression")
        if status != Exit.PASS:
            sys.exit(status)  # nox itself can only exit with 1

    chosen = _chosen_options()
    try:
        cells = _cells(path, chosen)
    except PinbumpError as error:
        if any(argument.startswith("cell") for argument in sys.argv):
            print(f"pinbump: {error}", file=sys.stderr)
            sys.exit(Exit.BAD_INPUT)
        if "matrix" not in sys.argv:  # that session says it itself; the others must still work
            print(f"pinbump: no cell sessions: {error}", file=sys.stderr)
        return
    tagged = [nox.param(c, id=c.id, tags=[c.pin.channel, c.accelerator, c.role]) for c in cells]

    @nox.session(name="cell", venv_backend="none", default=False)
    @nox.parametrize("cell", tagged)
    def one_cell(session: nox.Session, cell: Cell) -> None:
        """Build this cell's environment and run its suites."""
        out = chosen.out or _shared_folder(Path(session.invoked_from, chosen.matrix or path).parent)
        status = _call(session, "cell", cell.id, f"--matrix={path}", f"--out={out}")
        if status in (Exit.BAD_INPUT, Exit.INTERRUPTED):
            sys.exit(status)
        if lacking := lacking_here(cell.accelerator, cell.os):
            session.skip(f"not run here: {lacking}")
        if status != Exit.PASS:
            session.error("not every test ran and passed")


def _call(session: nox.Session, *arguments: str) -> int:
    for library in ("urllib3", "filelock", "charset_normalizer"):  # nox turns on every debug log
        logging.getLogger(library).setLevel(logging.ERROR)
    # nox has moved to the noxfile's folder, but the user's paths start where they typed them.
    with session.chdir(session.invoked_from):
        return cli.main([*arguments, *session.posargs])


def _cells(path: Path, chosen: argparse.Namespace) -> tuple[Cell, ...]:
    path = _as_typed(chosen.matrix) if chosen.matrix else path
    if not chosen.from_run and not chosen.base:
        return load_matrix(path, chosen.profile).cells
    from pinbump.model.specs import Request
    from pinbump.pipeline.scope import load_scope  # slow to import, so not for a plain `nox -l`

    from_run = chosen.from_run and _as_typed(chosen.from_run)
    request = Request(path, chosen.profile, from_run=from_run, base=chosen.base, only_pin=chosen.only_pin)
    return load_scope(request).matrix.cells


def _as_typed(path: Path) -> Path:
    """While it imports the noxfile, nox does not say where it was started. The shell does."""
    return path if path.exists() else Path(os.environ.get("PWD", ""), path)


def _chosen_options() -> argparse.Namespace:
    """Which cells exist depends on arguments that nox has not handed over yet."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--matrix", type=Path)
    parser.add_argument("--profile", default="")
    parser.add_argument("--out")
    parser.add_argument("--from", dest="from_run", type=Path)
    parser.add_argument("--base", default="")
    parser.add_argument("--only-pin", action="store_true")
    return parser.parse_known_args(sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else [])[0]


@cache
def _shared_folder(project: Path) -> Path:
    """The cells of one nox command write to one run, ready for `pinbump report`."""
    from pinbump.pipeline.folder import RunFolder

    return RunFolder.fresh(project).path

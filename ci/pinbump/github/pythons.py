"""A fresh runner has few interpreters. A local run asks its user to install one; a job does it itself."""

import subprocess
from collections.abc import Iterable

import uv

from pinbump.matrix.model import Cell
from pinbump.platforms import running_python


def install_pythons(cells: Iterable[Cell]) -> None:
    """A failure is left for the cell to report, as a Python that is not installed."""
    if versions := sorted({cell.python for cell in cells} - {running_python()}):
        command = [uv.find_uv_bin(), "python", "install", "--no-config", "--no-bin", "--no-registry"]
        done = subprocess.run([*command, "--", *versions], capture_output=True, check=False)
        print(done.stderr.decode(errors="replace"), end="")

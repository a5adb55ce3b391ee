"""Whether a cell will have the program that a command names, found before any wheel is downloaded."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from packaging.pylock import Package

from pinbump.locks.lock import Lock, downloads_of, is_prebuilt
from pinbump.matrix.command import check_files, module_of, suite_of
from pinbump.pins.files import project_files
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.machine import reader_for
from pinbump.pipeline.scope import Scope
from pinbump.util.errors import InputError
from pinbump.util.text import one_line
from pinbump.wheels.index_reader import IndexReader, in_parallel

_IN_EVERY_CELL = re.compile(r"python[\d.]*|pytest|torch|torchrun")
_TORCHS_LIBRARIES = ("nvidia-", "cuda-", "triton")  # large, and with nothing that a project would run


def check_command(scope: Scope) -> None:
    """Raises InputError only if the command cannot exist. What cannot be told is left to the run."""
    suite, matrix = suite_of(scope.run.command), scope.matrix
    check_files(suite, matrix)
    program, module = suite.arguments[0], module_of(suite.arguments)
    name = module or program
    if suite.kind == "notebook" or matrix.setup or Path(name).name != name or _IN_EVERY_CELL.fullmatch(name):
        return
    if _is_module_here(module, matrix.project) if module else _is_program_here(program, scope):
        return
    lock = _lock_of_a_cell(scope)
    reader = reader_for(matrix)
    if not lock or any(
        in_parallel(lambda each: _may_provide(each, name, reader, matrix.project), lock.entries)
    ):
        return
    where = "in the project or in Python" if module else "on PATH"
    raise InputError(
        f"there is no {'module' if module else 'program'} `{one_line(name)}` {where}, and none of the "
        "project's packages installs one. Check its spelling, or add its package to the dependencies."
    )


def _is_module_here(module: str, project: Path) -> bool:
    parts = (part.partition(".")[0] for file in project_files(project, ()) for part in file.split("/"))
    return module in sys.stdlib_module_names or module in parts


def _is_program_here(program: str, scope: Scope) -> bool:
    return bool(shutil.which(program)) or any("PATH" in env for env in scope.matrix.cell_env.values())


def _lock_of_a_cell(scope: Scope) -> Lock | None:
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        lab, cell = Lab.open(scope, Path(scratch)), scope.cells[0]
        lab.ledger.plan(cell, scope.selections)
        with lab.machine.claim([scope.spec(cell)]):
            return lab.lock(cell, lab.resolve([cell]), None)


def _may_provide(package: Package, name: str, reader: IndexReader, project: Path) -> bool:
    if package.name == "torch" or package.name.startswith(_TORCHS_LIBRARIES):
        return False
    if package.directory:
        files = [
            project / package.directory.path / each for each in ("pyproject.toml", "setup.py", "setup.cfg")
        ]
        text = "".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
        return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
    if not is_prebuilt(package):
        return True
    wheel = downloads_of(package)[0]
    provided = reader.provided_by(wheel.url or (project / str(wheel.path)).resolve().as_uri())
    return provided is None or name in provided

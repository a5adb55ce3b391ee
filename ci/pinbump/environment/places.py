"""Where in the cache a cell keeps its things, claiming them for a run, and removing them all."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from pinbump.model.cells import Cell
from pinbump.util import storage
from pinbump.util.bytecode import bytecode_folder

# Windows ends a path at 259 characters, and torch's longest header lies 144 below a cell's folder.
_LONGEST_ON_WINDOWS = 115
_LONGEST_ID_ON_WINDOWS = 40


def cell_folder(project: Path, cell: Cell) -> Path:
    project_name = storage.short_hash(str(project))
    cell_name = cell.id
    if sys.platform != "win32":
        readable = re.sub(r"[^\w.-]", "_", project.name[:30], flags=re.ASCII)
        project_name = f"{readable}-{project_name}"
    elif len(cell_name) > _LONGEST_ID_ON_WINDOWS:
        cell_name = f"{storage.short_hash(cell_name)[:6]}-{cell_name[7 - _LONGEST_ID_ON_WINDOWS :]}"
    return storage.cache_folder() / "envs" / project_name / cell_name


def is_too_deep(folder: Path) -> bool:
    return sys.platform == "win32" and len(str(folder)) > _LONGEST_ON_WINDOWS


def copies_folder(folder: Path) -> Path:
    """Its path is as long in one cell as in the next, since pytest cuts and renames long ones."""
    return storage.cache_folder().resolve() / "copies" / storage.short_hash(str(folder))


def folders_of_cell(folder: Path) -> list[Path]:
    own = [folder, copies_folder(folder), storage.alias_of(folder)]
    return [*own, *map(bytecode_folder, own)]


def remove_cell(folder: Path) -> None:
    for each in folders_of_cell(folder):
        storage.remove(each)


def lock_of(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder.with_name(f"{folder.name}.lock"))


@contextlib.contextmanager
def claim(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Keep other runs out of an environment while it is built and used."""
    storage.private_folder(folder.parent)
    storage.private_folder(bytecode_folder())  # compiled source says as much as the source
    lock = lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()

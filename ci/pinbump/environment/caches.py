"""What pinbump's cache folder holds, and removing what is neither wanted nor in use."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from pinbump.environment.places import cell_folder, folders_of_cell, lock_of, remove_cell
from pinbump.environment.state import STATE_FILE
from pinbump.model.settings import Matrix
from pinbump.util import storage

NIGHTLY_DAYS = 7
_KINDS = (
    "checkout",
    "original",
    "bisection",
    "scan",
    "mount",
    "download",
    "log",
)  # the cache's other folders
# The cache may be a folder with other things in it, so only names of pinbump's own making count.
_OWN_NAME = re.compile(r"(.*-)?[0-9a-f]{12}")


@dataclass(frozen=True)
class Item:
    kind: str
    path: Path

    @property
    def days_unused(self) -> float:
        marks = (self.path, self.path / STATE_FILE)
        return (
            time.time() - max((mark.stat().st_mtime for mark in marks if mark.exists()), default=0)
        ) / 86400

    def size(self) -> int:
        """The bytes that removing it frees: files that uv's own cache also links to are left out."""
        links: dict[int, int] = {}
        size = 0
        for top in filter(lambda top: not top.is_symlink(), folders_of_cell(self.path)):
            for folder, _, names in os.walk(top):
                for name in names:
                    with contextlib.suppress(OSError):
                        status = Path(folder, name).lstat()
                        links[status.st_ino] = links.get(status.st_ino, 0) + 1
                        size += status.st_size if links[status.st_ino] == status.st_nlink else 0
        return size


def items() -> list[Item]:
    """The least recently used first."""
    root = storage.cache_folder()
    found = [Item("environment", path) for project in _own(root / "envs") for path in _environments(project)]
    found += [Item(kind, path) for kind in _KINDS for path in _own(root / f"{kind}s")]
    return sorted(found, key=lambda item: -item.days_unused)


def _own(parent: Path) -> Iterator[Path]:
    return (
        path
        for path in parent.glob("*")
        if _OWN_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
    )


def _environments(project: Path) -> list[Path]:
    claimed = (lock.with_suffix("") for lock in project.glob("*.lock"))
    return [path for path in claimed if path.is_dir() and not path.is_symlink()]


def remove(item: Item, everything: Sequence[Item] = ()) -> bool:
    """False if a run is using it. What is no environment may belong to any run that is going on."""
    needed = (
        [item] if item.kind == "environment" else [each for each in everything if each.kind == "environment"]
    )
    if item.kind == "original":
        needed.append(item)
    with contextlib.ExitStack() as claims:
        try:
            for each in needed:
                claims.enter_context(lock_of(each.path).acquire(blocking=False))
        except filelock.Timeout:
            return False
        # Their marks go first, so that what a kill leaves is not taken for whole.
        for mark in (STATE_FILE, ".whole"):
            (item.path / mark).unlink(missing_ok=True)
        remove_cell(item.path)
    return True


def drop_old_nightlies(matrix: Matrix) -> None:
    """A dated nightly gets an environment of its own, and is soon of no use."""
    wanted = [cell_folder(matrix.project, cell) for cell in matrix.cells]
    for path in _environments(wanted[0].parent):
        item = Item("environment", path)
        if re.search(r"\.dev\d{8}-", path.name) and path not in wanted and item.days_unused > NIGHTLY_DAYS:
            remove(item)

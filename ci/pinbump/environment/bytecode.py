"""Python's bytecode: kept in pinbump's cache, and compiled once for all the cells that hold a file."""

import contextlib
import glob
import os
import re
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from pinbump.environment.audit import metadata_folders, site_folders
from pinbump.util import storage

_MOST_LENDERS = 3
_BLOCK = 512
_PROJECTS_CELLS = re.compile(r"[/\\]envs[/\\][^/\\]*-[0-9a-f]{12}$")


def bytecode_folder(of: Path | None = None) -> Path:
    """Python files bytecode under each source's own path."""
    root = storage.cache_folder() / "bytecode"
    return root / of.relative_to(of.anchor) if of else root


def prepare_bytecode(venv: Path) -> None:
    _borrow_from_other_cells(venv)
    _drop_cut_files(venv)


def _drop_cut_files(venv: Path) -> None:
    """On a full disk, Python before 3.12.8 keeps half a file, and then fails on it for good.

    Such a file ends on a block's edge. The few whole ones that do so too are simply compiled again.
    """
    own = bytecode_folder(venv.parent)
    for folder, folders, names in os.walk(bytecode_folder()):
        if _PROJECTS_CELLS.search(folder):
            folders[:] = [name for name in folders if Path(folder, name) == own]
        for name in names:
            with contextlib.suppress(OSError):
                if name.endswith(".pyc") and (path := Path(folder, name)).stat().st_size % _BLOCK == 0:
                    path.unlink()


def _borrow_from_other_cells(venv: Path) -> None:
    """Link what they have compiled of the very same files."""
    with contextlib.suppress(OSError):
        others = (path for path in venv.parent.parent.glob(f"*/{venv.name}") if path != venv)
        for lender in sorted(others, key=lambda path: -path.parent.stat().st_mtime)[:_MOST_LENDERS]:
            for site in site_folders(venv):
                _borrow(lender / site.relative_to(venv), site)


def _borrow(theirs: Path, ours: Path) -> None:
    lent, kept = bytecode_folder(theirs), bytecode_folder(ours)
    for folder, _, names in os.walk(lent):
        inner = Path(folder).relative_to(lent)
        held = set(os.listdir(kept / inner)) if (kept / inner).is_dir() else set()  # noqa: PTH208
        # What pytest has rewritten keeps the path that it was compiled under.
        for name in (n for n in names if n.endswith(".pyc") and n not in held and "-pytest-" not in n):
            checkout = inner / f"{name.partition('.')[0]}.py"
            with contextlib.suppress(OSError):
                if _same(theirs / checkout, ours / checkout):
                    (kept / inner).mkdir(parents=True, exist_ok=True)
                    os.link(lent / inner / name, kept / inner / name)


def _same(one: Path, other: Path) -> bool:
    """Python wants the time to match too. It does for the files of one wheel, which uv links or clones."""
    return one.stat().st_mtime_ns == other.stat().st_mtime_ns and one.read_bytes() == other.read_bytes()


def forget_bytecode(venv: Path, packages: Collection[str]) -> None:
    """Python would take a file of the same size, reinstalled within the second, for the old one."""
    for folder in metadata_folders(venv, packages):
        cached = bytecode_folder(folder.parent)
        for file in metadata.PathDistribution(folder).files or ():
            for stale in (cached / file.parent).glob(f"{glob.escape(file.stem)}.*.pyc"):
                stale.unlink(missing_ok=True)

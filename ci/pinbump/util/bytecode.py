"""Python's bytecode, which is kept in pinbump's cache and never beside the user's files."""

import contextlib
import glob
import shutil
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from pinbump.util import storage

_FULL = 20e6


def bytecode_folder(of: Path | None = None) -> Path:
    """Python files bytecode under each source's own path."""
    root = storage.cache_folder() / "bytecode"
    return root / of.relative_to(of.anchor) if of else root


def forget_bytecode(source: Path) -> None:
    """Of a file or a folder. Python would take a new file of the same size and second for the old one."""
    if source.suffix == ".py":
        for stale in bytecode_folder(source.parent).glob(f"{glob.escape(source.stem)}.*.pyc"):
            stale.unlink(missing_ok=True)
    elif source.is_dir():
        storage.remove(bytecode_folder(source))


def forget_packages(metadata_folders: Collection[Path]) -> None:
    for folder in metadata_folders:
        for file in metadata.PathDistribution(folder).files or ():
            forget_bytecode(folder.parent / file)


def forget_all_if_disk_is_full() -> None:
    """On a full disk, Python before 3.12.8 keeps half a file, and then fails on it for good."""
    with contextlib.suppress(OSError):
        if shutil.disk_usage(bytecode_folder()).free < _FULL:
            forget_all()


def forget_all() -> None:
    for folder in bytecode_folder().glob("*"):
        storage.remove(folder)

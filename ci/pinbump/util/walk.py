"""The one walker of a checkout, and which of its folders are no part of the project."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from pinbump.util import git, storage
from pinbump.util.outputs import OUTPUT_NAMES, is_output

_TOOL_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".nox", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}
)
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_resolved = cache(Path.resolve)


def walk(root: Path, enter: Callable[[str], bool]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything under `root`, by its path from there, and each folder before what it holds.

    `enter` is asked about each folder and each link to one, after the caller has seen its entry.
    """
    pending = [("", str(root))]
    while pending:
        prefix, folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:  # unreadable, or gone since it was listed
            continue
        for entry in entries:
            name = prefix + entry.name
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            yield name, entry
            if is_folder and enter(name):
                pending.append((f"{name}/", entry.path))


def is_generated(folder: Path) -> bool:
    """Whether a tool made this folder for itself."""
    if folder.name in _TOOL_FOLDERS or folder == _resolved(storage.cache_folder()):
        return True
    uv_cache = os.environ.get("UV_CACHE_DIR")
    if uv_cache and folder == _resolved(Path(uv_cache).absolute()):
        return True
    return any(os.path.lexists(f"{folder}/{mark}") for mark in _MARKS_OF_AN_ENVIRONMENT)


def is_cmake_build(folder: Path) -> bool:
    return os.path.exists(f"{folder}/CMakeCache.txt") and os.path.exists(f"{folder}/CMakeFiles")


def source_files(root: Path) -> list[str]:
    """The project's own files, sorted: those that git tracks or would track, or else all."""

    @cache
    def is_own(folder: str) -> bool:
        if not folder:
            return True
        parent, path = folder.rpartition("/")[0], root / folder
        if not is_own(parent):
            return False
        return not storage.is_link(path) and not is_generated(path) and not is_cmake_build(path)

    names = git.listed_files(root, "--cached", "--others", "--exclude-standard")
    if not names:
        names = [name for name, entry in walk(root, is_own) if not entry.is_dir(follow_symlinks=False)]
    own = {name for name in names if is_own(name.rpartition("/")[0])}
    return sorted(
        name for name in own if OUTPUT_NAMES.isdisjoint(name.split("/")) or not is_output(root / name)
    )


def relative_path(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # another drive
        return path.as_posix()

"""Listing what a copy of a folder must hold: files, links, and the files of its repositories."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from pinbump.project.git_files import git_files, is_gits
from pinbump.util import git, storage
from pinbump.util.walk import is_cmake_build, is_generated, walk

# These name the user's folders, so a build that started from them would write there.
_CMAKE_STATE = ("CMakeCache.txt", "CMakeFiles", "Makefile", "build.ninja")


class Kind(str, Enum):
    FOLDER = "folder"
    FILE = "file"
    SYMLINK = "symlink"
    LINKED = "linked"  # data that the copy only links to, and that no test may write


class Original(NamedTuple):
    kind: Kind
    source: str = ""  # a file's path, or a link's target
    stamp: tuple[int, ...] = ()  # its size and times
    tracked: bool = False
    text: str = ""  # of a file that pinbump makes up

    @property
    def key(self) -> str:
        identity = ascii((self.kind.value, self.source, self.stamp, self.text))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


def data_stamp(path: str) -> tuple[int, ...]:
    """Changes when linked data is written. Empty if it is gone."""
    try:
        if not os.path.isdir(path):  # noqa: PTH112
            status = Path(path).stat()
            return (status.st_size, status.st_mtime_ns)
        digest = hashlib.sha256()
        for name, entry in walk(Path(path), lambda name: not storage.is_link(f"{path}/{name}")):
            status = entry.stat(follow_symlinks=False)
            stamp = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
            digest.update(ascii((name, stamp)).encode())
        return (int(digest.hexdigest()[:12], 16),)
    except OSError:
        return ()


class FolderListing:
    def __init__(self, root: Path, outputs: Collection[Path]) -> None:
        self._root, self._outputs = root, set(outputs)
        self._files: dict[str, Original] = {}
        self._tracked: set[str] = set()  # files, and the folders above them
        self._tracked_only: set[str] = set()  # folders whose other files are left out
        self._followed: dict[str, Path] = {}  # links to folders outside the root
        self.cmake_builds: list[str] = []

    def read(self) -> dict[str, Original]:
        self._add_repository("")
        for name, entry in walk(self._root, self._is_folder):
            with contextlib.suppress(FileNotFoundError):  # it went a moment ago
                self._add(name, entry)
        return self._files

    def _is_folder(self, name: str) -> bool:
        original = self._files.get(name)
        return original is not None and original.kind is Kind.FOLDER and not is_gits(name)

    def _add(self, name: str, entry: os.DirEntry[str]) -> None:
        tracked = name in self._tracked
        parent = name.rpartition("/")[0]
        if entry.name == ".git" or (parent in self._tracked_only and not tracked):
            return
        path = Path(entry.path)
        if entry.name in _CMAKE_STATE and not tracked and self._is_in_cmake_build(name):
            return
        if path in self._outputs and not tracked:
            return
        if storage.is_link(entry.path):
            self._add_link(name, path)
        elif entry.is_dir():
            self._add_folder(name, path)
        elif entry.is_file() and not os.access(path, os.R_OK):
            self._files[name] = Original(Kind.SYMLINK, entry.path)
        elif entry.is_file():
            status = entry.stat()
            stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            self._files[name] = Original(Kind.FILE, entry.path, stamp, tracked)

    def _add_folder(self, name: str, path: Path) -> None:
        left_out = (
            path in self._outputs or is_generated(path) or name.rpartition("/")[0] in self._tracked_only
        )
        if left_out and name not in self._tracked:
            return
        if left_out:
            self._tracked_only.add(name)
        self._files[name] = Original(Kind.FOLDER, tracked=name in self._tracked)
        self._add_repository(f"{name}/")
        if name not in self._tracked and is_cmake_build(path):
            self.cmake_builds.append(name)

    def _is_in_cmake_build(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self.cmake_builds)

    def _add_link(self, name: str, path: Path) -> None:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._root):
            self._files[name] = Original(Kind.SYMLINK, self._within_root(name, path, real), tracked=True)
        elif os.path.isfile(real):
            self._files[name] = Original(Kind.LINKED, str(real), data_stamp(str(real)))
        elif os.path.isdir(real) and not is_generated(real) and not self._leads_back(name, real):  # noqa: PTH112
            # Tests are collected through such a link and write through it, so it is copied like any folder.
            self._followed[name] = real
            self._add_folder(name, path)
        else:
            self._files[name] = Original(Kind.SYMLINK, str(real))

    def _within_root(self, name: str, path: Path, real: Path) -> str:
        """The link's own text where that means the same in a copy, so that git sees no change."""
        text = os.readlink(path)  # noqa: PTH115
        named = os.path.normpath(path.parent / text)
        if not Path(text).is_absolute() and Path(named).is_relative_to(self._root) and not self._above(name):
            return text
        return os.path.relpath(real, path.parent)

    def _above(self, name: str) -> list[Path]:
        return [real for link, real in self._followed.items() if name.startswith(f"{link}/")]

    def _leads_back(self, name: str, real: Path) -> bool:
        here = Path(os.path.realpath((self._root / name).parent))
        return any(folder.is_relative_to(real) for folder in (self._root, here, *self._above(name)))

    def _add_repository(self, prefix: str) -> None:
        """The root may be one, and so may a submodule or any other folder."""
        folder = self._root / prefix
        if not os.path.lexists(folder / ".git"):
            return
        for name in git.listed_files(folder, "--cached"):
            name = prefix + name
            while name and name not in self._tracked:
                self._tracked.add(name)
                name = name.rpartition("/")[0]
        for name, content in git_files(folder).items():
            name = f"{prefix}.git/{name}".removesuffix("/")
            if content is None:
                self._files[name] = Original(Kind.FOLDER, tracked=True)
            elif isinstance(content, str):
                self._files[name] = Original(Kind.FILE, name, (len(content),), True, content)
            else:
                with contextlib.suppress(FileNotFoundError):
                    status = content.stat()
                    stamp = (status.st_size, status.st_mtime_ns, status.st_ino)
                    self._files[name] = Original(Kind.FILE, str(content), stamp, True)

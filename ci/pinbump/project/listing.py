"""Listing what a copy of a folder must hold: files, links, data, and the files of its repositories."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from pinbump.project.git_files import git_files, is_gits
from pinbump.util import git, storage
from pinbump.util.outputs import OUTPUT_NAMES, is_output, is_output_subfolder
from pinbump.util.walk import is_cmake_build, is_generated, walk

LEVELS_ABOVE = 2  # `../data` and `../../data` work from a copy

# These change while pinbump runs, or whenever an editor is open.
INCIDENTAL = re.compile(r"\.(log|sw[op])$|(^|/)(nohup\.out|\.DS_Store|\.coverage|\.idea)(/|$)")

# These name the user's folders, so a build that started from them would write there.
_CMAKE_STATE = ("CMakeCache.txt", "CMakeFiles", "Makefile", "build.ninja")
_NEVER_IN_DATA = frozenset({".git", "pyvenv.cfg", "conda-meta", "CMakeCache.txt"})
# pinbump reads these in the copy itself, where no overlay is mounted.
_CODE = (".py", ".ipynb", ".cpp", ".cu", ".h", ".toml", ".so", ".dylib", ".pyd")


class Kind(str, Enum):
    FOLDER = "folder"
    FILE = "file"
    SYMLINK = "symlink"
    DATA = "data"  # a file or a whole folder that git does not track, and that holds no code


class Original(NamedTuple):
    kind: Kind
    source: str = ""  # a path, or a link's target
    # A file's size and times. A folder's mode. For data, its size, its number of files and a digest.
    stamp: tuple[int, ...] = ()
    tracked: bool = False
    text: str = ""  # of a file that pinbump makes up
    is_outside: bool = False  # data that a link of the user's leads to

    @property
    def key(self) -> str:
        identity = ascii((self.kind.value, self.source, self.stamp, self.text))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


def file_stamp(status: os.stat_result) -> tuple[int, ...]:
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _data_stamp(folder: str) -> tuple[int, ...]:
    """Empty if the folder holds more than data. It may hold millions of files, so little is done for each."""
    size, files, stamps = 0, 0, 0
    pending = [folder]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                name = entry.name
                if name.endswith(_CODE) or name in _NEVER_IN_DATA:
                    return ()
                if name in OUTPUT_NAMES and (
                    is_output(Path(entry.path)) or is_output_subfolder(Path(entry.path))
                ):
                    return ()
                files += 1
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                    continue
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    size += status.st_size
                    if not name.endswith(".log"):
                        # The hash of numbers is the same in every process. A rename changes the ctime.
                        stamps += hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return (size, files, stamps % (1 << 48))


class FolderListing:
    """`read` gives each piece of data as one entry. `as_files` then lists those that are to be copied."""

    def __init__(self, root: Path, out: Path | None, share: Collection[Path]) -> None:
        self._root, self._out = root, out
        self._shared = {path.relative_to(root).as_posix() for path in share if path.is_relative_to(root)}
        self._files: dict[str, Original] = {}
        self._tracked: set[str] = set()  # files, and the folders above them
        self._tracked_only: set[str] = set()  # folders whose other files are left out
        self._followed: dict[str, Path] = {}  # links to folders outside the root
        self._held_outputs: set[str] = set()
        self._takes_data_whole = True
        self.cmake_builds: list[str] = []

    def read(self) -> dict[str, Original]:
        self._add_repository("")
        self._add_contents("")
        self._drop_output_folders()
        return dict(self._files)

    def as_files(self, data: Collection[str]) -> dict[str, Original]:
        """The whole listing, with these pieces of data as ordinary files and folders."""
        self._takes_data_whole = False
        for name in data:
            piece = self._files.pop(name)
            with contextlib.suppress(FileNotFoundError):  # it went a moment ago
                if os.path.isdir(piece.source):  # noqa: PTH112
                    self._add_folder(name, self._root / name)
                    self._add_contents(f"{name}/")
                else:
                    self._add_file(name, piece.source)
        return dict(self._files)

    def _add_contents(self, prefix: str) -> None:
        for name, entry in walk(self._root / prefix, lambda name: self._is_folder(prefix + name)):
            with contextlib.suppress(FileNotFoundError):
                self._add(prefix + name, entry)

    def _is_folder(self, name: str) -> bool:
        original = self._files.get(name)
        return original is not None and original.kind is Kind.FOLDER and not is_gits(name)

    def _add(self, name: str, entry: os.DirEntry[str]) -> None:
        tracked = name in self._tracked
        parent = name.rpartition("/")[0]
        if entry.name == ".git" or (parent in self._tracked_only and not tracked):
            return
        if entry.name in _CMAKE_STATE and not tracked and self._is_in_cmake_build(name):
            return
        path = Path(entry.path)
        if name in self._shared:
            self._files[name] = Original(Kind.SYMLINK, os.path.realpath(path))
        elif not tracked and is_output(path):
            self._held_outputs.add(parent)
        elif storage.is_link(entry.path):
            self._add_link(name, path)
        elif entry.is_dir():
            self._add_folder(name, path)
        elif entry.is_file():
            self._add_file(name, entry.path, tracked)

    def _add_file(self, name: str, source: str, tracked: bool = False) -> None:
        if not os.access(source, os.R_OK):
            return
        stamp = file_stamp(os.stat(source))  # noqa: PTH116
        if tracked or name.endswith(_CODE) or not self._takes_data_whole:
            self._files[name] = Original(Kind.FILE, source, stamp, tracked)
        else:
            self._add_data(name, source, (stamp[0], 1, hash(stamp) % (1 << 48)))

    def _add_data(self, name: str, source: str, stamp: tuple[int, ...]) -> None:
        is_outside = bool(self._above(f"{name}/")) or not source.startswith(f"{self._root}{os.sep}")
        real = os.path.realpath(source) if is_outside else source
        self._files[name] = Original(Kind.DATA, real, stamp, is_outside=is_outside)

    def _add_folder(self, name: str, path: Path) -> None:
        tracked = name in self._tracked
        left_out = is_generated(path) or name.rpartition("/")[0] in self._tracked_only
        if left_out and not tracked:
            return
        if left_out:
            self._tracked_only.add(name)
        if path == self._out:
            self._held_outputs.add(name)
        elif self._may_be_data(name) and (stamp := _data_stamp(str(path))):
            self._add_data(name, str(path), stamp)
            return
        self._files[name] = Original(Kind.FOLDER, stamp=(stat.S_IMODE(path.stat().st_mode),), tracked=tracked)
        self._add_repository(f"{name}/")
        if not tracked and is_cmake_build(path):
            self.cmake_builds.append(name)

    def _may_be_data(self, folder: str) -> bool:
        if not self._takes_data_whole or (folder in self._tracked and folder not in self._followed):
            return False
        holds_shared = any(name.startswith(f"{folder}/") for name in self._shared)
        return not (
            holds_shared or self._is_in_cmake_build(folder) or is_output_subfolder(self._root / folder)
        )

    def _drop_output_folders(self) -> None:
        """One with nothing of the user's goes too: setuptools would take an empty reports/ for a package."""
        has_contents: set[str] = set()
        for name in reversed(list(self._files)):
            parent = name.rpartition("/")[0]
            if name in self._held_outputs and name not in has_contents:
                del self._files[name]
                self._held_outputs.add(parent)
            else:
                has_contents.add(parent)

    def _is_in_cmake_build(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self.cmake_builds)

    def _add_link(self, name: str, path: Path) -> None:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._root) or real in self._root.parents[:LEVELS_ABOVE]:
            self._files[name] = Original(Kind.SYMLINK, self._within_copy(name, path, real), tracked=True)
        elif os.path.isfile(real):
            self._add_file(name, str(real))
        elif os.path.isdir(real) and not self._leads_back(name, real):  # noqa: PTH112
            # Tests are collected through such a link and write through it, so it is copied like any folder.
            if not is_generated(real):
                self._followed[name] = real
                self._add_folder(name, path)
        else:
            self._files[name] = Original(Kind.SYMLINK, self._back_in_copy(name, real))

    def _within_copy(self, name: str, path: Path, real: Path) -> str:
        """The link's own text where that means the same in a copy, so that git sees no change."""
        text = os.readlink(path)  # noqa: PTH115
        named = os.path.normpath(path.parent / text)
        if not Path(text).is_absolute() and Path(named).is_relative_to(self._root) and not self._above(name):
            return text
        return os.path.relpath(real, path.parent)

    def _back_in_copy(self, name: str, real: Path) -> str:
        """A link within a followed folder leads to that folder's copy."""
        for link, folder in self._followed.items():
            if real.is_relative_to(folder):
                copied = self._root / link / real.relative_to(folder)
                return os.path.relpath(copied, (self._root / name).parent)
        return str(real)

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

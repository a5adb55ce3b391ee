"""The user's files as they were when the run began. Every cell's copy is made from these.

They are read once a run, and a spare of each is kept in the cache, so that an edit made during
the run reaches no cell. Nothing here writes to the user's folders.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import filelock

from pinbump.environment.git_files import git_files, is_gits
from pinbump.util import git, storage
from pinbump.util.walk import is_cmake_build, is_generated, walk

# Untracked data beyond these limits is linked, not copied.
LARGE_FILE = 16 << 20
COPIED_IN_ALL = 512 << 20
CROWDED_FOLDER = 10_000
LEVELS_ABOVE = 2  # `../data` and `../../data` work from a copy
_RUNS_REMEMBERED = 4  # whose spares are kept, since those runs may still be going on
_BUILD_OUTPUT = re.compile(r"(^|/)(build/(lib|temp|bdist)[^/]*|[^/]+\.egg-info)(/|$)|\.(o|so|pyd|dylib)$")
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


@dataclass(frozen=True)
class Originals:
    root: Path
    files: dict[str, Original]  # by their paths from the root, each folder before what it holds
    neighbours: list[list[Path]]  # what lies in the folder above the root, and in the one above that
    cmake_builds: list[str]

    @classmethod
    def read(cls, root: Path, outputs: Collection[Path] = ()) -> "Originals":
        """`outputs` are left out, but for what git tracks in them."""
        reader = _Reader(root, outputs)
        files = _link_large_files(_link_crowded_folders(root, reader.read()))
        neighbours = []
        for folder in list(root.parents)[:LEVELS_ABOVE]:
            neighbours.append([Path(entry.path) for _, entry in walk(folder, lambda name: False)])
        return cls(root, files, neighbours, reader.cmake_builds)

    def without_builds(self) -> dict[str, Original]:
        """The user's own build was against their torch, and a compiler would take it for a cell's."""
        builds = tuple(f"{folder}/" for folder in self.cmake_builds)
        files = {}
        for name, original in self.files.items():
            if original.tracked or not (name.startswith(builds) or _BUILD_OUTPUT.search(name)):
                files[name] = original
        return files

    def with_data_of(self, other: "Originals") -> "Originals":
        """A checkout of an earlier commit lacks the files that git ignores, and stands elsewhere."""
        listed = git.listed_files(other.root, "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = {name.removesuffix("/") for name in listed}
        files = dict(self.files)
        for name, original in other.files.items():
            if name in ignored or name.rpartition("/")[0] in ignored:
                ignored.add(name)
                files.setdefault(name, original)
        return Originals(self.root, files, other.neighbours, other.cmake_builds)

    @cached_property
    def spares(self) -> Path:
        return storage.cache_folder() / "originals" / storage.short_hash(str(self.root))

    def keep_spares(self) -> None:
        self.spares.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.spares / ".lock"):
            held = {path.name for path in self.spares.iterdir() if not path.name.startswith(".")}
            wanted = {}
            for name, original in list(self.files.items()):
                if original.kind is Kind.FILE:
                    wanted[original.key] = name
            for key in wanted.keys() - held:
                try:
                    self._keep(self.files[wanted[key]])
                except FileNotFoundError:  # it went a moment ago
                    del self.files[wanted[key]]
            for key in held - self._recently_wanted(list(wanted)):
                storage.remove(self.spares / key)

    def _keep(self, original: Original) -> None:
        partial = self.spares / ".partial"
        storage.remove(partial)
        if original.text:
            partial.write_bytes(os.fsencode(original.text))
        else:
            shutil.copy2(original.source, partial)
        partial.replace(self.spares / original.key)

    def _recently_wanted(self, keys: list[str]) -> set[str]:
        runs = [keys]
        with contextlib.suppress(OSError, ValueError):
            runs += json.loads((self.spares / ".runs.json").read_bytes())[: _RUNS_REMEMBERED - 1]
        storage.write_text(self.spares / ".runs.json", json.dumps(runs))
        return set().union(*runs)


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


class _Reader:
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


def _link_crowded_folders(root: Path, files: dict[str, Original]) -> dict[str, Original]:
    """The deepest untracked folders that hold very many files, and no Python, become one link each."""
    counts: dict[str, int] = {}
    needed: set[str] = set()
    crowded: set[str] = set()
    for name, original in reversed(files.items()):
        parent = name.rpartition("/")[0]
        if original.tracked or name.endswith(".py") or name in needed:
            needed.add(parent)
        elif counts.get(name, 0) > CROWDED_FOLDER:
            crowded.add(name)
            counts[name] = 0
        counts[parent] = counts.get(parent, 0) + counts.get(name, 0) + 1
    kept = {}
    hidden: set[str] = set()
    for name, original in files.items():
        if name.rpartition("/")[0] in hidden:
            if original.kind is Kind.FOLDER:
                hidden.add(name)
        elif name in crowded:
            hidden.add(name)
            kept[name] = Original(Kind.LINKED, str(root / name), data_stamp(str(root / name)))
        else:
            kept[name] = original
    return kept


def _link_large_files(files: dict[str, Original]) -> dict[str, Original]:
    sizes = {}
    for name, original in files.items():
        if original.kind is Kind.FILE and not original.tracked:
            sizes[name] = original.stamp[0]
    for name in too_large(sizes):
        files[name] = Original(Kind.LINKED, files[name].source, files[name].stamp[:2])
    return files


def too_large(sizes: dict[str, int]) -> set[str]:
    """The files not worth copying: the large ones, and the largest of the rest if together they are."""
    names = set()
    total = 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        if sizes[name] > LARGE_FILE or total > COPIED_IN_ALL:
            names.add(name)
    return names

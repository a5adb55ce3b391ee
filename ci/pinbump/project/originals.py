"""The user's files as they were when the run began. Every cell's copy is made from these.

They are read once a run, and a spare of each is kept in the cache, so that an edit made during
the run reaches no cell. Nothing here writes to the user's folders.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import filelock

from pinbump.project.listing import FolderListing, Kind, Original, data_stamp
from pinbump.util import git, storage
from pinbump.util.walk import walk

# Untracked data beyond these limits is linked, not copied.
LARGE_FILE = 16 << 20
COPIED_IN_ALL = 512 << 20
CROWDED_FOLDER = 10_000
LEVELS_ABOVE = 2  # `../data` and `../../data` work from a copy
_RUNS_REMEMBERED = 4  # whose spares are kept, since those runs may still be going on
_BUILD_OUTPUT = re.compile(r"(^|/)(build/(lib|temp|bdist)[^/]*|[^/]+\.egg-info)(/|$)|\.(o|so|pyd|dylib)$")


@dataclass(frozen=True)
class Originals:
    root: Path
    files: dict[str, Original]  # by their paths from the root, each folder before what it holds
    neighbours: list[list[Path]]  # what lies in the folder above the root, and in the one above that
    cmake_builds: list[str]

    @classmethod
    def read(cls, root: Path, outputs: Collection[Path] = ()) -> "Originals":
        """`outputs` are left out, but for what git tracks in them."""
        listing = FolderListing(root, outputs)
        files = _link_large_files(_link_crowded_folders(root, listing.read()))
        neighbours = []
        for folder in list(root.parents)[:LEVELS_ABOVE]:
            neighbours.append([Path(entry.path) for _, entry in walk(folder, lambda name: False)])
        return cls(root, files, neighbours, listing.cmake_builds)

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
        self.spares.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.spares.with_suffix(".lock")):  # `pinbump clean` takes it too
            self.spares.mkdir(exist_ok=True)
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

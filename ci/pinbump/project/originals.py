"""The user's files as they were when the run began. Every cell's copy is made from these.

They are read once a run, and a spare of each is kept in the cache, so that an edit made during
the run reaches no cell. Data that is slow to copy is shown through an overlay mount instead.
Nothing here writes to the user's folders.
"""

import contextlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import filelock

from pinbump.model.settings import Matrix
from pinbump.project.listing import LEVELS_ABOVE, FolderListing, Kind, Original
from pinbump.util import git, overlay, storage
from pinbump.util.errors import InputError
from pinbump.util.text import megabytes
from pinbump.util.walk import walk

# Beside a copy, this lists the data that it shows only through an overlay, for the copies made of it.
DATA_FILE = ".pinbump-data.json"

# Estimated seconds for one copy of the data. They choose how it is protected, never whether.
QUICK_COPY, SLOWEST_COPY = 0.5, 10
_SECONDS_PER_FILE, _SECONDS_PER_BYTE = 1 / 5000, 1 / 250e6

_MOST_SIBLINGS_NAMED = 5
_RUNS_REMEMBERED = 4  # whose spares are kept, since those runs may still be going on
_BUILD_OUTPUT = re.compile(r"(^|/)(build/(lib|temp|bdist)[^/]*|[^/]+\.egg-info)(/|$)|\.(o|so|pyd|dylib)$")


@dataclass(frozen=True)
class CopyRules:
    """What the matrix and the command line say about copying."""

    project: Path = Path()
    share: tuple[Path, ...] = ()
    out: Path | None = None
    plain_copies: bool = False  # `checkout: copy`
    copies: int = 3  # of each file, the spare included
    needs_data: bool = True  # otherwise data that is slow to copy is left out

    @classmethod
    def of(cls, matrix: Matrix, out: Path | None = None) -> "CopyRules":
        project = matrix.project.resolve()
        share = tuple(Path(os.path.normpath(project / path)) for path in matrix.share)
        runs_users_code = bool(matrix.suites or matrix.setup or matrix.sync)
        is_plain = matrix.checkout == "copy"
        return cls(project, share, out and out.resolve(), is_plain, len(matrix.cells) + 1, runs_users_code)


@dataclass(frozen=True)
class Originals:
    root: Path
    files: dict[str, Original]  # by their paths from the root, each folder before what it holds
    neighbours: list[list[Path]]  # what lies in the folder above the root, and in the one above that
    rules: CopyRules
    listing: FolderListing

    @classmethod
    def read(cls, root: Path, rules: CopyRules) -> "Originals":
        """All but the data that is slow to copy is listed file by file."""
        listing = FolderListing(root, rules.out, rules.share)
        data = _data_in(listing.read())
        slow = _slow_to_copy(data, QUICK_COPY)
        borrowed = _borrowed_by(root)
        # A copy has room for one folder underneath it.
        files = listing.as_files([n for n in data if n not in slow or (borrowed and not data[n].is_outside)])
        for name, piece in borrowed.items():
            _add_underneath(files, name, piece)
        neighbours = []
        for folder in list(root.parents)[:LEVELS_ABOVE]:
            neighbours.append([Path(entry.path) for _, entry in walk(folder, lambda name: False)])
        return cls(root, files, neighbours, rules, listing)

    def protected(self) -> "Originals":
        """With only the data left whole that an overlay can protect. Raises InputError if too much is not."""
        data = _data_in(self.files)
        if not self.rules.needs_data:
            return replace(self, files={name: each for name, each in self.files.items() if name not in data})
        borrowed = {
            n for n, each in data.items() if not each.is_outside and each.source != str(self.root / n)
        }
        to_copy = {
            name: piece
            for name, piece in data.items()
            if name not in borrowed
            and (self.rules.plain_copies or not overlay.works_on(folder_to_overlay(name, piece)))
        }
        if not to_copy:
            return self
        self._refuse_if_costly(to_copy)
        files = self.listing.as_files(to_copy)
        return replace(self, files=files | {name: data[name] for name in borrowed})

    def _refuse_if_costly(self, data: dict[str, Original]) -> None:
        cache = storage.private_folder(self.spares.parent)
        clones = storage.can_clone(self.root, cache)
        size = sum(piece.stamp[0] for piece in data.values())
        spared = sum(path.stat().st_size for path in self.spares.glob("*"))  # so a second run is not refused
        room = shutil.disk_usage(cache).free / 2 / self.rules.copies + spared
        if not clones and size > room:
            names = _largest(data, room)
            why = f"{self.rules.copies} copies of it would take too much of the free disk"
        elif not self.rules.plain_copies and (names := _slow_to_copy(data, SLOWEST_COPY, clones=clones)):
            why = "it cannot be put under an overlay mount here, and is slow to copy"
        else:
            return
        siblings = Counter(name.rpartition("/")[0] for name in names)
        crowded = {folder for folder, number in siblings.items() if folder and number > _MOST_SIBLINGS_NAMED}
        shown = sorted(map(self._shown, crowded | {n for n in names if n.rpartition("/")[0] not in crowded}))
        size, files = (sum(data[name].stamp[place] for name in names) for place in (0, 1))
        otherwise = "" if "disk" in why else "\nTo have it copied all the same, write `checkout: copy`."
        raise InputError(
            f"{', '.join(shown)} ({megabytes(size)} in {files:,} files) cannot be protected from what the "
            f"tests write: {why}. Nothing was run. If no test changes it, add this line to matrix.yaml "
            f"(`pinbump init` writes one), and it is used in place:\n\n"
            f"share: [{', '.join(map(_for_yaml, shown))}]\n{otherwise}"
        )

    def _shown(self, name: str) -> str:
        """As `share` names it. The last part may be a link, which is not followed."""
        path = self.root / name
        return Path(os.path.relpath(path, self.rules.project)).as_posix() + "/" * path.is_dir()

    def without_builds(self) -> dict[str, Original]:
        """The user's own build was against their torch, and a compiler would take it for a cell's."""
        builds = tuple(f"{folder}/" for folder in self.listing.cmake_builds)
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
            is_whole = original.kind is Kind.DATA and any(each.startswith(f"{name}/") for each in ignored)
            if name in ignored or name.rpartition("/")[0] in ignored or is_whole:
                ignored.add(name)
                _add_underneath(files, name, original)
        return replace(other, root=self.root, files=files)

    @cached_property
    def spares(self) -> Path:
        return storage.cache_folder() / "originals" / storage.short_hash(str(self.root))

    def keep_spares(self) -> None:
        storage.private_folder(self.spares.parent)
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
            storage.copy_file(original.source, partial)
        partial.replace(self.spares / original.key)

    def _recently_wanted(self, keys: list[str]) -> set[str]:
        runs = [keys]
        with contextlib.suppress(OSError, ValueError):
            runs += json.loads((self.spares / ".runs.json").read_bytes())[: _RUNS_REMEMBERED - 1]
        storage.write_text(self.spares / ".runs.json", json.dumps(runs))
        return set().union(*runs)


def folder_to_overlay(name: str, data: Original) -> Path:
    """The root that the data lies in, or what a link to it leads to."""
    source = Path(data.source)
    if not data.is_outside:
        return source.parents[name.count("/")]
    return source if source.is_dir() else source.parent


def _borrowed_by(root: Path) -> dict[str, Original]:
    """If `root` is one of pinbump's copies, the data that it shows through an overlay."""
    listed = root.parent / DATA_FILE
    if not root.is_relative_to(storage.cache_folder().resolve()) or not listed.is_file():
        return {}
    pieces = json.loads(listed.read_bytes())
    return {name: Original(Kind.DATA, source, tuple(stamp)) for name, (source, stamp) in pieces.items()}


def _add_underneath(files: dict[str, Original], name: str, piece: Original) -> None:
    """Add another folder's data. Where both have a folder of one name, it holds the files of both."""
    if files.setdefault(name, piece).kind is Kind.FOLDER and piece.kind is Kind.DATA and not piece.is_outside:
        for child, entry in walk(Path(piece.source), lambda name: False):
            _add_underneath(files, f"{name}/{child}", piece._replace(source=entry.path))


def _data_in(files: dict[str, Original]) -> dict[str, Original]:
    return {name: original for name, original in files.items() if original.kind is Kind.DATA}


def _slow_to_copy(data: dict[str, Original], seconds: float, *, clones: bool = False) -> set[str]:
    per_byte = 0 if clones else _SECONDS_PER_BYTE
    costs = {
        name: each.stamp[0] * per_byte + each.stamp[1] * _SECONDS_PER_FILE for name, each in data.items()
    }
    return _beyond(costs.items(), seconds)


def _largest(data: dict[str, Original], size: float) -> set[str]:
    return _beyond(((name, each.stamp[0]) for name, each in data.items()), size)


def _beyond(costs: Iterable[tuple[str, float]], budget: float) -> set[str]:
    """Those that the budget does not cover, when it is spent on the cheapest first."""
    names, total = set(), 0.0
    for name, cost in sorted(costs, key=lambda each: (each[1], each[0])):
        total += cost
        if total > budget:
            names.add(name)
    return names


def _for_yaml(path: str) -> str:
    return path if re.fullmatch(r"[A-Za-z_.][\w./-]*[./][\w-]*", path) else json.dumps(path)

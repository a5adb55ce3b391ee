"""One cell's copy of a folder. It is kept between runs, and put back after each job by what changed.

The copy stands two folders deep, among links to the original's neighbours, so that `../data` still
leads somewhere. A manifest says what it must hold: the originals, and what the cell's build added.
Data that is slow to copy is not in it: a process sees that through the copy's `overlays`.
"""

import contextlib
import itertools
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pinbump.model.results import SetupFailed
from pinbump.project.listing import LEVELS_ABOVE, Kind, Original, file_stamp
from pinbump.project.originals import DATA_FILE, Originals, folder_to_overlay
from pinbump.util import storage
from pinbump.util.bytecode import forget_bytecode
from pinbump.util.overlay import Overlay
from pinbump.util.walk import walk


class _Item(NamedTuple):
    """One line of the manifest."""

    kind: str
    source: str = ""  # a file's spare, if it has one, or a link's target
    stamp: str = ""  # as it was last seen in the copy; empty until it has been made
    mtime: int = 0  # that a file gets when it is made; 0 for the present
    built: bool = False


class Copy:
    def __init__(self, original: Path, home: Path) -> None:
        self.original = original
        self._home = home
        self._above = list(original.parents)[:LEVELS_ABOVE]
        self.path = home / original.relative_to(self._above[-1])
        self._prefix = f"{self.path.relative_to(home).as_posix()}/"
        self._manifest = home.with_name(f"{home.name}.json")
        self._spares = home.with_name(f"{home.name}.spares")
        self._mask = home.with_name(f"{home.name}.mask")
        self._data: dict[str, Original] = {}  # by their paths from the copy's root
        self._items: dict[str, _Item] = {}
        self._keys: dict[str, str] = {}  # of the original that each item came from
        self._originals: dict[str, _Item] = {}
        self._wanted: dict[str, Original] = {}
        self.built_for = ""  # the caller's word for what the build in it was made from

    def update(self, originals: Originals, locate: Callable[[Path], Path], *, for_a_build: bool) -> None:
        """Take in the user's edits, and drop what jobs left. What the cell's own build made stays."""
        wanted = dict(self._neighbours(originals, locate))
        files = originals.without_builds() if for_a_build else originals.files
        self._data = {name: original for name, original in files.items() if original.kind is Kind.DATA}
        for name, original in files.items():
            if original.kind is not Kind.DATA:
                wanted[self._prefix + name] = original
            elif original.is_outside:
                wanted[self._prefix + name] = Original(Kind.SYMLINK, original.source)
        if self._underneath:
            listed = json.dumps({name: (each.source, each.stamp) for name, each in self._underneath.items()})
            name = (self.path.parent / DATA_FILE).relative_to(self._home).as_posix()
            wanted[name] = Original(Kind.FILE, text=listed)
        self._load()
        try:
            self._take(wanted, originals.spares)
        except SetupFailed:  # a spare of the build is gone, so it starts afresh
            self._load()
            self._take(wanted, originals.spares)
        self._make_mask()

    @property
    def _underneath(self) -> dict[str, Original]:
        return {name: data for name, data in self._data.items() if not data.is_outside}

    @property
    def overlays(self) -> list[Overlay]:
        """The mounts that a process needs to see the data, and to write to it without changing it."""
        outside = {folder_to_overlay(name, data) for name, data in self._data.items() if data.is_outside}
        roots = {folder_to_overlay(name, data) for name, data in self._underneath.items()}
        views = [Overlay(self.path, (self._mask, root)) for root in roots]
        return [*views, *map(Overlay, sorted(outside))]

    def _make_mask(self) -> None:
        """The layer between the copy and the user's folder. It hides all of that folder but the data."""
        storage.remove(self._mask)
        folders = {
            parent: folder_to_overlay(name, data) / parent
            for name, data in self._underneath.items()
            for parent in Path(name).parents
        }
        shown = {*folders, *map(Path, self._underneath)}
        for folder, real in folders.items():
            (self._mask / folder).mkdir(parents=True, exist_ok=True)
            for name, _ in walk(real, lambda name: False):
                if folder / name not in shown and sys.platform == "linux":
                    os.mknod(self._mask / folder / name, stat.S_IFCHR)  # what an overlay takes for deleted

    def drop_build(self) -> None:
        self._items = {name: item for name, item in self._items.items() if not item.built}
        self.built_for = ""
        self._reset_sources()
        self._save()

    def start_build(self) -> None:
        """Until the build ends there is no manifest, so that what a kill leaves is not trusted."""
        self._reset_sources()
        self._manifest.unlink()

    def _reset_sources(self) -> None:
        """Take back what the last build did to the user's files, such as a patch."""
        data = tuple(f"{self._prefix}{name}/" for name in self._underneath)
        self._items = {name: item for name, item in self._items.items() if not f"{name}/".startswith(data)}
        for name, original in self._originals.items():
            if name not in self._items or self._items[name].built:
                self._items[name] = original
        self._restore()

    def end_build(self, built_for: str) -> None:
        """What the copy holds now is what every job starts from."""
        items: dict[str, _Item] = {}
        for name, entry in walk(self._home, lambda name: name in items and items[name].kind == Kind.FOLDER):
            known, stamp = self._items.get(name), _stamp(entry.path)
            if known and known.stamp == stamp:
                items[name] = known
            elif storage.is_link(entry.path):
                items[name] = _Item(Kind.SYMLINK, str(Path(entry.path).readlink()), stamp, built=True)
            elif entry.is_dir():
                items[name] = _Item(Kind.FOLDER, "", stamp, built=True)
            elif entry.is_file():
                items[name] = _Item(Kind.FILE, "", stamp, entry.stat().st_mtime_ns, built=True)
                forget_bytecode(Path(entry.path))
        self._items, self.built_for = items, built_for
        self._keep_spares()
        self._save()

    def put_back(self) -> None:
        """Undo whatever was done to the copy."""
        if not self._manifest.exists():
            raise SetupFailed("an earlier job left the cell's copy of the project beyond repair. Run again")
        if self._restore():
            self._save()

    def _neighbours(
        self, originals: Originals, locate: Callable[[Path], Path]
    ) -> Iterator[tuple[str, Original]]:
        """The folders above the copy, with links to what lies in those above the original."""
        way = [self.path, *self.path.parents][: len(self._above) + 1]
        for level, (inner, folder) in enumerate(itertools.pairwise(way)):
            yield inner.relative_to(self._home).as_posix(), Original(Kind.FOLDER)
            for path in originals.neighbours[level] if level < len(originals.neighbours) else ():
                # Through a link to .git, git would write to the user's repository.
                if path.name not in (inner.name, ".git", DATA_FILE) and not self._home.is_relative_to(path):
                    name = (folder / path.name).relative_to(self._home).as_posix()
                    yield name, Original(Kind.SYMLINK, str(locate(path)))

    def _take(self, wanted: dict[str, Original], spares: Path) -> None:
        is_new = not self._items
        keys = {name: original.key for name, original in wanted.items()}
        self._wanted = wanted
        self._drop(self._keys.keys() - keys.keys())
        self._originals = {}
        for name, original in wanted.items():
            item = _Item(original.kind, original.source)
            if original.kind is Kind.FOLDER and original.stamp:
                item = _Item(Kind.FOLDER, stamp=str(stat.S_IFDIR | stat.S_IRWXU | original.stamp[0]))
            if original.kind is Kind.FILE:
                mtime = 0 if original.text else original.stamp[1]
                item = _Item(Kind.FILE, f"{spares}{os.sep}{keys[name]}", mtime=mtime)
            self._originals[name] = item
            if self._keys.get(name) != keys[name]:
                # An edit must look newer than what was built before it, even one that restores an old file.
                self._items[name] = item if is_new else item._replace(mtime=0)
        self._keys = keys
        self._restore()
        self._save()

    def _drop(self, names: set[str]) -> None:
        for name in names:
            self._items.pop(name, None)
        # setuptools would go on packing a deleted module from its build folder.
        modules = {name.rpartition("/")[2] for name in names if name.endswith(".py")}
        for name, item in list(self._items.items()):
            if item.built and "/build/lib" in name and name.rpartition("/")[2] in modules:
                del self._items[name]

    def _restore(self) -> bool:
        """Make the copy hold the manifest's items and no more. Says whether any had to be made."""
        whole: set[str] = set()
        for name, entry in walk(self._home, lambda name: name in whole and self._is_folder(name)):
            item, stamp = self._items.get(name), _stamp(entry.path)
            if item and item.kind == Kind.FOLDER and entry.is_dir() and not storage.is_link(entry.path):
                if stamp != item.stamp:
                    self._make(name, item)
                if self._data:
                    _forget_overlay_marks(entry.path)
                whole.add(name)
            elif item and item.stamp == stamp:
                whole.add(name)
            else:
                forget_bytecode(Path(entry.path))
                storage.remove(Path(entry.path))
                if os.path.lexists(entry.path):
                    raise SetupFailed(f"{entry.path} cannot be removed from the cell's copy of the project")
        missing = sorted(self._items.keys() - whole)
        for name in missing:
            parent = name.rpartition("/")[0]
            if parent and not self._is_folder(parent):
                del self._items[name]
            else:
                self._make(name, self._items[name])
        return bool(missing)

    def _is_folder(self, name: str) -> bool:
        return name in self._items and self._items[name].kind == Kind.FOLDER

    def _make(self, name: str, item: _Item) -> None:
        path = self._home / name
        if item.kind == Kind.FOLDER:
            path.mkdir(exist_ok=True)
            if item.stamp:
                path.chmod(stat.S_IMODE(int(item.stamp)))
        elif item.kind == Kind.FILE:
            self._make_file(name, item)
        else:
            try:
                storage.link(path, item.source)
            except OSError:
                if name.startswith(self._prefix):
                    raise
                del self._items[name]  # a neighbour that Windows will not link
                return
        stamp = _stamp(str(path))
        self._items[name] = item._replace(stamp=stamp, mtime=item.mtime or path.lstat().st_mtime_ns)

    def _make_file(self, name: str, item: _Item) -> None:
        path = self._home / name
        try:
            storage.copy_file(item.source, path)
        except FileNotFoundError:
            self._make_without_spare(name, item)
        mtime = item.mtime or time.time_ns()
        os.utime(path, ns=(mtime, mtime))
        forget_bytecode(path)

    def _make_without_spare(self, name: str, item: _Item) -> None:
        """`pinbump clean` may take the spares as a run starts. The user's file does as well, if unchanged."""
        original = None if item.built else self._wanted.get(name)
        if original and original.text:
            (self._home / name).write_bytes(os.fsencode(original.text))
        elif original and os.path.isfile(original.source) and _is_unchanged(original):
            storage.copy_file(original.source, self._home / name)
        else:
            self._manifest.unlink(missing_ok=True)
            shown = os.path.relpath(self._home / name, self.path)
            raise SetupFailed(f"{shown} was changed during the run, and its spare is gone. Run again")

    def _keep_spares(self) -> None:
        self._spares.mkdir(exist_ok=True)
        for name, item in self._items.items():
            if item.built and item.kind == Kind.FILE and not item.source:
                spare = self._spares / Original(Kind.FILE, name, text=item.stamp).key
                spare.unlink(missing_ok=True)
                storage.copy_file(self._home / name, spare)
                self._items[name] = item._replace(source=str(spare))
        used = {item.source for item in self._items.values()}
        for spare in self._spares.iterdir():
            if str(spare) not in used:
                storage.remove(spare)

    def _load(self) -> None:
        try:
            stored = json.loads(self._manifest.read_bytes())
            self._items = {name: _Item(*fields) for name, fields in stored["items"].items()}
            self._keys, self.built_for = dict(stored["keys"]), str(stored["built_for"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self._items, self._keys, self.built_for = {}, {}, ""
        storage.private_folder(self._home.parent)
        self._home.mkdir(exist_ok=True)

    def _save(self) -> None:
        stored = {"items": self._items, "keys": self._keys, "built_for": self.built_for}
        storage.write_verbatim(self._manifest, json.dumps(stored))


def _is_unchanged(original: Original) -> bool:
    return file_stamp(Path(original.source).stat())[:2] == original.stamp[:2]


def _forget_overlay_marks(folder: str) -> None:
    """A folder that was removed and made again under an overlay would hide the data below it for good."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            for name in os.listxattr(folder):
                if ".overlay." in name:
                    os.removexattr(folder, name)


def _stamp(path: str) -> str:
    """No program can set a file's ctime, so this changes with any write."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode) and not storage.is_link(path):
        return str(status.st_mode)
    return f"{status.st_mode} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

"""A cell's packages with their hashes, in the standard pylock.toml format."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from pinbump.util import storage
from pinbump.util.text import without_credentials
from pinbump.wheels.family import Wheel
from pinbump.wheels.http import path_of

LOCK_FILE = "pylock.toml"
LockEntry = dict[str, Any]  # one [[packages]] table


def notes_of(entry: LockEntry) -> dict[str, Any]:
    """pinbump's own table: `held` and `channel` for the torch family, build options for a step."""
    notes: dict[str, Any] = entry.get("tool", {}).get("pinbump", {})
    return notes


def files_of(entry: LockEntry) -> Iterator[dict[str, Any]]:
    yield from entry.get("wheels", [])
    yield from (entry[kind] for kind in ("sdist", "archive", "directory", "vcs") if kind in entry)


def is_prebuilt(entry: LockEntry) -> bool:
    archive = entry.get("archive", {})
    return bool(entry.get("wheels")) or (archive.get("url") or archive.get("path", "")).endswith(".whl")


def held_entry(wheel: Wheel, sha256: str, index: str, project: Path) -> LockEntry:
    notes = {"held": True, "channel": wheel.channel, "companion": wheel.companion}
    entry: LockEntry = {"name": wheel.name, "version": wheel.version}
    hashes = {"sha256": sha256}
    if wheel.channel:
        entry |= {"index": without_credentials(index), "wheels": [{"url": wheel.url, "hashes": hashes}]}
    else:
        entry["archive"] = {"path": relative_path(path_of(wheel.url), project), "hashes": hashes}
    return entry | {"tool": {"pinbump": notes}}


def sha256_of(entry: LockEntry) -> str:
    return str(next(files_of(entry))["hashes"]["sha256"])


def relative_path(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # another drive
        return path.as_posix()


def with_paths(entries: Iterable[LockEntry], convert: Callable[[str], str]) -> list[LockEntry]:
    converted = copy.deepcopy(list(entries))
    for file in (file for entry in converted for file in files_of(entry) if "path" in file):
        file["path"] = convert(file["path"])
    return converted


def render(entries: Iterable[LockEntry], **more: Any) -> str:
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "pinbump", "packages": list(entries), **more})


@dataclass(frozen=True)
class Lock:
    """Paths in it start at the project's folder, so that it holds on any machine."""

    entries: tuple[LockEntry, ...]

    def entry(self, name: str) -> LockEntry:
        return next(entry for entry in self.entries if entry["name"] == name)

    @property
    def held(self) -> list[LockEntry]:
        return [entry for entry in self.entries if notes_of(entry).get("held")]

    @property
    def rest(self) -> list[LockEntry]:
        return [entry for entry in self.entries if not notes_of(entry).get("held")]

    @property
    def versions(self) -> dict[str, str]:
        return {entry["name"]: entry["version"] for entry in self.entries if "version" in entry}

    def digests(self) -> dict[str, str]:
        """For each package, what must be equal for an environment to be reused."""

        def identity(entry: LockEntry) -> str:
            # Where a hash pins the bytes, their address does not matter.
            files = sorted(str(file.get("hashes") or file) for file in files_of(entry))
            return storage.short_hash(f"{entry.get('version')} {files} {sorted(notes_of(entry).items())}")

        return {entry["name"]: identity(entry) for entry in self.entries}

    def write(self, path: Path, project: Path) -> None:
        # The standard has paths start at the lock's folder. Noting the project lets `read` undo that.
        home = relative_path(project, path.parent)
        entries = with_paths(
            self.entries, lambda inner: inner if Path(inner).is_absolute() else f"{home}/{inner}"
        )
        tool = {"pinbump": {"format": storage.FORMAT, "project": home}}
        storage.write_text(path, render(sorted(entries, key=lambda entry: entry["name"]), tool=tool))

    @classmethod
    def read(cls, path: Path) -> "Lock":
        try:
            document = tomli.loads(path.read_text("utf-8"))
            notes = notes_of(document)
            if notes["format"] > storage.FORMAT:
                raise storage.NewerFormat(f"{path} is in format {notes['format']}. Upgrade pinbump")
            lock = cls(
                tuple(with_paths(document["packages"], lambda p: p.removeprefix(f"{notes['project']}/")))
            )
            for entry in (lock.entry("torch"), *lock.held):
                sha256_of(entry), entry["version"], notes_of(entry)["channel"]
            return lock
        except OSError as error:
            raise storage.UnreadableFile(f"{path} cannot be read: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError, StopIteration) as error:
            raise storage.UnreadableFile(
                f"{path} is not a whole lock written by pinbump ({error!r})"
            ) from error

"""Keeping a process from changing a folder.

An overlay mount takes the process's writes, but only Linux has them: incell/pinbump_mount.py starts it.
Where there is none, incell/pinbump_fence.py has Linux refuse the writes. incell/pinbump_guard.py makes
each Python refuse them too, on any system, and say which path it was.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

from pinbump.util import storage, surroundings
from pinbump.util.notes import notes_in
from pinbump.util.surroundings import NONE, OutsideFolders
from pinbump.util.walk import walk

_MOUNTS, _GUARD = "PINBUMP_MOUNTS", "PINBUMP_GUARD"
_IN_CELL = Path(__file__).parent.parent / "incell"
_IS_HIDDEN = re.compile(r"(^|/)(\.|__pycache__)")


@dataclass(frozen=True)
class Overlay:
    """By default, a folder as it is, with whatever a process writes to it thrown away afterwards."""

    at: Path
    under: tuple[Path, ...] = ()  # with these, `at` takes the writes, and also shows what they hold


@dataclass(frozen=True)
class Mounts:
    variables: dict[str, str]
    written: dict[Path, Path]  # for each overlaid folder, the one that took the writes
    notes: Path | None = None  # of the guard
    guarded: Sequence[Path] = ()
    around: OutsideFolders = NONE

    def dropped(self) -> str:
        """What was written outside the project, and will not stay. Hidden folders are programs' own."""
        files = (
            folder / name
            for folder in self.around.covered
            for name, entry in walk(self.written[folder], lambda name: not _IS_HIDDEN.search(name))
            if not entry.is_dir(follow_symlinks=False) and not _IS_HIDDEN.search(f"{folder}/{name}")
        )
        first = next(files, None)
        advice = "To keep them, name an existing folder under `share` in matrix.yaml"
        return f"Changes outside the project were undone, such as that to {first}. {advice}" if first else ""

    def refusal(self) -> str:
        """What a Python was kept from doing, if anything."""
        path = next(notes_in(self.notes), "") if self.notes else ""
        if path and not os.path.lexists(path) and not any(map(Path(path).is_relative_to, self.guarded)):
            return (
                f"a process could not create {path}, since that folder also holds what pinbump protects. "
                "Create it before the run, or write `checkout: copy`"
            )
        return path and (
            f"a process was kept from changing {path}, which is yours and not the copy's. "
            "Have it write inside the project by a relative path, or name that path under `share`"
        )


@contextlib.contextmanager
def mounted(
    overlays: Sequence[Overlay],
    in_place: Sequence[Path] = (),
    kept: Sequence[Path] = (),
    around: OutsideFolders = NONE,
    *,
    may_mount: bool = True,
    may_fence: bool = True,
) -> Iterator[Mounts]:
    """The processes of one block see each other's writes.

    The `kept` folders get an overlay if they can, and else the fence and the guard.
    `in_place` paths stay the real ones.
    """
    covered = [folder for folder in kept if may_mount and works_on(folder)]
    guarded = [folder for folder in kept if folder not in covered and folder.is_dir()]
    fenced = guarded if guarded and may_mount and may_fence and can_fence() else []
    overlays = [*overlays, *map(Overlay, covered)]
    taken = {each.at for each in overlays}
    around = replace(around, covered=tuple(folder for folder in around.covered if folder not in taken))
    overlays += map(Overlay, around.covered)
    if not overlays and not guarded and not around.watched:
        yield Mounts({}, {})
        return
    name, (cache_folder, temporary) = uuid.uuid4().hex[:12], _pinbumps_own()
    scratch = storage.private_folder(cache_folder / "mounts") / name
    elsewhere = temporary / f"pinbump-{name}"  # an overlay's writes cannot go inside what it covers
    try:
        (notes := scratch / "notes").mkdir(parents=True)
        variables, written, told = {}, {}, []
        for number, each in enumerate(overlays):
            base = storage.private_folder(elsewhere) if scratch.is_relative_to(each.at) else scratch
            written[each.at] = upper = each.at if each.under else base / str(number)
            upper.mkdir(parents=True, exist_ok=True)
            told.append({"at": each.at, "upper": upper, "lower": each.under or [each.at], "scratch": base})
        real = [path.resolve() for path in in_place if path.exists()]
        allowed = [*real, *_pinbumps_own()]
        if overlays or fenced:
            hidden = [path for path in allowed if any(path.is_relative_to(each.at) for each in overlays)]
            plan = {"overlays": told, "in_place": hidden, "fenced": fenced, "allowed": allowed}
            variables[_MOUNTS] = json.dumps(plan, default=str)
        if guarded or around.watched:
            closed = {above for each in fenced for above in each.parents}
            signed = {"+": allowed, "-": guarded, "~": around.watched, "=": closed}
            rules = [f"{sign}{path}" for sign, paths in signed.items() for path in paths]
            variables[_GUARD] = "\n".join([str(notes), str(psutil.Process().create_time()), *rules])
        yield Mounts(variables, written, notes, guarded, around)
    finally:
        storage.remove(scratch)
        storage.remove(elsewhere)


def users_surroundings(*, may_mount: bool) -> OutsideFolders:
    folders = tuple(surroundings.top_folders())
    return _divided(folders, _pinbumps_own()) if may_mount else OutsideFolders(watched=folders)


@cache
def _divided(folders: tuple[Path, ...], own: tuple[Path, ...]) -> OutsideFolders:
    hopeful = surroundings.divided(folders, own, lambda folder: True)
    if not hopeful.covered or _can_cover(*hopeful.covered):
        return hopeful
    return surroundings.divided(folders, own, _can_cover)


def under_mounts(command: Sequence[str | Path], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that start this command under the protection that `env` asks for."""
    variables = dict(env)
    if _GUARD in variables:
        paths = [str(_IN_CELL / "elsewhere"), variables.get("PYTHONPATH")]
        variables |= {"PINBUMP_START": str(_IN_CELL), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    plan = variables.pop(_MOUNTS, "")
    launcher = [sys.executable, "-I", "-S", str(_IN_CELL / "pinbump_mount.py"), plan] if plan else []
    return [*launcher, *map(str, command)], variables


def works_on(folder: Path) -> bool:
    """Containers, older kernels and some security policies forbid it, so the answer comes from trying."""
    return sys.platform == "linux" and folder.is_dir() and _try_on(folder, _pinbumps_own())


def _pinbumps_own() -> tuple[Path, Path]:
    """Where a cell's processes write their results."""
    return storage.cache_folder().resolve(), Path(tempfile.gettempdir()).resolve()


@cache
def _try_on(folder: Path, own: tuple[Path, ...]) -> bool:
    # An overlay would hide these, and the mounts below it.
    if any(path.is_relative_to(folder) for path in own):
        return False
    if any(folder in Path(each.mountpoint).parents for each in psutil.disk_partitions(all=True)):
        return False
    return _can_cover(folder)


def _can_cover(*folders: Path) -> bool:
    with mounted(list(map(Overlay, folders))) as mounts:
        return _starts(mounts.variables)


@cache
def can_fence() -> bool:
    plan = {"overlays": [], "fenced": [str(_IN_CELL)], "allowed": []}
    return sys.platform == "linux" and _starts({_MOUNTS: json.dumps(plan)})


def _starts(variables: Mapping[str, str]) -> bool:
    command, _ = under_mounts([], variables)
    return subprocess.run(command, cwd="/", capture_output=True, check=False).returncode == 0

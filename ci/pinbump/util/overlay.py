"""Keeping a process from changing a folder.

An overlay mount takes the process's writes, but only Linux has them: incell/pinbump_mount.py starts it.
Where there is none, incell/pinbump_fence.py has Linux refuse the writes. incell/pinbump_guard.py makes
each Python refuse them too, on any system, and say which path it was.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from pinbump.util import storage
from pinbump.util.notes import notes_in

_MOUNTS, _GUARD = "PINBUMP_MOUNTS", "PINBUMP_GUARD"
_IN_CELL = Path(__file__).parent.parent / "incell"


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

    def refusal(self) -> str:
        """What a Python was kept from doing, if anything."""
        path = next(notes_in(self.notes), "") if self.notes else ""
        if path and not any(map(Path(path).is_relative_to, self.guarded)):
            return (
                f"a process could not create {path}, since that folder also holds what pinbump protects. "
                "Create it before the run, or write `checkout: copy`"
            )
        return path and (
            f"a process was kept from changing {path}, which is yours and not the copy's. "
            "Have it use a relative path, or name that path under `share`"
        )


@contextlib.contextmanager
def mounted(
    overlays: Sequence[Overlay],
    in_place: Sequence[Path] = (),
    kept: Sequence[Path] = (),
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
    if not overlays and not guarded:
        yield Mounts({}, {})
        return
    scratch = storage.private_folder(storage.cache_folder() / "mounts") / uuid.uuid4().hex[:12]
    try:
        (notes := scratch / "notes").mkdir(parents=True)
        variables, written, told = {}, {}, []
        for number, each in enumerate(overlays):
            written[each.at] = upper = each.at if each.under else scratch / str(number)
            upper.mkdir(parents=True, exist_ok=True)
            told.append({"at": each.at, "upper": upper, "lower": each.under or [each.at]})
        real = [path.resolve() for path in in_place if path.exists()]
        allowed = [*real, *_pinbumps_own()]
        if overlays or fenced:
            plan = {"overlays": told, "in_place": real, "fenced": fenced, "allowed": allowed}
            variables[_MOUNTS] = json.dumps({"scratch": scratch, **plan}, default=str)
        if guarded:
            signed = {"+": allowed, "-": guarded, "=": {above for each in fenced for above in each.parents}}
            rules = [f"{sign}{path}" for sign, paths in signed.items() for path in paths]
            variables[_GUARD] = "\n".join([str(notes), *rules])
        yield Mounts(variables, written, notes, guarded)
    finally:
        storage.remove(scratch)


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
    with mounted([Overlay(folder)]) as mounts:
        return _starts(mounts.variables)


@cache
def can_fence() -> bool:
    plan = {"overlays": [], "fenced": [str(_IN_CELL)], "allowed": []}
    return sys.platform == "linux" and _starts({_MOUNTS: json.dumps(plan)})


def _starts(variables: Mapping[str, str]) -> bool:
    command, _ = under_mounts([], variables)
    return subprocess.run(command, cwd="/", capture_output=True, check=False).returncode == 0

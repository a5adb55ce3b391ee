"""Overlay mounts, which let a process write to a folder without changing it. Only Linux has them.

A process whose variables come from `mounted` is started through incell/pinbump_mount.py.
"""

import contextlib
import json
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

MOUNTS_VARIABLE = "PINBUMP_MOUNTS"
_LAUNCHER = Path(__file__).parent.parent / "incell" / "pinbump_mount.py"


@dataclass(frozen=True)
class Overlay:
    """By default, a folder as it is, with whatever a process writes to it thrown away afterwards."""

    at: Path
    under: tuple[Path, ...] = ()  # with these, `at` takes the writes, and also shows what they hold
    is_needed: bool = True  # otherwise the process runs without it, if it cannot be mounted


@dataclass(frozen=True)
class Mounts:
    variables: dict[str, str]
    written: dict[Path, Path]  # for each overlaid folder, the one that took the writes


@contextlib.contextmanager
def mounted(overlays: Sequence[Overlay], in_place: Sequence[Path] = ()) -> Iterator[Mounts]:
    """The processes of one block see each other's writes. `in_place` names paths that stay the real ones."""
    overlays = [each for each in overlays if each.is_needed or _may_cover(each.at)]
    if not overlays:
        yield Mounts({}, {})
        return
    scratch = storage.private_folder(storage.cache_folder() / "mounts") / uuid.uuid4().hex[:12]
    try:
        written, told = {}, []
        for number, each in enumerate(overlays):
            written[each.at] = upper = each.at if each.under else scratch / str(number)
            upper.mkdir(parents=True, exist_ok=True)
            lower = each.under or [each.at]
            told.append({"at": each.at, "upper": upper, "lower": lower, "is_needed": each.is_needed})
        scratch.mkdir(exist_ok=True)
        plan = {
            "scratch": scratch,
            "overlays": told,
            "in_place": [path.resolve() for path in in_place if path.exists()],
        }
        yield Mounts({MOUNTS_VARIABLE: json.dumps(plan, default=str)}, written)
    finally:
        storage.remove(scratch)


def under_mounts(command: Sequence[str | Path], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that start this command under the mounts that `env` asks for."""
    variables = dict(env)
    plan = variables.pop(MOUNTS_VARIABLE, "")
    launcher = [sys.executable, "-I", "-S", str(_LAUNCHER), plan] if plan else []
    return [*launcher, *map(str, command)], variables


def works_on(folder: Path) -> bool:
    """Containers, older kernels and some security policies forbid it, so the answer comes from trying."""
    return _may_cover(folder) and _try_on(folder, storage.cache_folder())


def _may_cover(folder: Path) -> bool:
    """An overlay would hide the mounts below it, and the results that a cell writes for pinbump."""
    if sys.platform != "linux" or not folder.is_dir():
        return False
    needed = [storage.cache_folder().resolve(), Path(tempfile.gettempdir()).resolve()]
    if any(path.is_relative_to(folder) for path in needed):
        return False
    return not any(folder in Path(each.mountpoint).parents for each in psutil.disk_partitions(all=True))


@cache
def _try_on(folder: Path, cache_folder: Path) -> bool:
    with mounted([Overlay(folder)]) as mounts:
        command, _ = under_mounts([], mounts.variables)
        return subprocess.run(command, cwd="/", capture_output=True, check=False).returncode == 0

"""Packages that go with one torch, although the matrix does not list them under `companions`."""

import mmap
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.environment.audit import metadata_folders
from pinbump.environment.failure import SetupFailed
from pinbump.environment.lock import Lock
from pinbump.environment.project_lock import LockedPackage, comes_with_torch
from pinbump.environment.sources import BOUND_TO_TORCH, Sources
from pinbump.matrix.axes import as_installed_by
from pinbump.model.cells import Companion
from pinbump.model.specs import CellSpec
from pinbump.wheels.family import Family, Lacking, Wheel
from pinbump.wheels.index_reader import IndexReader, parse_requirements
from pinbump.wheels.targets import WheelTarget

# PyTorch's own. Some declare no torch, and load their libraries by hand.
_KNOWN = (*BOUND_TO_TORCH, "torchcodec", "torchao", "torchtext")
_LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_TORCH_LIBRARIES = (b"libc10.", b"libtorch", b"c10.dll")


def locked_family(
    reader: IndexReader,
    spec: CellSpec,
    wheels: Sequence[Wheel],
    locked: Mapping[str, LockedPackage],
    baseline: Mapping[str, str],
) -> Sequence[Wheel]:
    """The family with the companions of the project's lock, at their locked versions where those fit."""
    pin = spec.cell.pin
    names = [wheel.name for wheel in wheels if wheel.companion]
    names += [
        name for name in locked if _is_companion(locked[name], locked.get("torch"), Sources(reader.access))
    ]
    names += [name for name in BOUND_TO_TORCH if as_installed_by(pin, Companion(name)) != Companion(name)]
    companions = {name: as_installed_by(pin, Companion(name)) for name in names}
    companions |= {companion.name: companion for companion in pin.companions}
    chosen = {wheel.name: wheel.version for wheel in wheels}
    kept = {name: str(locked[name].version) for name in companions if name in locked and locked[name].version}
    if not kept and companions.keys() <= chosen.keys():
        return wheels
    pin = replace(pin, companions=tuple(companions.values()))
    family = Family(reader, spec.project, pin, WheelTarget.of(spec.cell))
    try:
        return family.wheels(Version(Version(wheels[0].version).public), {**baseline, **chosen, **kept})
    except Lacking as lacking:
        raise SetupFailed(str(lacking)) from None


def _is_companion(package: LockedPackage, torch: LockedPackage | None, sources: Sources) -> bool:
    if package.name == "torch" or package.line or comes_with_torch(package.name):
        return False
    build = package.version.local if package.version else None
    if build and torch and torch.version and build == torch.version.local:
        return not package.index or sources.is_torchs(package.index)
    return package.name in BOUND_TO_TORCH and not package.index


def built_against_torch(venv: Path, lock: Lock) -> list[str]:
    """The installed packages that a new torch can stop from loading, whatever they declare."""
    names = [entry.name for entry in lock.rest if not entry.directory and not comes_with_torch(entry.name)]
    found = []
    for folder in metadata_folders(venv, names):
        name = canonicalize_name(folder.name.partition("-")[0])
        if name in _KNOWN or _has_torch_extension(metadata.PathDistribution(folder)):
            found.append(str(name))
    return found


def _has_torch_extension(distribution: metadata.Distribution) -> bool:
    is_pure = not re.search(r"(?m)^Tag: .*(?<!-any)$", distribution.read_text("WHEEL") or "")
    records = (line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines())
    libraries = [Path(str(distribution.locate_file(name))) for name in records if _LIBRARY.search(name)]
    if is_pure and not libraries:
        return False
    for requirement in parse_requirements(distribution.requires or ()):
        if canonicalize_name(requirement.name) == "torch" and "extra" not in str(requirement.marker):
            return True
    return any(map(_links_to_torch, libraries))


def _links_to_torch(library: Path) -> bool:
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(name) >= 0 for name in _TORCH_LIBRARIES)
    except (OSError, ValueError):  # it is gone, or empty
        return False

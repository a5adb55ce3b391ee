"""Packages that go with one torch, although the matrix does not list them under `companions`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from pinbump.formats.locks.base import LockedPackage
from pinbump.locks.sources import Sources
from pinbump.matrix.axes import as_installed_by
from pinbump.model.cells import Companion
from pinbump.model.companions import BOUND_TO_TORCH, comes_with_torch
from pinbump.model.results import SetupFailed
from pinbump.model.specs import CellSpec
from pinbump.wheels.family import Family, Lacking, Wheel
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget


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

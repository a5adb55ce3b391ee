"""What a report must say of a cell's packages: where they are not the project's, or not the baseline's."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from pinbump.formats import declared
from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.formats.locks import locks_in
from pinbump.formats.locks.base import ProjectLock
from pinbump.formats.setuptools import Setup
from pinbump.locks.lock import Lock
from pinbump.locks.wanted import Wanted
from pinbump.model.companions import comes_with_torch
from pinbump.model.specs import CellSpec
from pinbump.util.pyproject import read_pyproject

_MOST_NAMED = 5


def notes_on(spec: CellSpec, wanted: Wanted, lock: Lock, baseline: Mapping[str, str]) -> Iterator[str]:
    yield from _unused(spec)
    yield from _shadowed_checkout(spec, lock)
    for own in wanted.locks:
        if reasons := [*own.stale, *_unmet(own, wanted)]:
            yield f"{own.file} is stale: {'; '.join(reasons)}. Its versions were kept where they fit"
        if spec.cell.role == "baseline" and (moves := _off_the_lock(own, lock)):
            yield f"{spec.cell.id} differs from {own.file}: {', '.join(moves)}"
    if spec.cell.pin.install:
        steps = ", ".join(spec.cell.pin.install)
        yield f"More than torch differed: {spec.cell.id} has its own `install` ({steps})"
    if wanted.moved:
        pins = ", ".join(f"{name} {baseline[name]}" for name in wanted.moved)
        yield f"These must move with Python, as they have no wheel for {spec.cell.python}: {pins}"
    yield from _moves(spec, wanted, lock, baseline)


def _unused(spec: CellSpec) -> Iterator[str]:
    if spec.locked.file or spec.locked.declined:
        return
    for name in (each.name for each in locks_in(spec.project)):
        yield (
            f"{name} is not used, so packages may differ from the project's own. "
            f"Add `locked: {name}` to the matrix, or `locked: false`"
        )


def _shadowed_checkout(spec: CellSpec, lock: Lock) -> Iterator[str]:
    if spec.setup:  # its steps may well install the checkout over the wheel
        return
    name = project_name(spec.project)
    for package in lock.entries:
        if package.name == name and not package.directory:
            yield (
                f"Warning: this checkout is {name}, but a prebuilt {name} {package.version} is installed. "
                "Tests that import it will not see edits to the checkout. Install the checkout: `-e .`"
            )


def project_name(folder: Path) -> str:
    if name := declared.name_in(read_pyproject(folder, ignore_errors=True)):
        return name
    return requirement_name(Setup(folder).name)


def _unmet(own: ProjectLock, wanted: Wanted) -> Iterator[str]:
    """What the project declares today, and its lock does not meet."""
    exempt = {
        *map(requirement_name, wanted.overrides),
        *wanted.sources.names_under("override-dependencies"),
        *wanted.sources.names_under("exclude-dependencies"),
        project_name(wanted.checkout.project),
    }
    for line in dict.fromkeys(wanted.declared.get(own.file, ())):
        requirement, name = as_requirement(line), requirement_name(line)
        if not requirement or name in exempt or not wanted.target.needs(requirement):
            continue
        package = own.packages.get(name)
        if not package and name not in wanted.sources.local:
            yield f"it lacks {name}"
        elif (
            package
            and package.version
            and not requirement.specifier.contains(package.version, prereleases=True)
        ):
            yield f"it has {name} {package.version}, and the project requires {requirement.specifier}"


def _off_the_lock(own: ProjectLock, lock: Lock) -> list[str]:
    moves = []
    for name, version in sorted(lock.versions.items()):
        package = own.packages.get(name)
        if (
            package
            and package.version
            and Version(package.version.public) != Version(version.partition("+")[0])
        ):
            moves.append(f"{name} {package.version} → {version}")
    return moves


def _moves(spec: CellSpec, wanted: Wanted, lock: Lock, baseline: Mapping[str, str]) -> Iterator[str]:
    now = lock.versions
    names = [name for name in sorted({*baseline, *now} - {"torch"}) if baseline.get(name) != now.get(name)]
    family = [package.name for package in lock.held]
    # Where nothing is locked, it is no news that torch's own packages come and go with it.
    is_news = any(
        name in baseline and name in now and name not in family and not comes_with_torch(name)
        for name in names
    )
    if not baseline or not names or not (is_news or wanted.locks or spec.cell.pin.install):
        return
    # A new major version of CUDA renames a score of them.
    for_gpus = [name for name in names if comes_with_torch(name) and "triton" not in name]
    counted = for_gpus if len(for_gpus) > _MOST_NAMED else []
    moves = []
    for name in (name for name in names if name not in counted):
        if name not in now:
            moves.append(f"{name} {baseline[name]} removed")
        elif name not in baseline:
            moves.append(f"{name} {now[name]} added")
        else:
            moves.append(f"{name} {baseline[name]} → {now[name]}")
    moves += [f"{len(counted)} packages of torch's GPU runtime"] if counted else []
    yield f"Moved with torch in {spec.cell.id}: {', '.join(moves)}"

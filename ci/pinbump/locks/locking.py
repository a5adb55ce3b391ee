"""Resolving everything around a cell's torch family into a lock.

The family is excluded from uv's resolution, and its own requirements are fed in instead. So no
package can move torch, and PyPI's wheel of the same version is never fetched.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.formats.locks.base import DAMAGE, LockedPackage, Reading
from pinbump.locks import lock as locks
from pinbump.locks.companions import locked_family
from pinbump.locks.compiled import exact_pin
from pinbump.locks.compiling import Compiler, ResolverInput
from pinbump.locks.lock import Lock, LockNotes
from pinbump.locks.notes import notes_on
from pinbump.locks.resolver import Resolver
from pinbump.locks.uv import Uv
from pinbump.locks.wanted import Wanted, then
from pinbump.matrix.locked import chosen_part, format_in
from pinbump.model.companions import is_of_torchs_build
from pinbump.model.results import SetupFailed
from pinbump.model.specs import CellSpec
from pinbump.project.checkout import Checkout
from pinbump.util.errors import InputError
from pinbump.util.text import one_line, without_credentials
from pinbump.util.walk import relative_path
from pinbump.wheels.family import Wheel
from pinbump.wheels.http import path_of
from pinbump.wheels.index_reader import in_parallel
from pinbump.wheels.pages import Page, is_wheel_url, link_to
from pinbump.wheels.targets import WheelTarget, best_of, fits, is_built_only_for_others

_BUILD_TOOLS = (
    "setuptools",
    "wheel",
    "packaging",
    "ninja",
    "cmake",
    "cython",
    "numpy",
    "psutil",
    "hatchling",
)
_ALONE_UNISOLATED = ("--no-deps", "--no-build-isolation")


@dataclass
class Locker:
    uv: Uv
    spec: CellSpec
    target: WheelTarget
    checkout: Checkout
    scratch: Path
    python_options: Sequence[str]
    preferred: Mapping[str, str]  # the baseline's versions
    # Installs a partial lock and returns that interpreter, for a step with no build isolation.
    stage: Callable[[Lock], Path]

    def lock(self, wheels: Sequence[Wheel]) -> Lock:
        uv = replace(self.uv, sources=self.uv.sources.copy())
        wanted = Wanted(self.checkout, self.target, uv.sources, self._pinned_by(wheels))
        try:
            locked = self._take_project_lock(wanted, wheels[0])
            steps = [wanted.take_step(step) for step in self.spec.install]
        except ValueError as error:  # from a pyproject.toml
            raise SetupFailed(str(error)) from error
        if self.spec.cell.baseline_python:
            wanted.move(self._stranded())
        wheels = locked_family(self.uv.reader, self.spec, wheels, wanted.locked, self.preferred)
        self.checkout.loosen_build_pins(self.spec.install, [wheel.name for wheel in wheels])
        held = [self._held_entry(wheel) for wheel in wheels]
        family_needs = list(self._family_needs(wheels))
        needs = [*self.spec.needs, *family_needs]
        names = [wheel.name for wheel in wheels]
        compiler = Compiler(
            uv, self.target, self.scratch, self.python_options, names, needs, self.checkout.locate
        )
        resolver = Resolver(compiler, wanted, held, {**self.preferred, **self.spec.versions}, family_needs)
        lock = self._resolve_steps(resolver, needs, locked, steps)
        notes = notes_on(self.spec, wanted, lock, self.preferred)
        return replace(lock, remarks=tuple(notes))

    def _take_project_lock(self, wanted: Wanted, torch: Wheel) -> ResolverInput:
        file = self.spec.locked.file
        if not file:
            return ResolverInput()
        part = chosen_part(self.spec.locked, self.spec.project)
        part = replace(part, pyproject=self.checkout.locate(part.pyproject))
        path, run_uv = self.checkout.locate(file), partial(self.uv.run, f"reading {file}")
        target, kind = self.target, format_in(self.spec.locked)
        try:
            reading = Reading(
                path, kind.load(path), part, target.environment, target.accelerator, run_uv, self.scratch
            )
            lock = kind.read(reading)
        except (InputError, *DAMAGE) as error:
            raise SetupFailed(f"{file} is damaged: {one_line(repr(error))}") from error
        packages = in_parallel(self._with_source, lock.packages.values())
        lock = replace(lock, file=file, packages={package.name: package for package in packages})
        if wanted.sources.contradicts(lock, torch):
            raise SetupFailed(
                f"hash mismatch: torch {torch.version} has sha256 {torch.sha256}, which {file} does not "
                "list. The file or the lock has been altered"
            )
        return wanted.take_lock(lock, part)

    def _stranded(self) -> dict[str, Version]:
        """The baseline's packages that have no wheel for this cell's Python, each with the next that has."""

        def successor(name: str) -> Version | None:
            page, version = self.uv.reader.page("pypi", "", name), Version(self.preferred[name])
            if not is_built_only_for_others(page, version, self.target):
                return None
            later = [link for link in page.links if link.version > version and not link.version.is_prerelease]
            return min(
                (link.version for link in later if fits(link, self.target) and not link.yanked), default=None
            )

        names = [name for name in self.preferred if not is_of_torchs_build(name)]
        return {
            name: found for name, found in zip(names, in_parallel(successor, names), strict=True) if found
        }

    def _with_source(self, package: LockedPackage) -> LockedPackage:
        """pip and `uv pip compile` name no index. Only the hashes show whether a package is PyPI's."""
        if not package.addresses:
            return package
        local = package.version.local if package.version else None
        listed = self.uv.reader.page("pypi", "", package.name) if package.name != "torch" else Page("")
        if any(
            link.sha256 in package.files or link.url in package.addresses
            for link in (*listed.links, *listed.sdists)
        ):
            return package
        if is_of_torchs_build(package.name) or local == self.target.accelerator:
            return LockedPackage(package.name, package.version)  # the cell's channel supplies these
        links = [link_to(address, "", {}) for address in package.addresses if address.endswith(".whl")]
        fitting = [link for link in links if link and fits(link, self.target)]
        address = best_of(fitting, self.target).url if fitting else package.addresses[-1]
        return replace(package, line=f"{package.name} @ {address}")

    def _resolve_steps(
        self, resolver: Resolver, needs: list[str], own: ResolverInput, steps: list[ResolverInput]
    ) -> Lock:
        alone: dict[str, Package] = {}  # installed with --no-deps
        notes: dict[str, LockNotes] = {}
        waiting = self.uv.sources.names_under(
            "no-build-isolation-package"
        )  # by [tool.uv], these are built after all else

        def everything() -> Lock:
            options = [f"--no-build-isolation-package={n}" for n, note in notes.items() if not note.isolated]
            request = replace(own, lines=[*needs, *own.lines])
            excluded = [*alone, *(name for name in waiting if name not in notes)]
            packages = list(resolver.held)
            for package in [*resolver.resolve(request, options, excluded), *alone.values()]:
                if package.name in notes:
                    package = locks.with_notes(package, notes[package.name])
                packages.append(package)
            return Lock(tuple(packages))

        def stage() -> None:
            resolver.compiler.python_options = ["--python", str(self.stage(everything()))]

        for number, (step, added) in enumerate(zip(self.spec.install, steps, strict=True)):
            if step.no_deps or step.config_settings or not step.isolated:
                if not step.isolated:
                    stage()
                entries = resolver.resolve(added, ["--no-deps"] if step.isolated else _ALONE_UNISOLATED)
                note = LockNotes(step=number, isolated=step.isolated, config_settings=step.config_settings)
                notes |= {entry.name: note for entry in entries}
                if step.no_deps:
                    alone |= {entry.name: entry for entry in entries}
                    continue
                added = replace(added, lines=[self._named(line, entries) for line in added.lines])
            own = then(own, added)
        if self.uv.sources.settings.get("no-build-isolation"):
            # Whatever is built for its metadata finds only what is installed by then.
            tools = [line for line in resolver.wanted.named if requirement_name(line) in _BUILD_TOOLS]
            whole, own = own, ResolverInput(tools)
            stage()
            own = whole
        if last := [name for name in waiting if name not in notes]:
            stage()
            notes |= dict.fromkeys(last, LockNotes(step=len(steps), isolated=False))
        return everything()

    def _pinned_by(self, wheels: Sequence[Wheel]) -> list[str]:
        needs = filter(None, map(as_requirement, self._family_needs(wheels[:1])))
        return [requirement_name(each.name) for each in needs if exact_pin(each)]

    def _held_entry(self, wheel: Wheel) -> Package:
        reader = self.uv.reader
        index = reader.access.index_url(wheel.channel, self.target.accelerator) if wheel.channel else ""
        return held_package(wheel, wheel.sha256 or reader.sha256(wheel.url), index, self.checkout.project)

    def _family_needs(self, wheels: Sequence[Wheel]) -> list[str]:
        needs = []
        for wheel in wheels:
            requirements = self.uv.reader.requirements(wheel.url, wheel.sha256, wheel.has_metadata)
            needs += self.target.needed(requirements, wheel.extras)
        return list(map(str, needs))

    def _named(self, line: str, entries: list[Package]) -> str:
        """uv can lift isolation only for a package whose name it knows before the build."""
        found = re.fullmatch(r"(-e )?(file://[^\[]+)(\[.*\])?", line)
        for entry in entries:
            if found and entry.directory and self.checkout.locate(entry.directory.path).as_uri() == found[2]:
                return f"{found[1] or ''}{entry.name}{found[3] or ''} @ {found[2]}"
        return line


def held_package(wheel: Wheel, sha256: str, index: str, project: Path) -> Package:
    package = Package(name=canonicalize_name(wheel.name), version=Version(wheel.version))
    hashes = {"sha256": sha256}
    if wheel.channel and not is_wheel_url(wheel.url):
        sdist = PackageSdist(url=wheel.url, hashes=hashes)
        package = replace(package, index=without_credentials(index), sdist=sdist)
    elif wheel.channel:
        file = PackageWheel(url=wheel.url, hashes=hashes)
        if not locks.filename_of(file).endswith(".whl"):
            file = replace(file, name=f"{wheel.name.replace('-', '_')}-{wheel.version}-{wheel.tags}.whl")
        package = replace(package, index=without_credentials(index), wheels=[file])
    else:
        path = relative_path(path_of(wheel.url), project)
        package = replace(package, archive=PackageArchive(path=path, hashes=hashes))
    return locks.with_notes(package, LockNotes(held=True, channel=wheel.channel, companion=wheel.companion))

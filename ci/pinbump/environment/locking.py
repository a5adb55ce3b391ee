"""Resolving everything around a cell's torch family into a lock.

The family is excluded from uv's resolution, and its own requirements are fed in instead. So no
package can move torch, and PyPI's wheel of the same version is never fetched.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomli
from packaging.pylock import Package
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.environment import lock as locks
from pinbump.environment.checkout import Checkout, computes_requirements
from pinbump.environment.lock import Lock, LockNotes
from pinbump.environment.uv import Uv
from pinbump.matrix.install_steps import as_requirement, flatten, local_path, requirement_name
from pinbump.model.settings import Indexes, InstallStep
from pinbump.model.specs import CellSpec
from pinbump.util.text import without_credentials
from pinbump.wheels.family import Wheel
from pinbump.wheels.targets import WheelTarget


def build_options(uv: Uv, held: Iterable[Package], checkout: Checkout, scratch: Path) -> list[str | Path]:
    """uv's options that make any isolated build use the cell's torch."""
    lines = []
    options: list[str | Path] = []
    for package in held:
        file = locks.downloads_of(package)[0]
        if locks.notes_of(package).channel == "pypi":
            lines.append(f"{package.name}=={package.version}")
        else:
            url = uv.reader.access.with_credentials(file.url or checkout.locate(file.path or "").as_uri())
            lines.append(f"{package.name} @ {url}#sha256={locks.sha256_of(package)}")
        options += ["--no-sources-package", package.name]
    constraints = scratch / "build-constraints.txt"
    constraints.write_text("\n".join(lines), "utf-8")
    # As a URI: uv splits this option's value at spaces.
    return [*options, "--build-constraints", constraints.as_uri(), "--index-url", uv.reader.access.pypi]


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
    _held: list[Package] = field(default_factory=list)

    def lock(self, wheels: Sequence[Wheel]) -> Lock:
        self._held = [self._held_entry(wheel) for wheel in wheels]
        self.checkout.loosen_build_pins(self.spec.install, [wheel.name for wheel in wheels])
        lines = [*self.spec.needs, *self._family_needs(wheels)]
        alone: dict[str, Package] = {}  # installed with --no-deps
        notes: dict[str, LockNotes] = {}
        own: list[str] = []

        def everything() -> Lock:
            options = [f"--no-build-isolation-package={n}" for n, note in notes.items() if not note.isolated]
            packages = list(self._held)
            for package in [*self._compile([*lines, *own], options, list(alone)), *alone.values()]:
                if package.name in notes:
                    package = locks.with_notes(package, notes[package.name])
                packages.append(package)
            return Lock(tuple(packages))

        for number, step in enumerate(self.spec.install):
            lines_of_step = flatten(step.requirements, self.checkout.project)
            added = [self._absolute(line) for line in lines_of_step if not self._is_overruled(line)]
            if step != InstallStep(step.requirements):
                if not step.isolated:
                    self.python_options = ["--python", str(self.stage(everything()))]
                entries = self._compile(
                    added, ["--no-deps", *([] if step.isolated else ["--no-build-isolation"])], []
                )
                note = LockNotes(step=number, isolated=step.isolated, config_settings=step.config_settings)
                notes |= {entry.name: note for entry in entries}
                if step.no_deps:
                    alone |= {entry.name: entry for entry in entries}
                    continue
                added = [self._named(line, entries) for line in added]
            own = [_yielding(line, added) for line in own] + added
        return everything()

    def _held_entry(self, wheel: Wheel) -> Package:
        reader = self.uv.reader
        index = reader.access.index_url(wheel.channel, self.target.accelerator) if wheel.channel else ""
        return locks.held_package(
            wheel, wheel.sha256 or reader.sha256(wheel.url), index, self.checkout.project
        )

    def _family_needs(self, wheels: Sequence[Wheel]) -> list[str]:
        needs = []
        for wheel in wheels:
            requirements = self.uv.reader.requirements(wheel.url, wheel.sha256, wheel.has_metadata)
            needs += self.target.needed(requirements, wheel.extras)
        return list(map(str, needs))

    def _is_overruled(self, line: str) -> bool:
        """A requirements file often names torch's index, or asks for prereleases, for torch's sake."""
        indexes = (Indexes.pytorch, without_credentials(self.uv.reader.access.pytorch))
        names_torchs = any(index.partition("://")[2] in line for index in indexes)
        return line.startswith(("-i ", "--pre", "--require-hashes")) or (
            line.startswith(("-f ", "--extra")) and names_torchs
        )

    def _absolute(self, line: str) -> str:
        path = local_path(line)
        return line.replace(path, self.checkout.locate(path).as_uri(), 1) if path else line

    def _named(self, line: str, entries: list[Package]) -> str:
        """uv can lift isolation only for a package whose name it knows before the build."""
        found = re.fullmatch(r"(-e )?(file://[^\[]+)(\[.*\])?", line)
        for entry in entries:
            if found and entry.directory and self.checkout.locate(entry.directory.path).as_uri() == found[2]:
                return f"{found[1] or ''}{entry.name}{found[3] or ''} @ {found[2]}"
        return line

    def _compile(
        self, lines: Sequence[str], options: Sequence[str], excluded: Sequence[str]
    ) -> list[Package]:
        wanted, excludes, output = (
            self.scratch / name for name in ("wanted.txt", "held.txt", locks.LOCK_FILE)
        )
        wanted.write_text("\n".join(lines), "utf-8")
        excludes.write_text("\n".join([*(entry.name for entry in self._held), *excluded]), "utf-8")
        # uv keeps the versions that it finds in its output file, wherever the requirements allow.
        preferred = [
            Package(name=canonicalize_name(n), version=Version(v)) for n, v in self.preferred.items()
        ]
        output.write_text(locks.render(preferred), "utf-8")
        self.uv.log.write("\n".join(["# to resolve, with the torch family held:", *lines]))
        arguments: list[str | Path] = [
            "pip",
            "compile",
            "--quiet",
            wanted,
            "--excludes",
            excludes.as_uri(),
            "-o",
            output,
            *options,
        ]
        arguments += [*self.python_options, *build_options(self.uv, self._held, self.checkout, self.scratch)]
        entries = self._resolve(arguments, output)
        # uv watches only setup.py and pyproject.toml, but computed requirements can come from any file.
        computed = []
        for entry in entries:
            if entry.directory and computes_requirements(self.checkout.locate(entry.directory.path)):
                computed.append(entry.name)
        if computed:
            entries = self._resolve([*arguments, *(f"--refresh-package={name}" for name in computed)], output)
        only_pypi = not any(line.startswith(("-f ", "--extra-index-url")) for line in lines)
        return [self._finish(entry, only_pypi) for entry in entries]

    def _resolve(self, arguments: Sequence[str | Path], output: Path) -> list[Package]:
        self.uv.run("resolving `install`", arguments, project_step=True)
        document = tomli.loads(output.read_text("utf-8"))
        for table in document.get("packages", []):
            for file in [*table.get("wheels", []), table.get("sdist"), table.get("archive")]:
                if file and not file.get("hashes"):
                    url = file.get("url") or (self.scratch / file["path"]).resolve().as_uri()
                    file["hashes"] = {"sha256": self.uv.reader.sha256(url)}

        def from_project(path: str) -> str:
            return self.checkout.from_project(self.scratch / path)

        def public(url: str) -> str:
            return re.sub(r"^(https?://)[^/]*@", r"\1", url)

        return [
            locks.relocated(each, path=from_project, url=public) for each in locks.parse(document).packages
        ]

    def _finish(self, entry: Package, only_pypi: bool) -> Package:
        # uv leaves the index out, and without it downloads the wheel again for every environment.
        index = entry.index
        if not entry.is_direct and (only_pypi or self._is_on_pypi(entry)):
            index = self.uv.reader.access.pypi
        return replace(entry, index=index and without_credentials(index))

    def _is_on_pypi(self, entry: Package) -> bool:
        listed = {link.url for link in self.uv.reader.page("pypi", "", entry.name).links}
        return any(wheel.url in listed for wheel in entry.wheels or ())


def _yielding(line: str, later: Sequence[str]) -> str:
    """As with pip, a requirement gives way to a later one that it cannot be met together with."""
    if not (old := as_requirement(line)):
        return line
    for new in filter(
        None, (as_requirement(each) for each in later if requirement_name(each) == requirement_name(line))
    ):
        both = old.specifier & new.specifier
        exact = [each.version for each in both if each.operator == "==" and not each.version.endswith("*")]
        if not new.marker and (
            new.url or not all(both.contains(version, prereleases=True) for version in exact)
        ):
            old.specifier, old.url = SpecifierSet(), None
            return str(old)
    return line

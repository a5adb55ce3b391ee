"""Resolving everything around a cell's torch family into a lock.

The family is excluded from uv's resolution, and its own requirements are fed in instead. So no
package can move torch, and PyPI's wheel of the same version is never fetched.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli
from packaging.specifiers import SpecifierSet

from pinbump.environment import lock as locks
from pinbump.environment.checkout import Checkout, computes_requirements
from pinbump.environment.lock import Lock, LockEntry
from pinbump.environment.uv import Uv
from pinbump.matrix.install_steps import as_requirement, flatten, local_path, requirement_name
from pinbump.model.settings import Indexes, InstallStep
from pinbump.model.specs import CellSpec
from pinbump.util.text import without_credentials
from pinbump.wheels.family import Wheel
from pinbump.wheels.targets import WheelTarget


def build_options(uv: Uv, held: Iterable[LockEntry], checkout: Checkout, scratch: Path) -> list[str | Path]:
    """uv's options that make any isolated build use the cell's torch."""
    lines = []
    options: list[str | Path] = []
    for entry in held:
        file = next(locks.files_of(entry))
        url = (
            uv.reader.access.with_credentials(file["url"])
            if "url" in file
            else checkout.locate(file["path"]).as_uri()
        )
        on_pypi = locks.notes_of(entry)["channel"] == "pypi"
        pin = f"=={entry['version']}" if on_pypi else f" @ {url}#sha256={locks.sha256_of(entry)}"
        lines.append(entry["name"] + pin)
        options += ["--no-sources-package", entry["name"]]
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
    _held: list[LockEntry] = field(default_factory=list)

    def lock(self, wheels: Sequence[Wheel]) -> Lock:
        self._held = [self._held_entry(wheel) for wheel in wheels]
        self.checkout.loosen_build_pins(self.spec.install, [wheel.name for wheel in wheels])
        lines = [*self.spec.needs, *self._family_needs(wheels)]
        alone: dict[str, LockEntry] = {}  # installed with --no-deps
        notes: dict[str, dict[str, object]] = {}
        own: list[str] = []

        def everything() -> Lock:
            unisolated = [
                f"--no-build-isolation-package={n}" for n, note in notes.items() if not note["isolated"]
            ]
            entries = [*self._compile([*lines, *own], unisolated, list(alone)), *alone.values()]
            noted = (
                e | {"tool": {"pinbump": notes[e["name"]]}} if e["name"] in notes else e for e in entries
            )
            return Lock((*self._held, *noted))

        for number, step in enumerate(self.spec.install):
            lines_of_step = flatten(step.requirements, self.checkout.project)
            added = [self._absolute(line) for line in lines_of_step if not self._is_overruled(line)]
            if step != InstallStep(step.requirements):
                if not step.isolated:
                    self.python_options = ["--python", str(self.stage(everything()))]
                entries = self._compile(
                    added, ["--no-deps", *([] if step.isolated else ["--no-build-isolation"])], []
                )
                note = {
                    "step": number,
                    "isolated": step.isolated,
                    "config-settings": list(step.config_settings),
                }
                notes |= {entry["name"]: note for entry in entries}
                if step.no_deps:
                    alone |= {entry["name"]: entry for entry in entries}
                    continue
                added = [self._named(line, entries) for line in added]
            own = [_yielding(line, added) for line in own] + added
        return everything()

    def _held_entry(self, wheel: Wheel) -> LockEntry:
        reader = self.uv.reader
        index = reader.access.index_url(wheel.channel, self.target.accelerator) if wheel.channel else ""
        return locks.held_entry(wheel, wheel.sha256 or reader.sha256(wheel.url), index, self.checkout.project)

    def _family_needs(self, wheels: Sequence[Wheel]) -> list[str]:
        needs = (self.uv.reader.requirements(wheel.url, wheel.sha256, wheel.has_metadata) for wheel in wheels)
        return [
            str(requirement)
            for requirements in needs
            for requirement in requirements
            if self.target.needs(requirement)
        ]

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

    def _named(self, line: str, entries: list[LockEntry]) -> str:
        """uv can lift isolation only for a package whose name it knows before the build."""
        found = re.fullmatch(r"(-e )?(file://[^\[]+)(\[.*\])?", line)
        for entry in entries:
            if (
                found
                and "directory" in entry
                and self.checkout.locate(entry["directory"]["path"]).as_uri() == found[2]
            ):
                return f"{found[1] or ''}{entry['name']}{found[3] or ''} @ {found[2]}"
        return line

    def _compile(
        self, lines: Sequence[str], options: Sequence[str], excluded: Sequence[str]
    ) -> list[LockEntry]:
        wanted, excludes, output = (
            self.scratch / name for name in ("wanted.txt", "held.txt", locks.LOCK_FILE)
        )
        wanted.write_text("\n".join(lines), "utf-8")
        excludes.write_text("\n".join([*(entry["name"] for entry in self._held), *excluded]), "utf-8")
        # uv keeps the versions that it finds in its output file, wherever the requirements allow.
        output.write_text(locks.render({"name": n, "version": v} for n, v in self.preferred.items()), "utf-8")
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
        local = (entry for entry in entries if "directory" in entry)
        if computed := [
            e["name"] for e in local if computes_requirements(self.checkout.locate(e["directory"]["path"]))
        ]:
            entries = self._resolve([*arguments, *(f"--refresh-package={name}" for name in computed)], output)
        only_pypi = not any(line.startswith(("-f ", "--extra-index-url")) for line in lines)
        return [self._finish(entry, only_pypi) for entry in entries]

    def _resolve(self, arguments: Sequence[str | Path], output: Path) -> list[LockEntry]:
        self.uv.run("resolving `install`", arguments, project_step=True)
        entries = tomli.loads(output.read_text("utf-8")).get("packages", [])
        return locks.with_paths(entries, lambda path: self.checkout.from_project(self.scratch / path))

    def _finish(self, entry: LockEntry, only_pypi: bool) -> LockEntry:
        # uv leaves the index out, and without it downloads the wheel again for every environment.
        if ("wheels" in entry or "sdist" in entry) and (only_pypi or self._is_on_pypi(entry)):
            entry["index"] = self.uv.reader.access.pypi
        if "index" in entry:
            entry["index"] = without_credentials(entry["index"])
        for file in locks.files_of(entry):
            if "url" in file:
                file["url"] = re.sub(r"^(https?://)[^/]*@", r"\1", file["url"])
            if file not in (entry.get("directory"), entry.get("vcs")) and not file.get("hashes"):
                url = file.get("url") or self.checkout.locate(file["path"]).as_uri()
                file["hashes"] = {"sha256": self.uv.reader.sha256(url)}
        return entry

    def _is_on_pypi(self, entry: LockEntry) -> bool:
        listed = {link.url for link in self.uv.reader.page("pypi", "", entry["name"]).links}
        return any(without_credentials(wheel.get("url", "")) in listed for wheel in entry.get("wheels", []))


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

"""What a cell asks uv to resolve, gathered from the project's lock, its pyproject.toml and `install`."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pinbump.formats import declared
from pinbump.formats.declared import ProjectPart, as_requirement, requirement_name
from pinbump.formats.locks.base import LockedPackage, ProjectLock
from pinbump.locks import compiled
from pinbump.locks.compiling import ResolverInput
from pinbump.locks.sources import Sources
from pinbump.matrix.install_steps import RequirementsFile, entries_of, flatten, local_path
from pinbump.model.companions import comes_with_torch
from pinbump.model.settings import InstallStep
from pinbump.project.checkout import Checkout
from pinbump.util.pyproject import PYPROJECT, table_at
from pinbump.wheels.targets import WheelTarget

# The sources have the indexes. A file asks for prereleases for torch's sake. Hashes are checked apart.
_FOR_THE_WHOLE_CELL = re.compile(r"-[if] |--(extra-index-url |no-index|pre\b|require-hashes)")


def then(first: ResolverInput, later: ResolverInput) -> ResolverInput:
    """Both inputs. As with pip, a requirement gives way to a later one that contradicts it."""
    return ResolverInput(
        [*(_yielding(line, later.lines) for line in first.lines), *later.lines],
        [*first.constraints, *later.constraints],
        [*first.parts, *later.parts],
        brought=[*first.brought, *later.brought],
    )


@dataclass
class Wanted:
    """Each `take` returns what is to be installed, and adds to the rules that hold for the whole cell."""

    checkout: Checkout
    target: WheelTarget
    sources: Sources
    torch_pins: Collection[str]  # the packages that the cell's torch pins exactly
    locks: list[ProjectLock] = field(default_factory=list)
    declared: dict[str, list[str]] = field(default_factory=dict)  # by lock, what it was made from
    overrides: list[str] = field(default_factory=list)
    overruled: set[str] = field(default_factory=set)  # names that the pin's own `install` decides
    named: list[str] = field(default_factory=list)  # all that the project and the matrix require themselves
    moved: dict[str, Version] = field(default_factory=dict)  # for want of a wheel for the cell's Python
    _from_parts: list[str] = field(default_factory=list)

    @property
    def locked(self) -> dict[str, LockedPackage]:
        """Of several locks, the later one wins."""
        packages: dict[str, LockedPackage] = {}
        for lock in self.locks:
            packages |= lock.packages
        return {name: package for name, package in packages.items() if name not in self.overruled}

    def take_lock(self, lock: ProjectLock, part: ProjectPart) -> ResolverInput:
        packages = {name: self.sources.without_torchs(each, lock) for name, each in lock.packages.items()}
        self.locks.append(replace(lock, packages=packages))
        request = ResolverInput()
        document = part.document
        if document:
            groups = tuple(
                name for name in part.groups if declared.is_among(name, declared.groups_in(document))
            )
            extras = tuple(
                name for name in part.extras if declared.is_among(name, declared.extras_in(document))
            )
            part = replace(part, groups=groups, extras=extras)
            self.declared[lock.file] = part.lines()
            # Where a build computes the dependencies, the step that installs the project brings them.
            dynamic = table_at(document, "project").get("dynamic", ())
            is_static = "project" in document and not {"dependencies", "optional-dependencies"} & set(dynamic)
            self._take_part(
                request, part if is_static or part.is_poetry else replace(part, main=False, extras=())
            )
        for name, package in packages.items():
            self.sources.add_locked(package, names_index=lock.names_indexes)
            if package.is_repository:
                self._override(
                    [package.line], self.declared.get(lock.file, ())
                )  # its commit, in place of a branch
            if package.line:
                request.lines.append(package.line)
            elif name in lock.roots or package.index:
                request.lines.append(name)
        return request

    def take_step(self, step: InstallStep) -> ResolverInput:
        request = ResolverInput()
        self._take_entries(request, entries_of(step.requirements, self.checkout.project), request.lines)
        if not step.no_deps:
            request.brought += self._declared_by_folders(step)
        self.named += [*request.lines, *request.brought]
        if step.overrules:
            chosen = [line for line in request.lines if _chooses_version(line)]
            self.overruled.update(map(requirement_name, chosen))
        else:
            # uv reads the parts, so they cannot be loosened as lines are.
            beaten = [
                requirement_name(old) for old in self._from_parts if _yielding(old, request.lines) != old
            ]
            chosen = [line for line in request.lines if requirement_name(line) in beaten]
        self._override(chosen, self._from_parts)
        return request

    def move(self, versions: Mapping[str, Version]) -> None:
        """Have these packages at these versions or later, unless the pin's own `install` names them."""
        self.moved = {name: version for name, version in versions.items() if name not in self.overruled}
        self.overruled.update(self.moved)
        self._override([f"{name}>={version}" for name, version in self.moved.items()], self.named)

    def _declared_by_folders(self, step: InstallStep) -> list[str]:
        """A built project no longer says which index each of its dependencies is on."""
        lines = []
        for line in flatten(step.requirements, self.checkout.project):
            if path := local_path(line):
                extras = tuple(re.findall(r"[\w.-]+", line.partition(path)[2]))
                part = ProjectPart(self.checkout.locate(path) / PYPROJECT, extras=extras)
                lines += declared.lines_or_none(part)
        return lines

    def _override(self, lines: list[str], earlier: Iterable[str]) -> None:
        """An override replaces a whole requirement, so it must repeat the extras that were asked for."""
        names = set(map(requirement_name, lines))
        self.overrides = [line for line in self.overrides if requirement_name(line) not in names]
        asked = list(filter(None, map(as_requirement, earlier)))
        for requirement in filter(None, map(as_requirement, lines)):
            for other in asked:
                if declared.is_among(other.name, [requirement.name]):
                    requirement.extras |= other.extras
            self.overrides.append(str(requirement))

    def _take_entries(
        self, request: ResolverInput, entries: Iterable[str | ProjectPart | RequirementsFile], into: list[str]
    ) -> None:
        for entry in entries:
            if isinstance(entry, ProjectPart):
                self._take_part(request, replace(entry, pyproject=self.checkout.locate(entry.pyproject)))
            elif isinstance(entry, RequirementsFile):
                self._take_file(request, entry, request.constraints if entry.only_constrains else into)
            elif path := local_path(entry):
                located = self.checkout.locate(path)
                into.append(entry.replace(path, located.as_uri(), 1))
            elif entry.startswith("-") and not entry.startswith("-e "):
                if not _FOR_THE_WHOLE_CELL.match(entry):
                    request.lines.append(entry)
            else:
                into.append(entry)

    def _take_file(self, request: ResolverInput, file: RequirementsFile, into: list[str]) -> None:
        project = self.checkout.project
        lock = compiled.read_pins(file.path, project, self.target, self.torch_pins)
        limits = compiled.declared_for(file.path, project) if compiled.is_compiled(file.path) else []
        if lock.packages:
            self.locks.append(lock)
            self.declared[lock.file] = [line for line in limits if requirement_name(line) in lock.packages]
            request.constraints += [_as_constraint(line) for line in self.declared[lock.file]]
        own = set(map(requirement_name, limits))
        entries = []
        for entry in file.entries:
            if not isinstance(entry, str) or (name := requirement_name(entry)) not in lock.packages:
                entries.append(entry)
            elif not file.only_constrains and (name in own or not comes_with_torch(name)):
                entries.append(_without_version(entry))
        self._take_entries(request, entries, into)

    def _take_part(self, request: ResolverInput, part: ProjectPart) -> None:
        self.named += part.lines()
        if not part.is_read_by_uv:
            request.lines += part.lines()
        else:
            request.parts.append(part)
            self._from_parts += part.lines()


def _chooses_version(line: str) -> bool:
    requirement = as_requirement(line)
    return bool(requirement and (requirement.specifier or requirement.url))


def _as_constraint(line: str) -> str:
    return re.sub(r"^([\w.-]+)\s*\[[^\]]*\]", r"\1", line)


def _without_version(line: str) -> str:
    requirement = as_requirement(line)
    if not requirement:
        return line
    requirement.specifier, requirement.url = SpecifierSet(), None
    return str(requirement)


def _yielding(line: str, later: Iterable[str]) -> str:
    old, name = as_requirement(line), requirement_name(line)
    if not old:
        return line
    for each in later:
        new = as_requirement(each) if requirement_name(each) == name else None
        if not new or new.marker:
            continue
        both = old.specifier & new.specifier
        exact = [each.version for each in both if each.operator == "==" and not each.version.endswith("*")]
        if new.url or not all(both.contains(version, prereleases=True) for version in exact):
            return _without_version(line)
    return line

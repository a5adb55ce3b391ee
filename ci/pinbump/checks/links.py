"""Following a name through the files and classes of a project, to the object of torch that it means."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pinbump.checks.guards import OPAQUE, Term, bounded, mentions_version
from pinbump.checks.scopes import is_standard, root_of
from pinbump.checks.sources import PROJECT, SourceFile
from pinbump.checks.walker import IMPORT, Use

_FIRST_PART = re.compile(r"([^.(]*)((?:\(\))*)\.?(.*)")
_MOST_STEPS = 12
Condition = tuple[SourceFile, int]


class Referent(NamedTuple):
    name: str  # in torch, or in a module that was not scanned
    conditions: tuple[Condition, ...] = ()  # under which the files on the way bind it
    home: SourceFile | None = None  # if so, the name is that of a value or a class in this file


class Links:
    def __init__(self, files: Sequence[SourceFile], roots: Collection[str]) -> None:
        self._roots = roots
        # A module is known by its folder and its path there, with no suffix. A bare folder has no file.
        self._modules: dict[tuple[str, str], SourceFile | None] = {}
        self._by_last_part: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._installed = {file.folder for file in files if file.owner != PROJECT}
        for file in files:
            if file.path.endswith(".py"):
                self._add(file)
        self._found: dict[tuple[str, str, str], tuple[str, str] | None] = {}
        self._followed: dict[tuple[object, str], tuple[Referent, ...]] = {}
        self._definitions: dict[tuple[int, str], Term] = {}
        self._set_by_subclasses: dict[tuple[int, str], set[str]] = defaultdict(set)
        for file in files:
            for facts in file.scan.classes.values():
                self._note_members(file, facts.bases, facts.members, _MOST_STEPS)

    def _add(self, file: SourceFile) -> None:
        path = file.path.removesuffix(".py").removesuffix("__init__").rstrip("/")
        held: SourceFile | None = file
        while (file.folder, path) not in self._modules or held:
            if (file.folder, path) not in self._modules:
                self._by_last_part[posixpath.basename(path)].append((file.folder, path))
            self._modules[file.folder, path] = held
            path, held = posixpath.dirname(path), None

    def _note_members(self, file: SourceFile, bases: list[str], members: Collection[str], steps: int) -> None:
        for base in filter(None, bases if steps else ()):
            for name, _, home in self.follow(file, base):
                if home and name in home.scan.classes:
                    self._set_by_subclasses[id(home), name].update(members)
                    self._note_members(home, home.scan.classes[name].bases, members, steps - 1)

    def is_torchs(self, name: str) -> bool:
        return root_of(name) in self._roots

    def torch_uses(self, file: SourceFile) -> Iterator[tuple[Use, list[int], tuple[Condition, ...]]]:
        """Each use of torch in the file by torch's own name, with its lines and other files' conditions."""
        for use in file.scan.uses:
            yield use, [use.line], ()
        for use, lines in file.scan.indirect:
            for name, conditions, home in self.follow(file, use.name):
                if home and use.form.startswith("(") and name in home.scan.classes:
                    name, home = self._inherited_constructor(home, name), None
                if not home and self.is_torchs(name) and not name.endswith("()"):
                    yield use._replace(name=name), lines, conditions

    def _inherited_constructor(self, home: SourceFile, name: str) -> str:
        found = [each.name for each in self.follow(home, f":{name}().__init__") if not each.home]
        return found[0].removesuffix("().__init__") if found else ""

    def outside_imports(self, file: SourceFile) -> Iterator[tuple[Use, list[int]]]:
        """The file's imports of modules that are neither the project's nor torch's."""
        for use, lines in file.scan.indirect:
            module = use.name.partition(":")[0]
            if use.form == IMPORT and not module.startswith("."):
                found = self._module(file, root_of(module))
                if not found or found[0] in self._installed:
                    yield use, lines

    def follow(self, file: SourceFile, name: str) -> tuple[Referent, ...]:
        if self.is_torchs(name):
            return (Referent(name),)
        key = (id(file) if name.startswith(":") else (file.folder, file.path.rpartition("/")[0]), name)
        if key not in self._followed:
            self._followed[key] = tuple(self._follow(file, name, _MOST_STEPS))
        return self._followed[key]

    def _follow(self, file: SourceFile, name: str, steps: int) -> Iterator[Referent]:
        module, _, attributes = name.partition(":")
        if self.is_torchs(name) or is_standard(name):
            yield Referent(name)
        elif steps and not module:
            yield from self._in_file(file, attributes, steps - 1)
        elif steps and (found := self._module(file, module)):
            folder, path = found
            while attributes:
                variable, _, rest = _parts(attributes)
                home, inner = self._modules[folder, path], posixpath.join(path, variable)
                bound = home.scan.aliases.get(variable) if home else None
                # `from . import x` binds the submodule itself, and `from .x import x` hides it.
                if (folder, inner) not in self._modules or (
                    bound and bound[-1][0].endswith(f"{variable}:{variable}")
                ):
                    found_there = list(self._in_file(home, attributes, steps - 1)) if home else []
                    yield from found_there or ([Referent(name)] if folder in self._installed else [])
                    return
                path, attributes = inner, rest
        elif steps:
            yield Referent(name)

    def _in_file(self, file: SourceFile, attributes: str, steps: int) -> Iterator[Referent]:
        scan, (variable, calls, rest) = file.scan, _parts(attributes)
        if variable in scan.classes and rest:
            yield from self._member(file, variable, calls, rest, steps)
        elif variable in scan.classes or variable in scan.values:
            yield Referent(attributes, home=file)
        if variable in scan.aliases and variable not in scan.classes:
            for name, places in scan.aliases[variable]:
                conditions = tuple((file, place) for place in places)
                for each in self._follow(file, _extended(name + calls, rest), steps):
                    yield each._replace(conditions=conditions + each.conditions)
        elif variable not in scan.classes and variable not in scan.values and variable not in scan.defined:
            for module in scan.starred:
                yield from self._follow(file, module + attributes, steps // 2)

    def _member(self, file: SourceFile, kind: str, calls: str, attributes: str, steps: int) -> list[Referent]:
        """What an attribute of one of the project's classes, or of its instance, means."""
        member, member_calls, rest = _parts(attributes)
        bases, members = file.scan.classes[kind]
        unknown = [Referent("", home=file)]
        if member in self._set_by_subclasses.get((id(file), kind), ()) and member != "__init__":
            return unknown
        if member in members:
            if not members[member]:
                return unknown
            return list(self._follow(file, _extended(members[member] + member_calls, rest), steps)) or unknown
        if "__getattr__" in members or len(calls) > len("()"):
            return unknown
        for base in bases:
            found = list(self._follow(file, _extended(base + calls, attributes), steps)) if base else unknown
            if found and not is_standard(found[0].name):
                return found
        return []

    def _module(self, file: SourceFile, module: str) -> tuple[str, str] | None:
        here = file.path.rpartition("/")[0]
        key = (file.folder, here, module)
        if key not in self._found:
            self._found[key] = self._search(file.folder, here, module)
        return self._found[key]

    def _search(self, folder: str, here: str, module: str) -> tuple[str, str] | None:
        """Of the modules that an import could mean, the nearest to the importing file."""
        path = module.lstrip(".").replace(".", "/")
        if module.startswith("."):
            up = "../" * (len(module) - len(path) - 1)
            path = posixpath.normpath(posixpath.join(here, up, path)).removeprefix(".")
            return (folder, path) if (folder, path) in self._modules else None
        choices = []
        for its_folder, its_path in self._by_last_part.get(posixpath.basename(path), ()):
            if its_folder in self._installed and its_path == path:
                choices.append((-1, its_folder, its_path))
            elif its_folder == folder and folder not in self._installed:
                start = its_path.removesuffix(path).rstrip("/")
                is_inside = f"/{its_path}".endswith(f"/{path}") and self._may_be_on_path(folder, start, here)
                if (
                    is_inside or path == f"{Path(folder).name}/{its_path}"
                ):  # the project's folder may be the package
                    choices.append((len(posixpath.commonpath([here, its_path])), its_folder, its_path))
        return max(choices, key=lambda each: (each[0], -len(each[2])))[1:] if choices else None

    def _may_be_on_path(self, folder: str, start: str, here: str) -> bool:
        return not start or (start == here or not self._modules.get((folder, start)))

    def condition(self, file: SourceFile, place: int) -> Term:
        """The condition, with each name that it takes from a file replaced by that name's definition."""
        return self._expanded(file, file.scan.conditions[place])

    def _expanded(self, file: SourceFile, term: Term) -> Term:
        match term:
            case ["constant", _]:
                return term
            case ["name", str(name)]:
                return self._value_of(file, name)
            case ["works", *uses]:
                return ["works", *([self._torch_name(file, name), form] for name, form in uses)]
            case [*parts]:
                return [self._expanded(file, part) for part in parts]
        return term

    def _definition(self, file: SourceFile, variable: str) -> Term:
        key = id(file), variable
        if key not in self._definitions:
            self._definitions[key] = None  # for a function that calls itself
            self._definitions[key] = bounded(self._expanded(file, file.scan.values[variable]))
        return self._definitions[key]

    def _torch_name(self, file: SourceFile, name: str) -> str:
        names = [each.name for each in self.follow(file, name) if not each.home and self.is_torchs(each.name)]
        return names[0] if len(names) == 1 else ""

    def _value_of(self, file: SourceFile, name: str) -> Term:
        meanings = self.follow(file, name)
        for found, _, home in meanings:
            variable, _, rest = _parts(found)
            if home and variable in home.scan.values:
                value = self._definition(home, variable)
                for attribute in filter(None, rest.split(".")):
                    value = value and ["attribute", value, attribute]
                if value and (mentions_version(value) or not mentions_version(["name", name])):
                    return value
        if len(meanings) == 1 and not meanings[0].home:
            return ["name", meanings[0].name]
        return OPAQUE if mentions_version(["name", name]) else None


@functools.cache
def _parts(attributes: str) -> tuple[str, str, str]:
    """`a`, `()` and `b.c` of `a().b.c`."""
    found = _FIRST_PART.match(attributes)
    assert found
    return found[1], found[2], found[3]


def _extended(name: str, attributes: str) -> str:
    return name + attributes if name.endswith(":") or not attributes else f"{name}.{attributes}"

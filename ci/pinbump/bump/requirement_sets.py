"""The sets of requirements that a bump touches: what a user would install with one command."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dependency_groups
from packaging.utils import canonicalize_name

from pinbump.matrix.install_steps import as_requirement, flatten, local_path, requirement_name
from pinbump.model.settings import InstallStep
from pinbump.pins import Edits
from pinbump.pins.files import project_files
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.names import package_named
from pinbump.pins.ranges import standard_range
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.util.pyproject import PYPROJECT, read_pyproject, table_at

_PINNED_WORD = re.compile(
    r"""(?<![^\s"'\[,])[A-Za-z][\w.-]*(?:\[[\w,-]*\])?[=~<]=?\d[\w.+*]*(?![^\s"'\],])"""
)
_INDEX_OPTION = re.compile(r"""(?:--(?:extra-)?index-url|\s-i)[ =]["']?(\w+://[^\s"'$%{]+)(?![^\s"'])""")


@dataclass(frozen=True)
class RequirementSet:
    name: str  # where it is written
    lines: tuple[str, ...]  # as in a requirements file, with `-r` files in place and paths made absolute
    overrides: tuple[str, ...] = ()  # the project's own


def requirement_sets(
    project: Path,
    install: Iterable[InstallStep],
    edits: Edits,
    changed: Collection[str],
    ignore: tuple[str, ...],
) -> list[RequirementSet]:
    """Those that read a changed file. `project` is the folder in which they are read."""
    paths = {(project / file).resolve() for file in changed}
    sets = []
    for file in project_files(project, ignore):
        if file.endswith((".txt", ".in")) and _is_requirements_file(project, file):
            reading = _Reading(project)
            lines = reading.lines((f"-r {file}",))
            if reading.files & paths:
                sets.append(RequirementSet(file, lines, _overrides((project / file).parent)))
        elif Path(file).name == PYPROJECT and file in changed:
            sets += _of_pyproject(project, file)
    reading = _Reading(project)
    lines = reading.lines(tuple(line for step in install if not step.no_deps for line in step.requirements))
    if reading.files & paths:
        sets.append(RequirementSet("`install` of the matrix", lines, _overrides(project)))
    whole_files = {each.name for each in sets}
    for change in edits.changes:
        if (
            change.package == "torch"
            and change.file not in whole_files
            and Path(change.file).name != PYPROJECT
        ):
            sets += _around(project, change.file, change.line)
    distinct: dict[tuple[str, ...], RequirementSet] = {}
    for each in sets:
        distinct.setdefault(each.lines, each)
    return list(distinct.values())


def _is_requirements_file(project: Path, file: str) -> bool:
    """Such files have any name, so their lines decide. A compiled one is left to its own tool."""
    try:
        source = read_text_file(project, file)
    except OSError:
        return False
    if not source or not re.search(r"(?m)^(?:-[rce]|--[rce]|\.|.*torch)", source.view):
        return False
    if Surroundings(source).is_lock or Surroundings(source).is_test_data:
        return False
    lines = flatten((f"-r {file}",), project)
    return all(
        as_requirement(line) or local_path(line) or line.startswith("-") or "://" in line for line in lines
    )


class _Reading:
    """Spells out requirement lines, and remembers the files that they came from."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self.files: set[Path] = set()

    def lines(self, given: tuple[str, ...]) -> tuple[str, ...]:
        lines = []
        if any(line.startswith("--group") for line in given):
            self.files.add((self._project / PYPROJECT).resolve())
        for line in flatten(given, self._project, self.files):
            if line.startswith("-c ") and "://" not in line:
                constraints = flatten((f"-r {line[3:]}",), self._project, self.files)
                lines += [f"-c {each}" for each in constraints if as_requirement(each)]
            elif local_path(line):
                lines += self._of_local(line)
            else:
                lines.append(line)
        return tuple(lines)

    def _of_local(self, line: str) -> list[str]:
        """A project that lists its requirements is read, since building it may take hours."""
        path = (self._project / local_path(line)).resolve()
        self.files.update(path / name for name in (PYPROJECT, "setup.py", "setup.cfg"))
        extras = re.search(r"\[([^\]]*)\]$", line)
        pyproject = read_pyproject(path, ignore_errors=True)
        if not _declares_requirements(pyproject):
            return [path.as_uri() + (extras[0] if extras else "")]
        return _declared(pyproject, re.findall(r"[\w.-]+", extras[1] if extras else ""))


def _declares_requirements(pyproject: dict[str, Any]) -> bool:
    project = table_at(pyproject, "project")
    is_static = bool(project) and "dependencies" not in project.get("dynamic", [])
    return is_static or bool(table_at(pyproject, "tool", "poetry", "dependencies"))


def _of_pyproject(project: Path, file: str) -> Iterator[RequirementSet]:
    """The dependencies alone, and with each extra and group. Those often exclude each other."""
    folder = (project / file).parent
    pyproject = read_pyproject(folder, ignore_errors=True)
    overrides = _overrides(folder)
    yield RequirementSet(file, tuple(_declared(pyproject, [])), overrides)
    for extra in table_at(pyproject, "project", "optional-dependencies"):
        yield RequirementSet(f"{file}, extra {extra}", tuple(_declared(pyproject, [extra])), overrides)
    groups: dict[str, Iterable[str]] = {}
    for name in table_at(pyproject, "dependency-groups"):
        with contextlib.suppress(LookupError, TypeError, ValueError):  # it did not install before either
            groups[name] = dependency_groups.resolve(pyproject["dependency-groups"], name)
    for name in table_at(pyproject, "tool", "poetry", "group"):
        groups[name] = _of_poetry(table_at(pyproject, "tool", "poetry", "group", name, "dependencies"))
    for name, lines in groups.items():
        yield RequirementSet(f"{file}, group {name}", tuple(_declared(pyproject, [], lines)), overrides)


def _declared(pyproject: dict[str, Any], extras: list[str], more: Iterable[str] = ()) -> list[str]:
    project, settings = table_at(pyproject, "project"), table_at(pyproject, "tool", "uv")
    own_name = canonicalize_name(str(project.get("name", "")))
    optional = {canonicalize_name(k): v for k, v in table_at(project, "optional-dependencies").items()}
    poetry = table_at(pyproject, "tool", "poetry", "dependencies")
    pending = [*(project.get("dependencies") or _of_poetry(poetry)), *more]
    for extra in extras:
        pending += optional.pop(canonicalize_name(extra), [])
    # A package with a source of its own is not the one of that name on PyPI.
    elsewhere = {canonicalize_name(name) for name in table_at(settings, "sources") if not package_named(name)}
    lines = []
    while pending:
        line = str(pending.pop(0))
        requirement = as_requirement(line)
        if requirement and requirement_name(line) == own_name:  # all = ["myproject[gpu,test]"]
            for extra in sorted(requirement.extras):
                pending += optional.pop(canonicalize_name(extra), [])
        elif requirement and requirement_name(line) not in elsewhere:
            lines.append(line)
    lines += [f"-c {line}" for line in settings.get("constraint-dependencies", [])]
    for index in settings.get("index", []):
        if isinstance(index, dict) and "://" in index.get("url", "") and not index.get("explicit"):
            lines.append(f"--extra-index-url {index['url']}")
    return lines


def _of_poetry(dependencies: dict[str, Any]) -> list[str]:
    """Those that come from an index, under no condition."""
    lines = []
    for name, wanted in dependencies.items():
        if isinstance(wanted, dict) and not wanted.keys() & {"markers", "platform", "python"}:
            wanted = wanted.get("version")
        if name != "python" and isinstance(wanted, str):
            operator = "==" if wanted[:1].isdigit() else ""
            lines.append(name + operator + standard_range(wanted.removeprefix("*")))
    return lines


def _overrides(folder: Path) -> tuple[str, ...]:
    settings = table_at(read_pyproject(folder, ignore_errors=True), "tool", "uv")
    return tuple(map(str, settings.get("override-dependencies", [])))


def _around(project: Path, file: str, line: int) -> Iterator[RequirementSet]:
    """What is pinned beside torch in one `pip install`, or in one list such as tox's `deps`."""
    source = read_text_file(project, file) if (project / file).is_file() else None
    if not source or is_matrix(source) or line > len(source.lines):
        return
    surroundings = Surroundings(source)
    command = " ".join(map(surroundings.code, source.command_lines(line)))
    if re.search(r"\binstall\b(?!_)", command):
        candidates = []
        for part in re.split(r"&&|\|\||;\s", command):
            if re.search(r"\bpip\d?\b", part) and "--no-deps" not in part:
                indexes = [f"--extra-index-url {url}" for url in _INDEX_OPTION.findall(part)]
                candidates.append([*_PINNED_WORD.findall(part), *indexes])
    else:
        items = (surroundings.code(number).strip(" \t-,\"'") for number in _list_around(source, line))
        candidates = [[item for item in items if as_requirement(item) and "=" in item]]
    for lines in candidates:
        names = set(map(requirement_name, lines)) - {""}
        if "torch" in names and len(names) > 1:
            yield RequirementSet(f"{file}:{line}", tuple(lines))


def _list_around(source: TextFile, line: int) -> range:
    def is_item(number: int) -> bool:
        return 1 <= number <= len(source.lines) and 0 < source.indent(number) == source.indent(line)

    first = last = line
    while is_item(first - 1):
        first -= 1
    while is_item(last + 1):
        last += 1
    return range(first, last + 1)

"""The sets of requirements that a bump touches: what a user would install with one command."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.formats import poetry
from pinbump.formats.declared import (
    ProjectPart,
    as_requirement,
    extras_in,
    groups_in,
    is_among,
    name_in,
    requirement_name,
)
from pinbump.matrix.install_steps import RequirementsFile, entries_of, flatten, local_path
from pinbump.matrix.locked import chosen_part
from pinbump.model.settings import Matrix
from pinbump.pins import Survey
from pinbump.pins.files import project_files
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.names import package_named
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.project.checkout import computes_requirements
from pinbump.util.pyproject import PYPROJECT, read_pyproject, table_at

MATRIX_SET = "`install` of the matrix"
_PINNED_WORD = re.compile(
    r"""(?<![^\s"'\[,])[A-Za-z][\w.-]*(?:\[[\w,-]*\])?[=~<]=?\d[\w.+*]*(?![^\s"'\],])"""
)
_FILE_OPTION = re.compile(r"""\s(?:-r|--requirement)[ =]["']?([\w./-]+)""")
_INDEX_OPTION = re.compile(r"""(?:--(?:extra-)?index-url|\s-i)[ =]["']?(\w+://[^\s"'$%{]+)(?![^\s"'])""")


@dataclass(frozen=True)
class RequirementSet:
    name: str  # where it is written
    lines: tuple[str, ...]  # as in a requirements file, with `-r` files in place and paths made absolute
    folder: Path  # of the project whose sources and settings apply


def requirement_sets(matrix: Matrix, survey: Survey, changed: Collection[str]) -> list[RequirementSet]:
    """Those that read a changed file or are installed with the pin. They are read in the matrix's folder."""
    project = matrix.project
    paths = {(project / file).resolve() for file in changed}
    sets = []
    for file in project_files(project, survey.ignore):
        if file.endswith((".txt", ".in")) and _is_requirements_file(project, file):
            reading = _Reading(project)
            lines = reading.lines((f"-r {file}",))
            if reading.files & paths:
                sets.append(RequirementSet(file, lines, _home((project / file).parent, project)))
        elif Path(file).name == PYPROJECT and file in changed:
            sets += _of_pyproject(project, file)
    whole_files = {each.name for each in sets}
    for mention in survey.live("torch"):
        is_read = mention.file in whole_files or Path(mention.file).name == PYPROJECT
        if mention.kind in ("version", "series", "range", "reference") and not is_read:
            sets += _around(project, mention.file, mention.line)
    distinct: dict[tuple[str, ...], RequirementSet] = {}
    for each in sets:
        distinct.setdefault(each.lines, each)
    required = {requirement_name(line) for each in sets for line in each.lines}
    return [each for each in (*distinct.values(), _of_matrix(matrix, paths, required)) if each.lines]


def _is_requirements_file(project: Path, file: str) -> bool:
    """Such a file can have any name, and then its lines decide. A compiled one is left to its own tool."""
    try:
        source = read_text_file(project, file)
    except OSError:
        return False
    if not source or Surroundings(source).is_lock or Surroundings(source).is_test_data:
        return False
    if re.search("requirements|constraints", file.lower()):
        return True
    if not re.search(r"(?m)^(?:-[rce]|--[rce]|\.|.*torch)", source.view):
        return False
    for line in flatten((f"-r {file}",), project):
        if not (as_requirement(line) or local_path(line) or line.startswith("-") or "://" in line):
            return False
    return True


def _of_matrix(matrix: Matrix, changed: set[Path], required: Collection[str]) -> RequirementSet:
    """A package that the matrix names counts if it installs an edited file with it, or if one requires it.

    Otherwise it is there to be tested on another torch than it asks for, which a cell allows.
    """
    project = matrix.project
    given = tuple(line for step in matrix.install if not step.no_deps for line in step.requirements)
    reading = _Reading(project)
    lines = reading.lines(given)
    if not reading.files & changed:
        lines = reading.lines(tuple(line for line in given if requirement_name(line) in ("", *required)))
    if matrix.locked.file:
        lines += tuple(_declared(chosen_part(matrix.locked, project)))
    return RequirementSet(MATRIX_SET, lines, project)


class _Reading:
    """Spells out requirement lines, and remembers the files that they came from."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self.files: set[Path] = set()

    def lines(self, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._spelt_out(entries_of(given, self._project)))

    def _spelt_out(self, entries: Iterable[str | ProjectPart | RequirementsFile]) -> Iterator[str]:
        for entry in entries:
            if isinstance(entry, ProjectPart):
                self.files.add(entry.pyproject.resolve())
                yield from _declared(entry)
            elif isinstance(entry, RequirementsFile):
                self.files.add(entry.path.resolve())
                for line in self._spelt_out(entry.entries):
                    yield f"-c {line}" if entry.only_constrains and as_requirement(line) else line
            elif local_path(entry):
                yield from self._of_local(entry)
            else:
                yield entry

    def _of_local(self, line: str) -> list[str]:
        """A project that lists its requirements is read, since building it may take hours."""
        path = (self._project / local_path(line)).resolve()
        self.files.update(path / name for name in (PYPROJECT, "setup.py", "setup.cfg"))
        extras = re.search(r"(?:\[[^\]]*\])?$", line)
        named = extras[0] if extras else ""
        if computes_requirements(path) and not poetry.settings_of(read_pyproject(path, ignore_errors=True)):
            return [path.as_uri() + named]
        return _declared(ProjectPart(path / PYPROJECT, extras=tuple(re.findall(r"[\w.-]+", named))))


def _of_pyproject(project: Path, file: str) -> Iterator[RequirementSet]:
    """The dependencies alone, and with each extra and group. Those often exclude each other."""
    path = project / file
    document = read_pyproject(path.parent, ignore_errors=True)
    parts = {file: ProjectPart(path)}
    for name in extras_in(document):
        parts[f"{file}, extra {name}"] = ProjectPart(path, extras=(name,))
    for name in groups_in(document):
        parts[f"{file}, group {name}"] = ProjectPart(path, groups=(name,))
    for name, part in parts.items():
        yield RequirementSet(name, tuple(_declared(part)), path.parent)


def _declared(part: ProjectPart) -> list[str]:
    try:
        document, listed = part.document, part.lines()
    except (ValueError, OSError):  # it did not install before either
        return []
    sources = table_at(document, "tool", "uv", "sources")
    not_on_an_index = [name for name, source in sources.items() if list(source) != ["index"]]
    lines = []
    for line in listed:
        requirement, name = as_requirement(line), requirement_name(line)
        if requirement and name == name_in(document):  # all = ["myproject[gpu,test]"]
            if not requirement.extras <= set(part.extras):
                return _declared(replace(part, extras=(*part.extras, *sorted(requirement.extras))))
        # A package from a repository or a folder is not the one of that name on PyPI.
        elif requirement and (package_named(name) or not is_among(name, not_on_an_index)):
            lines.append(line)
    return lines


def _home(folder: Path, project: Path) -> Path:
    """The nearest project that holds this folder."""
    inside = [each for each in (folder, *folder.parents) if each.is_relative_to(project)]
    return next((each for each in inside if (each / PYPROJECT).is_file()), project)


def _around(project: Path, file: str, line: int) -> Iterator[RequirementSet]:
    """What is pinned beside torch in one `pip install`, or in one list such as tox's `deps`."""
    source = read_text_file(project, file) if (project / file).is_file() else None
    if not source or is_matrix(source) or line > len(source.lines):
        return
    surroundings = Surroundings(source)
    command = " ".join(map(surroundings.code, source.command_lines(line)))
    if re.search(r"\binstall\b", command):
        candidates = []
        for part in re.split(r"&&|\|\||;\s", command):
            if re.search(r"\bpip\d?\b.*\btorch[=~]=", part) and "--no-deps" not in part:
                candidates.append(_of_command(project, file, part))
    elif command.count("==") > 1:
        lists = re.findall(r"\[([^\[\]]*\btorch==[^\[\]]*)\]", command)
        candidates = [_PINNED_WORD.findall(items) for items in lists]
    elif re.search(r"\btorch *[=~]=", command):
        items = (surroundings.code(number).strip(" \t-,\"'") for number in _list_around(source, line))
        candidates = [[item for item in items if as_requirement(item) and "=" in item]]
    else:
        return
    for lines in candidates:
        if set(map(requirement_name, lines)) - {"", "torch"}:
            yield RequirementSet(f"{file}:{line}", tuple(lines), project)


def _of_command(project: Path, file: str, command: str) -> list[str]:
    lines = _PINNED_WORD.findall(command)
    lines += [f"--extra-index-url {url}" for url in _INDEX_OPTION.findall(command)]
    for name in _FILE_OPTION.findall(command):
        # Scripts run from their own folder, or from the project's.
        paths = [folder / name for folder in ((project / file).parent, project) if (folder / name).is_file()]
        if paths and paths[0].resolve().is_relative_to(project.resolve()):
            lines += _Reading(project).lines((f"-r {paths[0]}",))
    return lines


def _list_around(source: TextFile, line: int) -> range:
    def is_item(number: int) -> bool:
        return 1 <= number <= len(source.lines) and 0 < source.indent(number) == source.indent(line)

    first = last = line
    while is_item(first - 1):
        first -= 1
    while is_item(last + 1):
        last += 1
    return range(first, last + 1)

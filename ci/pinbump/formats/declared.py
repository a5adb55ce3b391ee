"""The dependencies that a pyproject.toml declares, in the standard tables, uv's, Poetry's or PDM's."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dependency_groups
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pinbump.formats import poetry
from pinbump.util.pyproject import PYPROJECT, MalformedToml, read_pyproject, read_toml, table_at
from pinbump.util.text import suggest

_PROJECT_ROOT = "${PROJECT_ROOT}"
ARCHIVES = (".whl", ".tar.gz", ".zip")


def as_requirement(line: str) -> Requirement | None:
    try:
        return None if line.endswith(ARCHIVES) and "@" not in line else Requirement(line)
    except InvalidRequirement:
        return None


@cache
def requirement_name(line: str) -> str:
    requirement = as_requirement(line)
    return canonicalize_name(requirement.name) if requirement else ""


@dataclass(frozen=True)
class ProjectPart:
    """A choice among one pyproject.toml's dependencies."""

    pyproject: Path
    main: bool = True
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()

    @property
    def document(self) -> dict[str, Any]:
        try:
            return read_toml(self.pyproject)
        except MalformedToml as error:
            raise ValueError(str(error)) from None

    @property
    def is_poetry(self) -> bool:
        document = self.document
        has_moved_to_uv = "project" in document and table_at(document, "tool", "uv", "sources")
        return bool(poetry.settings_of(document)) and not has_moved_to_uv

    @property
    def is_read_by_uv(self) -> bool:
        """Poetry and PDM have tables and spellings that uv does not know."""
        pdm = table_at(self.document, "tool", "pdm")
        return (
            not self.is_poetry and "dev-dependencies" not in pdm and _PROJECT_ROOT not in str(self.document)
        )

    @property
    def poetry_groups(self) -> list[str]:
        return [poetry.MAIN, *self.groups] if self.main else list(self.groups)

    def check(self) -> None:
        """Raises ValueError for a group or an extra that the file lacks."""
        document, file = self.document, self.pyproject.name
        check_names(self.groups, groups_in(document), f"{file} has no such dependency group.")
        if "optional-dependencies" not in table_at(document, "project").get("dynamic", ()):
            check_names(self.extras, extras_in(document), f"{file} has no such extra.")

    def lines(self) -> list[str]:
        """As requirements. Those that a build computes are not among them. Raises ValueError."""
        if self.is_poetry:
            found = poetry.dependencies(self.pyproject, self.poetry_groups, self.extras)
            return [poetry.line_of(dependency) for dependency in found]
        document = self.document
        project = table_at(document, "project")
        try:
            lines = list(project.get("dependencies", ())) if self.main else []
            for name, listed in table_at(project, "optional-dependencies").items():
                if is_among(name, self.extras):
                    lines += listed
            for name in self.groups:
                lines += _group(document, name)
        except (LookupError, TypeError) as error:
            raise ValueError(f"{error}.") from None
        return [with_project_root(str(line), self.pyproject.parent) for line in lines]


def _group(document: dict[str, Any], name: str) -> list[str]:
    groups = table_at(document, "dependency-groups")
    lines = list(dependency_groups.resolve(groups, name)) if is_among(name, groups) else []
    lines += table_at(document, "tool", "pdm", "dev-dependencies").get(name, [])
    if name == "dev":
        lines += table_at(document, "tool", "uv").get("dev-dependencies", [])
    return lines


def with_project_root(line: str, folder: Path) -> str:
    """PDM writes a local dependency as file:///${PROJECT_ROOT}/path."""
    return line.replace(f"file:///{_PROJECT_ROOT}", folder.resolve().as_uri())


def is_among(name: str, names: Collection[str]) -> bool:
    return canonicalize_name(name) in map(canonicalize_name, names)


def check_names(wanted: Collection[str], offered: Collection[str], complaint: str) -> None:
    for name in wanted:
        if not is_among(name, offered):
            raise ValueError(f"{complaint} {suggest(name, offered)}".strip())


def groups_in(document: dict[str, Any]) -> list[str]:
    names = [*table_at(document, "dependency-groups"), *poetry.groups_of(document)]
    names += table_at(document, "tool", "pdm", "dev-dependencies")
    if "dev-dependencies" in table_at(document, "tool", "uv"):
        names.append("dev")
    return list(dict.fromkeys(names))


def extras_in(document: dict[str, Any]) -> list[str]:
    standard = table_at(document, "project", "optional-dependencies")
    return list(standard or table_at(poetry.settings_of(document), "extras"))


def name_in(document: dict[str, Any]) -> str:
    name = table_at(document, "project").get("name") or poetry.settings_of(document).get("name")
    return canonicalize_name(str(name)) if name else ""


def is_package(folder: Path, document: dict[str, Any]) -> bool:
    """Whether `uv sync`, `poetry install` or `pdm sync` would install the project itself."""
    settings = poetry.settings_of(document)
    if not settings and not (folder / "poetry.lock").is_file():
        default = "build-system" in document and bool(name_in(document))
        pdm = table_at(document, "tool", "pdm").get("distribution", default)
        return bool(table_at(document, "tool", "uv").get("package", pdm))
    if settings.get("package-mode") is False or not name_in(document):
        return False
    if not settings and "build-system" in document:
        return True
    # Poetry 1 had no package-mode, and passed over a project that has no module of its own name.
    module = re.sub(r"[-.]", "_", name_in(document))
    places = (module, f"{module}.py", f"src/{module}", f"src/{module}.py")
    return "packages" in settings or any((folder / place).exists() for place in places)


def all_lines(folder: Path) -> list[str]:
    """The requirements of a project with all its groups and extras. Empty if they cannot be read."""
    document = read_pyproject(folder, ignore_errors=True)
    part = ProjectPart(folder / PYPROJECT, True, tuple(groups_in(document)), tuple(extras_in(document)))
    return lines_or_none(part)


def lines_or_none(part: ProjectPart) -> list[str]:
    """For those who only look. A run explains a table that is malformed."""
    try:
        return part.lines()
    except (ValueError, OSError):
        return []


def members_of(root: Path) -> dict[str, Path]:
    """The projects of a uv workspace by name, its root among them."""
    workspace = table_at(read_pyproject(root, ignore_errors=True), "tool", "uv", "workspace")
    found = [folder for each in workspace.get("members", ()) if each != "." for folder in root.glob(each)]
    folders = [root, *(folder for folder in sorted(found) if workspace_root(folder) == root)]
    names = {name_in(read_pyproject(folder, ignore_errors=True)): folder for folder in folders}
    return {name: folder for name, folder in names.items() if name}


def workspace_root(folder: Path) -> Path:
    """The root of the uv workspace that a folder is a member of, or else the folder."""
    for parent in folder.parents:
        workspace = table_at(read_pyproject(parent, ignore_errors=True), "tool", "uv", "workspace")
        is_member, is_left_out = (
            any(folder.match(str(parent / pattern)) for pattern in workspace.get(key, ()))
            for key in ("members", "exclude")
        )
        if is_member and not is_left_out:
            return parent
    return folder

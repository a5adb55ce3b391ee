"""A Poetry project's pyproject.toml. poetry-core reads the requirements, as they have their own syntax."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name

from pinbump.util.pyproject import read_toml, table_at

if TYPE_CHECKING:
    from poetry.core.packages.dependency import Dependency
    from poetry.core.packages.project_package import ProjectPackage

MAIN = "main"


def settings_of(document: dict[str, Any]) -> dict[str, Any]:
    return table_at(document, "tool", "poetry")


def groups_of(document: dict[str, Any]) -> dict[str, bool]:
    """Each group that [tool.poetry] names, and whether `poetry install` takes it."""
    settings = settings_of(document)
    groups = {"dev": True} if "dev-dependencies" in settings else {}
    for name in table_at(settings, "group"):
        groups[name] = not table_at(settings, "group", name).get("optional")
    return groups


def sources_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    sources = settings_of(document).get("source")
    return [each for each in sources if isinstance(each, dict)] if isinstance(sources, list) else []


def sources_by_package(document: dict[str, Any]) -> dict[str, str]:
    """The name of the source of each dependency that names one."""
    settings = settings_of(document)
    tables = [table_at(settings, "dependencies"), table_at(settings, "dev-dependencies")]
    tables += [table_at(settings, "group", name, "dependencies") for name in table_at(settings, "group")]
    found: dict[str, str] = {}
    for name, value in (item for table in tables for item in table.items()):
        for choice in value if isinstance(value, list) else [value]:
            if isinstance(choice, dict) and "source" in choice:
                found.setdefault(canonicalize_name(name), choice["source"])
    return found


def dependencies(pyproject: Path, groups: Collection[str], extras: Collection[str]) -> list["Dependency"]:
    """Those of these groups, of which MAIN is one. Raises ValueError with the cause."""
    package = _package(pyproject, pyproject.stat().st_mtime_ns)
    chosen = {canonicalize_name(extra) for extra in extras}
    found = []
    for group in filter(package.has_dependency_group, groups):
        for dependency in package.dependency_group(group).dependencies_for_locking:
            is_wanted = not dependency.is_optional() or chosen.intersection(dependency.in_extras)
            if is_wanted and dependency.marker.only("extra").validate({"extra": chosen}):
                found.append(dependency)
    return found


def line_of(dependency: "Dependency") -> str:
    return dependency.to_pep_508(with_extras=False)


def git_url(url: str) -> str:
    """poetry.lock may have scp's form, git@host:path."""
    return url if "://" in url else f"ssh://{url.replace(':', '/', 1)}"


def holds(marker: str, environment: dict[str, Any]) -> bool:
    """In poetry.lock, `extra` stands for all the chosen extras at once."""
    from poetry.core.version.markers import parse_marker

    return parse_marker(marker).validate(environment)


def allows(constraint: str, version: str) -> bool:
    from poetry.core.constraints.version import Version, parse_constraint

    return parse_constraint(constraint).allows(Version.parse(version))


@lru_cache(maxsize=8)
def _package(pyproject: Path, _changed: int) -> "ProjectPackage":
    from poetry.core.factory import Factory  # slow to import, and often not needed
    from poetry.core.pyproject.toml import PyProjectTOML

    class Decoded(PyProjectTOML):
        """Poetry's own reader stops at a byte order mark."""

        @property
        def data(self) -> dict[str, Any]:
            return document

    document = read_toml(pyproject)
    document.setdefault("tool", {}).setdefault("poetry", {})
    try:
        package = Factory.get_package(pyproject.parent.name, "0")
        Factory.configure_package(package, Decoded(pyproject), pyproject.parent)
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(f"Poetry cannot read {pyproject.name}: {error}.") from None
    return package

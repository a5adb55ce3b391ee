"""pdm.lock"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats import declared
from pinbump.formats.locks.base import (
    LockedPackage,
    LockFormat,
    ProjectLock,
    Reading,
    Table,
    ToolCommands,
    direct_line,
    hashed_files,
)
from pinbump.util.pyproject import table_at

_MAIN = "default"


class PdmLock(LockFormat):
    name = "pdm.lock"
    required_keys = ("metadata", "package")
    hashes_sources = True

    def default_groups(self, lock: Table, pyproject: Table) -> list[str]:
        """`pdm sync` takes every development group that is locked."""
        locked = table_at(lock, "metadata").get("groups")
        return [
            name for name in declared.groups_in(pyproject) if not locked or declared.is_among(name, locked)
        ]

    def own_groups(self, lock: Table) -> list[str]:
        return [_MAIN]

    def read(self, reading: Reading) -> ProjectLock:
        """An older lock names no groups. Its versions then hold for whatever the project requires."""
        chosen = [_MAIN, *reading.part.groups, *reading.part.extras]
        packages: dict[str, LockedPackage] = {}
        for table in reading.lock["package"]:
            is_chosen = any(declared.is_among(group, chosen) for group in table.get("groups", chosen))
            if is_chosen and _applies(table, reading.environment):
                packages[canonicalize_name(table["name"])] = _package(table, reading)
        packages.pop(declared.name_in(reading.part.document), None)  # it is an `install` step of its own
        if all("groups" in table for table in reading.lock["package"]):
            return ProjectLock.installing_all(packages, names_indexes=False)
        return ProjectLock(packages, names_indexes=False)

    def update(
        self, versions: Mapping[str, str], lock: Table, pyproject: Table, *, is_pinned: bool
    ) -> ToolCommands:
        again = ("pdm", "lock", "--update-reuse")
        if is_pinned:
            return ToolCommands((again,))
        pins = [f"{package}=={version}" for package, version in versions.items()]
        return ToolCommands(
            (("pdm", "add", "--no-sync", "--update-reuse", *pins), again), undoes_manifest=True
        )

    def index_variables(self, path: Path, pypi: str) -> dict[str, str]:
        return {"PDM_PYPI_URL": pypi}  # a source of the project that is named pypi wins over this


def _applies(table: Table, environment: dict[str, str]) -> bool:
    if "marker" in table and not Marker(table["marker"]).evaluate(environment):
        return False
    return SpecifierSet(table.get("requires_python", "")).contains(environment["python_full_version"])


def _package(table: Table, reading: Reading) -> LockedPackage:
    name, inside = canonicalize_name(table["name"]), table.get("subdirectory")
    older = table_at(reading.lock, "metadata", "files").get(f"{table['name']} {table.get('version')}", ())
    files = hashed_files(table.get("files") or older)
    locked = LockedPackage(name, Version(table["version"]) if "version" in table else None, files=files)
    if "git" in table:
        address = f"git+{table['git']}@{table['revision']}"
        return replace(locked, line=direct_line(name, address, inside), is_repository=True)
    if place := table.get("path") or table.get("url"):
        address = declared.with_project_root(place, reading.path.parent)
        address = address if "://" in address else reading.address_of(address)
        return replace(locked, line=direct_line(name, address, inside, editable=table.get("editable", False)))
    return locked

"""poetry.lock"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats import declared, poetry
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


class PoetryLock(LockFormat):
    name = "poetry.lock"
    required_keys = ("metadata",)  # Poetry writes it last, so a file that is cut short lacks it
    hashes_sources = True

    def is_used_by(self, pyproject: Table) -> bool:
        return bool(poetry.settings_of(pyproject)) or "poetry" in str(pyproject.get("build-system"))

    def default_groups(self, lock: Table, pyproject: Table) -> list[str]:
        return [name for name in declared.groups_in(pyproject) if poetry.groups_of(pyproject).get(name, True)]

    def own_groups(self, lock: Table) -> list[str]:
        return [poetry.MAIN]

    def read(self, reading: Reading) -> ProjectLock:
        """Before lock-version 2.1 the lock names no groups, so this follows the dependencies by name."""
        part = reading.part
        environment = {**reading.environment, "extra": set(map(canonicalize_name, part.extras))}
        tables: dict[str, list[Table]] = {}
        for table in reading.lock.get("package", ()):
            if _applies(table, part.poetry_groups, environment):
                tables.setdefault(canonicalize_name(table["name"]), []).append(table)
        direct = poetry.dependencies(part.pyproject, part.poetry_groups, part.extras)
        direct = [each for each in direct if poetry.holds(str(each.marker), environment)]
        limits = {str(each.name): str(each.constraint) for each in direct}
        packages: dict[str, LockedPackage] = {}
        pending = list(limits)
        while pending:
            name = pending.pop()
            if name in tables and name not in packages:
                table = _best(tables[name], limits.get(name, "*"), reading.accelerator)
                packages[name] = _package(name, table, reading)
                pending += map(canonicalize_name, table.get("dependencies", ()))
        return ProjectLock(packages)

    def update(
        self, versions: Mapping[str, str], lock: Table, pyproject: Table, *, is_pinned: bool
    ) -> ToolCommands:
        """`poetry update` takes the newest version that pyproject.toml allows, so a range needs a detour."""
        if is_pinned:
            return ToolCommands((("poetry", "update", "--lock", *versions),))
        pins = [f"{package}=={version}" for package, version in versions.items()]
        source = poetry.sources_by_package(pyproject).get("torch")
        add = ("poetry", "add", "--lock", *(("--source", source) if source else ()), *pins)
        # Without this option, Poetry 1 upgrades every package. Poetry 2 refuses it.
        is_of_poetry_1 = table_at(lock, "metadata").get("lock-version", "2.1") < "2.1"
        again = ("poetry", "lock", *(("--no-update",) if is_of_poetry_1 else ()))
        return ToolCommands((add, again), undoes_manifest=True, if_offered="--no-update")


def _applies(table: Table, groups: list[str], environment: dict[str, Any]) -> bool:
    if not poetry.allows(table.get("python-versions", "*"), environment["python_full_version"]):
        return False
    markers = table.get("markers", "")
    for group in table.get("groups", [poetry.MAIN]):
        marker = markers.get(group, "") if isinstance(markers, dict) else markers
        if declared.is_among(group, groups) and poetry.holds(marker, environment):
            return True
    return False


def _best(tables: list[Table], limit: str, accelerator: str) -> Table:
    def rank(table: Table) -> tuple[bool, bool, Version]:
        version = Version(table["version"])
        return poetry.allows(limit, str(version)), version.local == accelerator, version

    return max(tables, key=rank)


def _package(name: str, table: Table, reading: Reading) -> LockedPackage:
    files = table.get("files") or table_at(reading.lock, "metadata", "files").get(name, ())
    locked = LockedPackage(name, Version(table["version"]), files=hashed_files(files))
    source = table.get("source", {})
    url, inside = source.get("url", ""), source.get("subdirectory")
    match source.get("type"):
        case None:
            return locked
        case "legacy":
            return replace(locked, index=url)
        case "git":
            address = f"git+{poetry.git_url(url)}@{source['resolved_reference']}"
            return replace(locked, line=direct_line(name, address, inside), is_repository=True)
        case "url":
            return replace(locked, line=direct_line(name, url, inside))
        case "file" | "directory":
            line = direct_line(name, reading.address_of(url), inside, editable=bool(table.get("develop")))
            return replace(locked, line=line)
    raise ValueError(f"{name} has an unknown kind of source")

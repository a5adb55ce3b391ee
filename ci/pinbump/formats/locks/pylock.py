"""The standard pylock.toml, as pip, uv and PDM write it."""

import re
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats import declared
from pinbump.formats.locks.base import LockedPackage, LockFormat, ProjectLock, Reading, Table, direct_line


class StandardLock(LockFormat):
    name = "pylock.toml"
    packages_key = "packages"
    required_keys = ("lock-version", "packages")
    needs_pyproject = False

    def is_named(self, name: str) -> bool:
        return bool(re.fullmatch(r"pylock\.([^.]+\.)?toml", name))

    def default_groups(self, lock: Table, pyproject: Table) -> list[str]:
        return list(lock.get("default-groups", ()))

    def own_groups(self, lock: Table) -> list[str]:
        return [*lock.get("dependency-groups", ()), *lock.get("default-groups", ())]

    def read(self, reading: Reading) -> ProjectLock:
        part, project = reading.part, reading.part.document
        # A default group that the project does not declare, as PDM's `default`, holds its dependencies.
        default = reading.lock.get("default-groups", ())
        main = [name for name in default if not declared.is_among(name, declared.groups_in(project))]
        chosen = {"extras": frozenset(part.extras), "dependency_groups": frozenset([*part.groups, *main])}
        # The project is an `install` step of its own.
        itself = declared.name_in(project) if declared.is_package(part.pyproject.parent, project) else ""
        packages = {}
        for table in reading.lock["packages"]:
            name, marker = canonicalize_name(table["name"]), table.get("marker")
            if name != itself and (
                not marker or Marker(marker).evaluate(reading.environment | chosen, "lock_file")
            ):
                packages[str(name)] = _package(name, table, reading)
        return ProjectLock.installing_all(packages)


def _package(name: str, table: Table, reading: Reading) -> LockedPackage:
    def address(file: Table) -> str:
        return reading.address_of(file["path"]) if "path" in file else str(file["url"])

    downloads = [*table.get("wheels", ()), *(table[key] for key in ("sdist", "archive") if key in table)]
    files = {
        file["hashes"]["sha256"].lower(): unquote(urlsplit(address(file)).path).rpartition("/")[2]
        for file in downloads
        if "sha256" in file.get("hashes", ())
    }
    locked = LockedPackage(name, Version(table["version"]) if "version" in table else None, files=files)
    if vcs := table.get("vcs"):
        line = direct_line(name, f"{vcs['type']}+{address(vcs)}@{vcs['commit-id']}", vcs.get("subdirectory"))
        return replace(locked, line=line, is_repository=True)
    if file := table.get("directory") or table.get("archive"):
        line = direct_line(
            name, address(file), file.get("subdirectory"), editable=file.get("editable", False)
        )
        return replace(locked, line=line)
    if "index" in table:
        return replace(locked, index=table["index"])
    if not downloads:
        raise ValueError(f"{name} has no file")
    return replace(locked, addresses=tuple(map(address, downloads)))

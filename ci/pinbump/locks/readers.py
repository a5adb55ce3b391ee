"""Reading uv.lock, pylock.toml and poetry.lock. uv exports its own lock, so two readers do for three."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import Package, PylockValidationError
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.locks import lock as locks
from pinbump.locks.project_lock import LockedPackage, ProjectLock, roots_of
from pinbump.locks.uv import Uv
from pinbump.matrix import declared, poetry
from pinbump.matrix.declared import ProjectPart
from pinbump.matrix.install_steps import requirement_name
from pinbump.matrix.locked import POETRY_LOCK, UV_LOCK
from pinbump.model.results import SetupFailed
from pinbump.util.pyproject import MalformedToml, read_toml, table_at
from pinbump.util.text import one_line
from pinbump.wheels.index_reader import in_parallel
from pinbump.wheels.pages import link_to
from pinbump.wheels.targets import WheelTarget, best_of, fits

_DAMAGE = (
    *(MalformedToml, PylockValidationError, UndefinedComparison, UndefinedEnvironmentName),
    *(ValueError, LookupError, TypeError, AttributeError),
)


@dataclass(frozen=True)
class LockReader:
    uv: Uv
    target: WheelTarget
    path: Path
    part: ProjectPart  # the groups and extras to read
    scratch: Path

    def read(self, shown: str) -> ProjectLock:
        """Raises SetupFailed."""
        try:
            if self.path.name == POETRY_LOCK:
                return ProjectLock(shown, self._poetry())
            if self.path.name == UV_LOCK:
                packages = self._pylock(self._exported(), self.scratch)
                return ProjectLock(shown, packages, roots_of(packages), tuple(self._changes_since_uv()))
            packages = self._pylock(read_toml(self.path), self.path.parent)
            return ProjectLock(shown, packages, roots_of(packages))
        except _DAMAGE as error:
            raise SetupFailed(f"{shown} is damaged: {one_line(repr(error))}") from error

    def _exported(self) -> dict[str, Any]:
        output = self.scratch / "pylock.exported.toml"
        arguments: list[str | Path] = ["export", "--frozen", "--offline", "--quiet", "--no-default-groups"]
        arguments += ["--project", self.part.pyproject.parent, "--no-emit-project", "--output-file", output]
        arguments += [f"--group={name}" for name in self.part.groups]
        arguments += [f"--extra={name}" for name in self.part.extras]
        self.uv.run(f"reading {UV_LOCK}", arguments)
        return read_toml(output)

    def _changes_since_uv(self) -> Iterator[str]:
        """uv.lock records what was declared. `uv lock --check` would ask every index, torch's too."""
        document = self.part.document
        tables = read_toml(self.path)["package"]
        own: dict[str, Any] = next(
            (table for table in tables if table["name"] == declared.name_in(document)), {}
        )
        recorded = list(table_at(own, "metadata").get("requires-dist", ()))
        if not table_at(document, "project").get("dynamic"):
            whole = replace(self.part, groups=(), extras=tuple(declared.extras_in(document)))
            names = set(map(requirement_name, whole.lines()))
            for name in sorted({table["name"] for table in recorded} - names):
                yield f"{name} is no longer required"
        for group in table_at(own, "metadata", "requires-dev").values():
            recorded += group
        for name, source in table_at(document, "tool", "uv", "sources").items():
            before = [table for table in recorded if table["name"] == canonicalize_name(name)]
            if before and isinstance(source, dict) and not any(_is_source(source, each) for each in before):
                yield f"{name} has another source now"

    def _pylock(self, document: dict[str, Any], start: Path) -> dict[str, LockedPackage]:
        chosen = {"extras": frozenset(self.part.extras), "dependency_groups": frozenset(self.part.groups)}
        environment = self.target.environment | chosen
        project = self.part.document
        # The project is an `install` step of its own.
        itself = declared.name_in(project) if declared.is_package(self.part.pyproject.parent, project) else ""
        packages = []
        for package in locks.parse(document).packages:
            if package.name != itself and (
                not package.marker or package.marker.evaluate(environment, "lock_file")
            ):
                packages.append(locks.relocated(package, path=lambda path: (start / path).resolve().as_uri()))
        return {package.name: package for package in in_parallel(self._from_pylock, packages)}

    def _from_pylock(self, package: Package) -> LockedPackage:
        """Its paths are file: addresses by now."""
        downloads = locks.downloads_of(package)
        files = {}
        for file in downloads:
            if "sha256" in file.hashes:
                files[file.hashes["sha256"].lower()] = locks.filename_of(file)
        locked = LockedPackage(package.name, package.version, files=files)
        if package.directory:
            return replace(
                locked, line=_folder(package.name, package.directory.path, package.directory.editable)
            )
        if vcs := package.vcs:
            address = f"{vcs.type}+{vcs.url or vcs.path}@{vcs.commit_id}"
            return replace(locked, line=_direct(package.name, address, vcs.subdirectory), is_repository=True)
        if archive := package.archive:
            return replace(
                locked, line=_direct(package.name, archive.path or archive.url, archive.subdirectory)
            )
        if package.index:
            return replace(locked, index=package.index)
        # pip and `uv pip compile` name no index. Only the hashes show whether a package is PyPI's.
        if package.name == "torch" or (package.version and package.version.local == self.target.accelerator):
            return LockedPackage(package.name, package.version)  # the cell's channel supplies these
        addresses = [file.path or file.url or "" for file in downloads]
        listed = self.uv.reader.page("pypi", "", package.name).links
        if any(link.sha256 in files or link.url in addresses for link in listed):
            return locked
        links = [link_to(address, "", {}) for address in addresses if address.endswith(".whl")]
        fitting = [link for link in links if link and fits(link, self.target)]
        address = best_of(fitting, self.target).url if fitting else addresses[-1]
        return replace(locked, line=_direct(package.name, address))

    def _poetry(self) -> dict[str, LockedPackage]:
        """Before lock-version 2.1 the lock names no groups, so this follows the dependencies by name."""
        tables: dict[str, list[dict[str, Any]]] = {}
        for table in read_toml(self.path).get("package", ()):
            if self._applies(table):
                tables.setdefault(canonicalize_name(table["name"]), []).append(table)
        direct = poetry.dependencies(self.part.pyproject, self.part.poetry_groups, self.part.extras)
        direct = [each for each in direct if poetry.holds(str(each.marker), self._poetry_environment)]
        limits = {str(each.name): str(each.constraint) for each in direct}
        packages: dict[str, LockedPackage] = {}
        pending = list(limits)
        while pending:
            name = pending.pop()
            if name in tables and name not in packages:
                table = self._best_table(tables[name], limits.get(name, "*"))
                packages[name] = self._from_poetry(name, table)
                pending += map(canonicalize_name, table.get("dependencies", ()))
        return packages

    def _best_table(self, tables: list[dict[str, Any]], limit: str) -> dict[str, Any]:
        def rank(table: dict[str, Any]) -> tuple[bool, bool, Version]:
            version = Version(table["version"])
            return poetry.allows(limit, str(version)), version.local == self.target.accelerator, version

        return max(tables, key=rank)

    @property
    def _poetry_environment(self) -> dict[str, Any]:
        return self.target.environment | {"extra": set(map(canonicalize_name, self.part.extras))}

    def _applies(self, table: dict[str, Any]) -> bool:
        if not poetry.allows(table.get("python-versions", "*"), self.target.full_python):
            return False
        markers = table.get("markers", "")
        for group in table.get("groups", [poetry.MAIN]):
            marker = markers.get(group, "") if isinstance(markers, dict) else markers
            is_chosen = declared.is_among(group, self.part.poetry_groups)
            if is_chosen and poetry.holds(marker, self._poetry_environment):
                return True
        return False

    def _from_poetry(self, name: str, table: dict[str, Any]) -> LockedPackage:
        files = {}
        older = table_at(read_toml(self.path), "metadata", "files") if "files" not in table else {}
        for file in table.get("files") or older.get(name, ()):
            algorithm, _, digest = file["hash"].partition(":")
            if algorithm == "sha256":
                files[digest] = file["file"]
        locked = LockedPackage(name, Version(table["version"]), files=files)
        source = table.get("source", {})
        url, inside = source.get("url", ""), source.get("subdirectory")
        match source.get("type"):
            case None:
                return locked
            case "legacy":
                return replace(locked, index=url)
            case "git":
                address = f"git+{poetry.git_url(url)}@{source['resolved_reference']}"
                return replace(locked, line=_direct(name, address, inside), is_repository=True)
            case "url":
                return replace(locked, line=_direct(name, url, inside))
            case "file":
                return replace(
                    locked, line=_direct(name, (self.path.parent / url).resolve().as_uri(), inside)
                )
            case "directory":
                folder = (self.path.parent / url).resolve().as_uri()
                return replace(locked, line=_folder(name, folder, table.get("develop")))
        raise ValueError(f"{name} has an unknown kind of source")


def _direct(name: str, address: str | None, subdirectory: str | None = None) -> str:
    return f"{name} @ {address}#subdirectory={subdirectory}" if subdirectory else f"{name} @ {address}"


def _folder(name: str, address: str, editable: bool | None) -> str:
    return f"-e {name} @ {address}" if editable else f"{name} @ {address}"


def _is_source(source: dict[str, Any], recorded: dict[str, Any]) -> bool:
    """Whether an entry of [tool.uv.sources] is still the one that uv.lock recorded."""
    if "git" in source:
        address = unquote(recorded.get("git", ""))
        references = [f"{kind}={source[kind]}" for kind in ("rev", "tag", "branch") if kind in source]
        return bool(address) and set(references) <= set(urlsplit(address).query.split("&"))
    return bool(recorded.keys() - {"name", "specifier", "marker", "extras"})

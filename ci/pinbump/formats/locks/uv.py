"""uv.lock. uv itself says which of its packages a choice of groups and extras takes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats import declared
from pinbump.formats.locks.base import LockedPackage, LockFormat, ProjectLock, Reading, Table, ToolCommands
from pinbump.util.pyproject import read_pyproject, read_toml, table_at


class UvLock(LockFormat):
    name = "uv.lock"
    required_keys = ("version", "package")

    def default_groups(self, lock: Table, pyproject: Table) -> list[str]:
        default = table_at(pyproject, "tool", "uv").get("default-groups", ["dev"])
        offered = declared.groups_in(pyproject)
        return [name for name in offered if default == "all" or declared.is_among(name, default)]

    def read(self, reading: Reading) -> ProjectLock:
        tables = reading.lock["package"]
        packages = {}
        for line in _exported(reading):
            requirement, _, marker = line.partition(" ; ")
            if not marker or Marker(marker).evaluate(reading.environment):
                package = _package(requirement.strip(), tables, reading)
                packages[package.name] = package
        others = {each["name"]: Version(each["version"]) for each in tables if "registry" in each["source"]}
        return ProjectLock.installing_all(packages, stale=tuple(_changes(reading)), other_versions=others)

    def update(
        self, versions: Mapping[str, str], lock: Table, pyproject: Table, *, is_pinned: bool
    ) -> ToolCommands:
        torches = {version.partition("+")[0] for name, version in self.versions(lock) if name == "torch"}
        return upgrading(("uv", "lock"), versions, len(torches))

    def index_variables(self, path: Path, pypi: str) -> dict[str, str]:
        """Whoever made the lock had some index in place of PyPI. With another, every package would move."""
        settings = f"{read_pyproject(path.parent)} {read_toml(path.with_name('uv.toml'))}"
        registries = {
            table_at(each, "source").get("registry", "") for each in read_toml(path).get("package", ())
        }
        undeclared = [url for url in registries if url.partition("://")[2].rstrip("/") not in settings]
        return {"UV_DEFAULT_INDEX": undeclared[0]} if len(undeclared) == 1 else {}


def upgrading(command: Sequence[str], versions: Mapping[str, str], torches: int) -> ToolCommands:
    """Some fork of a lock may have to keep an older torch, which `==` forbids and `<=` allows."""

    def with_operator(operator: str) -> tuple[str, ...]:
        pins = [f"{package}{operator}{version}" for package, version in versions.items()]
        return (*command, *(word for pin in pins for word in ("--upgrade-package", pin)))

    if torches > 1:
        return ToolCommands((with_operator("<="),))
    return ToolCommands((with_operator("=="),), otherwise=with_operator("<="))


def _exported(reading: Reading) -> list[str]:
    """As requirements. To export a pylock.toml, uv would download each wheel that has no hash."""
    part, output = reading.part, reading.scratch / "exported.txt"
    arguments: list[str | Path] = ["export", "--frozen", "--offline", "--quiet", "--no-default-groups"]
    arguments += ["--no-hashes", "--no-header", "--no-annotate", "--no-emit-project"]
    arguments += ["--project", part.pyproject.parent, "--output-file", output]
    arguments += [f"--group={name}" for name in part.groups]
    arguments += [f"--extra={name}" for name in part.extras]
    reading.run_uv(arguments)
    return [line for line in output.read_text("utf-8").splitlines() if line.strip()]


def _package(requirement: str, tables: list[Table], reading: Reading) -> LockedPackage:
    start = reading.path.parent
    if found := re.fullmatch(r"([\w.-]+)==(.+)", requirement):
        fitting = [each for each in tables if (each["name"], each.get("version")) == found.groups()]
        table = max(fitting, key=lambda each: _applies(each, reading))
        index = table["source"]["registry"]
        return replace(_locked(table), index=index if "://" in index else (start / index).resolve().as_uri())
    if found := re.fullmatch(r"([\w.-]+) @ (.+)", requirement):
        table = next(each for each in tables if each["name"] == found[1] and "registry" not in each["source"])
        return replace(_locked(table), line=requirement, is_repository="git" in table["source"])
    path = requirement.removeprefix("-e ")
    place = (start / path).resolve().as_uri() if "://" not in path else path
    for table in tables:
        if any((start / str(each)).resolve().as_uri() == place for each in table["source"].values()):
            editable = "-e " if path != requirement else ""
            return replace(_locked(table), line=f"{editable}{table['name']} @ {place}")
    raise ValueError(f"no package is at {path}")


def _applies(table: Table, reading: Reading) -> bool:
    return any(Marker(each).evaluate(reading.environment) for each in table.get("resolution-markers", ()))


def _locked(table: Table) -> LockedPackage:
    files = {}
    for file in [*table.get("wheels", ()), table.get("sdist", {})]:
        algorithm, _, digest = file.get("hash", "").partition(":")
        address = file.get("url") or file.get("path") or file.get("filename", "")
        if algorithm == "sha256":
            files[digest] = unquote(urlsplit(address).path).rpartition("/")[2]
    # With one hash missing, as every nightly's is, the others would rule out that file.
    is_whole = all("hash" in wheel for wheel in table.get("wheels", ()))
    version = Version(table["version"]) if "version" in table else None
    return LockedPackage(table["name"], version, files=files if is_whole else {})


def _changes(reading: Reading) -> Iterator[str]:
    """uv.lock records what was declared. `uv lock --check` would ask every index, torch's too."""
    document = reading.part.document
    own: Table = next((t for t in reading.lock["package"] if t["name"] == declared.name_in(document)), {})
    recorded = list(table_at(own, "metadata").get("requires-dist", ()))
    if not table_at(document, "project").get("dynamic"):
        whole = replace(reading.part, groups=(), extras=tuple(declared.extras_in(document)))
        names = set(map(declared.requirement_name, whole.lines()))
        for name in sorted({table["name"] for table in recorded} - names):
            yield f"{name} is no longer required"
    for group in table_at(own, "metadata", "requires-dev").values():
        recorded += group
    for name, source in table_at(document, "tool", "uv", "sources").items():
        before = [table for table in recorded if table["name"] == canonicalize_name(name)]
        if before and isinstance(source, dict) and not any(_is_source(source, each) for each in before):
            yield f"{name} has another source now"


def _is_source(source: Table, recorded: Table) -> bool:
    """Whether an entry of [tool.uv.sources] is still the one that uv.lock recorded."""
    if "git" in source:
        address = unquote(recorded.get("git", ""))
        references = [f"{kind}={source[kind]}" for kind in ("rev", "tag", "branch") if kind in source]
        return bool(address) and set(references) <= set(urlsplit(address).query.split("&"))
    return bool(recorded.keys() - {"name", "specifier", "marker", "extras"})

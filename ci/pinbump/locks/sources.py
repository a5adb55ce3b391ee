"""Where each package comes from, when that is not PyPI. The project has no say in the source of torch."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import tomli_w
from packaging.utils import canonicalize_name

from pinbump.locks.project_lock import LockedPackage, ProjectLock, comes_with_torch
from pinbump.matrix import poetry
from pinbump.matrix.declared import ProjectPart
from pinbump.matrix.install_steps import parse_step, requirement_name, urls_in
from pinbump.model.settings import Indexes, Matrix
from pinbump.util.pyproject import PYPROJECT, read_pyproject, table_at
from pinbump.util.text import without_credentials
from pinbump.wheels.access import Access, public_pypi
from pinbump.wheels.family import Wheel

# Compiled against one torch build. PyPI's wheel, pulled in by another package, would not load.
BOUND_TO_TORCH = ("torchvision", "torchaudio")


@dataclass
class Sources:
    access: Access
    indexes: dict[str, str] = field(default_factory=dict)  # by package
    extra_indexes: list[str] = field(default_factory=list)  # asked before PyPI, for any package
    settled: set[str] = field(default_factory=set)  # packages to which [tool.uv.sources] no longer applies
    local: set[str] = field(default_factory=set)  # those that it finds in a folder
    indexed_by_uv: set[str] = field(default_factory=set)  # those that it gives an index

    def is_pypi(self, index: str) -> bool:
        return _plain(index) in ("", _plain(self.access.pypi), public_pypi())

    def is_torchs(self, text: str) -> bool:
        roots = (Indexes.pytorch, without_credentials(self.access.pytorch))
        return any(root.partition("://")[2] in text for root in roots)

    def without_torchs(self, package: LockedPackage, lock: ProjectLock) -> LockedPackage:
        """What comes with torch is taken from wherever the cell's torch is, at any hash."""
        torch = lock.packages.get("torch")
        if self.is_pypi(package.index) and not package.line:
            return replace(package, index="")
        is_beside_torch = self.is_torchs(package.index + package.line) or bool(
            torch and package.index and package.index == torch.index
        )
        if package.name == "torch" or (is_beside_torch and _is_family(package.name)):
            return LockedPackage(package.name, package.version)
        return package

    def contradicts(self, lock: ProjectLock, torch: Wheel) -> bool:
        """Whether the lock has this very file of torch, from the same index, with another hash."""
        locked = lock.packages.get("torch")
        if not locked or not torch.sha256 or torch.sha256 in locked.files:
            return False
        # A release candidate is uploaded again under its name, so the test channel proves nothing.
        channels = {"pypi": self.is_pypi(locked.index), "release": self.is_torchs(locked.index)}
        is_same_index = channels.get(torch.channel, False) and "/test/" not in locked.index
        return is_same_index and unquote(torch.url).rpartition("/")[2] in locked.files.values()

    def add_locked(self, package: LockedPackage) -> None:
        if package.index:
            is_left_to_uv = package.name in self.indexed_by_uv
            self.indexes[package.name] = package.index if is_left_to_uv else self._reachable(package.index)
        if package.line:
            self.settled.add(package.name)

    def add_uv(self, tables: list[dict[str, Any]]) -> None:
        """Given [tool.uv] of a project and of its workspace. uv itself applies their `sources`."""
        for table in tables:
            for index in _tables_in(table.get("index")):
                if not index.get("explicit") and not index.get("default"):
                    self._add_extra(index.get("url", ""))
            for name, source in table_at(table, "sources").items():
                keys = {key for each in _tables_in(source) for key in each}
                if keys & {"workspace", "path"}:
                    self.local.add(canonicalize_name(name))
                elif "index" in keys and _is_family(canonicalize_name(name)):
                    self.settled.add(canonicalize_name(name))
                elif "index" in keys:
                    self.indexed_by_uv.add(canonicalize_name(name))

    def add_poetry(self, part: ProjectPart) -> None:
        urls = {}
        for source in poetry.sources_of(part.document):
            urls[source.get("name")] = source.get("url", "")
            # With a lock, each package has its own index already.
            if source.get("priority") != "explicit" and not part.pyproject.with_name("poetry.lock").exists():
                self._add_extra(source.get("url", ""))
        if not urls:
            return
        for dependency in poetry.dependencies(part.pyproject, part.poetry_groups, part.extras):
            url = urls.get(dependency.source_name, "")
            if not self.is_pypi(url) and not _is_family(dependency.name):
                self.indexes.setdefault(dependency.name, self._reachable(url))

    def option_lines(self, line: str) -> list[str]:
        """A requirements file often names torch's index, or asks for prereleases, for torch's sake."""
        option, _, value = line.partition(" ")
        if option.startswith(("--pre", "--require-hashes")) and option != "--prefer-binary":
            return []
        if option in ("-i", "-f", "--extra-index-url") and self.is_torchs(value):
            return []
        if option == "-i":
            return [] if self.is_pypi(value) else [f"--extra-index-url {value}"]
        return [line]

    def project_for(self, lines: Iterable[str], folder: Path) -> list[Path]:
        """Only a pyproject.toml can tell uv to take one package from one index, so this writes one."""
        indexed = self.indexes.keys() - self.indexed_by_uv
        mine = [line for line in lines if requirement_name(line) in indexed and "@" not in line]
        if not mine:
            return []
        names = {url: f"index-{number}" for number, url in enumerate(dict.fromkeys(self.indexes.values()))}
        settings = {
            "index": [{"name": name, "url": url, "explicit": True} for url, name in names.items()],
            "sources": {name: {"index": names[self.indexes[name]]} for name in map(requirement_name, mine)},
        }
        project = {"name": "locked-packages", "version": "0", "dependencies": mine}
        folder.mkdir(exist_ok=True)
        (folder / PYPROJECT).write_text(
            tomli_w.dumps({"project": project, "tool": {"uv": settings}}), "utf-8"
        )
        return [folder / PYPROJECT]

    def _add_extra(self, url: str) -> None:
        if "://" in url and not self.is_pypi(url) and not self.is_torchs(url):
            self.extra_indexes.append(self._reachable(url))

    def _reachable(self, index: str) -> str:
        if index.startswith(Indexes.pytorch):
            return self.access.pytorch + index.removeprefix(Indexes.pytorch)
        return self.access.with_credentials(index)


def logins_of(matrix: Matrix) -> tuple[str, ...]:
    """The addresses with credentials that a cell may install from, beyond those of `indexes`."""
    own = [parse_step(text) for cell in matrix.cells for text in cell.pin.install]
    return (*urls_in([*matrix.install, *own], matrix.project), *_index_logins(matrix.project))


def _index_logins(project: Path) -> list[str]:
    """They may be in an index's address, or in uv's or Poetry's variables."""
    document = read_pyproject(project, ignore_errors=True)
    named = [("UV_INDEX", index) for index in _tables_in(table_at(document, "tool", "uv").get("index"))]
    named += [("POETRY_HTTP_BASIC", source) for source in poetry.sources_of(document)]
    logins = []
    for tool, index in named:
        url = str(index.get("url", ""))
        prefix = f"{tool}_{re.sub(r'[^A-Za-z0-9]', '_', str(index.get('name'))).upper()}"
        login = [quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
        if url != without_credentials(url):
            logins.append(url)
        elif any(login):
            logins.append(url.replace("://", f"://{':'.join(login)}@", 1))
    return logins


def _is_family(name: str) -> bool:
    return name in ("torch", *BOUND_TO_TORCH) or comes_with_torch(name)


def _tables_in(value: Any) -> list[dict[str, Any]]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def _plain(index: str) -> str:
    return without_credentials(index).rstrip("/")

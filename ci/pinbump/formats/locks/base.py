"""What pinbump asks of a lock format, and what any lock holds for one cell."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats.declared import ProjectPart
from pinbump.model.companions import comes_with_torch
from pinbump.util.decoding import decode
from pinbump.util.errors import InputError
from pinbump.util.pyproject import PYPROJECT

Table = dict[str, Any]
# What reading a damaged lock raises.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, StopIteration)


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version | None = None
    index: str = ""  # empty for PyPI, and for a package that has a `line`
    line: str = ""  # the requirement that names its repository, file or folder
    is_repository: bool = False
    files: dict[str, str] = field(default_factory=dict)  # by sha256, each file's name if the lock has it
    addresses: tuple[str, ...] = ()  # of its files, where the lock does not say which index they are on


@dataclass(frozen=True)
class ProjectLock:
    packages: dict[str, LockedPackage]
    file: str = ""  # as the report names it
    roots: tuple[str, ...] = ()  # to install whether or not the project declares them
    stale: tuple[str, ...] = ()  # how the lock itself shows that pyproject.toml has changed since
    names_indexes: bool = True  # so a package with no `index` is PyPI's
    other_versions: dict[str, Version] = field(default_factory=dict)  # of groups and members not chosen

    @classmethod
    def installing_all(cls, packages: dict[str, LockedPackage], **more: Any) -> "ProjectLock":
        return cls(packages, roots=tuple(name for name in packages if not comes_with_torch(name)), **more)


@dataclass(frozen=True)
class Reading:
    """A lock, and the cell that it is read for."""

    path: Path
    lock: Table
    part: ProjectPart  # the groups and extras to read
    environment: dict[str, str]  # for markers
    accelerator: str
    run_uv: Callable[[Sequence[str | Path]], object]
    scratch: Path

    def address_of(self, path: str) -> str:
        return (self.path.parent / path).resolve().as_uri()


@dataclass(frozen=True)
class ToolCommands:
    """How a lock's own tool moves some packages and little else."""

    each: tuple[tuple[str, ...], ...]
    undoes_manifest: bool = False  # the first command pins them there, which is undone before the next
    otherwise: tuple[str, ...] = ()  # if the first fails: lets the forks that cannot have them stay behind
    if_offered: str = ""  # an option of the last command, which only some versions of the tool have and need


class LockFormat:
    """`pins` asks for `versions`, `locked` and `init` for the groups and `read`, and `bump` for `update`."""

    name: str
    required_keys: tuple[str, ...] = ()
    packages_key = "package"
    is_installable = True
    needs_pyproject = True
    manifests: tuple[str, ...] = (PYPROJECT,)  # what it may be made from
    hashes_sources = False  # so its tool cannot be run with a mirror written into pyproject.toml

    def is_named(self, name: str) -> bool:
        return name == self.name

    def parse(self, text: str) -> Table:
        return tomli.loads(text)

    def load(self, path: Path) -> Table:
        try:
            return self.parse(decode(path.read_bytes(), errors="strict"))
        except DAMAGE as error:
            raise InputError(f"{path.name} is damaged: {error}. Restore it, or lock again.") from None

    def parse_or_empty(self, text: str) -> Table:
        """For those who go on without a damaged lock. `locked` says what is wrong with it."""
        try:
            lock = self.parse(text)
            return lock if all(isinstance(version, str) for _, version in self.versions(lock)) else {}
        except DAMAGE:
            return {}

    def is_used_by(self, pyproject: Table) -> bool:
        return bool(pyproject) or not self.needs_pyproject

    def versions(self, lock: Table) -> Iterator[tuple[str, str]]:
        """Each package that it locks, by its name on PyPI."""
        for table in lock.get(self.packages_key, ()):
            if "version" in table:
                yield canonicalize_name(table["name"]), table["version"]

    def default_groups(self, lock: Table, pyproject: Table) -> list[str]:
        """Those that its tool installs when none is named."""
        return []

    def own_groups(self, lock: Table) -> list[str]:
        """Those that may be named although pyproject.toml does not declare them."""
        return []

    def read(self, reading: Reading) -> ProjectLock:
        raise NotImplementedError

    def update(
        self, versions: Mapping[str, str], lock: Table, pyproject: Table, *, is_pinned: bool
    ) -> ToolCommands | None:
        """`is_pinned` says that the project itself names their versions. None if it has no one tool."""
        return None

    def index_variables(self, path: Path, pypi: str) -> dict[str, str]:
        """What its tool needs in its environment to use the right index in place of PyPI."""
        return {}


def direct_line(name: str, address: str, subdirectory: str | None = None, *, editable: bool = False) -> str:
    line = f"{name} @ {address}#subdirectory={subdirectory}" if subdirectory else f"{name} @ {address}"
    return f"-e {line}" if editable else line


def hashed_files(files: Iterable[Table]) -> dict[str, str]:
    """From entries such as {file = "six.whl", hash = "sha256:…"}."""
    hashes = (
        (file.get("hash", "").partition(":"), file.get("file") or file.get("url", "").rpartition("/")[2])
        for file in files
    )
    return {digest: name for (algorithm, _, digest), name in hashes if algorithm == "sha256"}

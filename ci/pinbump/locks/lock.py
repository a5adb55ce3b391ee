"""A cell's packages with their hashes, in the standard pylock.toml format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import tomli
import tomli_w
from packaging.pylock import (
    Package,
    PackageArchive,
    PackageSdist,
    PackageVcs,
    PackageWheel,
    Pylock,
    PylockValidationError,
)
from packaging.version import Version

from pinbump.util import secrets, storage
from pinbump.util.text import without_credentials
from pinbump.util.walk import relative_path

LOCK_FILE = "pylock.toml"
Download = PackageWheel | PackageSdist | PackageArchive
_Located = TypeVar("_Located", PackageWheel, PackageSdist, PackageArchive, PackageVcs)


@dataclass(frozen=True)
class LockNotes:
    """A package's [tool.pinbump] table."""

    held: bool = False  # it is of the torch family
    channel: str = ""  # of a held package; empty for a local wheel
    companion: bool = False
    step: int = -1  # the `install` step whose build options follow
    isolated: bool = True
    config_settings: tuple[str, ...] = ()


def notes_of(package: Package) -> LockNotes:
    table = (package.tool or {}).get("pinbump", {})
    return LockNotes(
        held=bool(table.get("held")),
        channel=str(table.get("channel", "")),
        companion=bool(table.get("companion")),
        step=int(table.get("step", -1)),
        isolated=bool(table.get("isolated", True)),
        config_settings=tuple(table.get("config-settings", ())),
    )


def with_notes(package: Package, notes: LockNotes) -> Package:
    table = {}
    for name, value in asdict(notes).items():
        if value != getattr(LockNotes, name):
            table[name.replace("_", "-")] = value
    return replace(package, tool={"pinbump": table})


def downloads_of(package: Package) -> list[Download]:
    """Empty for a folder or a repository."""
    others = [package.sdist, package.archive]
    return [*(package.wheels or ()), *filter(None, others)]


def filename_of(file: Download) -> str:
    if not isinstance(file, PackageArchive) and file.name:
        return file.name
    return unquote(urlsplit(file.url or "").path or file.path or "").rpartition("/")[2]


def sha256_of(package: Package) -> str:
    return downloads_of(package)[0].hashes["sha256"]


def is_prebuilt(package: Package) -> bool:
    if package.archive:
        return (package.archive.url or package.archive.path or "").endswith(".whl")
    return bool(package.wheels)


def relocated(
    package: Package, *, path: Callable[[str], str] = str, url: Callable[[str], str] = str
) -> Package:
    """The package with each of its paths and addresses converted."""

    def moved(file: _Located) -> _Located:
        return replace(file, path=file.path and path(file.path), url=file.url and url(file.url))

    directory = package.directory
    return replace(
        package,
        wheels=[moved(wheel) for wheel in package.wheels or ()] or None,
        sdist=package.sdist and moved(package.sdist),
        archive=package.archive and moved(package.archive),
        vcs=package.vcs and moved(package.vcs),
        directory=directory and replace(directory, path=path(directory.path)),
    )


def _without_password(url: str) -> str:
    """An install gives it back. A user's name alone, as in ssh://git@host, is part of the address."""
    return without_credentials(url) if urlsplit(url).password else url


def render(packages: Iterable[Package], tool: Mapping[str, Any] | None = None) -> str:
    return tomli_w.dumps(_document(packages, tool))


def _document(packages: Iterable[Package], tool: Mapping[str, Any] | None) -> Mapping[str, Any]:
    lock = Pylock(lock_version=Version("1.0"), created_by="pinbump", packages=list(packages), tool=tool)
    return lock.to_dict()


def parse(document: Mapping[str, Any]) -> Pylock:
    """Raises PylockValidationError. Unlike the standard, it takes old sdists such as `six-1.0.tar.bz2`."""
    tables = document.get("packages", [])
    if isinstance(tables, list):
        tables = [_without_odd_sdist(table) for table in tables]
    return Pylock.from_dict({**document, "packages": tables})


def _without_odd_sdist(table: Any) -> Any:
    if not isinstance(table, dict) or "sdist" not in table:
        return table
    try:
        Pylock.from_dict({"lock-version": "1.0", "created-by": "", "packages": [{**table, "wheels": []}]})
    except PylockValidationError:
        rest = {key: value for key, value in table.items() if key != "sdist"}
        return rest if table.get("wheels") else {**rest, "archive": table["sdist"]}
    return table


@dataclass(frozen=True)
class Lock:
    """Paths in it start at the project's folder, so that it holds on any machine."""

    entries: tuple[Package, ...]
    remarks: tuple[str, ...] = ()  # for the report: how these differ from what the project locks

    def entry(self, name: str) -> Package:
        return next(package for package in self.entries if package.name == name)

    @property
    def held(self) -> list[Package]:
        return [package for package in self.entries if notes_of(package).held]

    @property
    def rest(self) -> list[Package]:
        return [package for package in self.entries if not notes_of(package).held]

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: str(package.version) for package in self.entries if package.version}

    def unset_variables(self) -> list[str]:
        """Those that its addresses need, and that have no value here."""
        addresses = [file.url for package in self.entries for file in downloads_of(package)]
        addresses += [package.vcs.url for package in self.entries if package.vcs]
        return secrets.names_in(secrets.with_values(" ".join(filter(None, addresses))))

    def digests(self) -> dict[str, str]:
        """For each package, what must be equal for an environment to be reused."""
        digests: dict[str, str] = {}
        for package in self.entries:
            # Where a hash pins the bytes, their address does not matter.
            hashes = sorted(str(dict(file.hashes)) for file in downloads_of(package))
            identity = (package.version, hashes, package.directory, package.vcs, notes_of(package))
            digests[package.name] = storage.short_hash(repr(identity))
        return digests

    def write(self, path: Path, project: Path) -> None:
        # The standard has paths start at the lock's folder. Noting the project lets `read` undo that.
        home = relative_path(project, path.parent)

        def from_lock(inner: str) -> str:
            return inner if Path(inner).is_absolute() else f"{home}/{inner}"

        packages = [relocated(package, path=from_lock, url=_without_password) for package in self.entries]
        packages.sort(key=lambda package: package.name)
        table = {"format": storage.FORMAT, "project": home, "remarks": self.remarks}
        document = secrets.in_strings(_document(packages, {"pinbump": table}), secrets.with_names)
        storage.write_text(path, tomli_w.dumps(document))

    @classmethod
    def read(cls, path: Path) -> "Lock":
        try:
            document = secrets.in_strings(tomli.loads(path.read_text("utf-8")), secrets.with_values)
            table = document["tool"]["pinbump"]
            if table["format"] > storage.FORMAT:
                raise storage.NewerFormat(f"{path} is in format {table['format']}. Upgrade pinbump")

            def from_project(inner: str) -> str:
                return inner.removeprefix(f"{table['project']}/")

            packages = [relocated(package, path=from_project) for package in parse(document).packages]
            lock = cls(tuple(packages), tuple(map(str, table.get("remarks", ()))))
            lock._check_family()
            return lock
        except OSError as error:
            raise storage.UnreadableFile(f"{path} cannot be read: {error.strerror}") from error
        except (PylockValidationError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise storage.UnreadableFile(
                f"{path} is not a whole lock written by pinbump ({error!r})"
            ) from error

    def _check_family(self) -> None:
        if "torch" not in [package.name for package in self.held]:
            raise ValueError("it holds no torch")
        for package in self.held:
            if not package.version or not sha256_of(package):
                raise ValueError(f"{package.name} has no version or no hash")

"""What an environment really holds: its packages, what was overridden, and what is built against torch."""

import hashlib
import mmap
import re
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pinbump.formats.declared import as_requirement
from pinbump.locks.lock import Lock
from pinbump.matrix.install_steps import flatten, local_path
from pinbump.model.companions import KNOWN_COMPANIONS, comes_with_torch
from pinbump.model.settings import InstallStep
from pinbump.project.checkout import Checkout, build_requirements, local_projects
from pinbump.wheels.index_reader import parse_requirements
from pinbump.wheels.targets import WheelTarget

_BUILT_AGAINST_TORCH = [each.name for each in KNOWN_COMPANIONS if each.is_compiled]
LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_TORCH_LIBRARIES = (b"libc10.", b"libtorch", b"c10.dll")


def site_folders(venv: Path) -> list[Path]:
    return [*venv.glob("lib/*/site-packages"), *venv.glob("Lib/site-packages")]


def metadata_folders(venv: Path, packages: Collection[str] | None = None) -> list[Path]:
    folders = [folder for site in site_folders(venv) for folder in site.glob("*.dist-info")]
    return sorted(
        f for f in folders if packages is None or canonicalize_name(f.name.partition("-")[0]) in packages
    )


def installed_digest(venv: Path) -> str:
    """Changes with the files of any package, and not when one is only installed again."""
    digest = hashlib.sha256()
    for folder in metadata_folders(venv):
        record = folder / "RECORD"
        digest.update(record.read_bytes() if record.is_file() else folder.name.encode())
    return digest.hexdigest()


class Audit:
    def __init__(self, venv: Path, target: WheelTarget) -> None:
        self._target = target
        self.versions: dict[str, str] = {}
        self._requires: dict[str, tuple[Requirement, ...]] = {}
        for folder in metadata_folders(venv):
            name, _, version = folder.stem.rpartition("-")
            self.versions[canonicalize_name(name)] = version
            self._requires[canonicalize_name(name)] = parse_requirements(
                metadata.PathDistribution(folder).requires or []
            )

    def overridden(self, steps: tuple[InstallStep, ...], lock: Lock, checkout: Checkout) -> tuple[str, ...]:
        lines = [line for step in steps for line in flatten(step.requirements, checkout.project)]
        direct = [requirement for requirement in map(as_requirement, lines) if requirement]
        asked = [("`install`", requirement) for requirement in direct if self._target.needs(requirement)]
        asked += self._closure([*direct, *_local_extras(lines, lock, checkout)])
        held = {entry.name for entry in lock.held}
        for _, folder in local_projects(steps, checkout.project):
            pins = (
                r for r in parse_requirements(build_requirements(folder)) if canonicalize_name(r.name) in held
            )
            asked += [("the project's build", requirement) for requirement in pins]
        found = []
        for who, requirement in asked:
            have = self.versions.get(name := canonicalize_name(requirement.name))
            elsewhere = name in held and requirement.url
            if have and (elsewhere or not requirement.specifier.contains(have, prereleases=True)):
                found.append(
                    f"{who} requires {name}{requirement.specifier or ' from a URL'}; {have} is installed"
                )
        return tuple(sorted(set(found)))

    def _closure(self, roots: Iterable[Requirement]) -> Iterator[tuple[str, Requirement]]:
        pending = [(name, "") for name in self._requires]
        pending += [(canonicalize_name(root.name), extra) for root in roots for extra in root.extras]
        seen = set()
        while pending:
            name, extra = wanted = pending.pop()
            if wanted not in seen:
                seen.add(wanted)
                for requirement in (r for r in self._requires.get(name, ()) if self._target.needs(r, extra)):
                    yield f"{name} {self.versions[name]}", requirement
                    pending += [(canonicalize_name(requirement.name), more) for more in requirement.extras]


def _local_extras(lines: list[str], lock: Lock, checkout: Checkout) -> Iterable[Requirement]:
    names = {checkout.locate(e.directory.path): e.name for e in lock.entries if e.directory}
    with_extras = (
        (checkout.locate(local_path(line)), line) for line in lines if local_path(line) and line.endswith("]")
    )
    return parse_requirements(
        names[path] + line[line.rindex("[") :] for path, line in with_extras if path in names
    )


def built_against_torch(venv: Path, lock: Lock) -> list[str]:
    """The installed packages that a new torch can stop from loading, whatever they declare."""
    names = [entry.name for entry in lock.rest if not entry.directory and not comes_with_torch(entry.name)]
    found = []
    for folder in metadata_folders(venv, names):
        name = canonicalize_name(folder.name.partition("-")[0])
        if name in _BUILT_AGAINST_TORCH or _has_torch_extension(metadata.PathDistribution(folder)):
            found.append(str(name))
    return found


def _has_torch_extension(distribution: metadata.Distribution) -> bool:
    is_pure = not re.search(r"(?m)^Tag: .*(?<!-any)$", distribution.read_text("WHEEL") or "")
    records = (line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines())
    libraries = [Path(str(distribution.locate_file(name))) for name in records if LIBRARY_NAME.search(name)]
    if is_pure and not libraries:
        return False
    for requirement in parse_requirements(distribution.requires or ()):
        if canonicalize_name(requirement.name) == "torch" and "extra" not in str(requirement.marker):
            return True
    return any(map(_links_to_torch, libraries))


def _links_to_torch(library: Path) -> bool:
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(name) >= 0 for name in _TORCH_LIBRARIES)
    except (OSError, ValueError):  # it is gone, or empty
        return False

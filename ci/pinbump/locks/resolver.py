"""One run of `uv pip compile` for a cell, and the check of its answer against the project's lock."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import tomli
from packaging.pylock import Package, PackageArchive
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.formats.locks.base import LockedPackage
from pinbump.locks import lock as locks
from pinbump.locks.compiling import Compiler, ResolverInput
from pinbump.locks.lock import Lock
from pinbump.locks.uv import Uv
from pinbump.locks.uv_errors import installer_failure
from pinbump.locks.wanted import Wanted
from pinbump.model.companions import comes_with_torch
from pinbump.model.results import SetupFailed
from pinbump.project.checkout import Checkout, computes_requirements
from pinbump.util.text import without_credentials


def build_options(uv: Uv, lock: Lock, checkout: Checkout, scratch: Path) -> list[str | Path]:
    """uv's options that make any isolated build use the cell's torch, and the project's sources."""
    held = [package.name for package in lock.held]
    options = _torch_in_builds(uv, lock.held, checkout, scratch)
    options += [f"--no-sources-package={name}" for name in uv.sources.to_ignore(held)]
    return [*options, "--config-file", uv.config_file(scratch, held, versions=lock.versions)]


def _torch_in_builds(uv: Uv, held: Iterable[Package], checkout: Checkout, scratch: Path) -> list[str | Path]:
    lines = []
    for package in held:
        file = locks.downloads_of(package)[0]
        is_pypis = locks.notes_of(package).channel == "pypi" and not uv.sources.searched
        # uv takes an address only if that ends in the file's name.
        if is_pypis or (not isinstance(file, PackageArchive) and file.name):
            lines.append(f"{package.name}=={package.version}")
        else:
            url = uv.reader.access.with_credentials(file.url or checkout.locate(file.path or "").as_uri())
            lines.append(f"{package.name} @ {url}#sha256={locks.sha256_of(package)}")
    constraints = scratch / "build-constraints.txt"
    constraints.write_text("\n".join(lines), "utf-8")
    # As a URI: uv splits this option's value at spaces.
    return ["--build-constraints", constraints.as_uri()]


@dataclass
class Resolver:
    compiler: Compiler
    wanted: Wanted
    held: Sequence[Package]
    baseline: Mapping[str, str]  # its versions
    family_needs: Sequence[str]

    def __post_init__(self) -> None:
        self.uv, self.scratch = self.compiler.uv, self.compiler.scratch

    def resolve(
        self, request: ResolverInput, options: Sequence[str], excluded: Sequence[str] = ()
    ) -> list[Package]:
        """What is not locked bends to the lock. Only where that cannot work do locked packages move."""
        if kept := self._still_possible(request):
            try:
                return self._resolve(
                    replace(request, constraints=[*request.constraints, *kept]), options, excluded
                )
            except SetupFailed:
                self.uv.log.write("# that does not resolve with the locked versions, so they may move now")
        return self._resolve(request, options, excluded)

    def _still_possible(self, request: ResolverInput) -> list[str]:
        """The locked versions that no requirement rules out by itself, and the numpy that torch needs."""
        locked = self.wanted.locked
        versions = {
            name: each.version
            for name, each in locked.items()
            if not each.line and not comes_with_torch(name)
        }
        overrides = self.uv.sources.settings.get("override-dependencies", ())
        for line in (*request.lines, *self.wanted.overrides, *map(str, overrides)):
            requirement, version = as_requirement(line), versions.get(requirement_name(line))
            if not requirement or not version or not self.wanted.target.needs(requirement):
                continue
            if requirement.url or not requirement.specifier.contains(version, prereleases=True):
                del versions[requirement_name(line)]
        kept = [f"{name}=={version}" for name, version in versions.items() if version]
        torch = next(package.version for package in self.held if package.name == "torch")
        if torch and torch.release < (2, 3) and "numpy" not in locked:
            kept.append("numpy<2")  # it cannot use a later one, though it does not say so
        return kept

    def _resolve(
        self, request: ResolverInput, options: Sequence[str], excluded: Sequence[str]
    ) -> list[Package]:
        output = self.scratch / locks.LOCK_FILE
        # uv keeps the versions that it finds in its output file, wherever the requirements allow.
        output.write_text(locks.render(self._preferred()), "utf-8")
        self.uv.log.write("\n".join(["# to resolve, with the torch family held:", *request.lines]))
        request = self._around_torch(request, excluded)
        entries = self._run(request, output, options)
        # uv watches only setup.py and pyproject.toml, but computed requirements can come from any file.
        computed = []
        for entry in entries:
            if entry.directory and computes_requirements(self.wanted.checkout.locate(entry.directory.path)):
                computed.append(entry.name)
        if computed:
            entries = self._run(request, output, [*options, *(f"--refresh-package={n}" for n in computed)])
        locked = self.wanted.locked
        self._check_moves(entries)
        return [self._with_index(self._as_locked(entry, locked.get(entry.name))) for entry in entries]

    def _preferred(self) -> list[Package]:
        versions = {
            name: Version(version) for name, version in {**self._own_versions, **self.baseline}.items()
        }
        for lock in self.wanted.locks:
            versions = lock.other_versions | versions
        for name, package in self.wanted.locked.items():
            if package.version:
                versions[name] = package.version
        versions |= self.wanted.moved
        indexes = {name: without_credentials(url) for name, url in self.uv.sources.assigned.items()}
        return [
            Package(name=canonicalize_name(name), version=version, index=indexes.get(name))
            for name, version in versions.items()
        ]

    @cached_property
    def _own_versions(self) -> dict[str, str]:
        """A project's `resolution = "lowest"` is about its own requirements, not pinbump's or torch's."""
        if self.uv.sources.settings.get("resolution", "highest") == "highest":
            return {}
        declared = set(map(requirement_name, self.wanted.named))
        return {name: each for name, each in self.compiler.own_versions().items() if name not in declared}

    def _around_torch(self, request: ResolverInput, excluded: Sequence[str]) -> ResolverInput:
        held, overruled = self.compiler.held, self.wanted.overruled
        return replace(
            request,
            constraints=[c for c in request.constraints if requirement_name(c) not in (*held, *overruled)],
            overrides=[line for line in self.wanted.overrides if requirement_name(line) not in held],
            excluded=[*held, *excluded],
            overruled=overruled,
        )

    def _run(self, request: ResolverInput, output: Path, options: Sequence[str]) -> list[Package]:
        in_builds = _torch_in_builds(self.uv, self.held, self.wanted.checkout, self.scratch)
        finished = self.compiler.compile(request, output, [*options, *in_builds])
        if not finished.ok:
            # uv takes these for the project's own, since torch is kept out of the resolution.
            needs = (line.partition(";")[0].replace(" ", "") for line in self.family_needs)
            named = [need for need in needs if need in finished.tail and need != requirement_name(need)]
            beside = f" beside torch's need of {', '.join(named)}" if named else ""
            raise installer_failure(f"resolving `install`{beside}", finished, project_step=True)
        document = tomli.loads(output.read_text("utf-8"))
        for table in document.get("packages", []):
            for file in [*table.get("wheels", []), table.get("sdist"), table.get("archive")]:
                if file and "sha256" not in file.get("hashes", ()):
                    url = file.get("url") or (self.scratch / file["path"]).resolve().as_uri()
                    file["hashes"] = {"sha256": self.uv.reader.sha256(url)}

        def from_project(path: str) -> str:
            return self.wanted.checkout.from_project(self.scratch / path)

        def public(url: str) -> str:
            return re.sub(r"^(https?://)[^/]*@", r"\1", url)

        return [
            locks.relocated(each, path=from_project, url=public) for each in locks.parse(document).packages
        ]

    def _check_moves(self, entries: list[Package]) -> None:
        """uv also leaves a version that it cannot find. Only a requirement may move a locked package."""
        locked = self.wanted.locked
        lines = []
        for entry in entries:
            package = locked.get(entry.name)
            is_judged = (
                package and package.version and not entry.is_direct and not comes_with_torch(entry.name)
            )
            if package and is_judged and entry.version != package.version:
                lines.append(f"{entry.name}=={package.version}")
        if not lines:
            return
        alone = ResolverInput(lines, overruled=list(map(requirement_name, lines)))
        finished = self.compiler.compile(alone, self.scratch / "locked-versions.txt", ["--no-deps"])
        if not finished.ok:
            raise installer_failure(
                f"finding the versions of {self._lock_names}", finished, project_step=False
            )

    def _as_locked(self, entry: Package, locked: LockedPackage | None) -> Package:
        """Only the files that the project's lock vouches for."""
        files = locks.downloads_of(entry)
        if not locked or not locked.files or not files or locked.version not in (None, entry.version):
            return entry
        others = [file for file in files if file.hashes["sha256"] not in locked.files]
        altered = [file for file in others if locks.filename_of(file) in locked.files.values()]
        if altered or others == files:
            file = (altered or others)[0]
            raise SetupFailed(
                f"hash mismatch: {locks.filename_of(file)} has sha256 {file.hashes['sha256']}, which "
                f"{self._lock_names} does not list for {entry.name}. The file or the lock has been altered"
            )
        wheels = [wheel for wheel in entry.wheels or () if wheel not in others]
        return replace(entry, wheels=wheels or None, sdist=None if entry.sdist in others else entry.sdist)

    @property
    def _lock_names(self) -> str:
        return " or ".join(dict.fromkeys(lock.file for lock in self.wanted.locks))

    def _with_index(self, entry: Package) -> Package:
        # uv leaves the index out, and without it downloads the wheel again for every environment.
        sources, index = self.uv.sources, entry.index
        if entry.directory and entry.name in sources.members:  # as `uv sync` installs them
            return replace(entry, directory=replace(entry.directory, editable=True))
        if entry.is_direct:
            return entry
        if entry.name in sources.assigned:
            index = sources.assigned[entry.name]
        elif (self.compiler.asked_only_pypi and entry.name not in sources.chosen_by_uv) or self._is_on_pypi(
            entry
        ):
            index = self.uv.reader.access.pypi
        return replace(entry, index=index and without_credentials(index))

    def _is_on_pypi(self, entry: Package) -> bool:
        listed = {link.url for link in self.uv.reader.page("pypi", "", entry.name).links}
        return any(wheel.url in listed for wheel in entry.wheels or ())

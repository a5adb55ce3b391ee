"""One run of `uv pip compile` for a cell, and the check of its answer against the project's lock."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomli
from packaging.pylock import Package
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.locks import lock as locks
from pinbump.locks.project_lock import LockedPackage, comes_with_torch
from pinbump.locks.uv import Uv
from pinbump.locks.uv_errors import installer_failure
from pinbump.locks.wanted import ResolverInput, Wanted
from pinbump.matrix.install_steps import as_requirement, requirement_name
from pinbump.model.results import SetupFailed
from pinbump.project.checkout import Checkout, computes_requirements
from pinbump.util.text import without_credentials


def build_options(uv: Uv, held: Iterable[Package], checkout: Checkout, scratch: Path) -> list[str | Path]:
    """uv's options that make any isolated build use the cell's torch."""
    lines = []
    options: list[str | Path] = []
    for package in held:
        file = locks.downloads_of(package)[0]
        if locks.notes_of(package).channel == "pypi":
            lines.append(f"{package.name}=={package.version}")
        else:
            url = uv.reader.access.with_credentials(file.url or checkout.locate(file.path or "").as_uri())
            lines.append(f"{package.name} @ {url}#sha256={locks.sha256_of(package)}")
        options += ["--no-sources-package", package.name]
    constraints = scratch / "build-constraints.txt"
    constraints.write_text("\n".join(lines), "utf-8")
    # As a URI: uv splits this option's value at spaces.
    return [*options, "--build-constraints", constraints.as_uri(), "--index-url", uv.reader.access.pypi]


@dataclass
class Resolver:
    uv: Uv
    wanted: Wanted
    held: Sequence[Package]
    baseline: Mapping[str, str]  # its versions
    python_options: Sequence[str]
    scratch: Path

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
        """The locked versions that no requirement rules out by itself."""
        locked = self.wanted.locked
        versions = {
            name: each.version
            for name, each in locked.items()
            if not each.line and not comes_with_torch(name)
        }
        for line in (*request.lines, *self.wanted.overrides):
            requirement, version = as_requirement(line), versions.get(requirement_name(line))
            if not requirement or not version or not self.wanted.target.needs(requirement):
                continue
            if requirement.url or not requirement.specifier.contains(version, prereleases=True):
                del versions[requirement_name(line)]
        return [f"{name}=={version}" for name, version in versions.items() if version]

    def _resolve(
        self, request: ResolverInput, options: Sequence[str], excluded: Sequence[str]
    ) -> list[Package]:
        output = self.scratch / locks.LOCK_FILE
        # uv keeps the versions that it finds in its output file, wherever the requirements allow.
        output.write_text(locks.render(self._preferred()), "utf-8")
        self.uv.log.write("\n".join(["# to resolve, with the torch family held:", *request.lines]))
        arguments = [*self._command(request, excluded), "-o", output, *options]
        entries = self._run(arguments, output)
        # uv watches only setup.py and pyproject.toml, but computed requirements can come from any file.
        computed = []
        for entry in entries:
            if entry.directory and computes_requirements(self.wanted.checkout.locate(entry.directory.path)):
                computed.append(entry.name)
        if computed:
            entries = self._run([*arguments, *(f"--refresh-package={name}" for name in computed)], output)
        locked = self.wanted.locked
        self._check_moves(entries, request)
        return [
            self._with_index(self._as_locked(entry, locked.get(entry.name)), request) for entry in entries
        ]

    def _preferred(self) -> list[Package]:
        versions = {name: Version(version) for name, version in self.baseline.items()}
        for name, package in self.wanted.locked.items():
            if package.version:
                versions[name] = package.version
        indexes = {name: without_credentials(url) for name, url in self.wanted.sources.indexes.items()}
        return [
            Package(name=canonicalize_name(name), version=version, index=indexes.get(name))
            for name, version in versions.items()
        ]

    def _command(self, request: ResolverInput, excluded: Sequence[str]) -> list[str | Path]:
        wanted, sources = self.wanted, self.wanted.sources
        held = [package.name for package in self.held]
        overrides = [line for line in wanted.overrides if requirement_name(line) not in held]
        constraints = []
        for line in (*wanted.constraints, *request.constraints):
            if requirement_name(line) not in (*held, *wanted.overruled):
                constraints.append(line)
        indexes = list(sources.extra_indexes)
        # An override takes a package's own index from it.
        indexes += [
            sources.indexes[name] for name in map(requirement_name, overrides) if name in sources.indexes
        ]
        lines = [*request.lines, *(f"--extra-index-url {index}" for index in dict.fromkeys(indexes))]
        command: list[str | Path] = ["pip", "compile", "--quiet", self._file("wanted.txt", lines)]
        command += sources.project_for(request.lines, self.scratch / "indexed")
        for part in request.parts:
            command += [part.pyproject] if part.main else []
            command += [f"--extra={name}" for name in part.extras]
            command += [f"--group={part.pyproject}:{name}" for name in part.groups]
        # As URIs: uv splits these options' values at spaces.
        command += ["--excludes", self._file("held.txt", [*held, *excluded, *wanted.excluded]).as_uri()]
        if constraints:
            command += ["--constraints", self._file("constraints.txt", constraints).as_uri()]
        if overrides:
            command += ["--overrides", self._file("overrides.txt", overrides).as_uri()]
        command += [f"--no-sources-package={name}" for name in sorted(sources.settled)]
        return [
            *command,
            *self.python_options,
            *build_options(self.uv, self.held, wanted.checkout, self.scratch),
        ]

    def _file(self, name: str, lines: Sequence[str]) -> Path:
        (self.scratch / name).write_text("\n".join(lines), "utf-8")
        return self.scratch / name

    def _run(self, arguments: Sequence[str | Path], output: Path) -> list[Package]:
        self.uv.run("resolving `install`", arguments, project_step=True)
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

    def _check_moves(self, entries: list[Package], request: ResolverInput) -> None:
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
        options = [line for line in request.lines if line.startswith(("-f ", "--extra-index-url"))]
        sources = replace(self.wanted.sources, indexed_by_uv=set())
        alone = replace(self, wanted=replace(self.wanted, sources=sources, constraints=[], overrides=[]))
        finished = self.uv.attempt([*alone._command(ResolverInput([*lines, *options]), ()), "--no-deps"])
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

    def _with_index(self, entry: Package, request: ResolverInput) -> Package:
        # uv leaves the index out, and without it downloads the wheel again for every environment.
        sources = self.wanted.sources
        in_lines = any(line.startswith(("-f ", "--extra-index-url")) for line in request.lines)
        only_pypi = not (in_lines or sources.extra_indexes or sources.indexed_by_uv)
        index = entry.index
        if entry.is_direct:
            return entry
        if entry.name in sources.indexes:
            index = sources.indexes[entry.name]
        elif only_pypi or self._is_on_pypi(entry):
            index = self.uv.reader.access.pypi
        return replace(entry, index=index and without_credentials(index))

    def _is_on_pypi(self, entry: Package) -> bool:
        listed = {link.url for link in self.uv.reader.page("pypi", "", entry.name).links}
        return any(wheel.url in listed for wheel in entry.wheels or ())

"""Where a cell finds the project's code: in copies of its own, unless the matrix says `checkout: shared`."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pinbump.formats.declared import requirement_name
from pinbump.formats.setuptools import Setup
from pinbump.matrix.install_steps import flatten, local_path
from pinbump.model.results import IN_COPIES, SetupFailed
from pinbump.model.settings import InstallStep, Matrix
from pinbump.model.specs import CellSpec
from pinbump.project.copies import Copy
from pinbump.project.layout import discovers_packages
from pinbump.project.listing import LEVELS_ABOVE
from pinbump.project.originals import Originals
from pinbump.util import git, storage
from pinbump.util.decoding import decode
from pinbump.util.overlay import Overlay
from pinbump.util.pyproject import read_pyproject, table_at
from pinbump.util.walk import relative_path

_POETRYS_BACKEND = '\n[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
_BUILD_TABLE = re.compile(r"(?ms)^\[build-system\].*?(?=^\[|\Z)")


def build_requirements(folder: Path) -> list[str]:
    pyproject = read_pyproject(folder, ignore_errors=True)  # uv explains a malformed file
    return [str(line) for line in table_at(pyproject, "build-system").get("requires", [])]


def computes_requirements(folder: Path) -> bool:
    project = table_at(read_pyproject(folder, ignore_errors=True), "project")
    return not project or any(field.endswith("dependencies") for field in project.get("dynamic", []))


def local_projects(steps: Collection[InstallStep], project: Path) -> Iterator[tuple[InstallStep, Path]]:
    for step in steps:
        for path in filter(None, map(local_path, flatten(step.requirements, project))):
            if (project / path).is_dir():
                yield step, (project / path).resolve()


def builds_against_torch(steps: Collection[InstallStep], project: Path) -> list[Path]:
    return [
        folder for step, folder in local_projects(steps, project) if not step.isolated or _needs_torch(folder)
    ]


def _needs_torch(folder: Path) -> bool:
    declared = any("torch" in requirement_name(line) for line in build_requirements(folder))
    return declared or Setup(folder).imports_torch


def roots_of(project: Path, folders: Collection[Path]) -> list[Path]:
    """What must be copied for these folders: the project's whole repository, and each one outside it."""
    project = project.resolve()
    root = project
    repository = git.root_of(project)
    # A folder that merely lies under a repository, such as one of dotfiles at home, is no part of it.
    if repository and git.listed_files(project, "--cached"):
        root = repository.resolve()
    roots = {root if folder.is_relative_to(root) else folder for folder in folders}
    return sorted(folder for folder in roots if not roots & set(folder.parents))


def code_folders(settings: CellSpec | Matrix) -> list[Path]:
    project = settings.project.resolve()
    return [project, *(folder for _, folder in local_projects(settings.install, project))]


def copied_folders(settings: CellSpec | Matrix) -> list[Path]:
    """Even under `checkout: shared`, no two cells build against torch in one folder."""
    project, *installed = code_folders(settings)
    if settings.checkout != "shared" or settings.setup:
        return [project, *installed]
    folders = builds_against_torch(settings.install, project)
    if project in installed and discovers_packages(project):  # the copy has no reports/
        folders.append(project)
    return folders


def where_tests_run(matrix: Matrix) -> list[str]:
    """For the report."""
    if not matrix.suites:
        return []
    project = matrix.project.resolve()
    if any(project.is_relative_to(root) for root in roots_of(project, copied_folders(matrix))):
        return [IN_COPIES]
    return ["Tests shared your checkout (`checkout: shared`), so each could see what others wrote there"]


@dataclass(frozen=True)
class Checkout:
    project: Path
    copies: tuple[Copy, ...] = ()
    compiles: bool = False  # so the user's own build products stay out of the copies

    @classmethod
    def for_cell(cls, spec: CellSpec, home: Path) -> "Checkout":
        project = spec.project.resolve()
        copies = []
        for number, root in enumerate(roots_of(project, copied_folders(spec))):
            copies.append(Copy(root, home / str(number)))
        return cls(project, tuple(copies), bool(spec.setup or builds_against_torch(spec.install, project)))

    @property
    def overlays(self) -> list[Overlay]:
        return [overlay for copy in self.copies for overlay in copy.overlays]

    @property
    def workdir(self) -> Path:
        return self.locate(".")

    def locate(self, path: str | Path) -> Path:
        """A path of the project, as this cell sees it."""
        real = (self.project / path).resolve()
        copied = self._in_copy(real)
        return copied if copied.exists() else real

    def _in_copy(self, real: Path) -> Path:
        for copy in self.copies:
            if real.is_relative_to(copy.original):
                return copy.path / real.relative_to(copy.original)
        return real

    def from_project(self, path: Path) -> str:
        """The reverse of `locate`."""
        real = path.resolve()
        for copy in self.copies:
            if real.is_relative_to(copy.path.resolve()):
                return relative_path(copy.original / real.relative_to(copy.path.resolve()), self.project)
        return relative_path(real, self.project)

    def short_paths(self) -> dict[Path, str]:
        """Each folder of the copies that a result may name, with its path from the project's folder."""
        originals: dict[Path, Path] = {}
        for copy in self.copies:
            originals |= dict(
                zip(list(copy.path.parents)[:LEVELS_ABOVE], copy.original.parents, strict=False)
            )
            originals[copy.path] = copy.original
            if self.project.is_relative_to(copy.original):
                originals[self._in_copy(self.project)] = self.project
        return {copied: relative_path(original, self.project) for copied, original in originals.items()}

    def update(self, originals_of: Callable[[Path], Originals], *, keep_build: bool = True) -> None:
        for copy in self.copies:
            copy.update(originals_of(copy.original), self._in_copy, for_a_build=self.compiles)
            if not keep_build:
                copy.drop_build()

    def is_built_for(self, inputs: str) -> bool:
        return all(copy.built_for == inputs for copy in self.copies)

    @contextlib.contextmanager
    def building(self, inputs: str) -> Iterator[None]:
        """What this block leaves in the copies stays for the jobs, and for the next build to go on from."""
        for copy in self.copies:
            copy.start_build()
        try:
            yield
        except SetupFailed as failed:
            # A compiler's error leaves whole files. A build that was cut short may not, and starts afresh.
            if failed.fault.in_project:
                for copy in self.copies:
                    copy.end_build("")
            raise
        for copy in self.copies:
            copy.end_build(inputs)

    def loosen_build_pins(self, steps: Collection[InstallStep], held: Collection[str]) -> None:
        """uv cannot override a build requirement, so the copy's own pin on torch is dropped.

        Poetry installs a project that names no build backend. For uv to do so, the copy names Poetry's.
        """
        for _, folder in local_projects(steps, self.project):
            pyproject = self.locate(folder) / "pyproject.toml"
            document = read_pyproject(pyproject.parent, ignore_errors=True)
            is_poetrys = table_at(document, "tool", "poetry") and not (folder / "setup.py").is_file()
            if is_poetrys and "build-system" not in document and pyproject.parent != folder:
                storage.write_verbatim(pyproject, decode(pyproject.read_bytes()) + _POETRYS_BACKEND)
        for folder in builds_against_torch(steps, self.project):
            pyproject = self.locate(folder) / "pyproject.toml"
            pins = [line for line in build_requirements(folder) if requirement_name(line) in held]
            if pins and self.locate(folder) != folder:
                _loosen(pyproject, pins)


def _loosen(pyproject: Path, pins: list[str]) -> None:
    def bare(table: re.Match[str]) -> str:
        text = table[0]
        for pin in pins:
            text = re.sub(f"([\"']){re.escape(pin)}\\1", f'"{requirement_name(pin)}"', text)
        return text

    before = decode(pyproject.read_bytes())
    if (after := _BUILD_TABLE.sub(bare, before)) != before:
        storage.write_verbatim(pyproject, after)

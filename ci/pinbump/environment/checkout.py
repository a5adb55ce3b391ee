"""Where a cell finds the project's code.

A project that needs torch to build gets a copy per cell. Built in the checkout, its objects and
in-place extensions would be left over from one torch and tested against the next.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pinbump.environment.layout import discovers_packages
from pinbump.environment.lock import relative_path
from pinbump.matrix.install_steps import flatten, local_path, requirement_name
from pinbump.model.settings import InstallStep
from pinbump.model.specs import CellSpec
from pinbump.util import git, storage
from pinbump.util.decoding import decode
from pinbump.util.pyproject import read_pyproject, table_at

_BUILD_OUTPUT = re.compile(
    r"(^|/)(build|dist|\.git|\.nox|\.tox|\.venv|__pycache__|[^/]+\.egg-info)(/|$)|\.(so|pyd|o)$"
)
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
    script = (folder / "setup.py").read_text("utf-8", "replace") if (folder / "setup.py").is_file() else ""
    in_script = re.search(r"(import|from) torch\b|setup_requires\s*=[^\]]{0,2000}torch", script)
    return bool(in_script) or any("torch" in requirement_name(line) for line in build_requirements(folder))


@dataclass(frozen=True)
class Checkout:
    project: Path
    copies: tuple[tuple[Path, Path], ...] = ()  # each copied folder, and its copy

    @classmethod
    def for_cell(cls, spec: CellSpec, build_folder: Path) -> "Checkout":
        project = spec.project.resolve()
        root = (git.root_of(project) or project).resolve()
        installed = [folder for _, folder in local_projects(spec.install, project)]
        copied = [
            *([project] if project in installed and discovers_packages(project) else []),  # less reports/
            *builds_against_torch(spec.install, project),
            *([root] if spec.checkout == "copy" else []),
        ]
        folders = {root if folder.is_relative_to(root) else folder for folder in copied}
        return cls(
            project,
            tuple((f, build_folder / storage.short_hash(str(f))[:6] / f.name) for f in sorted(folders)),
        )

    @property
    def workdir(self) -> Path:
        return self.locate(".")

    def locate(self, path: str | Path) -> Path:
        """A path of the project, as this cell sees it."""
        real = (self.project / path).resolve()
        inside = (
            copy / real.relative_to(folder) for folder, copy in self.copies if real.is_relative_to(folder)
        )
        return next((copied for copied in inside if copied.exists()), real)

    def from_project(self, path: Path) -> str:
        """The reverse of `locate`."""
        real = path.resolve()
        copies = ((folder, copy.resolve()) for folder, copy in self.copies)
        original = next((f / real.relative_to(copy) for f, copy in copies if real.is_relative_to(copy)), real)
        return relative_path(original, self.project)

    def refresh(self, left_out: Collection[Path]) -> str:
        """Bring the copies up to date, and return a digest of what they hold."""
        return storage.short_hash(" ".join(_mirror(folder, copy, left_out) for folder, copy in self.copies))

    def loosen_build_pins(self, steps: Collection[InstallStep], held: Collection[str]) -> None:
        """uv cannot override a build requirement, so the copy's own pin on torch is dropped."""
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
        storage.write_text(pyproject, after)


def source_files(root: Path, left_out: Collection[Path]) -> dict[str, list[int]]:
    """The size and time of every file that is the project's code, committed or not."""
    tracked = git.listed_files(root, "--cached", "--recurse-submodules")
    others = git.listed_files(root, "--others", "--exclude-standard") if tracked else _walk(root)
    outputs = tuple(f"{relative_path(folder, root)}/" for folder in left_out)
    files = {}
    for name in [*tracked, *(n for n in others if not _BUILD_OUTPUT.search(n) and not n.startswith(outputs))]:
        if (path := root / name).is_file() or path.is_symlink():
            status = path.lstat()
            files[name] = [status.st_size, status.st_mtime_ns]
    return files


def _walk(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        here = Path(folder)
        links = [name for name in folders if (here / name).is_symlink()]
        # Caches and virtual environments mark themselves.
        if here != root and {"CACHEDIR.TAG", "pyvenv.cfg"} & set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _BUILD_OUTPUT.search(name)]
        yield from ((here / name).relative_to(root).as_posix() for name in [*files, *links])


def _mirror(root: Path, copy: Path, left_out: Collection[Path]) -> str:
    manifest = copy.with_name(f"{copy.name}.files.json")
    before = json.loads(manifest.read_bytes()) if manifest.is_file() else {}
    if not before:
        shutil.rmtree(copy, ignore_errors=True)
    manifest.unlink(missing_ok=True)
    if (root / ".git").exists():
        _lend_history(root, copy)
    now = source_files(root, left_out)
    for name in before.keys() - now.keys():
        (copy / name).unlink(missing_ok=True)
    for name in (name for name, stamp in now.items() if before.get(name) != stamp):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).unlink(missing_ok=True)
        shutil.copy(root / name, copy / name, follow_symlinks=False)
    storage.write_text(manifest, listing := json.dumps(now, sort_keys=True))
    return listing


def _lend_history(root: Path, copy: Path) -> None:
    """Builds often take their version from git."""
    if (copy / ".git").exists() or git.share_history(root, copy):
        git.ask(copy, "fetch", "-q", "--tags", "--force", root)
        git.ask(copy, "reset", "-q", git.ask(root, "rev-parse", "HEAD") or "HEAD")

"""Where a project's reports go, given the one layout that a `reports` folder disturbs."""

import os
import re
from pathlib import Path

from pinbump.util.outputs import QUIET_REPORTS, REPORTS
from pinbump.util.pyproject import read_pyproject

_NAMES_ITS_PACKAGES = re.compile(
    r"(?m)^[^#\n]*?(?:\b(?:packages|py[-_]modules|package[-_]dir|ext[-_]modules)\s*[=.\]]|\bpackages\.find\b)"
)
_OTHER_BACKEND = re.compile(r"""(?m)^\s*build-backend\s*=\s*["'](?!setuptools\.)""")
# setuptools passes over these when it looks for a project's one package.
NO_PACKAGE = re.compile(
    r"[._].*|ci|bin|debian|docs?|documentation|manpages|news|newsfragments|changelog|tests?|unit_tests?"
    r"|examples?|scripts|tools|utils?|python|build|dist|venv|env|requirements|tasks|fabfile|site_scons"
    r"|benchmarks?|exercises?|htmlcov|conftest|setup|noxfile|manage|conanfile"
)


def reports_folder(project: Path) -> Path:
    """reports/, unless that would break the project's own build, or show in a project with no matrix.yaml."""
    if (project / QUIET_REPORTS).is_dir() or (not (project / REPORTS).exists() and _builds_flat(project)):
        return project / QUIET_REPORTS
    is_the_users = (project / REPORTS).exists() and not os.path.lexists(project / REPORTS / "latest")
    if is_the_users and not (project / "matrix.yaml").exists():
        return project / QUIET_REPORTS
    return project / REPORTS


def _builds_flat(project: Path) -> bool:
    """Whether setuptools finds the package by itself. With two folders to choose from, it already refuses."""
    pyproject = read_pyproject(project, ignore_errors=True)
    is_a_package = pyproject.keys() & {"project", "build-system"} or (project / "setup.py").is_file()
    if not is_a_package or not discovers_packages(project):
        return False
    names = [path.name for path in project.iterdir() if path.is_dir() and path.name.isidentifier()]
    return sum(not NO_PACKAGE.fullmatch(name) for name in names) <= 1


def discovers_packages(folder: Path) -> bool:
    """Whether setuptools would take every folder here for a package, and then refuse to build."""
    files = (folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    settings = "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    explicit = _OTHER_BACKEND.search(settings) or _NAMES_ITS_PACKAGES.search(settings)
    return bool(settings) and not explicit and not (folder / "src").is_dir()

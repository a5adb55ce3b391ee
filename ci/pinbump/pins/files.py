"""Which files belong to the project."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from pinbump.util import git

_FOREIGN_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".nox", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"}
    | {"__pycache__", "node_modules", "site-packages", "dist-packages"}
)
_VENDORED_FOLDERS = frozenset(
    {"third_party", "third-party", "thirdparty", "3rdparty", "vendor", "vendored", "_vendor"}
)
# A folder that holds one of these is another repository, an environment, a build, or a run of pinbump.
_FOREIGN_MARKS = (
    *(".git", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", "PKG-INFO"),
    *("triage.json", "bisect.json"),
)


def project_files(root: Path, ignore: tuple[str, ...], *, vendored: bool = False) -> list[str]:
    """Sorted paths from the root: what git tracks or would track, or else every file."""
    foreign = _FOREIGN_FOLDERS if vendored else _FOREIGN_FOLDERS | _VENDORED_FOLDERS

    @cache
    def is_own(folder: str) -> bool:
        if not folder:
            return True
        parent, _, name = folder.rpartition("/")
        if not is_own(parent) or name in foreign or folder == "reports":
            return False
        path = os.path.join(root, folder)  # noqa: PTH118 - pathlib would triple the cost of the walk
        return not os.path.islink(path) and not any(  # noqa: PTH114
            os.path.lexists(f"{path}/{mark}") for mark in _FOREIGN_MARKS
        )

    def walk() -> Iterator[str]:
        for folder, children, names in os.walk(root):
            prefix = "" if Path(folder) == root else f"{Path(folder).relative_to(root).as_posix()}/"
            children[:] = [child for child in children if is_own(prefix + child)]
            yield from (prefix + name for name in names)

    files = _git_files(root) or set(walk())
    return sorted(file for file in files if is_own(file.rpartition("/")[0]) and not covers(ignore, file))


def _git_files(root: Path) -> set[str]:
    # A repository's own config can name a monitor program, which ls-files would start.
    options = ("--cached", "--others", "--exclude-standard")
    listing = git.ask(root, "-c", "core.fsmonitor=", "ls-files", "-z", *options) or ""
    return set(listing.split("\0")) - {""}


def covers(globs: tuple[str, ...], file: str) -> bool:
    """Whether a glob names the file or a folder above it. One without a slash applies at any depth."""
    for glob in globs:
        bare = glob.strip("/").replace("**/", "*")
        forms = (bare,) if "/" in glob.rstrip("/") else (bare, f"*/{bare}")
        if any(fnmatchcase(file, form) or fnmatchcase(file, f"{form}/*") for form in forms):
            return True
    return False

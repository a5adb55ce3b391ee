"""Which files belong to the project."""

import os
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from pinbump.util.walk import source_files

_INSTALLED_FOLDERS = frozenset({".hypothesis", "node_modules", "site-packages", "dist-packages"})
_VENDORED_FOLDERS = frozenset(
    {"third_party", "third-party", "thirdparty", "3rdparty", "vendor", "vendored", "_vendor"}
)
# A folder that holds one of these is another repository, a build, an unpacked sdist, or a report.
_FOREIGN_MARKS = (".git", "CMakeCache.txt", "PKG-INFO", "triage.json", "bisect.json")


def project_files(root: Path, ignore: tuple[str, ...], *, vendored: bool = False) -> list[str]:
    """The project's own files, less other projects that lie among them."""
    foreign = _INSTALLED_FOLDERS if vendored else _INSTALLED_FOLDERS | _VENDORED_FOLDERS

    @cache
    def is_own(folder: str) -> bool:
        if not folder:
            return True
        parent, _, name = folder.rpartition("/")
        if not is_own(parent) or name in foreign:
            return False
        return not any(os.path.lexists(f"{root}/{folder}/{mark}") for mark in _FOREIGN_MARKS)

    files = []
    for file in source_files(root):
        if is_own(file.rpartition("/")[0]) and not covers(ignore, file):
            files.append(file)
    return files


def covers(globs: tuple[str, ...], file: str) -> bool:
    """Whether a glob names the file or a folder above it. One without a slash applies at any depth."""
    for glob in globs:
        bare = glob.strip("/").replace("**/", "*")
        forms = (bare,) if "/" in glob.rstrip("/") else (bare, f"*/{bare}")
        if any(fnmatchcase(file, form) or fnmatchcase(file, f"{form}/*") for form in forms):
            return True
    return False

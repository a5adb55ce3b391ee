"""Which files belong to the project."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.util.outputs import QUIET_REPORTS, REPORTS
from pinbump.util.walk import source_files

_INSTALLED_FOLDERS = frozenset({".hypothesis", "node_modules", "site-packages", "dist-packages"})
_VENDORED_FOLDERS = frozenset(
    {"third_party", "third-party", "thirdparty", "3rdparty", "vendor", "vendored", "_vendor"}
)
# A folder that holds one of these is another repository, a build, or an unpacked sdist.
_FOREIGN_MARKS = (".git", "CMakeCache.txt", "PKG-INFO")
_MARKS_OF_A_REPORT = ("triage.json", "bisect.json")


def project_files(
    root: Path, ignore: tuple[str, ...], *, vendored: bool = False, with_reports: bool = False
) -> list[str]:
    """The project's own files, less other projects that lie among them.

    `with_reports` includes the user's files in a folder of reports, whose code runs though its pins stay.
    """
    foreign = _INSTALLED_FOLDERS if vendored else _INSTALLED_FOLDERS | _VENDORED_FOLDERS

    def holds_records(name: str) -> bool:
        """What a project keeps in reports/ is a record of the past, unless it is a package."""
        return (
            name in (REPORTS, QUIET_REPORTS)
            and not with_reports
            and not (root / name / "__init__.py").exists()
        )

    @cache
    def is_own(folder: str) -> bool:
        if not folder:
            return True
        parent, _, name = folder.rpartition("/")
        if not is_own(parent) or name in foreign or (not parent and holds_records(name)):
            return False
        marks = _FOREIGN_MARKS if with_reports else (*_FOREIGN_MARKS, *_MARKS_OF_A_REPORT)
        return not any(os.path.lexists(f"{root}/{folder}/{mark}") for mark in marks)

    files = []
    for file in source_files(root):
        if is_own(file.rpartition("/")[0]) and not covers(ignore, file):
            files.append(file)
    return files


def text_files(
    root: Path,
    ignore: tuple[str, ...],
    known: Mapping[str, TextFile],
    named: re.Pattern[str] | None = None,
    *,
    vendored: bool = False,
) -> Iterator[TextFile]:
    """The project's text files, or those whose paths match. Those in `known` are not read again."""
    for file in project_files(root, ignore, vendored=vendored):
        try:
            is_wanted = not named or named.search(file)
            if is_wanted and (source := known.get(file) or read_text_file(root, file)):
                yield source
        except OSError:  # deleted, or else among the survey's warnings
            continue


def covers(globs: tuple[str, ...], file: str) -> bool:
    """Whether a glob names the file or a folder above it. One without a slash applies at any depth."""
    for glob in globs:
        bare = glob.strip("/").replace("**/", "*")
        forms = (bare,) if "/" in glob.rstrip("/") else (bare, f"*/{bare}")
        if any(fnmatchcase(file, form) or fnmatchcase(file, f"{form}/*") for form in forms):
            return True
    return False

"""The files that pinbump writes among the user's, and telling them from a user's file of the same name.

pinbump replaces, deletes and leaves out of a cell's copy only what `is_output` accepts.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from pinbump.util import storage
from pinbump.util.errors import InputError

REPORTS = "reports"
QUIET_REPORTS = "_reports"  # where setuptools would take reports/ for a package
LATEST = "latest"
IGNORE_ALL, IGNORE_LATEST = "*\n", f"/{LATEST}\n/.gitignore\n"  # for a .gitignore

_RUN_NAME = re.compile(r"\d{8}-\d{6}(-\d+)?")
_CELL = "cells/*-py3*"
_DIGEST = "[0-9a-f]" * 12
_HEAD_BYTES = 400


def _json(first_key: str) -> str:
    return rf'\{{\s*"format": \d+,\s*"{first_key}"'


# For each path in an output folder, how pinbump's file begins. Where the path says enough, any way.
REPORT_FILES = {
    "triage.json": _json("verdict"),
    "triage.md": r"# [\x80-\xff]+ (Pass|Regression|Inconclusive)\b",
    "triage.html": r'(?s)<!doctype html>.*content="default-src \'none\'; style-src \'sha',
    f"bug-reports/{_DIGEST}.md": "# Regression ",
    f"bug-reports/{_DIGEST}.py": "# Written by pinbump",
    "differences/*.py": "# Written by pinbump",
}
IN_A_CELL = ("result.json", "pylock.toml", "logs/*.log", "junit/*.xml")
CELL_FILES = {f"{_CELL}/{name}": "" for name in IN_A_CELL}
RUN_FILES = {"run.json": _json("started"), "resume.json": _json("request"), **CELL_FILES, **REPORT_FILES}
SEARCH_FILES = {
    "bisect.json": _json("last_good"),
    "supported.json": _json("declared"),
    "bug-report.md": r"# Regression |\Z",
}
BUMP_FILES = {
    "pull-request.md": "# Bump torch",
    "bump.md": "# Bump torch",
    "bump.diff": "# Written by pinbump",
    "written.json": _json("files"),
    "bump.log": r"[$#] ",
    "after_bump.log": r"\$ ",
}
PLAN_FILES = {"jobs.json": _json("jobs")}
_ALL = RUN_FILES | SEARCH_FILES | BUMP_FILES | PLAN_FILES

# A user's own draft may well begin as these do. pinbump's stand beside one of its records.
_BESIDE = {
    "bump.md": ("bump.diff",),
    "pull-request.md": ("written.json",),
    "bug-report.md": ("bisect.json", "supported.json"),
}

# Asking `is_output` about every file of a data set would be slow. Each output has one of these in its path.
OUTPUT_NAMES = frozenset({".gitignore", LATEST, *(pattern.partition("/")[0] for pattern in _ALL)})


def is_output(path: Path) -> bool:
    """Whether pinbump wrote this file or link."""
    if OUTPUT_NAMES.isdisjoint(path.parts[-4:]):
        return False
    is_in_reports = path.parent.name in (REPORTS, QUIET_REPORTS)
    if storage.is_link(path):
        return is_in_reports and path.name == LATEST and bool(_RUN_NAME.fullmatch(path.readlink().name))
    if path.name == ".gitignore":
        is_in_a_run = path.parent.parent.name in (REPORTS, QUIET_REPORTS)
        expected = IGNORE_ALL if is_in_a_run else IGNORE_LATEST
        return (is_in_reports or is_in_a_run) and _begins(path, rf"{re.escape(expected)}\Z")
    if path.name in _BESIDE and not any(is_output(path.with_name(name)) for name in _BESIDE[path.name]):
        return False
    return any(PurePath.match(path, pattern) and _begins(path, head) for pattern, head in _ALL.items())


def is_output_subfolder(folder: Path) -> bool:
    """Whether it is named as one of the folders within an output folder."""
    if folder.name == "cells":
        return any(folder.parent.glob(_CELL))
    return folder.name in ("bug-reports", "differences") or folder.match(_CELL) or folder.parent.match(_CELL)


def _begins(path: Path, head: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return bool(re.match(head.encode(), file.read(_HEAD_BYTES)))
    except OSError:
        return False


def _present(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        if "*" in pattern or "[" in pattern:
            yield from sorted(folder.glob(pattern))
        elif os.path.lexists(folder / pattern):  # a link that leads nowhere is still the user's
            yield folder / pattern


def refuse_to_replace(folder: Path, patterns: Iterable[str]) -> None:
    """Raises InputError if the folder has a file of the user's in one of these places."""
    theirs = [str(path) for path in _present(folder, patterns) if not is_output(path)]
    if theirs:
        raise InputError(
            f"pinbump would have to replace {' and '.join(theirs)}, which it did not write. "
            "Nothing was changed. Name another folder with --out, or move the file."
        )


def remove_outputs(folder: Path, patterns: Iterable[str]) -> None:
    """Remove pinbump's files in these places, and the subfolders that this leaves empty."""
    for path in list(filter(is_output, _present(folder, patterns))):
        path.unlink()
        for parent in path.parents:
            if parent == folder or any(parent.iterdir()):
                break
            parent.rmdir()

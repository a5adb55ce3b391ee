"""Reading the state of a project's code, to decide whether a stored result still speaks of it."""

import os
from collections.abc import Collection
from pathlib import Path

from pinbump.environment.checkout import local_projects, source_files
from pinbump.model.results import RUN_FILE, Revision
from pinbump.model.settings import Matrix
from pinbump.model.specs import Snapshot
from pinbump.util import git
from pinbump.util.storage import short_hash
from pinbump.util.text import matches

_SOURCES = ("*.py", "*.pyx", "*.c", "*.cc", "*.cpp", "*.cu", "*.h", "*.ini")


def revision_of(folder: Path, merge_base: str = "") -> Revision:
    commit = git.ask(folder, "rev-parse", "--verify", "-q", "HEAD") or ""
    if not commit:
        return Revision()
    edits = [git.ask(folder, "diff", "--no-ext-diff", "--binary", "HEAD") or ""]
    # Only source counts among untracked files: runs and reports often lie in the checkout too.
    for name in git.listed_files(
        folder, "--others", "--exclude-standard", "--", *_SOURCES, ":!*/site-packages/*"
    ):
        edits += [name, (folder / name).read_text("latin-1")] if (folder / name).is_file() else []
    return Revision(commit, short_hash("\0".join(edits)) if any(edits) else "", merge_base)


def read_snapshot(matrix: Matrix, outputs: Collection[Path]) -> Snapshot:
    """Every file, committed or not. matrix.yaml is left out: it counts only by what it means."""
    project = matrix.project.resolve()
    roots = {git.root_of(project) or project, *(path for _, path in local_projects(matrix.install, project))}
    files = {root / name: stamp for root in roots for name, stamp in source_files(root, outputs).items()}
    for named in (project / path for path in (*matrix.models, *matrix.shims)):  # git may ignore these
        for file in (path for path in (named, *named.rglob("*.h*")) if path.is_file()):
            files[file] = [file.stat().st_size, file.stat().st_mtime_ns]
    files.pop(matrix.path.resolve(), None)
    runs = tuple(
        f"{path.parent}{os.sep}"
        for path in files
        if path.name == RUN_FILE and (path.parent / "cells").is_dir()
    )
    written = [(project / suite.junit).as_posix() for suite in matrix.suites if suite.junit]
    code = {}
    for path, stamp in sorted(files.items()):
        if not str(path).startswith(runs) and not any(matches(each, path.as_posix()) for each in written):
            code[str(path).removeprefix(f"{project}{os.sep}")] = stamp
    return Snapshot(code)

"""Reading the state of a project's code, to decide whether a stored result still speaks of it."""

import contextlib
import re
import threading
from pathlib import Path

from pinbump.model.results import RUN_FILE, Revision
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec, Snapshot, fingerprint
from pinbump.project.checkout import code_folders, copied_folders, roots_of
from pinbump.project.git_files import is_gits
from pinbump.project.listing import Kind
from pinbump.project.originals import Originals
from pinbump.util import git
from pinbump.util.storage import short_hash
from pinbump.util.text import matches
from pinbump.util.walk import QUIET_REPORTS, REPORTS, holds_reports, relative_path, source_files

# Only source counts among the files that git does not track: logs and results often lie there too.
_SOURCE = re.compile(
    r"\.(py[xi]?|c|cc|cpp|cuh?|h|hpp|ini|cfg|sh|cmake)$"
    r"|(^|/)(pyproject\.toml|requirements[^/]*\.txt|CMakeLists\.txt)$"
)
# These change while pinbump runs, or whenever an editor is open.
_INCIDENTAL = re.compile(r"\.(log|sw[op])$|(^|/)(nohup\.out|\.DS_Store|\.coverage|\.idea)(/|$)")
_RUN_NAMES = ("cells", RUN_FILE, "resume.json", "triage.json", "triage.md", "triage.html")


def revision_of(folder: Path, merge_base: str = "") -> Revision:
    """It goes by contents, so it is the same on every machine that has the same code."""
    commit = git.ask(folder, "rev-parse", "--verify", "-q", "HEAD") or ""
    edits, tracked = [], set()
    if commit:
        edits.append(git.ask(folder, "diff", "--no-ext-diff", "--binary", "--submodule=diff", "HEAD") or "")
        tracked = set(git.listed_files(folder, "--cached"))
    for name in source_files(folder):
        if name not in tracked and _SOURCE.search(name) and (folder / name).is_file():
            edits += [name, (folder / name).read_text("latin-1")]
    return Revision(commit, short_hash("\0".join(edits)) if any(edits) else "", merge_base)


class ProjectFiles:
    """A run's view of the user's files. Cells get each folder as it was when it was first read."""

    def __init__(self, matrix: Matrix, out: Path) -> None:
        self._matrix, self._out = matrix, out
        self._first: dict[Path, Originals] = {}
        self._spared: set[Path] = set()
        self._reading = threading.RLock()

    def snapshot(self, matrix: Matrix) -> Snapshot:
        """Every file as it is now, ignored ones included. matrix.yaml counts only by what it means."""
        project = matrix.project.resolve()
        named = [(project / path).resolve() for path in (*matrix.models, *matrix.shims)]
        written = [(project / suite.junit).as_posix() for suite in matrix.suites if suite.junit]
        files: dict[str, list[int]] = {}
        for root in roots_of(project, code_folders(matrix)):
            files |= self._stamps(self._read(root), project)
            named = [path for path in named if not path.is_relative_to(root)]
        for path in named:  # outside the project
            for file in (path, *path.rglob("*.h*")):
                if file.is_file():
                    files[relative_path(file, project)] = [file.stat().st_size, file.stat().st_mtime_ns]
        files.pop(matrix.path.name, None)
        if matrix.checkout == "shared":
            for name in list(files):
                if any(matches(pattern, (project / name).as_posix()) for pattern in written):
                    del files[name]
        for root in roots_of(project, copied_folders(matrix)):
            with contextlib.suppress(OSError):  # each cell meets it again, and reports it
                self.originals(root)
        return Snapshot(dict(sorted(files.items())))

    def originals(self, root: Path) -> Originals:
        with self._reading:
            if root not in self._first:
                self._read(root)
            if root not in self._spared:
                self._first[root].keep_spares()
                self._spared.add(root)
            return self._first[root]

    def build_inputs(self, spec: CellSpec) -> str:
        """Changes when any file does that the cell's build could read."""
        project = spec.project.resolve()
        stamps: dict[str, list[int]] = {}
        for root in roots_of(project, copied_folders(spec)):
            stamps |= self._stamps(self.originals(root), project)
        stamps.pop(self._matrix.path.name, None)
        return fingerprint(sorted(stamps.items()))

    def _read(self, root: Path) -> Originals:
        project = self._matrix.project.resolve()
        outputs = [self._out]
        if project.is_relative_to(self._out):
            outputs = [self._out / name for name in _RUN_NAMES]
        outputs += filter(holds_reports, (project / REPORTS, project / QUIET_REPORTS))
        originals = Originals.read(root, outputs)
        with self._reading:
            self._first.setdefault(root, originals)
        return originals

    @staticmethod
    def _stamps(originals: Originals, project: Path) -> dict[str, list[int]]:
        inside = f"{relative_path(project, originals.root)}/"
        way_up = f"{relative_path(originals.root, project)}/".removeprefix("./")
        stamps = {}
        for name, original in originals.files.items():
            if original.kind is Kind.FOLDER or is_gits(name):
                continue
            if original.tracked or not _INCIDENTAL.search(name):
                shown = name.removeprefix(inside) if name.startswith(inside) else way_up + name
                shown = shown.encode(errors="backslashreplace").decode()  # JSON holds only Unicode names
                stamps[shown] = list(original.stamp) or [int(original.key[:12], 16)]
        return stamps

"""Reading the state of a project's code, to decide whether a stored result still speaks of it."""

import contextlib
import re
import threading
from pathlib import Path

from pinbump.model.results import Revision
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec, Snapshot, fingerprint
from pinbump.project.checkout import code_folders, copied_folders, roots_of
from pinbump.project.git_files import is_gits
from pinbump.project.listing import INCIDENTAL, Kind
from pinbump.project.originals import CopyRules, Originals
from pinbump.util import git
from pinbump.util.storage import short_hash
from pinbump.util.text import matches
from pinbump.util.walk import relative_path, source_files

# Only source counts among the files that git does not track: logs and results often lie there too.
_SOURCE = re.compile(
    r"\.(py[xi]?|c|cc|cpp|cuh?|h|hpp|ini|cfg|sh|cmake)$"
    r"|(^|/)(pyproject\.toml|requirements[^/]*\.txt|CMakeLists\.txt)$"
)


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

    def __init__(self, matrix: Matrix, out: Path | None) -> None:
        self._matrix, self._out = matrix, out
        self._rules: dict[Path, CopyRules] = {}
        self._first: dict[Path, Originals] = {}
        self._without_snapshot: set[Path] = set()
        self._protected: dict[Path, Originals] = {}
        self._reading = threading.RLock()

    def take(self, matrix: Matrix) -> None:
        """Read what this matrix's cells copy. Raises InputError if some of it cannot be protected."""
        for root in roots_of(matrix.project, copied_folders(matrix)):
            self._rules[root] = CopyRules.of(matrix, self._out)
            with contextlib.suppress(OSError):  # each cell meets it again, and reports it
                self.originals(root)

    def snapshot(self, matrix: Matrix) -> Snapshot:
        """Every file as it is now, ignored ones included. matrix.yaml counts only by what it means."""
        project = matrix.project.resolve()
        named = [(project / path).resolve() for path in (*matrix.models, *matrix.shims)]
        written = [(project / suite.junit).as_posix() for suite in matrix.suites if suite.junit]
        files: dict[str, list[int]] = {}
        for root in roots_of(project, code_folders(matrix)):
            is_fresh = root in self._without_snapshot
            self._without_snapshot.discard(root)
            files |= self._stamps(self._first[root] if is_fresh else self._read(root), project)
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
        return Snapshot(dict(sorted(files.items())))

    def originals(self, root: Path) -> Originals:
        with self._reading:
            if root not in self._first:
                self._first[root] = self._read(root)
                self._without_snapshot.add(root)
            if root not in self._protected:
                originals = self._first[root].protected()
                originals.keep_spares()
                self._protected[root] = originals
            return self._protected[root]

    def build_inputs(self, spec: CellSpec) -> str:
        """Changes when any file does that the cell's build could read."""
        project = spec.project.resolve()
        stamps: dict[str, list[int]] = {}
        for root in roots_of(project, copied_folders(spec)):
            stamps |= self._stamps(self.originals(root), project)
        stamps.pop(self._matrix.path.name, None)
        return fingerprint(sorted(stamps.items()))

    def _read(self, root: Path) -> Originals:
        return Originals.read(root, self._rules.get(root) or CopyRules.of(self._matrix, self._out))

    @staticmethod
    def _stamps(originals: Originals, project: Path) -> dict[str, list[int]]:
        inside = f"{relative_path(project, originals.root)}/"
        way_up = f"{relative_path(originals.root, project)}/".removeprefix("./")
        stamps = {}
        for name, original in originals.files.items():
            if original.kind is Kind.FOLDER or is_gits(name):
                continue
            if original.tracked or not INCIDENTAL.search(name):
                # The digest of data leaves out its logs, and its size does not.
                stamp = (
                    (min(original.stamp[0], 1), *original.stamp[2:])
                    if original.kind is Kind.DATA
                    else original.stamp
                )
                shown = name.removeprefix(inside) if name.startswith(inside) else way_up + name
                shown = shown.encode(errors="backslashreplace").decode()  # JSON holds only Unicode names
                stamps[shown] = list(stamp) or [int(original.key[:12], 16)]
        return stamps

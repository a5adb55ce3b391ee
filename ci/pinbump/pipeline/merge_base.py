"""--base: the baseline runs on the merge base's code and pin."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from pinbump.environment.copies import Copy
from pinbump.environment.failure import SetupFailed
from pinbump.environment.layout import reports_folder
from pinbump.environment.originals import Originals
from pinbump.matrix.axes import exact_version, normal_version, pin_label
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Cell, Pin, cell_id
from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.settings import Matrix
from pinbump.pins import Survey, scan
from pinbump.util import git, storage
from pinbump.util.errors import InputError, PinbumpError


@dataclass(frozen=True)
class Base:
    commit: str
    matrix: Matrix  # the merge base's own, in a checkout of it
    notes: tuple[str, ...]


def load_base(head: Matrix, ref: str) -> Base:
    commit = git.merge_base(head.project, ref)
    root = (git.root_of(head.project) or head.project).resolve()
    path = (
        _check_out(root, commit, reports_folder(head.project.resolve()))
        / head.path.parent.resolve().relative_to(root)
        / head.path.name
    )
    if not path.is_file():
        note = f"The merge base has no {head.path.name}, so the baseline runs its code with this change's"
        return Base(commit, _lent_matrix(head, path), (note,))
    try:
        matrix = load_matrix(path, head.profile, profile_may_be_missing=True)
    except InputError as error:
        raise InputError(
            f"--base: the matrix of the merge base {commit[:10]} cannot be used. {error}"
        ) from None
    dropped = sorted({suite.name for suite in matrix.suites} - {suite.name for suite in head.suites})
    notes = (f"Suites that the change removed: {', '.join(dropped)}",) if dropped else ()
    return Base(commit, replace(matrix, indexes=head.indexes, tier=head.tier), notes)


def _check_out(root: Path, commit: str, reports: Path) -> Path:
    """The commit's files, with what git ignores in the work tree, such as the tests' data."""
    folder = storage.cache_folder().resolve() / "checkouts" / f"{storage.short_hash(str(root))}-{commit[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        if not (folder / ".whole").exists():
            git.check_out(root, commit, folder / root.name)
            (folder / ".whole").touch()
        originals = Originals.read(folder / root.name).with_data_of(Originals.read(root, [reports]))
        originals.keep_spares()
        copy = Copy(root, folder / "with-data")
        try:
            copy.update(originals, lambda neighbour: neighbour, for_a_build=False)
        except SetupFailed as failed:
            raise PinbumpError(f"--base: the copy of {commit[:10]} cannot be made: {failed}.") from None
    return copy.path


def _lent_matrix(head: Matrix, path: Path) -> Matrix:
    """The change's matrix for the merge base's code, whose own files say which torch it had."""
    if not path.parent.is_dir():
        raise InputError(
            f"--base: the merge base has no folder {head.project.name}, so it has no code to run."
        )
    own = head.cells[0].pin
    pin = pin_as_written(own, scan(path.parent, head.pins)) or own
    if pin.channel == "pypi" and own.channel == "release":  # files that name no index do not rule it out
        pin = replace(pin, label=pin_label(own.channel, pin.torch), channel=own.channel)
    cells = [replace(cell, pin=pin) if cell.role == "baseline" else cell for cell in head.cells]
    return replace(head, path=path, cells=tuple(cells))


def pin_as_written(baseline: Pin, survey: Survey) -> Pin | None:
    """The torch that a project's files pin. Its matrix says best where that comes from, if it agrees."""
    current = survey.current_or_range()
    if not current:
        return None
    version, channel = normal_version(current[0]), current[1]
    if baseline.torch == version or (
        exact_version(version) and exact_version(baseline.torch) == exact_version(version)
    ):
        return baseline
    return replace(baseline, label=pin_label(channel, version), channel=channel, torch=version, wheel="")


def rebased(head: Matrix, base: Matrix, *, only_pin: bool) -> Matrix:
    """The change's matrix with the merge base's pin as baseline, and its own pin as a candidate."""
    old = base.cells[0].pin
    cells: dict[str, Cell] = {}
    env: dict[str, dict[str, str]] = {}
    for own in (cell for cell in head.cells if cell.role == "baseline"):
        baseline = replace(own, id=cell_id(f"baseline-{old.label}", own.target), pin=old)
        moved = replace(own, id=cell_id(own.pin.label, own.target), role="candidate")
        candidates = {moved.id: (moved, own.id)} if only_pin or own.pin != old else {}
        if not only_pin:
            candidates = {c.id: (c, c.id) for c in head.cells if c.baseline == own.id} | candidates
        cells[baseline.id] = baseline
        env[baseline.id] = base.cell_env.get(baseline.id, head.cell_env[own.id])
        for cell, origin in candidates.values():
            cells[cell.id], env[cell.id] = replace(cell, baseline=baseline.id), head.cell_env[origin]
    return replace(head, cells=tuple(cells.values()), cell_env=env)


def deleted_tests(before: JobResult, now: JobResult, base: Path, head: Path) -> tuple[TestKey, ...]:
    """Absent tests whose source the change removed. One that the new torch hides is still lost."""
    if now.state is not State.COMPLETED:
        return ()
    present = {test.key for test in now.tests}
    files = _Files(base, head)
    return tuple(test.key for test in before.tests if test.key not in present and files.removed(test))


class _Files:
    def __init__(self, base: Path, head: Path) -> None:
        self._base, self._head = base, head
        self._definitions: dict[Path, dict[str, str] | None] = {}

    def removed(self, test: TestResult) -> bool:
        if not test.nodeid:
            return self._mentioned(self._base, test.name) and not self._mentioned(self._head, test.name)
        file, *names = test.nodeid.partition("[")[0].split("::")
        for folder in self._possible_roots(file):
            if not (self._head / folder / file).exists():
                return True
            old, new = (self._defined(root / folder / file) for root in (self._base, self._head))
            if old is None or new is None or not names:
                return False
            name = ".".join(names) if ".".join(names) in old else names[0]
            if name in old and name not in new:
                return True
            # A parameter is gone if the definition spelt it out before, and no longer does.
            words = re.findall(r"[\w.]+", test.name.partition("[")[2])
            return any(
                _spells(old.get(name, ""), word) and not _spells(new.get(name, ""), word) for word in words
            )
        return False

    def _possible_roots(self, file: str) -> Iterator[Path]:
        """A node id starts at pytest's root folder, which need not be the project's."""
        if (self._base / file).is_file():
            yield Path()
        elif len(found := git.listed_files(self._base, "--", f":(glob)**/{file}")) == 1:
            yield Path(found[0].removesuffix(file))

    def _defined(self, file: Path) -> dict[str, str] | None:
        if file not in self._definitions:
            try:
                self._definitions[file] = dict(_definitions(ast.parse(file.read_bytes()), ""))
            except (SyntaxError, ValueError, OSError):
                self._definitions[file] = None
        return self._definitions[file]

    @staticmethod
    def _mentioned(root: Path, name: str) -> bool:
        return git.ask(root, "grep", "--untracked", "-q", "-w", "-F", "-e", name) is not None


def _spells(source: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", source))


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, str]]:
    """Each class and function, under whatever condition, with the source of its decorators."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name, " ".join(map(ast.unparse, child.decorator_list))
            yield from _definitions(child, f"{prefix}{child.name}.")
        else:
            yield from _definitions(child, prefix)

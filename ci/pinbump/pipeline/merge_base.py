"""--base: the baseline runs on the merge base's code and pin."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Cell, cell_id
from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.settings import Matrix
from pinbump.util import git, storage
from pinbump.util.errors import InputError


@dataclass(frozen=True)
class Base:
    commit: str
    matrix: Matrix  # the merge base's own, in a checkout of it
    notes: tuple[str, ...]


def load_base(head: Matrix, ref: str) -> Base:
    commit = git.merge_base(head.project, ref)
    root = git.root_of(head.project) or head.project
    checkout = (
        storage.cache_folder() / "checkouts" / f"{storage.short_hash(str(root))}-{commit[:12]}" / root.name
    )
    checkout.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(checkout.with_name(".lock")):
        if not (whole := checkout.with_name(".whole")).exists():
            git.check_out(root, commit, checkout)
            whole.touch()
    path = checkout / head.path.parent.resolve().relative_to(root.resolve()) / head.path.name
    if not path.is_file():
        note = f"The merge base has no {head.path.name}, so the baseline runs its code on this change's pin"
        return Base(commit, replace(head, path=path), (note,))
    try:
        matrix = load_matrix(path, head.profile, profile_may_be_missing=True)
    except InputError as error:
        raise InputError(
            f"--base: the matrix of the merge base {commit[:10]} cannot be used. {error}"
        ) from None
    dropped = sorted({suite.name for suite in matrix.suites} - {suite.name for suite in head.suites})
    notes = (f"Suites that the change removed: {', '.join(dropped)}",) if dropped else ()
    return Base(commit, replace(matrix, indexes=head.indexes, tier=head.tier), notes)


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
        return git.ask(root, "grep", "-q", "-w", "-F", "-e", name) is not None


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

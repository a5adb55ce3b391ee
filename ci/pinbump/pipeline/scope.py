"""What a run covers: the matrix after --base, --from and the filters. Checked before any download."""

import fnmatch
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from pathlib import Path

from pinbump.jobs.runners import packages_for
from pinbump.locks.lock import Lock
from pinbump.matrix.command import suite_of, with_command
from pinbump.matrix.load import load_matrix
from pinbump.matrix.locked import steps_of
from pinbump.matrix.moved import with_python_alone, with_versions
from pinbump.model.cells import PYTHON_ALONE, Cell
from pinbump.model.results import Run
from pinbump.model.settings import COMPANIONS_JOB, COMPANIONS_SUITE, Matrix
from pinbump.model.specs import BuiltinSettings, CellSpec, JobSpec, Request, Selection, Shard
from pinbump.pipeline.folder import RunFolder, now, shown_path, today
from pinbump.pipeline.machine import reader_for
from pinbump.pipeline.merge_base import Base, check_new_pin_is_tested, load_base, rebased
from pinbump.pipeline.shards import in_shard
from pinbump.project.checkout import where_tests_run
from pinbump.project.snapshot import revision_of
from pinbump.util.errors import InputError
from pinbump.util.text import suggest
from pinbump.wheels.resolve import Resolved, resolve


class BaselineRuns(Enum):
    EVERYTHING = "everything"
    WHAT_IS_NEEDED = "what is needed"  # --quick
    ONLY_FOR_FAILURES = "only for failures"  # its whole job runs on another machine


@dataclass(frozen=True)
class Scope:
    matrix: Matrix
    run: Run
    selections: dict[str, Selection]  # for each suite that is to run
    base: Base | None = None
    fresh: bool = False  # no baseline's result is reused
    builds_afresh: bool = False
    # With --from, each cell's lock, and nothing is resolved.
    locks: dict[str, Lock | None] = field(default_factory=dict)
    baseline_runs: BaselineRuns = BaselineRuns.EVERYTHING
    repeat: int = 1
    fail_fast: bool = False
    staged: Path | None = None  # the project's folder in a copy that has a bump's edits, for the candidates
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # by cell, what a bump's files install

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in self.matrix.cells if cell.id not in self.run.deselected_cells]

    def cell_named(self, cell_id: str) -> Cell:
        ids = [cell.id for cell in self.matrix.cells]
        if cell_id not in ids:
            raise InputError(f"there is no cell `{cell_id}`. {suggest(cell_id, ids)}")
        return self.matrix.cell(cell_id)

    def matrix_of(self, cell: Cell) -> Matrix:
        """Whose code, install steps and suites the cell runs."""
        if self.base and cell.role == "baseline":
            return replace(self.base.matrix, cell_env=self.matrix.cell_env)
        if self.staged and cell.role == "candidate":
            return replace(self.matrix, path=self.staged / self.matrix.path.name)
        return self.matrix

    def spec(self, cell: Cell) -> CellSpec:
        matrix = self.matrix_of(cell)
        needs = packages_for(matrix.suites)
        steps = steps_of(matrix, cell)
        return CellSpec(
            cell,
            matrix.project,
            matrix.cell_env[cell.id],
            steps,
            needs,
            matrix.checkout,
            setup=matrix.setup,
            locked=matrix.locked,
            share=matrix.share,
            versions=self.versions.get(cell.id, {}),
            builds_afresh=self.builds_afresh,
            guarded=(self.matrix.project.resolve(),) if matrix.project != self.matrix.project else (),
        )

    def job(self, cell: Cell, name: str) -> JobSpec | None:
        """None if the suite is not selected, or if the cell runs a merge base that lacks it."""
        matrix = self.matrix_of(cell)
        builtin = BuiltinSettings(matrix.tier, matrix.models, matrix.shims, matrix.installs_executorch)
        for check in self.matrix.checks:
            if check.name == name and name in self.selections:
                code = self.staged or self.matrix.project
                change = None if code == matrix.project else code
                return JobSpec(self.spec(cell), check, self.selections[name], change=change)
        for suite in (COMPANIONS_SUITE, *matrix.suites):
            if suite.name == name and name in self.selections:
                records = self._records_calls(cell) and suite.run_by.is_users
                selection = self.selections[name]
                return JobSpec(self.spec(cell), suite, selection, builtin=builtin, records_calls=records)
        return None

    def _records_calls(self, cell: Cell) -> bool:
        is_whole = self.baseline_runs is BaselineRuns.EVERYTHING and not self.run.quick
        return cell.role == "baseline" and self.matrix.compare and is_whole

    def builtin_jobs_at_once(self, cell: Cell) -> int:
        suites = [name for name in self.matrix.builtin_suites if name in self.selections]
        cells = [each for each in self.cells if each.target == cell.target]
        if self.baseline_runs is not BaselineRuns.EVERYTHING:
            cells = [each for each in cells if each.role == "candidate"]
        return max(1, len(suites) * len(cells))

    def by_target(self) -> list[list[Cell]]:
        """Each baseline, followed by its candidates."""
        groups: dict[str, list[Cell]] = {}
        for cell in self.cells:
            groups.setdefault(cell.baseline or cell.id, []).append(cell)
        return list(groups.values())


def load_scope(request: Request) -> Scope:
    earlier = RunFolder(request.from_run) if request.from_run else None
    earlier_run = earlier.read_run() if earlier else None
    if earlier_run and not request.matrix.exists():
        request = replace(request, matrix_text=earlier_run.matrix_text)
    if earlier_run and earlier_run.command and not request.command:
        is_wanted = not request.suites or suite_of(earlier_run.command).name in request.suites
        request = replace(request, command=earlier_run.command if is_wanted else ())
    profile = request.profile or (earlier_run.profile if earlier_run else "")
    matrix = load_matrix(request.matrix, profile, text=request.matrix_text)
    if (request.version or request.baseline) and not request.matrix_text:
        matrix = with_versions(matrix, request.version, request.baseline)
    ref = request.base or (earlier_run.revision.merge_base if earlier_run else "")
    if request.only_pin and not ref:
        raise InputError("--only-pin compares this change's pin with the merge base's, so it needs --base.")
    base = load_base(matrix, ref) if ref else None
    if base:
        matrix = rebased(matrix, base.matrix, only_pin=request.only_pin)
    if not earlier or not earlier_run:
        if base:
            check_new_pin_is_tested(matrix, base.matrix)
        return scope_of(with_python_alone(matrix, partial(_has_torch, matrix)), request, base)
    cells = tuple(cell for cell in earlier_run.cells if cell.id not in earlier_run.deselected_cells)
    known = {cell.id: cell for cell in earlier_run.cells}
    matrix = replace(
        matrix, cells=tuple(known.values()), cell_env={i: _env_of(matrix, c) for i, c in known.items()}
    )
    was_narrowed = earlier_run.deselected_cells and not earlier_run.retried
    narrowed = [cell.id for cell in cells if cell.role == "candidate"] if was_narrowed else []
    scope = scope_of(matrix, replace(request, cells=request.cells or narrowed), base)
    run = replace(scope.run, notes=tuple(dict.fromkeys((*scope.run.notes, *earlier_run.notes))))
    locks = {cell_id: earlier.read_lock(cell_id) for cell_id in known}
    return replace(scope, run=run, locks=locks)


def scope_of(matrix: Matrix, request: Request, base: Base | None = None) -> Scope:
    checks = tuple(check.name for check in matrix.checks)
    suites, notes = matrix.suites, []
    if request.command:
        suites, matrix = (suite_of(request.command),), with_command(matrix, request.command)
        base = base and replace(base, matrix=with_command(base.matrix, request.command))
        notes.append(f"The one suite was: {shlex.join(request.command)}")
    notes += (*request.notes, *_on_pythons(matrix), *(base.notes if base else ()), *where_tests_run(matrix))
    names = (*checks, *(suite.name for suite in suites))
    for name in request.suites:
        if name not in names:
            raise InputError(f"{request.matrix} has no suite `{name}`. {suggest(name, names)}")
    selected = select_cells(matrix, request.cells)
    filters = [
        *(f"--cell {shlex.quote(each)}" for each in request.cells),
        *(f"--suite {each}" for each in request.suites),
    ]
    run = Run(
        started=now(),
        cells=matrix.cells,
        suites=names,
        checks=checks,
        deselected_cells=tuple(cell.id for cell in matrix.cells if cell.id not in selected),
        filters=(*filters, *([f"-k {shlex.quote(request.keyword)}"] if request.keyword else [])),
        narrowed=bool(request.keyword),
        require_all=request.require_all,
        policy=matrix.policy,
        revision=revision_of(matrix.project, base.commit if base else ""),
        matrix_file=shown_path(matrix.path),
        matrix_text=request.matrix_text,
        profile=matrix.profile,
        notes=tuple(notes),
        builtin=tuple(suite.name for suite in suites if suite.kind == "builtin"),
        command=request.command,
        lacks_tests=not suites and not request.suites,
    )
    unnamed = [name for name in names if not request.keyword or name not in checks]
    selections = dict.fromkeys(request.suites or unnamed, Selection(request.keyword))
    if not request.suites:
        selections = {COMPANIONS_JOB: Selection(), **selections}
    if request.shard:
        run, selections = in_shard(run, selections, Shard(*request.shard), request.balance_by)
    fresh = request.fresh or bool(request.from_run) or request.repeat > 1
    scope = Scope(matrix, run, selections, base, fresh, request.fresh, fail_fast=request.fail_fast)
    return _with_depth(scope, request)


def _has_torch(matrix: Matrix, cell: Cell) -> bool:
    alone = replace(matrix, cells=(cell,))
    return isinstance(resolve(alone, reader_for(matrix), today()).cells[cell.id], Resolved)


def _on_pythons(matrix: Matrix) -> Iterator[str]:
    for cell in matrix.cells:
        if cell.pin.label == PYTHON_ALONE:
            yield (
                f"{cell.id} has the baseline's torch on Python {cell.python}. What fails there is Python's "
                "doing, and what fails only in another candidate is torch's"
            )
        elif cell.baseline_python:
            yield f"Python differed too: {cell.id} has {cell.python}, and its baseline {cell.baseline_python}"


def _with_depth(scope: Scope, request: Request) -> Scope:
    """--quick runs less than everything once, and --repeat more."""
    run = scope.run
    if request.quick and request.repeat > 1:
        raise InputError("--quick leaves out tests that --repeat would run again. Give one of the two.")
    if request.repeat > 1:
        note = f"Each test ran at least {request.repeat} times on both sides"
        return replace(scope, repeat=request.repeat, run=replace(run, notes=(*run.notes, note)))
    if request.quick and run.policy.blocking_observations:
        note = "--quick was given, but the baseline ran whole, since the matrix blocks on observations"
        return replace(scope, run=replace(run, quick=True, notes=(*run.notes, note)))
    if request.quick:
        return replace(scope, baseline_runs=BaselineRuns.WHAT_IS_NEEDED, run=replace(run, quick=True))
    return scope


def select_cells(matrix: Matrix, patterns: Sequence[str]) -> set[str]:
    """The cells that match, and the baselines that they need."""
    ids = [cell.id for cell in matrix.cells]
    selected = set() if patterns else set(ids)
    for pattern in patterns:
        if not (found := fnmatch.filter(ids, pattern.lower())):
            raise InputError(f"`{pattern}` matches no cell of {matrix.path.name}. {suggest(pattern, ids)}")
        selected.update(found)
    return selected | {cell.baseline for cell in matrix.cells if cell.id in selected and cell.baseline}


def _env_of(matrix: Matrix, cell: Cell) -> dict[str, str]:
    """An earlier run's cell may have left the matrix. It then gets the variables of its place."""
    alike = next((other.id for other in matrix.cells if other.target == cell.target), matrix.cells[0].id)
    return matrix.cell_env.get(cell.id, matrix.cell_env[alike])

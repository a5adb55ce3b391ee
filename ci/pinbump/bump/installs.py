"""What the project's files install with no override, before the bump and after it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from pinbump.bump.commands import say
from pinbump.bump.lock_commands import locked_versions
from pinbump.bump.proposal import Proposal
from pinbump.bump.requirement_sets import MATRIX_SET, RequirementSet, requirement_sets
from pinbump.bump.resolving import Resolution, SetResolver
from pinbump.bump.starting_point import StartingPoint
from pinbump.formats.locks.base import Reading
from pinbump.locks.compiling import Compiler
from pinbump.locks.lock import Lock
from pinbump.locks.uv import Uv
from pinbump.matrix.locked import chosen_part, format_in
from pinbump.model.cells import Cell
from pinbump.model.companions import is_of_torchs_build
from pinbump.model.settings import Matrix
from pinbump.pins import Move
from pinbump.util.pyproject import read_toml
from pinbump.wheels.targets import WheelTarget

Versions = dict[str, str]


@dataclass
class Installs:
    """Its work is done in the bump's copy, `uv.cwd`, since resolving a project may build it."""

    today: StartingPoint
    proposal: Proposal
    uv: Uv
    scratch: Path
    locks: Collection[str]  # those that follow the bump
    by_cell: dict[str, Versions] = field(default_factory=dict)  # what each cell is to install
    _before: dict[tuple[str, str], Versions | None] = field(default_factory=dict)  # by set and baseline
    _old_lines: set[str] = field(default_factory=set)
    _changed: Collection[str] = ()
    _compilers: dict[object, Compiler] = field(default_factory=dict)

    def resolve_old(self, changed: Collection[str]) -> None:
        """Call it before the copy is edited."""
        old, proposal = self.today.base.matrix if self.today.base else self._staged, self.proposal
        sets = requirement_sets(old, self.today.survey, changed)
        self._old_lines = {line for each in sets for line in each.lines}
        if not proposal.old or not proposal.old_version:
            return
        move = Move(str(proposal.old_version), proposal.old.channel)
        for wanted in sets:
            for cell in self._cells("baseline"):
                versions = self._resolver(wanted, cell, move, self._locked(old, wanted)).versions()
                self._before[wanted.name, cell.id] = versions
                self._note(wanted, cell, versions)

    def resolve_new(self, changed: Collection[str]) -> Resolution:
        found, self._changed = Resolution(), changed
        self._compilers.clear()  # the edits may have changed the project's settings
        is_forward = not self.proposal.old_version or self.proposal.old_version < Version(
            self.proposal.new.torch
        )
        for wanted in requirement_sets(self._staged, self.today.survey, changed):
            say(f"Resolving {wanted.name}")
            for cell in self._cells("candidate"):
                resolver = self._resolver(
                    wanted, cell, self.proposal.move, self._locked(self._staged, wanted)
                )
                versions = resolver.check(self._old_lines, found)
                self._note(wanted, cell, versions)
                before = self._before.get((wanted.name, cell.baseline))
                if versions and before and is_forward:
                    resolver.check_fallbacks(before, versions, found)
                elif versions and is_forward and versions.keys() - {"torch"}:
                    doubt = (
                        f"whether a package of {wanted.name} falls back: it does not resolve on the old torch"
                    )
                    found.unchecked.setdefault(wanted.name, doubt)
        return found

    def other_forks(self) -> Iterator[str]:
        """A sentence for each cell whose part of the updated lock has stayed on an older torch."""
        locked, project = self.today.matrix.locked, self.uv.cwd
        for cell in self._cells("candidate"):
            path, target = project / locked.file, WheelTarget.of(cell)
            part, run_uv = chosen_part(locked, project), partial(self.uv.run, f"reading {locked.file}")
            reading = Reading(
                path, read_toml(path), part, target.environment, cell.accelerator, run_uv, self.scratch
            )
            torch = format_in(locked).read(reading).packages.get("torch")
            if torch and torch.version and Version(torch.version.public) != Version(self.proposal.new.torch):
                yield (
                    f"{locked.file} keeps torch {torch.version} for what {cell.id} installs, so the new "
                    "one would go untested. Under `locked` in the matrix, name an extra that gets it."
                )

    def untested(self, cell: Cell, lock: Lock) -> Iterator[str]:
        """A sentence for each package that a cell had at a version which the written files rule out."""
        tested = {
            str(each.name): str(each.version) for each in lock.rest if each.version and not each.is_direct
        }
        for wanted in requirement_sets(self._staged, self.today.survey, self._changed):
            if wanted.name == MATRIX_SET:
                written = self._resolver(wanted, cell, self.proposal.move, lock.versions).versions() or {}
                for name in sorted(written.keys() & tested.keys()):
                    if not is_of_torchs_build(name) and Version(written[name]) != Version(tested[name]):
                        yield (
                            f"{cell.id} was tested with {name} {tested[name]}, but the written files install "
                            f"{written[name]}"
                        )

    @property
    def _staged(self) -> Matrix:
        return replace(self.today.matrix, path=self.uv.cwd / self.today.matrix.path.name)

    def _cells(self, role: str) -> list[Cell]:
        return [cell for cell in self.proposal.cells if cell.role == role]

    def _resolver(
        self, wanted: RequirementSet, cell: Cell, move: Move, preferred: Mapping[str, str]
    ) -> SetResolver:
        old = str(self.proposal.old_version or "")
        return SetResolver(
            self.uv, self.scratch, move, WheelTarget.of(cell), wanted, preferred, old, self._compilers
        )

    def _locked(self, matrix: Matrix, wanted: RequirementSet) -> Versions:
        """A lock's tool keeps what it has locked, wherever that still fits."""
        paths = [matrix.project / file for file in self.locks]
        near = [path for path in paths if path.is_relative_to(wanted.folder) and path.is_file()]
        nearest = min(near, key=lambda path: len(path.parts), default=None)
        locked = locked_versions(nearest.name, nearest.read_bytes()) if nearest else {}
        return {name: versions[-1] for name, versions in locked.items()}

    def _note(self, wanted: RequirementSet, cell: Cell, versions: Versions | None) -> None:
        if wanted.name == MATRIX_SET and versions:
            self.by_cell[cell.id] = versions

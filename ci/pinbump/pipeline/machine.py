"""The pipeline's one way to indexes, environments and processes. Its policies are tested on a stand-in."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from pinbump.environment.built import Environment
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import JobResult
from pinbump.model.settings import Matrix
from pinbump.model.specs import CellSpec, JobSpec, Snapshot
from pinbump.model.values import NotCompared, Replayed
from pinbump.values.replaying import Replay
from pinbump.wheels.family import Wheel
from pinbump.wheels.resolve import Plan


class Machine(Protocol):
    """`check_python`, `lock`, `build` and `run` raise SetupFailed. Different cells may be used at once."""

    def lacking(self, cell: Cell) -> str:
        """Why this machine cannot run the cell, or nothing if it can."""

    def check_python(self, spec: CellSpec) -> None: ...

    def cores(self, cell: Cell) -> int:
        """How many test processes may run at once on the cell's target."""

    def read_code(self, matrix: Matrix) -> Snapshot:
        """The project's files as they are now."""

    def resolve(self, matrix: Matrix, cell_ids: Collection[str]) -> Plan: ...

    def claim(self, specs: Sequence[CellSpec]) -> AbstractContextManager[None]:
        """Keep other runs out of these cells, while they are locked, built and used."""

    def lock(self, spec: CellSpec, wheels: tuple[Wheel, ...], baseline: Lock | None) -> Lock:
        """Packages keep the versions of the baseline's lock where they can."""

    def build(self, spec: CellSpec, lock: Lock) -> Environment: ...

    def run(self, job: JobSpec, environment: Environment) -> JobResult: ...

    def replay(self, wanted: Replay) -> Replayed | NotCompared:
        """Make a recording's calls on the baseline's torch and on a candidate's."""

    def conditions(self, job: JobSpec, environment: Environment) -> object:
        """What a job's result could depend on beyond its spec, for the fingerprint."""

"""Noticing a suite that finds, in the shared checkout, what it built against another torch.

It would then test that torch again under this cell's name, and pass.
"""

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.environment.lock import sha256_of
from pinbump.model.results import Fault, JobResult, State
from pinbump.util import storage

_PRODUCTS = (".so", ".pyd", ".dylib", ".dll", ".a", ".o", ".obj", ".pt2", ".pte", ".tosa", ".onnx")
# CMake rewrites this file and still keeps the torch that it found first.
_CMAKE_CACHE = "CMakeCache.txt"


@dataclass(frozen=True)
class _Made:
    """For each file that a suite wrote: the hash of that cell's torch, and the file's time."""

    files: dict[str, tuple[str, int]] = field(default_factory=dict)
    # While a job runs: its torch, and the files that it found. A killed job is accounted for by the next.
    running: tuple[str, dict[str, int]] | None = None

    def settled(self, now: dict[str, int]) -> dict[str, tuple[str, int]]:
        made = {name: by for name, by in self.files.items() if now.get(name) == by[1]}
        torch, before = self.running or ("", now)
        return made | {name: (torch, time) for name, time in now.items() if before.get(name) != time}


class Leftovers:
    """Made just before the suite runs."""

    def __init__(self, environment: Environment, suite: str) -> None:
        self._environment = environment
        self._torch = sha256_of(environment.lock.entry("torch"))
        self._ledger = environment.folder.with_name(f"{suite}.made.json")
        earlier, found = _Made(), _products(environment.workdir)
        with contextlib.suppress(storage.UnreadableFile):
            earlier = storage.read_json(self._ledger, _Made)
        self._made = _Made(earlier.settled(found), (self._torch, found))
        storage.write_text(self._ledger, storage.to_json(self._made))

    def check(self, job: JobResult) -> JobResult:
        torch, made = self._torch, self._made.settled(_products(self._environment.workdir))
        storage.write_text(self._ledger, storage.to_json(_Made(made)))
        foreign = [name for name, by in made.items() if by[0] != torch and not name.endswith(_CMAKE_CACHE)]
        foreign += [name for name in made if name.endswith(_CMAKE_CACHE) and self._names_another_cell(name)]
        if not foreign or job.state is not State.COMPLETED:
            return job
        why = (
            f"{min(foreign)} was left in the checkout by a cell with another torch, and may have been "
            "tested in place of this one's. Set `checkout: copy`, or `checkout: shared` if it is harmless"
        )
        return replace(job, state=State.SETUP_FAILED, fault=Fault.said(why))

    def _names_another_cell(self, name: str) -> bool:
        text = (self._environment.workdir / name).read_text("utf-8", "replace")
        own = self._environment.folder
        return f"{own.parent.parent.as_posix()}/" in text.replace(f"{own.as_posix()}/", "")


def _products(root: Path) -> dict[str, int]:
    found = {}
    for folder, folders, files in os.walk(root):
        skipped = "pyvenv.cfg" in files or Path(folder) == storage.cache_folder()
        folders[:] = [] if skipped else [name for name in folders if name not in (".git", "node_modules")]
        for path in (
            Path(folder, name) for name in files if name.endswith(_PRODUCTS) or name == _CMAKE_CACHE
        ):
            with contextlib.suppress(OSError):
                found[path.relative_to(root).as_posix()] = path.stat().st_mtime_ns
    return found

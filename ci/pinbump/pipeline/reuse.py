"""A baseline's results, kept for as long as nothing that they could depend on changes.

They live in the cell's folder, which is emptied whenever its lock or interpreter changes.
"""

import contextlib
import os
import platform
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pinbump import __version__
from pinbump.environment.built import IN_CELL, Environment
from pinbump.jobs.pytest_job import BUILTIN
from pinbump.model.results import JobResult, State
from pinbump.model.settings import Matrix, Suite
from pinbump.pipeline.folder import now
from pinbump.pipeline.snapshot import Snapshot
from pinbump.util import storage
from pinbump.util.platforms import find_compiler

MAX_AGE = timedelta(days=7)
# These differ from one shell or CI job to the next, and say nothing of what is tested.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|INVOCATION_ID|JOURNAL_STREAM|XDG_SESSION_ID"
    r"|(SSH|TMUX|TERM|NOX|GITHUB|RUNNER|ACTIONS)(_.*)?"
)


@dataclass(frozen=True)
class _Kept:
    key: str
    job: JobResult


class KeptResults:
    """Made before any test runs, since tests leave files of their own."""

    def __init__(
        self, matrix: Matrix, environment: Environment, keyword: str, outputs: Collection[Path]
    ) -> None:
        self._environment = environment
        self._suites = {suite.name: suite for suite in matrix.suites}
        settings = (keyword, matrix.tier, matrix.models, matrix.shims, matrix.installs_executorch)
        machine = (platform.uname()[:5], os.cpu_count())
        self._common = repr((__version__, settings, machine, _code(matrix, outputs)))

    def recall(self, suite: str) -> JobResult | None:
        with contextlib.suppress(storage.UnreadableFile):
            kept = storage.read_json(self._path(suite), _Kept)
            age = datetime.now(timezone.utc) - datetime.fromisoformat(kept.job.reused_from)
            if suite in self._suites and kept.key == self._key(self._suites[suite]) and age < MAX_AGE:
                return kept.job
        return None

    def keep(self, job: JobResult) -> None:
        self._path(job.suite).unlink(missing_ok=True)
        if job.state is State.COMPLETED and job.suite in self._suites:
            kept = _Kept(self._key(self._suites[job.suite]), replace(job, reused_from=now()))
            storage.write_text(self._path(job.suite), storage.to_json(kept, compact=True))

    def _path(self, suite: str) -> Path:
        return self._environment.folder / "results" / f"{suite}.json"

    def _key(self, suite: Suite) -> str:
        variables = self._environment.variables(suite.env)
        telling = sorted(each for each in variables.items() if not _INCIDENTAL.fullmatch(each[0]))
        compiler = find_compiler(variables)
        return storage.short_hash(repr((self._common, suite, telling, compiler and _stamp(compiler))))


def _stamp(path: Path) -> tuple[str, int, int]:
    return (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)


def _code(matrix: Matrix, outputs: Collection[Path]) -> str:
    own = sorted(map(_stamp, [*IN_CELL.glob("*.py"), *BUILTIN.rglob("*.py")]))
    return storage.short_hash(repr((sorted(Snapshot.of(matrix, outputs).files.items()), own)))

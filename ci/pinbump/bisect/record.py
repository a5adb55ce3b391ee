"""The finished steps of a bisection, kept until it ends so that an interrupted one resumes."""

import contextlib
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pinbump import __version__, git, storage
from pinbump.bisect.question import Question
from pinbump.bisect.symptoms import Selection
from pinbump.environment.lock import Lock
from pinbump.environment.source import source_files
from pinbump.matrix.cells import place_of
from pinbump.results import CellResult
from pinbump.text import matches


@dataclass(frozen=True)
class _Code:
    """The size and time of each of the project's files when the bisection began."""

    files: dict[str, list[int]]

    def still_holds(self, now: "_Code") -> bool:
        # Tests leave files of their own behind, so of the new ones only Python counts.
        added = now.files.keys() - self.files.keys()
        unchanged = all(now.files.get(name) == stamp for name, stamp in self.files.items())
        return unchanged and not any(name.endswith(".py") for name in added)


class Record:
    """A step is filed under its tests and the hash of every package, so other wheel bytes never match."""

    def __init__(self, question: Question, outputs: Collection[Path]) -> None:
        matrix = question.matrix
        asked = (matrix.path, question.good, question.bad, place_of(question.template))
        self._folder = storage.cache_folder() / "bisections" / storage.short_hash(repr(asked))
        self._settings = (
            *(__version__, matrix.suites, matrix.install, matrix.tier, matrix.models, matrix.shims),
            *(question.env, question.keyword),
        )
        files = source_files(git.root_of(matrix.project) or matrix.project, outputs)
        written = [f"*{suite.junit}" for suite in matrix.suites if suite.junit]
        now = _Code(
            {name: stamp for name, stamp in files.items() if not any(matches(w, name) for w in written)}
        )
        with contextlib.suppress(storage.UnreadableFile):
            if storage.read_json(self._folder / "code.json", _Code).still_holds(now):
                return
        self.discard()
        storage.write_text(self._folder / "code.json", storage.to_json(now, compact=True))

    def path_of(self, lock: Lock, selection: Selection, attempt: int) -> Path:
        step = (self._settings, sorted(lock.digests().items()), list(selection.items()), attempt)
        return self._folder / f"{storage.short_hash(repr(step))}.json"

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def recall(path: Path) -> CellResult | None:
    with contextlib.suppress(storage.UnreadableFile):
        return storage.read_json(path, CellResult)
    return None

"""The finished steps of a bisection, kept until it ends so that an interrupted one resumes."""

import contextlib
import shutil
from collections.abc import Collection
from pathlib import Path

from pinbump import __version__
from pinbump.bisect.question import Question
from pinbump.bisect.symptoms import Selection
from pinbump.environment.lock import Lock
from pinbump.model.results import CellResult
from pinbump.pipeline.snapshot import Snapshot
from pinbump.util import storage


class Record:
    """A step is filed under its tests and the hash of every package, so other wheel bytes never match."""

    def __init__(self, question: Question, outputs: Collection[Path]) -> None:
        matrix = question.matrix
        asked = (matrix.path, question.good, question.bad, question.template.target)
        self._folder = storage.cache_folder() / "bisections" / storage.short_hash(repr(asked))
        self._settings = (
            *(__version__, matrix.suites, matrix.install, matrix.tier, matrix.models, matrix.shims),
            *(question.env, question.keyword),
        )
        now = Snapshot.of(matrix, outputs)
        with contextlib.suppress(storage.UnreadableFile):
            if not storage.read_json(self._folder / "code.json", Snapshot).first_change(now):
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

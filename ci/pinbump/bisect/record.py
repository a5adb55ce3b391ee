"""The finished trials of a bisection, kept until it ends so that an interrupted one resumes."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pinbump.locks.lock import Lock
from pinbump.model.results import CellResult
from pinbump.model.specs import JobSpec, Snapshot, fingerprint
from pinbump.util import storage


class Record:
    """A trial is filed under its jobs and the hash of every package, so other wheel bytes never match."""

    def __init__(self, asked: object, code: Snapshot) -> None:
        self._folder = storage.cache_folder() / "bisections" / fingerprint(asked)
        with contextlib.suppress(storage.UnreadableFile):
            if not storage.read_json(self._folder / "code.json", Snapshot).first_change(code):
                return
        self.discard()
        storage.write_text(self._folder / "code.json", storage.to_json(code, compact=True))

    def path_of(self, jobs: Sequence[JobSpec], lock: Lock, attempt: int) -> Path:
        key = fingerprint([job.without_code() for job in jobs], sorted(lock.digests().items()), attempt)
        return self._folder / f"{key}.json"

    def discard(self) -> None:
        storage.remove(self._folder)


def recall(path: Path) -> CellResult | None:
    with contextlib.suppress(storage.UnreadableFile):
        return storage.read_json(path, CellResult)
    return None

"""Finding earlier runs to draw history from."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pinbump.model.triage import Triage
from pinbump.pipeline.folder import LATEST, TRIAGE_FILE, RunFolder
from pinbump.triage.history import Earlier
from pinbump.util import storage

# Each triage carries the history before it, so a few runs are enough.
_RUNS_READ = 10
_RUNS_WITH_RESULTS = 2


def find_earlier(places: Sequence[Path], profile: str) -> list[Earlier]:
    """Each place is a run or a folder of runs. History is optional, so what cannot be read is passed over."""
    files = {
        file.resolve()
        for place in places
        for pattern in (TRIAGE_FILE, f"*/{TRIAGE_FILE}")
        for file in place.glob(pattern)
    }
    # The sample that a repository ships is nobody's history.
    files = {
        file
        for file in files
        if file.parent.name not in ("sample", LATEST) or file.parent in map(Path.resolve, places)
    }
    found: list[tuple[Triage, RunFolder]] = []
    for file in sorted(files, key=lambda file: (file.stat().st_mtime, file), reverse=True):
        with contextlib.suppress(storage.UnreadableFile):
            if (triage := storage.read_json(file, Triage)).started and triage.profile == profile:
                found.append((triage, RunFolder(file.parent)))
        if len(found) == _RUNS_READ:
            break
    found.sort(key=lambda each: each[0].started, reverse=True)
    return [
        Earlier(
            triage, {cell: result for cell in folder.stored_cells() if (result := folder.read_result(cell))}
        )
        if place < _RUNS_WITH_RESULTS
        else Earlier(triage)
        for place, (triage, folder) in enumerate(found)
    ]

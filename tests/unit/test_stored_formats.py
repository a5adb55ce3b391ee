"""What a released pinbump stored must open in every later one. Never edit data/format-*: add a folder."""

import json

import pytest

from pinbump.matrix.load import load_matrix
from pinbump.model.results import CellResult
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.folder import RESUME_FILE, RunFolder
from pinbump.pipeline.resume import Checkpoint
from pinbump.util import storage
from support.project import REPOSITORY

each_format = pytest.mark.parametrize(
    "stored",
    [REPOSITORY / f"tests/data/format-{number}" for number in range(1, storage.format_of(CellResult) + 1)],
    ids=lambda path: path.name,
)


def contains(now, then):
    """Later versions may add keys."""
    if isinstance(then, dict):
        return all(key in now and contains(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(contains, now, then))
    return now == then


@each_format
def test_its_results_give_the_same_report(project, stored):
    then = json.loads((stored / "run/triage.json").read_bytes())
    done = project.pinbump("report", stored / "run", "--out", "out")
    assert done.status == 1
    assert len(set(done.categories.values())) >= 5
    for key in ("verdict", "tests", "observations", "grid"):
        assert contains(done.triage[key], then[key]), key


@each_format
def test_its_matrix_locks_history_and_checkpoint_open(stored):
    folder = RunFolder(stored / "run")
    assert load_matrix(stored / "matrix.yaml").cells == folder.read_run().cells
    locks = filter(None, map(folder.read_lock, folder.stored_cells()))
    assert [lock.versions["torch"] for lock in locks] == ["2.11.0+cpu", "2.12.0+cpu"]
    (earlier,) = find_earlier([folder.path], "")
    assert list(earlier.results) == folder.stored_cells()
    assert len(storage.read_json(folder.path / RESUME_FILE, Checkpoint).wheels) == 2

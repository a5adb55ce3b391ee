"""Running a job under the recorder. Files stand in for what the recorder writes."""

import json
import stat
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinbump.model.outcomes import Place
from pinbump.model.results import JobResult, State
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec
from pinbump.model.values import NotCompared, Recorded, records_of
from pinbump.util import secrets
from pinbump.values.recording import has_its_recording, run_recorded
from pinbump.values.replaying import changes_of
from support.results import failing, passing

JOB = JobSpec(None, Suite("unit", "pytest"), records_calls=True)


@pytest.fixture
def cell(tmp_path):
    library = tmp_path / "venv/lib/python3.11/site-packages/torch/lib/libtorch_python.so"
    library.parent.mkdir(parents=True)
    library.touch()
    lock = SimpleNamespace(versions={"torch": "2.11.0"})
    return SimpleNamespace(
        folder=tmp_path, venv=tmp_path / "venv", workdir=tmp_path, lock=lock, library=library
    )


class Runs(list):
    """Each job that ran. `tests` is told whether the recorder is on, and `files` are what that writes."""

    def __init__(self, tests=lambda recorded: [passing("a")], files=None):
        self.tests, self.files = tests, files or {}

    def __call__(self, job):
        self.append(job)
        folder = job.variables.get("PINBUMP_CALLS")
        for name, text in self.files.items() if folder else ():
            Path(folder, name).write_text(text)
        tests = [replace(test, nodeid=test.name) for test in self.tests(bool(folder))]
        wanted = job.selection.nodeids
        return JobResult("unit", State.COMPLETED, tuple(t for t in tests if not wanted or t.nodeid in wanted))


def visit(test):
    return json.dumps({"visit": [None, "torch.add", test]}) + "\n"


def test_a_failure_that_only_the_recorder_causes_is_not_the_baselines(cell):
    runs = Runs(lambda recorded: [passing("a"), failing("b") if recorded else passing("b")])
    result = run_recorded(JOB, cell, runs)
    assert [test.passed for test in result.tests] == [True, True]
    assert [bool(job.variables) for job in runs] == [True, False, False]
    assert has_its_recording(result, cell)
    assert records_of(Recorded, result)[0].ended_early


def test_a_job_that_times_out_under_the_recorder_runs_again_without(cell):
    def run(job):
        return JobResult("unit", State.TIMED_OUT) if job.variables else Runs()(job)

    result = run_recorded(JOB, cell, run)
    assert (result.state, [test.passed for test in result.tests]) == (State.COMPLETED, [True])
    assert records_of(Recorded, result)[0].ended_early


def test_a_real_failure_costs_only_its_own_rerun(cell):
    runs = Runs(lambda recorded: [passing("a"), failing("b")])
    assert [test.passed for test in run_recorded(JOB, cell, runs).tests] == [True, False]
    assert [job.selection.nodeids for job in runs] == [None, ("b",)]


@pytest.mark.parametrize(("caller", "called"), [("a", True), ("b", False), ("", False)])
def test_only_a_test_that_passed_counts_as_calling_torch(cell, caller, called):
    runs = Runs(lambda recorded: [passing("a"), failing("b")], {"1.jsonl": visit(caller) + '{"cut'})
    (recording,) = records_of(Recorded, run_recorded(JOB, cell, runs))
    assert recording.called_torch is called


def test_a_stand_in_runs_once_and_untouched(cell):
    cell.library.unlink()
    runs = Runs(lambda recorded: [failing("b")])
    assert "stand-in" in records_of(NotCompared, run_recorded(JOB, cell, runs))[0].reason
    assert runs == [JOB]


def test_a_new_recording_replaces_the_last_and_is_private(cell):
    first, second = run_recorded(JOB, cell, Runs()), run_recorded(JOB, cell, Runs())
    assert (has_its_recording(first, cell), has_its_recording(second, cell)) == (False, True)
    assert stat.S_IMODE((cell.folder / "calls").stat().st_mode) == 0o700


def test_no_secret_stays_in_a_recording(cell):
    token = "hf_abcdefghijklmnopqrstuvwxyz012345"
    secrets.declare(token)
    run_recorded(JOB, cell, Runs(files={"1.jsonl": visit(f"a[{token}]"), "1.bin": token, "2.bin": "fine"}))
    kept = {file.name: file.read_text() for file in cell.folder.glob("calls/*/*/*")}
    assert sorted(kept) == ["1.jsonl", "2.bin"]
    assert token not in kept["1.jsonl"]


def test_one_change_has_every_place_and_test_and_a_notebooks_line_is_found(tmp_path):
    (tmp_path / "tour.ipynb").write_text(json.dumps({"source": ["a = 1\n", 'x.clamp(min="é")\n']}, indent=1))
    origins = [["net.py", 3, ""], ["<notebook>", 2, 'x.clamp(min="é")'], ["net.py", 9, ""]]
    recorded = [{"call": {"name": "clamp"}, "digest": str(n), "origin": at} for n, at in enumerate(origins)]
    recorded += [{"visit": [origins[0], "clamp", test]} for test in ("t1", "t2")]
    recorded += [{"visit": [origins[2], "clamp", "t3"]}]
    bare = {"id": "c", "kind": "value", "operation": "torch.clamp", "call": "torch.clip", "blocks": True}
    outcomes = {"0": {"changes": [bare]}, "1": {"changes": [bare | {"script": "s"}]}, "2": {}}
    (change,) = changes_of(recorded, outcomes, tmp_path)
    assert change.places == (Place("net.py", 3), Place("tour.ipynb", 4))
    assert (change.tests, change.script) == (("t1", "t2"), "s")

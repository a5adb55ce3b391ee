"""Built-in suites side by side. A stand-in takes the real suites' place, which need a real torch."""

import _thread
import signal
import threading
import time

import pytest

from support.project import BASELINE, CANDIDATE
from support.wheels import wheel

MEETING = """
import os, pathlib, time
def test_first(): pass
def test_meets_the_other_cell():
    room = pathlib.Path(os.environ["ROOM"])
    (room / os.environ["PINBUMP_CELL"]).touch()
    while len(list(room.iterdir())) < int(os.environ["EXPECTED"]): time.sleep(0.05)
"""


@pytest.fixture
def room(project, index, tmp_path, monkeypatch):
    project.serve_releases()
    index.add("pypi", wheel("numpy", "1"))
    project.write({"../suites/pytest.ini": "[pytest]", "../suites/export/test_a.py": MEETING})
    monkeypatch.setattr("pinbump.jobs.invocation.BUILTIN", tmp_path / "suites")
    monkeypatch.setattr("pinbump.pipeline.machine.LocalMachine.cores", lambda machine, cell: 2)
    (tmp_path / "room").mkdir()
    return tmp_path / "room"


def test_two_cells_run_a_builtin_suite_at_once(project, room):
    project.matrix(
        suites={"export": {"builtin": True, "timeout": 60}}, env={"ROOM": str(room), "EXPECTED": 2}
    )
    done = project.run()
    assert done.status == 0, done
    assert done.categories == {}, done


def test_an_interrupt_reaches_jobs_in_other_threads(project, room):
    def interrupt():
        while len(list(room.iterdir())) < 2:
            time.sleep(0.05)
        _thread.interrupt_main(signal.SIGTERM)  # a test runner in the background ignores SIGINT

    project.matrix(
        suites={"export": {"builtin": True, "timeout": 60}}, env={"ROOM": str(room), "EXPECTED": 3}
    )
    threading.Thread(target=interrupt, daemon=True).start()
    done = project.run()
    assert done.status == 130
    assert done.triage["verdict"] == "inconclusive"
    assert [done.states(cell) for cell in (BASELINE, CANDIDATE)] == [{"export": "cancelled"}] * 2

"""Which tests a job collects and runs, and in what order."""

import subprocess
from dataclasses import replace

from pinbump.jobs.runners import attached
from pinbump.model.results import State
from pinbump.model.specs import Selection
from support.cell import outcomes

THREE = "def test_red_fast(): pass\ndef test_red_slow(): pass\ndef test_blue_fast(): pass"
UNSTEADY = """
import os, tempfile, pytest
@pytest.mark.parametrize("value", [f"<function gelu at 0x7f{os.getpid():08x}>", "relu"])
def test_address(value): pass
@pytest.mark.parametrize("value", [tempfile.mkdtemp(prefix="model_") + "/a.pt", __file__])
def test_path(value): pass
"""


def test_k_narrows_the_suites_own(cell):
    cell.write({"test_a.py": THREE})
    assert outcomes(cell.run("-k", "red or nothing", selection=Selection("fast"))) == {
        "test_red_fast": "passed"
    }


def test_node_ids_collect_only_their_files_unless_all_are_asked_for(cell):
    broken = {"test_b.py": "import absent", "deep/other/conftest.py": "1 / 0", "deep/other/test_c.py": ""}
    cell.write({"deep/test_a.py": THREE, "deep/test_d.py": UNSTEADY, "deep/test_e.py": "1 / 0", **broken})
    nodeids = ("deep/test_a.py::test_blue_fast", "gone.py::test_x", "deep/test_a.py::test_red_fast")
    job = cell.run("deep", "test_b.py", selection=Selection(nodeids=(*nodeids, "deep/test_d.py::test_path")))
    assert job.state is State.COMPLETED, job.fault
    names = [test.name.partition("[")[0] for test in job.tests]
    assert names == ["test_blue_fast", "test_red_fast", "test_path", "test_path"]
    job = cell.run("deep/test_a.py", "test_b.py", selection=Selection(nodeids=nodeids, collects_all=True))
    assert outcomes(job) == {"test_b": "failed", "test_blue_fast": "passed", "test_red_fast": "passed"}


def test_a_rerun_finds_ids_that_hold_an_address_or_a_temporary_path(cell, tmp_path):
    cell.write({"test_a.py": UNSTEADY})
    for name in ("öne", "two"):
        (tmp_path / name).mkdir()
    address, _, path, _ = cell.run(env={"TMPDIR": str(tmp_path / "öne")}).tests
    assert path.name.startswith("test_path[/tmp/model_")
    again = cell.run(
        env={"TMPDIR": str(tmp_path / "two")}, selection=Selection(nodeids=(path.nodeid, address.nodeid))
    )
    assert [test.name[:20] for test in again.tests] == [path.name[:20], address.name[:20]]
    assert again.tests[1].name != address.name


def test_unless_leaves_tests_collected_and_not_run(cell):
    cell.write({"test_a.py": THREE, "test_b.py": UNSTEADY})
    whole = cell.run()
    nodeids = (*(test.nodeid for test in whole.tests), *(f"test_a.py::test_{n:0100}" for n in range(30_000)))
    job = cell.run(selection=Selection(unless=nodeids[1:]))
    assert outcomes(job) == {"test_red_fast": "passed"}
    assert len(job.not_run) == 6
    assert ("test_a", "test_red_slow") in job.not_run
    nothing = cell.run(selection=Selection("test", unless=nodeids))
    assert nothing.state is State.COMPLETED
    assert nothing.tests == ()
    assert len(nothing.not_run) == 7


def test_only_a_builtin_suite_is_reordered(cell, monkeypatch):
    monkeypatch.setattr("pinbump.jobs.invocation.BUILTIN", cell.project)
    cell.write({"export/test_a.py": THREE})
    selection = Selection(first=("export/test_a.py::test_blue_fast",))
    builtin = cell.run(kind="builtin", name="export", selection=selection)
    assert list(outcomes(builtin)) == ["test_blue_fast", "test_red_fast", "test_red_slow"]
    assert list(outcomes(cell.run(selection=selection))) == [
        "test_red_fast",
        "test_red_slow",
        "test_blue_fast",
    ]


def test_an_attached_job_can_use_the_debugger(cell):
    cell.write({"test_a.py": "def test_a(): answer = 6; 1 / 0", "test_b.py": "import absent"})
    job = replace(cell.job("-n2", workers=2), selection=Selection(nodeids=("test_a.py::test_a",)))
    with attached(job, cell.environment, ["--pdb"]) as start:
        done = subprocess.run(
            start.command, cwd=start.cwd, env=start.variables, input=b"p answer * 7\nc\n", capture_output=True
        )
    assert b"(Pdb) 42" in done.stdout, done
    assert b"absent" not in done.stdout
    assert done.returncode == 1


def test_unless_still_runs_a_test_that_may_have_subtests(cell):
    tests = """
        import unittest
        def test_fixture(subtests): pass
        class TestCase(unittest.TestCase):
            def test_method(self):
                for device in []:
                    with self.subTest(device): pass
    """
    cell.write({"test_a.py": tests})
    unless = ("test_a.py::test_fixture", "test_a.py::TestCase::test_method")
    assert len(cell.run(selection=Selection(unless=unless)).tests) == 2

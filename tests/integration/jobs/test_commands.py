"""Commands that look complete, and are not."""

import sys
import venv

import pytest

from pinbump.causes import cause_of
from pinbump.environment.audit import site_folders
from pinbump.model.results import State
from support.cell import outcomes

PYTEST = ("python", "-m", "pytest", "--junitxml=o.xml")


def test_a_pytest_that_stops_at_a_failure_has_not_completed(cell):
    tests = "def test_fine(): pass\ndef test_old(): 1 / 0\ndef test_new(): pass"
    cell.write({"test_a.py": tests, "pytest.ini": "[pytest]\naddopts = -x"})
    job = cell.run(*PYTEST, kind="command", junit="o.xml")
    assert job.state is State.STOPPED_EARLY
    assert len(job.tests) == 2
    assert "stopping after 1 failures" in job.fault.failure.message
    assert cell.run(*PYTEST, "--maxfail=2", kind="command", junit="o.xml").state is State.COMPLETED


@pytest.mark.skipif(sys.platform == "win32", reason="uses sh")
@pytest.mark.parametrize(
    ("command", "env"),
    [
        (("python", "-c", "import torch"), {"PYTHONPATH": "other"}),
        (("sh", "-c", 'true; PYTHONPATH="$PWD/other" python -c "import torch"'), {}),
    ],
)
def test_a_command_that_would_import_another_torch_is_refused(cell, command, env):
    cell.write({"other/torch/__init__.py": ""})
    job = cell.run(*command, kind="command", env=env)
    assert job.state is State.SETUP_FAILED
    assert str(cell.project / "other" / "torch") in job.fault.failure.message


def test_another_venvs_python_says_which_torch_it_loaded(cell):
    venv.create(theirs := cell.project / "theirs", symlinks=True)
    (site_folders(theirs)[0] / "torch.py").write_text("")
    (site_folders(theirs)[0] / "sitecustomize.py").write_text("import builtins; builtins.OWN_HOOK_RAN = 1")
    cell.write({"train.py": "import torch; open('ran', 'w').write(str(OWN_HOOK_RAN))"})
    job = cell.run("sh", "-c", ". theirs/bin/activate; python train.py", kind="command")
    assert job.state is State.SETUP_FAILED
    assert f"train.py` loaded the torch at {theirs}" in job.fault.failure.message
    assert (cell.project / "ran").read_text() == "1"


def test_a_junit_file_that_was_overwritten_hides_nothing(cell):
    cell.write(
        {"test_a.py": "import os\ndef test_a(): assert not os.environ.get('FIRST')\ndef test_b(): pass"}
    )
    cell.write({"test_b.py": "def test_new(): 1 / 0"})
    pytest_ = " ".join(PYTEST)
    job = cell.run("sh", "-c", f"FIRST=1 {pytest_}; {pytest_} test_a.py", kind="command", junit="o.xml")
    assert outcomes(job) == {"test_a": "failed", "test_b": "passed", "test_new": "failed"}


UNITTEST = """
    import unittest
    class Tests(unittest.TestCase):
        def test_fine(self):
            inner = unittest.FunctionTestCase(lambda: 1 / 0)
            unittest.TestSuite([inner]).run(unittest.TestResult())
        @unittest.skip("no device")
        def test_skipped(self): pass
        def test_parts(self):
            for part in (1, 0):
                with self.subTest(part): 1 / part
    class Broken(unittest.TestCase):
        setUpClass = classmethod(lambda cls: 1 / 0)
        def test_never(self): pass
"""


def test_unittest_is_heard_test_by_test(cell):
    cell.write({"test_a.py": UNITTEST})
    tests = {"test_fine": "passed", "test_skipped": "skipped", "test_parts": "failed", "setUpClass": "failed"}
    assert outcomes(cell.run("python", "-m", "unittest", kind="command")) == tests
    # A script can fail for a reason of its own too.
    in_a_script = cell.run("sh", "-c", "python -m unittest; exit 1", kind="command")
    assert outcomes(in_a_script) == tests | {"unit": "failed"}
    assert cell.run("python", "-m", "unittest", "-f", kind="command").state is State.STOPPED_EARLY


def test_a_command_whose_tests_are_all_skipped_proves_nothing(cell):
    cell.write({"test_a.py": UNITTEST})
    job = cell.run("sh", "-c", "python -m unittest -k skipped; true", kind="command")
    assert job.proves_nothing


@pytest.mark.parametrize("kind", ["pytest", "command"])
def test_a_session_that_a_hook_fails_is_seen_beside_an_old_failure(cell, kind):
    hook = "import os\ndef pytest_sessionfinish(session):\n  if os.environ['NEW']: session.exitstatus = 1"
    cell.write({"conftest.py": hook, "test_a.py": "def test_old(): 1 / 0"})
    arguments = ("test_a.py",) if kind == "pytest" else PYTEST
    old, new = (outcomes(cell.run(*arguments, kind=kind, env={"NEW": new})) for new in ("", "1"))
    assert (old, new) == ({"test_old": "failed"}, {"test_old": "failed", "(session)": "failed"})


@pytest.mark.parametrize("options", ["", ", capture_output=True"])
def test_a_childs_error_is_part_of_the_cause(cell, options):
    test = f"import subprocess\ndef test_a(): subprocess.run(['python', 'child.py'], check=True{options})"
    causes = []
    for child in ("import absent", "assert 1 == 2, 'late'"):
        cell.write({"test_a.py": test, "child.py": child})
        causes.append(cause_of(cell.run("test_a.py").tests[0].failures[0]).key)
    assert "absent" in causes[0]
    assert "late" in causes[1]


@pytest.mark.parametrize("is_inside", [True, False])
def test_another_torch_is_seen_where_a_script_sets_its_own_pythonpath(cell, tmp_path_factory, is_inside):
    theirs = cell.project / "env" if is_inside else tmp_path_factory.mktemp("theirs")
    venv.create(theirs, symlinks=True)
    (site_folders(theirs)[0] / "torch").mkdir()
    (site_folders(theirs)[0] / "torch" / "__init__.py").write_text("")
    for _ in range(2):
        job = cell.run("sh", "-c", f"PYTHONPATH=src '{theirs}/bin/python' -c 'import torch'", kind="command")
        assert f"loaded the torch at {theirs}" in job.fault.failure.message
    assert cell.run("python", "-c", "import torch", kind="command").state is State.COMPLETED


@pytest.mark.parametrize(
    "code",
    [
        "1 / 0",
        "import threading; threading.Thread(target=lambda: 1 / 0).start()",
        "import multiprocessing as m; m.get_context('fork').Process(target=lambda: 1 / 0).start()",
    ],
    ids=["main", "thread", "child"],
)
def test_an_exception_that_the_exit_status_hides_is_a_failure(cell, code):
    cell.write({"train.py": code})
    job = cell.run("sh", "-c", "python train.py | tee log", kind="command")
    assert outcomes(job) == {"unit": "passed", "train.py": "failed"}
    assert "ZeroDivisionError" in cause_of(job.tests[1].failures[0]).headline


def test_a_crash_that_a_pipe_hides_is_a_failure(cell):
    cell.write({"train.py": "import os, torch; os.abort()"})
    job = cell.run("sh", "-c", "python train.py | tee log", kind="command")
    assert outcomes(job) == {"unit": "passed", "train.py": "failed"}
    assert job.tests[1].failures[0].crash


def test_a_session_that_ends_its_process_with_status_0_has_not_completed(cell):
    cell.write({"test_a.py": "import os\ndef test_a(): os._exit(0)"})
    assert cell.run("python", "-m", "pytest", kind="command").state is State.STOPPED_EARLY


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
def test_a_commands_subtests_keep_their_labels(cell, runner):
    tests = """
        import unittest
        class TestDevices(unittest.TestCase):
            def test_each(self):
                for device in ("cpu", "mps"):
                    with self.subTest(device=device):
                        if device == "mps": self.skipTest("no such device")
    """
    cell.write({"test_a.py": tests})
    (test,) = cell.run("python", "-m", runner, kind="command").tests
    assert test.passed
    assert test.subtests == {"(device='cpu')": "passed", "(device='mps')": "skipped"}

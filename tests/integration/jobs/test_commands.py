"""Commands that look complete, and are not."""

import sys

import pytest

from pinbump.model.results import State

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

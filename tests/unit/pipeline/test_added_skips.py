"""Which skips a change has added."""

import pytest

from pinbump.model.outcomes import Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.pipeline.deleted_tests import skipped_by_change
from support.project import Project

PLAIN = "def test_a(): pass\n"
MARK = "@pytest.mark.skipif(NEW, reason='op is gone')\n"
ALIAS = "old = pytest.mark.skipif(NEW, reason='op is gone')\n"


@pytest.mark.parametrize(
    ("before", "after", "is_added"),
    [
        (PLAIN, MARK + PLAIN, True),
        (PLAIN, "def test_a():\n    if NEW: pytest.skip(f'op is gone{why}')", True),
        (PLAIN, ALIAS.replace("old", "pytestmark") + PLAIN, True),
        (ALIAS + PLAIN, f"{ALIAS}@old\n{PLAIN}", True),
        (MARK + PLAIN, f"{MARK}{PLAIN}# a comment", False),
        (MARK.replace("op is gone", "no op") + PLAIN, MARK + PLAIN, False),
        (PLAIN, f"@pytest.mark.skipif(WINDOWS, reason='no fork')\n{PLAIN}", False),
        (PLAIN, f"@pytest.mark.skipif(STATE == 'gone', reason='no fork')\n{PLAIN}", False),
        (PLAIN, f"{PLAIN}{MARK}def test_b(): pass", False),
    ],
)
def test_a_skip_is_added_only_if_the_change_gave_the_test_its_reason(
    tmp_path, monkeypatch, before, after, is_added
):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, None)
    project.write({"test_x.py": before})
    project.commit()
    project.write({"test_x.py": after})
    test = TestResult(
        "test_x", "test_a", Outcome.SKIPPED, skip_reason="Skipped: op is gone", nodeid="test_x.py::test_a"
    )
    old, new = JobResult("unit", State.COMPLETED), JobResult("unit", State.COMPLETED, (test,))
    assert bool(skipped_by_change(old, new, tmp_path, tmp_path)) == is_added

"""A user's file is not taken for pinbump's, however like it it looks."""

import pytest

from pinbump.util import outputs
from pinbump.util.errors import InputError
from support.project import REPOSITORY

EVERYTHING = outputs.RUN_FILES | outputs.SEARCH_FILES | outputs.BUMP_FILES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("triage.md", "# My Regression notes"),
        ("triage.html", "<!doctype html><title>Mine</title>"),
        ("triage.json", '{"format": 1, "tickets": []}'),
        ("pull-request.md", "# Bump torch to 2.12"),
        ("bug-report.md", "# Regression in torch 2.12"),
        ("run.json", ""),
    ],
)
def test_a_file_of_the_users_is_neither_replaced_nor_removed(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        outputs.refuse_to_replace(tmp_path, EVERYTHING)
    outputs.remove_outputs(tmp_path, EVERYTHING)
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize("run", ["tests/data/format-1/run", "tests/data/format-2/run", "reports/sample"])
def test_what_earlier_versions_wrote_is_recognised(run):
    files = [path for path in (REPOSITORY / run).rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if not outputs.is_output(path)] == []

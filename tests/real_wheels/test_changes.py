"""Each row of the table of changes, on the release that it names and on the one before."""

import functools

import pytest

from pinbump.checks.changes import all_changes
from support.torches import python_with, release_before, run_on


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def on(release):
        rows = [row for row in all_changes() if release in (row.release, release_before(row.release))]
        programs = {row.id: f"import torch\n{row.proof}" for row in rows}
        python = python_with(release)
        strict = [row.id for row in rows if row.effect == "deprecated"]
        return run_on(python, programs, tmp_path_factory.mktemp("proofs"), strict)

    return on


@pytest.mark.parametrize("row", all_changes(), ids=lambda row: row.id)
def test_a_change_came_with_the_release_that_its_row_names(outcomes, row):
    assert "error" not in outcomes(release_before(row.release))[row.id]
    assert "error" in outcomes(row.release)[row.id]

import pytest


@pytest.fixture(autouse=True)
def cells_without_pytest(monkeypatch):
    """A script needs no pytest in its cell, and installing it is most of a cell's cost."""
    monkeypatch.setattr("pinbump.jobs.runners._RUNNER_NEEDS", ())

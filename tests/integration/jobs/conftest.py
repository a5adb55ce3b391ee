import pytest

from support.cell import HandMadeCell


@pytest.fixture
def cell(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in ("OMP_NUM_THREADS", "PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER_COUNT"):
        monkeypatch.delenv(name, raising=False)
    return HandMadeCell(tmp_path)

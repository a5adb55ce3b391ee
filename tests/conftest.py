import contextlib
import os

import pytest

from pinbump.util import secrets
from support.fake_machine import FakeMachine
from support.index import Index
from support.project import REPOSITORY, Project

collect_ignore = ["data"]


def pytest_addoption(parser):
    parser.addoption("--real-wheels", action="store_true", help="also collect tests/real_wheels")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "real_wheels" and not config.getoption("real_wheels") else None


@pytest.fixture(autouse=True)
def _no_secrets_from_earlier_tests():
    yield
    secrets.forget()


@pytest.fixture
def index():
    with Index() as served:
        yield served


@pytest.fixture
def private():
    """A second index, as a company has."""
    with Index() as served:
        yield served


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a FakeMachine whose one suite holds these tests, and one more that passes."""
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))

    def make(tests=None, **fields):
        unit = {"test_fine": lambda call: None} | (tests or {})
        return FakeMachine(tmp_path / "project", **{"suites": {"unit": unit}} | fields)

    return make


@pytest.fixture
def project(index, tmp_path, tmp_path_factory, monkeypatch):
    """A project cut off from this machine's settings, in a folder with an awkward name."""
    for name in os.environ:
        if (
            name.upper().startswith(("UV_", "PIP_", "PINBUMP_", "GITHUB_", "PYTEST_ADDOPTS"))
            or "proxy" in name.lower()
        ):
            monkeypatch.delenv(name)
    # Compiling the standard library once, and not in every test, saves a second each.
    (bytecode := tmp_path_factory.getbasetemp() / "bytecode").mkdir(exist_ok=True)
    (cache := tmp_path / "pinbump cache").mkdir()
    with contextlib.suppress(OSError):
        (cache / "bytecode").symlink_to(bytecode, target_is_directory=True)
    variables = {
        "OUTSIDE": tmp_path,  # where a suite can leave a note that outlives its job
        "PINBUMP_CACHE_DIR": cache,
        "PINBUMP_DEVICES": "",
        "UV_CACHE_DIR": tmp_path / "uv cache",
        "UV_HTTP_RETRIES": "0",
        "UV_PYTHON_DOWNLOADS": "never",  # a bump runs the project's own uv, which would go to GitHub
        "XDG_CONFIG_HOME": tmp_path / "config",
        "XDG_CONFIG_DIRS": tmp_path / "config",
        "PYTHONPATH": REPOSITORY / "ci",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    (root := tmp_path / "mön projet").mkdir()
    monkeypatch.chdir(root)
    return Project(root, index)

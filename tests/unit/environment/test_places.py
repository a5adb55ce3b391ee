"""Where reports and environments go, and how a failed step is explained."""

import textwrap
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from pinbump.environment import places
from pinbump.environment.setup_steps import step_failure
from pinbump.project.layout import reports_folder
from pinbump.util import storage
from pinbump.util.process import Finished

PROJECT = '[project]\nname = "mine"\n'


@pytest.mark.parametrize(
    ("pyproject", "folders", "name"),
    [
        (PROJECT, ["mine", "tests"], "_reports"),
        (PROJECT, ["mine", "reports"], "reports"),
        (PROJECT, ["mine", "data"], "reports"),
        (PROJECT, ["mine", "data", "_reports"], "_reports"),
        (PROJECT, ["src"], "reports"),
        (PROJECT + '[tool.setuptools]\npackages = ["mine"]', ["mine"], "reports"),
        (PROJECT + '[build-system]\nbuild-backend = "hatchling.build"', ["mine"], "reports"),
        ("[tool.ruff]", ["mine"], "reports"),
    ],
)
def test_reports_do_not_break_a_flat_projects_build(tmp_path, pyproject, folders, name):
    (tmp_path / "pyproject.toml").write_text(pyproject)
    (tmp_path / "matrix.yaml").touch()
    for folder in folders:
        (tmp_path / folder).mkdir()
    assert reports_folder(tmp_path) == tmp_path / name


def test_torchs_longest_header_fits_on_windows(monkeypatch):
    cache = PureWindowsPath(r"C:\Users\twenty-letters-long-\AppData\Local\pinbump")
    monkeypatch.setattr(places, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(storage, "cache_folder", lambda: cache)
    ids = [f"{role}nightly-2.13.0.dev20260801-cu130-py311-windows" for role in ("", "baseline-")]
    folders = {places.cell_folder(Path("a-project-with-a-long-name"), SimpleNamespace(id=id)) for id in ids}
    assert len(folders) == 2
    for folder in folders:
        assert len(str(folder / "venv/Lib/site-packages" / ("h" * 119))) < 260
        assert not places.is_too_deep(folder)
    assert places.is_too_deep(Path("x" * 120))


def test_the_remover_takes_read_only_files_and_follows_no_link(tmp_path):
    (objects := tmp_path / "copy" / "objects").mkdir(parents=True)
    (objects / "pack").touch(0o444)
    (users := tmp_path / "users").mkdir()
    (users / "file").touch()
    storage.link(objects / "link", users)
    objects.chmod(0o555)
    storage.remove(tmp_path / "copy")
    assert sorted(tmp_path.rglob("*")) == [users, users / "file"]


@pytest.mark.parametrize(
    ("output", "status", "said", "in_project"),
    [
        ("a.cpp:3:9: error: no type()\na.cpp:9:1: error: so\nninja: build stopped", 1, "no type()", True),
        ("a.cpp(3): error C2039: 'type': is not a member\nerror: cl.exe failed", 1, "C2039", True),
        ("a.cpp:(.text+0x1): undefined reference to `c10::f()'\nmake: *** Error 1", 2, "c10::f()", True),
        (
            "CMake Error at a.txt:3 (find_package):\n  No Torch\n\n-- Configuring incomplete",
            1,
            "No Torch",
            True,
        ),
        ("", 3, "exit status 3", True),
        ("c++: fatal error: Killed signal terminated program cc1plus", 1, "Killed", False),
        ("curl: (6) Could not resolve host: mirror.example", 6, "resolve host", False),
        ("build.sh: line 2: cmake: command not found", 127, "cmake", False),
    ],
)
def test_a_steps_cause_is_its_first_real_error(output, status, said, in_project):
    fault = step_failure("build", Finished(status, output), output, 60).fault
    assert said in fault.failure.message
    assert fault.in_project is in_project


@pytest.mark.parametrize("indent", ["", "      "])
def test_cmakes_error_is_its_whole_message_and_no_more(indent):
    message = "CMake Error at a.txt:8 (add):\n  The folder\n\n    vendor/json\n\n  is empty.\n"
    output = textwrap.indent(message + "-- Configuring incomplete\n", indent)
    fault = step_failure("build", Finished(1, output), output, 60).fault
    assert fault.failure.message.endswith(": CMake Error at a.txt:8 (add): The folder vendor/json is empty.")

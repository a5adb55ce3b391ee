"""A stranger's first five minutes: pinbump installed outside this checkout, in a project of their own."""

import json
import os
import subprocess
import sys

import pytest
import uv

from support.project import REPOSITORY

PROJECT = {
    "pyproject.toml": '[project]\nname = "mine"\nversion = "1"\ndependencies = ["torch==2.15.0"]\n',
    "mine/__init__.py": "import torch\ndef double(x): return torch.tensor(x).mul(2).tolist()\n",
    "mine/ship.py": "import torch\ndef ship(model, x): return torch.export.export(model, (x,))\n",
    "tests/test_mine.py": "from mine import double\ndef test_double(): assert double([1]) == [2]\n",
    "noxfile.py": "from pinbump import sessions\nsessions.register()\n",
}
A_FEW_TESTS = "test_double or test_custom_rule"


def call(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    subprocess.run(command, cwd=cwd, env=env, check=True)


def built_wheel(folder):
    """By way of the source archive, so that both are checked."""
    call(uv.find_uv_bin(), "build", "-q", "--out-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize(
    ("source", "command", "suites"),
    [
        (built_wheel, ["pinbump", "run", "--suite", "export", "--suite", "unit"], ["export", "unit"]),
        (
            lambda folder: f"git+{REPOSITORY.as_uri()}",
            ["nox", "-s", "matrix", "--", "--suite", "unit"],
            ["unit"],
        ),
    ],
    ids=["wheel", "git"],
)
def test_init_and_run_in_another_project(tmp_path, source, command, suites):
    project, tools = tmp_path / "my prøject", tmp_path / "tools" / ("Scripts" if os.name == "nt" else "bin")
    for name, text in PROJECT.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    call(sys.executable, "-m", "venv", tools.parent)
    call(tools / "python", "-m", "pip", "install", "-q", source(tmp_path / "dist"))
    call(tools / "pinbump", "init", cwd=project)
    matrix = project / "matrix.yaml"
    text = matrix.read_text()
    assert "torch: latest}" in text
    matrix.write_text(text.replace("torch: latest}", "torch: 2.16.0}"))  # a later release must not fail this
    call(tools / command[0], *command[1:], "-k", A_FEW_TESTS, cwd=project)
    triage = json.loads((project / "_reports/latest/triage.json").read_bytes())
    assert [row["installed"]["torch"] for row in triage["grid"]] == ["2.15.0", "2.16.0"]
    for row in triage["grid"]:
        passed = [square["suite"] for square in row["squares"] if square["passed"]]
        assert sorted(passed) == suites

"""The real Poetry, PDM and pixi move torch in their locks, and nothing else. Each needs to be on PATH."""

import json
import shutil
import subprocess
import sys

import pytest

from pinbump.bump.lock_commands import locked_versions
from support.wheels import torch, wheel

BEFORE = [("torch", "2.11.0"), ("six", "1.15.0")]
LATER = [("torch", "2.12.0"), ("torch", "2.13.0"), ("six", "1.17.0")]
POETRY = """[tool.poetry]
package-mode = false
source = [{{name = "local", url = "{index}", priority = "primary"}}]
dependencies.python = "^3.10"
dependencies.six = "*"
[tool.poetry.group.ml.dependencies]
torch = "{wanted}"
"""
PDM = """[project]
name = "p"
version = "1"
requires-python = ">=3.10"
dependencies = ["six", "torch{wanted}"]
[tool.pdm]
distribution = false
"""
PIXI = """[workspace]
name = "p"
channels = ["{channel}"]
platforms = ["linux-64"]
conda-pypi-map = {{}}
[dependencies]
six = "*"
pytorch = "{wanted}"
"""
TOOLS = {
    "poetry": ("pyproject.toml", POETRY, ["check", "--lock"]),
    "pdm": ("pyproject.toml", PDM, ["lock", "--check"]),
    "pixi": ("pixi.toml", PIXI, ["lock", "--check"]),
}


def publish(project, channel, releases):
    """On the loopback index, and in a conda channel that is a folder."""
    project.index.add("pypi", *(torch(v) if name == "torch" else wheel(name, v) for name, v in releases))
    common = {"build": "0", "build_number": 0, "depends": [], "subdir": "linux-64", "sha256": "a" * 64}
    named = [(name.replace("torch", "pytorch"), version) for name, version in releases]
    packages = {f"{name}-{v}-0.tar.bz2": {"name": name, "version": v, **common} for name, v in named}
    for subdir, listed in {"linux-64": packages, "noarch": {}}.items():
        (channel / subdir).mkdir(parents=True, exist_ok=True)
        (channel / subdir / "repodata.json").write_text(json.dumps({"packages": listed}))


@pytest.mark.parametrize("wanted", ["==2.11.0", ">=2.6"])
@pytest.mark.parametrize("tool", TOOLS)
def test_the_locks_own_tool_moves_torch_alone(project, monkeypatch, tmp_path, tool, wanted):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    index, channel = f"{project.index.url}/simple", tmp_path / "channel"
    variables = {
        "HOME": tmp_path / "home",
        "XDG_CACHE_HOME": tmp_path / "caches",
        "POETRY_VIRTUALENVS_CREATE": "false",
        "POETRY_KEYRING_ENABLED": "false",
        "PDM_CHECK_UPDATE": "false",
        "PDM_PYTHON": sys.executable,
        "PDM_PYPI_URL": index,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    manifest, template, check = TOOLS[tool]
    text = template.format(index=index, channel=channel.as_uri(), wanted=wanted)
    indexes = f"indexes: {{pytorch: {project.index.url}/whl, pypi: {index}}}\n"
    project.write({manifest: text, "matrix.yaml": indexes})
    publish(project, channel, BEFORE)
    subprocess.run([tool, "lock"], check=True)
    publish(project, channel, BEFORE + LATER)

    done = project.pinbump("bump", "2.12.0", "--channel", "pypi", "--no-validate", "--write", "--out", "out")
    assert done.status == 0, done
    locked = locked_versions(f"{tool}.lock", (project.root / f"{tool}.lock").read_bytes())
    assert (locked["torch"], locked["six"]) == (["2.12.0"], ["1.15.0"])
    assert (project.root / manifest).read_text() == text.replace("2.11.0", "2.12.0")
    subprocess.run([tool, *check], check=True)

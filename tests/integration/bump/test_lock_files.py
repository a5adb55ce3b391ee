"""Locks follow a bump through their own tools, and only torch and what it forces move."""

import subprocess
import sys

import pytest
import tomli
import tomli_w
import uv

from support.wheels import PYTHON, torch, wheel

INDEX = "https://download.pytorch.org/whl"
PYPROJECT = """
[project]
name = "p"
version = "1"
requires-python = "==%s.*"
dependencies = ["torch%s", "six"]
[tool.uv.sources]
torch = {index = "cpu"}
[[tool.uv.index]]
name = "cpu"
url = "%s/cpu"
explicit = true
"""
POETRY = {
    "pyproject.toml": '[tool.poetry.dependencies]\ntorch = "2.11.0"\n',
    "poetry.lock": '[[package]]\nname = "torch"\nversion = "2.11.0"\n',
}


@pytest.fixture(autouse=True)
def packages(project, monkeypatch):
    monkeypatch.setenv("UV_PYTHON", sys.executable)  # outside its venv, this Python may not be on the PATH
    for minor in (11, 12, 13):
        project.index.add("release", torch(f"2.{minor}.0+cpu", [f"sympy>=1.{minor}"]))
    project.index.add("pypi", wheel("six", "1.15.0"), wheel("sympy", "1.11"))
    indexes = f"indexes: {{pytorch: {project.index.url}/whl, pypi: {project.index.url}/simple}}\n"
    project.write({"matrix.yaml": indexes})


def lock_then_release_more(project, *arguments):
    """The files end up naming PyTorch's own index, as a real project's do."""
    env = {"UV_DEFAULT_INDEX": f"{project.index.url}/simple", "UV_PYTHON": sys.executable, "UV_NO_CACHE": "1"}
    subprocess.run([uv.find_uv_bin(), *arguments], env=env, check=True, capture_output=True)
    for path in project.root.iterdir():
        if path.name != "matrix.yaml":
            path.write_text(path.read_text().replace(f"{project.index.url}/whl", INDEX))
    project.index.add("pypi", wheel("six", "1.17.0"), wheel("sympy", "1.12"))


def bump(project, *arguments):
    return project.pinbump("bump", "2.12.0", "--channel", "release", "--write", "--out", "out", *arguments)


@pytest.mark.parametrize(("wanted", "options"), [("==2.11.0", []), (">=2.6", ["--no-validate"])])
def test_uv_lock_is_updated_for_torch_alone(project, wanted, options):
    project.write({"pyproject.toml": PYPROJECT % (PYTHON, wanted, f"{project.index.url}/whl")})
    lock_then_release_more(project, "lock", "--upgrade-package", "torch==2.11.0")
    if not options:
        project.matrix()
    done = bump(project, *options)
    assert done.status == 0, done
    lock = (project.root / "uv.lock").read_text()
    versions = {package["name"]: package["version"] for package in tomli.loads(lock)["package"]}
    assert versions == {"p": "1", "six": "1.15.0", "sympy": "1.12", "torch": "2.12.0+cpu"}
    assert f"{project.index.url}/whl" not in lock
    assert (project.root / "pyproject.toml").read_text() == PYPROJECT % (
        PYTHON,
        wanted.replace("11", "12"),
        INDEX,
    )
    assert "uv.lock" not in done.stdout.partition("Left alone")[2]
    assert "already current" in bump(project, "--no-validate").stdout


def test_compiled_requirements_are_compiled_again_by_the_command_in_their_header(project):
    project.write({"in.txt": f"--extra-index-url {project.index.url}/whl/cpu\ntorch==2.11.0\nsix\n"})
    command = ("pip", "compile", "in.txt", "-o", "all.txt", "--index-strategy", "unsafe-best-match")
    lock_then_release_more(project, *command)
    compiled = project.root / "all.txt"
    before = compiled.read_bytes().replace(b"\n", b"\r\n")
    compiled.write_bytes(before)
    done = bump(project, "--no-validate")
    assert done.status == 0, done
    assert compiled.read_bytes() == before.replace(b"2.11.0", b"2.12.0").replace(b"==1.11", b"==1.12"), done


def test_a_lock_that_cannot_follow_stops_the_bump(project):
    project.write({"pyproject.toml": PYPROJECT % (PYTHON, "==2.11.0", f"{project.index.url}/whl")})
    lock_then_release_more(project, "lock")
    project.write({"uv.toml": 'required-version = "<0.1"\n'})
    project.matrix()
    project.commit()
    done = bump(project)
    assert done.status == 3, done
    assert "uv.lock cannot be updated with `uv lock --upgrade-package torch==2.12.0`" in done.stderr
    assert project.git("status", "--porcelain") == ""


@pytest.mark.parametrize("by_after_bump", [False, True])
def test_with_no_tool_its_command_is_left_to_run_unless_after_bump_does_the_work(
    project, monkeypatch, by_after_bump
):
    monkeypatch.setenv("PATH", "")
    both = POETRY["poetry.lock"] + POETRY["poetry.lock"].replace("11", "12")
    relock = f"open('poetry.lock', 'w').write({both!r})"
    project.write(POETRY)
    project.matrix(after_bump=[[sys.executable, "-c", relock]] if by_after_bump else [])
    done = bump(project, "--no-validate")
    assert done.status == 0, done
    left = "poetry.lock: poetry is not installed. Run `poetry update --lock torch`"
    for text in (done.stdout, (done.out / "pull-request.md").read_text("utf-8")):
        assert (left in text) != by_after_bump
        assert ("beside 2.12.0, it still holds torch 2.11.0" in text) == by_after_bump
        assert "regenerate" not in text


def test_an_extra_whose_index_lacks_the_new_torch_stays_behind_and_cannot_be_the_tested_one(project):
    project.index.add("release", torch("2.11.0+cu128"), accelerator="cu128")
    builds = ("cpu", "cu128")
    settings = {
        "conflicts": [[{"extra": name} for name in builds]],
        "sources": {"torch": [{"index": name, "extra": name} for name in builds]},
        "index": [{"name": n, "url": f"{project.index.url}/whl/{n}", "explicit": True} for n in builds],
    }
    own = {"name": "p", "version": "1", "requires-python": f"=={PYTHON}.*"}
    own["optional-dependencies"] = {name: ["torch>=2.6"] for name in builds}
    project.write({"pyproject.toml": tomli_w.dumps({"project": own, "tool": {"uv": settings}})})
    lock_then_release_more(project, "lock", "--upgrade-package", "torch==2.11.0")
    project.matrix(locked={"file": "uv.lock", "extras": ["cu128"]})
    done = bump(project)
    assert (done.status, "uv.lock keeps torch 2.11.0+cu128" in done.stderr) == (3, True), done
    project.matrix(locked={"file": "uv.lock", "extras": ["cpu"]})
    done = bump(project)
    assert done.status == 0, done
    assert (
        "uv.lock: torch 2.11.0+cpu and 2.11.0+cu128 → 2.11.0+cu128 and 2.12.0+cpu, sympy 1.11" in done.stdout
    )
    assert "+++ b/uv.lock" not in done.stdout
    assert "+++ b/uv.lock" in (done.out / "bump.diff").read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")
@pytest.mark.parametrize(
    ("help_text", "again"), [("--no-update", "lock --no-update"), ("--regenerate", "lock")]
)
def test_poetry_is_told_to_keep_the_rest_if_it_has_to_be(project, monkeypatch, tmp_path, help_text, again):
    relock = POETRY["poetry.lock"].replace("11", "12")
    (tmp_path / "poetry").write_text(
        f"#!/bin/sh\necho \"$@\" >> {tmp_path}/calls\necho {help_text}\necho '{relock}' > poetry.lock\n"
    )
    (tmp_path / "poetry").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    project.write(POETRY | {"pyproject.toml": '[tool.poetry.dependencies]\ntorch = "^2.6"\n'})
    assert bump(project, "--no-validate").status == 0
    assert (tmp_path / "calls").read_text().splitlines()[1:] == ["add --lock torch==2.12.0", again]

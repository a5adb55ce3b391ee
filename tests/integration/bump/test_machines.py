"""A bump looks at every machine that the project declares, and what it advises gets further."""

import re
import sys

import pytest
import tomli

from pinbump.locks.uv import installed_python
from support.locking import run_uv, write_pyproject
from support.wheels import PY, PYTHON, torch, wheel

LINUX, INTEL_MAC, WINDOWS = "manylinux_2_28_x86_64", "macosx_11_0_x86_64", "win_amd64"
OLD_PYTHON = "3.9"
PIN = {"requirements.txt": "torch==2.11.0\n"}


def release(project, version, pythons, platforms, requires=()):
    tags = [f"cp{each.replace('.', '')}-none-{platform}" for each in pythons for platform in platforms]
    project.index.add("pypi", *(torch(version, requires, tag=tag) for tag in tags))


@pytest.fixture(autouse=True)
def releases(project, monkeypatch):
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    old_needs = ["nvidia-cuda-runtime-cu12==12.8; sys_platform == 'linux'"]
    new_needs = ["cuda-toolkit[cudart]==13.0; sys_platform == 'linux'", "six; os_name == 'nt'"]
    release(project, "2.11.0", [OLD_PYTHON, PYTHON], ["manylinux2014_x86_64", INTEL_MAC, WINDOWS], old_needs)
    release(project, "2.11.1", [OLD_PYTHON, PYTHON], [LINUX, INTEL_MAC, WINDOWS])
    release(project, "2.12.0", [PYTHON], [LINUX, WINDOWS], new_needs)
    project.index.add(
        "pypi",
        wheel("six", "1.0"),
        wheel("nvidia-cuda-runtime-cu12", "12.8"),
        wheel("nvidia-cuda-runtime", "13.0.9", files={"big": "." * 2_000_000}),
        wheel("cuda-toolkit", "13.0", ["nvidia-cuda-runtime==13.0.9.*; extra == 'cudart'"]),
    )
    project.matrix(
        baseline={"channel": "pypi", "torch": "repo"}, candidates=[{"channel": "pypi", "torch": "latest"}]
    )


def bump(project, *arguments, version="2.12.0"):
    return project.pinbump("bump", version, "--write", "--out", "out", *arguments)


def job(runner="ubuntu-latest", python=PYTHON, step="pip install -r requirements.txt"):
    steps = f"    steps:\n      - with: {{python-version: '{python}'}}\n      - run: {step}\n"
    return {".github/workflows/ci.yml": f"jobs:\n  test:\n    runs-on: {runner}\n{steps}"}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f'[project]\nname = "p"\nrequires-python = ">={OLD_PYTHON}"\n'},
        {"setup.py": f'setup(python_requires=">={OLD_PYTHON}")'},
        {".python-version": f"{OLD_PYTHON}.18\n"},
        {"Dockerfile": f"FROM python:{OLD_PYTHON}-slim\n"},
        job(python=OLD_PYTHON),
    ],
)
def test_a_python_that_loses_its_wheel_stops_the_bump_and_both_ways_out_work(project, files):
    project.write(PIN | files)
    done = bump(project, "--no-validate")
    assert done.status == 3, done
    assert re.search(rf"{min(files)}:\d: torch 2.12.0 has no wheel for Python {OLD_PYTHON}", done.stderr)
    [last] = re.findall(r"pinbump bump ([\d.]+\d)", done.stderr)
    assert (last, bump(project, "--no-validate", version=last).status) == ("2.11.1", 0)
    assert bump(project, "--no-validate", *re.findall(r"(--python) ([\d.]+\d)", done.stderr)[0]).status == 0
    assert (project.root / min(files)).read_text() == re.sub(r"3\.9(\.18)?", PYTHON, files[min(files)])


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (job("macos-13"), "ci.yml:3: torch 2.12.0 has no wheel for macos-x86_64"),
        ({"Dockerfile": "FROM centos:7\n"}, "Dockerfile:1: torch 2.12.0 has no wheel for this old a release"),
    ],
)
def test_a_system_that_loses_its_wheel_stops_the_bump_until_a_marker_leaves_it_out(project, files, said):
    project.write(PIN | files)
    done = bump(project, "--no-validate")
    assert (done.status, said in done.stderr) == (3, True), done
    project.write({"requirements.txt": f"torch==2.11.0{re.findall('`(;.*)`', done.stderr)[0]}\n"})
    assert bump(project, "--no-validate").status == 0


@pytest.mark.parametrize(
    "files",
    [
        job("windows-latest"),
        job("macos-14"),  # the old torch has no wheel there either
        job(python=OLD_PYTHON, step="pip install ruff && ruff check"),
        job(python=OLD_PYTHON, step="pip install torch==2.0.0  # pinbump: ignore"),
        {"pyproject.toml": f'[tool.mypy]\npython_version = "{OLD_PYTHON}"\n'},
    ],
)
def test_a_machine_that_loses_nothing_does_not(project, files):
    project.write(PIN | files)
    done = bump(project, "--no-validate")
    assert done.status == 0, done


def test_what_changes_elsewhere_is_said_and_torchs_own_packages_move(project):
    project.write(job("[windows-latest, gpu-box]") | {"Dockerfile": "FROM nvidia/cuda:12.8.1-devel\n"})
    project.write({"requirements.txt": "nvidia-cuda-runtime-cu12==12.8\ntorch==2.11.0\n"})
    done = bump(project)
    assert done.status == 0, done
    for said in (
        "goes from CUDA 12 to CUDA 13, which needs an NVIDIA driver 580 or later; needs glibc 2.28",
        "gains cuda-toolkit, nvidia-cuda-runtime; loses nvidia-cuda-runtime-cu12; is a download of 2 MB",
        "On windows-x86_64, PyPI's torch gains six.",
        "Dockerfile:1: the image stays on CUDA 12.8, while torch goes to CUDA 13",
        "the Python of the image nvidia/cuda:12.8.1-devel (Dockerfile:1)",
    ):
        assert said in done.stdout, done
    assert (project.root / "requirements.txt").read_text() == "nvidia-cuda-runtime==13.0.9\ntorch==2.12.0\n"


@pytest.mark.parametrize("wanted", ["torch==2.11.0", "torch>=2.6"])
def test_a_lock_that_loses_a_platform_stops_the_bump(project, wanted):
    write_pyproject(project, [wanted])
    run_uv(project, "lock", "--upgrade-package", "torch==2.11.0")
    before = (project.root / "uv.lock").read_text()
    done = bump(project, "--no-validate")
    assert done.status == 3, done
    assert "uv.lock: torch 2.12.0 has no wheel for macos-x86_64" in done.stderr
    assert (project.root / "uv.lock").read_text() == before
    write_pyproject(project, [wanted + re.findall("`(;.*)`", done.stderr)[0]])
    done = bump(project, "--no-validate")
    assert done.status == 0, done


def test_a_fork_of_the_lock_that_keeps_the_old_torch_loses_nothing(project):
    on_intel = "sys_platform == 'darwin' and platform_machine == 'x86_64'"
    write_pyproject(project, ["torch>=2.6"], tool={"uv": {"required-environments": [on_intel]}})
    run_uv(project, "lock", "--upgrade-package", "torch==2.11.0")
    done = bump(project, "--no-validate")
    assert done.status == 0, done
    locked = tomli.loads((project.root / "uv.lock").read_text())["package"]
    assert {each["version"] for each in locked if each["name"] == "torch"} == {"2.11.1", "2.12.0"}
    assert "It keeps an older torch" in done.stdout


def test_a_lock_that_is_the_only_pin_moves_and_an_older_forks_cap_stays(project):
    release(project, "2.10.0", [OLD_PYTHON, PYTHON], [LINUX, WINDOWS])
    write_pyproject(project, ["torch<2.11; sys_platform == 'win32'", "torch>=2.11; sys_platform == 'linux'"])
    run_uv(project, "lock", "--upgrade-package", "torch<=2.11.0")
    project.write({"requirements-docs.txt": "torch==2.9.1\n", "CHANGELOG.md": "Now on torch, version 2.11\n"})
    before = (project.root / "pyproject.toml").read_text()
    done = bump(project, "--no-validate")
    assert done.status == 0, done
    locked = tomli.loads((project.root / "uv.lock").read_text())["package"]
    assert {each["version"] for each in locked if each["name"] == "torch"} == {"2.10.0", "2.12.0"}, done
    assert (project.root / "pyproject.toml").read_text() == before
    assert "CHANGELOG" not in done.stdout


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("dependencies: ['pytorch::pytorch=2.5.1']", 3, "the conda channel pytorch ends at 2.5.1"),
        ("channels:\n- pytorch\n- nvidia\ndependencies:\n- pytorch=2.5.1", 3, "pytorch ends at 2.5.1"),
        ("channels: [conda-forge]\ndependencies: [pytorch=2.5.1]", 0, "has pytorch 2.12.0 on conda-forge"),
    ],
)
def test_a_conda_channel_is_known_to_end_or_is_unchecked(project, text, status, said):
    project.write({"environment.yml": text})
    done = bump(project, "--no-validate")
    assert (done.status, said in done.stdout + done.stderr) == (status, True), done


def test_python_moves_with_torch_and_is_tested(project):
    if not installed_python(OLD_PYTHON):
        pytest.skip(f"needs Python {OLD_PYTHON}")
    project.write(PIN | {".python-version": OLD_PYTHON})
    project.matrix(baseline={"channel": "pypi", "torch": "repo"}, python=OLD_PYTHON, compare=False)
    done = bump(project)
    assert done.status == 3, done
    done = bump(project, *re.findall(r"(--python) ([\d.]+\d)", done.stderr)[0])
    assert done.status == 0, done
    assert [row["cell"] for row in done.triage["grid"]] == [
        "baseline-pypi-2.11.0-cpu-py39",
        f"pypi-2.12.0-cpu-{PY}",
    ]
    assert (project.root / ".python-version").read_text() == PYTHON
    assert f"python: '{PYTHON}'" in (project.root / "matrix.yaml").read_text()


def test_several_lost_pythons_are_one_sentence(project):
    release(project, "2.11.0", ["3.8"], [LINUX])
    project.write(PIN | job(python=OLD_PYTHON) | {".python-version": "3.8\n"})
    done = bump(project, "--no-validate")
    assert f"no wheel for Python 3.8 or {OLD_PYTHON}, and" in done.stderr
    assert done.stderr.count("--python") == 1

import json
import sys

import pytest
import yaml

from pinbump.init.starter import matrix_to_run
from pinbump.matrix.install_steps import flatten
from pinbump.matrix.load import load_matrix
from pinbump.model.settings import Locked
from support.index import status
from support.wheels import PY, torch, wheel


@pytest.fixture(autouse=True)
def pypi(project, index, monkeypatch):
    index.add("pypi", *map(torch, ("2.5.1", "2.6.0", "2.10.0", "2.11.0", "2.12.0")), wheel("numpy", "2.0.0"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")


def test_init_finds_the_pin_the_install_steps_and_the_tests(project):
    pyproject = """
        [project]
        name = "mine"
        dependencies = ["torch==2.11.0", "torchvision==0.26.0"]
        optional-dependencies = {docs = [], test = ["pytest"]}
    """
    project.write({"pyproject.toml": pyproject, "requirements-dev.txt": "six", "mine/tests/test_a.py": ""})
    assert project.pinbump("init").status == 0
    matrix = load_matrix(project.root / "matrix.yaml")
    assert [cell.id for cell in matrix.cells] == [f"baseline-pypi-2.11.0-cpu-{PY}", f"pypi-latest-cpu-{PY}"]
    assert [companion.name for companion in matrix.cells[1].pin.companions] == ["torchvision"]
    assert [step.requirements for step in matrix.install] == [("-r requirements-dev.txt",), ("-e .[test]",)]
    assert matrix.suites[-1].arguments == ("mine/tests",)


def test_init_says_what_it_could_not_find(project):
    project.write({"setup.py": "import torch"})
    done = project.pinbump("init")
    assert "pins no exact torch" in done.stderr
    assert "No tests" in done.stderr
    assert not load_matrix(project.root / "matrix.yaml").install[-1].isolated


def test_init_overwrites_nothing(project):
    nightly = ".github/workflows/pinbump-nightly.yml"
    project.write({"matrix.yaml": "mine", nightly: "mine"})
    assert project.pinbump("init").status == 2
    assert project.pinbump("init", "--github", "--repository", "us/pinbump@v1").status == 0
    assert [(project.root / name).read_text() for name in ("matrix.yaml", nightly)] == ["mine", "mine"]
    workflow = yaml.safe_load((project.root / ".github/workflows/pinbump-pull-request.yml").read_text())
    assert workflow["jobs"]["pinbump"]["uses"].startswith("us/pinbump/.github/workflows/")


def test_a_librarys_baseline_is_the_newest_torch_that_it_is_tested_on(project):
    workflow = "jobs:\n  test:\n    strategy:\n      matrix:\n        torch-version: [2.9.0, 2.10.0]\n"
    project.write({".github/workflows/test.yml": workflow, "docs/requirements.txt": "torch==1.11.0"})
    assert "from .github/workflows/test.yml:5" in project.pinbump("init").stderr
    assert load_matrix(project.root / "matrix.yaml").cells[0].pin.torch == "2.10.0"


def test_init_names_a_python_that_the_project_takes(project):
    later = f"3.{sys.version_info.minor + 1}"
    project.write({"pyproject.toml": f'[project]\nname = "mine"\nrequires-python = ">={later}"'})
    project.pinbump("init")
    assert load_matrix(project.root / "matrix.yaml").cells[0].python == later


def started(project, files):
    project.write(files)
    done = project.pinbump("init")
    assert done.status == 0, done
    return load_matrix(project.root / "matrix.yaml"), done.stderr


def steps(matrix):
    return [" ".join(step.requirements) for step in matrix.install]


APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch>=2.6"]\n'
POETRY = """
    [tool.poetry]
    package-mode = false
    dependencies = {python = "^3.10", torch = "2.11.0"}
    group.dev.dependencies = {pytest = "^9"}
"""


def test_a_project_that_is_no_package_gets_its_dependencies_alone(project):
    matrix, _ = started(project, {"pyproject.toml": APP, "app/a.py": "", "data/b.txt": ""})
    assert steps(matrix) == ["-r pyproject.toml"]


def test_the_lock_is_used_with_the_groups_and_extras_of_the_tests(project):
    more = """
        optional-dependencies = {cpu = ["torch"], gpu = ["torch"], plots = ["Pillow"], other = ["six"]}
        [dependency-groups]
        dev = ["ruff"]
        checks = ["pytest"]
        docs = ["sphinx"]
    """
    lock = 'version = 1\n[[package]]\nname = "torch"\nversion = "2.11.0"'
    files = {"pyproject.toml": APP + more, "uv.lock": lock, "requirements.txt": "six"}
    matrix, said = started(project, files | {"tests/test_a.py": "from PIL import Image"})
    assert matrix.locked == Locked("uv.lock", ("dev", "checks"), ("cpu", "plots"))
    assert matrix.cells[0].pin.torch == "2.11.0"
    assert not matrix.install
    assert "not installed: gpu, other" in said


def test_poetrys_dev_group_is_installed_without_a_lock_too(project):
    matrix, _ = started(project, {"pyproject.toml": POETRY})
    assert steps(matrix) == ["--group dev", "-r pyproject.toml"]
    assert list(flatten(matrix.install[0].requirements, project.root)) == ["pytest (>=9,<10)"]


@pytest.mark.parametrize(
    ("extras", "workflow", "chosen"),
    [
        ('{one = ["cvxpy"], full = ["cvxpy", "ecos"]}', "", ""),
        ('{a = ["x"], b = ["y"]}', "- pip install .[a,b]\n- pip install .[b]\n# .[a]\n- pytest", "[b]"),
        ('{all = ["flash-attn"], test = ["pytest"]}', "", "[test]"),
        ('{fast = ["numba"], slow = ["six"]}', "run: pip install .[fast] && pytest", "[fast]"),
    ],
)
def test_extras_that_the_tests_need(project, extras, workflow, chosen):
    files = {"pyproject.toml": f"{APP}optional-dependencies = {extras}", ".github/workflows/a.yml": workflow}
    matrix, _ = started(project, files | {"app/a.py": "", "tests/test_a.py": ""})
    assert steps(matrix) == [f"-e .{chosen}"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "\ufeff[pytest]\r\ntestpaths =\r\n  # ours\r\n  checks/a\r\n  checks/b\r\n"),
        (".pytest.ini", "[pytest]\ntestpaths = checks/*"),
        ("pytest.toml", '[pytest]\ntestpaths = ["checks/a", "checks/b", "gone"]'),
        ("pyproject.toml", '[tool.pytest]\ntestpaths = ["checks/a", "checks/b"]'),
        ("tox.ini", "[pytest]\ntestpaths = checks/a checks/b"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = checks/a checks/b"),
    ],
)
def test_testpaths_are_read_wherever_pytest_reads_them(project, name, text):
    tests = dict.fromkeys(("checks/a/test_a.py", "checks/b/test_b.py", "tests/test_c.py"), "")
    matrix, _ = started(project, tests | {name: text})
    assert matrix.suites[-1].arguments == ("checks/a", "checks/b")


def test_an_extension_is_built_in_place_by_a_setup_step(project):
    script = 'import torch\nNEEDS = ["numpy"]\nsetup(name="ext", install_requires=NEEDS, ext_modules=[1])'
    matrix, _ = started(project, {"setup.py": script})
    assert steps(matrix) == ["setuptools", "numpy"]
    assert matrix.setup[0].command == ("python", "setup.py", "build_ext", "--inplace")


def test_a_cmake_build_gets_torch_and_what_is_missing_is_named(project):
    files = {
        "pyproject.toml": APP.replace('"app"', '"executorch"') + '[build-system]\nrequires = ["cmake"]',
        "CMakeLists.txt": "find_package_torch_headers()",
        ".gitmodules": '[submodule "a"]\n\tpath = third-party/a\n[submodule "b"]\n\tpath = third-party/b',
        "third-party/b/file": "",
        "Dockerfile": "FROM python\nRUN apt-get install ffmpeg",
    }
    matrix, said = started(project, files)
    assert steps(matrix) == ["cmake", "-r pyproject.toml"]
    assert "--no-build-isolation" in matrix.setup[0].command
    assert matrix.installs_executorch
    assert "tosa" in matrix.builtin_suites
    assert "1 empty submodule, which a build may need: third-party/a." in said
    assert "Dockerfile was not carried over" in said


def test_a_conda_environment_gives_its_pin_and_names_what_is_left_out(project):
    environment = "dependencies:\n  - pytorch=2.5\n  - conda-forge::ffmpeg>=6\n  - pip:\n      - einops"
    matrix, said = started(project, {"environment.yml": environment})
    assert matrix.cells[0].pin.torch == "==2.5.*"
    assert steps(matrix) == ["einops"]
    assert "no known counterpart on PyPI, and were left out: ffmpeg." in said


@pytest.mark.parametrize(
    ("declared", "pins"),
    [
        ("torch>=2.6,<3", ["pypi-2.11.0", "pypi-latest"]),
        ("torch>=2.6,<2.11", ["pypi-2.10.0", "pypi-latest"]),
    ],
)
def test_a_librarys_matrix_asks_something(project, declared, pins):
    oldest = "jobs:\n  oldest:\n    steps:\n      - run: pip install torch==2.6.0"
    files = {"pyproject.toml": APP.replace("torch>=2.6", declared), ".github/workflows/test.yml": oldest}
    matrix, _ = started(project, files)
    assert [cell.pin.label for cell in matrix.cells] == pins


def test_workflows_get_the_projects_python(project):
    project.write({".python-version": "3.13.1\n"})
    project.pinbump("init", "--github")
    assert load_matrix(project.root / "matrix.yaml").cells[0].python == "3.13"
    workflow = project.root / ".github/workflows/pinbump-nightly.yml"
    workflow.unlink()
    project.write({"matrix.yaml": "baseline: 2.11.0\ncandidates: latest"})
    project.pinbump("init", "--github")
    assert 'python-version: "3.13"' in workflow.read_text()


def test_conda_packages_get_their_counterparts_and_no_namesake(project, index):
    names = ("ffmpeg", "rdkit", "opencv-python-headless", "openpyxl")
    index.add("pypi", *(wheel(name, "3.1.2") for name in names))
    packages = (
        "python=3.11, pytorch::pytorch=2.11.0, ffmpeg, rdkit, opencv, openpyxl=3.1.2, numpy=2.0, kaolin"
    )
    files = {"environment.yml": f"dependencies: [{packages}]", "train.py": "import rdkit, kaolin"}
    matrix, said = started(project, files)
    assert steps(matrix) == ["rdkit", "opencv-python-headless", "openpyxl==3.1.2.*", "numpy==2.0.*"]
    assert "left out: ffmpeg, kaolin." in said


def test_pixis_packages_have_their_locked_versions(project, index):
    index.add("pypi", wheel("numpy", "2.3.0"))
    manifest = """
        dependencies = {pytorch = ">=2", numpy = "*"}
        pypi-dependencies = {einops = ">=0.8"}
        feature.test.dependencies.pytest = "*"
    """
    files = ", ".join(
        f"conda: 'https://c.example/{each}-0.conda'" for each in ("pytorch-2.10.0", "numpy-2.0.0")
    )
    lock = f"environments: {{default: {{packages: {{linux-64: [{files}]}}}}}}"
    matrix, _ = started(project, {"pixi.toml": manifest, "pixi.lock": lock})
    assert matrix.cells[0].pin.torch == "2.10.0"
    assert steps(matrix) == ["numpy==2.0.0", "pytest", "einops>=0.8"]


def test_tests_beside_the_code_are_found_and_scripts_are_not(project):
    files = {"sim/env/step_test.py": "import numpy\ndef test_step(): ...", "test_model.py": "def main(): ..."}
    matrix, _ = started(project, files | {"requirements.dev.txt": "torch==2.11.0"})
    assert [suite.arguments for suite in matrix.suites] == [("sim/env/step_test.py",)]
    assert steps(matrix) == ["-r requirements.dev.txt", "numpy"]


def test_each_member_of_a_workspace_with_tests_is_installed_and_is_a_suite(project):
    files = {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]'}
    for name in "abc":
        files[f"libs/{name}/pyproject.toml"] = (
            APP.replace("app", name) + "[build-system]\n[dependency-groups]\ntest = []"
        )
    matrix, _ = started(
        project, files | dict.fromkeys(("libs/a/tests/test_x.py", "libs/b/tests/test_x.py"), "")
    )
    assert {suite.name: suite.arguments for suite in matrix.suites} == {
        "libs-a": ("libs/a/tests",),
        "libs-b": ("libs/b/tests",),
    }
    assert steps(matrix)[:2] == ["-e ./libs/a", "--group libs/a/pyproject.toml:test"]


def test_an_extra_is_taken_if_the_tests_cannot_be_imported_without_it(project):
    extras = 'optional-dependencies = {plots = ["matplotlib"], fast = ["numba"]}'
    code = "from . import plots\ntry:\n    import numba\nexcept ImportError: ..."
    files = {"app/__init__.py": code, "app/plots.py": "import matplotlib", "tests/test_a.py": "import app"}
    assert steps(started(project, files | {"pyproject.toml": APP + extras})[0]) == ["-e .[plots]"]


@pytest.mark.parametrize(
    ("code", "suites"),
    [
        ("import torch  # no torch.export here", ["unit"]),
        ("torch.export.export(model, ())", ["unit", "export"]),
        ("torch._inductor.aoti_compile_and_package(torch.export.export(m))", ["unit", "export", "aoti"]),
    ],
)
def test_a_built_in_suite_is_added_only_where_the_source_uses_it(project, code, suites):
    matrix, _ = started(project, {"pyproject.toml": APP, "app/a.py": code, "tests/test_a.py": ""})
    assert [suite.name for suite in matrix.suites] == suites


def test_each_torch_gets_its_own_python_when_none_serves_both(project, index):
    index.add("pypi", torch("1.12.1", tag="cp39-none-any"), torch("2.16.0", tag="cp312-none-any"))
    project.write({"requirements.txt": "torch==1.12.1"})
    project.pinbump("init", "--github")
    baseline, candidate = load_matrix(project.root / "matrix.yaml").cells
    assert (baseline.python, candidate.python, candidate.baseline_python) == ("3.9", "3.12", "3.9")


def test_init_works_with_no_index(project, index):
    index.faults[""] = status(401)
    matrix, said = started(project, {"requirements.txt": "torch==2.11.0"})
    assert matrix.cells[0].pin.torch == "2.11.0"
    assert "chosen without PyPI" in said


def test_a_command_gets_what_the_examples_and_notebooks_import(project, index):
    index.add("pypi", wheel("einops", "1"))
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": ["x = 1\n", "import einops"]}]})
    project.write({"examples/a.py": "import numpy", "demo.ipynb": notebook})
    starter = matrix_to_run(project.root, "2.12.0", "2.11.0", for_command=True)
    assert yaml.safe_load(starter.text)["install"] == ["einops", "numpy"]


def test_what_a_part_of_torch_needs_is_added(project, index):
    index.add("pypi", wheel("expecttest", "1"))
    project.write(
        {"test_a.py": "from torch.testing._internal.common_utils import TestCase\ndef test_a(): ..."}
    )
    starter = matrix_to_run(project.root, "2.12.0", "2.11.0")
    assert yaml.safe_load(starter.text)["install"] == ["expecttest", "numpy"]


def test_tests_that_start_themselves_on_import_are_named_and_not_given_to_pytest(project):
    case = "import unittest\nclass A(unittest.TestCase): ...\n"
    matrix, _ = started(project, {"src/tests.py": case, "src/test_b.py": f"{case}unittest.main()"})
    assert matrix.suites[0].arguments[0] == "src/tests.py"
    assert "src/test_b.py" not in matrix.suites[0].arguments
    assert matrix.suites[1].arguments == ("python", "src/test_b.py")


@pytest.mark.parametrize(
    ("files", "is_added"),
    [
        ({"src/__init__.py": "", "src/test_a.py": "import net\ndef test_a(): ..."}, True),
        ({"tests/test_a.py": "from net import Net"}, True),
        ({"tests/test_a.py": "from net import Net", "setup.py": ""}, False),
        ({"src/__init__.py": "", "src/test_a.py": "from .net import Net\ndef test_a(): ..."}, False),
        ({"tests/test_a.py": "import logging", "src/logging.py": ""}, False),
    ],
)
def test_a_folder_that_the_tests_import_from_as_scripts_do_is_put_on_the_path(project, files, is_added):
    matrix, _ = started(project, {"src/net.py": "", **files})
    assert ("pythonpath=src" in matrix.suites[0].arguments) is is_added

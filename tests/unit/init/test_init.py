import sys

import pytest
import yaml

from pinbump.matrix.load import load_matrix
from support.wheels import PY, torch, wheel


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


def test_init_follows_dependency_groups_and_finds_tests_named_for_unittest(project, index):
    index.add("pypi", torch("2.11.0"), torch("2.12.0"), wheel("lib", "1"), wheel("numpy", "1"))
    index.add("pypi", wheel("setuptools", "1"))
    groups = '[dependency-groups]\nbase = ["lib", "torch==2.11.0"]\ndev = [{include-group = "base"}]'
    project.write({"pyproject.toml": groups, "tests/api_tests.py": "import lib\ndef test_a(): pass"})
    project.pinbump("init")
    matrix = project.root / "matrix.yaml"
    matrix.write_text(f"{matrix.read_text()}indexes: {{pypi: '{index.url}/simple'}}\n")
    done = project.run("--suite", "unit")
    assert done.status == 0, done
    assert done.packages(f"pypi-latest-cpu-{PY}")["torch"] == "2.12.0", done
    matrix.write_text(matrix.read_text().replace("--group dev", "--group deb"))
    assert (
        "matrix.yaml:8: `--group deb`: pyproject.toml has no such dependency group. Did you mean `dev`?"
        in (project.run().stderr)
    )


def test_init_names_a_python_that_the_project_takes(project):
    later = f"3.{sys.version_info.minor + 1}"
    project.write({"pyproject.toml": f'[project]\nname = "mine"\nrequires-python = ">={later}"'})
    project.pinbump("init")
    assert load_matrix(project.root / "matrix.yaml").cells[0].python == later


@pytest.mark.parametrize(
    ("settings", "disturbed"),
    [
        ("", True),
        ("# packages = []", True),
        ('[build-system]\nbuild-backend = "setuptools.build_meta"', True),
        ('[build-system]\nbuild-backend = "hatchling.build"', False),
        ('[tool.setuptools]\npackages = ["mine"]', False),
        ("[tool.setuptools.packages.find]", False),
    ],
)
def test_a_project_that_would_take_reports_for_a_package_is_built_in_a_copy(project, settings, disturbed):
    project.write({"pyproject.toml": f'[project]\nname = "mine"\n{settings}'})
    assert ("will take reports/" in project.pinbump("init").stderr) is disturbed

"""`pinbump run VERSION`, with no matrix.yaml and with one."""

import pytest
from packaging.tags import sys_tags

from pinbump.locks.uv import installed_python
from support.locking import lock_cells, run_uv
from support.wheels import PY, PYTHON, source_tree, torch, wheel

TEST = "import torch\ndef test_old():\n    torch.old()\ndef test_fine(): ..."


@pytest.fixture(autouse=True)
def pypi(project, index, monkeypatch):
    index.add("pypi", torch("2.10.0", code="old = int"), torch("2.11.0", code="old = int"), torch("2.12.0"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")


def torches(done):
    return [row["installed"]["torch"] for row in done.triage["grid"]]


def test_a_project_is_run_and_run_again_with_nothing_for_git_to_show(project):
    project.write({"requirements.txt": "torch==2.11.0", "tests/test_a.py": TEST, "reports/figure.txt": ""})
    project.commit()
    done = project.pinbump("run", "2.12.0", "--suite", "unit", out="_reports/latest")
    assert (done.status, done.categories) == (1, {"test_old": "new"}), done
    assert torches(done) == ["2.11.0", "2.12.0"]
    assert project.git("status", "--porcelain") == ""

    project.write({"tests/test_a.py": TEST.replace("torch.old()", "pass")})
    assert project.pinbump("run", "--failed").status == 0


def test_the_command_that_a_pass_suggests_writes_the_bump(project):
    project.write({"requirements.txt": "torch==2.11.0\n", "train.py": "import torch\ntorch.old()\n"})
    project.commit()
    command = ("--", "python", "train.py")
    assert project.pinbump("bump", "2.12.0", "--write", *command).status == 1
    assert project.git("status", "--porcelain") == ""

    project.write({"train.py": "import torch\ngetattr(torch, 'old', int)()\n"})
    done = project.pinbump("run", "2.12.0", *command)
    assert "`pinbump bump 2.12.0 --write -- python train.py`" in done.stdout, done
    done = project.pinbump("bump", "2.12.0", "--write", *command)
    assert done.status == 0, done
    assert (project.root / "requirements.txt").read_text() == "torch==2.12.0\n"
    assert not (project.root / "matrix.yaml").exists()


def test_a_job_that_stops_at_a_finding_of_a_check_is_told_once(project):
    project.write(
        {"requirements.txt": "torch", "conftest.py": "import torch\ntorch.old()", "test_a.py": TEST}
    )
    done = project.run("2.12.0", "--baseline", "2.11.0")
    assert "No result for 2 tests that passed on the baseline" in done.stdout, done
    assert not any(words in done.stdout for words in ("test_fine", "while loading conftest", "abi"))
    assert "test_fine" in done.markdown
    refused = project.pinbump("bump", "2.12.0")
    assert (refused.status, "no pin of torch to move" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("requirement", "arguments", "said"),
    [
        ("torch==2.11.0", ["2.99.0"], "PyPI has no torch 2.99.0"),
        ("torch==2.11.0", ["soon"], "is not a version"),
        ("torch==2.11.0", ["--baseline", "1.0"], "PyPI has no torch 1.0"),
        ("torch==2.12.0", ["2.12.0"], "on torch 2.12.0 already"),
        ("six", [], "--baseline VERSION"),
    ],
)
def test_bad_input_is_refused_before_any_wheel_is_fetched(project, index, requirement, arguments, said):
    project.write({"requirements.txt": requirement})
    done = project.pinbump("run", *arguments)
    assert done.status == 2, done
    assert said in done.stderr
    assert not index.asked(r"\.whl$")


def test_the_versions_replace_those_of_a_file(project, index):
    project.matrix(baseline={"channel": "pypi", "torch": "2.11.0"})
    assert project.run("2.99.0").status == 2
    assert not index.asked(r"\.whl$")
    project.serve_releases()
    done = project.run("2.11.0", "--baseline", "2.10.0")
    assert torches(done) == ["2.10.0", "2.11.0"], done


@pytest.mark.skipif(PYTHON == "3.8" or not installed_python("3.8"), reason="needs Python 3.8")
def test_python_moves_too_and_a_third_cell_tells_the_causes_apart(project, index):
    index.add("pypi", torch("2.16.0", tag=f"cp{PY[2:]}-none-any"))
    index.add(
        "pypi",
        wheel("fast", "1", tag=f"cp38-none-{next(sys_tags()).platform}"),
        wheel("fast", "2"),
        wheel("fast", "3"),
    )
    project.write(
        {
            "pyproject.toml": """
                [project]
                name = "app"
                version = "1"
                requires-python = "<3.9"
                dependencies = ["torch==2.11.0", "fast==1"]
                [tool.uv]
                package = false
            """,
        }
    )
    assert "Python must move too: the project requires <3.9" in project.pinbump("init").stderr
    cells = {cell["id"] for cell in project.plan()["cells"]}
    assert cells == {"baseline-pypi-2.11.0-cpu-py38", f"pypi-latest-cpu-{PY}", f"python-alone-cpu-{PY}"}
    index.add("pypi", wheel("pytest", "8"), wheel("pytest-xdist", "3"))
    baseline, candidate, _ = lock_cells(project)
    assert (baseline.versions["fast"], candidate.versions["fast"]) == ("1", "2")
    assert any("must move with Python" in remark for remark in candidate.remarks)


def test_a_locked_workspace_runs_each_members_tests_on_the_locked_versions(project, index):
    index.add("pypi", wheel("six", "1"))
    project.write({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]'})
    for name in ("one", "two"):
        files = source_tree(name)
        files["pyproject.toml"] += f"""
            [project]
            name = "{name}"
            version = "1.0"
            requires-python = ">=3.10"
            dependencies = ["torch==2.11.0"]
            [dependency-groups]
            test = ["six"]
        """
        files["tests/test_a.py"] = (
            f"import six, {name}_built\ndef test_{name}(): assert six.__version__ == '1'"
        )
        project.write({f"libs/{name}/{file}": text for file, text in files.items()})
    run_uv(project, "lock")
    index.add("pypi", wheel("six", "2"))
    done = project.run("-k", "test_")
    assert (done.status, done.categories) == (0, {}), done
    assert "2 tests judged" in done.stdout

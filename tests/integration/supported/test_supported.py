"""`pinbump supported`, with real uv and pytest processes on stand-in wheels."""

import json

from support.wheels import PYTHON, torch

TESTS = """
import torch
def test_new_api(): torch.added()
def test_old_api(): torch.removed()
def test_broken(): assert False, "never worked"
"""


def test_both_bounds_are_found_and_shown_with_their_causes(project):
    for minor in range(9, 13):
        code = ("def added(): pass\n" if minor > 10 else "") + ("def removed(): pass" if minor < 12 else "")
        project.index.add("release", torch(f"2.{minor}.0+cpu", code=code))
    project.index.add("release", torch("2.9.1+cpu", tag="cp36-cp36m-manylinux_2_28_x86_64"))
    pyproject = '[project]\nrequires-python = ">=3.10"\ndependencies = ["torch>=2.9.1"]'
    project.write({"pyproject.toml": pyproject, "tests/test_a.py": TESTS})
    project.matrix(suites={"unit": {"pytest": "tests", "workers": 0}}, reruns=0)
    done = project.pinbump("supported", "--out", "out")
    assert done.status == 1, done
    answer = json.loads((done.out / "supported.json").read_text("utf-8"))
    assert answer["format"] == 1
    assert answer["declared"] == ">=2.9.1"
    assert answer["lowest_passing"] == "2.11.0"
    outcomes = {row["version"]: row["outcome"] for row in answer["versions"]}
    assert outcomes == {"2.10.0": "fail", "2.11.0": "pass", "2.12.0": "fail"}
    assert "The requirement that would be true: torch>=2.11.0,<2.12.0" in done.stdout
    assert "1 test that failed on every version tried, such as tests/test_a.py::test_broken" in done.stdout
    row = next(line for line in done.stdout.splitlines() if line.startswith("2.10.0"))
    assert row.split()[1:3] == [PYTHON, "fail"]
    assert "has no attribute 'added'" in row
    assert "has no attribute 'removed'" in (done.out / "bug-report.md").read_text("utf-8")
    repro = next(line for line in done.stdout.splitlines() if "pinbump repro" in line)
    again = project.pinbump(*repro.split()[2:])
    assert again.status == 1, again
    assert "'added'" in again.stdout


def test_a_true_range_passes_in_two_environments(project):
    project.index.add("release", *(torch(f"2.{minor}.0+cpu") for minor in range(6, 13)))
    project.write({"setup.cfg": "[options]\ninstall_requires = torch>=2.7"})
    project.matrix()
    done = project.pinbump("supported", "--json")
    assert done.status == 0, done
    answer = json.loads(done.stdout)
    assert answer["lowest_passing"] == "2.7.0"
    assert [row["version"] for row in answer["versions"]] == ["2.7.0", "2.12.0"]
    assert len(set(project.index.asked(r"torch-.*\.whl$"))) == 2


def test_a_project_that_declares_no_torch_is_refused_before_any_download(project):
    project.matrix()
    done = project.pinbump("supported")
    assert done.status == 2
    assert "declares no torch" in done.stderr
    assert not project.index.requests

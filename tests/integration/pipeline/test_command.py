"""`pinbump run -- COMMAND`, from the command line."""

import shlex

import pytest

from support.project import CANDIDATE
from support.wheels import wheel


def test_a_command_is_triaged_reproduced_and_retried(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijklmnop")
    project.serve_releases(old="def step(): pass")
    project.matrix()
    project.write({"train.py": "import sys, torch\nassert sys.argv[1].endswith('mnop')\ntorch.step()"})
    done = project.run("--", "python", project.root / "train.py", "hf_abcdefghijklmnop")
    assert (done.status, done.categories, done.states()) == (1, {"command": "new"}, {"command": "completed"})
    (cause,) = done.triage["causes"]
    assert (cause["origin"]["file"], cause["origin"]["line"]) == ("train.py", 3)
    assert not any(
        b"abcdefghijklmnop" in file.read_bytes() for file in done.out.rglob("*.*") if file.is_file()
    )

    again = project.pinbump(*shlex.split(cause["repro"])[1:])
    assert again.status == 1, again
    assert "has no attribute 'step'" in again.stdout
    assert project.pinbump("repro", CANDIDATE, "smoke", "--from", "out").status == 0
    assert project.run("--resume").categories == {"command": "new"}
    project.write({"train.py": "import torch"})
    assert project.run("--failed", "out", out="fixed").status == 0
    monkeypatch.delenv("HF_TOKEN")
    assert "holds a secret" in project.run("--failed", "out", out="fixed").stderr


def test_output_that_differs_is_shown_and_does_not_block(project):
    warns = "import warnings\ndef loss():\n    warnings.warn('a slow path')\n    return '<b>0.7|'"
    project.serve_releases(old="def loss(): return 0.5", new=warns)
    project.matrix()
    project.write(
        {"train.py": "import time, torch\nprint(torch.__version__, time.time())\nprint(torch.loss())"}
    )
    done = project.run("--", "python", "train.py")
    assert done.status == 0, done
    assert "| `0.5` | `<b>0.7\\|` |" in done.markdown
    assert "&lt;b&gt;0.7|" in (done.out / "triage.html").read_text("utf-8")
    assert ["0.5", "<b>0.7|"] in [line.split() for line in done.stdout.splitlines()]
    output, warning = done.triage["observations"]
    assert output["data"]["differing"] == 1
    assert (warning["name"], warning["places"]) == ("warnings", [{"file": "train.py", "line": 3}])


def test_a_program_that_only_the_cell_has_runs_and_a_misspelt_one_downloads_no_torch(project, index):
    project.serve_releases()
    points = {"lib-1.dist-info/entry_points.txt": "[console_scripts]\nfit-it = lib:main\n"}
    index.add("pypi", wheel("lib", "1", code="def main(): import torch", files=points))
    project.matrix(install="lib")
    for command in (["fit-ti"], ["python", "-m", "lbi"]):
        done = project.run("--", *command)
        assert (done.status, f"`{command[-1]}`" in done.stderr) == (2, True), done
    assert not index.asked(r"torch-[^/]*\.whl$")
    assert project.run("--", "fit-it").status == 0


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["python", "-u", "-W", "ignore", "trian.py"], "`trian.py` does not exist. Did you mean `train.py`?"),
        (["torchrun", "--nproc-per-node", "2", "gone.py"], "`gone.py` does not exist"),
        (["./gone.sh"], "`./gone.sh` does not exist"),
        (["train.py"], "Write `-- python train.py`"),
        (["python train.py"], "without the quotes"),
        (["A=1", "python", "train.py"], "-- env A=1"),
        (["gone.ipynb"], "`gone.ipynb` does not exist"),
        (["pointer.ipynb"], "it is not JSON"),
        (["r.ipynb"], "is written in R"),
        (["r.ipynb", "--fast"], "takes no arguments"),
    ],
)
def test_a_command_that_cannot_start_is_refused_before_any_request(project, index, command, words):
    project.matrix()
    in_r = '{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}'
    project.write({"train.py": "", "pointer.ipynb": "version 1\noid sha256:0", "r.ipynb": in_r})
    done = project.run("--", *command)
    assert (done.status, words in done.stderr, index.requests) == (2, True, []), done


def test_with_no_tests_the_checks_run_and_a_command_is_suggested(project):
    project.serve_releases()
    project.matrix(suites="none", checks=["api"])
    project.write({"train.py": "import torch\ntorch.cuda"})
    done = project.run()
    assert (done.status, done.states()) == (3, {"api": "completed"}), done
    assert "try: pinbump run -- python train.py" in done.stdout
    assert project.pinbump("check").status == 0

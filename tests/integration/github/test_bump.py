"""The weekly workflow, from its real files, with a local repository as the remote."""

import sys

import pytest

from pinbump.github.pull_request import describe
from support.github_api import served_github
from support.github_job import load
from support.github_workflow import WorkflowRun, add_submodule
from support.project import script
from support.wheels import torch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the steps are run by bash")
github = pytest.fixture(served_github)


def test_only_a_bump_that_passed_becomes_a_pull_request(project, index, github):
    def week(day=None, code=""):
        if day:
            index.add("nightly", torch(f"2.13.0.dev2026052{day}+cpu", code=code))
        return WorkflowRun(github, project.root, load(".github/workflows/weekly.yml"), profile="").start()

    def proposed():
        return project.git("diff", "main", "pinbump/bump")

    suite = script("import torch; open('litter', 'w'); assert not hasattr(torch, 'broken')")
    pin = {"channel": "nightly", "torch": "2.13.0.dev20260520"}
    keys = {
        "setup": [["python", "vendor/build.py"]],
        "sync": [["python", "-c", "open('new.h', 'w').write('x')"]],
    }
    project.matrix(
        baseline=pin, candidates=[pin | {"torch": "latest"}], suites={"smoke": suite}, reruns=0, **keys
    )
    project.write({"requirements.txt": "torch==2.13.0.dev20260520\n"})
    project.commit()
    add_submodule(project, "vendor", {"build.py": "import torch"})
    project.commit()

    current = week(day="0")
    assert current.green is True, current
    assert current.needs["propose"]["result"] == "skipped", current
    broken = week(day="1", code="broken = True")
    assert broken.green is False, broken
    assert broken.needs["propose"]["result"] == "skipped", broken
    assert github.issues == [], broken
    assert "Regression" in broken.jobs["validate"].summary

    assert (passed := week(day="2")).green, passed
    [pull] = github.issues
    assert pull["head"] == "pinbump/bump"
    assert pull["base"] == "main"
    assert "dev20260522" in pull["title"]
    assert "+torch==2.13.0.dev20260522" in proposed()
    assert "b/new.h" in proposed()
    assert "b/litter" not in proposed()

    assert (newer := week(day="3")).green, newer
    assert github.issues == [pull]
    assert "dev20260523" in pull["title"]
    assert "+torch==2.13.0.dev20260523" in proposed()

    # A person's commit on the branch is not pushed over.
    project.git("checkout", "-q", "pinbump/bump")
    project.write({"mine.txt": "a fix"})
    theirs = project.commit()
    project.git("checkout", "-q", "main")
    assert "left as it is" in newer.start(again=["propose"]).jobs["propose"].log
    assert project.git("rev-parse", "pinbump/bump") == theirs


def test_a_long_description_is_cut_to_fit():
    title, body = describe("# Bump " + "x" * 300 + "\n\nPass\n" + "é line\n" * 20_000, "http://127.0.0.1/run")
    assert len(title) == 256
    assert len(body.encode()) <= 65_536
    assert "\nPass\n" in body
    assert body.endswith("é line\nShortened to fit.\n")

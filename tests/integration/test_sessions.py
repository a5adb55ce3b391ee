"""The nox sessions, through a real nox."""

import json

import nox
import pytest

from support.project import BASELINE, CANDIDATE, REPOSITORY, script
from support.wheels import PY


@pytest.fixture(autouse=True)
def noxfile(project):
    project.write({"noxfile.py": "from pinbump import sessions\nsessions.register()"})


def test_cells_are_listed_and_tagged_with_no_network(project, index):
    project.matrix(
        candidates=["2.12.0", {"channel": "nightly", "torch": "latest"}], accelerators=["cpu", "cu130"]
    )
    listed = {
        each["session"]: each["tags"]
        for each in json.loads(project.process("nox", "-l", "--json", "-t", "nightly").stdout)
    }
    assert listed == {f"cell(nightly-latest-{a}-{PY})": ["nightly", a, "candidate"] for a in ("cpu", "cu130")}
    assert f"cell({BASELINE})" in project.process("nox", "-l").stdout
    assert index.requests == []


def test_matrix_always_reports_and_exits_with_the_verdicts_status(project):
    project.serve_releases(new="BROKEN = True")
    suites = {"smoke": script("import torch; assert not hasattr(torch, 'BROKEN')"), "fine": script("pass")}
    project.matrix(suites=suites, reruns=0, profiles={"absent": {"candidates": "2.13.0"}})
    runs = {"regression": [], "pass": ["--suite", "fine"], "inconclusive": ["--profile", "absent"]}
    for (verdict, arguments), status in zip(runs.items(), (1, 0, 3), strict=True):
        done = project.process("nox", "-s", "matrix", "--", *arguments, out="reports/latest")
        assert done.status == status, done
        assert done.triage["verdict"] == verdict, done
        assert "urllib3" not in done.stderr


@pytest.mark.parametrize("session", ["matrix", f"cell({BASELINE})"])
def test_a_bad_matrix_is_exit_status_2(project, session):
    project.matrix(acelerators="cpu")
    done = project.process("nox", "-s", session)
    assert done.status == 2
    assert done.stderr.count("Did you mean `accelerators`?") == 1
    assert "Traceback" not in done.stderr


def test_cell_sessions_share_a_run_that_can_then_be_reported(project):
    project.serve_releases(old="BROKEN = True")
    project.matrix(suites={"smoke": script("import torch; assert not hasattr(torch, 'BROKEN')")})
    done = project.process("nox", "-t", "cpu", out="reports/latest")
    assert done.status == 1, done
    assert done.states(CANDIDATE) == {"smoke": "completed"}, done
    merged = project.pinbump("report", "reports/latest", "--out", "out")
    assert merged.status == 0
    assert merged.categories == {"smoke": "fixed"}
    assert "import torch" in merged.log("smoke")
    project.matrix(candidates="2.13.0")
    assert f"cell({CANDIDATE})" in project.process("nox", "-l", "--", "--from", "out").stdout


def test_the_noxfile_fetches_what_the_package_needs():
    needed = nox.project.load_toml(REPOSITORY / "pyproject.toml")["project"]["dependencies"]
    assert nox.project.load_toml(REPOSITORY / "noxfile.py")["dependencies"] == needed

"""Interrupts and --resume, with real processes. The unit tests have the policy."""

import json
import signal
import sys

import pytest

from support.processes import is_gone, start_pinbump, wait_until
from support.project import CANDIDATE, script
from support.wheels import PY, torch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# Each run of a job is noted in ../ran. It waits wherever ../hold names it.
STEP = """
import os, pathlib, time, torch
def step(job):
    os.chdir(os.environ["OUTSIDE"] + "/mön projet")  # out of the cell's copy
    name = f"{job}-{torch.__version__[2:4]}"
    with open("../ran", "a") as ran: ran.write(name + " ")
    hold = pathlib.Path("../hold")
    if hold.exists() and pathlib.Path("../ran").read_text().strip().endswith(hold.read_text()):
        pathlib.Path("../pid.tmp").write_text(str(os.getpid())); os.rename("../pid.tmp", "../pid")
        time.sleep(600)
    return name
"""


def job(name, then=""):
    return script(f"{STEP}\nname = step({name!r})\n{then}")


def stop_at(project, place, number, *arguments, times=1):
    """Returns what the run said."""
    outside = project.root.parent
    (outside / "hold").write_text(place)
    with start_pinbump("run", *arguments) as run:
        wait_until((outside / "pid").exists, run)
        for _ in range(times):
            run.send_signal(number)
        said = run.communicate(timeout=120)[1]
    assert run.returncode == (-number if number == signal.SIGKILL else 130), said
    wait_until(lambda: is_gone(int((outside / "pid").read_text())))
    for name in ("hold", "pid", "ran"):
        (outside / name).unlink()
    return said


def ran(project):
    return (project.root.parent / "ran").read_text().split()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_every_child_and_reports_what_had_finished(project, number):
    project.serve_releases()
    suites = {"unit": {"pytest": "tests", "workers": 0}, "later": job("later")}
    project.matrix(suites=suites, checkout="shared")  # so that the jobs run in one order
    project.write({"tests/test_a.py": STEP + "def test_done(): pass\ndef test_waits(): step('unit')"})
    assert "pinbump run --resume out" in stop_at(project, "unit-12", number, "--out", "out", times=3)
    triage = json.loads((project.root / "out/triage.json").read_text())
    squares = {
        (row["role"], s["suite"]): (s["state"], s["passed"]) for row in triage["grid"] for s in row["squares"]
    }
    assert triage["verdict"] == "inconclusive"
    assert squares == {
        ("baseline", "unit"): ("completed", 2),
        ("baseline", "later"): ("completed", 1),
        ("candidate", "unit"): ("cancelled", 1),
        ("candidate", "later"): ("cancelled", 0),
    }
    done = project.pinbump("run", "--resume", "out")
    assert done.status == 0, done
    assert ran(project) == ["unit-12", "later-12"], done


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_resume_keeps_the_wheels_the_filters_and_a_crash(project, index, number):
    project.serve_releases()
    crash = job("crash", "if name == 'crash-12': os.abort()")
    suites = {"crash": crash, "slow": job("slow"), "unwanted": job("unwanted")}
    project.matrix(suites=suites, candidates=["2.12.0", "latest"], reruns=0, checkout="shared")
    project.commit()
    stop_at(project, "slow-12", number, "--suite", "crash", "--suite", "slow")
    index.add("release", torch("2.13.0+cpu"))
    done = project.pinbump("run", "--resume", out="reports/latest")
    # The first candidate's crash stands, and is checked against the baseline. The second has all to do.
    assert done.status == 1, done
    assert sorted(ran(project)) == ["crash-11", "crash-12", "slow-12", "slow-12"], done
    for cell in (CANDIDATE, f"release-latest-cpu-{PY}"):
        assert [(job["suite"], job["state"]) for job in done.result(cell)["jobs"]] == [
            ("crash", "crashed"),
            ("slow", "completed"),
            ("unwanted", "deselected"),
        ]
    assert len(list((project.root / "reports").glob("2*"))) == 1


@pytest.mark.parametrize("in_git", [False, True])
def test_resume_refuses_to_mix_results_of_different_things(project, in_git):
    project.serve_releases()
    project.matrix()
    if in_git:
        project.commit()
    project.write({"code.py": ""})
    assert "holds no run" in project.run("--resume").stderr
    project.run()
    assert "other options" in project.run("--resume", "-k", "a").stderr
    assert project.run("--resume").status == 0
    project.write({"code.py": "edited"})
    assert "code.py has changed" in project.run("--resume").stderr
    project.matrix(env={"A": "1"})
    done = project.run("--resume")
    assert done.status == 2
    assert "matrix or pinbump has changed" in done.stderr
    assert done.triage["verdict"] == "pass"


def test_what_the_run_itself_wrote_does_not_stop_a_resume(project):
    project.serve_releases()
    writes = script("for name in ('generated.py', 'log.txt'): open(name, 'a').write('#')")
    project.matrix(suites={"writes": writes, "last": job("last")}, checkout="shared")
    project.write({"log.txt": ""})
    stop_at(project, "last-12", signal.SIGTERM, "--out", "out")
    project.write({"log.txt": "and more"})
    assert project.run("--resume").status == 0


def test_what_a_killed_job_built_is_not_tested_under_another_torch(project):
    project.serve_releases()
    project.matrix(suites={"one": script(f"open('ext.so', 'x')\n{STEP}\nstep('one')")}, reruns=0)
    stop_at(project, "one-11", signal.SIGKILL, "--out", "out")
    done = project.run("--resume")
    assert done.status == 0, done
    assert done.categories == {}, done

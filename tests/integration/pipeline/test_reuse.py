"""A baseline's results are reused only while nothing has changed, and never to blame or to excuse."""

import os
import sys
import threading
from datetime import timedelta

import pytest

from pinbump.environment.built import Environment
from pinbump.locks.lock import Lock
from pinbump.model.results import JobResult, State
from pinbump.model.specs import Request
from pinbump.pipeline import baselines
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.machine import LocalMachine
from pinbump.pipeline.scope import load_scope
from support.project import BASELINE, script
from support.wheels import wheel


def reused(done):
    return [job["suite"] for job in done.result(BASELINE)["jobs"] if job.get("reused_from")]


@pytest.fixture
def baseline_first(monkeypatch):
    """The sides otherwise run at once, and either may write first."""
    has_run, build, run = threading.Event(), LocalMachine.build, LocalMachine.run

    def build_in_turn(machine, spec, lock):
        assert spec.cell.role == "baseline" or has_run.wait(120)
        return build(machine, spec, lock)

    def run_and_tell(machine, job, environment):
        result = run(machine, job, environment)
        if job.suite.name == "smoke":
            has_run.set()
        return result

    monkeypatch.setattr(LocalMachine, "build", build_in_turn)
    monkeypatch.setattr(LocalMachine, "run", run_and_tell)


def test_an_unchanged_baseline_is_not_run_again_for_a_new_candidate(project, index, baseline_first):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1"))
    keys = {
        "suites": {"smoke": script("import torch; open('../runs', 'a').write(torch.__version__[2:4] + ' ')")}
    }
    project.write({"../runs": ""})
    project.matrix(**keys)
    assert reused(project.run()) == []
    project.matrix(**keys, candidates="latest")
    done = project.run(out="elsewhere")
    assert done.status == 0
    assert reused(done) == ["smoke"]
    assert "reused its results" in done.markdown
    assert (project.root.parent / "runs").read_text().split() == ["11", "12", "12"]
    assert reused(project.run("--fresh")) == []
    project.matrix(**keys, install="lib")
    assert reused(project.run()) == []


CHANGES = {
    "nothing": lambda project, patch: None,
    "an incidental variable": lambda project, patch: patch.setenv("SHLVL", "9"),
    "a tracked file": lambda project, patch: project.write({"code.py": "edited"}),
    "a new file": lambda project, patch: project.write({"conftest.py": ""}),
    "ignored data": lambda project, patch: project.write({"out-of-git/case.json": "{}"}),
    "a linked folder": lambda project, patch: project.write({"../linked/test_b.py": ""}),
    "a removed file": lambda project, patch: (project.root / "code.py").unlink(),
    "the suite": lambda project, patch: project.matrix(suites={"smoke": script("pass")}),
    "the tier": lambda project, patch: project.matrix(tier="full"),
    "the cell's variables": lambda project, patch: project.matrix(env={"A": "1"}),
    "a variable": lambda project, patch: patch.setenv("TORCH_LOGS", "all"),
    "the compiler": lambda project, patch: os.utime(os.environ["CXX"], (1, 1)),
    "the machine": lambda project, patch: patch.setattr("os.cpu_count", lambda: 999),
    "pinbump": lambda project, patch: patch.setattr("pinbump.model.specs.__version__", "99"),
    "its age": lambda project, patch: patch.setattr("pinbump.pipeline.baselines.MAX_AGE", timedelta(0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_part_of_the_key(project, monkeypatch, tmp_path, change):
    (compiler := tmp_path / ("c++.exe" if sys.platform == "win32" else "c++")).touch(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    project.write({"code.py": "", "../linked/test_a.py": ""})
    (project.root / "linked").symlink_to("../linked")
    project.matrix()
    project.commit()

    def job_in_a_new_run(keyword=""):
        lab = Lab.open(load_scope(Request(keyword=keyword)), tmp_path / "out")
        job = lab.job(lab.scope.matrix.cell(BASELINE), "smoke")
        environment = Environment(job.cell.cell, tmp_path / "cell", project.root, Lock(()), job.cell.env)
        monkeypatch.setattr(Lab, "environment", lambda lab, cell: environment)
        return lab, job

    baselines.keep_for_reuse(*job_in_a_new_run(), JobResult("smoke", State.COMPLETED))
    CHANGES[change](project, monkeypatch)
    assert bool(baselines.reusable(*job_in_a_new_run())) is (change in ("nothing", "an incidental variable"))
    assert not baselines.reusable(*job_in_a_new_run("narrower"))

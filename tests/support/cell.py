"""A cell made by hand, for running jobs without an index or uv. It borrows this environment's pytest."""

import textwrap
import venv
from pathlib import Path

import pytest

from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.environment.installing import install_start_hook
from pinbump.evidence.collecting import run_with_evidence
from pinbump.jobs.invocation import Listeners
from pinbump.jobs.runners import run_job
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell, Pin
from pinbump.model.settings import Suite
from pinbump.model.specs import CellSpec, JobSpec, Selection
from pinbump.util import secrets
from pinbump.util.process import Log

SECRET = "hunter2-token"


class HandMadeCell:
    def __init__(self, folder):
        self.project = folder / "mön projet"
        self.project.mkdir()
        cell = Cell("cell", "baseline", Pin("old", "release", "2.11.0"), "cpu", "3.11")
        self.environment = Environment(cell, folder, self.project, Lock(()), {})
        self.log = Log(folder / "job.log")
        secrets.declare(SECRET)
        self.failed = []
        venv.create(self.environment.venv, symlinks=True)
        (site,) = site_folders(self.environment.venv)
        (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
        install_start_hook(self.environment.venv)
        (site / "torch.py").write_text("")
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(textwrap.dedent(text), "utf-8")

    def job(self, *arguments, kind="pytest", name="unit", selection=None, **settings):
        suite = Suite(name, kind, arguments, **settings)
        return JobSpec(CellSpec(self.environment.cell, self.project), suite, selection or Selection())

    def run(self, *arguments, **options):
        job = self.job(*arguments, **options)
        return run_with_evidence(
            job,
            self.environment,
            lambda job: run_job(job, self.environment, self.log, Listeners(failed=self.failed.append)),
        )


def outcomes(job):
    return {test.name: test.outcome.value for test in job.tests}

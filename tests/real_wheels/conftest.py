"""One small project on torch 2.11 and 2.16, whose two environments several files of tests share."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.project import REPOSITORY

SILENT_CHANGES = REPOSITORY / "tests/data/silent-changes"


@dataclass
class Project:
    folder: Path
    cache: Path

    def run(self, *arguments):
        command = [sys.executable, "-m", "pinbump", "run", "--out", "out", *arguments]
        variables = os.environ | {"PINBUMP_CACHE_DIR": str(self.cache)}
        status = subprocess.run(command, cwd=self.folder, env=variables).returncode
        return status, json.loads((self.folder / "out/triage.json").read_bytes())

    def python(self, version):
        return next(self.cache.glob(f"envs/*/*-{version}-*/venv/bin/python"))


@pytest.fixture(scope="session")
def silent(tmp_path_factory):
    """The project, with the exit status and the triage of its first run."""
    root = tmp_path_factory.mktemp("silent")
    project = Project(shutil.copytree(SILENT_CHANGES, root / "project"), root / "cache")
    return project, *project.run()

import contextlib
import io
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from pinbump import cli
from support.wheels import PY, torch

REPOSITORY = Path(__file__).parents[2]
BASELINE, CANDIDATE = f"baseline-release-2.11.0-cpu-{PY}", f"release-2.12.0-cpu-{PY}"


def script(code):
    """A suite of one quick test: this code, run by the cell's Python."""
    return {"command": ["python", "-c", textwrap.dedent(code)]}


@dataclass
class Done:
    status: int
    stdout: str
    stderr: str
    out: Path

    def __repr__(self):
        return f"exit {self.status}\n{self.stderr}\n{self.stdout}"

    @property
    def triage(self):
        return json.loads((self.out / "triage.json").read_text("utf-8"))

    @property
    def markdown(self):
        return (self.out / "triage.md").read_text("utf-8")

    @property
    def categories(self):
        return {test["name"]: test["category"] for test in self.triage["tests"]}

    def result(self, cell=CANDIDATE):
        return json.loads((self.out / "cells" / cell / "result.json").read_text("utf-8"))

    def states(self, cell=CANDIDATE):
        return {job["suite"]: job["state"] for job in self.result(cell)["jobs"]}

    def packages(self, cell=CANDIDATE):
        return self.result(cell)["installed"]["packages"]

    def log(self, name="setup", cell=CANDIDATE):
        return (self.out / "cells" / cell / "logs" / f"{name}.log").read_text("utf-8")


class Project:
    """The current folder, set up as a user's project whose indexes are on loopback."""

    def __init__(self, root, index):
        self.root, self.index = root, index

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text), "utf-8")

    def matrix(self, **keys):
        """Release 2.11.0 against 2.12.0 with one quick suite, unless the keys say otherwise."""
        defaults = {
            "baseline": {"channel": "release", "torch": "2.11.0"},
            "candidates": [{"channel": "release", "torch": "2.12.0"}],
            "suites": {"smoke": script("import torch")},
            "checks": [],
            "indexes": {"pytorch": f"{self.index.url}/whl", "pypi": f"{self.index.url}/simple"},
        }
        (self.root / "matrix.yaml").write_text(yaml.safe_dump(defaults | keys, sort_keys=False), "utf-8")

    def serve_releases(self, old="", new=""):
        """The two torches of the default matrix, with this code in them."""
        self.index.add("release", torch("2.11.0+cpu", code=old), torch("2.12.0+cpu", code=new))

    def pinbump(self, *arguments, out="out"):
        """In this process, for speed. uv and pytest are real processes all the same."""
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            status = cli.main(list(map(str, arguments)))
        return Done(status, stdout.getvalue(), stderr.getvalue(), self.root / out)

    def run(self, *arguments, out="out"):
        return self.pinbump("run", "--out", out, *arguments, out=out)

    def plan(self, *arguments):
        done = self.pinbump("plan", "--json", *arguments)
        assert done.status in (0, 3), done
        return json.loads(done.stdout)

    def process(self, module, *arguments, out="out"):
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8", timeout=300)
        return Done(done.returncode, done.stdout, done.stderr, self.root / out)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, *arguments], check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write({".gitignore": "out*/\n"})
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "change")
        return self.git("rev-parse", "HEAD")

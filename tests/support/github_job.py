"""One job of a workflow, on a runner of its own: a folder that holds only what its steps put there."""

import contextlib
import fnmatch
import io
import os
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

import psutil
import yaml

from pinbump import cli
from support.github_api import Artifact
from support.github_syntax import expand, is_due, outputs_in, text_of
from support.processes import heed_interrupts
from support.project import REPOSITORY
from support.wheels import pack

SETUP = ".github/actions/setup"
# For a suite: it waits here, in a job that is to be killed.
AWAIT_KILL = """
import os, time
if "KILL_ME" in os.environ: open(os.environ["KILL_ME"], "w").close(); time.sleep(600)
"""
# They print the arguments of the pinbump command that they would run.
_PRINTING_TOOLS = r"""
pinbump() { printf '%s\0' "$@"; }
nox() { pinbump github cell "${4:5:${#4}-6}" "${@:6}"; }
"""


def load(path):
    document = yaml.safe_load((REPOSITORY / path).read_text("utf-8"))
    return {"on" if key is True else key: value for key, value in document.items()}


def with_defaults(declared, given):
    assert given.keys() <= declared.keys()
    return {name: each["default"] for name, each in declared.items()} | given


class Job:
    """`fate` is "lost" for a runner that dies in a suite, and "cancelled" for a job that is killed there."""

    def __init__(self, run, folder, contexts, fate=None):
        self.run, self.folder, self.fate = run, folder, fate
        self.workspace, self.temp = folder / "work", folder / "temp"
        self.workspace.mkdir(parents=True)
        self.temp.mkdir()
        # Compiled Python is all that the runners share. It saves seconds, and holds no results.
        self._bytecode = (Path(os.environ["PINBUMP_CACHE_DIR"]) / "bytecode").resolve()
        (folder / "home" / "pinbump").mkdir(parents=True)
        (folder / "home" / "pinbump" / "bytecode").symlink_to(self._bytecode)
        self.contexts = contexts | {"runner": {"temp": str(self.temp)}, "steps": {}}
        self.log = self.summary = self.container = self.python = ""
        self.killed = self.has_tools = False

    def __repr__(self):
        return self.log

    def run_steps(self, steps, contexts):
        succeeded = True
        for step in steps:
            if (self.killed and self.fate == "lost") or not is_due(step, contexts, succeeded):
                continue
            if "run" in step:
                assert "${{" not in step["run"], "inputs must come through the environment"
                ok, outputs = self._script(step["run"], expand(step.get("env", {}), contexts))
            else:
                ok, outputs = self._action(step["uses"], expand(step.get("with", {}), contexts))
            contexts["steps"][step.get("id")] = {"outputs": outputs}
            succeeded &= bool(ok or step.get("continue-on-error"))
        return succeeded

    def _action(self, uses, given):
        if uses.startswith("$/"):
            return self.composite(uses[2:], given)
        action = {
            "actions/checkout": self.checkout,
            "actions/upload-artifact": self._upload,
            "actions/download-artifact": self._download,
            "actions/cache/restore": lambda given: True,
            "actions/cache/save": self._save_cache,
        }[uses.partition("@")[0]]
        return action(given), {}

    def composite(self, folder, given):
        action = load(f"{folder}/action.yml")
        github = self.contexts["github"] | {"action_path": str(REPOSITORY / folder)}
        inputs = with_defaults(action["inputs"], given)
        contexts = self.contexts | {"inputs": inputs, "steps": {}, "github": github}
        # The setup action downloads uv and Python. This environment's own tools stand in for it.
        if folder == SETUP:
            self._install_tools()
            self.python = inputs["python-version"]
        ok = folder == SETUP or self.run_steps(action["runs"]["steps"], contexts)
        return ok, {name: expand(each["value"], contexts) for name, each in action["outputs"].items()}

    def _install_tools(self):
        """As scripts, since this environment may hold pinbump only as a folder on PYTHONPATH."""
        (self.folder / "bin").mkdir()
        for tool in ("pinbump", "nox"):
            script = self.folder / "bin" / tool
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {tool} "$@"\n')
            script.chmod(0o755)
        self.has_tools = True

    def checkout(self, given):
        depth = [] if str(given.get("fetch-depth", 1)) == "0" else ["--depth=1"]
        target = self.workspace / given.get("path", "")
        if not (target / ".git").exists():
            subprocess.run(["git", "clone", "-q", *depth, self.run.origin.as_uri(), target], check=True)
        if given.get("submodules") in ("true", "recursive"):
            update = ["submodule", "update", "-q", "--init", "--recursive"]
            subprocess.run(["git", "-c", "protocol.file.allow=always", *update], cwd=target, check=True)
        return True

    def _upload(self, given):
        root, github = self.workspace / given["path"], self.run.github
        paths = {p.relative_to(root).as_posix(): p for p in root.rglob("*") if p.is_file()}
        files = {name: path.read_bytes() for name, path in paths.items() if "/." not in f"/{name}"}
        if not files:
            return given.get("if-no-files-found") != "error"
        assert not set(given["name"]) & set('":<>|*?\\/')
        if taken := self.run.artifact(given["name"]):
            assert given.get("overwrite"), "artifacts are immutable"
            github.artifacts.remove(taken)
        github.artifacts.append(Artifact(given["name"], self.run.id, pack(files)))
        return True

    def _download(self, given):
        run = int(given["run-id"]) if given.get("github-token") else self.run.id
        pattern = given.get("name") or given["pattern"]
        found = [a for a in self.run.github.artifacts if a.run == run and fnmatch.fnmatch(a.name, pattern)]
        for artifact in found:
            target = self.workspace / given["path"] / (artifact.name if len(found) > 1 else "")
            target.mkdir(parents=True, exist_ok=True)
            if given.get("skip-decompress"):
                (target / f"{artifact.name}.zip").write_bytes(artifact.data)
            else:
                zipfile.ZipFile(io.BytesIO(artifact.data)).extractall(target)
        return bool(found) or "pattern" in given

    def _save_cache(self, given):
        self.run.caches.setdefault(given["key"], {path.name for path in Path(given["path"]).rglob("*")})
        return True

    def _script(self, script, own):
        is_pinbumps = script.removeprefix("exec ").startswith(("pinbump ", "nox "))
        assert self.has_tools or not is_pinbumps
        output, summary = self.folder / "output", self.folder / "summary"
        output.write_text("")
        summary.write_text("")
        variables = {
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.environ["PATH"]]),
            "GITHUB_OUTPUT": output,
            "GITHUB_STEP_SUMMARY": summary,
            "RUNNER_TEMP": self.temp,
            "GIT_CONFIG_GLOBAL": self.folder / "home" / "gitconfig",
            # In a container, the steps run as root on files that the runner's user owns.
            "GIT_TEST_ASSUME_DIFFERENT_OWNER": bool(self.container),
            "PINBUMP_CACHE_DIR": self.folder / "home" / "pinbump",
            "UV_CACHE_DIR": self.folder / "home" / "uv",
            "UV_PYTHON_DOWNLOADS": "never",
            "PYTHONPYCACHEPREFIX": self._bytecode,
            "PYTHONDONTWRITEBYTECODE": "",
            **({"KILL_ME": self.folder / "waiting"} if self.fate else {}),
        }
        env = {n: text_of(v) for n, v in {**os.environ, **self.run.variables, **variables, **own}.items()}
        in_process = is_pinbumps and not self.fate and not self.run.real_processes
        status = (self._in_process if in_process else self._bash)(script, env)
        self.summary += summary.read_text("utf-8")
        return status == 0, outputs_in(output.read_text("utf-8"))

    def _bash(self, script, env):
        source, log = self.folder / "step.sh", self.folder / "log"
        source.write_text(script)  # with -c, bash would exec a lone command of its own accord
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", source]
        with log.open("wb") as file:
            step = psutil.Popen(
                command, cwd=self.workspace, env=env, stdout=file, stderr=file, preexec_fn=heed_interrupts
            )
        while self.fate and step.poll() is None and not self.killed:
            time.sleep(0.05)
            if (self.folder / "waiting").exists():
                self.killed = True
                processes = [step, *step.children(recursive=True)]
                if self.fate == "cancelled":  # the runner signals the step's own process, and waits a little
                    step.send_signal(signal.SIGINT)
                    with contextlib.suppress(psutil.TimeoutExpired):
                        step.wait(30)  # GitHub waits 7.5 s, and a busy test machine may need more
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        status = step.wait(300)
        self.log += log.read_text("utf-8")
        return status

    def _in_process(self, script, env):
        """bash expands the step and this process runs it, which saves a second of imports."""
        printed = subprocess.check_output(
            ["bash", "-uc", _PRINTING_TOOLS + script.removeprefix("exec ")], env=env, encoding="utf-8"
        )
        words = printed.split("\0")[:-1]
        before, log = Path.cwd(), io.StringIO()
        with (
            mock.patch.dict(os.environ, env),
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            try:
                os.chdir(self.workspace)
                return cli.main(words)
            finally:
                os.chdir(before)
                self.log += log.getvalue()

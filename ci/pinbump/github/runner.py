"""The runner that executes this step: its workflow run, outputs and workflow commands."""

import contextlib
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinbump.report.terminal import inert
from pinbump.util import secrets
from pinbump.util.errors import InputError

# What is written to these files changes the later steps of the job.
_COMMAND_FILES = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_MESSAGE_LIMIT = 4096
_SHORTEST_MASK = 8  # GitHub drops any job output that holds a masked word


def command(name: str, message: str, **properties: str) -> str:
    def escaped(text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    pairs = (
        f"{key}={escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value
    )
    return f"::{name} {','.join(pairs)}".rstrip() + f"::{escaped(message)}"


def annotate(level: str, message: str, title: str = "pinbump", file: str = "", line: int = 0) -> None:
    properties = {"title": inert(title), "file": file, "line": str(line or "")}
    print(command(level, inert(secrets.mask_document(message))[:_MESSAGE_LIMIT], **properties), flush=True)


def set_outputs(**outputs: object) -> None:
    for name, value in outputs.items():
        end = uuid.uuid4().hex  # no value can hold it, so none can add an output of its own
        _append("GITHUB_OUTPUT", f"{name}<<{end}\n{value}\n{end}\n")


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("ab") as file:
            file.write(secrets.mask_document(text).encode("utf-8", "replace"))


def export_secrets() -> None:
    """A reusable workflow gets none of its caller's variables, so they come as NAME=value lines."""
    for number, line in enumerate(os.environ.pop("PINBUMP_ENV", "").splitlines(), 1):
        if found := re.fullmatch(r"\s*([A-Za-z_]\w*)=(.*)", line):
            os.environ[found[1]] = found[2]
            secrets.declare(found[2], found[1])
            if len(found[2].strip()) >= _SHORTEST_MASK:  # the runner masks only the secret's whole lines
                print(command("add-mask", found[2]), file=getattr(sys.stdout, "unmasked", None), flush=True)
        elif line.strip():
            raise InputError(f"line {number} of the secret `env` is not NAME=value.")


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """While the project's code runs, the runner obeys nothing in the log, and its files are not named."""
    resume = uuid.uuid4().hex
    hidden = {name: os.environ.pop(name) for name in _COMMAND_FILES if name in os.environ}
    print(command("stop-commands", resume), flush=True)
    try:
        # The runner reads the two streams in no fixed order, so only one is used.
        with contextlib.redirect_stderr(sys.stdout):
            yield
    finally:
        print(f"\n::{resume}::", flush=True)
        os.environ.update(hidden)


@dataclass(frozen=True)
class WorkflowRun:
    repository: str
    id: int
    attempt: int
    branch: str
    on_default_branch: bool
    pull_request: int | None
    server: str
    api: str

    @property
    def url(self) -> str:
        return f"{self.server}/{self.repository}/actions/runs/{self.id}"


def event() -> dict[str, Any]:
    """What started the workflow."""
    return dict(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))


def current_run() -> WorkflowRun:
    """Nothing has a default, so that a command typed on a laptop calls no server."""
    env = os.environ
    try:
        cause = event()
        default_branch = f"refs/heads/{cause.get('repository', {}).get('default_branch')}"
        return WorkflowRun(
            repository=env["GITHUB_REPOSITORY"],
            id=int(env["GITHUB_RUN_ID"]),
            attempt=int(env["GITHUB_RUN_ATTEMPT"]),
            branch=env["GITHUB_REF_NAME"],
            on_default_branch=env["GITHUB_EVENT_NAME"] == "schedule" or env["GITHUB_REF"] == default_branch,
            pull_request=cause.get("pull_request", {}).get("number"),
            server=env["GITHUB_SERVER_URL"],
            api=env["GITHUB_API_URL"],
        )
    except KeyError as unset:
        raise InputError(f"this command is a step of a GitHub workflow, and {unset} is not set.") from None

"""The workflow run that this process is a step of."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from pinbump.errors import InputError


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


def current_run() -> WorkflowRun:
    """Nothing has a default, so that a command typed on a laptop calls no server."""
    env = os.environ
    try:
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        default_branch = f"refs/heads/{event.get('repository', {}).get('default_branch')}"
        return WorkflowRun(
            repository=env["GITHUB_REPOSITORY"],
            id=int(env["GITHUB_RUN_ID"]),
            attempt=int(env["GITHUB_RUN_ATTEMPT"]),
            branch=env["GITHUB_REF_NAME"],
            on_default_branch=env["GITHUB_EVENT_NAME"] == "schedule" or env["GITHUB_REF"] == default_branch,
            pull_request=event.get("pull_request", {}).get("number"),
            server=env["GITHUB_SERVER_URL"],
            api=env["GITHUB_API_URL"],
        )
    except KeyError as unset:
        raise InputError(f"this command is a step of a GitHub workflow, and {unset} is not set.") from None

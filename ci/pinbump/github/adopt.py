"""The lines that another repository needs in order to call pinbump's workflows."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

import yaml

from pinbump.util.errors import InputError

REQUIRED_CHECK = "pinbump / pull-request report"
ADVICE = (
    f"To gate pull requests, make `{REQUIRED_CHECK}` a required check.",
    "Self-hosted runners serve these workflows only if pinbump's repository has the same owner as yours. "
    "A private copy of pinbump must allow yours under Settings > Actions > General > Access.",
)

_NIGHTLY = Template("""\
name: pinbump nightly
on:
  schedule: [{cron: "23 13 * * *"}]
  workflow_dispatch:
permissions: {}
jobs:
  pinbump:
    uses: $workflow
    permissions: {contents: read, actions: read, issues: write}
    with:
      name: nightly
      issue: true
""")
_PULL_REQUEST = Template("""\
name: pinbump pull request
on: [pull_request, merge_group] # with a filter here, a required check would never report on other changes
permissions: {}
concurrency: {group: "pinbump-$${{ github.ref }}", cancel-in-progress: true}
jobs:
  pinbump:
    uses: $workflow
    permissions: {contents: read, actions: read, pull-requests: write}
    with:
      name: pull-request
      base: $${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
      # Only a change to the pin, to matrix.yaml or to one of these is tested.
      watch: "*pyproject.toml *requirements*.txt *.lock .github/workflows/pinbump-*"
      comment: true
""")
_TRIAGE = Template("""\
name: pinbump triage
on: # zizmor: ignore[dangerous-triggers] It reads logs, and runs nothing of the pull request's.
  workflow_run: {workflows: $names, types: [completed]}
permissions: {}
concurrency: {group: "pinbump-triage-$${{ github.event.workflow_run.head_sha }}"}
jobs:
  pinbump:
    if: github.event.workflow_run.event == 'pull_request'
    uses: $workflow
    permissions: {contents: read, actions: read, pull-requests: write}
""")


def pull_request_workflows(project: Path) -> list[str]:
    """The names of the project's own workflows that run on pull requests."""
    names = []
    for file in sorted(project.glob(".github/workflows/*.y*ml")):
        # What cannot be read as a workflow does not run on GitHub either.
        with contextlib.suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            workflow = yaml.load(file.read_bytes(), yaml.BaseLoader)  # which leaves `on` a word
            events = [workflow["on"]] if isinstance(workflow["on"], str) else workflow["on"]
            if "pull_request" in events and not file.name.startswith("pinbump-"):
                names.append(str(workflow.get("name") or f".github/workflows/{file.name}"))
    return names


def caller_workflows(repository: str, python: str = "", existing: Sequence[str] = ()) -> dict[str, str]:
    """Each file's path and text.

    `repository` is where pinbump lives, as OWNER/pinbump@REF. `python` is for a matrix that names none.
    `existing` names the project's workflows whose jobs are to be triaged.
    """
    found = re.fullmatch(r"([\w-]+/[\w.-]+)@([\w./+-]+)", repository, re.ASCII)
    if not found:
        raise InputError(f"`{repository}` does not name pinbump's repository. Write it as OWNER/pinbump@REF.")
    files = {}
    for name, template in (("nightly", _NIGHTLY), ("pull-request", _PULL_REQUEST)):
        text = template.substitute(workflow=f"{found[1]}/.github/workflows/matrix.yml@{found[2]}")
        if python:
            text += f'      python-version: "{python}"\n'
        files[f".github/workflows/pinbump-{name}.yml"] = text
    if existing:
        patterns = [re.sub(r"([*?+!\[\]])", r"\\\1", name) for name in existing]  # GitHub reads them as globs
        workflow = f"{found[1]}/.github/workflows/triage.yml@{found[2]}"
        text = _TRIAGE.substitute(workflow=workflow, names=json.dumps(patterns, ensure_ascii=False))
        files[".github/workflows/pinbump-triage.yml"] = text
    return files

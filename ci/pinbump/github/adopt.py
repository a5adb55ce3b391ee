"""The lines that another repository needs in order to call pinbump's workflows."""

import re

from pinbump.util.errors import InputError

_NIGHTLY = """\
name: pinbump nightly
on:
  schedule: [{cron: "23 13 * * *"}]
  workflow_dispatch:
permissions: {}
jobs:
  pinbump:
    uses: WORKFLOW
    permissions: {contents: read, actions: read, issues: write}
    with: {name: nightly, issue: true}
"""
_PULL_REQUEST = """\
name: pinbump pull request
on:
  pull_request:
    paths: [matrix.yaml, pyproject.toml, "**/requirements*.txt"] # add what `pinbump pins` lists
permissions: {}
concurrency: {group: "pinbump-${{ github.ref }}", cancel-in-progress: true}
jobs:
  pinbump:
    uses: WORKFLOW
    permissions: {contents: read, actions: read, pull-requests: write}
    with: {name: pull-request, base: "origin/${{ github.base_ref }}", comment: true}
"""


def caller_workflows(repository: str) -> dict[str, str]:
    """Each file's path and text. `repository` is where pinbump lives, as OWNER/pinbump@REF."""
    if not (found := re.fullmatch(r"([\w-]+/[\w.-]+)@([\w./+-]+)", repository, re.ASCII)):
        raise InputError(f"`{repository}` does not name pinbump's repository. Write it as OWNER/pinbump@REF.")
    workflow = f"{found[1]}/.github/workflows/matrix.yml@{found[2]}"
    texts = {"nightly": _NIGHTLY, "pull-request": _PULL_REQUEST}
    return {
        f".github/workflows/pinbump-{name}.yml": text.replace("WORKFLOW", workflow)
        for name, text in texts.items()
    }

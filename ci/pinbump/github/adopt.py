"""The lines that another repository needs in order to call pinbump's workflows."""

import re
from string import Template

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
on: pull_request # with a filter here, a required check would never report on the other pull requests
permissions: {}
concurrency: {group: "pinbump-$${{ github.ref }}", cancel-in-progress: true}
jobs:
  pinbump:
    uses: $workflow
    permissions: {contents: read, actions: read, pull-requests: write}
    with:
      name: pull-request
      base: origin/$${{ github.base_ref }}
      # Only a change to the pin, to matrix.yaml or to one of these is tested.
      watch: "*pyproject.toml *requirements*.txt *.lock .github/workflows/pinbump-*"
      quick: true
      comment: true
""")


def caller_workflows(repository: str, python: str = "") -> dict[str, str]:
    """Each file's path and text.

    `repository` is where pinbump lives, as OWNER/pinbump@REF. `python` is for a matrix that names none.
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
    return files

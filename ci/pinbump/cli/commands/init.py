"""pinbump init"""

import json
import re
import sys
from argparse import Namespace
from importlib import metadata
from pathlib import Path

from pinbump.github.adopt import ADVICE, caller_workflows, pull_request_workflows
from pinbump.init.files import StarterFiles
from pinbump.init.starter import matrix_to_write
from pinbump.init.versions import projects_python
from pinbump.util import storage
from pinbump.util.errors import Exit, InputError

_UNKNOWN_REPOSITORY = "OWNER/pinbump@main"


def main(args: Namespace) -> Exit:
    files: dict[str, str] = {}
    advice: list[str] = []
    if not (args.folder / "matrix.yaml").exists():
        starter = matrix_to_write(args.folder, for_github=args.github)
        files["matrix.yaml"], advice = starter.text, list(starter.notes)
    elif not args.github:
        raise InputError(
            f"{args.folder / 'matrix.yaml'} exists, and was left as it is. Edit it, or remove it first."
        )
    if args.github:
        repository = args.repository or _installed_from()
        files |= caller_workflows(
            repository or _UNKNOWN_REPOSITORY,
            "" if files else _unnamed_python(args.folder),
            pull_request_workflows(args.folder),
        )
        advice += ADVICE
        if not repository:
            advice.append(f"Replace {_UNKNOWN_REPOSITORY} in the workflows with pinbump's repository.")
    for name, text in files.items():
        if (path := args.folder / name).exists():
            advice.append(f"{path} exists, and was left as it is.")
        else:
            storage.write_verbatim(path, text)
            print(f"Wrote {path}")
    print(*advice, "Next: pinbump run", sep="\n", file=sys.stderr)
    return Exit.PASS


def _unnamed_python(folder: Path) -> str:
    """The project's Python, if the matrix that it already has leaves that to whoever runs it."""
    files = StarterFiles(folder)
    if re.search(r"(?m)^pythons?\s*:", files.text("matrix.yaml")):
        return ""
    return projects_python(files)


def _installed_from() -> str:
    """OWNER/pinbump@COMMIT, if this copy was installed from GitHub."""
    try:
        origin = json.loads(metadata.distribution("pinbump").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    found = re.search(r"github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?$", origin.get("url", ""))
    return f"{found[1]}@{origin['vcs_info']['commit_id']}" if found and "vcs_info" in origin else ""

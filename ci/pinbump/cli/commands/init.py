"""pinbump init"""

import json
import re
import sys
from argparse import Namespace
from importlib import metadata

from pinbump.github.adopt import caller_workflows
from pinbump.init.starter import starter_matrix
from pinbump.pins import scan
from pinbump.util import storage
from pinbump.util.errors import Exit, InputError

_UNKNOWN_REPOSITORY = "OWNER/pinbump@main"


def main(args: Namespace) -> Exit:
    files: dict[str, str] = {}
    advice: list[str] = []
    if not (args.folder / "matrix.yaml").exists():
        files["matrix.yaml"], advice = starter_matrix(args.folder, scan(args.folder))
    elif not args.github:
        raise InputError(
            f"{args.folder / 'matrix.yaml'} exists, and was left as it is. Edit it, or remove it first."
        )
    if args.github:
        repository = args.repository or _installed_from()
        files |= caller_workflows(repository or _UNKNOWN_REPOSITORY)
        advice += (
            []
            if repository
            else [f"Replace {_UNKNOWN_REPOSITORY} in the workflows with pinbump's repository."]
        )
    for name, text in files.items():
        if (path := args.folder / name).exists():
            advice.append(f"{path} exists, and was left as it is.")
        else:
            storage.write_text(path, text)
            print(f"Wrote {path}")
    print(*advice, "Next: pinbump run", sep="\n", file=sys.stderr)
    return Exit.PASS


def _installed_from() -> str:
    """OWNER/pinbump@COMMIT, if this copy was installed from GitHub."""
    try:
        origin = json.loads(metadata.distribution("pinbump").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    found = re.search(r"github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?$", origin.get("url", ""))
    return f"{found[1]}@{origin['vcs_info']['commit_id']}" if found and "vcs_info" in origin else ""

"""The little that pinbump asks of git. A project outside git works too, except with --base."""

import os
import subprocess
from pathlib import Path

from pinbump.util import storage
from pinbump.util.errors import InputError, PinbumpError
from pinbump.util.text import one_line

# Set inside git hooks, these would aim every command at the user's own repository.
LOCATION_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def run(folder: Path, *arguments: str | Path) -> bytes:
    """Exactly what git prints. If it fails, the error has git's own words."""
    env = {name: value for name, value in os.environ.items() if name not in LOCATION_VARIABLES}
    # A repository's own config can name a monitor program, which git would start.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    except OSError as error:
        raise PinbumpError(f"git cannot be run: {error}") from error
    if done.returncode:
        raise PinbumpError(f"git failed: {one_line(done.stderr.decode(errors='replace'), 1000)}")
    return done.stdout


def ask(folder: Path, *arguments: str | Path) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        return os.fsdecode(run(folder, *arguments)).removesuffix("\n")
    except PinbumpError:
        return None


def root_of(folder: Path) -> Path | None:
    found = ask(folder, "rev-parse", "--show-toplevel")
    return Path(found) if found and ask(folder, "check-ignore", "-q", ".") is None else None


def listed_files(root: Path, *options: str) -> list[str]:
    return list(filter(None, (ask(root, "ls-files", "-z", *options) or "").split("\0")))


def merge_base(folder: Path, ref: str) -> str:
    if not root_of(folder):
        raise InputError(f"--base needs a git repository, and {folder} is not in one.")
    if ref.startswith("-") or not ask(folder, "rev-parse", "--verify", "-q", f"{ref}^{{commit}}"):
        raise InputError(f"--base: git knows no commit `{ref}`. Fetch it first.")
    if not (commit := ask(folder, "merge-base", ref, "HEAD")):
        raise InputError(
            f"--base: `{ref}` shares no history with HEAD. In a shallow clone, run git fetch --unshallow."
        )
    return commit


def share_history(root: Path, target: Path) -> bool:
    """Give `target` a repository of its own that borrows the objects and tags of `root`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return ask(root, "clone", "-q", "--shared", "--no-checkout", root, target) is not None


def check_out(root: Path, commit: str, target: Path) -> None:
    """A copy of the repository at one commit, with the submodules that are present here."""
    storage.remove(target)
    if not share_history(root, target) or ask(target, "checkout", "-q", "--detach", commit) is None:
        raise InputError(f"--base: git cannot check out {commit[:10]} of {root}. Fetch that commit first.")
    for entry in listed_files(target, "--stage"):
        details, path = entry.split("\t", 1)
        if details.startswith("160000") and (root / path / ".git").exists():
            check_out(root / path, details.split()[1], target / path)

"""The user's own commands in a bump: `sync` in its copy, and `after_bump` in their folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from pinbump.bump.proposal import Proposal
from pinbump.jobs.command_job import failure_of
from pinbump.model.settings import Matrix
from pinbump.pipeline.folder import shown_path
from pinbump.report.terminal import inert
from pinbump.util import git, process
from pinbump.util.errors import PinbumpError
from pinbump.util.text import one_line

_TIME_LIMIT = 3600


def say(line: str) -> None:
    print(inert(line), file=sys.stderr)


def run_sync(
    matrix: Matrix, copy: Path, proposal: Proposal, log: process.Log, mounts: dict[str, str]
) -> None:
    # With these set, git would work on the user's repository and not on the copy's.
    env = {name: value for name, value in os.environ.items() if name not in git.LOCATION_VARIABLES}
    commands = []
    for program, *arguments in matrix.sync:
        # The copy has no virtual environments, so .venv/bin/python is the user's own.
        if "/" in program and not (copy / program).exists():
            program = str(matrix.project / program)
        commands.append([program, *arguments])
    failure = _run_each("sync", commands, copy, env | mounts | {"PWD": str(copy)} | _facts(proposal), log)
    if failure:
        raise PinbumpError(f"the `sync` command {failure}. Nothing was written. See {shown_path(log.path)}.")


def run_after_bump(matrix: Matrix, proposal: Proposal, log: process.Log) -> None:
    failure = _run_each("after_bump", matrix.after_bump, matrix.project, os.environ | _facts(proposal), log)
    if failure:
        raise PinbumpError(
            f"the pins were written, but {failure}. "
            f"See {shown_path(log.path)}, then finish `after_bump` by hand or undo the edits."
        )


def _facts(proposal: Proposal) -> dict[str, str]:
    return {
        "PINBUMP_TORCH": proposal.new.torch,
        "PINBUMP_CHANNEL": proposal.new.channel,
        "PINBUMP_OLD_TORCH": proposal.old.torch if proposal.old else "",
        "PINBUMP_COMMIT": proposal.move.commit,
    }


def _run_each(
    key: str, commands: Sequence[Sequence[str]], folder: Path, env: dict[str, str], log: process.Log
) -> str:
    """The first command to fail ends it. Returns what happened to that one."""
    for program, *arguments in commands:
        shown = shlex.join([program, *arguments])
        say(f"{key}: {shown}")
        finished = process.run(
            [_find(program, folder), *arguments], cwd=folder, env=env, log=log, timeout=_TIME_LIMIT
        )
        failure = failure_of(finished, _TIME_LIMIT)
        if failure:
            return f"`{one_line(shown)}` failed ({one_line(failure.message)})"
    return ""


def _find(program: str, folder: Path) -> str:
    """A path starts at the project. Windows finds a .cmd file only through `which`."""
    return shutil.which(str(folder / program) if "/" in program else program) or program

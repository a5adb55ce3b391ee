"""The `after_bump` commands, such as a header sync."""

import os
import shlex
import shutil
from collections.abc import Callable

from pinbump.bump.proposal import Proposal
from pinbump.jobs.command_job import failure_of
from pinbump.model.settings import Matrix
from pinbump.pipeline.scope import shown_path
from pinbump.util import process
from pinbump.util.errors import PinbumpError
from pinbump.util.text import one_line

_TIME_LIMIT = 3600


def run_after_bump(matrix: Matrix, proposal: Proposal, log: process.Log, say: Callable[[str], None]) -> None:
    """In order, in the project's folder and the user's own environment. The first to fail ends it."""
    env = os.environ | {
        "PINBUMP_TORCH": proposal.new.torch,
        "PINBUMP_CHANNEL": proposal.new.channel,
        "PINBUMP_OLD_TORCH": proposal.old.torch if proposal.old else "",
        "PINBUMP_COMMIT": proposal.move.commit,
    }
    for program, *arguments in matrix.after_bump:
        shown = log.redact(shlex.join([program, *arguments]))
        say(f"after_bump: {shown}")
        # A path starts at the project. Windows finds a .cmd file only through `which`.
        found = shutil.which(str(matrix.project / program) if "/" in program else program)
        command = [found or program, *arguments]
        finished = process.run(command, cwd=matrix.project, env=env, log=log, timeout=_TIME_LIMIT)
        if failure := failure_of(finished, _TIME_LIMIT):
            raise PinbumpError(
                f"the pins were written, but `{one_line(shown)}` failed ({one_line(failure.message)}). "
                f"See {shown_path(log.path)}, then finish `after_bump` by hand or undo the edits."
            )

"""Finding the error that made a `setup` step fail, under what make, ninja and pip say about it."""

import re

from pinbump.causes import last_error
from pinbump.environment.failure import SetupFailed, is_the_machines
from pinbump.util.crashes import crash_of
from pinbump.util.process import TAIL_LIMIT, Finished
from pinbump.util.text import one_line

# The first of these is the cause. Later ones often follow from it.
_BUILD_ERROR = re.compile(
    r"(?m)^[ \t│]*(\S[^\n]{0,500}?(?::\d+|\(\d+(?:,\d+)?\)) ?: (?:fatal )?error\b[^\n]*"
    r"|[^\n]{0,500}\b(?:undefined reference to|error LNK\d+)[^\n]*"
    r"|CMake Error[^\n]*(?:\n {2,}\S[^\n]*){0,3})"
)
_CANNOT_START = (126, 127)


def step_failure(command: str, finished: Finished, output: str, timeout: float) -> SetupFailed:
    """Only the project's own fault can be a regression: not the network's, the disk's or the clock's."""
    doing = f"the `setup` step `{command}`"
    if finished.timed_out:
        return SetupFailed(
            f"{doing} timed out after {timeout:g} s. Give it a longer `timeout`", finished.tail
        )
    crash = crash_of(finished.status)
    if crash:
        return SetupFailed(f"{doing} failed: {crash}", finished.tail, in_project=not crash.from_outside)
    compiler = _BUILD_ERROR.search(output)  # templates can push it far from the end
    error = compiler[1] if compiler else last_error(finished.tail) or f"exit status {finished.status}"
    # Further up, a warning of a download that was then tried again says nothing of the end.
    ending = " ".join(finished.tail.splitlines()[-15:])
    in_project = finished.status not in _CANNOT_START and not is_the_machines(f"{error} {ending}")
    text = output[compiler.start() :][:TAIL_LIMIT] if compiler else finished.tail
    return SetupFailed(f"{doing} failed: {one_line(error, 700)}", text, in_project=in_project)

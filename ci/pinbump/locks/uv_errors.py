"""Why uv failed, and whether that is the project's fault or the machine's."""

import re

from pinbump.causes import last_error
from pinbump.model.results import SetupFailed
from pinbump.util.process import Finished
from pinbump.util.text import one_line

_MACHINE = re.compile(
    r"No space left|Disk quota|Read-only file system|Cannot allocate memory|Killed signal|SIGKILL"
    r"|Too many open files|Failed to fetch|Failed to download(?! and build)|Request failed|Hash mismatch"
    r"|error sending request|HTTP status|[Tt]imed out|network timeout|dns error|Could not resolve host"
    r"|Connection (refused|reset|aborted)|Temporary failure in name resolution|Name or service not known"
    r"|Network is unreachable|urlopen error|HTTP Error (403|429|5\d\d)|Git operation failed"
    r"|not found in the package registry|could not be queried|there (is|are) no versions? of"
)
_PROJECT = re.compile(r"Failed to build|Failed to download and build|No solution found|build backend")


def is_the_machines(output: str) -> bool:
    """Whether a tool's output tells of the network, the disk or the memory."""
    return bool(_MACHINE.search(output))


def installer_failure(doing: str, finished: Finished, *, project_step: bool) -> SetupFailed:
    """Only a build or a conflict in the project's own steps is blamed on the project."""
    if finished.timed_out:
        return SetupFailed(f"{doing} ran out of time", finished.tail)
    flat = " ".join(re.sub("[│├╰─▶×]", " ", finished.tail).split())  # noqa: RUF001
    start = re.search(r"(error: |Failed to |No solution found).*", flat)
    said = start[0] if start else flat
    in_project = project_step and bool(_PROJECT.search(said)) and not _MACHINE.search(said)
    build_output = re.search(r"(?s)\[std(?:out|err)\](.*?)(?:\n\s*hint: |\Z)", finished.tail)
    if build_output and (package := re.search(r"Failed to (?:download and )?build `([\w.-]+)", said)):
        said = f"building {package[1]}: {last_error(build_output[1])}"
    elif build_output:
        said = last_error(build_output[1])
    return SetupFailed(f"{doing} failed: {one_line(said, 700)}", finished.tail, in_project=in_project)

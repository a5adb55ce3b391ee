"""Telling failures that a full disk caused from those of the code. They must neither blame nor excuse."""

import math
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.model.outcomes import Failure, Outcome
from pinbump.model.results import Fault, JobResult, State
from pinbump.util.bytecode import forget_all
from pinbump.util.text import megabytes

_SAYS_FULL = re.compile(r"No space left on device|not enough space on the disk|Disk quota exceeded")
# A job has removed its files by the time that anyone looks, so some room is free again.
_FULL, _NEARLY_FULL = 20e6, 5e9


def unless_disk_was_full(job: JobResult, environment: Environment) -> JobResult:
    failed = [test for test in job.tests if test.outcome is Outcome.FAILED]
    saying = {test.key for test in failed if all(map(_says_full, test.failures))}
    said = saying or (job.fault and _says_full(job.fault.failure))
    if not failed and not job.fault:
        return job
    # A checkout may be read-only, and then has no free space at any time.
    folders = (Path(tempfile.gettempdir()), environment.folder, *([environment.workdir] if said else []))
    free, folder = min((_free(folder), folder) for folder in folders)
    if free >= (_NEARLY_FULL if said else _FULL):
        return job
    forget_all()  # some of it may have been cut short
    doubted = {test.key for test in failed} if free < _FULL else saying
    why = f"the disk of {folder} was full ({megabytes(free)} free now), so what failed of that does not count"
    kept = tuple(test for test in job.tests if test.key not in doubted)
    return replace(job, state=State.SETUP_FAILED, tests=kept, fault=Fault.said(why))


def _says_full(failure: Failure) -> bool:
    return bool(_SAYS_FULL.search(failure.message) or _SAYS_FULL.search(failure.text))


def _free(folder: Path) -> float:
    try:
        return shutil.disk_usage(folder).free
    except OSError:
        return math.inf

"""Telling failures that a full disk caused from those of the code. They must neither blame nor excuse."""

import contextlib
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from pinbump.environment.ready import Environment
from pinbump.outcomes import Outcome
from pinbump.results import Fault, JobResult, State
from pinbump.text import megabytes

_SAYS_FULL = re.compile(r"No space left on device|not enough space on the disk|Disk quota exceeded")
# A job has removed its files by the time that anyone looks, so some room is free again.
_FULL, _NEARLY_FULL = 20e6, 5e9


def unless_disk_was_full(job: JobResult, environment: Environment) -> JobResult:
    failures = [failure for test in job.tests if test.outcome is Outcome.FAILED for failure in test.failures]
    failures += [job.fault.failure] if job.fault else []
    if not failures:
        return job
    said = any(_SAYS_FULL.search(text) for failure in failures for text in (failure.message, failure.text))
    # A checkout may be read-only, and then has no free space at any time.
    for folder in (Path(tempfile.gettempdir()), environment.folder, *([environment.workdir] if said else [])):
        with contextlib.suppress(OSError):
            if (free := shutil.disk_usage(folder).free) < (_NEARLY_FULL if said else _FULL):
                why = f"the disk of {folder} was full ({megabytes(free)} free now), so no failure counts"
                kept = tuple(test for test in job.tests if test.outcome is not Outcome.FAILED)
                fault = Fault.said(why, failures[0].text or failures[0].message)
                return replace(job, state=State.SETUP_FAILED, tests=kept, fault=fault)
    return job

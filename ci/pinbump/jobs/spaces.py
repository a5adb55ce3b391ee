"""Folders with spaces in their names, as they appear in failures.

Nothing shows where an unquoted path with a space ends, so its tail, which names the cell, would
become part of the cause. The folders that pinbump knows of are therefore spelt with %20.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pinbump.model.outcomes import Failure
from pinbump.model.results import JobResult


def without_spaces(job: JobResult, folders: Iterable[Path]) -> JobResult:
    spaced = sorted((str(folder) for folder in folders if " " in str(folder)), key=len, reverse=True)
    if not spaced:
        return job

    def mend(failure: Failure) -> Failure:
        for folder in spaced:
            whole = folder.replace(" ", "%20")
            failure = replace(
                failure,
                message=failure.message.replace(folder, whole),
                text=failure.text.replace(folder, whole),
            )
        return failure

    tests = tuple(replace(t, failures=tuple(map(mend, t.failures))) if t.failures else t for t in job.tests)
    return replace(job, tests=tests, fault=job.fault and replace(job.fault, failure=mend(job.fault.failure)))

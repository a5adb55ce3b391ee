"""Paths in failures, which must read the same in every cell."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pinbump.environment.checkout import Checkout
from pinbump.model.outcomes import Failure
from pinbump.model.results import JobResult


def from_the_project(job: JobResult, checkout: Checkout | None) -> JobResult:
    """A path in the cell's copy becomes the path from the project's folder."""
    if not checkout or not checkout.copies:
        return job
    rules = []
    for folder, short in sorted(checkout.short_paths().items(), key=lambda pair: -len(str(pair[0]))):
        forms = (str(folder), repr(str(folder))[1:-1], folder.as_posix())
        pattern = f"(?:{'|'.join(map(re.escape, forms))})"
        if short == os.curdir:
            rules.append((re.compile(rf"{pattern}[/\\]+"), ""))
        rules.append((re.compile(rf"{pattern}(?![\w-]|\.\w)"), short))  # not a longer name beside it

    def shorten(text: str) -> str:
        for long, short in rules:
            text = short.join(long.split(text))
        return text

    return _rewritten(job, shorten)


def without_spaces(job: JobResult, folders: Iterable[Path]) -> JobResult:
    """Nothing shows where an unquoted path with a space ends, so its tail would become part of the cause.

    The folders that pinbump knows of are therefore spelt with %20.
    """
    spaced = sorted((str(folder) for folder in folders if " " in str(folder)), key=len, reverse=True)
    if not spaced:
        return job

    def join(text: str) -> str:
        for folder in spaced:
            text = text.replace(folder, folder.replace(" ", "%20"))
        return text

    return _rewritten(job, join)


def _rewritten(job: JobResult, rewrite: Callable[[str], str]) -> JobResult:
    def mend(failure: Failure) -> Failure:
        return replace(failure, message=rewrite(failure.message), text=rewrite(failure.text))

    tests = tuple(replace(t, failures=tuple(map(mend, t.failures))) if t.failures else t for t in job.tests)
    return replace(job, tests=tests, fault=job.fault and replace(job.fault, failure=mend(job.fault.failure)))

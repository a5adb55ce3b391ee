"""A suite that is a notebook. incell/pinbump_notebook.py executes it."""

import re
from dataclasses import replace

from pinbump.environment.built import Environment
from pinbump.jobs.command_job import failure_of, run_command
from pinbump.jobs.invocation import Listeners
from pinbump.model.outcomes import Failure
from pinbump.model.results import JobResult
from pinbump.model.specs import JobSpec
from pinbump.util import process

_CELL_MARK = re.compile(r"^\[cell (\d+)(?: failed)?\]$", re.M)


def run_notebook(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    return run_command(job, environment, log, listeners, _failure_in_cell)


def _failure_in_cell(finished: process.Finished, timeout: float) -> Failure | None:
    """What the cells before it printed is no part of the cause."""
    marks = list(_CELL_MARK.finditer(finished.tail))
    if not marks:
        return failure_of(finished, timeout)
    failure = failure_of(replace(finished, tail=finished.tail[marks[-1].end() :].lstrip("\n")), timeout)
    if not failure:
        return None
    return replace(failure, message=f"cell {marks[-1][1]}: {failure.message.removeprefix('exit status 1: ')}")

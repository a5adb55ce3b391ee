"""Running a job so that its cell collects every kind of evidence."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.evidence import KINDS
from pinbump.evidence.kind import Collected
from pinbump.jobs.invocation import invocation_of
from pinbump.jobs.spelling import Spelling
from pinbump.model.results import JobResult
from pinbump.model.specs import JobSpec


def run_with_evidence(
    job: JobSpec, environment: Environment, run: Callable[[JobSpec], JobResult]
) -> JobResult:
    """Give `run` the job with each kind's additions, and store each kind's records in its result."""
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:
        folders, extended = {}, job
        for kind in KINDS.values():
            folder = Path(scratch, kind.name)
            folder.mkdir()
            if more := kind.collect(job, folder):
                folders[kind] = folder
                variables, plugins = extended.variables | more.variables, (*extended.plugins, *more.plugins)
                extended = replace(extended, variables=variables, plugins=plugins)
        result = run(extended)
        evidence = {}
        for kind, folder in folders.items():
            start = invocation_of(job, environment, folder)
            clean = Spelling.of(environment, job.cell.project, start).text
            if records := tuple(kind.read(Collected(job, environment, result, folder, clean))):
                evidence[kind.name] = records
    return replace(result, evidence=evidence, printed="")

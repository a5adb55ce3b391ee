"""A check as a job. Each name, header or library that it examines is one result.

A cell knows only its own torch. Triage lists what passed on the baseline and does not on the candidate.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

from pinbump.checks import abi, api
from pinbump.checks.answers import Unanswered, ask
from pinbump.checks.headers import judge_headers
from pinbump.checks.packages import installed_packages
from pinbump.checks.sources import PROJECT, scanner_for
from pinbump.environment.build import cell_folder
from pinbump.environment.built import Environment
from pinbump.jobs.runners import companions_of
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.pins.files import project_files
from pinbump.util import process, storage
from pinbump.util.text import count

_FILES_NAMED = 3


def run_check(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    started = time.monotonic()
    [check] = job.suite.arguments
    result = {"api": _check_api, "abi": _check_abi}[check](job, environment, log)
    log.write(f"# examined {len(result.tests):,}")
    return replace(result, seconds=max(0.01, round(time.monotonic() - started, 2)))


def _check_api(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    name, project = job.suite.name, job.cell.project
    packages = installed_packages(environment.venv)
    family = ["torch", *companions_of(environment)]
    roots = sorted({"torch", "torchgen"}.union(*(packages[each].modules for each in family)))
    own = [file for file in project_files(project, job.suite.ignore) if file.endswith(".py")]
    cache = storage.cache_folder() / "scans" / cell_folder(project, job.cell.cell).parent.name / "api.json"
    with scanner_for(cache, roots) as scanner:
        files = scanner.project(project, own)
        files += scanner.dependencies([each for each in packages.values() if each.name not in family])

    unparsed = {file.path: file.scan.error for file in files if file.scan.error and file.owner == PROJECT}
    notes = _passed_over(name, "cannot parse", unparsed, log)
    if not any(file.scan.uses for file in files):
        return JobResult(name, State.COMPLETED, notes=(*notes, f"{name} found no use of torch to examine"))
    methods = api.tensor_methods(files)
    try:
        answers = ask(api.questions_of(files, methods), environment, project, log)
    except Unanswered as error:
        return JobResult(name, State.CRASHED, fault=Fault(error.failure), notes=notes)
    needy = sorted({answer.error for answer in answers.values() if not answer.sure})
    for reason in needy:
        log.write(f"# not examined: {reason}")
    if needy:
        notes += (
            f"{name} did not look inside {count(len(needy), 'module')} of torch, such as this: {needy[0]}",
        )
    tests = [*api.judge_uses(files, answers), *api.judge_methods(methods, answers)]
    return JobResult(name, State.COMPLETED, tuple(tests), notes=notes)


def _check_abi(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    name, project, ignore = job.suite.name, job.cell.project, job.suite.ignore
    packages = installed_packages(environment.venv)
    libraries = abi.find_libraries(packages, environment.workdir, ignore)
    tests, unread = abi.judge_libraries(libraries, packages["torch"])
    tests += judge_headers(project, project_files(project, ignore), packages["torch"])
    notes = _passed_over(name, "cannot read", unread, log)
    if not tests:
        notes += (f"{name} found no library that links to torch, and no C++ that includes its headers",)
    return JobResult(name, State.COMPLETED, tuple(tests), notes=notes)


def _passed_over(check: str, verb: str, reasons: Mapping[str, str], log: process.Log) -> tuple[str, ...]:
    """One note for all of these files. The log names every one."""
    described = [f"{file} ({reason})" for file, reason in reasons.items()]
    for each in described:
        log.write(f"# {verb} {each}")
    if len(described) > _FILES_NAMED:
        described[_FILES_NAMED:] = [f"and {len(described) - _FILES_NAMED:,} more, which its log names"]
    return (f"{check} {verb} {', '.join(described)}",) if described else ()

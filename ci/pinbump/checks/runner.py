"""A check as a job. Each name, header or library that it examines is one result.

A cell knows only its own torch. Triage lists what passed on the baseline and fails on the candidate.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pinbump.checks import abi
from pinbump.checks.api import Usage
from pinbump.checks.headers import judge_headers
from pinbump.checks.lookups import Unanswered, look_up
from pinbump.checks.packages import Package, installed_packages
from pinbump.checks.sources import PROJECT, SourceFile, scanner_for
from pinbump.environment.built import Environment
from pinbump.jobs.runners import companions_of
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.pins.files import project_files
from pinbump.util import process, storage
from pinbump.util.text import count, matches

_FILES_NAMED = 3


def run_check(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    started = time.monotonic()
    [check] = job.suite.arguments
    result = {"api": _check_api, "abi": _check_abi}[check](job, environment, log)
    tests = [test for test in result.tests if not _is_ignored(test.name, job.suite.ignore)]
    log.write(f"# examined {len(tests):,}")
    return replace(result, tests=tuple(tests), seconds=max(0.01, round(time.monotonic() - started, 2)))


def _is_ignored(label: str, globs: tuple[str, ...]) -> bool:
    name = label.partition("(")[0].partition(" ")[0]  # without a call's arguments
    return any(matches(glob, name) or matches(f"{glob}.*", name) for glob in globs)


def _source_folders(job: JobSpec) -> list[Path]:
    """With --base, a use that the change adds must be tried on the baseline too, or it has no twin."""
    return [job.cell.project, *([job.change] if job.change else [])]


def _check_api(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    name = job.suite.name
    files = _read_sources(job, installed_packages(environment.venv), companions_of(environment))
    unparsed = {file.path: file.scan.error for file in files if file.scan.error and file.owner == PROJECT}
    notes = _passed_over(f"{name} cannot parse", unparsed, log)
    if not any(file.scan.uses for file in files if file.owner == PROJECT):
        notes += (f"{name} found no use of torch in the project's source",)
    usage = Usage(files)
    questions = usage.questions()
    if not questions:
        return JobResult(name, State.COMPLETED, notes=notes)
    try:
        lookups = look_up(questions, environment, _source_folders(job), log)
    except Unanswered as error:
        return JobResult(name, State.CRASHED, fault=Fault(error.failure), notes=notes)

    own_names = {use.name for file in files if file.owner == PROJECT for use in file.scan.uses}
    unreachable = sorted({lookups[each].error for each in own_names if not lookups[each].sure})
    for reason in unreachable:
        log.write(f"# not examined: {reason}")
    if unreachable and environment.cell.role == "baseline":
        modules = count(len(unreachable), "module")
        notes += (f"{name} could not look inside {modules} that the project uses: {_first_few(unreachable)}",)
    return JobResult(name, State.COMPLETED, tuple(usage.judge(lookups)), notes=notes)


def _read_sources(job: JobSpec, packages: Mapping[str, Package], companions: list[str]) -> list[SourceFile]:
    roots = {"torch", "torchgen", *packages["torch"].modules}
    for companion in companions:
        roots.update(packages[companion].main_modules)
    folders = _source_folders(job)
    # By the folder's name, which a merge base's checkout and a bump's copy keep.
    cache = storage.cache_folder() / "scans" / storage.short_hash(folders[-1].resolve().name) / "api.json"
    files = []
    with scanner_for(cache, sorted(roots)) as scanner:
        for folder in folders:
            own = [file for file in project_files(folder, job.suite.ignore) if file.endswith(".py")]
            files += scanner.project(folder, own)
        dependencies = [package for package in packages.values() if package.name != "torch"]
        return files + scanner.dependencies(dependencies, job.suite.ignore)


def _check_abi(job: JobSpec, environment: Environment, log: process.Log) -> JobResult:
    name, ignore = job.suite.name, job.suite.ignore
    packages = installed_packages(environment.venv)
    libraries = abi.find_libraries(packages, environment.workdir)
    tests, unread = abi.judge_libraries(libraries, packages["torch"], ignore)
    sources = {folder: project_files(folder, ignore) for folder in _source_folders(job)}
    tests += judge_headers(sources, packages["torch"])
    notes = _passed_over(f"{name} cannot read", unread, log)
    if not tests:
        notes += (f"{name} found no library that links to torch, and no C++ that includes its headers",)
    return JobResult(name, State.COMPLETED, tuple(tests), notes=notes)


def _passed_over(what: str, reasons: Mapping[str, str], log: process.Log) -> tuple[str, ...]:
    """One note for all of these files. The log names every one."""
    described = [f"{file} ({reason})" for file, reason in reasons.items()]
    for each in described:
        log.write(f"# {what} {each}")
    return (f"{what} {_first_few(described)}",) if described else ()


def _first_few(items: list[str]) -> str:
    shown = "; ".join(items[:_FILES_NAMED])
    if len(items) > _FILES_NAMED:
        return f"{shown}; and {len(items) - _FILES_NAMED:,} more, which its log names"
    return shown

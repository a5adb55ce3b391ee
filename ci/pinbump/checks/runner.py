"""A check as a job. Each name, header or library that it examines is one result.

A cell knows only its own torch. Triage lists what passed on the baseline and fails on the candidate.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pinbump.checks import abi
from pinbump.checks.api import Usage
from pinbump.checks.headers import CPP_SUFFIXES, judge_headers
from pinbump.checks.lookups import Unanswered, look_up
from pinbump.checks.packages import installed_packages, installed_stamps
from pinbump.checks.sources import PROJECT, SourceFile, SourceSet
from pinbump.environment.built import IN_CELL, Environment
from pinbump.jobs.imports_job import companions_of
from pinbump.jobs.invocation import Listeners
from pinbump.model.outcomes import TestResult
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.pins.files import project_files
from pinbump.util import process, storage
from pinbump.util.text import count, matches

_NAMED_IN_A_NOTE = 3


@dataclass(frozen=True)
class _Examined:
    tests: tuple[TestResult, ...] = ()
    notes: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()  # for the log, as a note names only the first few


def run_check(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    try:
        examined = _Check(job, environment, log).recall_or_run()
    except Unanswered as error:
        return JobResult(job.suite.name, State.CRASHED, fault=Fault(error.failure))
    for line in (*examined.passed_over, f"examined {len(examined.tests):,}"):
        log.write(f"# {line}")
    return JobResult(job.suite.name, State.COMPLETED, examined.tests, notes=examined.notes)


class _Check:
    def __init__(self, job: JobSpec, environment: Environment, log: process.Log) -> None:
        self._job, self._environment, self._log = job, environment, log
        self._name, self._ignore = job.suite.name, job.suite.ignore
        self._is_abi = job.suite.arguments == ("abi",)
        suffixes = CPP_SUFFIXES if self._is_abi else (".py",)
        self._files: dict[Path, list[str]] = {}
        # With --base, a use that the change adds must be tried on the baseline too, or it has no twin.
        for folder in filter(None, (job.cell.project, job.change)):
            self._files[folder] = [
                file for file in project_files(folder, self._ignore) if file.endswith(suffixes)
            ]
        self._notes: list[str] = []
        self._passed_over: list[str] = []

    def recall_or_run(self) -> _Examined:
        built = list(abi.built_in(self._environment.workdir)) if self._is_abi else []
        key = self._fingerprint(library.path for library in built)
        cached = storage.Cached(self._environment.compiled / "checks" / f"{self._name}.json", key, _Examined)
        if kept := cached.read():
            self._log.write("# nothing has changed since this check last ran")
            return kept
        tests = self._abi(built) if self._is_abi else self._api()
        wanted = tuple(test for test in tests if not self._is_ignored(test.name))
        return cached.write(_Examined(wanted, tuple(self._notes), tuple(self._passed_over)))

    def _fingerprint(self, built: Iterable[Path]) -> str:
        paths = [
            *map(str, built),
            *map(str, Path(__file__).parent.glob("*.py")),
            *map(str, IN_CELL.glob("*.py")),
        ]
        for folder, files in self._files.items():
            paths += [f"{folder}/{file}" for file in files]
        stamps = []
        for path in paths:
            with contextlib.suppress(OSError):
                status = os.stat(path)  # noqa: PTH116 - pathlib would double the cost
                stamps.append((path, status.st_size, status.st_mtime_ns))
        return fingerprint(
            self._job.without_code(), stamps, installed_stamps(self._environment.venv), sys.version
        )

    def _is_ignored(self, label: str) -> bool:
        name = label.partition("(")[0].partition(" ")[0]  # without a call's arguments
        return any(matches(glob, name) or matches(f"{glob}.*", name) for glob in self._ignore)

    def _api(self) -> list[TestResult]:
        files = self._scan()
        own = [file for file in files if file.owner == PROJECT]
        self._pass_over("cannot parse", {file.path: file.scan.error for file in own if file.scan.error})
        own_names = {use.name for file in own for use in file.scan.uses}
        if not own_names:
            self._notes.append(f"{self._name} found no use of torch in the project's source")
        usage = Usage(files)
        questions = usage.questions()
        if not questions:
            return []
        lookups = look_up(questions, self._environment, list(self._files), self._log)
        # On a candidate these are findings.
        if self._environment.cell.role == "baseline":
            closed = {
                lookups[name].module: lookups[name].raised for name in own_names if lookups[name].module
            }
            self._pass_over("cannot look inside", dict(sorted(closed.items())))
        return usage.judge(lookups)

    def _scan(self) -> list[SourceFile]:
        packages = installed_packages(self._environment.venv)
        roots = {"torch", "torchgen", *packages["torch"].modules}
        for companion in companions_of(self._environment):
            roots.update(packages[companion].main_modules)
        sources = SourceSet(sorted(roots))
        for folder, files in self._files.items():
            sources.add_project(folder, files)
        sources.add_dependencies([each for each in packages.values() if each.name != "torch"], self._ignore)
        # By the folder's name, which a merge base's checkout and a bump's copy keep.
        project = storage.short_hash(self._job.cell.project.resolve().name)
        return list(sources.scan(storage.cache_folder() / "scans" / project / "api.json", self._log))

    def _abi(self, built: list[abi.Library]) -> list[TestResult]:
        packages = installed_packages(self._environment.venv)
        libraries = [*abi.installed_in(packages.values()), *built]
        tests, unread = abi.judge_libraries(libraries, packages["torch"], self._ignore)
        tests += judge_headers(self._files, packages["torch"])
        self._pass_over("cannot read", unread)
        if not tests:
            self._notes.append(
                f"{self._name} found no library that links to torch, and no C++ that includes its headers"
            )
        return tests

    def _pass_over(self, verb: str, reasons: Mapping[str, str]) -> None:
        """One note for all of these. The log names every one."""
        described = [f"{what} ({reason})" for what, reason in reasons.items()]
        self._passed_over += [f"{verb} {each}" for each in described]
        unnamed = len(described) - _NAMED_IN_A_NOTE
        if unnamed > 0:
            described[_NAMED_IN_A_NOTE:] = [f"and {count(unnamed, 'other')} that its log names"]
        if described:
            self._notes.append(f"{self._name} {verb} {', '.join(described)}")

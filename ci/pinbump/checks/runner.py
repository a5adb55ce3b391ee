"""A check as a job. Each name, header or library that it examines is one result.

A cell knows only its own torch. Triage lists what passed on the baseline and fails on the candidate.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pinbump.checks import abi
from pinbump.checks.api import Usage
from pinbump.checks.headers import BUILD_SUFFIXES, CPP_SUFFIXES, judge_headers
from pinbump.checks.lookups import OwnCode, Unanswered, look_up
from pinbump.checks.packages import Package, installed_packages
from pinbump.checks.sources import PROJECT, SOURCE_SUFFIXES, SourceFile, SourceSet, importers_in, scans_of
from pinbump.environment.audit import installed_digest
from pinbump.environment.built import IN_CELL, Environment
from pinbump.jobs.imports_job import companions_of
from pinbump.jobs.invocation import Listeners
from pinbump.model.outcomes import UNREAD, Outcome, TestResult
from pinbump.model.results import NO_LIBRARY, Fault, JobResult, State, own_failure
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
        suffixes = CPP_SUFFIXES + BUILD_SUFFIXES if self._is_abi else SOURCE_SUFFIXES
        self._files: dict[Path, list[str]] = {}
        # With --base, a use that the change adds must be tried on the baseline too, or it has no twin.
        for folder in filter(None, (job.cell.project, job.change)):
            self._files[folder] = [
                file
                for file in project_files(folder, self._ignore, with_reports=True)
                if file.endswith(suffixes)
            ]
        self._installed = installed_digest(environment.venv)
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
            *map(str, Path(__file__).parent.glob("*.*")),
            *map(str, IN_CELL.glob("*.py")),
        ]
        for folder, files in self._files.items():
            paths += [f"{folder}/{file}" for file in files]
        stamps = []
        for path in paths:
            with contextlib.suppress(OSError):
                status = os.stat(path)  # noqa: PTH116 - pathlib would double the cost
                stamps.append((path, status.st_size, status.st_mtime_ns))
        return fingerprint(self._job.without_code(), stamps, self._installed, sys.version)

    def _is_ignored(self, label: str) -> bool:
        name = label.replace("().", ".").partition("(")[0].partition(" ")[0]  # without a call's arguments
        return any(matches(glob, name) or matches(f"{glob}.*", name) for glob in self._ignore)

    def _api(self) -> list[TestResult]:
        packages = installed_packages(self._environment.venv)
        roots = {"torch", "torchgen", *packages["torch"].modules}
        for companion in companions_of(self._environment):
            roots.update(packages[companion].main_modules)
        sources = SourceSet(sorted(roots), self._newer_parser())
        for folder, paths in self._files.items():
            sources.add_project(folder, paths)
        listed = storage.Cached(
            self._environment.compiled / "checks" / "importers.json",
            fingerprint(self._installed, sorted(roots)),
            dict[str, dict[str, str]],
        )
        importers = listed.read() or listed.write(
            {name: importers_in(each, sorted(roots)) for name, each in packages.items() if name != "torch"}
        )
        for name, digests in importers.items():
            sources.add_dependency(packages[name], digests, self._ignore)
        files = list(sources.scan(scans_of(self._job.cell.project, "api"), self._log))
        unread = self._unread([file for file in files if file.owner == PROJECT and file.scan.error])

        own_modules = {module for each in sources.installed_project for module in each.importable} - roots
        usage = Usage(files, roots, _built_on_torch(packages, files) - own_modules)
        own_names = usage.own_names
        if not own_names:
            self._notes.append(f"{self._name} found no use of torch in the project's source")
        questions = usage.questions()
        if not questions:
            return unread
        project = OwnCode(list(self._files), sorted(own_modules))
        lookups = look_up(questions, self._environment, project, self._log)
        is_baseline = self._environment.cell.role == "baseline"
        if is_baseline:  # on a candidate these are findings
            closed = {
                lookups[name].module: lookups[name].raised for name in own_names if lookups[name].module
            }
            self._pass_over("cannot look inside", dict(sorted(closed.items())))
        return unread + usage.judge(lookups, Version(packages["torch"].version), is_baseline=is_baseline)

    def _newer_parser(self) -> list[str]:
        """The command that parses a file with the cell's Python, if that knows syntax which ours does not."""
        numbers = tuple(map(int, re.findall(r"\d+", self._environment.cell.python)[:2]))
        command = [str(self._environment.python), "-I", "-S", str(IN_CELL / "pinbump_api_syntax.py")]
        return command if numbers > sys.version_info[:2] else []

    def _unread(self, files: list[SourceFile]) -> list[TestResult]:
        """A result for each file that may use torch. The others get a note."""
        harmless = {file.path: file.scan.error for file in files if not file.scan.hides_torch}
        self._pass_over("cannot parse", harmless)
        errors = {file.path: file.scan.error for file in files if file.scan.hides_torch}
        return [TestResult(UNREAD, path, Outcome.FAILED, (own_failure(why),)) for path, why in errors.items()]

    def _abi(self, built: list[abi.Library]) -> list[TestResult]:
        packages = installed_packages(self._environment.venv)
        libraries = [*abi.installed_in(packages.values()), *built]
        tests, unread = abi.judge_libraries(libraries, packages["torch"], self._ignore)
        tests += judge_headers(self._files, packages["torch"])
        self._pass_over("cannot read", unread)
        if not tests:
            self._notes.append(f"{self._name} {NO_LIBRARY}")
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


def _built_on_torch(packages: Mapping[str, Package], files: Iterable[SourceFile]) -> set[str]:
    """The top-level modules of the packages that use torch or need such a one, but not torch's own needs."""
    found = {file.owner for file in files if file.scan.uses} - {PROJECT, *packages["torch"].requires}
    needs = {name: package.requires for name, package in packages.items() if name != "torch"}
    while more := {name for name in needs.keys() - found if needs[name] & {"torch", *found}}:
        found |= more
    return {module for name in found for module in packages[name].importable}

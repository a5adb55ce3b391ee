"""The real pipeline on a stand-in for indexes, environments and processes. A test is a Python function."""

import contextlib
import hashlib
import random
import threading
from collections import Counter
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import yaml

from pinbump.environment.built import Environment
from pinbump.incell.pinbump_ids import assign_shards
from pinbump.locks.lock import Lock
from pinbump.locks.locking import held_package
from pinbump.model.outcomes import Failure, FailureKind, Outcome, TestResult
from pinbump.model.results import Installed, JobResult, State
from pinbump.model.specs import Request, Snapshot
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.resume import reopen
from pinbump.pipeline.runs import resume_matrix, run_matrix
from pinbump.pipeline.scope import load_scope
from pinbump.report.progress import Progress
from pinbump.wheels.family import Wheel
from pinbump.wheels.resolve import Plan, Resolved, Unavailable

OLD, NEW = "2.11.0", "2.12.0"
SKIP, ABSENT = object(), object()


@dataclass
class Call:
    """What a fake test sees. It returns None to pass, a message or a Failure to fail, or SKIP or ABSENT."""

    torch: str
    attempt: int  # from 1, on this torch
    random: random.Random
    process: dict  # shared with the tests that ran before it in this process
    files: set  # what has been written in this attempt's copy of the project
    crowded: bool  # another job is running
    subtests: dict = field(default_factory=dict)  # a test sets each label to "passed" or "skipped"
    retried: str = ""  # a test sets the failure that its runner retried

    @property
    def new(self):
        return self.torch != OLD


def crash(message="crashed: SIGSEGV", kind=FailureKind.CRASH):
    return Failure(message, type="pinbump", kind=kind)


class _Inline(Executor):
    def submit(self, work):
        future = Future()
        future.set_result(work())
        return future


class QuietProgress(Progress):
    def __init__(self):
        super().__init__()
        self.lines = []

    def say(self, line):
        self.lines.append(line)


@dataclass
class FakeMachine:
    """`suites` maps each suite to its tests by node id. {address} and {random} in an id differ each time."""

    root: Path
    suites: dict
    seed: int = 0
    core_count: int = 1
    seconds: float = 0.01  # what each test says that it took
    code: Snapshot = field(default_factory=Snapshot)
    on_job: object = None  # called with each JobSpec; what it returns, if anything, is the result
    missing: tuple = ()  # the torch versions that the index lacks
    jobs: list = field(default_factory=list)
    built: list = field(default_factory=list)
    attempts: Counter = field(default_factory=Counter)
    running: set = field(default_factory=set)
    meeting: threading.Barrier | None = None  # first attempts wait here, so that they surely overlap

    def lacking(self, cell):
        return ""

    def check_python(self, spec):
        pass

    def cores(self, cell):
        return self.core_count

    def read_code(self, matrix):
        return self.code

    def resolve(self, matrix, cell_ids):
        plan = Plan()
        for cell in matrix.cells:
            url = f"https://wheels.invalid/torch-{cell.pin.torch}-py3-none-any.whl"
            wheels = Resolved((Wheel("torch", cell.pin.torch, url, channel="release"),))
            plan.cells[cell.id] = Unavailable("it is down") if cell.pin.torch in self.missing else wheels
        return plan

    def claim(self, specs, *, waits=True):
        return contextlib.nullcontext()

    def lock(self, spec, wheels, baseline):
        return Lock(
            (held_package(wheels[0], _digest(wheels[0].version), "https://wheels.invalid", self.root),)
        )

    def build(self, spec, lock):
        version = lock.versions["torch"]
        self.built.append(version)
        installed = Installed(version, _digest(version), packages={"torch": version})
        return Environment(spec.cell, self.root / "cells" / spec.cell.id, self.root, lock, {}, installed)

    def conditions(self, job, environment):
        return ()

    def run(self, job, environment):
        self.jobs.append(job)
        if self.on_job and (result := self.on_job(job)):
            return result
        token = object()
        self.running.add(token)
        try:
            with self._meeting(job):
                return self._run_tests(job, environment.installed.torch)
        finally:
            self.running.remove(token)

    @contextlib.contextmanager
    def _meeting(self, job):
        barrier = self.meeting if not job.is_rerun and len(self.jobs) <= 2 else None
        if barrier:
            barrier.wait(30)
        yield
        if barrier:
            barrier.wait(30)

    def _run_tests(self, job, torch):
        suite, selection = self.suites[job.suite.name], job.selection
        wanted = suite if selection.nodeids is None else _named(suite, selection.nodeids)
        if shard := selection.shard:
            shards = assign_shards(wanted, shard.total, {})
            wanted = [each for each in wanted if shards[each] == shard.index]
        process, files, tests, not_run = {}, set(), [], []
        unless = set(selection.unless)
        for template in wanted:
            if selection.keyword not in template:
                continue
            if template in unless:
                not_run.append(_key(template))
                continue
            self.attempts[torch, template] += 1
            attempt = self.attempts[torch, template]
            chance = random.Random(f"{self.seed} {torch} {template} {attempt}")
            call = Call(torch, attempt, chance, process, files, len(self.running) > 1)
            nodeid = template.replace("{address}", f"0x7f{chance.getrandbits(40):010x}")
            if "{random}" in nodeid:
                nodeid = nodeid.replace("{random}", str(chance.getrandbits(30)))
            ending = suite[template](call)
            if ending is not ABSENT:
                tests.append(_result(nodeid, ending, self.seconds, call))
        seconds = self.seconds * (len(tests) + 1)
        return JobResult(
            job.suite.name, State.COMPLETED, tuple(tests), seconds=seconds, not_run=tuple(not_run)
        )

    def count(self, nodeid):
        """The attempts of a test, on the baseline and on the candidate."""
        return [self.attempts[OLD, nodeid], self.attempts[NEW, nodeid]]

    def write_matrix(self, **keys):
        matrix = {
            "baseline": {"channel": "release", "torch": OLD},
            "candidates": [{"channel": "release", "torch": NEW}],
            "suites": {name: {"pytest": "tests"} for name in self.suites},
            "checks": [],
        }
        (self.root / "tests").mkdir(parents=True, exist_ok=True)
        (self.root / "matrix.yaml").write_text(yaml.safe_dump(matrix | keys, sort_keys=False), "utf-8")

    def request(self, **options):
        if not (self.root / "matrix.yaml").exists():
            self.write_matrix()
        return Request(self.root / "matrix.yaml", **options)

    def context(self, scope, out="out"):
        folder, self.progress = RunFolder.at(self.root / "reports" / out), QuietProgress()
        return Lab(scope, folder, self, self.progress, Ledger(scope.run, folder, self.progress))

    def _scheduling(self):
        """With one core there are no threads, so the order of jobs is the same every time."""
        if self.core_count > 1:
            return contextlib.nullcontext()
        return mock.patch("pinbump.util.process.threads", lambda size: _Inline())

    def resume(self, out="out"):
        scope, checkpoint = reopen(self.request(), RunFolder(self.root / "reports" / out))
        with self._scheduling():
            return resume_matrix(self.context(scope, out), checkpoint).triage

    def triage(self, out="out", **options):
        """Of a whole run, with these fields of Request."""
        request = self.request(**options)
        with self._scheduling():
            return run_matrix(self.context(load_scope(request), out), request=request).triage


def categories(triage):
    return {test.name: test.category.value for test in triage.tests}


def _digest(version):
    return hashlib.sha256(version.encode()).hexdigest()


def _named(suite, nodeids):
    """The tests that these ids name, or whose file or function they name."""
    found = []
    for name in map(_template, nodeids):
        found += (
            [name]
            if name in suite
            else [each for each in suite if each.startswith((f"{name}::", f"{name}["))]
        )
    return list(dict.fromkeys(found))


def _template(nodeid):
    before, found, after = nodeid.partition("0x7f")
    return f"{before}{{address}}{after[10:]}" if found else nodeid


def _key(nodeid):
    file, _, name = nodeid.rpartition("::")
    return (file or "tests", name)


def _result(nodeid, ending, seconds, call):
    subtests = {label: Outcome(outcome) for label, outcome in call.subtests.items()}
    test = TestResult(*_key(nodeid), Outcome.PASSED, seconds=seconds, nodeid=nodeid, subtests=subtests)
    if ending is None:
        return (
            replace(test, outcome=Outcome.FLAKY, failures=(Failure(call.retried),)) if call.retried else test
        )
    if ending is SKIP:
        return replace(test, outcome=Outcome.SKIPPED, skip_reason="needs a GPU", skipped_itself=True)
    failures = ending if isinstance(ending, list) else [ending]
    failures = tuple(each if isinstance(each, Failure) else Failure(each) for each in failures)
    return replace(test, outcome=Outcome.FAILED, failures=failures)

"""A built-in suite, or the user's own pytest suite."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from pinbump.causes import last_error
from pinbump.environment.built import Environment
from pinbump.jobs.invocation import BUILTIN, Listeners, Orders, invocation_of, with_plugin, xdist_workers
from pinbump.jobs.journal import Journal, key_of
from pinbump.jobs.spelling import Spelling
from pinbump.jobs.witness import other_torch_among
from pinbump.model.outcomes import FailureKind, Outcome, TestResult
from pinbump.model.results import Fault, JobResult, State, crash_failure, own_failure
from pinbump.model.specs import JobSpec
from pinbump.util import process
from pinbump.util.crashes import crash_of
from pinbump.util.text import count

INTERRUPTED = "the run was interrupted"
OLDEST_PYTEST = "7.0"
_NO_TESTS = 5
# pytest is stopped once it has been silent this much longer than any test or import may take.
_STALL_GRACE = 30
_SHORTEST_IMPORT_LIMIT = 60
_EXIT_LIMIT = 60  # from pytest's last word to the end of its process
_EAGER_TESTS = "test_eager_"  # those of the aoti suite that compile nothing


class Interrupted(KeyboardInterrupt):
    """Carries what a job had finished when the run was interrupted."""

    def __init__(self, job: JobResult) -> None:
        self.job = job


@dataclass
class _Gathered:
    """What the job's runs of pytest have reported so far. There is another run after each that dies."""

    tests: dict[str, TestResult] = field(default_factory=dict)  # by pytest's own node ids
    broken: list[str] = field(default_factory=list)
    torch_files: set[str] = field(default_factory=set)
    ended: int = 0

    def add(self, journal: Journal) -> None:
        for nodeid, test in journal.results().items():
            self.tests.setdefault(nodeid, test)  # every run meets the collection errors again
        self.broken += journal.broken
        self.torch_files |= journal.torch_files
        self.ended += journal.ended + len(journal.fatal)


def run_pytest(job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners) -> JobResult:
    if too_old := _too_old(environment):
        return JobResult(job.suite.name, State.SETUP_FAILED, fault=Fault.said(too_old))
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:
        return _PytestJob(job, environment, log, listeners, Path(scratch)).run()


def _too_old(environment: Environment) -> str:
    found = environment.installed.packages.get("pytest") if environment.installed else None
    if found and Version(found) < Version(OLDEST_PYTEST):
        return (
            f"the cell has pytest {found}, and pinbump needs {OLDEST_PYTEST} or newer. "
            "Allow that in `install`, or run this pytest as a `command` suite with `junit`"
        )
    return ""


class _PytestJob:
    def __init__(
        self, job: JobSpec, environment: Environment, log: process.Log, listeners: Listeners, scratch: Path
    ) -> None:
        self._job, self._environment, self._log = job, environment, log
        self._listeners, self._scratch = listeners, scratch
        self._start = start = invocation_of(job, environment, scratch)
        self._spelling = Spelling.of(environment, job.cell.project, start)
        self._deadline = time.monotonic() + job.suite.job_timeout
        self._gathered = _Gathered()
        self._runs = 0

    def run(self) -> JobResult:
        gathered = self._gathered
        orders = Orders(self._spelling.in_names, xdist_workers(self._job))
        left_before = None
        while True:
            journal, finished, watch = self._run_once(orders)
            left = journal.unreported()
            if finished.timed_out or self._job.suite.workers == 0:
                break
            if journal.workers_disagree:  # as when an id holds an address. xdist then runs nothing
                orders = replace(orders, workers=1)
            elif journal.broken:
                if set(journal.broken) & set(orders.broken):
                    break
            elif journal.fatal and left and (left_before is None or left < left_before):
                left_before = left  # ids that are random would keep this from ever ending
            else:
                break
            orders = replace(orders, done=list(gathered.tests), broken=list(gathered.broken))
        return self._result(journal, finished, watch)

    def _run_once(self, orders: Orders) -> tuple[Journal, process.Finished, "_Watch"]:
        self._runs += 1
        folder = self._scratch / f"run{self._runs}"
        folder.mkdir()
        start = with_plugin(self._start, self._job, orders, folder)
        suite, gathered = self._job.suite, self._gathered
        journal = Journal(folder, self._spelling, self._tell, f".{self._runs}" if self._runs > 1 else "")
        patience = max(suite.timeout, _SHORTEST_IMPORT_LIMIT) + _STALL_GRACE
        watch = _Watch(journal, patience, gathered.ended, self._listeners.progress)
        try:
            finished = process.run(
                start.command,
                cwd=start.cwd,
                env=start.variables,
                log=self._log,
                timeout=self._deadline - time.monotonic(),
                stalled=watch.stalled,
            )
        except KeyboardInterrupt:
            journal.catch_up()
            gathered.add(journal)
            tests = _distinct(gathered.tests.values())
            raise Interrupted(
                JobResult(suite.name, State.CANCELLED, tests, Fault.said(INTERRUPTED))
            ) from None
        journal.catch_up()
        journal.charge_deaths(
            None if finished.timed_out else finished.status, (self._environment.workdir, BUILTIN)
        )
        if journal.status is None:
            self._log_failures(journal)
        gathered.add(journal)
        return journal, finished, watch

    def _tell(self, test: TestResult) -> None:
        if test.nodeid not in self._gathered.tests:
            self._listeners.failed(test)

    def _log_failures(self, journal: Journal) -> None:
        """pytest prints them at its end, which this one did not reach."""
        for test in journal.results().values():
            for failure in test.failures:
                self._log.write(f"\nFAILED {test.nodeid}: {failure.message}\n{failure.text}")

    def _result(self, journal: Journal, finished: process.Finished, watch: "_Watch") -> JobResult:
        job, gathered = self._job, self._gathered
        if other := other_torch_among(gathered.torch_files, self._environment):
            return JobResult(job.suite.name, State.SETUP_FAILED, fault=Fault.said(other))
        tests = _distinct(gathered.tests.values())
        if finished.timed_out and journal.status is not None:
            tests += (_hang_at_exit(finished),)
            finished = replace(finished, status=journal.status, timed_out=False)
        state, fault = _ending(job, finished, journal, watch.gave_up)
        is_narrowed = job.selection.keyword or journal.in_other_shards
        ran_nothing = not journal.collected and all(test.outcome is Outcome.SKIPPED for test in tests)
        if state is State.COMPLETED and is_narrowed and ran_nothing and not journal.not_run:
            return JobResult(job.suite.name, State.DESELECTED, split=journal.split)
        return JobResult(
            job.suite.name,
            state,
            tests,
            fault,
            proves_nothing="" if journal.not_run else _proves_nothing(job, tests),
            not_run=tuple(key_of(self._spelling.name(nodeid)) for nodeid in journal.not_run),
            split=journal.split,
        )


def _distinct(tests: Iterable[TestResult]) -> tuple[TestResult, ...]:
    """a/b.py::test and a.py::b::test have one classname in JUnit. Such twins also name their file."""
    tests = list(tests)
    keys = Counter(test.key for test in tests)
    for place, test in enumerate(tests):
        if keys[test.key] > 1:
            tests[place] = replace(test, name=f"{test.name} ({test.nodeid.partition('::')[0]})")
    return tuple(tests)


def _hang_at_exit(finished: process.Finished) -> TestResult:
    """As a test of its own, it is judged against the baseline, and costs the others nothing."""
    why = "Python did not exit after the last test. A thread or a child process is still running"
    return TestResult(
        "pytest", "(exit)", Outcome.FAILED, (own_failure(why, finished.tail, FailureKind.TIMEOUT),)
    )


def _proves_nothing(job: JobSpec, tests: tuple[TestResult, ...]) -> str:
    passed = [test for test in tests if test.passed]
    is_aoti = job.suite.kind == "builtin" and job.suite.name == "aoti"
    if is_aoti and passed and all(test.name.startswith(_EAGER_TESTS) for test in passed):
        return "no test that compiles a model passed"
    return ""


def _ending(
    job: JobSpec, finished: process.Finished, journal: Journal, stalled: bool
) -> tuple[State, Fault | None]:
    tail = finished.tail
    if finished.timed_out:
        overran = f"the job passed its limit of {job.suite.job_timeout:g} s"
        return State.TIMED_OUT, Fault.said("pytest hung outside any test" if stalled else overran, tail)
    is_last_tests_death = journal.fatal and journal.status is None and not journal.unreported()
    if is_last_tests_death and job.suite.workers != 0:
        return State.COMPLETED, None
    if finished.status != journal.status and (crash := crash_of(finished.status)):
        when = "" if journal.status is None else " as Python was exiting"
        return State.CRASHED, Fault(crash_failure(crash, tail, when), in_project=not crash.from_outside)
    if journal.crash_at_exit:
        failure = crash_failure(journal.crash_at_exit, tail, " as Python was exiting")
        return State.CRASHED, Fault(failure, in_project=True)
    if journal.status is None and ("while loading conftest" in tail or "Traceback" in tail):
        return State.SETUP_FAILED, Fault.said(last_error(tail), tail, in_project=True)
    expected = (1,) if journal.has_failures() else (0, _NO_TESTS)
    if journal.status is None or finished.status not in expected:
        why = f"pytest ended with exit status {finished.status}: {last_error(tail)}"
        return State.CRASHED, Fault.said(why, tail)
    if unreported := journal.unreported():
        return State.CRASHED, Fault.said(f"pytest stopped with {count(unreported, 'test')} not run", tail)
    return State.COMPLETED, None


class _Watch:
    """Follows the journal, to show progress and to notice a pytest that has gone silent."""

    def __init__(self, journal: Journal, patience: float, earlier: int, say: Callable[[str], None]) -> None:
        self._journal, self._patience, self._earlier, self._say = journal, patience, earlier, say
        self._last_sign = time.monotonic()
        self.gave_up = False

    def stalled(self) -> bool:
        journal = self._journal
        if journal.catch_up():
            self._last_sign = time.monotonic()
            if journal.collected is not None:
                total = len(journal.collected)
                self._say(f"{self._earlier + min(journal.ended, total)}/{self._earlier + total}")
        patience = self._patience if journal.status is None else _EXIT_LIMIT
        self.gave_up = time.monotonic() - self._last_sign > patience
        return self.gave_up

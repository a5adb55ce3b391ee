"""From the files that one run of pytest writes, through incell/pinbump_journal.py, to test results."""

import contextlib
import json
import linecache
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pinbump.jobs.spelling import Spelling
from pinbump.model.outcomes import (
    OBSERVATION_PREFIX,
    Failure,
    FailureKind,
    Observed,
    Outcome,
    TestKey,
    TestResult,
)
from pinbump.model.results import crash_failure, own_failure
from pinbump.util.crashes import Crash, crash_of

_MAIN = "main"  # the worker's name where pytest runs the tests in its first process


def key_of(nodeid: str) -> TestKey:
    """The classname and name that pytest's own JUnit gives a node id."""
    path, bracket, parameters = nodeid.partition("[")
    file, *names = path.split("::")
    *classname, name = [file.removesuffix(".py").replace("/", "."), *names]
    return (".".join(classname), name + bracket + parameters)


@dataclass(slots=True)
class _Reported:
    worker: str
    failures: tuple[Failure, ...] = ()
    retried: tuple[Failure, ...] = ()
    passed: bool = False
    skip_reason: str | None = None
    seconds: float = 0.0
    cold: bool = False
    skipped_itself: bool = False
    subtests: dict[str, Outcome] = field(default_factory=dict)
    observations: dict[str, Observed] = field(default_factory=dict)

    def outcome(self) -> Outcome | None:
        if self.failures:
            return Outcome.FAILED
        if self.passed:
            return Outcome.FLAKY if self.retried else Outcome.PASSED
        return None if self.skip_reason is None else Outcome.SKIPPED


@dataclass(slots=True)
class _Doing:
    nodeid: str
    limit: float
    is_import: bool


class Journal:
    """Reads what one run of pytest reports. Its node ids may hold secrets: store only its results."""

    def __init__(
        self, folder: Path, spelling: Spelling, failed: Callable[[TestResult], None], suffix: str = ""
    ) -> None:
        """`suffix` sets this run's workers apart from those of the job's earlier runs."""
        self._folder, self._spelling, self._failed, self._suffix = folder, spelling, failed, suffix
        self._read: dict[Path, int] = {}
        self._tests: dict[str, _Reported] = {}
        self._doing: dict[str, _Doing] = {}  # by worker
        self._deaths: dict[str, int | None] = {}  # each dead worker's exit status
        self.collected: list[str] | None = None
        self.not_run: list[str] = []
        self.split = ""
        self.in_other_shards = 0
        self.ended = 0  # how many tests
        self.broken: list[str] = []  # files whose import ended a process
        self.fatal: list[str] = []  # tests that did
        self.workers_disagree = False
        self.torch_files: set[str] = set()
        self.status: int | None = None  # the exit status that pytest chose, once it has finished
        self.crash_at_exit: Crash | None = None

    def catch_up(self) -> bool:
        """Read what has been written since the last call, and say whether there was any."""
        before = dict(self._read)
        for path in sorted(self._folder.glob("*.jsonl")):
            worker, read = path.stem, self._read.get(path, 0)
            with path.open("rb") as file:
                file.seek(read)
                # The last line may be being written, or a kill may have cut it.
                lines, newline, _ = file.read().rpartition(b"\n")
            for event, fields in _events(lines):
                self._take(worker, event, fields)
            self._read[path] = read + len(lines) + len(newline)
        return self._read != before

    def _take(self, worker: str, event: str, fields: dict[str, Any]) -> None:
        match event:
            case "report":
                self._take_report(worker, fields)
            case "hidden":
                self._tests.setdefault(fields["nodeid"], _Reported(worker)).retried += (
                    self._failure(fields),
                )
            case "running" | "collecting":
                self._doing[worker] = _Doing(fields["nodeid"], fields["limit"], event == "collecting")
            case "end":
                doing = self._doing.pop(worker, None)
                if doing and not doing.is_import:
                    self.ended += 1
                    self._tell_if_failed(doing.nodeid)
            case "collected":
                self.collected, self.not_run = fields["nodeids"], fields["not_run"]
                self.split, self.in_other_shards = fields["split"], fields["in_other_shards"]
            case "torch":
                self.torch_files.add(fields["file"])
            case "workers_disagree":
                self.workers_disagree = True
            case "died":
                self._deaths[fields["worker"]] = fields["status"]
            case "exited":
                # xdist itself stops a worker that is slow to leave, which is no crash.
                crash = crash_of(fields["status"] or 0)
                if crash and not crash.from_outside:
                    self.crash_at_exit = crash
            case "finished":
                self.status = fields["status"]

    def _take_report(self, worker: str, report: dict[str, Any]) -> None:
        nodeid, outcome, when = report["nodeid"], report["outcome"], report["when"]
        if nodeid not in self._tests:
            self._tests[nodeid] = _Reported(worker)
        elif when == "collect":
            return  # every worker collects every file
        test = self._tests[nodeid]
        test.seconds += report.get("seconds", 0)
        test.cold |= "cold" in report
        for name, value in report.get("observed", ()):
            name = self._spelling.name(name.removeprefix(OBSERVATION_PREFIX))
            test.observations[name] = self._observed(value)
        if outcome == "failed":
            test.failures += (self._failure(report),)
        elif outcome not in ("passed", "skipped"):  # a plugin tries the test again, with all of its subtests
            test.retried += test.failures or (self._failure(report),)
            test.failures, test.subtests = (), {}
        elif "subtest" in report:
            test.subtests[self._spelling.name(report["subtest"])] = Outcome(outcome)
        elif outcome == "skipped":
            test.skip_reason = self._spelling.text(report["text"])
            test.skipped_itself = when != "collect" and not report.get("marked")
        elif when == "call":
            test.passed = True
        if when == "collect":
            self._tell_if_failed(nodeid)

    def _failure(self, report: dict[str, Any]) -> Failure:
        spelling = self._spelling
        message = "collection failure" if report["when"] == "collect" else spelling.text(report["message"])
        return Failure(
            message, spelling.text(report["text"]), subtest=spelling.name(report.get("subtest", ""))
        )

    def _observed(self, value: object) -> Observed:
        if isinstance(value, list):
            return tuple(sorted({self._spelling.text(str(item)) for item in value}))
        if isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value):
            return value
        return self._spelling.text(str(value))

    def _tell_if_failed(self, nodeid: str) -> None:
        test = self._tests.get(nodeid)
        if test and test.failures:
            self._failed(self._result(nodeid, Outcome.FAILED))

    def charge_deaths(self, main_status: int | None, own_code: Sequence[Path]) -> None:
        """Charge each process that died to the test or module it was in. None: pinbump stopped pytest."""
        deaths = dict(self._deaths)
        if main_status is not None and self.status is None:
            deaths[_MAIN] = main_status
        for worker, doing in self._doing.items():
            dump = (self._folder / f"{worker}.dump").read_bytes()[:100_000].decode("utf-8", "replace")
            if worker not in deaths and not dump:
                continue
            charged = self.broken if doing.is_import else self.fatal
            if doing.nodeid in charged:  # another worker met it too
                continue
            charged.append(doing.nodeid)
            test = self._tests.setdefault(doing.nodeid, _Reported(worker))
            test.failures += (self._death(dump, deaths.get(worker), doing.limit, own_code),)
            self._tell_if_failed(doing.nodeid)

    def _death(self, dump: str, status: int | None, limit: float, own_code: Sequence[Path]) -> Failure:
        # Where it died is part of the cause. A hang moves about, so its outermost call is taken.
        calls = [f"\nat: {self._spelling.text(call)}" for call in _statements(dump, own_code)] or [""]
        text = self._spelling.text(dump)
        if re.search(r"(?m)^Timeout \(", dump):
            return own_failure(f"timed out after {limit:g} s{calls[-1]}", text, FailureKind.TIMEOUT)
        if crash := crash_of(status or 0):
            return crash_failure(crash, text, calls[0])
        how = f"crashed: its process ended with exit status {status}"
        return own_failure(how + calls[0], text, FailureKind.CRASH)

    def results(self) -> dict[str, TestResult]:
        """The results by node id, in the order in which each worker ran them."""
        results = {}
        for nodeid, test in self._tests.items():
            if outcome := test.outcome():
                results[nodeid] = self._result(nodeid, outcome)
        return results

    def _result(self, nodeid: str, outcome: Outcome) -> TestResult:
        test, stored_id = self._tests[nodeid], self._spelling.name(nodeid)
        return TestResult(
            *key_of(stored_id),
            outcome=outcome,
            failures=test.failures or tuple(dict.fromkeys(test.retried)),
            seconds=round(test.seconds, 3),
            skip_reason=test.skip_reason or "",
            nodeid=stored_id,
            worker=test.worker + self._suffix,
            cold=test.cold,
            observations=test.observations,
            subtests=test.subtests,
            skipped_itself=test.skipped_itself,
        )

    def has_failures(self) -> bool:
        return any(test.failures for test in self._tests.values())

    def unreported(self) -> int:
        tests = self._tests
        return sum(nodeid not in tests or not tests[nodeid].outcome() for nodeid in self.collected or ())


def _events(lines: bytes) -> list[Any]:
    try:
        return list(json.loads(b"[" + lines.replace(b"\n", b",") + b"]"))  # far quicker than line by line
    except ValueError:
        events = []
        for line in lines.splitlines():
            with contextlib.suppress(ValueError):  # a full disk cut it
                events.append(json.loads(line))
        return events


def _statements(dump: str, folders: Sequence[Path]) -> Iterator[str]:
    """The lines of code in these folders that faulthandler's dump passes through, the innermost first."""
    for escaped, number in re.findall(r'File "(.+)", line (\d+)', dump.rpartition("Current thread 0x")[2]):
        file = Path(re.sub(r"\\(?:x([89a-f]\w)|u(\w{4}))", _character, escaped))
        if any(file.is_relative_to(f) and "site-packages" not in file.relative_to(f).parts for f in folders):
            linecache.checkcache(str(file))
            yield linecache.getline(str(file), int(number)).strip()


def _character(escape: re.Match[str]) -> str:
    try:
        return chr(int(escape[1] or escape[2], 16))
    except ValueError:  # a folder on Windows, such as \users
        return escape[0]

"""From the journal that the pytest plugin leaves to test results."""

import contextlib
import json
import linecache
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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

_XDIST_CRASH = "???"  # the phase in xdist's own report of a dead worker
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def key_of(nodeid: str) -> TestKey:
    """The classname and name that pytest's own JUnit gives a node id."""
    path, bracket, parameters = nodeid.partition("[")
    file, *names = path.split("::")
    *classname, name = [file.removesuffix(".py").replace("/", "."), *names]
    return (".".join(classname), name + bracket + parameters)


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


@dataclass
class _Reported:
    failures: list[Failure] = field(default_factory=list)
    retried: list[Failure] = field(default_factory=list)
    passed: bool = False
    skip_reason: str | None = None
    seconds: float = 0.0
    worker: str = ""
    cold: bool = False
    skipped_subtests: int = 0
    observations: dict[str, Observed] = field(default_factory=dict)

    def outcome(self) -> Outcome | None:
        if self.failures or any(failure.crash for failure in self.retried):
            return Outcome.FAILED
        if self.passed:
            return Outcome.FLAKY if self.retried else Outcome.PASSED
        return None if self.skip_reason is None else Outcome.SKIPPED


class Journal:
    def __init__(self, folder: Path, redact: Callable[[str], str]) -> None:
        self._folder, self._redact = folder, redact
        self._tests: dict[str, _Reported] = {}
        self._exit_statuses: dict[str, int | None] = {}
        self.collected: list[str] = []
        self.deprecations: set[str] = set()
        self.finished = False
        self.crash_at_exit: Crash | None = None
        for event in self._events():
            self._take(event)

    def _clean(self, text: str) -> str:
        return self._redact(_LONE_SURROGATE.sub("?", text))

    def _events(self) -> Iterator[dict[str, Any]]:
        with contextlib.suppress(FileNotFoundError), (self._folder / "journal.jsonl").open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # a kill can cut the last line
                    yield json.loads(line)

    def _take(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "collected":
                self.collected = event["nodeids"]
            case "deprecation":
                self.deprecations.add(self._clean(event["message"]))
            case "died":
                self._exit_statuses[event["worker"]] = event["status"]
            case "exited":
                # xdist itself stops a worker that is slow to leave, which is no crash.
                crash = crash_of(event["status"] or 0)
                if crash and not crash.from_outside:
                    self.crash_at_exit = crash
            case "finished":
                self.finished = True
            case _:
                self._take_report(event)

    def _take_report(self, report: dict[str, Any]) -> None:
        test = self._tests.setdefault(report["nodeid"], _Reported())
        test.seconds += 0 if report["subtest"] else report["seconds"]
        test.worker = report["worker"]
        test.cold |= report["cold"]
        for name, value in report["properties"]:
            test.observations[self._clean(name.removeprefix(OBSERVATION_PREFIX))] = self._observed(value)
        text, died = self._clean(report["text"]), report["when"] == _XDIST_CRASH
        message = "collection failure" if report["event"] == "collect" else self._clean(report["message"])
        kind = FailureKind.CRASH if died else FailureKind.ERROR
        failure = Failure(message, text, kind=kind, subtest=self._clean(report["subtest"]))
        if report["outcome"] in ("failed", "rerun"):
            (test.failures if report["outcome"] == "failed" else test.retried).append(failure)
        elif report["subtest"]:
            test.skipped_subtests += report["outcome"] == "skipped"
        elif report["outcome"] == "skipped":
            test.skip_reason = text
        elif report["when"] == "call":
            test.passed = True

    def _observed(self, value: object) -> Observed:
        if isinstance(value, list):
            return tuple(sorted({self._clean(str(item)) for item in value}))
        if isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value):
            return value
        return self._clean(str(value))

    def charge_deaths(self, main_status: int | None, own_code: Sequence[Path]) -> None:
        """Charge each process that died to the test or module it was in. None: pinbump stopped pytest."""
        for note in sorted(self._folder.glob("*.doing")):
            worker = note.stem
            raw = note.with_suffix(".dump").read_bytes()[:100_000].decode("utf-8", "replace")
            dump = self._clean(raw)
            died = worker in self._exit_statuses or (
                worker == "main" and main_status is not None and not self.finished
            )
            doing = json.loads(["null", *note.read_text("utf-8").split("\n")[:-1]][-1])
            if not doing or not (died or dump):
                continue
            status = main_status if worker == "main" else self._exit_statuses.get(worker)
            nodeid, timeout = doing
            # Where it died is part of the cause. A hang moves about, so its outermost call is taken.
            calls = [f"\nat: {self._clean(call)}" for call in _statements(raw, own_code)] or [""]
            if re.search(r"(?m)^Timeout \(", dump):
                failure = own_failure(f"timed out after {timeout:g} s{calls[-1]}", dump, FailureKind.TIMEOUT)
            elif crash := crash_of(status or 0):
                failure = crash_failure(crash, dump, calls[0])
            else:
                how = f"crashed: its process ended with exit status {status}"
                failure = own_failure(how + calls[0], dump, FailureKind.CRASH)
            test = self._tests.setdefault(nodeid, _Reported(worker=worker))
            kept = [each for each in test.failures if each != failure and (each.type or not each.crash)]
            test.failures = [*kept, failure]

    def results(self) -> tuple[TestResult, ...]:
        return tuple(
            TestResult(
                *key_of(self._clean(nodeid)),
                outcome,
                tuple(dict.fromkeys(test.failures or test.retried)),
                round(test.seconds, 3),
                test.skip_reason or "",
                self._clean(nodeid),
                test.worker,
                test.cold,
                test.observations,
                test.skipped_subtests,
            )
            for nodeid, test in self._tests.items()
            if (outcome := test.outcome())
        )

    def unreported(self) -> int:
        return sum(
            nodeid not in self._tests or not self._tests[nodeid].outcome() for nodeid in self.collected
        )

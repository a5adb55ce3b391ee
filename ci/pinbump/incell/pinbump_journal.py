"""Runs inside a cell, and writes down what pytest does as it happens, so that a crash loses nothing earlier.

Each process appends to a file of its own, which jobs/journal.py reads. What is called during a test
is imported by name, where a mock cannot replace it.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Generator
from faulthandler import cancel_dump_traceback_later, dump_traceback_later
from faulthandler import enable as dump_on_crash
from json import JSONEncoder
from pathlib import Path
from typing import Any

import pytest
from pinbump_selection import Selector

TEXT_LIMIT = 200_000
SHORTEST_IMPORT_LIMIT = 60  # collecting a module may be what first imports torch
_MANY_MODULES = 50
_SKIP_MARKS = ("skip", "skipif", "xfail", "__unittest_skip__")
_BUILD_FAILED = re.compile(r"Error (?:building extension|compiling objects)|returned non-zero exit status")
_COMPILER_ERROR = re.compile(r"(?m)^\S{1,999}[:(]\d{1,9}\)?: (?:fatal )?error\b.*")
_TIMER_SLACK = 0.1  # setting the timer starts a thread, so tests that begin within this time share one


def _now(clock: Callable[[], float] = time.monotonic) -> float:
    return clock()  # kept in an argument, where freezegun cannot replace it


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, (set, frozenset)) else str(value)


_encode = JSONEncoder(default=_plain, skipkeys=True).encode


class _Writer:
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._unwritten = ""
        self._is_forked = False

    def _add(self, event: str, **fields: object) -> None:
        self._unwritten += f"{_encode([event, fields])}\n"

    def _write(self, event: str, **fields: object) -> None:
        self._add(event, **fields)
        if not self._is_forked:
            self._file.write(self._unwritten.encode())
        self._unwritten = ""


class Supervisor(_Writer):
    """In pytest's first process: how it and its xdist workers ended."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "supervisor.jsonl")
        self._first_collection: list[str] | None = None
        self._finished_workers: list[Any] = []
        self._session: pytest.Session | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if self._first_collection is None:
            self._first_collection = list(ids)
        elif self._first_collection != list(ids):
            self._write("workers_disagree")

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is None:
            self._finished_workers.append(node)
        else:
            self._write("died", worker=node.gateway.id, status=_exit_status(node))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        for node in self._finished_workers:
            self._write("exited", status=_exit_status(node))
        if self._session:
            self._write("finished", status=int(self._session.exitstatus))


def _exit_status(node: Any) -> int | None:
    try:
        return int(node.gateway._io.popen.wait(10))
    except Exception:  # xdist has no public way to ask
        return None


class Recorder(_Writer):
    """In each process that runs tests: their results, their time limit, and the torch that they import."""

    def __init__(self, folder: Path, worker: str, timeout: float, selector: Selector) -> None:
        super().__init__(folder / f"{worker}.jsonl")
        self._dump = (folder / f"{worker}.dump").open("w")
        self._timeout, self._selector = timeout, selector
        self._deadline: float | None = None
        self._keeps_timer = False  # from one test to the next
        self._running = ""  # a node id
        self._unreported: list[dict[str, Any]] = []  # failures of that test which no plugin has logged
        self._project_limit: float | None = None  # from pytest-timeout
        self._modules = 0
        self._passes: dict[str, dict[str, Any]] = {}  # by node id, until the test ends
        self._labels: Counter[str] = Counter()
        self._torch: object = None
        if hasattr(os, "register_at_fork"):
            # A child would inherit the timer's lock without its thread, and hang on it.
            os.register_at_fork(
                before=cancel_dump_traceback_later, after_in_parent=self._arm, after_in_child=self._leave
            )

    def _arm(self) -> None:
        # This timer runs outside the interpreter, so it also ends a hang in native code.
        if self._deadline is not None:
            dump_traceback_later(max(self._deadline - _now(), 0.01), exit=True, file=self._dump)

    def _disarm(self) -> None:
        self._deadline = None
        cancel_dump_traceback_later()

    def _leave(self) -> None:
        self._deadline, self._is_forked = None, True

    def _begin(self, event: str, nodeid: str, limit: float) -> None:
        self._write(event, nodeid=self._selector.id_of(nodeid), limit=limit)
        self._modules = len(sys.modules)
        if self._deadline is None or self._deadline < _now() + limit:
            dump_on_crash(self._dump)
            self._deadline = _now() + limit + _TIMER_SLACK
            self._arm()

    def _end(self) -> None:
        for nodeid, fields in self._passes.items():
            self._add("report", nodeid=self._selector.id_of(nodeid), outcome="passed", **fields)
        self._passes.clear()
        self._note_torch()
        self._write("end")

    def _note_torch(self) -> None:
        torch = sys.modules.get("torch")
        if torch is not None and torch is not self._torch:
            self._torch = torch
            file = getattr(torch, "__file__", None)
            self._add("torch", file=file if isinstance(file, str) else "")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, None, None]:
        if isinstance(collector, pytest.Session):
            yield
            return
        file = collector.nodeid.partition("::")[0]
        self._begin("collecting", file, max(self._timeout, SHORTEST_IMPORT_LIMIT))
        yield
        self._disarm()
        self._end()

    # Innermost, since Python has one such timer, and pytest's faulthandler_timeout sets it too.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        self._running = item.nodeid
        self._labels.clear()
        self._begin("running", item.nodeid, self._project_limit or self._timeout)
        yield
        for fields in self._unreported[:1]:  # a plugin tried the test again, and kept that to itself
            self._add("hidden", nodeid=self._selector.id_of(item.nodeid), when="call", **fields)
        self._running, self._unreported = "", []
        if nextitem is None or not self._keeps_timer:
            self._disarm()
        self._end()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        made = yield
        if not made.excinfo and made.get_result().failed:
            self._unreported.append(_outcome_of(made.get_result()))

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        """Stand in for pytest-timeout's thread, which would end the process and leave no sign of why."""
        if settings.method != "thread":
            return None
        self._set_project_limit(min(settings.timeout, self._timeout))
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._project_limit:
            self._set_project_limit(None)

    def _set_project_limit(self, limit: float | None) -> None:
        self._project_limit = limit
        self._disarm()
        if self._running:
            self._begin("running", self._running, limit or self._timeout)

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self) -> None:
        # pytest cancels the timer after a failure, for a debugger's sake. Teardown can still hang.
        self._arm()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._write("report", nodeid=report.nodeid, when="collect", **_outcome_of(report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selector = self._selector
        self._keeps_timer = _may_keep_timer(session.config)
        self._write(
            "collected",
            nodeids=[selector.id_of(item.nodeid) for item in session.items],
            not_run=selector.not_run,
            split=selector.split,
            in_other_shards=selector.in_other_shards,
        )

    # First, since pytest's terminal goes on to rewrite the report of a test with failed subtests.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.outcome not in ("passed", "failed", "skipped"):  # a plugin will try the test again
            self._labels.clear()
        context = getattr(report, "context", None)
        is_subtest = hasattr(context, "kwargs")
        if report.passed and not is_subtest:
            # The common case, kept cheap: one line tells of all the phases that passed.
            fields = self._passes.setdefault(report.nodeid, {"when": report.when, "seconds": 0.0})
            fields["seconds"] += report.duration
            if report.when == "call":
                fields["when"] = "call"
            self._add_details(fields, report)
            return
        fields = _outcome_of(report)
        if not report.passed:
            self._unreported.clear()
        if is_subtest:
            fields["subtest"] = self._label(context)
        else:
            fields["seconds"] = report.duration
        self._add_details(fields, report)
        self._write("report", nodeid=self._selector.id_of(report.nodeid), when=report.when, **fields)

    def _add_details(self, fields: dict[str, Any], report: pytest.TestReport) -> None:
        if len(sys.modules) - self._modules > _MANY_MODULES:
            fields["cold"] = True
        if report.user_properties:
            fields["observed"] = [
                pair for pair in report.user_properties if str(pair[0]).startswith("observe:")
            ]

    def _label(self, context: Any) -> str:
        """A subtest's name as pytest prints it, numbered if an earlier one had the same."""
        # Newer versions of pytest have already turned the values into text.
        spell = str if hasattr(context, "__post_init__") else _repr
        parts = [] if context.msg is None else [f"[{context.msg}]"]
        if context.kwargs:
            values = ", ".join(f"{name}={spell(value)}" for name, value in context.kwargs.items())
            parts.append(f"({values})")
        label = _clip(" ".join(parts)) or "(subtest)"
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label} #{self._labels[label]}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._disarm()
        self._end()  # a plugin may have run the tests in a loop of its own
        if self._torch is None:
            # The tests may have left the import to processes of their own.
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec("torch")
                if spec and spec.origin:
                    self._write("torch", file=spec.origin)


def _may_keep_timer(config: pytest.Config) -> bool:
    if hasattr(config, "workerinput"):
        return False  # it may wait long for its next test
    if config.pluginmanager.has_plugin("faulthandler"):
        return not float(config.getini("faulthandler_timeout") or 0)
    return True


def _outcome_of(report: Any) -> dict[str, Any]:
    if report.passed:
        return {"outcome": "passed"}
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
        is_marked = any(mark in getattr(report, "keywords", ()) for mark in _SKIP_MARKS)
        text = _clip(getattr(report, "wasxfail", "") or reason)
        return {"outcome": "skipped", "text": text, "marked": is_marked}
    text = "" if report.longrepr is None else str(report.longrepr)
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else text
    if _BUILD_FAILED.search(message) and not _COMPILER_ERROR.search(message):
        # A verbose build prints the compiler's words, and leaves them out of its error.
        errors = _COMPILER_ERROR.findall("\n".join(printed for _, printed in report.sections))
        message = "\n".join([message, *sorted(set(errors))])
    return {"outcome": report.outcome, "message": _clip(message), "text": _clip(text)}


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)


def _clip(text: str) -> str:
    half = TEXT_LIMIT // 2
    if len(text) <= TEXT_LIMIT:
        return text
    # The checksum keeps two failures apart that differ only in the part left out.
    gap = text[half:-half]
    mark = f"[{len(gap)} characters left out, checksum {zlib.crc32(gap.encode(errors='replace'))}]"
    return f"{text[:half]}\n{mark}\n{text[-half:]}"

"""A pytest plugin that runs inside a cell.

It appends each event to a journal as it happens, so that a crash or a kill loses nothing earlier,
and it holds every test to a time limit. pinbump reads the journal; this module imports none of it.
"""

import faulthandler
import json
import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

TEXT_LIMIT = 200_000
SHORTEST_IMPORT_LIMIT = 60  # collecting a module may be what first imports torch
_MANY_MODULES = 50
_DEPRECATIONS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--pinbump-folder", help="where the journal goes")
    parser.addoption("--pinbump-timeout", type=float, default=600, help="seconds for one test")
    parser.addoption("--pinbump-select", help="a JSON list of the node ids to run, in order")


def _now(clock: Callable[[], float] = time.monotonic) -> float:
    return clock()  # kept in an argument, where freezegun cannot replace it


def _steady_plugins(config: pytest.Config) -> None:
    """Cells must differ only in torch, and a verdict is about tests, not about coverage."""
    for option in ("randomly_seed", "random_order_seed"):
        if str(getattr(config.option, option, "")).startswith("default"):
            setattr(config.option, option, 1 if option == "randomly_seed" else "1")
    if coverage := config.pluginmanager.get_plugin("_cov"):
        coverage.options.cov_fail_under = 0


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    _steady_plugins(config)
    folder = Path(config.getoption("pinbump_folder"))
    worker = getattr(config, "workerinput", {}).get("workerid")
    if worker or not getattr(config.option, "numprocesses", None):
        config.pluginmanager.register(_Runner(config, folder, worker or "main"))
    if not worker:
        config.pluginmanager.register(_Journal(folder / "journal.jsonl"))


def _clip(text: str) -> str:
    half = TEXT_LIMIT // 2
    if len(text) <= TEXT_LIMIT:
        return text
    # The checksum keeps two failures apart that differ only in the part left out.
    gap = text[half:-half]
    mark = f"[{len(gap)} characters left out, checksum {zlib.crc32(gap.encode(errors='replace'))}]"
    return f"{text[:half]}\n{mark}\n{text[-half:]}"


class _Runner:
    """In the process that runs the tests: the time limit, and a note of what it was doing when it died."""

    def __init__(self, config: pytest.Config, folder: Path, worker: str) -> None:
        self._timeout = config.getoption("pinbump_timeout")
        # Appended to: rewriting a file makes ext4 wait for the disk, twice per test.
        self._doing = (folder / f"{worker}.doing").open("a", buffering=1, encoding="utf-8")
        self._dump = (folder / f"{worker}.dump").open("w")
        selection = config.getoption("pinbump_select")
        self._selected: list[str] | None = json.loads(Path(selection).read_bytes()) if selection else None
        self._modules = 0
        self._deadline: float | None = None
        if hasattr(os, "register_at_fork"):
            # A child would inherit the timer's lock without its thread, and hang on it.
            stop = faulthandler.cancel_dump_traceback_later
            os.register_at_fork(before=stop, after_in_parent=self._arm, after_in_child=self._disarm)

    def _arm(self) -> None:
        # This timer runs outside the interpreter, so it also ends a hang in native code.
        if self._deadline is not None:
            left = max(self._deadline - _now(), 0.01)
            faulthandler.dump_traceback_later(left, exit=True, file=self._dump)

    def _disarm(self) -> None:
        self._deadline = None
        faulthandler.cancel_dump_traceback_later()

    def _watch(self, nodeid: str, limit: float) -> Generator[None, None, None]:
        self._doing.write(json.dumps([nodeid, limit]) + "\n")
        faulthandler.enable(self._dump)
        self._modules, self._deadline = len(sys.modules), _now() + limit
        self._arm()
        yield
        self._disarm()
        self._doing.write("null\n")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, None, None]:
        if isinstance(collector, pytest.Session):
            yield
        else:
            yield from self._watch(collector.nodeid, max(self._timeout, SHORTEST_IMPORT_LIMIT))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._watch(item.nodeid, self._timeout)

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self) -> None:
        # pytest cancels the timer after a failure, for a debugger's sake. Teardown can still hang.
        self._arm()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        report.pinbump_cold = len(sys.modules) - self._modules > _MANY_MODULES
        # xdist can send only plain values, and dies on any other.
        report.user_properties = json.loads(json.dumps(report.user_properties, default=_plain, skipkeys=True))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        yield
        if self._selected is not None:
            order = {nodeid: place for place, nodeid in enumerate(self._selected)}
            items[:] = sorted(
                (item for item in items if item.nodeid in order), key=lambda item: order[item.nodeid]
            )


class _Journal:
    """In the process that hears of every test."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._collected = False
        self._finished_workers: list[Any] = []

    def _write(self, event: str, **fields: object) -> None:
        self._file.write(json.dumps({"event": event, **fields}, default=_plain) + "\n")

    def _report(self, event: str, report: Any) -> None:
        crash = getattr(report.longrepr, "reprcrash", None)
        text = "" if report.longrepr is None else str(report.longrepr)
        if report.skipped:
            text = getattr(report, "wasxfail", "") or (
                report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            )
        self._write(
            event,
            nodeid=report.nodeid,
            when=report.when,
            outcome=report.outcome,
            subtest=str(getattr(report, "context", "")),
            cold=getattr(report, "pinbump_cold", False),
            message=_clip(crash.message if crash else text),
            text=_clip(text),
            seconds=getattr(report, "duration", 0.0),
            worker=getattr(getattr(getattr(report, "node", None), "gateway", None), "id", "main"),
            properties=[
                pair for pair in getattr(report, "user_properties", ()) if str(pair[0]).startswith("observe:")
            ],
        )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._report("collect", report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._report("test", report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = str(warning_message.message)
        if issubclass(warning_message.category, _DEPRECATIONS) or "deprecat" in text.lower():
            self._write("deprecation", message=f"{warning_message.category.__name__}: {text[:2000]}")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not session.config.pluginmanager.has_plugin("dsession"):
            self._write("collected", nodeids=[item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self._collected:
            self._collected = True
            self._write("collected", nodeids=list(ids))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is None:
            self._finished_workers.append(node)
            return
        self._write("died", worker=node.gateway.id, status=_exit_status(node))
        if not self._collected:
            # Its replacement would die in the same place, without end.
            node.config.pluginmanager.get_plugin("dsession")._max_worker_restart = 0

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._write("finished", status=int(exitstatus))

    def pytest_unconfigure(self) -> None:
        for node in self._finished_workers:
            self._write("exited", status=_exit_status(node))


def _exit_status(node: Any) -> int | None:
    try:
        return int(node.gateway._io.popen.wait(10))
    except Exception:  # xdist has no public way to ask
        return None


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, (set, frozenset)) else str(value)

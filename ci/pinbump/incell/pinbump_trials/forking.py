"""Runs the search in one process, with a fork for each trial, so that torch is imported once.

Each fork goes on from the program's first import of torch. Where that is not safe, or does not give the
same failure, nothing is noted, and pinbump starts a fresh process for each trial.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from pinbump_start import after_import, note, quietly

from pinbump_trials import restoring, watching
from pinbump_trials.search import BREAKS, FAILS, PASSES, Trial, smallest_passing, with_needs

_POLL_SECONDS = 0.01
_UNPATCHABLE = "only a fresh process can put it back"


class _Forked(BaseException):
    """Takes a fork out of the search, and back into the program."""


def search_after_import(orders: dict[str, Any]) -> None:
    if sys.platform == "linux":  # macOS's own libraries do not survive a fork
        search = _Forks(orders)
        watching.on_ending(orders["test"], search.report)
        after_import("torch", search.run)


class _Forks:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders, self._changes = orders, orders["changes"]
        self._scratch = Path(orders["folder"]).parent
        self._report: tuple[int, Path] | None = None  # in a fork, its process id and where it reports
        self._trials = 0

    def run(self, torch: Any) -> None:
        (self._scratch / "searching").mkdir()  # only the job's first process searches
        with contextlib.suppress(_Forked):
            self._import_ahead()
            uses_gpu = any(
                quietly(lambda name: vars(torch)[name].is_initialized(), name) for name in ("cuda", "xpu")
            )
            if not uses_gpu and threading.active_count() == 1:
                quietly(self._search)
            os._exit(0)

    def _import_ahead(self) -> None:
        """What the test will import, but for a package that is itself in the middle of importing torch."""
        begun = {
            name
            for name, module in list(sys.modules.items())
            if quietly(lambda each: each.__spec__._initializing, module) and name != "torch"
        }
        for name in self._orders["modules"]:
            if name.partition(".")[0] not in begun:
                quietly(importlib.import_module, name)

    def _search(self) -> None:
        orders = self._orders
        restoring.live_functions()
        failure, _ = self._ending([])
        if not failure or failure != (orders["failure"] or failure):
            return

        unpatchable = set()

        def attempt(chosen: list[int]) -> Trial:
            ending, blamed = self._ending(with_needs(chosen, self._changes))
            note(orders["folder"], ("trial",))
            if ending == _UNPATCHABLE:
                unpatchable.add(blamed)
            return Trial(PASSES if not ending else FAILS if ending == failure else BREAKS, blamed)

        found = smallest_passing(orders["groups"], attempt, [each["module"] for each in self._changes])
        # The forks share their files. What one has left there may be what broke the others.
        if not found.left_out or self._ending([])[0] == failure:
            breakers = [each for each in found.left_out if each not in unpatchable]
            note(orders["folder"], ("found", found.smallest, breakers, found.fittings))

    def _ending(self, chosen: list[int]) -> tuple[str, int | None]:
        """How the test fails with these put back, or no words if it passes."""
        self._trials += 1
        (folder := self._scratch / f"fork{self._trials}").mkdir()
        report = folder / "ending"
        if not (child := os.fork()):
            try:
                self._enter(chosen, report)
            finally:
                raise _Forked
        deadline = time.monotonic() + self._orders["seconds"]
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        if report.exists():
            return tuple(ast.literal_eval(report.read_text("ascii")))
        # A test that has a name reports that it passed.
        return f"status {ended[1]}" if ended[1] or self._orders["test"] else "", None

    def _enter(self, chosen: list[int], report: Path) -> None:
        folder = report.parent
        self._report = os.getpid(), report
        # What an earlier trial compiled must not serve this one.
        os.environ.update(TMPDIR=str(folder), TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"))
        tempfile.tempdir = None
        changes = [self._changes[place] for place in chosen]
        # For the Pythons that the test starts.
        orders = {**self._orders, "task": "trial", "changes": changes, "put_back": list(range(len(changes)))}
        (folder / "orders.json").write_text(json.dumps(orders), "utf-8")
        os.environ["PINBUMP_TRIAL"] = str(folder / "orders.json")
        if refused := restoring.put_back(changes):
            self._end((_UNPATCHABLE, self._changes.index(refused)))

    def report(self, error: BaseException | None) -> None:
        if self._report and self._report[0] == os.getpid():
            self._end(watching.ending_of(error, self._changes) if error else ("", None))

    def _end(self, ending: tuple[str, int | None]) -> None:
        if self._report:
            self._report[1].write_text(ascii(ending), "ascii")
        os._exit(0)

"""Starts the recorder once a process has imported torch.

It is also a pytest plugin, which wakes a resting recorder for each test. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os

from pinbump_start import after_import, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_wakers: list[Callable[[], None]] = []


def start(folder: str) -> None:
    project = os.environ["PINBUMP_CALLS_PROJECT"]

    def record(torch: object) -> None:
        try:
            from pinbump_calls.recorder import Recorder

            recorder = Recorder(folder, project)
            recorder.start()
            _wakers.append(recorder.wake)
        except Exception as error:
            import json

            with open(f"{folder}/{os.getpid()}.jsonl", "a", encoding="utf-8") as file:  # noqa: PTH123
                print(json.dumps({"failed_to_start": repr(error)}), file=file)

    after_import("torch", record)


def pytest_runtest_logstart() -> None:
    for wake in _wakers:
        quietly(wake)

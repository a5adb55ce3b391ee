"""Starts the recorder once a process has imported torch. A .pth file calls `start` for PINBUMP_CALLS."""

from __future__ import annotations

import contextlib
import os
import sys

TYPE_CHECKING = False  # every process pays for what is imported here
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _AfterImport:
    """An import finder that finds nothing itself, and calls a function once a module has been executed."""

    def __init__(self) -> None:
        self.waiting: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path:
            spec = (
                finder is not self and hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            )
            if spec:
                with contextlib.suppress(AttributeError):
                    self._follow(name, spec.loader)
                return spec
        return None

    def _follow(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == name and name in self.waiting:
                vars(loader).pop("exec_module", None)
                with contextlib.suppress(Exception):  # a fault of the recorder is not the project's
                    self.waiting.pop(name)(module)

        loader.exec_module = exec_module


_finder = _AfterImport()


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
    else:
        _finder.waiting[name] = then


def start() -> None:
    folder, project = os.environ["PINBUMP_CALLS"], os.environ["PINBUMP_CALLS_PROJECT"]

    def record(torch: Any) -> None:
        try:
            from pinbump_calls.recorder import Recorder

            Recorder(folder, project).start()
        except Exception as error:
            import json

            with open(f"{folder}/{os.getpid()}.jsonl", "a", encoding="utf-8") as file:  # noqa: PTH123
                print(json.dumps({"failed_to_start": repr(error)}), file=file)

    if _finder not in sys.meta_path:  # `site` reads a virtual environment's .pth files twice
        sys.meta_path.insert(0, _finder)
        after_import("torch", record)

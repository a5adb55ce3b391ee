"""Runs as each Python of a job starts, and turns on what the job's variables ask for.

It and the modules that it starts import nothing that could shadow a module of the project's.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Each variable, and the module whose `start` gets its value.
_STARTED_BY = {
    "PINBUMP_GUARD": "pinbump_guard",
    "PINBUMP_WITNESS": "pinbump_witness",
    "PINBUMP_SEED": "pinbump_seeds",
    "PINBUMP_WARNINGS": "pinbump_warnings",
    "PINBUMP_MEMORY": "pinbump_memory",
    "PINBUMP_CALLS": "pinbump_calls.startup",
    "PINBUMP_TRIAL": "pinbump_trials",
}
# In a notebook's kernel, by the made-up file name of each cell: the notebook, and the row of each line.
CELLS: dict[str, tuple[str, list[int]]] = {}


class _AfterImport:
    """An import finder that finds nothing itself, and calls functions once a module has been executed."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path:
            spec = (
                finder is not self and hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            )
            if spec:
                quietly(self._follow, name, spec.loader)
                return spec
        return None

    def _follow(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == name and name in self.waiting:
                vars(loader).pop("exec_module", None)
                for then in self.waiting.pop(name):
                    quietly(then, module)

        loader.exec_module = exec_module


_finder = _AfterImport()


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, and give None if it raises. A fault of pinbump's is not the project's."""
    try:
        return function(*arguments)
    except Exception:
        return None


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        quietly(then, sys.modules[name])
        return
    _finder.waiting.setdefault(name, []).append(then)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def place_of(file: str, line: int) -> tuple[str, int]:
    """A frame's file and line. For a cell they are those of the notebook's own file."""
    notebook, rows = CELLS.get(file, (file, []))
    return notebook, rows[min(line, len(rows)) - 1] if rows else line


# The defaults keep these functions from tests that replace the file system.
def note(folder: str, record: object, calls: Any = (os.open, os.write, os.close, os.getpid)) -> None:
    """Append a Python literal to this process's file, which `evidence.kind.Collected.notes` reads."""
    open_file, write, close, pid = calls
    file = open_file(f"{folder}/{pid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        write(file, f"{record!a}\n".encode())
    finally:
        close(file)


def _start() -> None:
    for variable, module in _STARTED_BY.items():
        if value := os.environ.get(variable):
            __import__(module)
            quietly(sys.modules[module].start, value)


_start()

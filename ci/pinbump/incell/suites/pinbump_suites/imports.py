"""Imports that happen inside a test, and fail the same way every time."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import TracebackType
from typing import Any

_failures: dict[str, tuple[BaseException, TracebackType | None]] = {}


def load(module: str) -> Any:
    """Import a module by its dotted name."""
    return remembering_failure(module, lambda: importlib.import_module(module))


def remembering_failure(key: str, attempt: Callable[[], Any]) -> Any:
    """Call `attempt`, unless it failed before under this key: then raise that first error again.

    A failed import leaves operators and passes registered, so a second attempt tends to fail with
    "already registered", and one breakage would be reported as two causes.
    """
    if key in _failures:
        first, traceback = _failures[key]
        raise first.with_traceback(traceback)
    try:
        return attempt()
    except (Exception, SystemExit) as error:
        _failures[key] = (error, error.__traceback__)
        raise

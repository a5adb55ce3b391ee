"""Runs inside a cell: the pytest plugin that writes down deprecation warnings."""

import os
import warnings
from json import dumps
from pathlib import Path

import pytest

_CATEGORIES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)


def pytest_configure(config: pytest.Config) -> None:
    # xdist's controller only repeats what its workers saw.
    if hasattr(config, "workerinput") or not getattr(config.option, "numprocesses", None):
        config.pluginmanager.register(_Recorder(Path(os.environ["PINBUMP_DEPRECATIONS"])))


class _Recorder:
    def __init__(self, folder: Path) -> None:
        # It is opened before any test can replace `open` or the file system.
        self._file = (folder / f"{os.getpid()}.jsonl").open("ab", buffering=0)
        self._seen: set[str] = set()

    # First, since pinbump_pytest.py goes on to replace the warning's class with one that xdist can send.
    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        category, text = warning_message.category, str(warning_message.message)
        message = f"{category.__name__}: {text[:2000]}"
        if message not in self._seen and (issubclass(category, _CATEGORIES) or "deprecat" in text.lower()):
            self._seen.add(message)
            self._file.write(f"{dumps(message)}\n".encode())

    def pytest_unconfigure(self) -> None:
        self._file.close()

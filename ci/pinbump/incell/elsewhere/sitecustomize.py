"""Runs pinbump_start.py in a Python that is not the cell's, which has only PYTHONPATH to lead it here."""

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [path for path in sys.path if path != here]
    if sys.version_info >= (3, 8) and "PINBUMP_START" in os.environ and "pinbump_start" not in sys.modules:
        sys.path.append(os.environ["PINBUMP_START"])
        importlib.import_module("pinbump_start")
    # The Python, or the project, may have a module of this name too.
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = this


_start()

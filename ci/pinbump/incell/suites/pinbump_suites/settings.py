"""What the runner tells the suites, through the environment."""

from __future__ import annotations

import os
from pathlib import Path

TIERS = ("default", "full")


def accelerator() -> str:
    return os.environ.get("PINBUMP_ACCELERATOR") or "cpu"


def tier() -> str:
    return os.environ.get("PINBUMP_TIER") or "default"


def has_executorch() -> bool:
    return os.environ.get("PINBUMP_EXECUTORCH") == "1"


def model_files() -> list[Path]:
    return _paths("PINBUMP_MODELS")


def shim_sources() -> list[Path]:
    return _paths("PINBUMP_SHIMS")


def _paths(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]

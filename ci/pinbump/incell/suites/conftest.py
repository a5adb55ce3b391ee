"""Chooses the tests for this cell. It imports no torch, so that xdist's controller starts quickly."""

from __future__ import annotations

import gc
import sys
from pathlib import Path

import pytest
from pinbump_suites import settings
from pinbump_suites.observations import Observe


def pytest_configure() -> None:
    if settings.tier() not in settings.TIERS:
        raise pytest.UsageError(f"PINBUMP_TIER is {settings.tier()!r}; use {' or '.join(settings.TIERS)}")
    # pinbump_suites is imported by now. Left on the path, this folder would answer `import tosa`.
    here = Path(__file__).parent.resolve()
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # Importing torch makes a million objects that stay, and Python would search them again and again.
    gc.set_threshold(100_000, 20, 100)


def pytest_sessionfinish() -> None:
    # pytest and Python collect several more times on their way out. Once is enough.
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted = [item for item in items if not _is_wanted(item)]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if _is_wanted(item)]


def _is_wanted(item: pytest.Item) -> bool:
    if item.get_closest_marker("full") and settings.tier() != "full":
        return False
    return settings.has_executorch() or not item.get_closest_marker("executorch")


@pytest.fixture
def observe(request: pytest.FixtureRequest) -> Observe:
    """Record a named fact, which the report shows if it differs from the baseline's."""
    record_property = request.getfixturevalue("record_property")
    return lambda name, value: record_property(f"observe:{name}", value)

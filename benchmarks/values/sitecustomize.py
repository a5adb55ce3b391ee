"""Stands in for a cell's start hook, so that the benchmark leaves its environments as they are."""

import os

if "PINBUMP_CALLS" in os.environ:
    import pinbump_start  # noqa: F401
if "PLANTED" in os.environ:
    import planted

    planted.plant()

"""Stands in for a cell's start hook, so that the benchmark leaves its environments as they are."""

import os

if "PINBUMP_CALLS" in os.environ:
    import pinbump_start  # noqa: F401
if "PLANTED" in os.environ:
    import planted

    planted.plant()


def pytest_runtest_setup():
    """It is also a pytest plugin, so that a test meets the same values in each step."""
    import random

    import numpy
    import torch

    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)

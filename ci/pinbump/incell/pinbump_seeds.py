"""Seeds `random`, NumPy and torch as a command imports them, so any seed that it sets itself comes later.

Each process has a seed of its own, as it would have its own entropy. It follows from the attempt's seed and
from what tells the process from the others, and so is the same on both sides.
"""

from __future__ import annotations

import os
import sys

from pinbump_start import after_import, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PRIME_UNDER_32_BITS = 4294967291


def _number(*parts: object) -> int:
    return int.from_bytes(ascii(parts).encode(), "big") % _PRIME_UNDER_32_BITS


class _Seeds:
    def __init__(self, seed: int) -> None:
        self.seed, self._forks = seed, 0
        self._entropy: Any = None

    def plant(self) -> None:
        after_import("random", self._seed_random)
        after_import("numpy.random", self._seed_numpy)
        after_import("torch", lambda torch: torch.manual_seed(self.seed))

    def _seed_random(self, random: Any) -> None:
        random.seed(self.seed)
        if hasattr(os, "register_at_fork"):
            # `random` has just registered a hook that gives a forked child fresh entropy. This runs after it.
            os.register_at_fork(before=self._count_fork, after_in_child=self._enter_fork)

    def _count_fork(self) -> None:
        self._forks += 1

    def _enter_fork(self) -> None:
        self.seed, self._forks, self._entropy = _number(self.seed, self._forks), 0, None
        quietly(lambda: sys.modules["random"].seed(self.seed))

    def _seed_numpy(self, numpy_random: Any) -> None:
        numpy_random.seed(self.seed)
        numpy_random.bit_generator.randbits = self._bits  # what `default_rng()` draws its seed from

    def _bits(self, count: int) -> int:
        self._entropy = self._entropy or sys.modules["random"].Random(self.seed)
        return int(self._entropy.getrandbits(count))

    def follow_name(self, spawn: Any) -> None:
        """multiprocessing starts all its children with one command line, and then tells each its name."""
        prepare = spawn.prepare

        def prepare_seeded(data: dict[str, Any]) -> None:
            self.seed, self._entropy = _number(self.seed, data.get("name")), None
            self.plant()
            prepare(data)

        spawn.prepare = prepare_seeded


def _earlier_ones(folder: str, identity: int) -> int:
    """How many processes like this one the attempt has started. Each leaves a file."""
    count = 0
    while True:
        try:
            os.close(os.open(f"{folder}/{identity}-{count}", os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            count += 1
        else:
            return count


def start(seed: str) -> None:
    # A path may lie in a cell's own folders, so it differs between the sides.
    words = [word for word in getattr(sys, "argv", ()) if os.sep not in word]
    seeds = _Seeds(_number(seed, os.environ.get("RANK"), words))
    if "--multiprocessing-fork" in words:
        after_import("multiprocessing.spawn", seeds.follow_name)
    else:
        seeds.seed = _number(seeds.seed, _earlier_ones(os.environ["PINBUMP_SEED_FOLDER"], seeds.seed))
        seeds.plant()

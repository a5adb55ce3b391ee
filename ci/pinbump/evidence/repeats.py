"""Telling a change in a measurement from its noise, by repeated runs on both sides."""

import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from pinbump.model.results import Rerun

T = TypeVar("T", bound=Hashable)
_LEAST_REPEATS, _MOST_REPEATS = 3, 10
_LEAST_WHEN_NOISY = 5
_MOST_MISSES = 6
# In standard errors. The upper one is high because the question is put again after every repeat.
_NEAR, _FAR = 1.5, 5


class Steadiness(Enum):
    NOISE = "noise"
    UNDECIDED = "undecided"
    STEADY = "steady"


@dataclass(frozen=True)
class Readings(Generic[T]):
    """One measurement in the repeats of each side.

    The first runs are left out: they were picked for differing, and met a recorder or a busy machine.
    """

    before: Sequence[T]
    now: Sequence[T]
    misses: int = 0  # repeats that gave none, as when a test needs another to have run before it

    @classmethod
    def of(cls, reruns: Sequence[Rerun], read: Callable[[Rerun], T | None]) -> "Readings[T]":
        sides: dict[bool, list[T]] = {True: [], False: []}
        for rerun in reruns:
            if (value := read(rerun)) is not None:
                sides[rerun.on_baseline].append(value)
        return cls(sides[True], sides[False], len(reruns) - len(sides[True]) - len(sides[False]))

    @property
    def is_hopeless(self) -> bool:
        return self.misses >= _MOST_MISSES

    @property
    def repeats(self) -> int:
        return min(len(self.before), len(self.now))

    def caveat(self, steadiness: Steadiness) -> str:
        """What to add to a finding that the repeats did not decide."""
        if steadiness is not Steadiness.UNDECIDED:
            return ""
        if not self.repeats:
            return " (in one run on each side)"
        return f" (there was time for only {self.repeats + 1} runs on each side)"

    def medians(self: "Readings[float]", *first_runs: float) -> Sequence[float]:
        return [statistics.median(side) for side in (self.before, self.now)] if self.repeats else first_runs


def steadiness_of_growth(
    readings: Readings[float], is_much_more: Callable[[float, float], bool]
) -> Steadiness:
    """For time and memory, which noise only adds to. So one small reading on the candidate ends the doubt."""
    before, now = readings.before, readings.now
    if not readings.repeats:
        return Steadiness.UNDECIDED
    if not is_much_more(min(before), min(now)):
        return Steadiness.NOISE
    if readings.repeats < _LEAST_REPEATS:
        return Steadiness.UNDECIDED
    if is_much_more(statistics.median(before), min(now)) and max(before) < min(now):
        return Steadiness.STEADY
    return Steadiness.NOISE


def steadiness_of_score(readings: Readings[float]) -> Steadiness:
    """Whether the two means lie further apart than the scatter on each side explains: Welch's t."""
    before, now, repeats = readings.before, readings.now, readings.repeats
    if repeats < _LEAST_REPEATS:
        return Steadiness.UNDECIDED
    if are_equal(statistics.mean(before), statistics.mean(now)):
        return Steadiness.NOISE
    error = math.hypot(*(statistics.stdev(side) / math.sqrt(len(side)) for side in (before, now)))
    gap = abs(statistics.fmean(now) - statistics.fmean(before))
    if not error or (gap > _FAR * error and repeats >= _LEAST_WHEN_NOISY):
        return Steadiness.STEADY
    return Steadiness.NOISE if gap < _NEAR * error or repeats >= _MOST_REPEATS else Steadiness.UNDECIDED


def are_equal(one: float, other: float) -> bool:
    """Integers exactly, and floats to the precision of a float32."""
    is_whole = isinstance(one, int) and isinstance(other, int)
    return one == other if is_whole else math.isclose(one, other, rel_tol=2**-22)

"""The search for a smallest set of changes that makes a test pass when it is put back.

Old and new code do not always fit together, so a trial has three outcomes: the test passes, it fails as it
did, or it fails in another way. A change that brings about the third is left out.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any, Callable, NamedTuple, Sequence

PASSES, FAILS, BREAKS = "passes", "fails", "breaks"


class Trial(NamedTuple):
    outcome: str
    blamed: int | None = None  # where it breaks, the change that the error points at


class Found(NamedTuple):
    smallest: tuple[int, ...]  # empty if no set makes the test pass
    left_out: tuple[int, ...] = ()  # then, those that could not be tried, since they break it
    fittings: tuple[int, ...] = ()  # of the smallest set, those that only make the others' old code fit


def smallest_passing(
    groups: Sequence[Sequence[int]], attempt: Callable[[list[int]], Trial], files: Sequence[str] = ()
) -> Found:
    """Each group is tried together with those before it, and the earlier of two changes is preferred.

    The test must fail with nothing put back. No set is attempted twice. `files` holds each change's file.
    """
    search, changes = _Search(attempt), [each for group in groups for each in group]

    def found(passing: list[int]) -> Found:
        smallest = sorted(search.shrunk(passing), key=changes.index)
        return Found(tuple(smallest), (), search.fittings(smallest))

    while True:
        kept: list[int] = []
        for group in groups:
            outcome, kept = search.without_breakers(kept, group)
            if outcome == PASSES:
                return found(kept)
            # Changes that break it apart may fit together, as those of one file do.
            for file in dict.fromkeys(files[each] for each in group if files and each not in kept):
                whole = [each for each in changes if files[each] == file]
                if search.passes(whole):
                    return found(whole)
        # Those that were left out may have broken it only beside the others.
        left_out = [each for group in groups for each in group if each not in kept]
        if not kept:
            return Found((), tuple(left_out))
        groups = [left_out]


def with_needs(chosen: Sequence[int], changes: Sequence[Any]) -> list[int]:
    """These changes, and the removed names that their old code uses."""
    found = list(chosen)
    for place in found:
        found += [each for each in changes[place]["needs"] if each not in found]
    return sorted(found)


class _Search:
    def __init__(self, attempt: Callable[[list[int]], Trial]) -> None:
        self._attempt = attempt
        self._trials: dict[frozenset[int], Trial] = {frozenset(): Trial(FAILS)}

    def _trial(self, changes: Sequence[int]) -> Trial:
        key = frozenset(changes)
        if key not in self._trials:
            self._trials[key] = self._attempt(list(changes))
        return self._trials[key]

    def passes(self, changes: Sequence[int]) -> bool:
        return self._trial(changes).outcome == PASSES

    def fittings(self, smallest: Sequence[int]) -> tuple[int, ...]:
        """Without one of these, the error is of old code. Without a cause, it is the test's own."""
        without = {each: self._trial([other for other in smallest if other != each]) for each in smallest}
        if all(trial.outcome != FAILS for trial in without.values()):
            return ()
        broken = {each: trial for each, trial in without.items() if trial.outcome == BREAKS}
        return tuple(each for each, trial in broken.items() if trial.blamed is not None)

    def passing_part(self, changes: Sequence[int]) -> list[int]:
        """These, less any that an error blames, if the test then passes."""
        kept = list(changes)
        while (trial := self._trial(kept)).outcome == BREAKS and trial.blamed in kept:
            kept.remove(trial.blamed)
        return kept if trial.outcome == PASSES else []

    def without_breakers(self, tried: list[int], more: Sequence[int]) -> tuple[str, list[int]]:
        kept, sound = [*tried, *more], len(tried)  # the first `sound` do not break it
        while (trial := self._trial(kept)).outcome == BREAKS:
            if trial.blamed in kept:
                place = kept.index(trial.blamed)
                sound = sound if place >= sound else 0
            else:
                place = _shortest(sound, len(kept), lambda n: self._trial(kept[:n]).outcome != FAILS) - 1
                if self._trial(kept[: place + 1]).outcome == PASSES:
                    return PASSES, kept[: place + 1]
                sound = place
            del kept[place]
        return trial.outcome, kept

    def shrunk(self, passing: list[int]) -> list[int]:
        """Bisect for the last change that is needed, and again among those before it."""
        needed: list[int] = []
        rest = passing
        while not self.passing_part(needed):
            length = _shortest(0, len(rest), lambda n: bool(self.passing_part(rest[:n] + needed)))  # noqa: B023
            needed, rest = [rest[length - 1], *needed], rest[: length - 1]
        needed = self.passing_part(needed)
        # Two changes that fit only each other are needed until both go at once.
        for gone in (*combinations(needed, 1), *combinations(needed, 2)):
            if smaller := self.passing_part([each for each in needed if each not in gone]):
                return self.shrunk(smaller)
        return needed


def _shortest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Given that it holds for `high` and not for `low`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high

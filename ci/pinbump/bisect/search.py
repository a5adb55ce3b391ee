"""Which wheel to try next, and where the breaks are. Wheels are places in a row, oldest first."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Set

# A message that differs on every wheel would otherwise have all of them tried.
MOST_BREAKS = 5

# What each tried wheel showed: its symptoms, which are none if it is good, or None if it was skipped.
Seen = Mapping[int, Set[Hashable] | None]


def neighbours(seen: Seen) -> list[tuple[int, int, Set[Hashable], Set[Hashable]]]:
    """Each judged wheel's place and the next one's, then the symptoms of both."""
    judged = {place: symptoms for place, symptoms in sorted(seen.items()) if symptoms is not None}
    return [(low, high, judged[low], judged[high]) for low, high in itertools.pairwise(judged)]


def breaks(seen: Seen) -> list[tuple[int, int]]:
    """Each pair of neighbours of which the later shows something new."""
    return [(low, high) for low, high, before, after in neighbours(seen) if after - before]


def next_place(seen: Seen) -> int | None:
    """The wheel that narrows the earliest open break, or None once the search is over.

    `seen` holds both ends. A step that fails for another cause splits its break in two, which is
    how a failure that a later one masks is found.
    """
    return next_between(seen, breaks(seen)[:MOST_BREAKS])


def next_between(seen: Seen, pairs: Iterable[tuple[int, int]]) -> int | None:
    """An untried wheel between the first of these pairs that has one."""
    for low, high in pairs:
        tried = sorted(place for place in seen if low <= place <= high)
        # Broken wheels come in runs, so leave a skipped one for the middle of the widest gap.
        start, end = max(itertools.pairwise(tried), key=lambda gap: gap[1] - gap[0])
        if end - start > 1:
            return (start + end) // 2
    return None

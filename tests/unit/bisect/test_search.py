"""The search alone, on rows of made-up wheels."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.bisect.search import MOST_BREAKS, breaks, next_place

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
GOOD = frozenset()


def search(row):
    seen = {0: row[0], len(row) - 1: row[-1]}
    while (place := next_place(seen)) is not None:
        assert place not in seen
        seen[place] = row[place]
    return seen


@st.composite
def histories(draw):
    """A row in which each cause masks the one before it or adds to it, with some wheels skipped."""
    size = draw(st.integers(2, 90))
    starts = sorted(draw(st.sets(st.integers(1, size - 1), min_size=1, max_size=MOST_BREAKS)))
    row = [GOOD]
    for place in range(1, size):
        kept = GOOD if place in starts and draw(st.booleans()) else row[-1]
        row.append(kept | {place} if place in starts else kept)
    skipped = draw(st.sets(st.integers(0, size - 1))) - {0, size - 1}
    return [None if place in skipped else symptoms for place, symptoms in enumerate(row)]


@seeded
@given(histories())
def test_it_finds_what_trying_every_wheel_would(row):
    seen = search(row)
    assert breaks(seen) == breaks(dict(enumerate(row)))
    assert all(seen[place] is None for low, high in breaks(seen) for place in range(low + 1, high))


@seeded
@given(st.lists(st.none() | st.frozensets(st.integers(0, 2)), max_size=40))
def test_a_break_is_real_however_the_wheels_come_and_go(between):
    row = [GOOD, *between, frozenset({0})]
    found = breaks(search(row))
    assert found
    assert set(found[:MOST_BREAKS]) <= set(breaks(dict(enumerate(row))))


def test_one_break_takes_a_logarithm_of_steps():
    for size in (2, 3, 17, 60, 65):
        for first_bad in range(1, size):
            seen = search([GOOD] * first_bad + [{"cause"}] * (size - first_bad))
            assert breaks(seen) == [(first_bad - 1, first_bad)]
            assert len(seen) <= 2 + math.ceil(math.log2(size - 1))


def test_a_run_of_broken_wheels_is_not_walked_through():
    seen = search([GOOD] * 20 + [None] * 20 + [GOOD] * 10 + [{"cause"}] * 10)
    assert breaks(seen) == [(49, 50)]
    assert len(seen) <= 10


def test_a_cause_that_differs_on_every_wheel_does_not_have_them_all_tried():
    assert len(search([GOOD, *({place} for place in range(1, 60))])) <= 15

"""The search for a smallest set, on made-up torches whose true cause is known."""

import random

import pytest

from pinbump.incell.pinbump_trials.search import BREAKS, FAILS, PASSES, Trial, smallest_passing


def search(seed, size, needed, breakers=0, pairs=0):
    """`breakers` cannot run in the new torch, and each of `pairs` only runs with its partner."""
    chance = random.Random(seed)
    drawn = chance.sample(range(size), needed + breakers + 2 * pairs)
    cause, broken, paired = set(drawn[:needed]), set(drawn[needed:][:breakers]), drawn[needed + breakers :]
    partners = dict(zip(paired[::2] + paired[1::2], paired[1::2] + paired[::2], strict=True))
    blames, attempts = seed % 2, []

    def attempt(chosen):
        attempts.append(frozenset(chosen))
        if faulty := [each for each in chosen if each in broken or partners.get(each, each) not in chosen]:
            return Trial(BREAKS, faulty[0] if blames else None)
        return Trial(PASSES if cause and cause <= set(chosen) else FAILS)

    first, second = sorted(chance.choices(range(size), k=2))
    found = smallest_passing([range(first), range(first, second), range(second, size)], attempt)
    assert len(set(attempts)) == len(attempts)
    return found, cause, broken, len(attempts)


@pytest.mark.parametrize("needed", [1, 2, 3])
def test_the_true_cause_is_found_among_changes_that_break_the_test(needed):
    for seed in range(300):
        found, cause, _, _ = search(seed, 20 + seed % 50, needed, breakers=seed % 5, pairs=seed % 3)
        assert set(found.smallest) == cause, seed


def test_with_no_cause_nothing_is_named_and_what_could_not_be_tried_is_listed():
    for seed in range(100):
        found, _, broken, _ = search(seed, 40, 0, breakers=seed % 5)
        assert (found.smallest, set(found.left_out)) == ((), broken), seed


def test_one_cause_among_a_thousand_takes_few_trials():
    assert max(search(seed, 1000, 1)[3] for seed in range(20)) <= 15


def test_a_cause_that_runs_only_with_a_partner_is_found_with_it():
    def attempt(chosen):
        count = (3 in chosen) + (11 in chosen)
        return Trial((FAILS, BREAKS, PASSES)[count])

    assert smallest_passing([range(5), range(5, 20)], attempt).smallest == (3, 11)

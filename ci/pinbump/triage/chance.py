"""What the counts of a failure say, and whether more attempts could change that."""

from math import comb

from pinbump.model.triage import Category
from pinbump.triage.attempts import FailureCounts, Tally

# Strict, because the counts are looked at again after every attempt. 7 of 20 against 0 of 20 is beyond it.
BEYOND_CHANCE = 0.005
PLAINLY_CHANCE = 0.2
LEAST_TO_EXCUSE = 20  # attempts a side. A failure of one run in three recurs in them 999 times in 1,000
LEAST_TO_BLAME = 4  # the first attempt, a rerun, and two more
LEAST_FOR_OUTAGE = 6


def chance_of(candidate: Tally, baseline: Tally) -> float:
    """How often chance alone gives the candidate so many of the failures: Fisher's one-sided exact test."""
    failures = candidate.failed + baseline.failed
    ways = 0
    for on_candidate in range(candidate.failed, min(failures, candidate.total) + 1):
        ways += comb(candidate.total, on_candidate) * comb(baseline.total, failures - on_candidate)
    return ways / comb(candidate.total + baseline.total, failures)


def category_of(counts: FailureCounts, allowed: int | None = None) -> Category:
    """The category that the counts support. `allowed` is the matrix's limit on attempts."""
    enough = min(allowed or LEAST_TO_EXCUSE, LEAST_TO_EXCUSE)
    candidate, baseline = counts.candidate, counts.baseline
    blamed = Category.NEW if baseline.total else Category.UNCLASSIFIED
    is_outage = counts.began_later and baseline.total >= min(enough, LEAST_FOR_OUTAGE)
    if candidate.always and (baseline.always or is_outage):
        return Category.BROKEN_TRUNK
    if (candidate.always and not baseline.failed) or chance_of(candidate, baseline) < BEYOND_CHANCE:
        return blamed
    if counts.is_crash:
        return Category.BROKEN_TRUNK if baseline.failed else blamed
    if candidate.always:
        return Category.BROKEN_TRUNK if candidate.total >= LEAST_TO_EXCUSE else Category.UNCLASSIFIED
    if counts.on_candidate.in_context.always:
        return blamed  # it has yet to pass after the tests that run before it
    if candidate.total >= enough and (baseline.failed or candidate.failed == 1):
        return Category.FLAKY
    return Category.UNCLASSIFIED


def looks_steady(counts: FailureCounts) -> bool:
    """Whether it fails every time on the candidate, and never on the baseline."""
    return counts.candidate.always and not counts.baseline.failed


def is_decided(counts: FailureCounts) -> bool:
    candidate, baseline = counts.candidate, counts.baseline
    if counts.needs_repeats:
        return False
    if candidate.always and baseline.always:
        return True
    if looks_steady(counts) or (counts.is_crash and not baseline.failed):
        return candidate.total >= LEAST_TO_BLAME
    if candidate.always and counts.began_later:
        return baseline.total >= LEAST_FOR_OUTAGE
    chance = chance_of(candidate, baseline)
    if chance < BEYOND_CHANCE or (not baseline.total and candidate.failed > 1):
        return True
    if candidate.total < LEAST_TO_EXCUSE:
        return False
    return chance > PLAINLY_CHANCE if baseline.failed else candidate.failed == 1

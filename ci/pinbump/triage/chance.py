"""What the counts of a failure say, and whether more attempts could change that."""

from math import comb

from pinbump.model.outcomes import FailureKind
from pinbump.model.triage import Category
from pinbump.triage.attempts import Evidence, Tally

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


def category_of(evidence: Evidence, *, crowded: bool = False, allowed: int | None = None) -> Category:
    """The category that the counts support.

    `crowded`: the first attempt ran beside another cell's tests. `allowed`: the matrix's limit on attempts.
    """
    enough = min(allowed or LEAST_TO_EXCUSE, LEAST_TO_EXCUSE)
    candidate, baseline = evidence.candidate, evidence.baseline
    blamed = Category.NEW if baseline.total else Category.UNCLASSIFIED
    is_outage = evidence.began_later and baseline.total >= min(enough, LEAST_FOR_OUTAGE)
    if candidate.always and (baseline.always or is_outage):
        return Category.BROKEN_TRUNK
    if (candidate.always and not baseline.failed) or chance_of(candidate, baseline) < BEYOND_CHANCE:
        return blamed
    if _is_crash(evidence, crowded):
        return Category.BROKEN_TRUNK if baseline.failed else blamed
    if candidate.always:
        return Category.BROKEN_TRUNK if candidate.total >= LEAST_TO_EXCUSE else Category.UNCLASSIFIED
    if evidence.on_candidate.in_context.always:
        return blamed  # it has yet to pass after the tests that run before it
    if candidate.total >= enough and (baseline.failed or candidate.failed == 1):
        return Category.FLAKY
    return Category.UNCLASSIFIED


def looks_steady(evidence: Evidence) -> bool:
    """Whether it fails every time on the candidate, and never on the baseline."""
    return evidence.candidate.always and not evidence.baseline.failed


def is_decided(evidence: Evidence, *, crowded: bool = False) -> bool:
    candidate, baseline = evidence.candidate, evidence.baseline
    if evidence.needs_repeats:
        return False
    if candidate.always and baseline.always:
        return True
    if looks_steady(evidence) or (_is_crash(evidence, crowded) and not baseline.failed):
        return candidate.total >= LEAST_TO_BLAME
    if candidate.always and evidence.began_later:
        return baseline.total >= LEAST_FOR_OUTAGE
    chance = chance_of(candidate, baseline)
    if chance < BEYOND_CHANCE or (not baseline.total and candidate.failed > 1):
        return True
    if candidate.total < LEAST_TO_EXCUSE:
        return False
    return chance > PLAINLY_CHANCE if baseline.failed else candidate.failed == 1


def _is_crash(evidence: Evidence, crowded: bool) -> bool:
    """Whether the process crashed. One kill beside another cell's tests only means that memory ran short."""
    kinds = {failure.kind for failure in evidence.failures}
    starved = crowded and evidence.candidate.failed == 1
    return FailureKind.CRASH in kinds or (FailureKind.KILLED in kinds and not starved)

"""Deciding by experiment: a job's failures run again on both sides, until the counts tell."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from pinbump.model.outcomes import FailureKind, TestKey
from pinbump.model.results import Pair
from pinbump.model.settings import RerunBudget
from pinbump.model.triage import Category, Verdict
from pinbump.pipeline.sampling import PairSample
from pinbump.triage.attempts import FailureCounts
from pinbump.triage.chance import LEAST_TO_EXCUSE, is_decided, looks_steady
from pinbump.triage.classify import classify
from pinbump.triage.edits import failing_as_before
from pinbump.triage.findings import Finding

MOST_RERUNS = 1000  # tests of one job, over all causes
_OVERHEAD_SECONDS = 0.005  # of a test, beyond its own time
_SHARE_FOR_CONTEXT = 0.5  # of the time budget

CauseKeys = tuple[str, ...]


@dataclass
class RerunRounds:
    """The reruns of one job's failures, which are added to `sample`."""

    sample: PairSample
    on_decided: Callable[[Finding], None] = lambda finding: None
    _rounds: Counter[TestKey] = field(default_factory=Counter)

    @property
    def pair(self) -> Pair:
        return self.sample.pair

    @property
    def budget(self) -> RerunBudget:
        return self.sample.lab.scope.matrix.rerun_budget

    def run(self) -> None:
        causes = self._doubtful_by_cause()
        chosen = {cause: self._first_of(findings) for cause, findings in causes.items()}
        rerun_already = {test.key for rerun in self.pair.candidate.reruns for test in rerun.tests}
        suspects = [key for keys in chosen.values() for key in keys][:MOST_RERUNS]
        self._repeat([key for key in suspects if key not in rerun_already], in_context=False)
        self.sample.restart_clock()
        while chosen:
            now = self._findings_of({key for keys in chosen.values() for key in keys})
            alone: list[TestKey] = []
            in_context: list[TestKey] = []
            has_time = self.sample.has_time
            for cause, keys in list(chosen.items()):
                findings = [now[key] for key in keys if key in now]
                if len(keys) < len(causes[cause]) and not all(map(_is_steady, findings)):
                    # These few do not speak for the rest.
                    chosen[cause] = [finding.test.key for finding in causes[cause]][:MOST_RERUNS]
                    alone += [key for key in chosen[cause] if key not in keys and has_time]
                    causes[cause] = causes[cause][:MOST_RERUNS]
                undecided = self._undecided(findings, has_time)
                for finding in undecided:
                    (in_context if self._needs_context(finding) else alone).append(finding.test.key)
                if not undecided and chosen[cause] is keys:
                    del chosen[cause]
                    for finding in findings:
                        self.on_decided(finding)
            self._repeat(alone, in_context=False)
            self._repeat(in_context, in_context=True)

    def _doubtful_by_cause(self) -> dict[CauseKeys, list[Finding]]:
        by_cause: dict[CauseKeys, list[Finding]] = {}
        findings = classify(self.pair)
        as_before = failing_as_before(self.pair, findings)
        for finding in findings:
            if not finding.counts or finding.test.key in as_before:
                continue
            figures_differ = any(counts.needs_repeats for counts in finding.counts)
            if finding.effect is Verdict.PASS and not figures_differ and _is_settled(finding):
                continue
            cause = tuple(cause.key for cause in finding.causes)
            if finding.category is Category.BROKEN_TRUNK:
                cause = (*cause, *finding.test.key)  # another test's figures say nothing of this one's
            by_cause.setdefault(cause, []).append(finding)
        return by_cause

    def _first_of(self, findings: list[Finding]) -> list[TestKey]:
        # Each rerun of a hang costs the whole time limit.
        hangs = any(failure.kind is FailureKind.TIMEOUT for failure in findings[0].failures)
        return [
            finding.test.key for finding in findings[: 1 if hangs else self.sample.lab.scope.matrix.reruns]
        ]

    def _undecided(self, findings: Sequence[Finding], has_time: bool) -> list[Finding]:
        undecided = []
        has_steady_test = False
        for finding in findings:
            attempts = finding.counts[0].on_candidate
            rounds = self._rounds[finding.test.key]
            # One test of a cause is enough to show that the cause is steady.
            cause_is_confirmed = has_steady_test and _is_steady(finding) and attempts.together.total > 1
            has_steady_test |= _is_steady(finding)
            if cause_is_confirmed or _is_settled(finding) or rounds >= attempts.together.total:
                continue  # the last means that a rerun gave no result for it
            # Whatever the budget, a test that passed alone is tried once in context.
            is_owed = attempts.in_context.total == 1 and self._needs_context(finding)
            if is_owed or (has_time and attempts.together.total < self.budget.attempts):
                undecided.append(finding)
        return undecided

    def _needs_context(self, finding: Finding) -> bool:
        """Whether its next attempt follows the tests that ran before it."""
        if not finding.test.nodeid or any(counts.order_matters for counts in finding.counts):
            return True
        if _is_steady(finding) or any(counts.needs_repeats for counts in finding.counts):
            return False
        attempts = finding.counts[0].on_candidate
        if attempts.in_context.total == 1:
            # Two attempts on its own show whether its text merely varies.
            return attempts.alone.total > 1 or not _always_fails(finding.counts) or _passed_before(finding)
        # A failure may need both its context and luck, so repeats keep the context if time allows.
        tests = self.sample.context(self.sample.candidate, {finding.test.key})
        seconds = sum(test.seconds + _OVERHEAD_SECONDS for test in tests)
        return seconds * 2 * LEAST_TO_EXCUSE <= self.budget.time * _SHARE_FOR_CONTEXT

    def _repeat(self, keys: Sequence[TestKey], *, in_context: bool) -> None:
        if keys:
            self._rounds.update(keys)
            self.sample.repeat(keys, in_context=in_context)

    def _findings_of(self, keys: Collection[TestKey]) -> dict[TestKey, Finding]:
        """Only these are classified again, since a job may have thousands of other failures."""
        sides = {}
        for side, job in (("candidate", self.pair.candidate), ("baseline", self.pair.baseline)):
            tests = tuple(test for test in job.tests if test.key in keys or not test.classname)
            sides[side] = replace(job, tests=tests)
        pair = replace(self.pair, candidate=sides["candidate"], baseline=sides["baseline"])
        return {finding.test.key: finding for finding in classify(pair) if finding.counts}


def _is_settled(finding: Finding) -> bool:
    return all(map(is_decided, finding.counts))


def _is_steady(finding: Finding) -> bool:
    """Each of its failures is in every attempt of the candidate's, and in all or none of the baseline's."""
    return all(
        looks_steady(each) or (each.candidate.always and each.baseline.always) for each in finding.counts
    )


def _always_fails(found: Sequence[FailureCounts]) -> bool:
    return sum(each.on_candidate.together.failed for each in found) >= found[0].on_candidate.together.total


def _passed_before(finding: Finding) -> bool:
    return not finding.baseline_failures

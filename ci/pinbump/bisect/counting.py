"""Judging wheels by a test that fails only sometimes, with the rule that triage has for such a test."""

from collections.abc import Collection
from dataclasses import dataclass

from pinbump.bisect.question import Question
from pinbump.bisect.repeats import WheelSample
from pinbump.bisect.symptoms import Case, Judgement, Symptom
from pinbump.bisect.trials import Trials
from pinbump.model.triage import Category
from pinbump.triage import chance
from pinbump.triage.attempts import Counts, Evidence, Tally


@dataclass
class Counting:
    """A wheel is bad if the test fails more often than on the good end, and good if less than on the bad."""

    good: WheelSample
    bad: WheelSample
    case: Case = ("", None)

    def __str__(self) -> str:
        bad, good = self.bad.tally(self.case), self.good.tally(self.case)
        return f"it failed {bad} attempts on the bad end, and {good} on the good end"

    @classmethod
    def of_ends(
        cls, trials: Trials, question: Question, bad: WheelSample, cases: Collection[Case]
    ) -> "Counting":
        """Repeat on both ends until the counts decide, and follow the test that sets them furthest apart."""
        total, good = chance.LEAST_TO_EXCUSE, None
        while True:
            with trials.visit(question.bad) as bad.visit:
                bad.fill(total)
            with trials.visit(question.good) as visit:
                good = good or WheelSample(visit, bad.selection, bad.read)
                good.visit = visit
                good.fill(total)
            counting = cls(good, bad)
            counting.case = min(sorted(cases, key=str), key=counting._chance_between_ends)
            if chance.is_decided(counting._evidence(bad)) or bad.is_spent:
                return counting
            total *= 2

    def is_blamed(self, sample: WheelSample) -> bool:
        evidence = self._evidence(sample)
        return chance.is_decided(evidence) and chance.category_of(evidence) is Category.NEW

    def decide(self, sample: WheelSample) -> Judgement:
        sample.fill(1)
        if sample.judgements[0].skipped:
            return sample.judgements[0]
        sample.until(lambda: self.is_blamed(sample) or self._is_cleared(sample))
        if self.is_blamed(sample):
            return Judgement(frozenset([self.commonest_symptom(sample)]))
        if self._is_cleared(sample):
            return Judgement()
        return Judgement(skipped=f"it failed {sample.tally(self.case)} attempts, which decides nothing")

    def commonest_symptom(self, sample: WheelSample) -> Symptom:
        shown = sorted(
            (each for each in sample.symptoms if each.case == self.case), key=lambda each: each.cause
        )
        return max(shown, key=shown.count)

    def _is_cleared(self, sample: WheelSample) -> bool:
        tally = sample.tally(self.case)
        is_enough = tally.total >= chance.LEAST_TO_EXCUSE or sample.is_spent
        return is_enough and chance.chance_of(self.bad.tally(self.case), tally) < chance.BEYOND_CHANCE

    def _chance_between_ends(self, case: Case) -> float:
        return chance.chance_of(self.bad.tally(case), self.good.tally(case))

    def _evidence(self, sample: WheelSample) -> Evidence:
        before = Counts(self.good.tally(self.case), Tally())
        return Evidence((), Counts(sample.tally(self.case), Tally()), before, before)

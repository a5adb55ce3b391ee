"""Judging wheels by a test that fails only sometimes, with the rule that triage has for such a test."""

from collections.abc import Collection
from dataclasses import dataclass

from pinbump.bisect.question import Question
from pinbump.bisect.repeats import Sample
from pinbump.bisect.symptoms import Case, Judgement, Symptom
from pinbump.bisect.trials import Trials, Visit
from pinbump.model.triage import Category
from pinbump.triage import chance
from pinbump.triage.attempts import Counts, Evidence, Tally


@dataclass
class Counting:
    """A wheel is bad if the test fails more often than on the good end, and good if less than on the bad."""

    good: Sample
    bad: Sample
    case: Case = ("", None)

    def __str__(self) -> str:
        bad, good = self.bad.tally(self.case), self.good.tally(self.case)
        return f"it failed {bad} attempts on the bad end, and {good} on the good end"

    def sample_ends(self, trials: Trials, question: Question, cases: Collection[Case]) -> None:
        """Repeat on both ends until the counts decide, and follow the test that sets them furthest apart."""
        total = chance.LEAST_TO_EXCUSE
        while True:
            for wheel, sample in ((question.bad, self.bad), (question.good, self.good)):
                with trials.visit(wheel) as visit:
                    sample.fill(visit, total)
            self.case = min(sorted(cases, key=str), key=self._chance_between_ends)
            if chance.is_decided(self._evidence(self.bad)) or self.bad.is_spent:
                return
            total *= 2

    def is_blamed(self, sample: Sample) -> bool:
        evidence = self._evidence(sample)
        return chance.is_decided(evidence) and chance.category_of(evidence) is Category.NEW

    def decide(self, visit: Visit, sample: Sample) -> Judgement:
        """`sample` holds the wheel's first attempt."""
        if sample.attempts[0].skipped:
            return sample.attempts[0]
        while not self.is_blamed(sample):
            if self._is_cleared(sample):
                return Judgement()
            if sample.is_spent:
                return Judgement(
                    skipped=f"it failed {sample.tally(self.case)} attempts, which decides nothing"
                )
            sample.add(visit)
        return Judgement(frozenset([self.commonest_symptom(sample)]))

    def commonest_symptom(self, sample: Sample) -> Symptom:
        shown = sorted(
            (each for each in sample.symptoms if each.case == self.case), key=lambda each: each.cause
        )
        return max(shown, key=shown.count)

    def _is_cleared(self, sample: Sample) -> bool:
        tally = sample.tally(self.case)
        is_enough = tally.total >= chance.LEAST_TO_EXCUSE or sample.is_spent
        return is_enough and chance.chance_of(self.bad.tally(self.case), tally) < chance.BEYOND_CHANCE

    def _chance_between_ends(self, case: Case) -> float:
        return chance.chance_of(self.bad.tally(case), self.good.tally(case))

    def _evidence(self, sample: Sample) -> Evidence:
        return Evidence(
            (), Counts(sample.tally(self.case), Tally()), Counts(self.good.tally(self.case), Tally())
        )

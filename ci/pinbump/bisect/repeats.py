"""Running failing tests again on one wheel, and judging the wheel by one that fails only sometimes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from pinbump.bisect.question import Question
from pinbump.bisect.symptoms import Case, Judgement, Selections, Symptom, narrowed, passed_cases
from pinbump.bisect.trials import Trials, Visit
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Category
from pinbump.pipeline.sampling import Sample
from pinbump.triage import chance
from pinbump.triage.attempts import FailureCounts, SideCounts, Tally

Reading = Callable[[CellResult], Judgement]


class WheelSample(Sample):
    """The attempts at one selection on one wheel, each with what `read` makes of it."""

    def __init__(self, visit: Visit, selection: Selections, read: Reading) -> None:
        super().__init__(self._run, visit.lab.scope.matrix.rerun_budget, visit.jobs(selection))
        self.visit, self.read = visit, read
        self.judgements: list[Judgement] = []
        self.passes: Counter[Case] = Counter()

    def _run(self, jobs: Sequence[JobSpec]) -> list[JobResult]:
        results, result = self.visit.run(jobs), self.visit.result
        self.judgements.append(self.read(result))
        self.passes.update(passed_cases(result))
        self.passes.update((job.suite, None) for job in results if job.state is State.COMPLETED)
        return results

    @property
    def selection(self) -> Selections:
        return {job.suite.name: job.selection for job in self.jobs}

    def keep_to(self, suites: Collection[str]) -> None:
        self.jobs = [job for job in self.jobs if job.suite.name in suites]

    @property
    def rules_out_luck(self) -> bool:
        """Whether the attempts are enough to trust their passes."""
        return len(self.attempts) >= chance.LEAST_TO_EXCUSE

    @property
    def symptoms(self) -> list[Symptom]:
        return [symptom for judgement in self.judgements for symptom in judgement.symptoms]

    def tally(self, case: Case) -> Tally:
        """An attempt in which the test did not run counts neither way. Its id may be random, say."""
        failed = sum(case in judgement.cases for judgement in self.judgements)
        return Tally(failed, failed + self.passes[case])


@dataclass(frozen=True)
class Confirmation:
    sample: WheelSample  # of the smallest selection in which the failures recur
    steady: frozenset[Symptom]
    unsteady: frozenset[Symptom]
    varying: frozenset[Case]  # whose message differs from one attempt to the next
    needs_whole_suites: bool = False


def confirm(first: WheelSample, symptoms: frozenset[Symptom], order: CellResult) -> Confirmation:
    """`first` has just shown these symptoms. `order` is a result that holds their tests."""
    # A check gives the same answer every time, and a build costs too much to repeat.
    repeatable = {symptom for symptom in symptoms if not symptom.in_check and not symptom.in_build}
    total = chance.LEAST_TO_BLAME if first.visit.repeats and repeatable else 1
    in_context = WheelSample(first.visit, first.selection, first.read)
    in_context.keep_to({symptom.suite for symptom in repeatable})
    in_context.attempts += first.attempts
    in_context.judgements += first.judgements
    in_context.passes += first.passes
    alone = WheelSample(first.visit, narrowed(in_context.selection, repeatable, order), first.read)
    is_narrower = alone.selection != in_context.selection
    sample = in_context
    if is_narrower:
        sample = _where_they_recur({symptom.case for symptom in repeatable}, alone, in_context, total)
    else:
        in_context.fill(total)
    unsteady = {each for each in repeatable if in_context.passes[each.case] or sample.passes[each.case]}
    absent = {each for each in repeatable if not sample.tally(each.case).total}
    varying = varying_in([first.judgements[-1], *sample.judgements])
    needs_whole_suites = sample is in_context and is_narrower and unsteady != repeatable
    return Confirmation(
        sample, symptoms - unsteady - absent, frozenset(unsteady), varying, needs_whole_suites
    )


def _where_they_recur(
    cases: set[Case], alone: WheelSample, in_context: WheelSample, total: int
) -> WheelSample:
    """Alone is quicker, but a test that fails only after others would then pass on every wheel."""
    alone.fill(max(1, total - 1))
    unseen = {case for case in cases if alone.passes[case] and not alone.tally(case).failed}
    if alone.symptoms and not unseen:
        return alone
    in_context.fill(total)
    if any(in_context.tally(case).failed >= min(2, total) for case in unseen):
        return in_context
    alone.until(lambda: not unseen or alone.symptoms or alone.rules_out_luck)
    return alone if alone.symptoms else in_context


def varying_in(attempts: Iterable[Judgement]) -> frozenset[Case]:
    first: dict[Case, set[str]] = {}
    varying = set()
    for attempt in attempts:
        for case, causes in causes_by_case(attempt.symptoms).items():
            if first.setdefault(case, causes) != causes:
                varying.add(case)
    return frozenset(varying)


def causes_by_case(symptoms: Iterable[Symptom]) -> dict[Case, set[str]]:
    causes: dict[Case, set[str]] = {}
    for symptom in symptoms:
        causes.setdefault(symptom.case, set()).add(symptom.cause)
    return causes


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
            if chance.is_decided(counting._counts(bad)) or bad.is_spent:
                return counting
            total *= 2

    def is_blamed(self, sample: WheelSample) -> bool:
        counts = self._counts(sample)
        return chance.is_decided(counts) and chance.category_of(counts) is Category.NEW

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

    def _counts(self, sample: WheelSample) -> FailureCounts:
        before = SideCounts(self.good.tally(self.case), Tally())
        return FailureCounts((), SideCounts(sample.tally(self.case), Tally()), before, before)

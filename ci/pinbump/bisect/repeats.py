"""Running failing tests again on one wheel, to learn which fail every time and which only sometimes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pinbump.bisect.symptoms import Case, Judgement, Selections, Symptom, narrowed, passed_cases
from pinbump.bisect.trials import Visit
from pinbump.model.results import CellResult, State
from pinbump.model.settings import RerunBudget
from pinbump.triage import chance
from pinbump.triage.attempts import Tally

Reading = Callable[[CellResult], Judgement]


@dataclass
class Sample:
    """The attempts at one selection on one wheel."""

    selection: Selections
    read: Reading
    budget: RerunBudget
    attempts: list[Judgement] = field(default_factory=list)
    passes: Counter[Case] = field(default_factory=Counter)
    seconds: float = 0.0

    @property
    def is_spent(self) -> bool:
        return len(self.attempts) >= self.budget.attempts or self.seconds >= self.budget.time

    @property
    def may_be_luck(self) -> bool:
        """Whether the attempts are still too few to trust their passes, and more can be made."""
        return len(self.attempts) < chance.LEAST_TO_EXCUSE and not self.is_spent

    @property
    def symptoms(self) -> list[Symptom]:
        return [symptom for attempt in self.attempts for symptom in attempt.symptoms]

    def add(self, visit: Visit) -> CellResult:
        result = visit.run(self.selection)
        self.attempts.append(self.read(result))
        self.passes.update(passed_cases(result))
        self.passes.update((job.suite, None) for job in result.jobs if job.state is State.COMPLETED)
        self.seconds += sum(job.seconds for job in result.jobs)
        return result

    def fill(self, visit: Visit, total: int) -> None:
        while len(self.attempts) < total and not self.is_spent:
            self.add(visit)

    def tally(self, case: Case) -> Tally:
        """An attempt in which the test did not run counts neither way. Its id may be random, say."""
        failed = sum(case in attempt.cases for attempt in self.attempts)
        return Tally(failed, failed + self.passes[case])


@dataclass(frozen=True)
class Confirmation:
    sample: Sample  # of the smallest selection in which the failures recur
    steady: frozenset[Symptom]
    unsteady: frozenset[Symptom]
    varying: frozenset[Case]  # whose message differs from one attempt to the next
    needs_whole_suites: bool = False


def confirm(visit: Visit, first: Sample, symptoms: frozenset[Symptom], order: CellResult) -> Confirmation:
    """`first` has just shown these symptoms. `order` is a result that holds their tests."""
    # A check gives the same answer every time, and a build costs too much to repeat.
    repeatable = {symptom for symptom in symptoms if not symptom.in_check and not symptom.in_build}
    cases = {symptom.case for symptom in repeatable}
    suites = {symptom.suite for symptom in repeatable}
    whole = {suite: selection for suite, selection in first.selection.items() if suite in suites}
    total = chance.LEAST_TO_BLAME if visit.repeats and repeatable else 1
    in_context = Sample(whole, first.read, first.budget, list(first.attempts), first.passes.copy())
    alone = Sample(narrowed(whole, repeatable, order), first.read, first.budget)
    if alone.selection == whole:
        in_context.fill(visit, total)
        sample = in_context
    else:
        sample = _where_they_recur(visit, cases, alone, in_context, total)
    unsteady = {each for each in repeatable if in_context.passes[each.case] or sample.passes[each.case]}
    absent = {each for each in repeatable if not sample.tally(each.case).total}
    varying = varying_in([first.attempts[-1], *sample.attempts])
    needs_whole_suites = sample is in_context and alone.selection != whole and unsteady != repeatable
    return Confirmation(
        sample, symptoms - unsteady - absent, frozenset(unsteady), varying, needs_whole_suites
    )


def _where_they_recur(
    visit: Visit, cases: set[Case], alone: Sample, in_context: Sample, total: int
) -> Sample:
    """Alone is quicker, but a test that fails only after others would then pass on every wheel."""
    alone.fill(visit, max(1, total - 1))
    unseen = {case for case in cases if alone.passes[case] and not alone.tally(case).failed}
    if alone.symptoms and not unseen:
        return alone
    in_context.fill(visit, total)
    if any(in_context.tally(case).failed >= min(2, total) for case in unseen):
        return in_context
    while unseen and not alone.symptoms and alone.may_be_luck:
        alone.add(visit)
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

"""Running failing tests again on one wheel, to learn which fail every time and which only sometimes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from pinbump.bisect.symptoms import Case, Judgement, Selections, Symptom, narrowed, passed_cases
from pinbump.bisect.trials import Visit
from pinbump.model.results import CellResult, JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.pipeline.sampling import Sample
from pinbump.triage import chance
from pinbump.triage.attempts import Tally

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

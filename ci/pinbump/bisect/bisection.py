"""A bisection from its question to its answer: both ends, then whatever the search asks for."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.bisect.answer import Answer, Tried, answer_of, seen_in, tried_of
from pinbump.bisect.question import Choice, Question
from pinbump.bisect.repeats import Confirmation, Counting, WheelSample, confirm, varying_in
from pinbump.bisect.search import MOST_BREAKS, breaks, next_place
from pinbump.bisect.symptoms import Case, Judgement, Symptom, blurred, judge
from pinbump.bisect.trials import Trials
from pinbump.causes import cause_of
from pinbump.model.outcomes import Outcome
from pinbump.model.results import CellResult, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.triage.chance import LEAST_TO_BLAME
from pinbump.util.text import count
from pinbump.wheels.targets import WheelTarget


class _NoAnswer(Exception):
    """An end is not what it was said to be."""


class Bisection:
    """`wheels` holds both ends and all between them, oldest first."""

    _good: CellResult

    def __init__(self, question: Question, wheels: Sequence[Choice], trials: Trials) -> None:
        self._question, self._wheels, self._trials = question, wheels, trials
        self._last = len(wheels) - 1
        self._tried: dict[int, Tried] = {}
        self._notes: list[str] = []
        self._sought: frozenset[Symptom] = frozenset()
        self._varying: frozenset[Case] = frozenset()

    def run(self) -> Answer:
        question, problem = self._question, ""
        self._trials.progress.say(
            f"Bisecting torch {question.good.version} to {question.bad.version}, "
            f"with {count(self._last - 1, 'wheel')} between them on {question.channel}"
        )
        try:
            self._good = self._good_end()
            confirmed = self._bad_end()
            if not confirmed.steady or not self._search_steadily(confirmed):
                self._search_by_counts(confirmed.sample)
        except _NoAnswer as why:
            problem = str(why)
        # Kept any longer, a failure that the user has since fixed outside the project would come back.
        self._trials.record.discard()
        answer = answer_of([str(wheel.version) for wheel in self._wheels], self._tried, problem)
        target = WheelTarget.of(question.basis.template)
        return replace(answer, place=str(target), notes=(*self._notes, *self._limits()))

    def _read(self, result: CellResult) -> Judgement:
        judgement = judge(result, self._good, self._sought)
        symptoms = judgement.symptoms
        # A report's `changed` test fails on its baseline too. A version typed as good has to pass.
        if not self._sought and not self._question.from_report:
            symptoms = frozenset(symptom for symptom in symptoms if symptom.passed_before)
        return replace(judgement, symptoms=blurred(symptoms, self._varying))

    def _good_end(self) -> CellResult:
        with self._trials.visit(self._question.good) as visit:
            visit.run(visit.jobs(self._question.basis.selection))
        result = visit.result
        if not any(job.tests for job in result.jobs):
            faults = (job.fault.failure.message for job in result.jobs if job.fault)
            why = next(faults, "no test was selected")
            self._keep(0, result, Judgement(skipped=why))
            raise _NoAnswer(f"the good end, {self._question.good.version}, ran no test: {why}")
        self._keep(0, result, Judgement())
        return result

    def _bad_end(self) -> Confirmation:
        with self._trials.visit(self._question.bad) as visit:
            first = WheelSample(visit, self._question.basis.selection, self._read)
            first.fill(1)
            # The wheel was said to be bad, so a few passes do not show that it is good.
            if visit.repeats and first.judgements[0] == Judgement() and (suites := _suites_of(visit.result)):
                first.keep_to(suites)
                first.until(lambda: first.rules_out_luck or first.judgements[-1] != Judgement())
            result, self._sought = visit.result, first.judgements[-1].symptoms
            if not self._sought:
                raise self._not_bad(result, first)
            confirmed = confirm(first, self._sought, self._good)
        self._varying = confirmed.varying
        self._sought = blurred(confirmed.steady or confirmed.unsteady, self._varying)
        self._keep(self._last, result, Judgement(self._sought))
        if confirmed.needs_whole_suites:
            self._notes.append("The failing tests behave differently alone, so each step ran their suites")
        if confirmed.steady and confirmed.unsteady:
            labels = sorted({symptom.label for symptom in confirmed.unsteady})
            self._notes.append(
                f"Left out, as failing only sometimes on the bad end: {count(len(labels), 'test')}, "
                f"such as {labels[0]}. Bisect such a test alone, with -k"
            )
        return confirmed

    def _not_bad(self, result: CellResult, first: WheelSample) -> _NoAnswer:
        good, bad, judgement = self._question.good.version, self._question.bad.version, first.judgements[-1]
        own, before = _first_failure(result), _first_failure(self._good)
        self._keep(self._last, result, judgement, own)
        if judgement.skipped:
            return _NoAnswer(f"the bad end, {bad}, cannot be tested: {judgement.skipped}")
        if not own:
            attempts = count(len(first.attempts), "attempt")
            return _NoAnswer(f"the bad end, {bad}, is not bad: no selected test fails there in {attempts}")
        if before:
            step = replace(self._tried[0].step, outcome="bad", reason=before)
            self._tried[0] = replace(self._tried[0], step=step)
        why = before or "the tests that fail on the bad end do not run there"
        return _NoAnswer(f"the good end, {good}, is not good: {why}")

    def _search_steadily(self, confirmed: Confirmation) -> bool:
        """False if a step shows that the failure comes and goes after all."""
        suites = {symptom.suite for symptom in self._sought}
        once = {symptom.suite for symptom in self._sought if symptom.in_check or symptom.in_build}
        repeated = {suite: tests for suite, tests in confirmed.sample.selection.items() if suite in suites}
        selection = {**{suite: self._question.basis.selection[suite] for suite in once}, **repeated}
        while (place := next_place(seen_in(self._tried))) is not None:
            familiar = {symptom for each in self._tried.values() for symptom in each.judgement.symptoms}
            with self._trials.visit(self._wheels[place]) as visit:
                sample = WheelSample(visit, selection, self._read)
                sample.fill(1)
                result, judgement = visit.result, sample.judgements[0]
                # A pass may be luck. So may a cause that no other wheel has shown, which would be a break.
                if visit.repeats and repeated and (judgement == Judgement() or judgement.symptoms - familiar):
                    sample.keep_to(repeated)
                    sample.fill(2 if judgement.symptoms else LEAST_TO_BLAME)
            tested = frozenset(symptom for symptom in judgement.symptoms if symptom.suite in repeated)
            if any(again.symptoms != tested for again in sample.judgements[1:]):
                if not judgement.symptoms and self._sought.intersection(sample.symptoms):
                    return False
                reason = Judgement(frozenset(sample.symptoms)).reason
                judgement = Judgement(skipped=f"it failed, and not so when rerun: {reason}")
            self._keep(place, result, judgement)
        return True

    def _search_by_counts(self, bad: WheelSample) -> None:
        cases = {symptom.case for symptom in self._sought if not symptom.in_check}
        counting = Counting.of_ends(self._trials, self._question, bad, cases)
        if not counting.is_blamed(bad):
            raise _NoAnswer(f"chance can explain the failure: {counting}")
        self._notes.append(f"The failure comes and goes, so each step was repeated: {counting}")
        self._varying |= varying_in(bad.judgements)
        self._sought = blurred([counting.commonest_symptom(bad)], self._varying)
        bad_end = replace(self._tried[self._last], judgement=Judgement(self._sought))
        self._tried = {0: self._tried[0], self._last: bad_end}  # the other steps had too few attempts
        while (place := next_place(seen_in(self._tried))) is not None:
            with self._trials.visit(self._wheels[place]) as visit:
                judgement = counting.decide(WheelSample(visit, bad.selection, self._read))
                self._keep(place, visit.result, judgement)

    def _keep(self, place: int, result: CellResult, judgement: Judgement, failure: str = "") -> None:
        wheel = self._wheels[place]
        tried = tried_of(wheel, result, judgement, resumed=self._trials.was_recalled(wheel))
        if failure and not judgement.skipped:
            tried = replace(tried, step=replace(tried.step, outcome="bad", reason=failure))
        self._tried[place] = tried
        self._trials.progress.say(f"Step {len(self._tried)}, {tried.step}")

    def _limits(self) -> list[str]:
        found, notes = breaks(seen_in(self._tried)), []
        if len(found) > MOST_BREAKS:
            notes.append(f"Only the first {MOST_BREAKS} breaks were narrowed down")
        starts_at_a_release = self._question.channel == "nightly" and self._question.good.channel != "nightly"
        if found and found[0][0] == 0 and starts_at_a_release:
            notes.append("The oldest nightly that could be tested is already bad: the index drops older ones")
        return notes


def _suites_of(result: CellResult) -> list[str]:
    """Those in which a test passed, and might fail another time."""
    jobs = [job for job in result.jobs if job.suite not in (*result.run.checks, COMPANIONS_JOB)]
    return [job.suite for job in jobs if any(test.passed for test in job.tests)]


def _first_failure(result: CellResult) -> str:
    """Checks are left out: much of what they look up is absent from every torch."""
    jobs = [job for job in result.jobs if job.suite not in result.run.checks]
    failures = [f for job in jobs for t in job.tests if t.outcome is Outcome.FAILED for f in t.failures]
    failures += [job.fault.failure for job in jobs if job.fault and job.state is not State.COMPLETED]
    return cause_of(failures[0]).headline if failures else ""

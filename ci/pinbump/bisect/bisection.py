"""A bisection from its question to its answer: both ends, then whatever the search asks for."""

from dataclasses import replace

from pinbump.bisect.answer import Answer, Trial, Tried, answer_of, seen_in
from pinbump.bisect.question import Question
from pinbump.bisect.search import MOST_BREAKS, breaks, next_place
from pinbump.bisect.symptoms import Judgement, Selections, Symptom, judge, narrowed
from pinbump.bisect.trials import Trials
from pinbump.causes import cause_of
from pinbump.model.outcomes import Outcome
from pinbump.model.results import CellResult, State
from pinbump.util.text import count
from pinbump.wheels.targets import WheelTarget


class _NoAnswer(Exception):
    """An end is not what it was said to be."""


class Bisection:
    def __init__(self, question: Question, trials: Trials) -> None:
        self._question, self._trials = question, trials
        self._wheels = trials.wheels()
        self._last = len(self._wheels) - 1
        self._tried: dict[int, Tried] = {}
        self._notes: list[str] = []

    def run(self) -> Answer:
        question, problem = self._question, ""
        self._trials.progress.say(
            f"Bisecting torch {question.good.version} to {question.bad.version}, "
            f"with {count(self._last - 1, 'wheel')} between them on {question.channel}"
        )
        try:
            good = self._good_end()
            self._search(good, self._bad_end(good))
        except _NoAnswer as why:
            problem = str(why)
        # Kept any longer, a failure that the user has since mended outside the project would come back.
        self._trials.record.discard()
        answer = answer_of([str(wheel.version) for wheel in self._wheels], self._tried, problem)
        return replace(
            answer, place=str(WheelTarget.of(question.template)), notes=(*self._notes, *self._limits())
        )

    def _good_end(self) -> CellResult:
        result = self._trials.run(self._question.good, self._question.selection)
        version = self._question.good.version
        if not any(job.tests for job in result.jobs):
            faults = (job.fault.failure.message for job in result.jobs if job.fault)
            self._keep(0, result, Judgement(skipped=(why := next(faults, "no test was selected"))))
            raise _NoAnswer(f"the good end, {version}, ran no test: {why}")
        self._keep(0, result, Judgement())
        return result

    def _bad_end(self, good: CellResult) -> frozenset[Symptom]:
        question = self._question
        result = self._trials.run(question.bad, question.selection)
        judgement = judge(result, good)
        # A report's `changed` test fails on its baseline too. A version typed as good has to pass.
        if sought := frozenset(s for s in judgement.symptoms if s.passed_before or question.from_report):
            self._keep(self._last, result, Judgement(sought))
            return sought
        own, before = _first_failure(result), _first_failure(good)
        self._keep(self._last, result, judgement, own)
        if judgement.skipped:
            raise _NoAnswer(f"the bad end, {question.bad.version}, cannot be tested: {judgement.skipped}")
        if not own:
            raise _NoAnswer(f"the bad end, {question.bad.version}, is not bad: no selected test fails there")
        if before:
            self._tried[0] = replace(
                self._tried[0], step=replace(self._tried[0].step, outcome="bad", reason=before)
            )
        why = before or "the tests that fail on the bad end do not run there"
        raise _NoAnswer(f"the good end, {question.good.version}, is not good: {why}")

    def _search(self, good: CellResult, sought: frozenset[Symptom]) -> None:
        whole = {suite: tests for suite, tests in self._question.selection.items() if _has(sought, suite)}
        narrow = narrowed(whole, sought, good)
        self._narrow_down(good, sought, narrow)
        # Tests that fail only after others would pass on every step, and put the blame on the bad end.
        if narrow != whole and len(self._tried) > 2 and breaks(seen_in(self._tried))[-1][1] == self._last:
            self._trials.progress.say("Checking that the failing tests also fail on their own")
            if judge(self._trials.run(self._question.bad, narrow), good, sought).symptoms != sought:
                self._notes.append(
                    "The failing tests behave differently alone, so each step ran their suites"
                )
                self._tried = {place: self._tried[place] for place in (0, self._last)}
                self._narrow_down(good, sought, whole)

    def _narrow_down(self, good: CellResult, sought: frozenset[Symptom], selection: Selections) -> None:
        while (place := next_place(seen_in(self._tried))) is not None:
            result = self._trials.run(self._wheels[place], selection)
            judgement = judge(result, good, sought)
            familiar = {symptom for each in self._tried.values() for symptom in each.judgement.symptoms}
            # A cause that no other wheel has shown becomes a break of its own, so it must not be a fluke.
            if judgement.symptoms - familiar and self._question.matrix.reruns:
                again = judge(self._trials.run(self._wheels[place], selection, attempt=2), good, sought)
                if again != judgement:
                    judgement = Judgement(skipped=f"it failed, and not so when rerun: {judgement.reason}")
            self._keep(place, result, judgement)

    def _keep(self, place: int, result: CellResult, judgement: Judgement, failure: str = "") -> None:
        wheel, installed = self._wheels[place], result.installed
        step = Trial(
            str(wheel.version),
            wheel.channel,
            "bad" if failure and not judgement.skipped else judgement.outcome,
            judgement.reason or failure,
            result.cell.id,
            installed.torch_sha256 if installed else "",
            installed.torch_commit if installed else "",
            resumed=wheel in self._trials.recalled,
        )
        self._tried[place] = Tried(step, judgement, installed)
        said = (
            f"{step.outcome}{' (resumed)' if step.resumed else ''}{f': {step.reason}' if step.reason else ''}"
        )
        self._trials.progress.say(f"Step {len(self._tried)}, torch {step.version}: {said}")

    def _searches_nightlies_from_a_release(self) -> bool:
        return self._question.channel == "nightly" and self._question.good.channel != "nightly"

    def _limits(self) -> list[str]:
        found = breaks(seen_in(self._tried))
        notes = (
            [f"Only the first {MOST_BREAKS} breaks were narrowed down"] if len(found) > MOST_BREAKS else []
        )
        if found and found[0][0] == 0 and self._searches_nightlies_from_a_release():
            notes.append("The oldest nightly that could be tested is already bad: the index drops older ones")
        return notes


def _has(symptoms: frozenset[Symptom], suite: str) -> bool:
    return any(symptom.suite == suite for symptom in symptoms)


def _first_failure(result: CellResult) -> str:
    failures = [
        f for job in result.jobs for t in job.tests if t.outcome is Outcome.FAILED for f in t.failures
    ]
    failures += [job.fault.failure for job in result.jobs if job.fault and job.state is not State.COMPLETED]
    return cause_of(failures[0]).headline if failures else ""

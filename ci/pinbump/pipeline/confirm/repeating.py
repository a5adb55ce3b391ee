"""Running some of a job's tests once more on each side, on their own or after the tests before them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pinbump.environment.built import Environment
from pinbump.model.cells import Cell
from pinbump.model.outcomes import RUNNER_TYPE, Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Pair, Rerun, SetupFailed, State
from pinbump.pipeline import stages
from pinbump.pipeline.stages import RunContext
from pinbump.triage.attempts import broken_modules, enclosing
from pinbump.triage.pairs import named_like, pair_of
from pinbump.util import process


class Side:
    """A cell in which tests can run again. If this run has not built it, the first rerun does."""

    def __init__(self, context: RunContext, cell: Cell, environment: Environment | None) -> None:
        self.context, self.cell = context, cell
        self._environment = environment
        self._tried = environment is not None

    def environment(self) -> Environment | None:
        if not self._tried:
            self._tried = True
            lock = self.context.folder.read_lock(self.cell.id)
            self._environment = stages.build_cell(self.context, self.cell, lock)
        return self._environment

    def rerun(self, suite: str, nodeids: Sequence[str] | None, *, in_context: bool = False) -> JobResult:
        job, environment = self.context.job(self.cell, suite), self.environment()
        if not job or not environment:
            return JobResult(suite, State.SETUP_FAILED)
        job = job.rerun_of(None if nodeids is None else tuple(nodeids), in_context=in_context)
        try:
            return self.context.machine.run(job, environment)
        except SetupFailed as failed:
            return JobResult(suite, State.SETUP_FAILED, fault=failed.fault)

    def run_again(self, suite: str) -> JobResult | None:
        """The whole job. Its result takes the place of the first."""
        job, environment = self.context.job(self.cell, suite), self.environment()
        if not job or not environment:
            return None
        return stages.run_job(self.context, job, environment)


@dataclass(frozen=True)
class Repeater:
    candidate: Side
    baseline: Side
    at_once: bool = False  # the two sides cannot get in each other's way

    @property
    def has_baseline(self) -> bool:
        return self.baseline.context.ledger.results[self.baseline.cell.id].installed is not None

    def pair(self, suite: str) -> Pair:
        results = self.candidate.context.ledger.results
        return pair_of(results[self.candidate.cell.id], results[self.baseline.cell.id], suite)

    def repeat(self, pair: Pair, keys: Collection[TestKey], *, in_context: bool) -> list[Rerun]:
        def on_candidate() -> list[Rerun]:
            return self.repeat_on(pair, keys, on_baseline=False, in_context=in_context)

        def on_baseline() -> list[Rerun]:
            ran = {test.key for test in pair.baseline.tests if test.outcome is not Outcome.SKIPPED}
            return self.repeat_on(pair, ran.intersection(keys), on_baseline=True, in_context=in_context)

        if not self.has_baseline:
            return on_candidate()
        if not self.at_once:
            return on_candidate() + on_baseline()
        with process.threads(1) as helper:
            own, other = helper.submit(on_candidate), on_baseline()
            return process.result_of(own) + other

    def repeat_on(
        self, pair: Pair, keys: Collection[TestKey], *, on_baseline: bool, in_context: bool
    ) -> list[Rerun]:
        keys = set(keys)
        side, job = (self.baseline, pair.baseline) if on_baseline else (self.candidate, pair.candidate)
        own = {test.key: test for test in job.tests if test.key in keys}
        # A test that its module hides, or that is absent, has a node id on the other side only.
        other = (pair.candidate if on_baseline else pair.baseline).tests
        tests = [*own.values(), *(test for test in other if test.key in keys and test.key not in own)]
        if not tests:
            return []
        if not all(test.nodeid for test in tests):
            # A command runs whole, which is all the context there is.
            result, in_context = side.rerun(job.suite, None), True
        else:
            before = context_of(job, keys) if in_context else []
            nodeids = dict.fromkeys(test.nodeid for test in (*before, *tests))
            result = side.rerun(job.suite, list(nodeids), in_context=in_context)
        torch = pair.baseline_torch if on_baseline else pair.torch
        return [Rerun(on_baseline, in_context, results_for(tests, pair.torch, result, torch))]


def results_for(
    wanted: Sequence[TestResult], wanted_torch: str, rerun: JobResult, torch: str
) -> tuple[TestResult, ...]:
    """What the rerun gave for each of these tests, under their names. A broken module fails its tests."""
    found = {test.key: test for test in named_like(wanted, wanted_torch, rerun.tests, torch)}
    modules = broken_modules(rerun.tests)
    results = []
    for test in wanted:
        if test.key in found:
            results.append(found[test.key])
        elif modules and (module := enclosing(test.classname, modules)):
            results.append(replace(test, outcome=Outcome.FAILED, failures=module.failures))
        elif not test.classname and rerun.state is State.COMPLETED and rerun.tests:
            results.append(replace(test, outcome=Outcome.PASSED, failures=()))  # a module that now imports
    return tuple(results)


def context_of(job: JobResult, keys: Collection[TestKey]) -> list[TestResult]:
    """These tests, with the rest of their files and whatever their processes had run before them."""
    files = set()
    last_place = {}
    for place, test in enumerate(job.tests):
        if test.key in keys:
            files.add(test.nodeid.partition("::")[0])
            last_place[test.worker] = place
    chosen = []
    for place, test in enumerate(job.tests):
        is_near = place <= last_place.get(test.worker, -1) or test.nodeid.partition("::")[0] in files
        # A crash or a hang would end the process, and with it the state that is being tested for.
        ends_process = any(failure.type == RUNNER_TYPE for failure in test.failures)
        if test.key in keys or (is_near and not ends_process):
            chosen.append(test)
    return chosen

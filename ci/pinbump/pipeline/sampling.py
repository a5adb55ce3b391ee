"""Attempting jobs again until the counts decide. A run, `bisect` and `supported` all do so here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from pinbump.model.cells import Cell
from pinbump.model.outcomes import RUNNER_TYPE, Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, Pair, Rerun, State
from pinbump.model.settings import RerunBudget
from pinbump.model.specs import JobSpec, Selection
from pinbump.pipeline.fold import superseding
from pinbump.pipeline.lab import Lab
from pinbump.triage.attempts import broken_modules, enclosing
from pinbump.triage.pairs import named_like, pair_of
from pinbump.util import process


@dataclass
class Sample:
    """Attempts, each at one or more jobs, and the budget that they draw on."""

    run: Callable[[Sequence[JobSpec]], list[JobResult]]
    budget: RerunBudget
    jobs: Sequence[JobSpec] = ()  # those that `until` repeats
    attempts: list[list[JobResult]] = field(default_factory=list)

    @property
    def has_time(self) -> bool:
        return sum(job.seconds for attempt in self.attempts for job in attempt) < self.budget.time

    @property
    def is_spent(self) -> bool:
        return len(self.attempts) >= self.budget.attempts or not self.has_time

    def add(self, jobs: Sequence[JobSpec]) -> list[JobResult]:
        self.attempts.append(self.run(jobs))
        return self.attempts[-1]

    def until(self, is_decided: Callable[[], object]) -> None:
        while not is_decided() and not self.is_spent:
            self.add([replace(job, seed=len(self.attempts)) for job in self.jobs])

    def fill(self, total: int) -> None:
        self.until(lambda: len(self.attempts) >= total)


class PairSample(Sample):
    """Further attempts at one suite, on a candidate and on its baseline. `pair` holds them."""

    def __init__(self, lab: Lab, candidate: Cell, suite: str) -> None:
        self.lab, self.suite = lab, suite
        self.candidate, self.baseline = candidate, lab.scope.matrix.cell(candidate.baseline)
        super().__init__(self._run, lab.scope.matrix.rerun_budget)
        self.pair = self._recorded_pair()
        self._wider: dict[str, JobResult] = {}  # by cell, an attempt that gave the job's tests more context

    def _recorded_pair(self) -> Pair:
        results = self.lab.ledger.results
        return pair_of(results[self.candidate.id], results[self.baseline.id], self.suite)

    @property
    def sides(self) -> list[Cell]:
        has_baseline = self.lab.ledger.results[self.baseline.id].installed
        return [self.candidate, self.baseline] if has_baseline else [self.candidate]

    def restart_clock(self) -> None:
        """Give the budget back. What has run so far had to, whatever it cost."""
        self.attempts.clear()

    def keep(self, reruns: Sequence[Rerun]) -> None:
        job = self.pair.candidate
        self.pair = replace(self.pair, candidate=replace(job, reruns=(*job.reruns, *reruns)))

    def record(self, job: JobResult, cell: Cell | None = None) -> None:
        """Make this the result of the cell, which is by default the candidate."""
        self.lab.ledger.record((cell or self.candidate).id, job)
        self.pair = self._recorded_pair()

    def widen(self, job: JobSpec, selection: Selection) -> JobResult:
        """Run more of the suite than the job holds. Later attempts in context take theirs from this one."""
        [wider] = self.add([replace(job, selection=selection, is_rerun=True)])
        self._wider[job.cell.cell.id] = wider
        return wider

    def context(self, cell: Cell, keys: Collection[TestKey]) -> list[TestResult]:
        own = self.pair.baseline if cell is self.baseline else self.pair.candidate
        return context_of(self._wider.get(cell.id, own), keys)

    def _job(self, cell: Cell) -> JobSpec | None:
        job, wider = self.lab.job(cell, self.suite), self._wider.get(cell.id)
        return replace(job, selection=wider.selection) if job and wider else job

    def run_again(self, cell: Cell, selection: Selection | None = None) -> None:
        """Run one side's job again, or a wider selection. The result takes the place of the first."""
        job, first = self.lab.job(cell, self.suite), self.lab.ledger.job(cell.id, self.suite)
        if job and first:
            again = self.widen(job, selection) if selection else self.lab.run_and_record(job)
            self.record(superseding(first, again, cell.role), cell)

    def attempt(self, cell: Cell, nodeids: Sequence[str] | None, seed: int = 0) -> JobResult:
        """These tests on their own, or the whole job."""
        job = self._job(cell)
        if not job:
            return JobResult(self.suite, State.SETUP_FAILED)
        return self.add([replace(job, seed=seed).rerun_of(None if nodeids is None else tuple(nodeids))])[0]

    def repeat(self, keys: Collection[TestKey], *, in_context: bool = False) -> None:
        """One more attempt at these tests, and on the baseline at those of them that ran there."""
        ran = {test.key for test in self.pair.baseline.tests if test.outcome is not Outcome.SKIPPED}
        self.keep(self.reruns_of(keys, ran.intersection(keys), in_context=in_context))

    def reruns_of(
        self, on_candidate: Collection[TestKey], on_baseline: Collection[TestKey], *, in_context: bool = False
    ) -> list[Rerun]:
        """One attempt at these tests, on their own or after the tests that ran before them."""
        asked = []
        for cell, keys in zip(self.sides, (set(on_candidate), set(on_baseline)), strict=False):
            own, other = self.pair.candidate, self.pair.baseline
            if cell is self.baseline:
                own, other = other, own
            tests = {test.key: test for test in own.tests if test.key in keys}
            # A test that its module hides, or that is absent, has a node id on the other side only.
            tests |= {test.key: test for test in other.tests if test.key in keys and test.key not in tests}
            job = self._job(cell) if tests else None
            if job and all(test.nodeid for test in tests.values()):
                before = self.context(cell, keys) if in_context else []
                nodeids = dict.fromkeys(test.nodeid for test in (*before, *tests.values()))
                asked.append((job.rerun_of(tuple(nodeids), in_context=in_context), list(tests.values())))
            elif job:
                # With the first attempt's seed, a failure that needs bad luck would look steady.
                earlier = [
                    each for each in self.pair.candidate.reruns if each.on_baseline == (cell is self.baseline)
                ]
                asked.append((replace(job, seed=len(earlier) + 1).rerun_of(None), list(tests.values())))
        results = self.add([job for job, _ in asked])
        reruns = []
        for (job, wanted), result in zip(asked, results, strict=True):
            # A command runs whole, which is all the context there is.
            is_whole = not all(test.nodeid for test in wanted)
            reruns.append(self.as_rerun(job.cell.cell, result, wanted, in_context=in_context or is_whole))
        return reruns

    def as_rerun(
        self, cell: Cell, result: JobResult, wanted: Sequence[TestResult], *, in_context: bool
    ) -> Rerun:
        """What the attempt gave for each wanted test, under its name. A broken module fails its tests."""
        pair, on_baseline = self.pair, cell.id == self.baseline.id
        model = {test.key: test for test in (*pair.candidate.tests, *wanted)}
        torch = pair.baseline_torch if on_baseline else pair.torch
        tests = named_like(list(model.values()), pair.torch, result.tests, torch, pair.candidate.varying)
        tests = named_like(wanted, pair.torch, tests, torch)
        found, modules = {test.key: test for test in tests}, broken_modules(result.tests)
        results = []
        for test in wanted:
            if test.key in found:
                results.append(found[test.key])
            elif modules and (module := enclosing(test.classname, modules)):
                results.append(replace(test, outcome=Outcome.FAILED, failures=module.failures))
            elif not test.classname and result.state is State.COMPLETED and result.tests:
                results.append(
                    replace(test, outcome=Outcome.PASSED, failures=())
                )  # a module that now imports
        return Rerun(on_baseline, in_context, tuple(results))

    def _run(self, jobs: Sequence[JobSpec]) -> list[JobResult]:
        """The two sides of a built-in suite cannot get in each other's way."""
        if len(jobs) < 2 or jobs[0].suite.run_by.is_users or self.lab.cores(self.candidate) < 2:
            return [self.lab.run(job) for job in jobs]
        with process.threads(1) as helper:
            first, others = helper.submit(self.lab.run, jobs[0]), [self.lab.run(job) for job in jobs[1:]]
            return [process.result_of(first), *others]


def only_of(reruns: Sequence[Rerun], keys: Collection[TestKey]) -> list[Rerun]:
    """The attempts of these tests alone."""
    kept = [replace(each, tests=tuple(test for test in each.tests if test.key in keys)) for each in reruns]
    return [rerun for rerun in kept if rerun.tests]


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

"""Bad news comes first: what failed lately is tried first, and each failure is printed once confirmed."""

from collections import Counter
from dataclasses import replace

from pinbump.model.outcomes import Outcome, TestKey
from pinbump.model.results import JobResult, Pair, Rerun, State
from pinbump.model.specs import Selection
from pinbump.model.triage import Verdict
from pinbump.pipeline.confirm.repeating import Repeater
from pinbump.pipeline.confirm.reruns import RerunRounds
from pinbump.pipeline.folder import today
from pinbump.pipeline.stages import RunContext
from pinbump.triage.classify import classify
from pinbump.triage.findings import Finding, Subject
from pinbump.triage.grouping import cause_id
from pinbump.triage.judge import Judge
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import with_twins
from pinbump.util.text import one_line

_LINES_PER_CAUSE = 5


class FailedFast(KeyboardInterrupt):
    """--fail-fast has its regression. The run ends as an interrupted one does."""


class News:
    """About one job."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        policy = context.scope.run.policy
        self._judge = Judge(policy, Excuses(policy.known, today()))
        self._told: set[tuple[TestKey, str]] = set()
        self._lines: Counter[str] = Counter()

    def tell(self, finding: Finding, what: str = "new failure") -> None:
        finding = self._judge.under_policy(finding)
        if finding.effect is not Verdict.REGRESSION or finding.subject is Subject.DIFFERENCE:
            return
        test, headline = finding.test, finding.causes[0].headline if finding.failures else finding.note
        if (test.key, headline) in self._told or self._lines[headline] >= _LINES_PER_CAUSE:
            return
        self._told.add((test.key, headline))
        self._lines[headline] += 1
        name = one_line(test.nodeid or test.name or finding.pair.candidate.suite, 200)
        self._context.progress.say(f"{finding.pair.cell}: {what}: {name}: {headline}")

    def conclude(self, pair: Pair) -> None:
        findings = [each for each in self._judge.findings_of(pair) if each.effect is Verdict.REGRESSION]
        for finding in findings:
            self.tell(finding)
        if findings and self._context.scope.fail_fast:
            raise FailedFast


def try_last_failures(repeater: Repeater, suite: str) -> list[Rerun]:
    """Run the last run's regressions ahead of a long job, whose order is not pinbump's to change.

    One that fails as it did then, and still passes on the baseline, was confirmed then and is printed now.
    """
    candidate, baseline = repeater.candidate, repeater.baseline
    context = candidate.context
    causes = context.last_run.regressions(candidate.cell, suite)
    now = candidate.rerun(suite, list(causes))
    failing = tuple(test for test in now.tests if test.outcome is Outcome.FAILED and test.nodeid in causes)
    if not failing:
        return []
    before = baseline.rerun(suite, [test.nodeid for test in failing])
    pair = with_twins(replace(repeater.pair(suite), candidate=replace(now, tests=failing), baseline=before))
    news = News(context)
    for finding in classify(pair):
        if cause_id(finding) == causes.get(finding.test.nodeid):
            news.tell(finding, "fails as in the last run")
    if context.scope.fail_fast:
        _stop_if_confirmed(repeater, pair)
    return [Rerun(False, False, failing), Rerun(True, False, pair.baseline.tests)]


def _stop_if_confirmed(repeater: Repeater, pair: Pair) -> None:
    context = repeater.candidate.context
    matrix = context.scope.matrix
    reruns = RerunRounds(pair, repeater, matrix.reruns, matrix.rerun_budget).run() if matrix.reruns else ()
    pair = replace(pair, candidate=replace(pair.candidate, reruns=reruns))
    try:
        News(context).conclude(replace(pair, candidate=_narrowed(pair.candidate)))
    except FailedFast:
        for side, job in ((repeater.candidate, pair.candidate), (repeater.baseline, pair.baseline)):
            # Cancelled, since the rest of the suite never ran.
            context.ledger.record(side.cell.id, replace(_narrowed(job), state=State.CANCELLED, fault=None))
        raise


def _narrowed(job: JobResult) -> JobResult:
    return replace(job, selection=Selection(nodeids=tuple(test.nodeid for test in job.tests)))

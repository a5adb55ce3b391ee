"""Showing failures early: what failed lately is tried first, and each is printed once it is confirmed."""

from collections import Counter
from dataclasses import replace

from pinbump.model.cells import Cell
from pinbump.model.outcomes import Outcome, TestKey
from pinbump.model.results import Pair, Rerun, State
from pinbump.model.triage import Verdict
from pinbump.pipeline.confirm.reruns import RerunRounds
from pinbump.pipeline.folder import today
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.sampling import PairSample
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


class Announcer:
    """Prints the regressions of one job, and ends the run at them under --fail-fast."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        policy = lab.scope.run.policy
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
        self._lab.progress.say(f"{finding.pair.cell}: {what}: {name}: {headline}")

    def conclude(self, pair: Pair) -> None:
        findings = [each for each in self._judge.findings_of(pair) if each.effect is Verdict.REGRESSION]
        for finding in findings:
            self.tell(finding)
        if findings and self._lab.scope.fail_fast:
            raise FailedFast


def try_last_failures(lab: Lab, cell: Cell, suite: str) -> list[Rerun]:
    """Run the last run's regressions ahead of a long job, whose order is not pinbump's to change.

    One that fails as it did then, and still passes on the baseline, was confirmed then and is printed now.
    """
    sample, announcer = PairSample(lab, cell, suite), Announcer(lab)
    causes = lab.last_run.regressions(cell, suite)
    now = sample.attempt(cell, list(causes))
    failing = tuple(test for test in now.tests if test.outcome is Outcome.FAILED and test.nodeid in causes)
    if not failing:
        return []
    before = sample.attempt(sample.baseline, [test.nodeid for test in failing])
    now = replace(now, tests=failing, selection=before.selection)
    sample.pair = with_twins(replace(sample.pair, candidate=now, baseline=before))
    for finding in classify(sample.pair):
        if cause_id(finding) == causes.get(finding.test.nodeid):
            announcer.tell(finding, "fails as in the last run")
    if lab.scope.fail_fast:
        _stop_if_confirmed(sample)
    return [Rerun(False, False, failing), Rerun(True, False, sample.pair.baseline.tests)]


def _stop_if_confirmed(sample: PairSample) -> None:
    if sample.lab.scope.matrix.reruns:
        RerunRounds(sample).run()
    pair = sample.pair
    try:
        Announcer(sample.lab).conclude(pair)
    except FailedFast:
        for cell, job in ((sample.candidate, pair.candidate), (sample.baseline, pair.baseline)):
            # Cancelled, since the rest of the suite never ran.
            sample.lab.ledger.record(cell.id, replace(job, state=State.CANCELLED, fault=None))
        raise

"""The next thing to do about an inconclusive verdict. It holds only pinbump's own words."""

from collections.abc import Sequence

from pinbump.model.outcomes import Outcome
from pinbump.model.results import State
from pinbump.model.triage import Category, Verdict
from pinbump.triage.findings import Finding, Subject

RESUME = "finish the run with `pinbump run --resume`"
READ_THE_LOG = "read the job's log for why it ended, put that right, and run again"
_OR_ACCEPT = "or list them under `known` with a reason"

_BY_STATE = {
    State.COMPLETED: f"get the tests to work on the baseline, as with `install` or `setup`, {_OR_ACCEPT}",
    State.PENDING: RESUME,
    State.CANCELLED: "run the cancelled jobs again; on this machine, `pinbump run --resume` does that",
    State.AWAITING_APPROVAL: "approve the jobs that are waiting",
    State.MISSING: "run the job that left no result, and make sure that it writes one",
    State.UNREADABLE: "run the job again, since its result is damaged",
    State.UNAVAILABLE: "name a version that has wheels, which `pinbump plan` shows, or wait for the index",
    State.SETUP_FAILED: "put right the error under the problems with whole jobs, and run again",
    State.TIMED_OUT: "raise the suite's `timeout` or `job_timeout`, or find in its log where it hangs",
    State.STOPPED_EARLY: "make the command go on after a failure",
}


def next_step(findings: Sequence[Finding]) -> str:
    """For the widest of the findings that leave the run inconclusive, since it may explain the others."""
    doubts = [finding for finding in findings if finding.effect is Verdict.INCONCLUSIVE]
    widest_first = (Subject.JOB, Subject.RUN, Subject.TEST, Subject.DIFFERENCE)
    finding = min(doubts, key=lambda each: widest_first.index(each.subject))
    if finding.next_step:
        return finding.next_step
    if finding.subject is Subject.JOB:
        return _BY_STATE.get(finding.pair.candidate.state, READ_THE_LOG)
    if finding.subject is Subject.TEST:
        return _for_test(finding)
    return "put right what the first line names, and run again"


def _for_test(finding: Finding) -> str:
    if finding.category is Category.LOST:
        return f"get the lost tests to run on the candidate, {_OR_ACCEPT}"
    if finding.passes_unexpectedly:
        return "remove the mark from the expected failures that now pass, or limit it to the old torch"
    if finding.counts and not finding.counts[0].baseline.total:
        return f"fix the failures that have no result on the baseline to be compared with, {_OR_ACCEPT}"
    if finding.test.outcome is Outcome.FAILED and not any(each.message for each in finding.failures):
        return f"make the tests say why they fail, {_OR_ACCEPT}"
    return f"give the unclassified tests more attempts with `reruns` and `rerun_budget`, {_OR_ACCEPT}"

"""All the findings of one job: about its tests, its evidence and the job as a whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pinbump.evidence import KINDS
from pinbump.model.outcomes import UNREAD, Outcome
from pinbump.model.results import LEFT_OUT, JobResult, Pair, State, is_on_users_model
from pinbump.model.settings import Policy
from pinbump.model.triage import Category, Difference, Verdict
from pinbump.triage.classify import classify
from pinbump.triage.coverage import lacks_its_device, signs_of_a_broken_harness
from pinbump.triage.edits import since_the_edit
from pinbump.triage.findings import Finding, Subject, about_run
from pinbump.triage.known import Excuses
from pinbump.triage.next_step import READ_THE_LOG, RESUME
from pinbump.util.text import matches, one_line

_NAMED_FILES = 5
_MAKE_READABLE = "put right the files that the check could not read, or list them under `known` with a reason"
_NOT_REPEATED = "a blocking measurement was not repeated enough to tell a change from noise"
_TO_REPEAT = "Run both sides with `pinbump run`, with `reruns` above 0 and a `rerun_budget` that allows it"
_NEVER_STARTED = (State.CANCELLED, State.UNAVAILABLE, State.PENDING, State.AWAITING_APPROVAL)


def differences(pair: Pair, blocking: Sequence[str]) -> Iterator[Difference]:
    """What differs in one job. `blocking` holds the globs of the names that the matrix blocks on."""
    for kind in KINDS.values():
        for found in kind.compare(pair):
            blocks = found.blocks or any(matches(pattern, found.name) for pattern in blocking)
            is_ours = pair.is_builtin and not found.places and not any(map(is_on_users_model, found.tests))
            yield replace(
                found, evidence=kind.name, cells=(pair.cell,), blocks=blocks, on_builtin_models=is_ours
            )


def describe_ending(job: JobResult) -> str:
    said = one_line(job.fault.failure.message.partition("\n")[0], 900) if job.fault else ""
    return ": ".join(filter(None, (job.state.words, said)))


@dataclass(frozen=True)
class Judge:
    policy: Policy
    excuses: Excuses
    ran_the_jobs: bool = True  # False for other people's results, whose harness pinbump knows nothing of

    def findings_of(self, pair: Pair) -> list[Finding]:
        tests = [self.under_policy(finding) for finding in since_the_edit(pair, classify(pair))]
        findings = [*tests, *self._about_job(pair, tests)]
        if self.ran_the_jobs and _never_started(pair.candidate):
            findings = _with_lost_counted(findings)
        for difference in differences(pair, self.policy.blocking_observations):
            finding = self._about_difference(pair, difference)
            if difference.is_unproven and finding.effect is Verdict.REGRESSION:
                finding = self._about_difference(pair, replace(difference, blocks=False))
                findings.append(about_run(_NOT_REPEATED, next_step=_TO_REPEAT))
            findings.append(finding)
        return findings

    def _about_difference(self, pair: Pair, difference: Difference) -> Finding:
        category = Category.CHANGED if difference.blocks else Category.ADVISORY
        if difference.blocks and (link := self.excuses.for_difference(pair, difference)):
            difference = replace(difference, known=link, blocks=False)
        return Finding(
            Subject.DIFFERENCE,
            category,
            pair,
            note=difference.name,
            known=difference.known,
            difference=difference,
        )

    def about_job(self, pair: Pair, headline: str = "", known: str = "") -> Finding:
        """A finding about a whole job. With no headline, it tells how the job ended."""
        failure = pair.candidate.fault.failure if pair.candidate.fault else None
        headline = headline or describe_ending(pair.candidate)
        known = known or self.excuses.for_job(pair.cell, headline, failure)
        failures = (failure,) if failure else ()
        return Finding(
            Subject.JOB, Category.UNCLASSIFIED, pair, failures=failures, note=headline, known=known
        )

    def under_policy(self, finding: Finding) -> Finding:
        if finding.subject is not Subject.TEST or finding.category.meaning.resolved:
            return finding
        if finding.category is Category.ADVISORY and finding.test.advisory in self.policy.blocking_advisories:
            finding = replace(finding, category=Category.NEW)
        if (
            finding.test.outcome is Outcome.FLAKY
            and finding.category is Category.UNCLASSIFIED
            and not self.ran_the_jobs
        ):
            finding = replace(finding, category=Category.FLAKY)  # the runner's retry is all that there can be
        if finding.category is Category.FLAKY and self.policy.flaky_blocks:
            finding = replace(finding, blocks=True)
        known = self.excuses.for_test(finding)
        if known and finding.if_known and not self.excuses.for_test(finding.if_known):
            return finding.if_known
        return replace(finding, known=known) if known else finding

    def _about_job(self, pair: Pair, tests: list[Finding]) -> list[Finding]:
        job = pair.candidate
        if job.state in LEFT_OUT:
            return []
        failing = [each.known for each in tests if each.failures and each.category is not Category.FIXED]
        # A command with no JUnit file is its one test: what excuses the test excuses the job.
        all_known = failing[0] if failing and all(failing) else ""
        if job.state is not State.COMPLETED:
            same = job.fault and any(job.fault.failure in finding.failures for finding in tests)
            finding = self.about_job(pair, known=all_known if same else "")
            # The baseline got through this job, so what the project's code did here is down to the bump.
            if job.fault and job.fault.in_project and pair.baseline.state is State.COMPLETED:
                finding = replace(finding, category=Category.NEW)
            return [finding]
        if pair.is_check:
            return [replace(self.about_job(pair, why), next_step=_MAKE_READABLE) for why in _unread(pair)]
        if any(finding.effect is Verdict.REGRESSION for finding in tests):
            return []
        if job.unconfirmed:
            why = "the run ended before this job's reruns and its comparison of values"
            return [replace(self.about_job(pair, why), next_step=RESUME)]
        if why := _unexplained_ending(pair):
            return [replace(self.about_job(pair, why), next_step=READ_THE_LOG)]
        if job.selection.nodeids is not None:
            return []  # these tests were picked because they failed
        if self.ran_the_jobs and (signs := signs_of_a_broken_harness(pair, tests)):
            return [self.about_job(pair, sign) for sign in signs]
        if why := _proves_nothing(job, tests):
            skips_are_meant = any(each.category is Category.SKIPPED for each in tests) or lacks_its_device(
                pair
            )
            has_failures = any(test.failures for test in job.tests)
            may_pass = self.ran_the_jobs and skips_are_meant and not has_failures
            return [replace(self.about_job(pair, why, all_known), unless_others_judge=may_pass)]
        return []


def _unread(pair: Pair) -> list[str]:
    """Say which files of the project a check could not examine."""
    unread = [test for test in pair.candidate.tests if test.classname == UNREAD]
    named = ", ".join(f"{test.name} ({test.failures[0].message})" for test in unread[:_NAMED_FILES])
    if len(unread) > _NAMED_FILES:
        named += f" and {len(unread) - _NAMED_FILES} more"
    remedy = "Mend what cannot be parsed, or name it under `checks: {ignore: [...]}` in matrix.yaml"
    return [f"the uses of torch in {named} cannot be read. {remedy}"] if unread else []


def _unexplained_ending(pair: Pair) -> str:
    """Say how a command ended otherwise than on the baseline. An old failure could hide a new fault."""
    now, before = pair.candidate, pair.baseline
    if now.exit_status and before.exit_status not in (0, now.exit_status):
        return f"exit status {now.exit_status}, and {before.exit_status} on the baseline"
    if now.exit_status and now.junit_files < before.junit_files:
        return f"the command failed after {now.junit_files} of the baseline's {before.junit_files} files"
    return ""


def _proves_nothing(job: JobResult, tests: list[Finding]) -> str:
    if any(finding.category is Category.FLAKY for finding in tests):
        return ""
    if any(test.passed for test in job.tests):
        return job.proves_nothing
    if job.tests:
        return "no test passed, which is also what a broken harness looks like"
    all_deleted = tests and all(finding.category is Category.DELETED for finding in tests)
    return "" if all_deleted else "the job holds no tests"


def _never_started(job: JobResult) -> bool:
    """Whether the job never started. Its lost tests are then counted, and not listed."""
    return job.state in _NEVER_STARTED or (job.state is State.MISSING and not job.seconds)


def _with_lost_counted(findings: list[Finding]) -> list[Finding]:
    kept = [finding for finding in findings if finding.category is not Category.LOST]
    lost = len(findings) - len(kept)
    if lost:
        kept[-1] = replace(kept[-1], lost_tests=lost)  # the finding about the job
    return kept

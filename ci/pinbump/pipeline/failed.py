"""--failed: the scope of a run that takes up only what did not pass in another, on that run's wheels."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, RUN_FILE, Pair, RetriedJob, RetriedTest, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.specs import Request, Selection
from pinbump.model.triage import Category, Verdict
from pinbump.pipeline.folder import RunFolder, shown_path, today
from pinbump.pipeline.scope import Scope, load_scope
from pinbump.sources.runs import stand_in
from pinbump.triage.edits import causes_on_baseline, retried_tests
from pinbump.triage.findings import Finding, Subject
from pinbump.triage.grouping import cause_id
from pinbump.triage.judge import Judge
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import pair_of
from pinbump.util.errors import InputError


def failed_scope(request: Request) -> Scope:
    """For what did not pass in `request.from_run`."""
    assert request.from_run
    folder = RunFolder(request.from_run)
    name = shown_path(folder.path)
    if not (folder.path / RUN_FILE).is_file():
        raise InputError(f"--failed: {name} holds no run. Name the folder of one: --failed RUN.")
    jobs = outstanding_jobs(folder)
    if not jobs:
        raise InputError(f"--failed: nothing failed in {name}, so there is nothing to run again.")
    scope = retrying(load_scope(request), jobs)
    if not scope.selections:
        where = ", ".join(f"{job.cell}/{job.suite}" for job in jobs)
        raise InputError(f"--failed: the matrix or the filters leave out all that failed in {name}: {where}.")
    filters = (f"--failed {shlex.quote(name)}", *scope.run.filters)
    of_that_run = folder.read_run().notes
    notes = tuple(note for note in scope.run.notes if note not in of_that_run)
    return replace(scope, run=replace(scope.run, filters=filters, notes=notes))


def keep_other_locks(scope: Scope, folder: RunFolder) -> None:
    """Those of the cells that are left out, so that the next `--failed`, `repro` or `shell` finds them."""
    for cell in scope.matrix.cells:
        lock = scope.locks.get(cell.id)
        if lock and cell.id in scope.run.deselected_cells:
            folder.write_lock(cell.id, lock, scope.spec(cell).project)


def retrying(scope: Scope, jobs: Sequence[RetriedJob]) -> Scope:
    """Every cell runs the same tests of a suite, since a baseline may serve several candidates."""
    chosen = [
        job for job in jobs if job.suite in scope.selections and job.cell not in scope.run.deselected_cells
    ]
    selections = {}
    for suite, asked in scope.selections.items():
        if of_suite := [job for job in chosen if job.suite == suite]:
            selections[suite] = _selection(asked, of_suite)
    needed = {job.cell for job in chosen} | {scope.matrix.cell(job.cell).baseline for job in chosen}
    others = tuple(cell.id for cell in scope.matrix.cells if cell.id not in needed)
    run = replace(scope.run, deselected_cells=others, narrowed=True, retried=tuple(jobs))
    repeat = max((test.repeat for job in chosen for test in job.tests), default=1)
    return replace(scope, run=run, selections=selections, repeat=max(scope.repeat, repeat))


def _selection(asked: Selection, jobs: Sequence[RetriedJob]) -> Selection:
    keywords = list(dict.fromkeys(filter(None, (jobs[0].keyword, asked.keyword))))
    keyword = " and ".join(f"({each})" for each in keywords) if len(keywords) > 1 else "".join(keywords)
    nodeids: dict[str, None] = {}
    for job in jobs:
        if job.nodeids is None:
            return replace(asked, keyword=keyword)
        nodeids |= dict.fromkeys(job.nodeids)
    return replace(asked, keyword=keyword, nodeids=tuple(nodeids))


def outstanding_jobs(folder: RunFolder) -> list[RetriedJob]:
    """From the results, not from the report: a run that was killed has none."""
    run = folder.read_run()
    results = {}
    for cell in run.cells:
        state = State.DESELECTED if cell.id in run.deselected_cells else State.MISSING
        results[cell.id] = replace(folder.read_result(cell.id) or stand_in(cell, run, state), run=run)
    judge = Judge(run.policy, Excuses(run.policy.known, today()))
    jobs = []
    for cell in run.cells:
        for suite in (COMPANIONS_JOB, *run.suites) if cell.baseline else ():
            pair = pair_of(results[cell.id], results[cell.baseline], suite)
            job = pair.retried if pair.candidate.state in LEFT_OUT else _outstanding(pair, judge)
            if job:
                jobs.append(job)
    return jobs


def _outstanding(pair: Pair, judge: Judge) -> RetriedJob | None:
    findings = [finding for finding in judge.findings_of(pair) if not finding.unless_others_judge]
    tests = _open_tests(pair, findings)
    went_wrong = _job_went_wrong(pair, findings)
    if not tests and not went_wrong:
        return None
    nodeids: tuple[str, ...] | None = _in_running_order(pair, tests)
    if not all(test.nodeid for test in tests) or any(map(_needs_other_tests, findings)):
        nodeids = None
    before = pair.retried
    if not before:
        return RetriedJob(
            pair.cell,
            pair.candidate.suite,
            tuple(tests),
            None if went_wrong else nodeids,
            went_wrong,
            pair.candidate.selection.keyword,
            others_judged=any(test.passed for test in pair.candidate.tests),
            failed_on_baseline=_failed_on_baseline(pair),
        )
    if went_wrong or any(test.blocked for test in tests):
        # A test that has been fixed may be one that another needs in order to fail.
        is_whole = before.nodeids is None or nodeids is None
        nodeids = None if is_whole else tuple(dict.fromkeys((*(before.nodeids or ()), *(nodeids or ()))))
    return replace(before, tests=tuple(tests), nodeids=nodeids, went_wrong=went_wrong)


def _open_tests(pair: Pair, findings: Sequence[Finding]) -> list[RetriedTest]:
    earlier = retried_tests(pair)
    has_result = {test.key for test in pair.candidate.tests} | {finding.test.key for finding in findings}
    # What a filter or an interrupt kept from running is still to be put right.
    tests = [test for key, test in earlier.items() if key not in has_result]
    on_baseline = {test.key: test for test in pair.baseline.tests}
    for finding in findings:
        if finding.subject is not Subject.TEST or not (finding.category.meaning.retried or finding.blocks):
            continue
        test = _retried(finding, on_baseline.get(finding.test.key))
        if before := earlier.get(finding.test.key):
            test = replace(
                test,
                repeat=max(test.repeat, before.repeat),
                was_lost=test.was_lost and before.was_lost,
                may_need_others=test.may_need_others and (before.may_need_others or not before.blocked),
                subtests=tuple(dict.fromkeys((*before.subtests, *test.subtests))),
            )
            if before.baseline_causes is not None:
                test = replace(test, baseline_causes=before.baseline_causes)
        tests.append(test)
    return tests


def _job_went_wrong(pair: Pair, findings: Sequence[Finding]) -> bool:
    if pair.retried and pair.retried.went_wrong and pair.candidate.selection.keyword != pair.retried.keyword:
        return True  # a part of the job does not show that the whole is well
    if any(each.subject is not Subject.TEST and each.effect is not Verdict.PASS for each in findings):
        return True
    if any(each.subject is Subject.JOB for each in findings):
        return False  # a known outage
    return pair.baseline.state not in (State.COMPLETED, State.DESELECTED)


def _needs_other_tests(finding: Finding) -> bool:
    """A test that has never failed on its own would look fixed if it ran alone."""
    if finding.effect is Verdict.PASS:
        return False
    for counts in finding.counts:
        alone = counts.on_candidate.alone
        if counts.order_matters or (alone.total and not alone.failed):
            return True
    return False


def _retried(finding: Finding, twin: TestResult | None) -> RetriedTest:
    """`twin` is the test on the baseline."""
    baseline_causes = causes_on_baseline(finding.pair, twin) if twin else None
    blocked = finding.effect is not Verdict.PASS
    repeat = 1
    for counts in finding.counts:
        if blocked and not counts.order_matters and not counts.candidate.always:
            repeat = max(repeat, counts.candidate.total)
        if counts.baseline.failed:
            baseline_causes = None  # it has failed so on the baseline without any edit
    if finding.category is Category.BROKEN_BY_EDIT:
        baseline_causes = ()
    elif finding.category is Category.BROKEN_TRUNK:
        baseline_causes = None
    headline = finding.causes[0].headline if finding.failures else finding.note
    nodeid = finding.test.nodeid
    if twin and twin.nodeid != nodeid:  # its parameters are spelt differently in each process
        nodeid = nodeid.partition("[")[0]
    failed_alone = any(counts.on_candidate.alone.failed for counts in finding.counts)
    varies = finding.test.function in finding.pair.candidate.varying
    return RetriedTest(
        *finding.test.key,
        nodeid,
        headline,
        cause_id(finding),
        blocked,
        baseline_causes,
        repeat,
        was_lost=finding.category is Category.LOST,
        may_need_others=blocked and not failed_alone,
        subtests=tuple(each.subtest for each in finding.failures if each.subtest and blocked and not varies),
    )


def _in_running_order(pair: Pair, tests: Sequence[RetriedTest]) -> tuple[str, ...]:
    places = {test.key: place for place, test in enumerate(pair.baseline.tests)}
    ordered = sorted(tests, key=lambda test: places.get(test.key, len(places)))
    return tuple(dict.fromkeys(test.nodeid for test in ordered))


def _failed_on_baseline(pair: Pair) -> tuple[TestKey, ...] | None:
    job = pair.baseline
    if job.state is not State.COMPLETED or job.not_run or job.selection.shard:
        return None
    return tuple(test.key for test in job.tests if test.outcome in (Outcome.FAILED, Outcome.FLAKY))

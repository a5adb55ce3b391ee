"""Folding the attempts at one cell into its result, whether they are shards, parts or later runs."""

from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import replace

from pinbump.model.cells import Role
from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import (
    LEFT_OUT,
    CellResult,
    Fault,
    JobResult,
    Rerun,
    Revision,
    State,
    joined_evidence,
)
from pinbump.model.specs import Selection, Shard

_OTHER_CODE = "it ran in part, and the result that has the rest is of other code or another wheel"
_RAN_THROUGH = (State.COMPLETED, State.DESELECTED)  # a shard with none of a suite's tests is deselected


def fold(results: Sequence[CellResult]) -> CellResult:
    """The oldest comes first. Only those of the newest one's wheel and code are joined with it."""
    built = [result for result in results if result.installed]
    newest = results[-1]
    if built and all(job.state in LEFT_OUT for job in newest.jobs):
        newest = built[-1]
    alike = [result for result in results if _identity(result) == _identity(newest)]
    others = [result for result in built if _identity(result) != _identity(newest)]
    jobs = []
    for suite in dict.fromkeys(job.suite for result in reversed(alike) for job in result.jobs):
        job = fold_jobs(_jobs_of(alike, suite), newest.cell.role)
        is_part = job.selection.keyword or job.selection.nodeids is not None
        if is_part and any(each.tests for each in _jobs_of(others, suite)):
            job = replace(job, proves_nothing=_OTHER_CODE)
        jobs.append(job)
    seconds: Counter[str] = Counter()
    for result in alike:
        seconds.update(result.seconds)
    return replace(newest, jobs=tuple(jobs), seconds=dict(seconds))


def _identity(result: CellResult) -> tuple[str, Revision]:
    return (result.installed.torch_sha256 if result.installed else "", result.run.revision)


def _jobs_of(results: Sequence[CellResult], suite: str) -> list[JobResult]:
    return [job for result in results for job in result.jobs if job.suite == suite]


def fold_jobs(attempts: Sequence[JobResult], role: Role) -> JobResult:
    """Of one suite. A job replaces an earlier one with the same selection, and a whole job all earlier."""
    shards = [job for job in attempts if job.selection.shard]
    standing: list[JobResult] = []
    for attempt in attempts:
        if attempt.selection.shard and attempt is not shards[-1]:
            continue
        job = _of_shards(shards, role) if attempt.selection.shard else attempt
        if job.state not in LEFT_OUT:
            is_whole = job.selection.is_whole and not job.not_run
            selected = (job.selection, job.not_run)
            standing = [
                each for each in standing if not is_whole and (each.selection, each.not_run) != selected
            ]
            standing.append(job)
    if len(standing) < 2:
        return standing[0] if standing else job
    ending = next((each for each in standing if each.state is not State.COMPLETED), standing[-1])
    collected_all = any(replace(each.selection, unless=()).is_whole for each in standing)
    selection = Selection() if collected_all else standing[-1].selection
    return replace(_combined(standing, ending, role), selection=selection)


def superseding(first: JobResult, again: JobResult, role: Role) -> JobResult:
    """A job, once another attempt of the same run has taken its place.

    A candidate's first failures stay on as attempts, or a regression that comes and goes would be lost.
    """
    again = replace(again, reruns=first.reruns, varying=first.varying, unconfirmed=first.unconfirmed)
    failed = tuple(test for test in first.tests if test.failures)
    if not failed or role == "baseline":
        return again
    as_attempt = Rerun(False, first.selection == again.selection, failed)
    return replace(again, reruns=(*first.reruns, as_attempt), crowded=first.crowded)


def _combined(parts: Sequence[JobResult], ending: JobResult, role: Role) -> JobResult:
    """`ending`, with the tests and conditions of all the parts."""
    tests: dict[TestKey, TestResult] = {}
    reruns = [rerun for part in parts for rerun in part.reruns]
    for part in parts:
        overruled = []
        for test in part.tests:
            if test.key not in tests or _overrules(test, tests[test.key], part, role):
                tests[test.key] = test
            elif (
                role == "candidate" and tests[test.key].outcome is Outcome.FAILED and not part.selection.shard
            ):
                overruled.append(test)
        if overruled:
            reruns.append(Rerun(False, False, tuple(overruled)))
    doubts = [part.proves_nothing for part in parts if any(test.passed for test in part.tests)]
    return replace(
        ending,
        tests=tuple(tests.values()),
        reruns=tuple(reruns),
        evidence=joined_evidence(parts),
        deleted=tuple(sorted({key for part in parts for key in part.deleted})),
        attempts_allowed=max((part.attempts_allowed or 0 for part in parts), default=0) or None,
        varying=tuple(sorted({key for part in parts for key in part.varying})),
        seconds=round(sum(part.seconds for part in parts), 2),
        reused_from=min((part.reused_from for part in parts if part.reused_from), default=""),
        unconfirmed=any(part.unconfirmed for part in parts),
        crowded=any(part.crowded for part in parts),
        proves_nothing=doubts[0] if doubts and all(doubts) else "",
        not_run=tuple(dict.fromkeys(key for part in parts for key in part.not_run if key not in tests)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        explanations=dict(ChainMap(*(part.explanations for part in reversed(parts)))),
    )


def _overrules(test: TestResult, earlier: TestResult, job: JobResult, role: Role) -> bool:
    """In doubt, the result counts that blocks: a failure on a candidate, and a pass on a baseline."""
    if role == "candidate":
        return earlier.outcome is not Outcome.FAILED and test.outcome is not Outcome.SKIPPED
    # A quick baseline ran each failure in its context, and the candidate's reruns were decided beside it.
    return not earlier.passed or bool(job.selection.unless)


def _of_shards(parts: Sequence[JobResult], role: Role) -> JobResult:
    """It has completed only if each part is there once, and all split the same tests in the same way."""
    numbered = sorted(
        ((part.selection.shard, part) for part in parts if part.selection.shard),
        key=lambda each: each[0].index,
    )
    ran = [part for _, part in numbered if part.state not in LEFT_OUT] or parts
    state, fault = ran[0].state, None
    if unfinished := [(shard, part) for shard, part in numbered if part.state not in _RAN_THROUGH]:
        # What the project's own code did may be a regression, which outranks a shard that is missing.
        shard, part = max(unfinished, key=lambda each: bool(each[1].fault and each[1].fault.in_project))
        state, fault = part.state, part.fault or Fault.said(f"shard {shard} did not complete")
    elif flaw := _flaw_of([shard for shard, _ in numbered], {part.split for part in parts}):
        state, fault = State.MISSING, Fault.said(flaw)
    unless = tuple(nodeid for part in ran for nodeid in part.selection.unless)
    selection = replace(ran[0].selection, shard=None, unless=unless)
    return replace(_combined(ran, ran[0], role), state=state, fault=fault, split="", selection=selection)


def _flaw_of(shards: Sequence[Shard], splits: set[str]) -> str:
    """Why these parts may not hold every test exactly once."""
    totals = sorted({shard.total for shard in shards})
    if len(totals) > 1:
        return f"the shards are of different splits, into {' and '.join(map(str, totals))}. Report one split"
    (total,) = totals
    times = Counter(shard.index for shard in shards)
    missing = [f"{index}/{total}" for index in range(1, total + 1) if not times[index]]
    repeated = [f"{index}/{total}" for index in sorted(times) if times[index] > 1]
    flaws = []
    if missing:
        flaws.append(f"there is no result for shard {', '.join(missing)}")
    if repeated:
        flaws.append(f"there are several results for shard {', '.join(repeated)}")
    if flaws:
        return f"{', and '.join(flaws)}. Report each shard once"
    if len(splits) > 1:
        return (
            "the shards did not split the same tests in the same way. "
            "Give each the same code, options and --history, and keep random values out of test ids"
        )
    return ""

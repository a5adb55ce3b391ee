"""Triage of two sets of JUnit results, with no matrix."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import Fault, JobResult, Pair, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Row, Triage
from pinbump.triage.findings import about_run
from pinbump.triage.grouping import Lister
from pinbump.triage.judge import Judge, judged_square
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import with_twins
from pinbump.triage.verdict import assemble
from pinbump.util.text import count

SUITE = "tests"
_ABSENT = JobResult(SUITE, State.MISSING, fault=Fault.said("the candidate has no file for this job"))
# The words of a file's path that say where its tests ran. A test never moves from one such place to another.
_PLATFORM = re.compile(
    r"""(?ix)(?<![a-z])(?:
    (?:py(?:thon)?|cp|cu(?:da)?|rocm|sm|gcc|clang|msvc|ubuntu|macos|windows|(?:b?fp?|u?int))[-_]?\d[\d.]*
    |\d+\.\d+|x86(?:_64)?|x64|amd64|arm(?:64)?|aarch64|riscv|linux|ubuntu|mac(?:os)?|osx|darwin|win(?:dows)?
    |android|ios|cpu|gpu|cuda|rocm|hip|xpu|tpu|hpu|npu|mps|metal|mlx|vulkan|xnnpack|coreml|qnn|qualcomm|tosa
    |ethosu?|cadence|openvino|tensorrt|onnx|webgpu|wasm|portable|eager|inductor|debug|asan)(?![a-z])"""
)
_NUMBERS = re.compile(r"\d+")


def triage_jobs(baseline: Mapping[str, JobResult], candidate: Mapping[str, JobResult], today: date) -> Triage:
    judge = Judge(Policy(), Excuses((), today), ran_the_jobs=False)
    findings = [] if baseline else [about_run("the baseline's folder holds no XML file")]
    baseline = _with_tests_moved(baseline, candidate)
    pairs, rows, notes = [], [], []
    for job in sorted({*baseline, *candidate}):
        pair = Pair(job, job, candidate.get(job, _ABSENT), baseline.get(job, _ABSENT), traits={"job": job})
        pairs.append(with_twins(pair))
        of_job = judge.findings_of(pairs[-1])
        findings += of_job
        rows.append(Row(job, "candidate", (judged_square(pair, of_job),)))
        if pair.baseline.state is not State.COMPLETED:
            fault = pair.baseline.fault if job in baseline else None
            why = fault.failure.message if fault else "it has no file"
            notes.append(f"{job} has no baseline to be compared with: {why}")
    lister = Lister(pairs, today, repro=lambda finding: "")
    triage = assemble(findings, judge, lister, rows, f"compared {count(len(rows), 'job')}")
    return replace(triage, suites=(SUITE,), notes=(*notes, *triage.notes))


def _with_tests_moved(
    baseline: Mapping[str, JobResult], candidate: Mapping[str, JobResult]
) -> Mapping[str, JobResult]:
    """Put each of the baseline's tests in the file that holds it now, where that was renamed or resharded."""
    if len({*baseline, *candidate}) == 1:
        return baseline
    left, arrived = _unmatched(baseline, candidate), _unmatched(candidate, baseline)
    moved: dict[str, list[TestResult]] = {}
    gone: dict[str, set[TestKey]] = {}
    for identity, (old_job, test) in left.items():
        new_job = arrived[identity][0] if identity in arrived else ""
        if new_job and _is_same_job(old_job, new_job, baseline, candidate):
            moved.setdefault(new_job, []).append(test)
            gone.setdefault(old_job, set()).add(test.key)
    jobs = dict(baseline)
    for job, keys in gone.items():
        jobs[job] = replace(jobs[job], tests=tuple(test for test in jobs[job].tests if test.key not in keys))
        if not jobs[job].tests and job not in candidate:
            del jobs[job]
    for job, tests in moved.items():
        there = jobs.get(job, JobResult(SUITE, State.COMPLETED))
        jobs[job] = replace(there, tests=(*there.tests, *tests))
    return jobs


def _unmatched(
    side: Mapping[str, JobResult], other: Mapping[str, JobResult]
) -> dict[object, tuple[str, TestResult]]:
    """The tests that the other side's file lacks, by platform and name, where that names one alone."""
    found = []
    for job, result in side.items():
        theirs = {test.key for test in other[job].tests} if job in other else set()
        platform = frozenset(word.lower() for word in _PLATFORM.findall(job))
        found += [((platform, test.key), (job, test)) for test in result.tests if test.key not in theirs]
    uses = Counter(identity for identity, _ in found)
    return {identity: place for identity, place in found if uses[identity] == 1}


def _is_same_job(
    old: str, new: str, baseline: Mapping[str, JobResult], candidate: Mapping[str, JobResult]
) -> bool:
    """Shards differ only in their numbers. A file that was renamed, split or joined is gone, or is new."""
    are_shards = _NUMBERS.sub("", old) == _NUMBERS.sub("", new)
    return are_shards or old not in candidate or new not in baseline

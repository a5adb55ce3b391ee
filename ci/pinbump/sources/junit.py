"""Two folders of JUnit files, one job each. A file is paired with the baseline's of the same path."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.jobs.junit import UnreadableJUnit, read_junit
from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import Fault, JobResult, Pair, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Row, Triage
from pinbump.triage.driver import Source, SourceJob
from pinbump.triage.findings import Finding, about_run
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import with_twins
from pinbump.util.errors import InputError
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
_NAME_THE_FOLDERS = "name the folders that hold each side's results"
_NUMBERS = re.compile(r"\d+")


def read_jobs(folder: Path) -> dict[str, JobResult]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the JUnit XML files.")
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".xml" and not path.is_dir())
    return {file.relative_to(folder).with_suffix("").as_posix(): _read_job(file) for file in files}


def _read_job(file: Path) -> JobResult:
    try:
        return JobResult(SUITE, State.COMPLETED, read_junit(file))
    except UnreadableJUnit as error:
        return JobResult(SUITE, State.UNREADABLE, fault=Fault.said(str(error)))


class JUnitSource(Source):
    def __init__(
        self, baseline: Mapping[str, JobResult], candidate: Mapping[str, JobResult], policy: Policy
    ) -> None:
        self.policy, self._candidate = policy, candidate
        self._baseline = _with_tests_moved(baseline, candidate)
        self._jobs = sorted({*self._baseline, *candidate})

    def rows(self) -> Iterator[tuple[Row, list[SourceJob]]]:
        for job in self._jobs:
            now, before = self._candidate.get(job, _ABSENT), self._baseline.get(job, _ABSENT)
            pair = with_twins(Pair(job, job, now, before, traits={"job": job}))
            yield Row(job, "candidate", ()), [SourceJob(pair)]

    def extent(self) -> str:
        return f"compared {count(len(self._jobs), 'job')}"

    def about_run(self, pairs: Sequence[Pair], found: Sequence[Finding], excuses: Excuses) -> list[Finding]:
        if not self._baseline:
            return [about_run("the baseline's folder holds no XML file", next_step=_NAME_THE_FOLDERS)]
        # A `known` entry can excuse a job that is missing, but it cannot stand in for every test.
        if not any(pair.candidate.tests for pair in pairs) and all(each.known for each in found):
            return [about_run("no candidate ran any test", next_step=_NAME_THE_FOLDERS)]
        return []

    def describe(self, triage: Triage) -> Triage:
        notes = []
        for job in self._jobs:
            before = self._baseline.get(job)
            if not before or before.fault:
                why = before.fault.failure.message if before and before.fault else "it has no file"
                notes.append(f"{job} has no baseline to be compared with: {why}")
        return replace(triage, source="junit", notes=(*notes, *triage.notes))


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
    """Whether two files are shards of one job, or one was renamed, split or joined into the other."""
    are_shards = _NUMBERS.sub("", old) == _NUMBERS.sub("", new)
    return are_shards or old not in candidate or new not in baseline

"""Which tests judged the bump. One that fails or is skipped on both sides examined nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import Pair, State
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Category, Unexamined
from pinbump.triage.classify import PASSES_UNEXPECTEDLY
from pinbump.triage.findings import Finding, Subject
from pinbump.util.text import one_line

LEAST_FOR_ONE_CAUSE = 5
_NAMED = 20
# A name with a dot is a module of a package that is there.
_MISSING_PACKAGE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_UNITTEST_IMPORT = "unittest.loader._FailedTest"
_DEVICE = re.compile(r"(?i)(?<![a-z])(cuda|rocm|hip|xpu|mps|tpu|xla|hpu|npu|gpu|accelerator)s?(?![a-z])")
# The words by which a skip may mean the accelerator that a cell has, by the start of its name.
_OWN_DEVICE = {"cu": {"cuda"}, "rocm": {"rocm", "hip", "cuda"}, "xpu": {"xpu"}}

_FIX_ON_BASELINE = "Make it pass on the baseline; until then it cannot show a regression"
_MEET_CONDITION = "Give the cells what the skip asks for, or test on a cell that has it"


@dataclass
class _Members:
    count: int = 0
    cells: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)


def signs_of_a_broken_harness(pair: Pair, findings: Sequence[Finding]) -> list[str]:
    """Failures on both sides that are too wide to be ordinary broken tests."""
    broken = [each for each in findings if each.category is Category.BROKEN_TRUNK and not each.known]
    if modules := [finding for finding in broken if finding.test.classname in ("", _UNITTEST_IMPORT)]:
        return sorted({_why_not_imported(finding) for finding in modules})
    ran = sum(test.outcome is not Outcome.SKIPPED for test in pair.candidate.tests)
    if len(broken) < max(LEAST_FOR_ONE_CAUSE, ran / 2):
        return []
    tests_by_cause = Counter(cause.key for finding in broken for cause in finding.causes)
    key, tests = tests_by_cause.most_common(1)[0]
    if tests < LEAST_FOR_ONE_CAUSE or tests <= ran / 2:
        return []
    headline = min(cause.headline for finding in broken for cause in finding.causes if cause.key == key)
    return [f"one cause fails {tests:,} of {ran:,} tests on both sides: {headline}"]


def _why_not_imported(finding: Finding) -> str:
    if name := _missing_package(finding):
        return f"tests cannot be imported on either side, for want of the package {name}; add it to `install`"
    return f"tests cannot be imported on either side: {finding.causes[0].headline}"


def lacks_its_device(pair: Pair) -> bool:
    """Whether every test was skipped for want of a device that the cell is not meant to have."""
    accelerator = pair.traits.get("accelerator", "cpu")
    own = next((words for start, words in _OWN_DEVICE.items() if accelerator.startswith(start)), set())
    own = own and own | {"gpu", "accelerator"}
    tests = pair.candidate.tests
    if pair.candidate.proves_nothing and not pair.is_builtin:
        tests = tuple(test for test in tests if not test.passed)  # all but the command that started them
    for test in tests:
        named = _DEVICE.findall(test.skip_reason) or _DEVICE.findall(f"{pair.candidate.suite} {test.label}")
        if test.outcome is not Outcome.SKIPPED or not named or own.intersection(map(str.lower, named)):
            return False
    return bool(tests)


def _missing_package(finding: Finding) -> str:
    """The package for want of which a whole module cannot be imported."""
    if finding.test.classname not in ("", _UNITTEST_IMPORT):
        return ""
    for cause in finding.causes:
        if found := _MISSING_PACKAGE.search(cause.key):
            return found[1]
    return ""


def coverage_of(pairs: Sequence[Pair], findings: Sequence[Finding]) -> tuple[int, tuple[Unexamined, ...]]:
    """How many tests judged the bump, and the others by reason, the largest group first."""
    by_job: dict[str, dict[TestKey, Finding]] = {}
    groups: dict[tuple[str, str], _Members] = {}
    for finding in findings:
        if finding.subject is Subject.TEST:
            by_job.setdefault(finding.pair.job, {})[finding.test.key] = finding
        elif finding.lost_tests:
            reason = f"the job's state is: {finding.pair.candidate.state.words}"
            members = groups.setdefault((reason, "See the problems with whole jobs"), _Members())
            members.count += finding.lost_tests
            members.cells.add(finding.pair.cell)
    judged = 0
    for pair in pairs:
        if pair.is_check or pair.candidate.suite == COMPANIONS_JOB:
            continue
        found = by_job.get(pair.job, {})
        judged += _count_judging(pair, found)
        for test, reason, remedy in _unexamined(pair, found):
            members = groups.setdefault((reason, remedy), _Members())
            members.count += 1
            members.cells.add(pair.cell)
            members.labels.add(one_line(test.nodeid or "::".join(filter(None, test.key))))
    unexamined = []
    for (reason, remedy), members in sorted(groups.items(), key=lambda item: (-item[1].count, item[0])):
        cells, named = tuple(sorted(members.cells)), tuple(sorted(members.labels)[:_NAMED])
        unexamined.append(Unexamined(reason, remedy, members.count, cells, named))
    return judged, tuple(unexamined)


def judged_on_builtin_models(pairs: Sequence[Pair], findings: Sequence[Finding]) -> int:
    """How many of the tests that judged the bump ran none of the project's code."""
    judged = 0
    for pair in (each for each in pairs if each.is_builtin):
        tests = tuple(filter(pair.is_on_builtin_models, pair.candidate.tests))
        own = [each for each in findings if each.subject is Subject.TEST and each.pair is pair]
        found = {each.test.key: each for each in own if pair.is_on_builtin_models(each.test)}
        judged += _count_judging(replace(pair, candidate=replace(pair.candidate, tests=tests)), found)
    return judged


def _count_judging(pair: Pair, findings: Mapping[TestKey, Finding]) -> int:
    listed = sum(finding.category.meaning.judges for finding in findings.values())
    passed = sum(test.passed and test.key not in findings for test in pair.candidate.tests)
    return listed + passed - len(_uncompared(pair, findings))


def _uncompared(pair: Pair, findings: Mapping[TestKey, Finding]) -> list[TestResult]:
    """The tests that passed, and that the baseline did not get to."""
    baseline = pair.baseline
    if baseline.state in (State.COMPLETED, State.DESELECTED):
        return []
    reached = {test.key for test in baseline.tests} | set(findings)
    return [test for test in pair.candidate.tests if test.passed and test.key not in reached]


def _unexamined(pair: Pair, findings: Mapping[TestKey, Finding]) -> Iterator[tuple[TestResult, str, str]]:
    for test in _uncompared(pair, findings):
        yield test, "passes, and has no result on the baseline", "Get the baseline to run it"
    for finding in findings.values():
        if finding.category is Category.UNCLASSIFIED and finding.passes_unexpectedly:
            yield finding.test, PASSES_UNEXPECTEDLY, "Remove the mark, or limit it to the old torch"
        elif remedy := finding.category.meaning.remedy:
            yield finding.test, finding.category.words, remedy
        elif finding.category is Category.BROKEN_TRUNK and (package := _missing_package(finding)):
            yield finding.test, f"the package {package} is missing on both sides", "Add it to `install`"
        elif finding.category is Category.BROKEN_TRUNK:
            yield finding.test, f"fails on both sides: {finding.causes[0].headline}", _FIX_ON_BASELINE
    skipped = [test for test in pair.candidate.tests if test.outcome is Outcome.SKIPPED]
    failed_before = {test.key for test in pair.baseline.tests if test.outcome is Outcome.FAILED}
    for test in skipped:
        if test.key in findings or test.key in pair.candidate.deleted:
            continue
        if test.key in failed_before:
            yield test, "fails on the baseline, and is skipped on the candidate", _FIX_ON_BASELINE
        else:
            yield test, f"skipped: {one_line(test.skip_reason, 200) or 'no reason given'}", _MEET_CONDITION

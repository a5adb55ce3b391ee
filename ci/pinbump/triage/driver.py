"""The one driver of triage: from the jobs of any source to findings, a verdict and its first sentence."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from pinbump.evidence import KINDS
from pinbump.model.outcomes import Outcome
from pinbump.model.results import LEFT_OUT, JobResult, Pair, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Category, JobSummary, Problem, Row, Triage, Verdict, worst
from pinbump.triage.classify import PASSES_UNEXPECTEDLY
from pinbump.triage.coverage import coverage_of, judged_on_builtin_models
from pinbump.triage.explanations import with_explained_differences, with_leads
from pinbump.triage.findings import Finding, Subject, about_run
from pinbump.triage.grouping import merged_differences, problems_of, tests_and_causes
from pinbump.triage.judge import Judge
from pinbump.triage.known import Excuses
from pinbump.triage.next_step import next_step
from pinbump.util.text import count


@dataclass(frozen=True)
class SourceJob:
    """One job of the grid. One that is not compared, such as a baseline's, is paired with itself."""

    pair: Pair
    is_compared: bool = True
    problem: str = ""  # why a job that is not compared makes the run inconclusive
    log: str = ""  # from the report's folder


class Source(ABC):
    """Results to triage, wherever they came from."""

    policy: Policy
    ran_the_jobs = False  # pinbump knows their harness, so it can tell when that is broken

    @abstractmethod
    def rows(self) -> Iterable[tuple[Row, Sequence[SourceJob]]]:
        """Each row of the grid, still without its summaries, and its jobs."""

    @abstractmethod
    def extent(self) -> str:
        """How much was compared, to end the first sentence. It holds only pinbump's own words."""

    @abstractmethod
    def about_run(self, pairs: Sequence[Pair], found: Sequence[Finding], excuses: Excuses) -> list[Finding]:
        """What is wrong with the results as a whole, given what was found in each job."""

    @abstractmethod
    def describe(self, triage: Triage) -> Triage:
        """Add what only the source knows: its name, its time and its notes."""

    def repro(self, finding: Finding) -> str:
        """A command that shows a failure again, if there is one."""
        return ""


def triage_source(source: Source, today: date) -> Triage:
    judge = Judge(source.policy, Excuses(source.policy.known, today), source.ran_the_jobs)
    pairs: list[Pair] = []
    findings: list[Finding] = []
    grid = []
    for row, jobs in source.rows():
        found = _findings_in_row(judge, jobs)
        pairs += [job.pair for job in jobs if job.is_compared]
        findings += [finding for of_job in found for finding in of_job]
        grid.append(replace(row, squares=tuple(map(_judged_summary, jobs, found))))
    findings += source.about_run(pairs, findings, judge.excuses)

    differences = merged_differences(findings)
    notes, evidence = list(judge.excuses.warnings), {}
    for kind in KINDS.values():
        concluded = kind.conclude(pairs, [each for each in differences if each.evidence == kind.name])
        findings += map(about_run, concluded.doubts)
        notes += concluded.notes
        evidence.update(concluded.json)

    tests, causes = tests_and_causes(findings, pairs, today, source.repro)
    judged, unexamined = coverage_of(pairs, findings)
    verdict = worst(*{finding.effect for finding in findings})
    triage = Triage(
        verdict=verdict,
        next_step=next_step(findings) if verdict is Verdict.INCONCLUSIVE else "",
        sentence="",
        suites=tuple(job.suite for job in grid[0].squares) if grid else (),
        grid=tuple(grid),
        causes=causes,
        problems=problems_of(findings),
        tests=tests,
        observations=differences,
        evidence=evidence,
        judged=judged,
        judged_on_builtin_models=judged_on_builtin_models(pairs, findings),
        unexamined=unexamined,
        known=judge.excuses.uses(),
        notes=tuple(dict.fromkeys(notes)),
    )
    # It holds counts and pinbump's own words only, so it is safe in any format.
    counts = ", ".join(_counts(triage, flaky_blocks=source.policy.flaky_blocks))
    sentence = f"{triage.verdict.value.capitalize()}: {counts}; {source.extent()}. {_reach(triage)}"
    return with_leads(with_explained_differences(source.describe(replace(triage, sentence=sentence)), pairs))


def _findings_in_row(judge: Judge, jobs: Sequence[SourceJob]) -> list[list[Finding]]:
    """For each of one cell's jobs."""
    found = []
    for job in jobs:
        if job.is_compared:
            found.append(judge.findings_of(job.pair))
        else:
            found.append([judge.about_job(job.pair, job.problem)] if job.problem else [])
    findings = [finding for of_job in found for finding in of_job]
    if not any(finding.unless_others_judge for finding in findings):
        return found
    pairs = [job.pair for job in jobs if job.is_compared]
    if coverage_of(pairs, findings)[0] == judged_on_builtin_models(pairs, findings):
        return found
    return [[finding for finding in of_job if not finding.unless_others_judge] for of_job in found]


def summary_of(job: JobResult, *, is_check: bool = False) -> JobSummary:
    """A job's counts, before it is judged."""
    outcomes = Counter(test.outcome for test in job.tests)
    passed = outcomes[Outcome.PASSED] + outcomes[Outcome.FLAKY]
    failed = 0 if is_check else outcomes[Outcome.FAILED]  # much that a check looks up is in no torch
    skipped = outcomes[Outcome.SKIPPED]
    return JobSummary(job.suite, job.state, None, passed, failed, skipped, not_needed=len(job.not_run))


def _judged_summary(job: SourceJob, findings: Sequence[Finding]) -> JobSummary:
    effect: Verdict | None = worst(*{finding.effect for finding in findings})
    excused = any(finding.known and finding.category.effect is not Verdict.PASS for finding in findings)
    tests = job.pair.candidate.tests
    is_idle = job.pair.candidate.state in LEFT_OUT or (
        tests and all(test.outcome is Outcome.SKIPPED for test in tests)
    )
    if effect is Verdict.PASS and (excused or not job.is_compared or is_idle):
        effect = None  # not blocking is not the same as green
    counts = Counter(finding.category for finding in findings if finding.subject is Subject.TEST)
    categories = {each: counts[each] for each in Category if counts[each]}
    summary = summary_of(job.pair.candidate, is_check=job.pair.is_check)
    differences = sum(finding.difference.blocks for finding in findings if finding.difference)
    return replace(summary, effect=effect, categories=categories, differences=differences, log=job.log)


def _counts(triage: Triage, *, flaky_blocks: bool) -> list[str]:
    open_tests = [test for test in triage.tests if not test.known]
    counts = Counter(test.category for test in open_tests)
    unexpected = sum(
        test.category is Category.UNCLASSIFIED and test.note == PASSES_UNEXPECTEDLY for test in open_tests
    )
    counts[Category.UNCLASSIFIED] -= unexpected
    blamed = [test for test in open_tests if test.category.section is Category.NEW]
    parts = ["no new failure"] if triage.verdict is Verdict.PASS else []
    if blamed:
        causes = count(len({test.cause for test in blamed}), "cause")
        parts.append(f"{count(len(blamed), 'new failure')} from {causes}")
    parts += _problems([problem for problem in triage.problems if problem.effect is not Verdict.PASS])
    known = len(triage.tests) - len(open_tests) + sum(bool(problem.known) for problem in triage.problems)
    known += sum(bool(each.known) for each in triage.observations)
    blocking = Counter(each.evidence for each in triage.observations if each.blocks)
    parts += [KINDS[kind].counted(number) for kind, number in blocking.items()]
    numbered = [(unexpected, "expected to fail and now passing")]
    for category in Category:
        if words := category.meaning.counted_as:
            blocks = flaky_blocks and category is Category.FLAKY
            numbered.append((counts[category], f"{words} (blocking)" if blocks else words))
    numbered.append((known, "known"))
    return parts + [f"{number:,} {words}" for number, words in numbered if number]


def _problems(problems: Sequence[Problem]) -> list[str]:
    cells: dict[str, set[str]] = {}
    for problem in problems:
        if problem.state:
            words = "a job that proves nothing" if problem.state is State.COMPLETED else problem.state.words
            cells.setdefault(words, set()).update(problem.cells)
    of_the_run = [problem.headline for problem in problems if not problem.state]
    return [*of_the_run, *(f"{words} ({count(len(ids), 'cell')})" for words, ids in cells.items())]


def _reach(triage: Triage) -> str:
    others = sum(group.count for group in triage.unexamined)
    if not triage.judged and not others:
        return "No test was run."
    sentence = f"{count(triage.judged, 'test')} judged the bump, and {others:,} could not."
    if not (builtin := triage.judged_on_builtin_models):
        return sentence
    which = "All" if builtin == triage.judged else f"{builtin:,}"
    return f"{sentence} {which} of those that did ran pinbump's own models, not the project's code."

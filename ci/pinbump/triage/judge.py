"""From pairs of jobs to tests, causes and problems."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from pinbump.causes import cause_of, short_trace
from pinbump.model.outcomes import Outcome
from pinbump.model.results import LEFT_OUT, JobResult, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Category, Group, ListedTest, Problem, Square, Verdict, worst
from pinbump.triage.classify import Finding, Pair, classify
from pinbump.triage.known import Excuses
from pinbump.triage.observations import differences
from pinbump.util.storage import short_hash
from pinbump.util.text import one_line


def square_of(job: JobResult, effect: Verdict | None = None) -> Square:
    outcomes = Counter(test.outcome for test in job.tests)
    passed = outcomes[Outcome.PASSED] + outcomes[Outcome.FLAKY]
    return Square(job.suite, job.state, effect, passed, outcomes[Outcome.FAILED], outcomes[Outcome.SKIPPED])


@dataclass
class Judge:
    """Takes pairs one by one, then gives what they add up to."""

    policy: Policy
    today: date
    repro: Callable[[Finding], str] = lambda finding: ""
    pairs: list[Pair] = field(default_factory=list)
    _findings: list[tuple[Finding, str]] = field(default_factory=list)
    _problems: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.excuses = Excuses(self.policy.known, self.today)

    def _effect_of(self, category: Category, known: str) -> Verdict:
        if known:
            return Verdict.PASS
        return (
            Verdict.REGRESSION if category is Category.FLAKY and self.policy.flaky_blocks else category.effect
        )

    def take(self, pair: Pair) -> Square:
        self.pairs.append(pair)
        judged = [
            (
                finding,
                ""
                if finding.category in (Category.FIXED, Category.DELETED)
                else self.excuses.for_test(finding),
            )
            for finding in classify(pair)
        ]
        self._findings += judged
        effects = [self._effect_of(finding.category, known) for finding, known in judged]
        square = square_of(pair.candidate)
        if problem := self._problem_of(pair, square, judged):
            effects.append(problem.effect)
        blocking = self.policy.blocking_observations
        if blocking and any(difference.blocks for difference in differences([pair], blocking)):
            effects.append(Verdict.REGRESSION)
        counts = Counter(finding.category for finding, _ in judged)
        excused = any(known for finding, known in judged if finding.category.effect is not Verdict.PASS)
        effect: Verdict | None = worst(*effects)
        if effect is Verdict.PASS and (excused or problem or pair.candidate.state in LEFT_OUT):
            effect = None  # not blocking is not the same as green
        return replace(
            square, effect=effect, categories={each: counts[each] for each in Category if counts[each]}
        )

    def add_problem(
        self, cell: str, job: JobResult, effect: Verdict, headline: str = "", known: str = ""
    ) -> Problem:
        failure = job.fault.failure if job.fault else None
        said = one_line(failure.message.partition("\n")[0], 900) if failure else ""
        headline = headline or ": ".join(filter(None, (job.state.words, said)))
        known = known or self.excuses.for_job(cell, headline, failure)
        trace = short_trace(failure) if failure and failure.text else ""
        problem = Problem(
            Verdict.PASS if known else effect, headline, (cell,), (job.suite,), job.state, trace, known
        )
        self._problems.append(problem)
        return problem

    def _problem_of(self, pair: Pair, square: Square, judged: list[tuple[Finding, str]]) -> Problem | None:
        job = pair.candidate
        if job.state in LEFT_OUT:
            return None
        failing = [
            known for finding, known in judged if finding.failures and finding.category is not Category.FIXED
        ]
        # A command with no JUnit file is its one test: what excuses the test excuses the job.
        all_known = failing[0] if failing and all(failing) else ""
        if job.state is not State.COMPLETED:
            # The baseline got through this job, so what the project's code did here is down to the bump.
            blamed = job.fault and job.fault.in_project and pair.baseline.state is State.COMPLETED
            same = job.fault and any(job.fault.failure in finding.failures for finding, _ in judged)
            effect = Verdict.REGRESSION if blamed else Verdict.INCONCLUSIVE
            return self.add_problem(pair.cell, job, effect, known=all_known if same else "")
        rescued = any(finding.category is Category.FLAKY for finding, _ in judged)
        all_deleted = (
            not job.tests and judged and all(finding.category is Category.DELETED for finding, _ in judged)
        )
        if any(self._effect_of(finding.category, known) is Verdict.REGRESSION for finding, known in judged):
            return None
        if job.unconfirmed and pair.baseline.reused_from:
            why = "the run ended before the baseline's reused result was checked"
            return self.add_problem(pair.cell, job, Verdict.INCONCLUSIVE, why)
        if why := _unexplained_ending(pair):
            return self.add_problem(pair.cell, job, Verdict.INCONCLUSIVE, why)
        if square.passed or rescued or all_deleted:
            return None
        why = "no test passed, which is also what a broken harness looks like"
        return self.add_problem(
            pair.cell, job, Verdict.INCONCLUSIVE, why if job.tests else "the job holds no tests", all_known
        )

    def problems(self) -> tuple[Problem, ...]:
        """One per headline, the gravest first."""
        merged: dict[tuple[str, str, Verdict], Problem] = {}
        for problem in sorted(self._problems, key=lambda each: each.cells):
            first = merged.setdefault(key := (problem.headline, problem.known, problem.effect), problem)
            cells, suites = {*first.cells, *problem.cells}, {*first.suites, *problem.suites}
            merged[key] = replace(first, cells=tuple(sorted(cells)), suites=tuple(sorted(suites)))
        return tuple(
            sorted(merged.values(), key=lambda p: (-list(Verdict).index(p.effect), p.cells, p.headline))
        )

    def tests_and_causes(self) -> tuple[tuple[ListedTest, ...], tuple[Group, ...]]:
        self._findings.sort(key=lambda judged: (judged[0].pair.job, judged[0].test.key))
        entries: list[ListedTest] = []
        members: dict[tuple[Category, str, str], list[int]] = {}
        for place, (finding, known) in enumerate(self._findings):
            pair, test = finding.pair, finding.test
            cause = short_hash("\n".join(cause.key for cause in finding.causes) or finding.note)
            section = Category.NEW if finding.category is Category.CHANGED else finding.category
            members.setdefault((section, known, cause), []).append(place)
            where = (pair.cell, pair.candidate.suite, cause, test.nodeid)
            entries.append(ListedTest(pair.job, *test.key, finding.category, *where, finding.note, known))
        groups = [self._group(*key, places) for key, places in members.items()]
        groups.sort(
            key=lambda group: (
                list(Category).index(group.section),
                -len(group.tests),
                group.headline,
                group.id,
            )
        )
        return tuple(entries), tuple(groups)

    def _group(self, section: Category, known: str, cause: str, places: list[int]) -> Group:
        findings = [self._findings[place][0] for place in places]
        pairs = list({finding.pair.job: finding.pair for finding in findings}.values())
        # A changed test has the baseline's message to show beside its own.
        sample = next((finding for finding in findings if finding.baseline_failures), findings[0])
        before = sample.baseline_failures[:1]
        return Group(
            id=cause,
            section=section,
            headline=" + ".join(dict.fromkeys(each.headline for each in sample.causes[:3]))
            or one_line(sample.note),
            cells=tuple(sorted({pair.cell for pair in pairs})),
            suites=tuple(sorted({pair.candidate.suite for pair in pairs})),
            tests=tuple(places),
            trace=short_trace(sample.failures[0]) if sample.failures else "",
            baseline_headline=cause_of(before[0], sample.pair.baseline_torch).headline if before else "",
            baseline_trace=short_trace(before[0]) if before else "",
            only_on=_only_on(pairs, self.pairs),
            repro="" if section in (Category.FIXED, Category.DELETED) else self.repro(sample),
            known=known,
            blocks=section is Category.FLAKY and self.policy.flaky_blocks,
        )


def _unexplained_ending(pair: Pair) -> str:
    """An old failure makes a command fail anyway, so it could hide a new fault of the command's own."""
    now, before = pair.candidate, pair.baseline
    if now.exit_status and before.exit_status not in (0, now.exit_status):
        return f"exit status {now.exit_status}, and {before.exit_status} on the baseline"
    if now.exit_status and now.junit_files < before.junit_files:
        return f"the command failed after {now.junit_files} of the baseline's {before.junit_files} files"
    return ""


def _only_on(affected: Sequence[Pair], everything: Sequence[Pair]) -> str:
    """What the affected cells share, where the same suites ran without it and were spared."""
    suites, cells = {pair.candidate.suite for pair in affected}, {pair.cell for pair in affected}
    ran = [p for p in everything if p.candidate.suite in suites and p.candidate.state is State.COMPLETED]
    spared = [pair.traits for pair in ran if pair.cell not in cells]
    shared = {
        axis: value
        for axis, value in affected[0].traits.items()
        if all(pair.traits[axis] == value for pair in affected)
        and any(traits[axis] != value for traits in spared)
    }
    return ", ".join(shared.values())

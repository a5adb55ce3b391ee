"""What `pinbump supported` found. supported.json is this, and the table is drawn from it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pinbump.bisect.answer import BreakCause, Tried, group_by_cause
from pinbump.model.blocks import Block, Bullets, Grid, Heading, Paragraph, Quoted
from pinbump.model.outcomes import Outcome
from pinbump.model.results import CellResult
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Verdict
from pinbump.supported.declared import Declared, Release, joined
from pinbump.supported.failures import known_failures
from pinbump.supported.search import RangeSearch
from pinbump.util.text import count, one_line

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
_OUTCOMES = {"good": PASS, "bad": FAIL, "skipped": INCONCLUSIVE}
_EFFECTS = {PASS: Verdict.PASS, FAIL: Verdict.REGRESSION, INCONCLUSIVE: Verdict.INCONCLUSIVE}
_CAUSES_SHOWN = 5


@dataclass(frozen=True)
class VersionRow:
    version: str
    python: str
    outcome: str  # pass, fail or inconclusive
    reason: str = ""
    causes: tuple[BreakCause, ...] = ()
    cell: str = ""  # empty if it could not be tried
    passed: int = 0
    failed: int = 0
    skipped: int = 0


@dataclass(frozen=True)
class Support:
    declared: str
    lowest_passing: str | None
    versions: tuple[VersionRow, ...]  # oldest first
    highest_passing: str | None
    requirement: str | None  # that would be true
    declared_in: str
    channel: str
    untested: tuple[str, ...]  # the search had no need of them
    notes: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        outcomes = {row.outcome for row in self.versions}
        if FAIL in outcomes:
            return Verdict.REGRESSION
        return Verdict.INCONCLUSIVE if INCONCLUSIVE in outcomes else Verdict.PASS


def support_of(
    declared: Declared, search: RangeSearch, keyword: str = "", suites: Sequence[str] = ()
) -> Support:
    releases, tried = search.releases, search.tried()
    rows = {}
    for place, release in enumerate(releases):
        if place in tried:
            rows[place] = _row(release, tried[place], search.results[place].result)
        elif release.obstacle:
            rows[place] = VersionRow(
                str(release.choice.version), release.choice.python, INCONCLUSIVE, release.obstacle
            )
    versions = [release.choice.version for release in releases]
    passing = [row.version for row in rows.values() if row.outcome == PASS]
    filters = [
        *(f"--suite {suite}" for suite in suites),
        *([f"-k {shlex.quote(keyword)}"] if keyword else []),
    ]
    notes = [f"Partial run: {' '.join(filters)}"] if filters else []
    return Support(
        declared=declared.torch,
        lowest_passing=passing[0] if passing else None,
        versions=tuple(rows.values()),
        highest_passing=passing[-1] if passing else None,
        requirement=true_requirement(declared.torch, versions, {p: row.outcome for p, row in rows.items()}),
        declared_in=declared.file,
        channel=releases[0].choice.channel,
        untested=tuple(str(version) for place, version in enumerate(versions) if place not in rows),
        notes=(*notes, *_below_the_index(declared, versions[0]), *_not_counted(search, tried)),
    )


def _row(release: Release, tried: Tried, result: CellResult) -> VersionRow:
    step, causes = tried.step, group_by_cause(tried.judgement.symptoms)
    row = VersionRow(
        step.version, release.choice.python, _OUTCOMES[step.outcome], step.reason, causes, step.cell
    )
    suites = [job for job in result.jobs if job.suite not in (*result.run.checks, COMPANIONS_JOB)]
    outcomes = [test.outcome for job in suites for test in job.tests]
    failed, skipped = outcomes.count(Outcome.FAILED), outcomes.count(Outcome.SKIPPED)
    return replace(row, passed=len(outcomes) - failed - skipped, failed=failed, skipped=skipped)


def true_requirement(declared: str, versions: Sequence[Version], outcomes: Mapping[int, str]) -> str | None:
    """The declared range, less what was not shown to pass. An untested release follows its neighbours."""
    passing = [place for place, outcome in outcomes.items() if outcome == PASS]
    if not passing:
        return None
    lowest, highest = min(passing), max(passing)
    clauses = {str(clause) for clause in SpecifierSet(declared)}
    if lowest > 0:
        clauses = {clause for clause in clauses if not clause.startswith(">")} | {f">={versions[lowest]}"}
    if highest < len(versions) - 1:
        clauses = {clause for clause in clauses if not clause.startswith("<")} | {f"<{versions[highest + 1]}"}
    for place in range(lowest, highest):
        below = max(each for each in outcomes if each <= place)
        above = min(each for each in outcomes if each >= place)
        if outcomes[below] != PASS or outcomes[above] != PASS:
            clauses.add(f"!={versions[place]}")
    return f"torch{joined(clauses)}"


def _below_the_index(declared: Declared, oldest: Version) -> list[str]:
    older = [Version(f"{oldest.major}.{oldest.minor - 1}.99")] if oldest.minor else []
    if not any(map(declared.takes, older)):
        return []
    return [
        f"The range takes versions before {oldest}, of which the channel has none for this project's cells"
    ]


def _not_counted(search: RangeSearch, tried: Mapping[int, Tried]) -> list[str]:
    broken, flaky, known = set(), set(), set()
    for place, tested in search.results.items():
        if tested.result.installed:
            excused = tested.judgement.symptoms - tried[place].judgement.symptoms
            broken |= {symptom.label for symptom in excused if not symptom.in_check}
        known |= {symptom.label for symptom in known_failures(tested.result)}
        for job in tested.result.jobs:
            flaky |= {test.nodeid or test.name for test in job.tests if test.outcome is Outcome.FLAKY}
    notes = []
    reasons = {"failed on every version tried": broken, "passed when rerun": flaky, "`known` accepts": known}
    for why, labels in reasons.items():
        if labels:
            notes.append(f"Not counted: {count(len(labels), 'test')} that {why}, such as {min(labels)}")
    return notes


def support_blocks(support: Support, repro_options: Sequence[str]) -> Iterator[Block]:
    yield Heading(1, [_sentence(support)], support.verdict)
    yield Grid(["torch", "Python", "Result", "Tests", "Cause"], [_cells(row) for row in support.versions])
    yield Paragraph([""])
    if not support.requirement:
        yield Paragraph(["No version was shown to pass."])
    elif support.verdict is Verdict.REGRESSION:
        yield Paragraph([f"The requirement that would be true: {support.requirement}"])
    elif support.verdict is Verdict.INCONCLUSIVE:
        yield Paragraph([f"What was shown to pass: {support.requirement}"])
    notes = list(support.notes)
    if support.untested:
        notes.append(f"Not tested, and taken to be like their neighbours: {', '.join(support.untested)}")
    if notes:
        yield Bullets([[Quoted(note)] for note in notes])
    yield from _causes(support.versions, repro_options)


def _sentence(support: Support) -> str:
    declared = f"{support.declared_in} declares torch{support.declared}"
    outcomes = [row.outcome for row in support.versions]
    if FAIL in outcomes:
        return f"{declared}, and {count(outcomes.count(FAIL), 'tested version')} failed"
    if INCONCLUSIVE in outcomes:
        return f"{declared}, and {count(outcomes.count(INCONCLUSIVE), 'version')} gave no answer"
    return f"{declared}, and every tested version passed"


def _cells(row: VersionRow) -> list[tuple[str, Verdict | None]]:
    numbers = {"passed": row.passed, "failed": row.failed, "skipped": row.skipped}
    tests = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)
    cause = row.reason
    if row.causes:
        cause = one_line(max(row.causes, key=lambda each: len(each.tests)).headline, 120)
    if len(row.causes) > 1:
        cause += f" (and {len(row.causes) - 1} more)"
    return [
        (row.version, None),
        (row.python, None),
        (row.outcome, _EFFECTS[row.outcome]),
        (tests, None),
        (cause, None),
    ]


def _causes(rows: Sequence[VersionRow], repro_options: Sequence[str]) -> Iterator[Block]:
    """Each cause once, with a command that shows it again."""
    shown = set()
    for row in rows:
        for cause in row.causes[:_CAUSES_SHOWN]:
            if cause.headline in shown:
                continue
            shown.add(cause.headline)
            repro = ["pinbump", "repro", row.cell, cause.suite, *filter(None, [cause.nodeid]), *repro_options]
            more = f" and {len(cause.tests) - 1:,} more" if len(cause.tests) > 1 else ""
            yield Heading(3, [f"torch {row.version}: ", Quoted(cause.headline)], Verdict.REGRESSION)
            yield Bullets([["Fails: ", Quoted(cause.tests[0]), more], [Quoted(shlex.join(repro))]])

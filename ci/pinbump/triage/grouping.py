"""From findings to what a report lists: tests, the causes that they share, problems and differences."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from pinbump.causes import cause_of, short_trace
from pinbump.causes.frames import frames_in
from pinbump.model.explanation import Ending
from pinbump.model.results import Pair, State
from pinbump.model.triage import Category, Difference, Group, ListedTest, Problem, Verdict
from pinbump.triage.explanations import explained, explanation_of, joined
from pinbump.triage.findings import Finding, Subject
from pinbump.triage.known import entry_for
from pinbump.util import secrets
from pinbump.util.storage import short_hash
from pinbump.util.text import one_line

_LONGEST_NAME = 2000
_NEARBY = 3  # lines, since a traceback may name another line of the same statement


def cause_id(finding: Finding) -> str:
    return short_hash("\n".join(cause.key for cause in finding.causes) or finding.note)


def merged_differences(findings: Sequence[Finding]) -> tuple[Difference, ...]:
    """One for each change, with all the cells, tests and places that showed it."""
    alike: dict[object, list[Difference]] = {}
    for finding in findings:
        if found := finding.difference:
            alike.setdefault(
                (found.name, found.change, found.evidence, found.blocks, found.known), []
            ).append(found)
    merged = [
        replace(
            group[0],
            cells=tuple(sorted({cell for each in group for cell in each.cells})),
            tests=tuple(sorted({test for each in group for test in each.tests})),
            places=tuple(sorted({place for each in group for place in each.places})),
            on_builtin_models=all(each.on_builtin_models for each in group),
        )
        for group in alike.values()
    ]
    return tuple(sorted(merged, key=lambda each: (each.name, each.change)))


def problems_of(findings: Sequence[Finding]) -> tuple[Problem, ...]:
    """Those of the run, then one per headline, the gravest first."""
    about_run = {
        (each.effect, each.note, each.cells): None for each in findings if each.subject is Subject.RUN
    }
    of_run = [Problem(*fields) for fields in about_run]
    merged: dict[tuple[str, str, Verdict], Problem] = {}
    for finding in sorted((f for f in findings if f.subject is Subject.JOB), key=lambda f: f.pair.cell):
        key = (finding.note, finding.known, finding.effect)
        first = merged.get(key) or _problem(finding)
        merged[key] = replace(
            first,
            cells=tuple(sorted({*first.cells, finding.pair.cell})),
            suites=tuple(sorted({*first.suites, finding.pair.candidate.suite})),
            lost_tests=first.lost_tests + finding.lost_tests,
        )
    of_jobs = sorted(merged.values(), key=lambda p: (-list(Verdict).index(p.effect), p.cells, p.headline))
    return (*of_run, *of_jobs)


def _problem(finding: Finding) -> Problem:
    job = finding.pair.candidate
    trace = "".join(short_trace(failure) for failure in finding.failures if failure.text)
    problem = Problem(finding.effect, finding.note, state=job.state, trace=trace, known=finding.known)
    return explained(problem, job, finding.failures)


def tests_and_causes(
    found: Sequence[Finding], pairs: Sequence[Pair], today: date, repro: Callable[[Finding], str]
) -> tuple[tuple[ListedTest, ...], tuple[Group, ...]]:
    """The findings about tests, and their groups: one for each section, excuse and cause."""
    findings = [finding for finding in found if finding.subject is Subject.TEST]
    findings.sort(key=lambda finding: (finding.pair.job, finding.test.key))
    tests = []
    members: dict[tuple[Category, str, str], dict[int, Finding]] = {}
    of_checks = [each for each in findings if each.pair.is_check and each.category is Category.NEW]
    for place, finding in enumerate(findings):
        cause = cause_id(_finding_behind(finding, of_checks) or finding)
        members.setdefault((finding.category.section, finding.known, cause), {})[place] = finding
        tests.append(_listed(finding, cause))
    groups = [_group(each, pairs, today, repro) for each in members.values()]
    groups.sort(key=lambda group: (group.section.rank, -len(group.tests), group.headline, group.id))
    listed, groups = joined(tests, groups)
    return listed, tuple(_with_explained_failures_counted(groups, findings))


def _finding_behind(failed: Finding, of_checks: Sequence[Finding]) -> Finding | None:
    """The check's finding that a test has run into: it fails at one of its places, with an error about it."""
    if (
        not of_checks
        or failed.pair.is_check
        or len(failed.causes) != 1
        or failed.category is not Category.NEW
    ):
        return None
    error = set(re.findall(r"\w+", failed.causes[0].key))
    frames = [frame for frame in frames_in(failed.failures[0].text.splitlines()) if not frame.in_torch]
    if not frames:
        return None
    for found in of_checks:
        # The name, or else the keyword that is refused.
        named = re.findall(r"\w+", re.sub(r"\(.*\)| = _", "", found.test.name))[-1:]
        named += re.findall(r"'(\w+)'", found.failures[0].message)
        if (found.pair.cell, found.known) == (failed.pair.cell, failed.known) and error.intersection(named):
            nearest = frames[0]
            if any(
                f"/{nearest.path}".endswith(f"/{at.file}") and abs(at.line - nearest.line) <= _NEARBY
                for at in found.test.places
            ):
                return found
    return None


def _group(
    members: dict[int, Finding], all_pairs: Sequence[Pair], today: date, repro: Callable[[Finding], str]
) -> Group:
    places, findings = tuple(members), list(members.values())
    pairs = list({finding.pair.job: finding.pair for finding in findings}.values())
    changed = [finding for finding in findings if finding.category is Category.CHANGED]
    sample = _sample(changed or findings)
    before = sample.baseline_failures[:1]
    headlines = dict.fromkeys(each.headline for each in sample.causes[:3])
    section = sample.category.section
    group = Group(
        id=cause_id(sample),
        section=section,
        headline=" + ".join(headlines) or one_line(sample.note),
        cells=tuple(sorted({pair.cell for pair in pairs})),
        suites=tuple(sorted({pair.candidate.suite for pair in pairs})),
        tests=places,
        trace=short_trace(sample.failures[0]) if sample.failures else "",
        baseline_headline=cause_of(before[0], sample.pair.baseline_torch).headline if before else "",
        baseline_trace=short_trace(before[0]) if before else "",
        only_on=_only_on(pairs, all_pairs),
        repro="" if section.meaning.resolved else repro(sample),
        known=sample.known,
        on_builtin_models=all(each.pair.is_on_builtin_models(each.test) for each in findings),
        blocks=sample.blocks,
        advice=sample.test.advice,
    )
    if changed:
        difference = one_line(sample.counts[0].difference)
        entry = "" if sample.known else entry_for(changed, today)
        group = replace(group, difference=difference, known_entry=entry)
    group = explained(group, sample.pair.candidate, sample.failures)
    # The experiments were on a test, though a check's finding may stand for the group.
    for found in (explanation_of(each.pair.candidate, each.failures) for each in findings):
        if found and found.proven and not group.proven:
            return replace(group, suspects=found.suspects, experiment=found.experiment)
    return group


def _sample(findings: list[Finding]) -> Finding:
    """The finding that has most to show, to stand for its group."""
    findings = [finding for finding in findings if finding.pair.is_check] or findings
    for finding in findings:
        if explanation_of(finding.pair.candidate, finding.failures):
            return finding
    return next((finding for finding in findings if finding.baseline_failures), findings[0])


def _listed(finding: Finding, cause: str) -> ListedTest:
    pair, test = finding.pair, finding.test
    return ListedTest(
        job=pair.job,
        classname=_listed_name(test.classname),
        name=_listed_name(test.name),
        category=finding.category,
        cell=pair.cell,
        suite=pair.candidate.suite,
        cause=cause,
        nodeid=_listed_name(test.nodeid),
        note=one_line(finding.note, _LONGEST_NAME),
        known=finding.known,
        attempts=_attempts(finding),
        places=test.places,
        advisory=test.advisory,
    )


def _attempts(finding: Finding) -> str:
    if not finding.counts:
        return ""
    candidate, baseline = finding.counts[0].candidate, finding.counts[0].baseline
    if candidate.total == 1 and baseline.total <= 1:
        return ""
    if not baseline.total:
        return f"failed {candidate}"
    others = finding.counts[0].other_failures_on_baseline
    if others and not baseline.failed:
        return f"failed {candidate}; baseline {others} of {baseline.total}, for another cause"
    return f"failed {candidate}; baseline {baseline}" + (
        f", and {others} for another cause" if others else ""
    )


def _listed_name(name: str) -> str:
    """A name as reports list it: without secrets, and cut if it is long."""
    name = secrets.mask_name(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]}… ({short_hash(name)})"


def _with_explained_failures_counted(groups: Sequence[Group], findings: Sequence[Finding]) -> list[Group]:
    """Tell each library that does not link how many failures name it, or are shown to follow from it."""
    counted = []
    for group in groups:
        libraries = {findings[at].test.name for at in group.tests if findings[at].test.explains}
        others = [each for each in groups if libraries and each is not group and each.section is Category.NEW]
        caused = [each for each in others if any(_follows_from(each, library) for library in libraries)]
        failing = [findings[at].pair for each in caused for at in each.tests]
        explains = sum(pair.cell in group.cells and not pair.is_check for pair in failing)
        counted.append(replace(group, may_explain=explains))
    return counted


def _follows_from(group: Group, library: str) -> bool:
    done = group.experiment
    is_shown = done and done.ending is Ending.LIBRARY and library in done.names
    return bool(is_shown) or library.rpartition("/")[2] in group.headline + group.trace


def _only_on(affected: Sequence[Pair], everything: Sequence[Pair]) -> str:
    """What the affected cells share, where the same suites ran without it and were spared."""
    suites, cells = {pair.candidate.suite for pair in affected}, {pair.cell for pair in affected}
    ran = [p for p in everything if p.candidate.suite in suites and p.candidate.state is State.COMPLETED]
    spared = [pair.traits for pair in ran if pair.cell not in cells]
    shared = []
    for axis, value in affected[0].traits.items():
        is_common = all(pair.traits[axis] == value for pair in affected)
        if is_common and any(traits[axis] != value for traits in spared):
            shared.append(value)
    return ", ".join(shared)

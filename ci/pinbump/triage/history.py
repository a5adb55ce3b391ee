"""What earlier runs add to a triage. History informs: it changes no category and no verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from pinbump.model.outcomes import TestKey
from pinbump.model.results import CellResult, State
from pinbump.model.settings import CHECKS, COMPANIONS_JOB
from pinbump.model.triage import Category, Group, PastRun, Since, Triage

KEPT_RUNS = 60
_TESTS_COMPARED = 20


@dataclass(frozen=True)
class Earlier:
    triage: Triage
    results: Mapping[str, CellResult] = field(default_factory=dict)


def with_history(triage: Triage, results: Mapping[str, CellResult], earlier: Sequence[Earlier]) -> Triage:
    """Add what the earlier runs show. They come newest first."""
    if not earlier:
        return triage
    seen: dict[str, list[Group]] = {}
    for run in earlier:
        for group in _failing(run.triage):
            for name in _ids(group):
                seen.setdefault(name, []).append(
                    replace(group, first_seen=group.first_seen or run.triage.started)
                )
    passes = _Passes([*results.values(), *(result for run in earlier for result in run.results.values())])
    causes = tuple(
        _dated(group, triage, results, seen.get(group.id, []), passes)
        if group.section.meaning.fails
        else group
        for group in triage.causes
    )
    past = {run.started: run for each in earlier for run in (*each.triage.history, _summary(each.triage))}
    history = tuple(past[started] for started in sorted(past, reverse=True)[:KEPT_RUNS])
    triage = replace(triage, causes=causes, history=history)
    telling = [run.triage for run in earlier if _ran_tests(run.triage)]
    if not telling:
        return triage
    previous = next((each for each in telling if _is_whole(each)), telling[0])
    notes = (*triage.notes, *_known_with_another_cause(triage, previous))
    return replace(triage, since=_since(triage, previous), notes=notes)


def with_history_of(triage: Triage, before: Triage) -> Triage:
    """For a run that is triaged again: what history added the first time."""
    dated = {name: group for group in before.causes for name in _ids(group)}
    causes = tuple(
        replace(group, first_seen=old.first_seen, last_passed=old.last_passed)
        for group in triage.causes
        for old in [dated.get(group.id, group)]
    )
    return replace(triage, causes=causes, since=before.since, history=before.history, notes=before.notes)


def _ids(*groups: Group) -> set[str]:
    """An experiment may have joined causes in one run, and not in the other."""
    return {name for group in groups for name in (group.id, *group.joined)}


def _ran_tests(triage: Triage) -> bool:
    """Whether any candidate ran a test. Beside a run in which none did, every cause would seem new."""
    for row in triage.grid:
        for square in row.squares:
            is_suite = square.suite not in (COMPANIONS_JOB, *CHECKS) or square.categories
            if row.role == "candidate" and is_suite and (square.passed or square.failed):
                return True
    return False


def _is_whole(triage: Triage) -> bool:
    """Whether the run was neither filtered nor cut short. What it left out would otherwise seem new."""
    states = {square.state for row in triage.grid for square in row.squares}
    return not triage.partial and State.CANCELLED not in states


def _known_with_another_cause(triage: Triage, previous: Triage) -> list[str]:
    before = {(test.suite, test.label): test.cause for test in previous.tests if test.known}
    notes = []
    for group in triage.causes:
        for test in (triage.tests[place] for place in group.tests if group.known):
            if (
                test.category is Category.NEW
                and before.get((test.suite, test.label), test.cause) != test.cause
            ):
                changed = f"its cause has changed since the previous run: {group.headline}"
                notes.append(f"{test.label} is known ({test.known}), but {changed}")
    return list(dict.fromkeys(notes))


def _failing(triage: Triage) -> list[Group]:
    return [group for group in triage.causes if group.section.meaning.fails]


def _summary(triage: Triage) -> PastRun:
    versions = {row.installed.torch for row in triage.grid if row.installed and row.role == "candidate"}
    return PastRun(triage.started, triage.verdict, tuple(sorted(versions)))


def _since(triage: Triage, previous: Triage) -> Since:
    before, now = _ids(*_failing(previous)), _ids(*_failing(triage))
    # A cause is gone only if what showed it has run again, in full.
    ran = {(row.cell, s.suite) for row in triage.grid for s in row.squares if s.state is State.COMPLETED}
    gone = (
        group.headline
        for group in _failing(previous)
        if now.isdisjoint(_ids(group))
        and not triage.partial
        and all((previous.tests[place].cell, previous.tests[place].suite) in ran for place in group.tests)
    )
    appeared = (group.headline for group in _failing(triage) if before.isdisjoint(_ids(group)))
    return Since(_summary(previous), tuple(dict.fromkeys(appeared)), tuple(dict.fromkeys(gone)))


class _Passes:
    def __init__(self, results: Sequence[CellResult]) -> None:
        self._results = results
        self._passed: dict[tuple[int, str], set[TestKey]] = {}

    def versions(self, like: CellResult, suite: str, keys: set[TestKey]) -> Iterable[str]:
        """The torch versions on which all of these tests passed, in cells like this one."""
        for place, result in enumerate(self._results):
            if result.installed and result.cell.target == like.cell.target and (job := result.job(suite)):
                if (place, suite) not in self._passed:
                    self._passed[place, suite] = {test.key for test in job.tests if test.passed}
                if keys <= self._passed[place, suite]:
                    yield result.installed.torch


def _dated(
    group: Group, triage: Triage, results: Mapping[str, CellResult], before: list[Group], passes: _Passes
) -> Group:
    """Add when a cause was first seen, and the torch on which its tests last passed."""
    group = replace(group, first_seen=min((each.first_seen for each in before), default=triage.started))
    tests = [triage.tests[place] for place in group.tests[:_TESTS_COMPARED]]
    if not (result := results.get(tests[0].cell)):
        return group  # only a matrix run knows its versions of torch
    keys = {(test.classname, test.name) for test in tests if test.job == tests[0].job}
    passing = {*passes.versions(result, tests[0].suite, keys), *(each.last_passed for each in before)} - {""}
    failing = _order(result.installed.torch if result.installed else "")
    last = max(passing, key=lambda version: (_order(version) <= failing, _order(version)), default="")
    return replace(group, last_passed=last)


def _order(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")

"""Give each cause the explanation that its job stored, and put the causes in the order to read them in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from pinbump.causes import short_trace
from pinbump.model.cells import PYTHON_ALONE
from pinbump.model.companions import is_for_a_gpu
from pinbump.model.explanation import Caller, Explanation, Lead
from pinbump.model.outcomes import Advisory, Failure
from pinbump.model.results import JobResult, Pair
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Category, Group, ListedTest, Problem, Triage
from pinbump.model.values import EVIDENCE, as_json
from pinbump.util.storage import short_hash

Entry = TypeVar("Entry", Group, Problem)

# What the built-in suites record about torch's operators: per test, and for the whole table.
_OPERATORS, _DECOMPOSITIONS = "operators", "decomposed_operators"
_PYTHONS_FAULT = Lead(
    "python", "it fails with the old torch on the new Python too, so torch is not the cause"
)


def failure_digest(failure: Failure) -> str:
    """A digest of a failure's stored text, which stays the same when the rules for causes change."""
    return short_hash(f"{failure.message}\n{failure.text}")


def script_digest(script: str) -> str:
    """The key among a job's explanations of the difference that this script shows."""
    return short_hash(script)


def explanation_of(job: JobResult, failures: Sequence[Failure]) -> Explanation | None:
    found = (job.explanations.get(failure_digest(failure)) for failure in failures if job.explanations)
    return next(filter(None, found), None)


def explained(entry: Entry, job: JobResult, failures: Sequence[Failure]) -> Entry:
    """Add the explanation of one of these failures, and a trace that keeps the frames which it names."""
    for failure in failures:
        found = job.explanations.get(failure_digest(failure))
        if found:
            keep = [(suspect.file, suspect.line) for suspect in found.suspects[:1]]
            if found.origin:
                keep.append((found.origin.file, found.origin.line))
            parts = {field.name: getattr(found, field.name) for field in fields(Explanation)}
            return replace(entry, trace=short_trace(failure, keep=keep), **parts)
    return entry


def with_explained_differences(triage: Triage, pairs: Sequence[Pair]) -> Triage:
    known = {key: found for pair in pairs for key, found in pair.candidate.explanations.items()}

    def of(data: dict[str, Any]) -> Explanation | None:
        return known.get(script_digest(data.get("script") or ""))

    evidence = dict(triage.evidence)
    if "differences" in evidence:
        evidence["differences"] = [
            each | {"suspects": [as_json(suspect) for suspect in (of(each) or Explanation()).suspects]}
            for each in evidence["differences"]
        ]
    observations = tuple(replace(each, explanation=of(each.data)) for each in triage.observations)
    return replace(triage, observations=observations, evidence=evidence)


def joined(
    tests: Sequence[ListedTest], groups: Sequence[Group]
) -> tuple[tuple[ListedTest, ...], list[Group]]:
    """Make one cause of those that have one proven suspect, or that miss one removed name."""
    kept: list[Group] = []
    places: dict[object, int] = {}
    listed = list(tests)
    # A check's finding stands for the others, since it has the places and the remedy.
    for group in sorted(groups, key=lambda group: bool(group.comparison)):
        changes = [(group.section, group.known, each) for each in _changes_behind(group)]
        place = next((places[each] for each in changes if each in places), len(kept))
        places |= dict.fromkeys(changes, place)
        if place == len(kept):
            kept.append(group)
            continue
        first = kept[place]
        if group.proven and not first.proven:
            first = replace(first, suspects=group.suspects, experiment=group.experiment)
        kept[place] = replace(
            first,
            cells=tuple(sorted({*first.cells, *group.cells})),
            suites=tuple(sorted({*first.suites, *group.suites})),
            tests=tuple(sorted((*first.tests, *group.tests))),
            joined=first.joined | {group.id: group.headline},
            only_on=first.only_on if first.only_on == group.only_on else "",
            on_builtin_models=first.on_builtin_models and group.on_builtin_models,
        )
        for at in group.tests:
            listed[at] = replace(listed[at], cause=first.id)
    return tuple(listed), kept


def _changes_behind(group: Group) -> list[object]:
    proven = frozenset((each.file, each.function) for each in group.proven)
    removed = [lead.change for lead in group.leads if lead.subject == "removed"]
    return [*([proven] if proven else []), *(removed if len(removed) == 1 else [])]


def with_leads(triage: Triage) -> Triage:
    """Add the leads that take the whole run to see, and order the causes."""
    causes = []
    for group in triage.causes:
        leads = (*group.leads, *_leads(triage, group))
        if group.section is Category.NEW and any(cell.startswith(PYTHON_ALONE) for cell in group.cells):
            group = replace(group, suspects=(), comparison=None)
            leads = (_PYTHONS_FAULT, *(lead for lead in leads if lead.subject == "packages"))
        origin, call = group.origin or _first_place(triage, group), group.call or _differing(triage, group)
        causes.append(replace(group, leads=leads, origin=origin, call=call))
    return replace(triage, causes=_in_order(causes, triage.checks))


def _first_place(triage: Triage, group: Group) -> Caller | None:
    """Where the source first uses a name. It is the origin of a check's finding, which has no traceback."""
    test = next((triage.tests[at] for at in group.tests if triage.tests[at].places), None)
    if not test:
        return None
    package = test.classname if test.advisory is Advisory.DEPENDENCIES else ""
    return Caller(test.places[0].file, test.places[0].line, package=package)


def _differing(triage: Triage, group: Group) -> str:
    """A call of these tests that gives another result on the candidate."""
    tests = [triage.tests[place] for place in group.tests if group.comparison]
    names = {name for test in tests for name in (test.label, test.suite)}
    found = [each for each in triage.observations if each.evidence == EVIDENCE and names & set(each.tests)]
    first = min(found, key=lambda each: (not each.blocks, each.places), default=None)
    return str(first.data.get("example") or first.data.get("call", "")) if first else ""


def _leads(triage: Triage, group: Group) -> list[Lead]:
    """What else differs, for a cause that is not known."""
    if group.suspects or not group.comparison or group.is_outside_torch:
        return []
    labels = {triage.tests[place].label for place in group.tests}
    leads = []
    for difference in triage.observations:
        if group.comparison.cell not in difference.cells:
            continue
        if difference.name == _DECOMPOSITIONS:
            leads.append(Lead("decompositions", difference.change))
        elif labels.intersection(difference.tests):
            leads.append(Lead(difference.name, difference.change))
    leads.sort(key=lambda lead: lead.subject != _OPERATORS)
    for row in triage.grid:
        if row.cell == group.comparison.cell:
            leads += _package_leads(row.differences, group.comparison.accelerator)
    return leads


def _package_leads(differences: dict[str, tuple[str, str]], accelerator: str) -> list[Lead]:
    changes = []
    for name, (before, now) in differences.items():
        if name != "torch" and not (accelerator == "cpu" and is_for_a_gpu(name)):
            changes.append(f"{name} {before or 'absent'} → {now or 'absent'}")
    return [Lead("packages", ", ".join(changes))] if changes else []


def _in_order(causes: Sequence[Group], checks: Sequence[str]) -> tuple[Group, ...]:
    """Sort the causes, the likeliest real break first, and keep those with one suspect together."""
    sizes: Counter[object] = Counter()
    for group in causes:
        sizes[_suspect_key(group)] += len(group.tests)
    ranked = sorted(causes, key=lambda group: (_distance(group, checks), -sizes[_suspect_key(group)]))
    by_suspect: dict[object, list[Group]] = {}
    for group in ranked:
        by_suspect.setdefault(_suspect_key(group), []).append(group)
    together = [group for groups in by_suspect.values() for group in groups]
    return tuple(sorted(together, key=lambda group: group.section.rank))


def _suspect_key(group: Group) -> object:
    if not group.suspects:
        return (group.section, group.known, group.id)
    return (group.section, group.known, group.suspects[0].file, group.suspects[0].function)


def _distance(group: Group, checks: Sequence[str]) -> int:
    """Rank a cause by how directly it points at a change, from 0 for the most direct."""
    if group.known:
        return 5
    if group.may_explain:
        return 0
    if COMPANIONS_JOB in group.suites:
        return 1  # a package that cannot be imported fails every test that uses it
    if group.suspects:
        return 2
    if any(lead.in_error for lead in group.leads) or any(suite in checks for suite in group.suites):
        return 3
    return 4

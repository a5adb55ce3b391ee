"""Give each cause the explanation that its job stored, and put the causes in the order to read them in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TypeVar

from pinbump.causes import short_trace
from pinbump.model.cells import PYTHON_ALONE
from pinbump.model.explanation import Caller, Explanation, Lead
from pinbump.model.outcomes import Advisory, Failure
from pinbump.model.results import JobResult
from pinbump.model.settings import COMPANIONS_JOB
from pinbump.model.triage import Category, Group, Problem, Triage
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


def is_explained(job: JobResult, failures: Sequence[Failure]) -> bool:
    return any(failure_digest(failure) in job.explanations for failure in failures if job.explanations)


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


def with_leads(triage: Triage) -> Triage:
    """Add the leads that take the whole run to see, and order the causes."""
    causes = []
    for group in triage.causes:
        leads = (*group.leads, *_leads(triage, group))
        if group.section is Category.NEW and any(cell.startswith(PYTHON_ALONE) for cell in group.cells):
            group = replace(group, suspects=(), comparison=None)
            leads = (_PYTHONS_FAULT, *(lead for lead in leads if lead.subject == "packages"))
        causes.append(replace(group, leads=leads, origin=group.origin or _first_place(triage, group)))
    return replace(triage, causes=_in_order(causes, triage.checks))


def _first_place(triage: Triage, group: Group) -> Caller | None:
    """Where the source first uses a name. It is the origin of a check's finding, which has no traceback."""
    test = next((triage.tests[at] for at in group.tests if triage.tests[at].places), None)
    if not test:
        return None
    package = test.classname if test.advisory is Advisory.DEPENDENCIES else ""
    return Caller(test.places[0].file, test.places[0].line, package=package)


def _leads(triage: Triage, group: Group) -> list[Lead]:
    """What else differs, for a cause whose traceback shows no change."""
    if group.suspects or not group.comparison:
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
            leads += _package_leads(row.differences)
    return leads


def _package_leads(differences: dict[str, tuple[str, str]]) -> list[Lead]:
    changes = []
    for name, (before, now) in differences.items():
        if name != "torch":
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
        return 6
    if group.may_explain:
        return 0
    if COMPANIONS_JOB in group.suites:
        return 1  # a package that cannot be imported fails every test that uses it
    if group.names_new_code:
        return 2
    if any(lead.in_error for lead in group.leads) or any(suite in checks for suite in group.suites):
        return 3
    return 4 if group.suspects else 5

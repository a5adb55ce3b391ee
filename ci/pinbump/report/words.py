"""The phrases that every report format shares."""

from collections.abc import Iterable

from pinbump.evidence import KINDS
from pinbump.evidence.kind import EvidenceKind
from pinbump.model.outcomes import Advisory
from pinbump.model.results import State
from pinbump.model.triage import (
    Difference,
    Group,
    JobSummary,
    KnownUse,
    ListedTest,
    Problem,
    Row,
    Since,
    Triage,
)
from pinbump.util.text import count

BUG_REPORTS = "bug-reports"
UNEXAMINED = "Tests that could not judge the bump"
KNOWN_ENTRY = "To accept this change, add to matrix.yaml"
_ADVISORIES = {
    Advisory.EXAMPLES: "only in examples",
    Advisory.DEPENDENCIES: "in the dependency {package}",
    Advisory.DEPRECATED: "deprecated, and still works",
    Advisory.LIKELY: "likely, but not certain",
    Advisory.GUARDED: "the code guards against this",
}


def job_words(square: JobSummary) -> str:
    parts = [] if square.state is State.COMPLETED else [square.state.words]
    parts += [f"{number:,} {category.words}" for category, number in square.categories.items()]
    counts = {
        "failed": 0 if square.categories else square.failed,
        "passed": square.passed,
        "skipped": square.skipped,
        "not needed": square.not_needed,
    }
    parts += [f"{number:,} {word}" for word, number in counts.items() if number]
    return ", ".join(parts) or "no tests"


def revision_words(triage: Triage) -> str:
    revision = triage.revision
    commit = f"as of commit {revision.commit[:10]}" if revision.commit else ""
    commit += f" with merge base {revision.merge_base[:10]}" if revision.merge_base else ""
    commit += ", plus uncommitted edits" if revision.uncommitted and commit else ""
    parts = [
        triage.started and f"Run of {moment(triage.started)}",
        triage.profile and f"profile {triage.profile}",
        commit,
    ]
    return ", ".join(filter(None, parts))


def since_words(triage: Triage, since: Since) -> str:
    """A partial run cannot tell that a cause is gone."""
    if triage.partial:
        return f"{len(since.appeared):,} appeared" if since.appeared else "none appeared"
    if since.appeared or since.gone:
        return f"{len(since.appeared):,} appeared, {len(since.gone):,} gone"
    return "none appeared and none is gone"


def moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def is_of_check(triage: Triage, group: Group) -> bool:
    return all(suite in triage.checks for suite in group.suites) and bool(group.suites)


def size_words(triage: Triage, groups: Iterable[Group]) -> str:
    """A check examines names and libraries, which are no tests."""
    sizes = {"test": 0, "finding": 0}
    for group in groups:
        sizes["finding" if is_of_check(triage, group) else "test"] += len(group.tests)
    return ", ".join(count(size, noun) for noun, size in sizes.items() if size)


def remarks_on(test: ListedTest, group: Group) -> list[str]:
    remarks = []
    if test.category is not group.section:
        remarks.append(test.category.words)
    if test.note and test.note != group.headline:
        remarks.append(test.note)
    if test.attempts:
        remarks.append(test.attempts)
    if test.advisory:
        remarks.append(_ADVISORIES[test.advisory].format(package=test.classname))
    return remarks


def name_of(triage: Triage, test: ListedTest) -> str:
    return test.name if test.suite in triage.checks else test.label


def places_of(triage: Triage, group: Group) -> list[str]:
    """Where the source uses what a check found fault with."""
    places = {place for at in group.tests for place in triage.tests[at].places}
    return [str(place) for place in sorted(places)]


def may_explain_words(group: Group) -> str:
    return f"This may explain {count(group.may_explain, 'failure')} in this report."


def lost_words(problem: Problem) -> str:
    return f"No result for {count(problem.lost_tests, 'test')} that passed on the baseline."


def group_facts(triage: Triage, group: Group) -> list[str]:
    facts = [f"{size_words(triage, [group])} in {count(len(group.cells), 'cell')}"]
    facts += [f"only on {group.only_on}"] if group.only_on else []
    facts += [f"first seen {group.first_seen[:10]}"] if group.first_seen else []
    return facts + ([f"last passed on torch {group.last_passed}"] if group.last_passed else [])


def bug_report_file(group: Group) -> str:
    return f"{BUG_REPORTS}/{group.id}.md"


def known_words(use: KnownUse) -> str:
    if use.status == "expired":
        return f"expired on {use.entry.expires} and excuses nothing"
    if use.status == "unused":
        return "matches nothing in this run"
    return f"excused until {use.entry.expires}"


def known_scope(use: KnownUse) -> str:
    patterns = {"test": use.entry.test, "cause": use.entry.cause, "cell": use.entry.cell}
    return ", ".join(f"{key}: {pattern}" for key, pattern in patterns.items() if pattern)


def kind_of(difference: Difference) -> EvidenceKind:
    """A triage.json of a later pinbump may hold a kind that this one lacks. It is shown as an observation."""
    return KINDS.get(difference.evidence, KINDS["observations"])


def differences_by_heading(triage: Triage) -> dict[str, list[Difference]]:
    """The sections of differences. Those that block come first, as do the sections that hold them."""
    sections: dict[str, list[Difference]] = {}
    for difference in sorted(triage.observations, key=lambda each: not each.blocks):
        sections.setdefault(kind_of(difference).heading, []).append(difference)
    return sections


def package_change(name: str, before: str, now: str) -> str:
    if before and now:
        return f"{name} {before} → {now}"
    return f"{name} {now} added" if now else f"{name} {before} removed"


def timing_words(row: Row) -> str:
    return ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in row.seconds.items())

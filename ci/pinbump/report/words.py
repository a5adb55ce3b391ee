"""The phrases that every report format shares."""

import re
from collections.abc import Iterable, Iterator

from pinbump.evidence import KINDS
from pinbump.evidence.kind import EvidenceKind
from pinbump.model.explanation import Caller, Explanation, LogLine, Suspect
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
BUILTIN_MODELS = "on pinbump's own models, not the project's code"
UNEXAMINED = "Tests that could not judge the bump"
KNOWN_ENTRY = "To accept this change, add to matrix.yaml"
_ADVISORIES = {
    Advisory.EXAMPLES: "only in examples",
    Advisory.DEPENDENCIES: "in the dependency {package}",
    Advisory.DEPRECATED: "deprecated, and still works",
    Advisory.LIKELY: "likely, but not certain",
    Advisory.DIFFERS: "still runs, and may behave differently",
    Advisory.GUARDED: "the code guards against this",
}

# A stored result may come from anywhere, so a report links only to what pinbump itself would have made.
_PYTORCH_LINK = re.compile(
    r"https://github\.com/pytorch/pytorch/(?:blob|compare)/(?!.*\.\./)[\w./%#-]+", re.A
)
_JOB_LINK = re.compile(
    r"https?://[\w.:-]+/[\w-]+/[\w.-]+/actions/runs/\d+(?:/job/\d+(?:#step:\d+:\d+)?)?", re.A
)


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
    """Count the causes that appeared and that are gone. A partial run cannot tell the second."""
    if triage.partial:
        return f"{len(since.appeared):,} appeared" if since.appeared else "none appeared"
    if since.appeared or since.gone:
        return f"{len(since.appeared):,} appeared, {len(since.gone):,} gone"
    return "none appeared and none is gone"


def moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def is_of_check(triage: Triage, group: Group) -> bool:
    """Whether a check found this cause. Tests that failed by it may stand with it."""
    return any(suite in triage.checks for suite in group.suites)


def size_words(triage: Triage, groups: Iterable[Group]) -> str:
    """Count the groups' tests, and apart from them the findings of checks."""
    sizes = {"test": 0, "finding": 0}
    for group in groups:
        for place in group.tests:
            sizes["finding" if triage.tests[place].suite in triage.checks else "test"] += 1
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
    facts += [BUILTIN_MODELS] if group.on_builtin_models else []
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
    return f"excused until {use.entry.expires}" if use.entry.expires else "excused"


def known_scope(use: KnownUse) -> str:
    patterns = {"test": use.entry.test, "cause": use.entry.cause, "cell": use.entry.cell}
    return ", ".join(f"{key}: {pattern}" for key, pattern in patterns.items() if pattern)


def kind_of(difference: Difference) -> EvidenceKind:
    """The kind of evidence that found a difference. One from a later pinbump counts as an observation."""
    return KINDS.get(difference.evidence, KINDS["observations"])


def summaries(triage: Triage) -> list[str]:
    return [line for kind in KINDS.values() if (line := kind.summary(triage))]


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


def is_pytorch_link(address: str) -> bool:
    return bool(_PYTORCH_LINK.fullmatch(address))


def is_linkable(address: str) -> bool:
    return is_pytorch_link(address) or bool(_JOB_LINK.fullmatch(address))


def log_words(log: LogLine) -> str:
    name = log.job if is_linkable(log.place) else log.place
    return f"{name}:{log.line}" if log.line else name


def place_of(frame: Caller | Suspect) -> str:
    return f"{frame.file}:{frame.line}"


def other_callers(found: Explanation) -> list[Caller]:
    return [caller for caller in found.callers if caller != found.origin]


def no_suspect_words(found: Explanation) -> str:
    """Why torch's change is not named. Nothing if it is, or if nobody looked."""
    sides = found.comparison
    if found.suspects or not sides:
        return ""
    if not sides.frames:
        return "Nothing on the traceback changed in torch: it has no frame in torch's Python code."
    if sides.uncompared == sides.frames:
        return "The two torches were not compared: their source could not be read on both sides."
    if sides.uncompared:
        compared = count(sides.frames - sides.uncompared, "frame")
        return f"Nothing changed in {compared} of torch, but {sides.uncompared} more could not be compared."
    return f"Nothing on the traceback changed in torch ({count(sides.frames, 'frame')} compared)."


def with_repeats(groups: Iterable[Group]) -> Iterator[tuple[Group, bool]]:
    """Each cause, and whether the one before it has just shown the same change of torch's."""
    shown = None
    for group in groups:
        change = [(each.file, each.function, each.diff) for each in group.suspects[:1]]
        yield group, bool(change) and change == shown
        shown = change

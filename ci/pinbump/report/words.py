"""The phrases that every report format shares."""

from pinbump.model.results import State
from pinbump.model.triage import Category, Group, KnownUse, Row, Square, Triage
from pinbump.util.text import count

BUG_REPORTS = "bug-reports"
SECTIONS = {
    Category.NEW: "New failures",
    Category.UNCLASSIFIED: "Unclassified failures",
    Category.LOST: "Lost tests",
    Category.ADVISORY: "Findings that do not block",
    Category.FLAKY: "Flaky tests",
    Category.BROKEN_TRUNK: "Broken trunk",
    Category.FIXED: "Fixed",
    Category.DELETED: "Deleted by the change",
}


def square_words(square: Square) -> str:
    parts = [] if square.state is State.COMPLETED else [square.state.words]
    parts += [f"{number:,} {category.words}" for category, number in square.categories.items()]
    counts = {
        "failed": 0 if square.categories else square.failed,
        "passed": square.passed,
        "skipped": square.skipped,
    }
    parts += [f"{number:,} {word}" for word, number in counts.items() if number]
    return ", ".join(parts) or "no tests"


def revision_words(triage: Triage) -> str:
    revision = triage.revision
    commit = f"as of commit {revision.commit[:10]}" if revision.commit else ""
    commit += f" with merge base {revision.merge_base[:10]}" if revision.merge_base else ""
    commit += ", plus uncommitted edits" if revision.uncommitted else ""
    parts = [
        triage.started and f"Run of {moment(triage.started)}",
        triage.profile and f"profile {triage.profile}",
        commit,
    ]
    return ", ".join(filter(None, parts))


def moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def group_facts(group: Group) -> list[str]:
    facts = [f"{count(len(group.tests), 'test')} in {count(len(group.cells), 'cell')}"]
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


def package_change(name: str, before: str, now: str) -> str:
    if before and now:
        return f"{name} {before} → {now}"
    return f"{name} {now} added" if now else f"{name} {before} removed"


def timing_words(row: Row) -> str:
    return ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in row.seconds.items())

"""The phrases that every report format shares."""

import re
from collections.abc import Iterable, Sequence

from pinbump.evidence import KINDS
from pinbump.evidence.kind import EvidenceKind
from pinbump.model.blocks import Line, Quoted, quoted_list
from pinbump.model.explanation import Caller, Ending, Explanation, LogLine, Novelty, Suspect
from pinbump.model.outcomes import Advisory
from pinbump.model.results import State
from pinbump.model.triage import (
    Category,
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
ANNOUNCED = "torch announced this removal, so there is no bug to report."
TEST_PASSES, AS_IT_WAS = "the test passes", "the result is as it was"
NO_TESTS = "no tests"
GRAPH_DIFFERS = "The exported graph differs"
_NAMES_SHOWN, _UNTRIED_SHOWN = 8, 3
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
    parts += [count(square.differences, "difference")] if square.differences else []
    counts = {
        "failed": 0 if square.categories else square.failed,
        "passed": square.passed,
        "skipped": square.skipped,
        "not needed": square.not_needed,
    }
    parts += [f"{number:,} {word}" for word, number in counts.items() if number]
    return ", ".join(parts) or NO_TESTS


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
    return f"This explains {count(group.may_explain, 'failure')} in this report."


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


def script_file(group: Group) -> str:
    return f"{BUG_REPORTS}/{group.id}.py"


def finding_words(found: Explanation, subject: str = TEST_PASSES) -> Line:
    """What is known of a cause, in a sentence. Of several tests, only one was tried."""
    done = found.experiment
    if not done and isinstance(found, Group) and (found.known or found.section is not Category.NEW):
        return ["The cause is not known. Experiments are made only on new failures."]
    is_of_several = isinstance(found, Group) and len(found.tests) > 1
    if is_of_several and done and done.test and done.trials and done.ending is not Ending.UNFINISHED:
        return [*_finding(found, subject), " Tried on ", Quoted(done.test), "."]
    return _finding(found, subject)


def _finding(found: Explanation, subject: str) -> Line:
    done, sides = found.experiment, found.comparison
    old = sides.baseline.version if sides else ""
    if proven := found.proven:
        proof = _proof_words(proven, old, sides.candidate.version if sides else "", subject)
        needs = quoted_list(done.names, _NAMES_SHOWN) if done else []
        return [*proof, " So that the old code fits, ", *needs, " went back too."] if needs else proof
    if not done or done.ending is Ending.UNFINISHED:
        tried = f" {count(done.tried, 'change')} in torch did not explain it." if done and done.tried else ""
        return [
            f"The cause is not known yet.{tried} ",
            Quoted("pinbump explain"),
            " looks for it by experiment.",
        ]
    names = quoted_list(done.names, _NAMES_SHOWN)
    if done.ending is Ending.NOT_REPEATED:
        return [
            "No cause can be proven: in the experiments, it did not fail steadily on the candidate alone."
        ]
    if done.ending is Ending.PACKAGE:
        return ["The cause is not in torch. With the baseline's ", *names, f", {subject}."]
    if done.ending is Ending.LIBRARY:
        proof = ": without it, the baseline fails in the same way" if done.trials else ""
        return ["The cause is that ", *names, f" does not link{proof}."]
    if done.ending is Ending.VERSION:
        return ["Something asks for torch's version. When that reads ", Quoted(old), f", {subject}."]
    words = "No Python function of torch explains it"
    words += f" ({count(done.tried, 'change')} tried)" if done.tried else ""
    words += ", so the change is in compiled code"
    if names:
        unless = f", or in {count(len(done.names), 'change')} that could not be put back: "
        return [words + unless, *quoted_list(done.names, _UNTRIED_SHOWN), "."]
    return [words + ("." if done.tried else ", unless something asks for torch's version.")]


def _proof_words(proven: Sequence[Suspect], old: str, new: str, subject: str) -> Line:
    release = ".".join(old.split(".")[:2])
    version = old if new.startswith(f"{release}.") else release
    whose = f"{version}'s " if re.fullmatch(r"[\w.+]+", version, re.A) else "the baseline's "
    line: list[str] = []
    for each in proven:
        is_new = each.change is Novelty.NEW_FUNCTION
        line += [
            " and " if line else "",
            "without the new " if is_new else f"with {whose}",
            Quoted(each.function),
        ]
    return [line[1].capitalize(), *line[2:], f", {subject}."]


def suspect_label(suspect: Suspect) -> str:
    return (
        f"Proven ({suspect.change.words})"
        if suspect.proven
        else f"Suspect ({suspect.change.words}, not proven)"
    )


def call_words(found: Explanation) -> Line:
    """Where no function of torch's is to blame, the call into it that is."""
    if not found.call or found.proven:
        return []
    return ["The first call into torch that raises or differs: ", Quoted(found.call)]

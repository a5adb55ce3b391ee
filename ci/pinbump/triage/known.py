"""Matching the `known` entries of matrix.yaml, and keeping count of their use."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta

import yaml

from pinbump.causes import cause_of
from pinbump.model.outcomes import Failure
from pinbump.model.results import Pair
from pinbump.model.settings import Known
from pinbump.model.triage import Category, Difference, KnownUse
from pinbump.triage.findings import Finding
from pinbump.util.text import matches, one_line

_DAYS_TO_EXPIRY = 30
_PATTERN_CHARS = 120
_CHILD_CRASHED = re.compile(r"\bSIG(?:SEGV|ABRT|BUS|ILL|FPE)\b|Segmentation fault|killed by signal")


class Excuses:
    def __init__(self, entries: Sequence[Known], today: date) -> None:
        self._entries, self._today = entries, today
        self._uses: Counter[Known] = Counter()
        self.warnings: list[str] = []

    def for_test(self, finding: Finding) -> str:
        """The label of the entry that excuses this test, if any does."""
        if not self._entries:
            return ""
        test = finding.test
        names = [test.name, test.nodeid, f"{test.classname}::{test.name}", f"{test.classname}.{test.name}"]
        names += [f"{finding.pair.candidate.suite}::{name}" for name in names]
        # Every cause must be covered, or a known failure would hide a new one in the same test.
        others = (cause_of(failure, finding.pair.torch) for failure in finding.other_failures)
        causes = list(dict.fromkeys(f"{cause.headline}\n{cause.key}" for cause in (*finding.causes, *others)))
        job_fault = finding.pair.candidate.fault
        causes = causes or [f"{finding.note}\n{job_fault.failure.message if job_fault else ''}"]
        is_old = finding.category is Category.BROKEN_TRUNK
        eligible = self._eligible(() if is_old else (*finding.failures, *finding.other_failures))
        entries = [self._excuse(finding.pair.cell, cause, names, eligible) for cause in causes]
        if not entries[0] or not all(entries):
            return ""
        if not entries[0].cause:
            self._warn_of_another_cause(finding, entries[0])
        return entries[0].label

    def for_job(self, cell: str, headline: str, failure: Failure | None) -> str:
        eligible = self._eligible([failure] if failure else [])
        entry = self._excuse(cell, f"{headline}\n{failure.message if failure else ''}", [], eligible)
        return entry.label if entry else ""

    def _eligible(self, failures: Sequence[Failure]) -> Sequence[Known]:
        """Only an entry that names its cause covers a crash, even that of a test's child process."""
        has_crash = any(failure.crash or _CHILD_CRASHED.search(failure.message) for failure in failures)
        return [entry for entry in self._entries if entry.cause or not has_crash]

    def for_difference(self, pair: Pair, difference: Difference) -> str:
        """The label of the entry that accepts a difference, in every test that showed it.

        It must have a `cause`: an entry for a failing test or an outage says nothing of other changes.
        """
        entries = [entry for entry in self._entries if entry.cause]
        cause = f"{difference.name}: {difference.change}"
        names = [[test, test.rpartition("::")[2]] for test in difference.tests] or [[]]
        found = [self._excuse(pair.cell, cause, each, entries) for each in names]
        return found[0].label if found[0] and all(found) else ""

    def _excuse(self, cell: str, cause: str, names: list[str], entries: Sequence[Known]) -> Known | None:
        covering = [
            entry
            for entry in entries
            if matches(entry.cell or "*", cell)
            and matches(f"*{entry.cause}*", cause)
            and (not entry.test or any(matches(entry.test, name) for name in names))
        ]
        self._uses.update(covering)
        return next((entry for entry in covering if not entry.has_expired(self._today)), None)

    def _warn_of_another_cause(self, finding: Finding, entry: Known) -> None:
        """Warn when an entry with no `cause` excuses a test that now seems to fail for another."""
        if finding.category is Category.CHANGED:
            name, headline = one_line(finding.test.name, 200), finding.causes[0].headline
            self.warnings.append(
                f"{name} is known ({entry.label}), but its cause has changed: {headline}. "
                "Give the entry a `cause` to narrow it"
            )

    def uses(self) -> tuple[KnownUse, ...]:
        found = []
        for entry in self._entries:
            uses = self._uses[entry]
            if entry.has_expired(self._today):
                found.append(KnownUse(entry, "expired", uses))
            else:
                found.append(KnownUse(entry, "active" if uses else "unused", uses))
        return tuple(found)


def entry_for(findings: Sequence[Finding], today: date) -> str:
    """The lines of matrix.yaml that would accept these tests' failures, which share their causes."""
    labels = {each.test.nodeid or f"{each.test.classname}::{each.test.name}" for each in findings}
    entries = []
    for cause in findings[0].causes:
        entry: dict[str, object] = {"test": min(labels)[:1000]} if len(labels) == 1 else {}
        entry["cause"] = cause.key.partition("\n")[0][:_PATTERN_CHARS].strip() or "*"
        entry["reason"] = "say why this is acceptable"
        entry["expires"] = today + timedelta(days=_DAYS_TO_EXPIRY)
        entries.append(entry)
    return yaml.safe_dump({"known": entries}, sort_keys=False, width=2000)

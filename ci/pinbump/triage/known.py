"""Matching the `known` entries of matrix.yaml, and keeping count of their use."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from pinbump.model.outcomes import Failure
from pinbump.model.settings import Known
from pinbump.model.triage import KnownUse
from pinbump.triage.classify import Finding
from pinbump.util.text import matches


class Excuses:
    def __init__(self, entries: Sequence[Known], today: date) -> None:
        self._entries, self._today = entries, today
        self._uses: Counter[Known] = Counter()

    def for_test(self, finding: Finding) -> str:
        """The link of the entry that excuses this test, if any does."""
        if not self._entries:
            return ""
        test = finding.test
        names = [test.name, test.nodeid, f"{test.classname}::{test.name}", f"{test.classname}.{test.name}"]
        names += [f"{finding.pair.candidate.suite}::{name}" for name in names]
        # Every cause must be covered, or a known failure would hide a new one in the same test.
        causes = [f"{cause.headline}\n{cause.key}" for cause in finding.causes]
        job_fault = finding.pair.candidate.fault
        causes = causes or [f"{finding.note}\n{job_fault.failure.message if job_fault else ''}"]
        links = [self._excuse(finding.pair.cell, cause, names) for cause in causes]
        return links[0] if all(links) else ""

    def for_job(self, cell: str, headline: str, failure: Failure | None) -> str:
        return self._excuse(cell, f"{headline}\n{failure.message if failure else ''}", [])

    def _excuse(self, cell: str, cause: str, names: list[str]) -> str:
        covering = [
            entry
            for entry in self._entries
            if matches(entry.cell or "*", cell)
            and matches(f"*{entry.cause}*", cause)
            and (not entry.test or any(matches(entry.test, name) for name in names))
        ]
        self._uses.update(covering)
        return next((entry.link for entry in covering if entry.expires >= self._today), "")

    def uses(self) -> tuple[KnownUse, ...]:
        return tuple(
            KnownUse(
                entry,
                "expired" if entry.expires < self._today else "active" if self._uses[entry] else "unused",
                self._uses[entry],
            )
            for entry in self._entries
        )

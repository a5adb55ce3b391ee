"""The warnings that a job gives and its baseline's does not, with the project's lines that caused them.

They are compared by job and not by test, since a warning is often given once, to whichever test comes first.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pinbump.causes import Cause, cause_of
from pinbump.causes.frames import Frame
from pinbump.environment.audit import site_folders
from pinbump.evidence.kind import Additions, Collected, EvidenceKind
from pinbump.explain.owners import Owners
from pinbump.model.outcomes import Place
from pinbump.model.results import JobResult, Pair, Record, State, own_failure
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Difference

_FROM_NATIVE_CODE = re.compile(r"\s*\(Triggered internally at [^\n]*\)\s*$")


class Warnings(EvidenceKind):
    name = "warnings"
    heading = "New warnings"
    counted_as = "among blocking warnings"

    def collect(self, job: JobSpec, folder: Path) -> Additions | None:
        is_wanted = job.suite.run_by.runs_tests and not job.is_rerun
        return Additions({"PINBUMP_WARNINGS": str(folder)}) if is_wanted else None

    def read(self, collected: Collected) -> list[Record]:
        environment = collected.environment
        records: dict[str, Record] = {}
        owners = Owners(site_folders(environment.venv)[0], (environment.workdir, collected.job.cell.project))
        for text, is_deprecation, test, stack in collected.notes():
            frames = [Frame(file.replace("\\", "/"), line) for file, line in stack]
            own = [each if each and not each.package else None for each in map(owners.caller, frames)]
            # torch's compiled code has no frame, so its warning seems to come from whoever called it.
            is_torchs = _FROM_NATIVE_CODE.search(text) or any(own[:1]) or (frames and frames[0].in_torch)
            if is_deprecation or is_torchs:
                caller = next(filter(None, own), None)
                record = {
                    "text": collected.clean(_FROM_NATIVE_CODE.sub("", text)),
                    "is_deprecation": is_deprecation,
                    "place": caller and [caller.file, caller.line],
                }
                records.setdefault(repr(record), record | {"test": collected.clean(test)})
        return [records[key] for key in sorted(records)]

    def compare(self, pair: Pair) -> Iterator[Difference]:
        if pair.baseline.state is not State.COMPLETED or pair.baseline.not_run:
            return
        before = self._by_cause(pair.baseline, pair.baseline_torch)
        for key, (cause, records) in self._by_cause(pair.candidate, pair.torch).items():
            if key not in before:
                yield _difference(cause, records)

    def _by_cause(self, job: JobResult, torch: str) -> dict[str, tuple[Cause, list[Record]]]:
        found: dict[str, tuple[Cause, list[Record]]] = {}
        for record in job.evidence.get(self.name, ()):
            cause = cause_of(own_failure(record["text"]), torch)
            found.setdefault(cause.key, (cause, []))[1].append(record)
        return found


def _difference(cause: Cause, records: Sequence[Record]) -> Difference:
    return Difference(
        "deprecation warnings" if records[0]["is_deprecation"] else "warnings",
        f"added {cause.headline}",
        tests=tuple(sorted({each["test"] for each in records if each.get("test")})),
        places=tuple(sorted({Place(*each["place"]) for each in records if each.get("place")})),
    )

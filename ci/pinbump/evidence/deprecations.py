"""The deprecation warnings of a pytest job.

They are compared by job and not by test, since a warning at import is charged to whichever test comes first.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from pinbump.causes import cause_of
from pinbump.evidence.kind import Additions, Collected, EvidenceKind
from pinbump.model.results import JobResult, Pair, State, own_failure
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Difference


class Deprecations(EvidenceKind):
    name = "deprecations"

    def collect(self, job: JobSpec, folder: Path) -> Additions | None:
        if not job.suite.run_by.selects_tests:
            return None
        return Additions({"PINBUMP_DEPRECATIONS": str(folder)}, plugins=("pinbump_deprecations",))

    def read(self, collected: Collected) -> list[str]:
        messages = set()
        for file in collected.folder.iterdir():
            for line in file.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # a kill or a full disk cut the line
                    messages.add(collected.clean(json.loads(line)))
        return sorted(messages)

    def compare(self, pair: Pair) -> Iterator[Difference]:
        if pair.baseline.state is not State.COMPLETED or pair.baseline.not_run:
            return
        before = self._headlines(pair.baseline, pair.baseline_torch)
        for key, headline in self._headlines(pair.candidate, pair.torch).items():
            if key not in before:
                yield Difference("deprecation warnings", f"added {headline}")

    def _headlines(self, job: JobResult, torch: str) -> dict[str, str]:
        causes = [cause_of(own_failure(str(text)), torch) for text in job.evidence.get(self.name, ())]
        return {cause.key: cause.headline for cause in causes}

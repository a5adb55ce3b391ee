"""From a failure to its cause."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from pinbump.causes.boilerplate import without_boilerplate
from pinbump.causes.errors import errors_of
from pinbump.causes.excerpts import headline_of
from pinbump.causes.measurements import Figure
from pinbump.causes.noise import without_noise
from pinbump.causes.output import DIAGNOSTIC
from pinbump.causes.tracebacks import Raised
from pinbump.model.outcomes import OUTPUT_TYPE, RUNNER_TYPE, Failure

# The reader's mark where it cut a giant text. What nobody saw may differ, so the checksum must match.
_GAP = re.compile(r"^\[\d+ characters left out, checksum \d+\]$", re.M)


@dataclass(frozen=True)
class Cause:
    key: str  # equal keys mean the same cause
    headline: str  # one line, for people
    figures: tuple[Figure, ...] = field(default=(), compare=False)


@lru_cache(maxsize=1 << 16)  # triage passes over its failures several times, so all of them should fit
def cause_of(failure: Failure, torch_version: str = "") -> Cause:
    """`torch_version` is that of the side where the failure happened, if it is known."""
    errors = errors_of(failure)
    cause = _cause(errors, torch_version)
    gaps = _GAP.findall(failure.text) if " characters left out" in failure.text else []
    if gaps and failure.type != RUNNER_TYPE:
        return replace(cause, key="\n".join((cause.key, *gaps)))
    return cause


def beside_old(failure: Failure, torch_version: str, old: Iterable[Cause]) -> Cause:
    """A program's output may hold an old error and a new one. The headline is then the new one."""
    cause = cause_of(failure, torch_version)
    if failure.type not in (OUTPUT_TYPE, RUNNER_TYPE):
        return cause
    blocks = [""]
    for line in errors_of(failure)[-1].text.splitlines(keepends=True):
        if DIAGNOSTIC.search(line.strip()):
            blocks.append("")
        blocks[-1] += line
    known = "\n".join(each.key for each in old)
    new = [block for block in blocks if _cause((Raised(block),), torch_version).key not in known]
    return replace(cause, headline=headline_of([Raised("".join(new))])) if new else cause


def causes_of(failures: Iterable[Failure]) -> tuple[Cause, ...]:
    """The distinct causes, sorted by key. The order of the failures changes nothing."""
    causes = {cause_of(failure) for failure in failures}
    by_key = {cause.key: cause for cause in sorted(causes, key=lambda cause: (cause.key, cause.headline))}
    return tuple(by_key.values())


@lru_cache(maxsize=4096)  # tests that fail for one reason differ in their frames, but not in their errors
def _cause(errors: tuple[Raised, ...], torch_version: str) -> Cause:
    parts = []
    figures: list[Figure] = []
    for error in errors:
        part, measured = without_noise(without_boilerplate(error.text), torch_version)
        figures += measured
        # Source code holds no noise: a number in it is part of the check.
        parts.append(f"{part}\nat: {error.statement}" if error.statement else part)
    return Cause("\n".join(dict.fromkeys(parts)), headline_of(errors), tuple(figures))

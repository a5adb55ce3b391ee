"""Asking each kind of evidence what differs, and merging the answers of all jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pinbump.evidence import KINDS
from pinbump.model.results import Pair
from pinbump.model.triage import Difference
from pinbump.triage.findings import Finding
from pinbump.util.text import matches


def differences(pair: Pair, blocking: Sequence[str]) -> Iterator[Difference]:
    """What differs in one job. `blocking` holds the globs of the names that the matrix blocks on."""
    for kind in KINDS.values():
        for found in kind.compare(pair):
            blocks = found.blocks or any(matches(pattern, found.name) for pattern in blocking)
            yield replace(found, evidence=kind.name, cells=(pair.cell,), blocks=blocks)


def merged_differences(findings: Sequence[Finding]) -> tuple[Difference, ...]:
    """One for each change, with all the cells, tests and places that showed it."""
    alike: dict[object, list[Difference]] = {}
    for finding in findings:
        if found := finding.difference:
            alike.setdefault(
                (found.name, found.change, found.evidence, found.blocks, found.known), []
            ).append(found)
    merged = [
        replace(
            group[0],
            cells=tuple(sorted({cell for each in group for cell in each.cells})),
            tests=tuple(sorted({test for each in group for test in each.tests})),
            places=tuple(sorted({place for each in group for place in each.places})),
        )
        for group in alike.values()
    ]
    return tuple(sorted(merged, key=lambda each: (each.name, each.change)))

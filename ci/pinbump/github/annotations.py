"""A report's findings as annotations, each on the line of the repository that it is about."""

import itertools
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from pinbump.model.explanation import Explanation
from pinbump.model.outcomes import Advisory, Place
from pinbump.model.triage import Group, Triage, Verdict
from pinbump.report.words import kind_of

PER_LEVEL = 10  # GitHub drops the rest of a step's
_NAMED = 5
_LEVELS = {Verdict.REGRESSION: "error", Verdict.INCONCLUSIVE: "warning", Verdict.PASS: "notice"}


@dataclass(frozen=True)
class Annotation:
    level: str
    title: str
    message: str
    file: str = ""  # from the repository's root
    line: int = 0


def annotations_of(triage: Triage, checkout: Path, project: str = "") -> list[Annotation]:
    """The verdict, then one place of each finding, then their other places, as far as GitHub shows them.

    `project` is the matrix file's folder, from the repository's root. `checkout` need not exist.
    """
    findings = [[Annotation(_LEVELS[triage.verdict], "pinbump", triage.sentence)]]
    for group in triage.causes:
        is_advice = group.section.meaning.annotated and not group.known
        places = _places_of(triage, group, checkout / project)
        if group.effect is not Verdict.PASS or (is_advice and places):
            labels = [f"{triage.tests[each].label} in {triage.tests[each].cell}" for each in group.tests]
            said = Annotation(
                _LEVELS[group.effect], group.section.meaning.heading, _text(group.headline, labels)
            )
            findings.append(_placed(said, places, project))
    for problem in triage.problems:
        if problem.effect is not Verdict.PASS:
            message = _text(problem.headline, problem.cells)
            said = Annotation(_LEVELS[problem.effect], "Problems with whole jobs", message)
            findings.append(_placed(said, _origin_of(problem), project))
    for difference in triage.observations:
        if difference.blocks:
            message = f"{difference.name}: {difference.change}"
            said = Annotation("error", kind_of(difference).heading, message)
            findings.append(_placed(said, difference.places, project))

    by_level: dict[str, list[Annotation]] = {level: [] for level in _LEVELS.values()}
    for turn in itertools.zip_longest(*findings):
        for annotation in turn:
            if annotation and len(by_level[annotation.level]) < PER_LEVEL:
                by_level[annotation.level].append(annotation)
    return list(itertools.chain(*by_level.values()))


def _text(headline: str, names: Sequence[str]) -> str:
    lines = [headline, *names[:_NAMED]]
    if len(names) > _NAMED:
        lines.append(f"and {len(names) - _NAMED:,} more")
    return "\n".join(lines)


def _places_of(triage: Triage, group: Group, folder: Path) -> list[Place]:
    """Where a check found it, or else the line that led to the error, or else the first test's file."""
    tests = [triage.tests[each] for each in group.tests]
    used: set[Place] = set()
    for test in tests:
        if test.advisory is not Advisory.DEPENDENCIES:  # those are in site-packages
            used.update(test.places)
    places = sorted(used) or _origin_of(group)
    if places or not tests:
        return places
    file = tests[0].nodeid.partition("::")[0]
    # A built-in suite's files are not the repository's.
    return [Place(file, 0)] if os.path.isfile(folder / file) else []


def _origin_of(explanation: Explanation) -> list[Place]:
    origin = explanation.origin
    return [Place(origin.file, origin.line)] if origin and not origin.package else []


def _placed(annotation: Annotation, places: Sequence[Place], project: str) -> list[Annotation]:
    placed = []
    for place in places[:PER_LEVEL]:
        file = posixpath.normpath(posixpath.join(project, place.file))
        if not PureWindowsPath(file).anchor and not file.startswith("../"):
            placed.append(replace(annotation, file=file, line=place.line))
    return placed or [annotation]

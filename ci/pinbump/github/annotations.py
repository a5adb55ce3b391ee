"""What blocks a bump, as annotations on the check."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pinbump.model.triage import Triage, Verdict
from pinbump.report.words import SECTIONS

PER_LEVEL = 10  # GitHub drops the rest of a step's
_TESTS_NAMED = 5
_LEVELS = {Verdict.REGRESSION: "error", Verdict.INCONCLUSIVE: "warning", Verdict.PASS: "notice"}


@dataclass(frozen=True)
class Annotation:
    level: str
    title: str
    message: str
    file: str = ""


def annotations_of(triage: Triage, checkout: Path) -> list[Annotation]:
    """The verdict first, so that it is never among those that are left out."""
    every = [Annotation(_LEVELS[triage.verdict], "pinbump", triage.sentence), *_blocking(triage, checkout)]
    return [
        annotation
        for level in _LEVELS.values()
        for annotation in [each for each in every if each.level == level][:PER_LEVEL]
    ]


def _blocking(triage: Triage, checkout: Path) -> Iterator[Annotation]:
    for group in triage.causes:
        if group.effect is not Verdict.PASS:
            tests = [triage.tests[place] for place in group.tests]
            lines = [f"{test.label} in {test.cell}" for test in tests[:_TESTS_NAMED]]
            lines += [f"and {len(tests) - _TESTS_NAMED:,} more"] if len(tests) > _TESTS_NAMED else []
            message = "\n".join([group.headline, *lines])
            file = _file_in(checkout, tests[0].nodeid.partition("::")[0]) if tests else ""
            yield Annotation(_LEVELS[group.effect], SECTIONS[group.section], message, file)
    for problem in triage.problems:
        if problem.effect is not Verdict.PASS:
            message = "\n".join([problem.headline, *problem.cells[:_TESTS_NAMED]])
            yield Annotation(_LEVELS[problem.effect], "Problems with whole jobs", message)
    for difference in triage.observations:
        if difference.blocks:
            yield Annotation("error", "Observations that differ", f"{difference.name}: {difference.change}")


def _file_in(checkout: Path, name: str) -> str:
    """A built-in suite's files are not the repository's."""
    try:
        path = (checkout / name).resolve()
        return name if path.is_relative_to(checkout.resolve()) and path.is_file() else ""
    except (OSError, ValueError):
        return ""

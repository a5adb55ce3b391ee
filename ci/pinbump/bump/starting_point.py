"""Where a bump starts: the project's settings, its pins, and what they amount to."""

from dataclasses import dataclass

from pinbump.matrix.axes import exact_version, normal_version, pin_label
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Pin
from pinbump.model.settings import Matrix
from pinbump.pins import Survey, scan
from pinbump.pins.mentions import leading_version
from pinbump.pipeline.scope import Request
from pinbump.util.errors import InputError


@dataclass(frozen=True)
class StartingPoint:
    matrix: Matrix
    survey: Survey
    pin: Pin | None  # None if the repository's pins disagree, or name no exact version
    # Each companion that is pinned, with its version or series. Empty for one pinned only by a commit.
    companions: dict[str, str]


def read_starting_point(request: Request, *, validating: bool) -> StartingPoint:
    # A matrix that the user names has to exist, even where the default one need not.
    optional = not validating and (request.matrix == Request.matrix or request.matrix.exists())
    matrix = load_matrix(request.matrix, request.profile, pins_may_be_missing=optional)
    survey = scan(matrix.project, matrix.pins)
    if not survey.live("torch"):
        raise InputError(
            f"{matrix.project} has no pin of torch to move. `pinbump pins` shows what is read, "
            "and `pins: {patterns: [...]}` in matrix.yaml adds to it."
        )
    baseline = matrix.cells[0].pin
    disagree = any((drift.package, drift.about) == ("torch", "version") for drift in survey.drift)
    # Without validation, a bump is also the way to end drift.
    current = None if disagree and not validating else survey.current("torch")
    pin = _pin(baseline, *current) if current else baseline if validating else None
    pinned = {each.name: each.version for each in baseline.companions if exact_version(each.version)}
    for name in sorted({found.package for found in survey.mentions if found.live} - {"torch"}):
        version = leading_version(survey.live(name))
        pinned[name] = normal_version(version) if version else pinned.get(name, "")
    return StartingPoint(matrix, survey, pin, pinned)


def _pin(baseline: Pin, version: str, channel: str) -> Pin:
    """The matrix says best where today's torch comes from, unless its baseline is another torch."""
    if exact_version(baseline.torch) == exact_version(version):
        return baseline
    return Pin(pin_label(channel, version), channel, normal_version(version), "", baseline.companions)

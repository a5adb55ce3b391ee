"""Where a bump starts: the project's settings, its pins, and the code that the baseline runs."""

from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.init.starter import matrix_to_bump
from pinbump.matrix.axes import exact_version, normal_version
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Pin
from pinbump.model.settings import Matrix
from pinbump.model.specs import Request
from pinbump.pins import Survey, scan
from pinbump.pins.mentions import leading_version
from pinbump.pins.ranges import standard_range, top_series
from pinbump.pipeline.merge import merge
from pinbump.pipeline.merge_base import Base, load_base, pin_as_written
from pinbump.util import git
from pinbump.util.errors import InputError


@dataclass(frozen=True)
class Pinned:
    """What one state of the code pins."""

    torch: Pin | None  # None if its pins disagree
    # Each companion that is pinned, with its version or series. Empty for one pinned only by a commit.
    companions: dict[str, str]

    @property
    def version(self) -> str:
        return self.torch.torch if self.torch else ""


@dataclass(frozen=True)
class StartingPoint:
    matrix: Matrix
    survey: Survey
    pinned: Pinned  # in the work tree
    old: Pinned  # in the code that the baseline runs
    base: Base | None = None  # that code, unless it is the work tree
    note: str = ""  # which code it is, in words


def with_starter(request: Request, wanted: str) -> Request:
    """Where there is no matrix.yaml, a bump is tested by what `init` would write."""
    if not request.has_no_matrix or not (survey := scan(Path())).has_pin_to_move:
        return request
    starter = matrix_to_bump(survey, Path(), wanted, for_command=bool(request.command))
    return replace(request, matrix_text=starter.text, notes=starter.notes)


def read_starting_point(request: Request, report: Path | None, *, validating: bool) -> StartingPoint:
    # A matrix that the user names has to exist, even where the default one need not.
    optional = request.has_no_matrix or (not validating and request.matrix.exists())
    matrix = load_matrix(
        request.matrix, request.profile, text=request.matrix_text, pins_may_be_missing=optional
    )
    survey = scan(matrix.project, matrix.pins)
    if not survey.has_pin_to_move:
        raise InputError(
            f"{matrix.project} has no pin of torch to move. `pinbump pins` shows what is read, "
            "and `pins: {patterns: [...]}` in matrix.yaml adds to it."
        )
    pinned = _pinned(matrix, survey, validating=validating)
    ref = request.base or (merge([report]).run.revision.merge_base if report else "")
    if not validating or not (ref or _has_uncommitted_changes(matrix.project)):
        return StartingPoint(matrix, survey, pinned, pinned)

    try:
        base = load_base(matrix, ref or "HEAD")
        old = _pinned(base.matrix, scan(base.matrix.project, matrix.pins), validating=True)
    except InputError as error:
        if ref:
            raise
        raise InputError(
            f"tracked files have uncommitted changes, so the baseline runs HEAD, and it cannot: {error}\n"
            "Commit what both sides need, such as matrix.yaml."
        ) from None
    code = f"the merge base with {ref}" if ref else "HEAD, since tracked files have uncommitted changes"
    note = f"The baseline runs {base.commit[:10]} ({code}). The candidate runs the work tree with the bump"
    return StartingPoint(matrix, survey, pinned, old, base, note)


def _has_uncommitted_changes(project: Path) -> bool:
    is_committed = git.root_of(project) and git.ask(project, "ls-tree", "HEAD", ".")
    return bool(is_committed and git.ask(project, "diff", "--no-relative", "--name-only", "HEAD", "--"))


def _range_ending_at(survey: Survey, package: str, cap: str) -> str:
    bounds = (each.value for each in survey.mentions if each.package == package and each.role == "bound")
    return normal_version(standard_range(next(each for each in bounds if top_series(each) == cap)))


def _pinned(matrix: Matrix, survey: Survey, *, validating: bool) -> Pinned:
    baseline = matrix.cells[0].pin
    disagree = any((drift.package, drift.about) == ("torch", "version") for drift in survey.drift)
    # Without validation, a bump is also the way to end drift.
    torch = None if disagree and not validating else pin_as_written(baseline, survey)
    companions = {each.name: each.version for each in baseline.companions if exact_version(each.version)}
    for name in sorted({found.package for found in survey.mentions if found.live} - {"torch"}):
        version = leading_version(survey.live(name))
        companions[name] = normal_version(version) if version else companions.get(name, "")
    for name in sorted({found.package for found in survey.mentions} - {"torch", *companions}):
        if cap := survey.capped(name):
            companions[name] = survey.locked(name) or _range_ending_at(survey, name, cap)
    return Pinned(torch or (baseline if validating else None), companions)

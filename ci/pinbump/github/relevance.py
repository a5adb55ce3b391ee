"""Whether a pull request has anything to do with the pin, and whether the matrix tests what it did.

A `paths:` filter on the workflow cannot decide the first: GitHub never reports the checks of a workflow
that it skipped, so a required one would leave every other pull request waiting.
"""

from collections.abc import Sequence
from pathlib import Path

from pinbump.matrix.axes import exact_version
from pinbump.model.settings import Matrix
from pinbump.pins import Mention, scan
from pinbump.pins.mentions import agree
from pinbump.pipeline.scope import Scope
from pinbump.util import git
from pinbump.util.errors import InputError
from pinbump.util.text import matches


def is_unrelated(scope: Scope, globs: Sequence[str]) -> bool:
    """True if the change touches no file that matches a glob or holds the pin, before it or after it."""
    root = git.root_of(scope.matrix.project)
    if not globs or not scope.base or not root:
        return False
    listing = git.ask(
        root, "diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=none", scope.base.commit
    )
    if listing is None:
        return False
    changed = set(filter(None, listing.split("\0")))
    for file in changed:
        if any(matches(glob, file) for glob in globs):
            return False
    project = scope.matrix.project.resolve().relative_to(root.resolve())
    holders = _files_with_pin(scope.matrix) | _files_with_pin(scope.base.matrix)
    return changed.isdisjoint(Path(project, file).as_posix() for file in holders)


def check_new_pin_is_tested(scope: Scope) -> None:
    """If the change moved the pin and left the matrix behind, the old torch would pass against itself."""
    baseline = scope.matrix.cells[0].pin
    if not scope.base or any(cell.pin != baseline for cell in scope.matrix.cells):
        return
    before = {mention.version for mention in _torch_pins(scope.base.matrix)}
    tested = exact_version(baseline.torch)
    for mention in _torch_pins(scope.matrix):
        if mention.version not in before and not (tested and agree(mention.version, str(tested))):
            raise InputError(
                f"{mention.place} now pins torch {mention.version}, but the baseline of "
                f"{scope.run.matrix_file} is still {baseline.torch}, so the new pin would not be tested. "
                "Move the baseline too, or write `baseline: repo`."
            )


def _torch_pins(matrix: Matrix) -> list[Mention]:
    pins = []
    for mention in _mentions(matrix):
        decides = mention.role in ("live", "lock") and not mention.is_set_apart and not mention.is_baseline
        if decides and mention.package == "torch" and mention.version:
            pins.append(mention)
    return pins


def _files_with_pin(matrix: Matrix) -> set[str]:
    files = {mention.file for mention in _mentions(matrix) if mention.role not in ("comment", "prose")}
    return files | {matrix.path.name}


def _mentions(matrix: Matrix) -> tuple[Mention, ...]:
    """A merge base may lack the project's folder."""
    return scan(matrix.project, matrix.pins).mentions if matrix.project.is_dir() else ()

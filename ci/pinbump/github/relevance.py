"""Whether a pull request has anything to do with the pin.

A `paths:` filter on the workflow cannot decide that: GitHub never reports the checks of a workflow
that it skipped, so a required one would leave every other pull request waiting.
"""

from collections.abc import Sequence
from pathlib import Path

from pinbump.model.settings import Matrix
from pinbump.pipeline.merge_base import mentions_in
from pinbump.pipeline.scope import Scope
from pinbump.util import git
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


def _files_with_pin(matrix: Matrix) -> set[str]:
    files = {mention.file for mention in mentions_in(matrix) if mention.role not in ("comment", "prose")}
    return files | {matrix.path.name}

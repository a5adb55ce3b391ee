"""The copy of the repository in which a bump is made and tested, before the user's files are touched."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pinbump.bump.commands import say
from pinbump.environment.places import claim
from pinbump.model.results import SetupFailed
from pinbump.pins.rewrites import Contents, Rewrite, read_contents
from pinbump.project.checkout import roots_of
from pinbump.project.copies import Copy
from pinbump.project.git_files import is_gits
from pinbump.project.listing import Kind
from pinbump.project.originals import Originals
from pinbump.util import git, storage
from pinbump.util.errors import PinbumpError


@dataclass(frozen=True)
class Touched:
    """The files that a command changed, added or removed, by their paths from the project."""

    files: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # by git, so they are never merged


@dataclass(frozen=True)
class Stage:
    original: Path  # the project's own folder
    copy: Copy

    @property
    def project(self) -> Path:
        return self.copy.path / self.original.relative_to(self.copy.original)

    @contextlib.contextmanager
    def watching(self) -> Iterator[Touched]:
        """What it yields is filled in when the block ends."""
        touched = Touched()
        before, ignored = Originals.read(self.copy.path).files, self._ignored()
        yield touched
        self.copy.check()
        after, ignored = Originals.read(self.copy.path).files, ignored | self._ignored()
        for name in sorted(before.keys() | after.keys()):
            states = (before.get(name), after.get(name))
            is_file = any(state and state.kind is not Kind.FOLDER for state in states)
            if is_file and states[0] != states[1] and not is_gits(name):
                files = touched.ignored if name in ignored else touched.files
                files.append(Path(os.path.relpath(self.copy.path / name, self.project)).as_posix())

    def _ignored(self) -> set[str]:
        if not (self.copy.path / ".git").exists():
            return set()
        return set(git.listed_files(self.copy.path, "--others", "--ignored", "--exclude-standard"))

    def contents(self, files: Collection[str]) -> dict[str, Contents | None]:
        return {file: read_contents(self.project / file) for file in files}

    def rewrites(self, files: Collection[str], planned: list[Rewrite]) -> list[Rewrite]:
        """What would make these files of the user's like the copy's. `planned` knows how some were read."""
        scanned = {rewrite.file: rewrite.before for rewrite in planned}
        rewrites = []
        for file, after in self.contents(files).items():
            before = scanned.get(file) or read_contents(self.original / file)
            if before != after:
                rewrites.append(Rewrite(file, before, after))
        return rewrites


def stage_folder(project: Path) -> Path:
    """Always the same, so that the copy's environments serve the next bump too."""
    return (
        storage.cache_folder().resolve() / "checkouts" / f"bump-{storage.short_hash(str(project.resolve()))}"
    )


@contextlib.contextmanager
def open_stage(project: Path, outputs: Collection[Path]) -> Iterator[Stage]:
    project = project.resolve()
    [root] = roots_of(project, [project])
    home = stage_folder(project) / "copy"
    with claim(home, partial(say, "Waiting for another bump of this project to finish")):
        try:
            originals = Originals.read(root, outputs)
            originals.keep_spares()
            copy = Copy(root, home)
            copy.update(originals, lambda neighbour: neighbour, for_a_build=False)
            yield Stage(project, copy)
        except SetupFailed as failed:
            raise PinbumpError(f"the bump's copy of the project cannot be used: {failed}.") from None

"""The copy of the repository in which a bump is made and tested, before the user's files are touched."""

import contextlib
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pinbump.bump.commands import say
from pinbump.environment.places import claim
from pinbump.model.results import SetupFailed
from pinbump.model.settings import Matrix
from pinbump.pins.rewrites import Contents, Rewrite, read_contents
from pinbump.project.checkout import roots_of
from pinbump.project.copies import Copy
from pinbump.project.git_files import is_gits
from pinbump.project.listing import FolderListing, Kind, Original
from pinbump.project.originals import CopyRules, Originals
from pinbump.util import git, overlay, storage
from pinbump.util.errors import PinbumpError
from pinbump.util.overlay import Mounts


@dataclass(frozen=True)
class Touched:
    """The files that a command changed, added or removed, by their paths from the project."""

    files: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # by git, so they are never merged


@dataclass(frozen=True)
class Stage:
    original: Path  # the project's own folder
    copy: Copy
    originals: Originals

    @property
    def project(self) -> Path:
        return self.copy.path / self.original.relative_to(self.copy.original)

    @contextlib.contextmanager
    def watching(self) -> Iterator[Touched]:
        """What it yields is filled in when the block ends."""
        touched = Touched()
        before, ignored = self._files(), self._ignored()
        yield touched
        after, ignored = self._files(), ignored | self._ignored()
        # git does not track these either, and cannot see a .gitignore that lies among them.
        data = tuple(f"{name}/" for name, each in self.originals.files.items() if each.kind is Kind.DATA)
        for name in sorted(before.keys() | after.keys()):
            states = (before.get(name), after.get(name))
            is_file = any(state and state.kind is not Kind.FOLDER for state in states)
            if is_file and states[0] != states[1] and not is_gits(name):
                files = touched.ignored if name in ignored or f"{name}/".startswith(data) else touched.files
                files.append(Path(os.path.relpath(self.copy.path / name, self.project)).as_posix())

    def _files(self) -> dict[str, Original]:
        """Links to data outside are not followed: what was written there is gone with its overlay."""
        links = [
            self.copy.path / name
            for name, each in self.originals.files.items()
            if each.kind is Kind.DATA and each.is_outside
        ]
        shared = [
            self.copy.path / os.path.relpath(path, self.copy.original) for path in self.originals.rules.share
        ]
        listing = FolderListing(self.copy.path, None, [*links, *shared])
        return listing.as_files([name for name, each in listing.read().items() if each.kind is Kind.DATA])

    def protecting(self) -> AbstractContextManager[Mounts]:
        """For the user's commands, which must see the data and must not change the checkout."""
        rules = self.originals.rules
        kept = [self.copy.original]
        return overlay.mounted(self.copy.overlays, rules.share, kept, may_mount=not rules.plain_copies)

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
            before = scanned.get(file) or self._as_it_was(file)
            if before != after:
                rewrites.append(Rewrite(file, before, after))
        return rewrites

    def _as_it_was(self, file: str) -> Contents | None:
        """The user's file when the copy was made. Writing then refuses if they have saved it since."""
        name = Path(os.path.relpath(self.project / file, self.copy.path)).as_posix()
        original = self.originals.files.get(name)
        if original and original.kind is Kind.FILE and not (self.original / file).is_symlink():
            return read_contents(self.originals.spares / original.key)
        if original and original.kind is Kind.SYMLINK:
            return Contents(os.fsencode(original.source), is_link=True)
        return None


def stage_folder(project: Path) -> Path:
    """Always the same, so that the copy's environments serve the next bump too."""
    return (
        storage.cache_folder().resolve() / "checkouts" / f"bump-{storage.short_hash(str(project.resolve()))}"
    )


@contextlib.contextmanager
def open_stage(matrix: Matrix, out: Path | None) -> Iterator[Stage]:
    project = matrix.project.resolve()
    [root] = roots_of(project, [project])
    home = stage_folder(project) / "copy"
    with claim(home, partial(say, "Waiting for another bump of this project to finish")):
        try:
            originals = Originals.read(root, CopyRules.of(matrix, out)).protected()
            originals.keep_spares()
            copy = Copy(root, home)
            copy.update(originals, lambda neighbour: neighbour, for_a_build=False)
            yield Stage(project, copy, originals)
        except SetupFailed as failed:
            raise PinbumpError(f"the bump's copy of the project cannot be used: {failed}.") from None

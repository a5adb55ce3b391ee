"""From the edits to the whole change: synced, shown to install, and with its locks updated."""

import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pinbump.bump.builds import NamedBuild, missing_builds, named_builds
from pinbump.bump.commands import run_sync, say
from pinbump.bump.lock_commands import LockUpdate, lock_updates
from pinbump.bump.lock_tools import LockTools, ToolUnusable, UpdateFailed, holds_torch
from pinbump.bump.proposal import Proposal
from pinbump.bump.requirement_sets import requirement_sets
from pinbump.bump.resolving import Resolution, SetResolver
from pinbump.bump.stage import Stage
from pinbump.bump.starting_point import StartingPoint
from pinbump.locks.sources import Sources
from pinbump.locks.uv import Uv
from pinbump.pins import Edits
from pinbump.pins.rewrites import Rewrite, write_all
from pinbump.util import git, storage
from pinbump.util.errors import PinbumpError
from pinbump.util.process import Log
from pinbump.util.text import one_line
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader


@dataclass
class PreparedBump:
    edits: Edits
    rewrites: list[Rewrite]  # the edits, what `sync` changed, and the locks
    synced: str = ""  # a digest of what `sync` changed
    left_to_run: dict[str, str] = field(default_factory=dict)  # by lock file, what the user must do for it
    unchecked: list[str] = field(default_factory=list)


class Preparer:
    """Raises PinbumpError if the change would not install. Without `checking` it lists its checks."""

    def __init__(
        self, today: StartingPoint, proposal: Proposal, edits: Edits, reader: IndexReader, *, checking: bool
    ) -> None:
        self._today, self._proposal, self._reader, self._checking = today, proposal, reader, checking
        self._prepared = PreparedBump(edits, edits.rewrites())
        self.locks = lock_updates(today.survey, proposal.move)

    @property
    def needs_stage(self) -> bool:
        return bool(self._checking or self.locks or self._today.matrix.sync)

    def prepare(self, stage: Stage | None, log: Log) -> PreparedBump:
        prepared = self._prepared
        self._check_builds()
        if not self._checking:
            prepared.unchecked.append("whether the edited requirements resolve with no override")
        if not stage:
            return prepared
        write_all(stage.project, prepared.rewrites)
        files = sorted({*prepared.edits.files, *self._sync(stage, log)})
        lock_files = [update.file for update in self.locks]
        # A build for resolving may touch these files, so they are read first.
        rewrites = stage.rewrites([file for file in files if file not in lock_files], prepared.rewrites)
        if self._checking:
            self._check_requirements(stage, files, log)
        for update in self.locks:
            if update.file not in files or not holds_torch(
                stage.project, update.file, self._proposal.new.torch
            ):
                self._update_lock(
                    update, LockTools(stage.project, self._today.survey, self._reader.access, log)
                )
        prepared.rewrites = rewrites + stage.rewrites(lock_files, [])
        return prepared

    def _sync(self, stage: Stage, log: Log) -> list[str]:
        if not self._today.matrix.sync:
            return []
        edited = stage.contents(self._prepared.edits.files)
        with stage.watching() as touched, stage.protecting() as mounts:
            run_sync(self._today.matrix, stage.project, self._proposal, log, mounts.variables)
        if touched.ignored:
            self._prepared.unchecked.append(
                "whether the project works without what `sync` did to files that git ignores, "
                f"which is not written: {', '.join(touched.ignored)}"
            )
        changed = {}
        for rewrite in stage.rewrites(touched.files, []):
            if rewrite.file not in edited or rewrite.after != edited[rewrite.file]:
                changed[rewrite.file] = rewrite.after
        if changed:
            self._prepared.synced = storage.short_hash(repr(changed))
        return list(changed)

    def _check_builds(self) -> None:
        move, locks = self._proposal.move, [update.file for update in self.locks]
        builds = named_builds(
            self._today.survey, self._prepared.edits, move, locks, self._reader.access.pytorch
        )
        self._prepared.unchecked += _not_looked_up([b for b in builds if b.is_computed or not self._checking])
        if not self._checking:
            return
        try:
            self._stop_for(missing_builds(builds, move, self._reader))
        except Outage as outage:
            raise PinbumpError(f"{outage}. Nothing was written.") from None

    def _check_requirements(self, stage: Stage, files: Collection[str], log: Log) -> None:
        today = self._today
        changed = {*files, *self._changed_since_base()}
        # Where only a lock holds the version, the requirements beside it are what has to resolve.
        changed.update((Path(update.file).parent / "pyproject.toml").as_posix() for update in self.locks)
        sets = requirement_sets(stage.project, today.matrix.install, today.survey, changed)
        old = today.base.matrix if today.base else today.matrix
        old_sets = requirement_sets(old.project, old.install, today.survey, changed)
        known_lines = {line for each in old_sets for line in each.lines}
        found = Resolution()
        uv = Uv(self._reader, log, stage.project, Sources(self._reader.access))
        # A set resolves alike on every accelerator, since local tags are checked apart.
        targets = {(target.python, target.system): target for target in self._proposal.targets}
        with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
            for wanted in sets:
                say(f"Resolving {wanted.name}")
                for target in targets.values():
                    SetResolver(uv, Path(scratch), self._proposal.move, target, wanted).check(
                        known_lines, found
                    )
        self._stop_for(list(found.obstacles.values()))
        self._prepared.unchecked += found.unchecked.values()

    def _changed_since_base(self) -> list[str]:
        """The user may have edited a pin by hand, as part of the same change."""
        base = self._today.base
        if not base:
            return []
        names = git.ask(
            self._today.matrix.project, "diff", "--name-only", "--relative", "-z", base.commit, "--"
        )
        holding_pins = {mention.file for mention in self._today.survey.mentions if mention.live}
        return [name for name in (names or "").split("\0") if name in holding_pins]

    def _update_lock(self, update: LockUpdate, tools: LockTools) -> None:
        say(f"Updating {update.file}")
        try:
            tools.update(update, self._proposal.new.torch)
        except ToolUnusable as why:
            self._prepared.left_to_run[update.file] = f"{why}. Run {update.shown}"
        except UpdateFailed as why:
            if self._checking:
                self._stop_for([f"{update.file} cannot be updated with {update.shown}: {why}"])
            self._prepared.left_to_run[update.file] = f"its update failed ({why}). Run {update.shown}"

    def _stop_for(self, obstacles: list[str]) -> None:
        if obstacles:
            lead = (
                f"with torch {self._proposal.new.torch} the project would not install. Nothing was written."
            )
            raise PinbumpError("\n  ".join([lead, *(one_line(each, 1500) for each in obstacles)]))


def _not_looked_up(builds: list[NamedBuild]) -> list[str]:
    places: dict[str, list[str]] = {}
    for build in builds:
        places.setdefault(build.name, []).append(build.place)
    return [
        f"whether the {name} build exists ({', '.join(dict.fromkeys(named_in))})"
        for name, named_in in places.items()
    ]

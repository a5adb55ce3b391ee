"""From the edits to the whole change: synced, shown to install, and with its locks updated."""

from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from pinbump.bump import comparison
from pinbump.bump.builds import BuildLookup, NamedBuild, missing_builds, named_builds
from pinbump.bump.commands import run_sync, say
from pinbump.bump.installs import Installs
from pinbump.bump.lock_commands import LockUpdate, lock_updates
from pinbump.bump.lock_tools import LockTools, ToolUnusable, UpdateFailed, holds_torch
from pinbump.bump.machines import DeclaredMachine, applies, declared_machines, locked_wheels
from pinbump.bump.proposal import Proposal
from pinbump.bump.stage import Stage
from pinbump.bump.starting_point import StartingPoint
from pinbump.locks.sources import Sources
from pinbump.locks.uv import Uv
from pinbump.pins import Edits
from pinbump.pins.rewrites import Rewrite, write_all
from pinbump.util import git, storage
from pinbump.util.decoding import decode
from pinbump.util.errors import PinbumpError
from pinbump.util.process import Log
from pinbump.util.pyproject import PYPROJECT
from pinbump.util.text import one_line
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import fits


@dataclass
class PreparedBump:
    edits: Edits
    rewrites: list[Rewrite]  # the edits, what `sync` changed, and the locks
    locks: list[str]  # the files that follow the bump through their own tools
    synced: str = ""  # a digest of what `sync` changed
    left_to_run: dict[str, str] = field(default_factory=dict)  # by lock file, what the user must do for it
    unchecked: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # what changes on the project's other machines
    installs: Installs | None = None  # None if nothing is checked


class Preparer:
    """Raises PinbumpError if the change would not install. Without `checking` it lists its checks."""

    def __init__(
        self, today: StartingPoint, proposal: Proposal, edits: Edits, reader: IndexReader, *, checking: bool
    ) -> None:
        self._today, self._proposal, self._reader, self._checking = today, proposal, reader, checking
        self.locks = lock_updates(today.survey, proposal.move)
        self._prepared = PreparedBump(edits, [], [update.file for update in self.locks])
        self._named = named_builds(today.survey, edits, proposal.move, reader.access.pytorch)

    @property
    def needs_stage(self) -> bool:
        return bool(self._checking or self.locks or self._today.matrix.sync)

    def prepare(self, stage: Stage | None, log: Log, scratch: Path) -> PreparedBump:
        prepared = self._prepared
        # Each fork of a lock has its own index, and the lock's tool says which of them can move.
        beside_locks = tuple(f"{Path(file).with_name(PYPROJECT).as_posix()}:" for file in prepared.locks)
        of_locks = [each for each in self._named if each.place.startswith(beside_locks) and not each.is_tag]
        self._check_builds([each for each in self._named if each not in of_locks])
        pairs, lost = self._compare_torches()
        prepared.rewrites = prepared.edits.rewrites()
        if not self._checking:
            prepared.unchecked.append("whether the edited requirements resolve with no override")
        if stage:
            self._make_in(stage, log, scratch, of_locks)
        self._check_unpinned(pairs, lost, stage)
        return prepared

    def _compare_torches(self) -> tuple[list[comparison.Pair], list[DeclaredMachine]]:
        """Stops for a machine whose pin would have no wheel. Returns the others that lose theirs."""
        prepared, proposal, survey = self._prepared, self._proposal, self._today.survey
        tested = [cell.python for cell in proposal.cells if cell.role == "candidate"]
        declared = declared_machines(survey, prepared.edits, prepared.locks, tested, proposal.move.python)
        torches = BuildLookup(self._reader, proposal, declared)
        # A bump to PyPI that checks nothing must work where PyTorch's own index cannot be reached.
        torches.look_up(self._named, asks_pytorch=self._checking or proposal.new.channel != "pypi")
        lost = comparison.lost_machines(declared.machines, torches.pairs)
        obstacles, unchecked = comparison.conda_findings(
            declared, proposal.old_version, Version(proposal.new.torch)
        )
        obstacles += comparison.losses([each for each in lost if each.is_held], torches.pairs)
        obstacles += [f"{e.file}:{e.line}: {e.reason}." for e in prepared.edits.left_alone if e.stops]
        self._stop_for(obstacles, "would break")
        prepared.edits += torches.own_packages(survey, prepared.edits, self._named)
        prepared.elsewhere += comparison.changes(declared, torches.pairs)
        prepared.unchecked += dict.fromkeys([*unchecked, *torches.unchecked, *declared.unknown])
        return torches.pairs, lost

    def _check_unpinned(
        self, pairs: list[comparison.Pair], lost: list[DeclaredMachine], stage: Stage | None
    ) -> None:
        """Where no pin applies, an installer takes an older torch. A lock has to hold one."""
        prepared = self._prepared
        unserved: list[DeclaredMachine] = []
        for file in prepared.locks if stage else ():
            assert stage
            is_updated = file not in prepared.left_to_run
            wheels = locked_wheels(decode((stage.project / file).read_bytes())) if is_updated else []
            before = locked_wheels(self._today.survey.sources[file].text)
            for machine in lost:
                had, has = (any(fits(link, machine.target) for link in side) for side in (before, wheels))
                unserved += [machine] if had and not has and not self._is_left_out(machine) else []
        self._stop_for(list(comparison.losses(unserved, pairs)), "would break")
        prepared.elsewhere += comparison.losses(lost, pairs, with_advice=False)

    def _is_left_out(self, machine: DeclaredMachine) -> bool:
        """Whether the project's own requirement of torch has a marker that leaves the machine out."""
        survey = self._today.survey
        own = [
            m
            for m in survey.mentions
            if m.package == "torch" and m.role in ("live", "bound") and m.kind != "index"
        ]
        own = [each for each in own if each.file.endswith((PYPROJECT, ".in"))]
        return bool(own) and not any(applies(each, survey, machine) for each in own)

    def _make_in(self, stage: Stage, log: Log, scratch: Path, builds_of_locks: list[NamedBuild]) -> None:
        prepared, today = self._prepared, self._today
        # Where only a lock holds the version, the requirements beside it are what has to resolve.
        changed = {Path(file).with_name(PYPROJECT).as_posix() for file in prepared.locks}
        changed.update(prepared.edits.files, self._changed_since_base())
        if self._checking:
            uv = Uv(self._reader, log, stage.project, Sources(self._reader.access))
            prepared.installs = Installs(today, self._proposal, uv, scratch, prepared.locks)
            prepared.installs.resolve_old(changed)
        write_all(stage.project, prepared.rewrites)
        files = sorted({*prepared.edits.files, *self._sync(stage, log)})
        # A build for resolving may touch these files, so they are read first.
        rewrites = stage.rewrites([file for file in files if file not in prepared.locks], prepared.rewrites)
        if prepared.installs:
            found = prepared.installs.resolve_new({*changed, *files})
            self._stop_for(list(found.obstacles.values()))
            prepared.unchecked += found.unchecked.values()
        python = next(cell.python for cell in self._proposal.cells if cell.role == "candidate")
        tools = LockTools(stage.project, today.survey, self._reader.access, log, python)
        for update in self.locks:
            if update.file not in files or not holds_torch(
                stage.project, update.file, self._proposal.new.torch
            ):
                self._update_lock(update, tools, builds_of_locks)
        if prepared.installs and today.matrix.locked.file in {*prepared.locks} - {*prepared.left_to_run}:
            self._stop_for(list(prepared.installs.other_forks()), "would not be tested")
        prepared.rewrites = rewrites + stage.rewrites(prepared.locks, [])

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

    def _check_builds(self, builds: list[NamedBuild]) -> None:
        self._prepared.unchecked += _not_looked_up([b for b in builds if b.is_computed or not self._checking])
        if not self._checking:
            return
        try:
            self._stop_for(missing_builds(builds, self._proposal.move, self._reader))
        except Outage as outage:
            raise PinbumpError(f"{outage}. Nothing was written.") from None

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

    def _update_lock(self, update: LockUpdate, tools: LockTools, builds: list[NamedBuild]) -> None:
        say(f"Updating {update.file}")
        try:
            tools.update(update, self._proposal.new.torch)
        except ToolUnusable as why:
            self._check_builds(builds)
            self._prepared.left_to_run[update.file] = f"{why}. Run {update.shown}"
        except UpdateFailed as why:
            self._check_builds(builds)
            if self._checking:
                self._stop_for([f"{update.file} cannot be updated with {update.shown}: {why}"])
            self._prepared.left_to_run[update.file] = f"its update failed ({why}). Run {update.shown}"

    def _stop_for(self, obstacles: list[str], fate: str = "would not install") -> None:
        if obstacles:
            lead = f"with torch {self._proposal.new.torch} the project {fate}. Nothing was written."
            raise PinbumpError("\n  ".join([lead, *(one_line(each, 1500) for each in obstacles)]))


def _not_looked_up(builds: list[NamedBuild]) -> list[str]:
    places: dict[str, list[str]] = {}
    for build in builds:
        places.setdefault(build.name, []).append(build.place)
    return [
        f"whether the {name} build exists ({', '.join(dict.fromkeys(named_in))})"
        for name, named_in in places.items()
    ]

"""What a new torch means for each pinned companion, going by the metadata of its wheels."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from pinbump.model.cells import LATEST, Companion, Pin
from pinbump.wheels.family import Family, Lacking, Wheel, wanted_versions
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget


@dataclass(frozen=True)
class Decision:
    before: Companion  # today's version, and a channel that has it if one was found
    after: Companion
    moves: bool = False
    doubt: str = ""  # why nobody can tell from the index whether it should move


@dataclass(frozen=True)
class Companions:
    """Raises Lacking if a companion has to move and has nowhere to go."""

    reader: IndexReader
    project: Path
    targets: Sequence[WheelTarget]
    new: Pin  # an exact torch whose own wheels are there
    old_channel: str

    def decide(self, pinned: Companion) -> Decision:
        name = pinned.name
        shown = f"{name} {pinned.version.removeprefix('==')}"
        home = self._home(pinned)
        if not home:
            return self._without_metadata(pinned, shown)
        channel, target = home
        before = replace(pinned, channel=channel)
        try:
            wheel = self._wheel(before, target)
        except Lacking:
            return Decision(before, self._replacement(pinned, channel)[0], moves=True)
        silent = f"{shown} declares no torch requirement: check that it works with torch {self.new.torch}"
        return Decision(before, before, doubt="" if wheel.declares_torch else silent)

    def decide_on(self, decision: Decision, version: str) -> Decision:
        """The user has chosen the version, which must exist and fit."""
        wanted = replace(decision.after, version=Version(version).public, channel="")
        chosen = self.decide(wanted)
        if chosen.moves or not chosen.before.channel:
            raise Lacking(f"no {wanted.name} {wanted.version} was found that fits torch {self.new.torch}")
        return Decision(decision.before, chosen.before, moves=wanted.version != decision.before.version)

    def _without_metadata(self, pinned: Companion, shown: str) -> Decision:
        """The index drops old nightlies. A companion that follows torch is then taken to need a move."""
        if self._holder(replace(pinned, version=LATEST), pinned.channel or self.new.channel):
            after, declares_torch = self._replacement(pinned, "")
            if declares_torch:
                return Decision(pinned, after, moves=True)
        return Decision(pinned, pinned, doubt=f"no wheel of {shown} was found to say which torch it needs")

    def _home(self, pinned: Companion) -> tuple[str, WheelTarget] | None:
        # A bump to PyPI must work where PyTorch's own index cannot be reached.
        others = [] if self.new.channel == "pypi" else [self.old_channel, "pypi"]
        for channel in [pinned.channel] if pinned.channel else filter(None, [self.new.channel, *others]):
            if target := self._holder(pinned, channel):
                return channel, target
        return None

    def _holder(self, companion: Companion, channel: str) -> WheelTarget | None:
        """A target for which the channel has this companion."""
        for target in self.targets:
            if wanted_versions(
                companion.version, channel, self.reader.builds(channel, companion.name, target)
            ):
                return target
        return None

    def _replacement(self, pinned: Companion, home: str) -> tuple[Companion, bool]:
        """The newest version that fits on every target, and whether its metadata names a torch."""
        newest = replace(pinned, version=LATEST)
        # PyPI's wheel serves only for a package that PyTorch's index never had.
        only_on_pypi = home == "pypi" and self.old_channel != "pypi"
        if only_on_pypi and not self._holder(newest, pinned.channel or self.new.channel):
            newest = replace(newest, channel=home)
        wheel = self._common(newest)
        declares_torch = wheel.declares_torch
        # A nightly goes to the release that it led up to, where that fits.
        if ".dev" in pinned.version and not Version(wheel.version).is_devrelease:
            with contextlib.suppress(Lacking):
                wheel = self._common(replace(newest, version=Version(pinned.version).base_version))
        return replace(newest, version=Version(wheel.version).public), declares_torch

    def _common(self, companion: Companion) -> Wheel:
        return min((self._wheel(companion, each) for each in self.targets), key=lambda w: Version(w.version))

    def _wheel(self, companion: Companion, target: WheelTarget) -> Wheel:
        family = Family(self.reader, self.project, replace(self.new, companions=(companion,)), target)
        return family.wheels(Version(self.new.torch), {})[1]

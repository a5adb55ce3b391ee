"""From what the user typed to an exact torch and its companions, all of whose wheels exist."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.bump.companions import Companions, Decision
from pinbump.bump.starting_point import StartingPoint
from pinbump.formats.declared import as_requirement
from pinbump.matrix.axes import exact_version, normal_version, pin_label
from pinbump.matrix.install_steps import parse_step
from pinbump.matrix.moved import bump_matrix, candidate_for
from pinbump.model.cells import LATEST, Cell, Companion, Pin
from pinbump.model.settings import Matrix
from pinbump.pins import Move, plan_edits
from pinbump.pins.mentions import leading_version
from pinbump.pins.ranges import excludes, moved_range
from pinbump.pipeline.folder import today
from pinbump.util.errors import InputError, PinbumpError
from pinbump.util.text import one_line
from pinbump.wheels.family import Family, Lacking, wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Unavailable, resolve
from pinbump.wheels.targets import WheelTarget


@dataclass(frozen=True)
class Proposal:
    old: Pin | None
    new: Pin  # with the companions that its cells hold, at the versions that get written
    decisions: dict[str, Decision]
    move: Move
    cells: tuple[Cell, ...]  # where it is tested
    old_version: Version | None  # the newest release that today's pin takes, if that is known


def read_moves(typed: Iterable[str]) -> dict[str, str]:
    """The packages and versions of --with."""
    moves: dict[str, str] = {}
    for text in typed:
        pins = _exact_pins([text])
        if not pins or "torch" in pins:
            raise InputError(
                f"--with takes a package other than torch at one version, as in torchao==0.17.0, "
                f"and `{one_line(text)}` is not that."
            )
        [(name, version)] = pins.items()
        if moves.setdefault(name, version) != version:
            raise InputError(f"--with names two versions of {name}: {moves[name]} and {version}.")
    return moves


def _exact_pins(lines: Iterable[str]) -> dict[str, str]:
    pins: dict[str, str] = {}
    for requirement in filter(None, map(as_requirement, lines)):
        specifiers = list(requirement.specifier)
        if len(specifiers) == 1 and specifiers[0].operator == "==" and "*" not in specifiers[0].version:
            pins[canonicalize_name(requirement.name)] = specifiers[0].version
    return pins


class Proposer:
    def __init__(
        self,
        today: StartingPoint,
        reader: IndexReader,
        typed: str,
        channel: str,
        commit: str,
        moves: Mapping[str, str],
        python: str,
    ) -> None:
        self._today, self._reader, self._commit = today, reader, commit
        self._moves, self._python = moves, python
        try:
            self._wanted = normal_version(typed)
        except ValueError as error:
            raise InputError(str(error)) from None
        self._channel = channel or _channel_for(self._wanted, today.pinned.torch)
        pin = self._pin(self._wanted)
        cells = [cell for cell in self._matrix(pin, pin).cells if cell.role == "candidate"]
        self._targets = list(dict.fromkeys(map(WheelTarget.of, cells)))
        self._listed = {each.name: each for each in today.matrix.cells[0].pin.companions}

    def propose(self, say: Callable[[str], None]) -> Proposal | None:
        """None if today's pin is already the newest complete one."""
        try:
            exact = exact_version(self._wanted)
            if exact:
                return self._exactly(self._as_installed(exact, say))
            newest, today = self._newest(say), self._today
            # The work tree may have the newest pin already, where the baseline's code has an older one.
            if not newest and (self._moves or self._python or today.old.version != today.pinned.version):
                exact = exact_version(today.pinned.version)
            return self._exactly(exact) if exact else newest
        except Outage as outage:
            raise PinbumpError(f"{outage}. Nothing was changed.") from None

    def _matrix(self, old: Pin, new: Pin) -> Matrix:
        return bump_matrix(self._today.matrix, old, new, python=self._python)

    def _as_installed(self, version: Version, say: Callable[[str], None]) -> Version:
        """Where only a range of one series pins torch, the written files give its newest release."""
        survey = self._today.survey
        pins = [each for each in survey.live("torch") if each.version and not each.is_baseline]
        if not pins or version.is_prerelease or survey.locked("torch") or any(each.is_exact for each in pins):
            return version
        ranges = [
            moved_range(each.value, version, raises_floor=True) for each in pins if each.kind == "range"
        ]
        builds = self._reader.builds(self._channel, "torch", self._targets[0])
        for later in wanted_versions(f"=={version.major}.{version.minor}.*", self._channel, builds):
            if later > version and not any(excludes(each, str(later)) for each in ranges):
                say(f"{pins[0].place} takes the whole series, so it will install {later}. That is tested.")
                return later
        return version

    def _old_version(self) -> Version | None:
        old = self._today.old.torch
        wanted = old.torch if old else leading_version(self._today.survey.live("torch"))
        if not wanted or ("*" not in wanted and exact_version(wanted)):
            return Version(wanted) if wanted else None
        page = self._reader.page(old.channel if old else self._channel, self._targets[0].accelerator, "torch")
        listed = {link.public: link for link in page.links}
        return max(wanted_versions(normal_version(wanted), old.channel if old else "", listed), default=None)

    def _exactly(self, version: Version) -> Proposal:
        # This refuses a wrong channel or commit before the network is used.
        plan_edits(self._today.survey, Move(str(version), self._channel, commit=self._commit))
        try:
            return self._for(version)
        except Lacking as lacking:
            raise self._incomplete(str(version), lacking) from None

    def _newest(self, say: Callable[[str], None]) -> Proposal | None:
        pages = (self._reader.builds(self._channel, "torch", target) for target in self._targets)
        versions = {v for builds in pages for v in wanted_versions(self._wanted, self._channel, builds)}
        old = self._today.pinned.torch
        pinned = exact_version(old.torch) if old else None
        first_lack = None
        for version in sorted(versions, reverse=True):
            if old and version == pinned and old.channel == self._channel:
                return None
            # `latest` never moves a pin back, except from a nightly to a release.
            is_older = pinned and version < pinned and (version.is_devrelease or not pinned.is_devrelease)
            if is_older and self._wanted == LATEST:
                return None
            try:
                return self._for(version)
            except Lacking as lacking:
                say(f"Passed over {version}: {lacking}")
                first_lack = first_lack or lacking
        raise self._incomplete(self._wanted, first_lack)

    def _incomplete(self, wanted: str, lacking: Lacking | None) -> PinbumpError:
        """If torch itself is missing, the resolver can name the nearest versions and other channels."""
        pin = self._pin(wanted)
        matrix = self._matrix(pin, pin)
        ids = [cell.id for cell in matrix.cells if cell.role == "candidate"]
        answers = resolve(matrix, self._reader, today(), ids).cells.values()
        why = next((str(answer) for answer in answers if isinstance(answer, Unavailable)), f"{lacking}.")
        built_for = re.search(r"is built for Python (.*)", str(lacking))
        oldest = min(Version(each.python.rstrip("t")) for each in self._targets)
        later = [
            each
            for each in re.findall(r"3\.\d+", built_for[1] if built_for else "")
            if Version(each) > oldest
        ]
        why += f" To move Python too, bump again with --python {later[0]}." if later else ""
        return PinbumpError(f"the wheels of torch {wanted} on {self._channel} are not complete: {why}")

    def _pin(self, version: str) -> Pin:
        return Pin(pin_label(self._channel, version), self._channel, version)

    def _check(self, pin: Pin) -> None:
        for target in self._targets:
            Family(self._reader, self._today.matrix.project, pin, target).wheels(Version(pin.torch), {})

    def _for(self, version: Version) -> Proposal:
        today, new = self._today, self._pin(str(version))
        self._check(new)
        old_channel = today.pinned.torch.channel if today.pinned.torch else ""
        companions = Companions(self._reader, today.matrix.project, self._targets, new, old_channel)
        decisions = {
            name: companions.decide(replace(listed, version=pinned))
            for name, pinned in today.pinned.companions.items()
            if pinned and not (listed := self._listed.get(name, Companion(name))).wheel
        }
        install, others = self._other_packages(version)
        for name in sorted(others.keys() & decisions.keys()):
            decisions[name] = companions.decide_on(decisions[name], others.pop(name))
        held = {name: each for name, each in decisions.items() if each.moves or name in self._listed}
        new = replace(
            new,
            companions=tuple((self._listed | {n: d.after for n, d in held.items()}).values()),
            install=install,
        )
        self._check(new)
        undecided = {name: each.doubt for name, each in decisions.items() if each.doubt} | {
            name: f"{name} is pinned by its source, which names no torch: check that it works with {version}"
            for name, pinned in today.pinned.companions.items()
            if not pinned
        }
        moved = {name: each.after.version for name, each in decisions.items() if each.moves}
        move = Move(str(version), self._channel, moved, self._commit, undecided, others, self._python)
        old = self._baseline(held)
        return Proposal(old, new, decisions, move, self._matrix(old or new, new).cells, self._old_version())

    def _other_packages(self, version: Version) -> tuple[tuple[str, ...], dict[str, str]]:
        """The new pin's own `install`, and the versions that it and --with move packages to.

        A candidate of the matrix has a say if it stands for this torch. Otherwise the baseline's steps stay.
        """
        matrix = self._today.matrix
        candidate = candidate_for(matrix, self._channel, version)
        own = candidate.install if candidate else ()
        moves = _exact_pins(line for step in own for line in parse_step(step).requirements)
        moves.pop("torch", None)
        typed = [f"{name}=={wanted}" for name, wanted in self._moves.items()]
        return (*(own or matrix.cells[0].pin.install), *typed), moves | dict(self._moves)

    def _baseline(self, held: dict[str, Decision]) -> Pin | None:
        old = self._today.old.torch
        if not old:
            return None
        companions = {each.name: each for each in old.companions}
        for name, decision in held.items():
            version = self._today.old.companions.get(name)
            if version and (decision.before.channel or name in companions):
                # Where its metadata was read need not be where today's cells install it from.
                own = companions[name].channel if name in companions else ""
                only_on_pypi = decision.before.channel == "pypi" and self._channel != "pypi"
                channel = own or ("pypi" if only_on_pypi else "")
                companions[name] = replace(decision.before, version=version, channel=channel)
        return replace(old, companions=tuple(companions.values()))


def _channel_for(wanted: str, today: Pin | None) -> str:
    exact = exact_version(wanted)
    if exact and exact.is_devrelease:
        return "nightly"
    return "release" if not today or (exact and today.channel == "nightly") else today.channel

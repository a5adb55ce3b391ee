"""Deciding what a bump does to each mention."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from pinbump.model.cells import CHANNELS
from pinbump.pins.conditions import move_conditions
from pinbump.pins.dates import dates_of, day
from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.left_alone import loses_index, why_not_live
from pinbump.pins.leftovers import find_leftovers
from pinbump.pins.mentions import Mention, leading_version, series
from pinbump.pins.others import move_others
from pinbump.pins.pythons import move_python
from pinbump.pins.ranges import excludes, moved_range
from pinbump.pins.survey import Survey
from pinbump.util.errors import InputError
from pinbump.util.text import one_line, suggest

_INDEX_PATHS = {"release": "", "test": "/test", "nightly": "/nightly"}


@dataclass(frozen=True)
class Move:
    torch: str
    channel: str
    companions: Mapping[str, str] = field(default_factory=dict)  # those that must move, to these versions
    commit: str = ""  # torch's, for the places that pin its source
    undecided: Mapping[str, str] = field(default_factory=dict)  # companions to list, each with the reason
    others: Mapping[str, str] = field(default_factory=dict)  # packages outside torch's family that move too
    python: str = ""  # the oldest that the project is to use


@dataclass(frozen=True)
class _Write:
    text: str
    drops_suffix: bool = False


@dataclass(frozen=True)
class _Leave:
    reason: str


_Decision = _Write | _Leave


def plan_edits(survey: Survey, move: Move) -> Edits:
    changes: list[Change] = []
    left: dict[tuple[str, int, str], LeftAlone] = {}
    planner = _Planner(survey, move)
    for mention in survey.mentions:
        for decision in planner.decide(mention):
            if isinstance(decision, _Leave):
                entry = LeftAlone(mention.package, mention.file, mention.line, decision.reason)
                left.setdefault(_listing_key(mention, decision.reason), entry)
                continue
            end = mention.end + (len(mention.date_suffix) if decision.drops_suffix else 0)
            old = survey.sources[mention.file].text[mention.start : end]
            # In `"torch==2.9.0." + DATE` the suffix holds the string's closing quote.
            quote = "".join(re.findall("[\"']", mention.date_suffix)) if decision.drops_suffix else ""
            new = mention.spelling.format(decision.text) + quote
            if new != old:
                changes.append(Change(mention.package, mention.file, mention.line, old, new, mention.start))
    for notice in survey.warnings:
        if notice.kind == "unreadable":
            left[notice.file, 0, ""] = LeftAlone(
                "torch", notice.file, notice.line, notice.message.rstrip(".")
            )
    edits = Edits(survey.root, tuple(changes), tuple(left.values()), survey.sources)
    edits += move_others(survey, move.others, move.companions)
    conditions = move_conditions(survey, targets_of(move)["torch"], edits.changes)
    moved = {(each.file, each.line) for each in conditions.changes}
    still_left = tuple(each for each in edits.left_alone if (each.file, each.line) not in moved)
    edits = replace(edits, left_alone=still_left) + conditions
    if move.python:
        edits += move_python(survey, move.python, edits.changes)
    leftovers = find_leftovers(survey, targets_of(move), edits.changes, edits.left_alone)
    return replace(edits, left_alone=(*edits.left_alone, *leftovers))


def _listing_key(mention: Mention, reason: str) -> tuple[str, int, str]:
    """A lock is listed once, and so is a line of text that names several packages."""
    if mention.role == "lock":
        return mention.file, 0, ""
    return mention.file, mention.line, "" if mention.role in ("comment", "prose") else reason


def targets_of(move: Move) -> dict[str, Version]:
    """The new version of each package. Raises InputError if the move makes no sense."""
    if move.channel not in CHANNELS:
        raise InputError(f"`{one_line(move.channel)}` is not a channel. {suggest(move.channel, CHANNELS)}")
    if move.commit and not re.fullmatch(r"[0-9a-fA-F]{7,40}", move.commit):
        raise InputError(f"`{one_line(move.commit)}` is not a commit. Give --commit 7 to 40 hex digits.")
    targets = {}
    for package, typed in {**move.companions, "torch": move.torch}.items():
        try:
            targets[package] = Version(Version(typed).public)
        except InvalidVersion:
            raise InputError(
                f"`{one_line(typed)}` is not a version of {package}. Write one such as 2.12.0."
            ) from None
    if targets["torch"].is_devrelease != (move.channel == "nightly"):
        raise InputError(
            f"torch {targets['torch']} is not on the {move.channel} channel: "
            "versions that end in .dev and a date are on nightly, and only they are."
        )
    return targets


def _range(mention: Mention, target: Version) -> _Decision:
    """A range that is the pin moves whole. A wider one keeps its floor."""
    text = moved_range(mention.value, target, raises_floor=mention.live)
    if not excludes(text, str(target)) and not (mention.live and target.is_prerelease):
        return _Write(text)
    why = "cannot name the prerelease" if target.is_prerelease else "excludes"
    return _Leave(f"{mention.package}{mention.value} {why} {target}: widen it")


class _Planner:
    def __init__(self, survey: Survey, move: Move) -> None:
        self._survey, self._move, self._targets = survey, move, targets_of(move)
        self._dates = [mention for mention in survey.mentions if mention.kind == "date" and mention.live]
        self._today = {package: leading_version(survey.live(package)) for package in self._targets}
        self._old_versions = {
            package: survey.versions_left_behind(package, target) for package, target in self._targets.items()
        }
        self._files_with_index = {
            mention.file
            for mention in survey.mentions
            if mention.kind in ("index", "channel") and mention.live
        }
        self._files_with_channel = {
            mention.file for mention in survey.mentions if mention.kind == "channel" and mention.live
        }
        self._suffixed = {
            mention.date_variable for mention in survey.mentions if mention.date_suffix and mention.live
        }

    def decide(self, mention: Mention) -> Iterator[_Decision]:
        target = self._targets.get(mention.package)
        if mention.kind == "submodule":
            reason = mention.obstacle
        elif target is None:
            reason = self._about_unmoved(mention) if mention.live else ""
        elif not mention.live and not self._is_cap_on_today(mention, target):
            today = self._old_versions[mention.package]
            reason = why_not_live(mention, self._survey, today, target, self._move.channel)
        elif mention.obstacle and mention.kind != "index":
            reason = "" if mention.version == str(target) else mention.obstacle
        else:
            yield from self._rewrite(mention, target)
            return
        if reason:
            yield _Leave(reason)

    def _is_cap_on_today(self, bound: Mention, target: Version) -> bool:
        if bound.role != "bound" or bound.is_set_apart or not excludes(bound.value, str(target)):
            return False
        # A cap that only an older fork of the lock is under, as for an old Python, is there on purpose.
        pinned = self._survey.versions_left_behind(bound.package, target, with_forks=False)
        return any(not excludes(bound.value, today) for today in pinned)

    def _rewrite(self, mention: Mention, target: Version) -> Iterator[_Decision]:
        match mention.kind:
            case "version" if target.is_devrelease and self._is_release_beside_nightly(mention):
                yield _Leave(
                    f"this is a release beside a nightly of {mention.package}: choose its version by hand"
                )
            case "version":
                yield self._version(mention, target)
                if self._lacks_index(mention):
                    yield _Leave(
                        f"this file names no index: make sure that it installs from {self._move.channel}"
                    )
            case "series" if target.is_devrelease and mention.value.endswith("*"):
                yield _Leave(f"a wildcard cannot name the nightly {target}")
            case "series":
                yield _Write(series(str(target)) + (".*" if mention.value.endswith("*") else ""))
            case "range":
                yield _range(mention, target)
            case "image" if self._move.channel in ("test", "nightly"):
                yield _Leave(f"torch {target} has no released image yet: choose the new tag by hand")
            case "image" if mention.version != str(target):
                yield _Write(str(target))
                yield _Leave(
                    "the image's tag is moved, but no registry was asked: check that the image exists"
                )
            case "reference" if mention.date_suffix and not self._keeps_date(mention, target):
                if dates_of(mention, self._dates):
                    yield _Write(mention.value, drops_suffix=True)
                elif not target.is_devrelease:
                    yield _Leave(f"it appends a nightly date, which {target} does not have")
            case "date" if target.is_devrelease or mention.file not in self._files_with_channel:
                yield self._date(mention, target)
            case "branch" | "tag" | "commit":
                yield from self._source(mention, target)
            case "index":
                yield from self._index(mention, target)
            case "channel":
                yield from self._channel(mention)

    def _is_release_beside_nightly(self, mention: Mention) -> bool:
        """As in a script that installs the release where there is no nightly."""
        for other in self._survey.mentions:
            is_sibling = (other.file, other.package) == (mention.file, mention.package)
            if is_sibling and other.is_nightly and other.role in ("live", "variant"):
                return not mention.is_nightly
        return False

    def _channel(self, mention: Mention) -> Iterator[_Decision]:
        channel = self._move.channel
        if mention.variable and channel == "pypi":
            if mention.value != "release":
                yield _Leave(
                    f"this names the {mention.value} channel, and PyPI is none of PyTorch's: set it by hand"
                )
        elif mention.value != channel and not (
            mention.start == mention.end and channel in ("release", "nightly")
        ):
            yield _Write(channel)

    def _version(self, mention: Mention, target: Version) -> _Write:
        if self._keeps_date(mention, target):
            return _Write(target.base_version)
        is_short = mention.value.count(".") == 1 and str(target) == f"{series(str(target))}.0"
        return _Write(series(str(target)) if is_short else str(target), drops_suffix=True)

    def _keeps_date(self, mention: Mention, target: Version) -> bool:
        """Whether the date that the mention appends will be the right one after the bump."""
        dates = dates_of(mention, self._dates)
        return bool(dates) and all(self._new_day(date) == str(target.dev) for date in dates)

    def _new_day(self, date: Mention) -> str:
        target = self._targets.get(date.package)
        return str(target.dev) if target and target.is_devrelease else day(date)

    def _date(self, mention: Mention, target: Version) -> _Decision:
        if target.is_devrelease:
            return _Write(mention.value[:-8] + self._new_day(mention))
        if mention.variable in self._suffixed:
            return _Leave(
                f"{mention.package} {target} has no nightly date: remove this once nothing reads it"
            )
        return _Leave(
            f"{mention.package} {target} has no nightly date: remove this, and the code that appends it"
        )

    def _source(self, mention: Mention, target: Version) -> Iterator[_Decision]:
        """A version that is checked out and built, not installed from an index."""
        commit = self._move.commit.lower() if mention.package == "torch" else ""
        today = self._today[mention.package]
        if commit and (mention.kind == "commit" or target.is_devrelease):
            yield _Write(commit)
        elif mention.kind == "commit" and today == str(target):
            return
        elif target.is_devrelease or (mention.kind == "commit" and not self._leaves_nightly):
            how = "pass it with --commit" if mention.package == "torch" else "set it by hand"
            yield _Leave(f"this needs the commit of {mention.package} {target}: {how}")
        elif mention.kind == "tag" and self._move.channel != "test":
            yield _Write(f"{mention.value[0]}{target}")
        elif mention.kind == "tag":
            yield _Leave(f"v{target} is tagged only at its release: name a candidate's tag by hand")
        else:
            yield _Write(f"release/{series(str(target))}")

    @property
    def _leaves_nightly(self) -> bool:
        return not self._today["torch"] or ".dev" in self._today["torch"]

    def _index(self, mention: Mention, target: Version) -> Iterator[_Decision]:
        channel = "nightly" if target.is_devrelease else self._move.channel
        if mention.value == channel or (mention.value, channel) == ("release", "pypi") or mention.obstacle:
            return
        if channel == "pypi":
            yield _Leave(
                f"this index is the {mention.value} channel, and PyPI has no such URL: drop it or keep it"
            )
        elif channel == "nightly" and not target.is_devrelease:
            yield _Leave(f"{mention.package} {target} is no nightly: check that this index has it")
        else:
            yield _Write(_INDEX_PATHS[channel])

    def _lacks_index(self, mention: Mention) -> bool:
        """A requirement that PyPI has served so far, and now cannot."""
        if (
            mention.package != "torch"
            or mention.variable
            or mention.file in self._files_with_index
            or mention.is_nightly
        ):
            return False
        return self._move.channel in ("test", "nightly") and mention.version != str(self._targets["torch"])

    def _about_unmoved(self, mention: Mention) -> str:
        if mention.kind in ("index", "reference", "date") and not mention.date_suffix:
            return ""
        for date in dates_of(mention, self._dates):
            if self._new_day(date) != day(date):
                return (
                    f"it shares {date.variable}, so its date becomes {self._new_day(date)}: check that wheel"
                )
        reasons = [self._move.undecided.get(mention.package, "")]
        if mention.is_exact and loses_index(mention, self._survey, self._move.channel):
            stays = f"{mention.package} stays at {mention.version}"
            reasons.append(f"{stays}, but torch's index moves: check that it is there")
        return "; ".join(filter(None, reasons))

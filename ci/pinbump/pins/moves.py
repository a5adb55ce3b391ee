"""Deciding what a bump does to each pin."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.version import InvalidVersion, Version

from pinbump.model.cells import CHANNELS
from pinbump.pins.dates import dates_of, day
from pinbump.pins.drift import excludes
from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.mentions import Pin, agree, leading_version, series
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
    for pin in survey.pins:
        for decision in planner.decide(pin):
            if isinstance(decision, _Leave):
                key = (pin.file, 0 if pin.role == "lock" else pin.line, decision.reason)
                left.setdefault(key, LeftAlone(pin.package, pin.file, pin.line, decision.reason))
                continue
            end = pin.end + (len(pin.date_suffix) if decision.drops_suffix else 0)
            old = survey.sources[pin.file].text[pin.start : end]
            # In `"torch==2.9.0." + DATE` the suffix holds the string's closing quote.
            quote = "".join(re.findall("[\"']", pin.date_suffix)) if decision.drops_suffix else ""
            if (new := pin.spelling.format(decision.text) + quote) != old:
                changes.append(Change(pin.package, pin.file, pin.line, old, new, pin.start))
    for notice in survey.warnings:
        if notice.kind == "unreadable":
            left[notice.file, 0, ""] = LeftAlone(
                "torch", notice.file, notice.line, notice.message.rstrip(".")
            )
    return Edits(survey.root, tuple(changes), tuple(left.values()), survey.sources)


def _targets(move: Move) -> dict[str, Version]:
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


class _Planner:
    def __init__(self, survey: Survey, move: Move) -> None:
        self._survey, self._move, self._targets = survey, move, _targets(move)
        self._dates = [pin for pin in survey.pins if pin.kind == "date" and pin.live]
        self._today = {package: leading_version(survey.live(package)) for package in self._targets}
        self._files_with_index = {
            pin.file for pin in survey.pins if pin.kind in ("index", "channel") and pin.live
        }
        self._files_with_channel = {pin.file for pin in survey.pins if pin.kind == "channel" and pin.live}
        self._suffixed = {pin.date_variable for pin in survey.pins if pin.date_suffix and pin.live}

    def decide(self, pin: Pin) -> Iterator[_Decision]:
        target = self._targets.get(pin.package)
        if target is None:
            reason = self._about_unmoved(pin) if pin.live else ""
        elif not pin.live:
            reason = self._about_inactive(pin, target)
        elif pin.obstacle and pin.kind != "index":
            reason = "" if pin.version == str(target) else pin.obstacle
        else:
            yield from self._rewrite(pin, target)
            return
        if reason:
            yield _Leave(reason)

    def _rewrite(self, pin: Pin, target: Version) -> Iterator[_Decision]:
        match pin.kind:
            case "version":
                yield self._version(pin, target)
                if self._lacks_index(pin):
                    yield _Leave(
                        f"this file names no index: make sure that it installs from {self._move.channel}"
                    )
            case "series" if target.is_devrelease and pin.value.endswith("*"):
                yield _Leave(f"a wildcard cannot name the nightly {target}")
            case "series":
                yield _Write(series(str(target)) + (".*" if pin.value.endswith("*") else ""))
            case "reference" if pin.date_suffix and not self._keeps_date(pin, target):
                if dates_of(pin, self._dates):
                    yield _Write(pin.value, drops_suffix=True)
                elif not target.is_devrelease:
                    yield _Leave(f"it appends a nightly date, which {target} does not have")
            case "date" if target.is_devrelease or pin.file not in self._files_with_channel:
                yield self._date(pin, target)
            case "branch" | "tag" | "commit":
                yield from self._source(pin, target)
            case "index":
                yield from self._index(pin, target)
            case "channel":
                yield from self._channel(pin)

    def _channel(self, pin: Pin) -> Iterator[_Decision]:
        channel = self._move.channel
        if pin.variable and channel == "pypi":
            if pin.value != "release":
                yield _Leave(
                    f"this names the {pin.value} channel, and PyPI is none of PyTorch's: set it by hand"
                )
        elif pin.value != channel and not (pin.start == pin.end and channel in ("release", "nightly")):
            yield _Write(channel)

    def _version(self, pin: Pin, target: Version) -> _Write:
        if self._keeps_date(pin, target):
            return _Write(target.base_version)
        is_short = pin.value.count(".") == 1 and str(target) == f"{series(str(target))}.0"
        return _Write(series(str(target)) if is_short else str(target), drops_suffix=True)

    def _keeps_date(self, pin: Pin, target: Version) -> bool:
        """Whether the date that the pin appends will be the right one after the bump."""
        dates = dates_of(pin, self._dates)
        return bool(dates) and all(self._new_day(date) == str(target.dev) for date in dates)

    def _new_day(self, date: Pin) -> str:
        target = self._targets.get(date.package)
        return str(target.dev) if target and target.is_devrelease else day(date)

    def _date(self, pin: Pin, target: Version) -> _Decision:
        if target.is_devrelease:
            return _Write(pin.value[:-8] + self._new_day(pin))
        if pin.variable in self._suffixed:
            return _Leave(f"{pin.package} {target} has no nightly date: remove this once nothing reads it")
        return _Leave(
            f"{pin.package} {target} has no nightly date: remove this, and the code that appends it"
        )

    def _source(self, pin: Pin, target: Version) -> Iterator[_Decision]:
        """A pin that is checked out and built, not installed from an index."""
        commit = self._move.commit.lower() if pin.package == "torch" else ""
        today = self._today[pin.package]
        if commit and (pin.kind == "commit" or target.is_devrelease):
            yield _Write(commit)
        elif pin.kind == "commit" and today == str(target):
            return
        elif target.is_devrelease or (pin.kind == "commit" and not self._leaves_nightly):
            how = "pass it with --commit" if pin.package == "torch" else "set it by hand"
            yield _Leave(f"this needs the commit of {pin.package} {target}: {how}")
        elif pin.kind == "tag" and self._move.channel != "test":
            yield _Write(f"{pin.value[0]}{target}")
        elif pin.kind == "tag":
            yield _Leave(f"v{target} is tagged only at its release: name a candidate's tag by hand")
        else:
            yield _Write(f"release/{series(str(target))}")

    @property
    def _leaves_nightly(self) -> bool:
        return not self._today["torch"] or ".dev" in self._today["torch"]

    def _index(self, pin: Pin, target: Version) -> Iterator[_Decision]:
        channel = "nightly" if target.is_devrelease else self._move.channel
        if pin.value == channel or (pin.value, channel) == ("release", "pypi") or pin.obstacle:
            return
        if channel == "pypi":
            yield _Leave(
                f"this index is the {pin.value} channel, and PyPI has no such URL: drop it or keep it"
            )
        elif channel == "nightly" and not target.is_devrelease:
            yield _Leave(f"{pin.package} {target} is no nightly: check that this index has it")
        else:
            yield _Write(_INDEX_PATHS[channel])

    def _lacks_index(self, pin: Pin) -> bool:
        """A requirement that PyPI has served so far, and now cannot."""
        if pin.package != "torch" or pin.variable or pin.file in self._files_with_index or pin.is_nightly:
            return False
        return self._move.channel in ("test", "nightly") and pin.version != str(self._targets["torch"])

    def _about_unmoved(self, pin: Pin) -> str:
        if pin.kind in ("index", "reference", "date") and not pin.date_suffix:
            return ""
        for date in dates_of(pin, self._dates):
            if self._new_day(date) != day(date):
                return (
                    f"it shares {date.variable}, so its date becomes {self._new_day(date)}: check that wheel"
                )
        lost = f"{pin.package} stays at {pin.version}, but torch's index moves: check that it is there"
        reasons = (
            self._move.undecided.get(pin.package),
            lost if pin.is_exact and self._loses_index(pin) else "",
        )
        return "; ".join(filter(None, reasons))

    def _loses_index(self, pin: Pin) -> bool:
        """Whether a companion shares an index with torch that moves to or from nightly without it."""
        indexes = [other for other in self._survey.pins if other.kind == "index" and other.file == pin.file]
        owners = {index.package for index in indexes if index.live}
        was_nightly, is_nightly = ".dev" in self._today["torch"], self._move.channel == "nightly"
        parts_ways = pin.is_nightly == was_nightly and was_nightly != is_nightly
        return parts_ways and "torch" in owners and pin.package not in owners

    def _about_inactive(self, pin: Pin, target: Version) -> str:
        today = self._today[pin.package]
        is_behind = bool(pin.version) and not agree(pin.version, str(target))
        named_today = is_behind and bool(today) and agree(pin.version, today)
        match pin.role:
            case "lock" if is_behind:
                return "a lock file: regenerate it"
            case "bound" if excludes(pin, str(target)):
                return f"{pin.package}{pin.value} excludes {target}: widen it"
            case "comment" if named_today:
                return f"a comment names the old pin, {pin.value}"
            case "prose" if named_today and pin.note != "test data":
                return f"the text names the old pin, {pin.value}"
            case "variant" if named_today:
                return f"{pin.value} is the old pin, but here it is set apart: {pin.note}"
            case "unused" if pin.kind == "date" and target.is_devrelease:
                return "no version appends this date, so the nightly's is written into the version itself"
            case "unused" if pin.kind == "index" and self._was_channel(pin.value):
                return f"this index is the {pin.value} channel, but {pin.note}"
        return ""

    def _was_channel(self, channel: str) -> bool:
        """Whether the bump moves torch's own indexes off this channel."""
        used = {pin.value for pin in self._survey.live("torch") if pin.kind == "index"}
        used = used or ({"nightly"} if ".dev" in self._today["torch"] else {"release", "test"})
        return channel in used and channel != self._move.channel.replace("pypi", "release")

"""Ranges of versions: which ones exclude a version, and which ones are narrow enough to be the pin."""

import re
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pinbump.pins.mentions import Mention, agree, leading_version, series

# ~=2.8.0, and Poetry's ~2.8.0 and ~2.8, take one series. ~=2.8 takes every later one too.
_COMPATIBLE = re.compile(r"(?P<operator>~=?) *(?P<version>\d+\.\d+(?P<patch>\.\d+)?)")


def standard_range(text: str) -> str:
    """Poetry's ^2.6 and ~2.6 mean ~=2.6 and ~=2.6.0; below 1.0 its ^ is as narrow as its ~."""
    text = re.sub(r"^(?:~|\^(?=0))(\d+\.\d+)(\.\d+)?$", lambda f: f"~={f[1]}{f[2] or '.0'}", text)
    return re.sub(r"^\^((\d+)[\d.]*)$", r">=\1,==\2.*", text)


def excludes(bound: Mention, version: str) -> bool:
    try:
        return not SpecifierSet(standard_range(bound.value)).contains(version, prereleases=True)
    except InvalidSpecifier:
        return False


def promote_compatible_ranges(mentions: list[Mention]) -> list[Mention]:
    """A `~=` range is live if it holds its package to today's series, or if nothing else pins it."""
    promoted: dict[Mention, Mention] = {}
    for package in {mention.package for mention in mentions if mention.role == "bound"}:
        own = [mention for mention in mentions if mention.package == package]
        narrow, wide = _compatible_ranges(own)
        pinned = [mention for mention in own if mention.live and mention.version]
        is_locked = any(mention.role == "lock" for mention in own)
        # A matrix's baseline only repeats the pin, which must be somewhere else.
        is_pinned = any(not mention.is_baseline for mention in pinned)
        chosen = narrow if narrow or is_pinned or is_locked else wide
        today = leading_version(pinned) or leading_version(chosen.values())
        for bound, live in chosen.items():
            if agree(live.version, today):
                promoted[bound] = live
    return [promoted.get(mention, mention) for mention in mentions]


def _compatible_ranges(mentions: list[Mention]) -> tuple[dict[Mention, Mention], dict[Mention, Mention]]:
    """Those that take one series, and those that take more. Each maps to the live mention it would be."""
    narrow, wide = {}, {}
    for mention in mentions:
        found = _COMPATIBLE.fullmatch(mention.value)
        if mention.role != "bound" or mention.is_set_apart or not found:
            continue
        live = replace(
            mention,
            kind="compatible",
            role="live",
            start=mention.start + found.start("version"),
            version=f"{series(found['version'])}.*",
        )
        if found["patch"] or found["operator"] == "~":
            narrow[mention] = live
        else:
            wide[mention] = live
    return narrow, wide

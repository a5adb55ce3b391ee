"""Drift, and the warnings that are not drift."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pinbump.pins.dates import day
from pinbump.pins.indexes import Commands
from pinbump.pins.mentions import Drift, Mention, Notice, agree, leading_version
from pinbump.pins.ranges import excludes
from pinbump.pins.text_file import TextFile

_EXTRA_INDEX = re.compile(r"--extra-index(?:-url)?\b|PIP_EXTRA_INDEX_URL\b")


def attribute_branches(mentions: list[Mention]) -> list[Mention]:
    """A lone release/2.12 in a comment is torch's if it has torch's major version, or else is dropped."""
    major = leading_version(
        mention for mention in mentions if mention.live and mention.package == "torch"
    ).partition(".")[0]
    return [
        mention if mention.package else replace(mention, package="torch")
        for mention in mentions
        if mention.package or mention.version.startswith(f"{major}.")
    ]


def find_drift(mentions: list[Mention], commands: Commands) -> Iterator[Drift]:
    for package in sorted({mention.package for mention in mentions}):
        live = [mention for mention in mentions if mention.live and mention.package == package]
        versions = [mention for mention in live if mention.version]
        dates = [mention for mention in live if mention.kind == "date"]
        leading = leading_version(versions)
        if not all(agree(mention.version, leading) for mention in versions) or len(set(map(day, dates))) > 1:
            yield Drift(
                package,
                "version",
                tuple(mention for mention in live if mention.version or mention.kind == "date"),
            )
        elif wrong := _wrong_indexes(live, leading, commands):
            yield Drift(package, "channel", (*(mention for mention in versions if mention.is_exact), *wrong))
        commits = [mention for mention in live if mention.kind == "commit"]
        if len({mention.value[:7].lower() for mention in commits}) > 1:
            yield Drift(package, "commit", tuple(commits))


def _wrong_indexes(live: list[Mention], version: str, commands: Commands) -> list[Mention]:
    """Indexes that cannot hold the pinned version, in files that offer no index that can."""
    if not version or version.endswith("*"):
        return []
    indexes = [mention for mention in live if mention.kind in ("index", "channel")]
    is_nightly = ".dev" in version
    served = {mention.file for mention in indexes if (mention.value == "nightly") == is_nightly}
    # Beside an extra index there is still PyPI, which has the releases.
    return [
        mention
        for mention in indexes
        if mention.file not in served
        and (is_nightly or not _EXTRA_INDEX.search(commands.at(mention.file, mention.line).text))
    ]


def find_warnings(
    mentions: list[Mention], sources: Mapping[str, TextFile], commands: Commands
) -> Iterator[Notice]:
    live = [mention for mention in mentions if mention.live]
    today = {}
    for package in {mention.package for mention in live}:
        today[package] = leading_version(mention for mention in live if mention.package == package)
    for mention in mentions:
        version = today.get(mention.package)
        if not version or mention.is_set_apart:
            continue
        if mention.kind == "date":
            is_stale = not version.endswith(day(mention))
        else:
            is_stale = bool(mention.version) and not agree(mention.version, version)
        contrast = f"{mention.package} {mention.value}, but the pin is {version}"
        if mention.role == "comment" and is_stale:
            yield Notice("stale-comment", mention.file, mention.line, f"a comment names {contrast}.")
        elif mention.role == "lock" and is_stale and not _also_locks(mention, version, mentions):
            yield Notice(
                "stale-lock", mention.file, mention.line, f"the lock holds {contrast}. Regenerate it."
            )
        elif mention.role == "bound" and not version.endswith("*") and excludes(mention.value, version):
            yield Notice("bound", mention.file, mention.line, f"this asks for {contrast}.")
    for source in sources.values():
        yield from _extra_indexes(source, commands)


def _also_locks(mention: Mention, version: str, mentions: list[Mention]) -> bool:
    same = (other for other in mentions if (other.file, other.package) == (mention.file, mention.package))
    return any(other.version and agree(other.version, version) for other in same)


def _extra_indexes(source: TextFile, commands: Commands) -> Iterator[Notice]:
    seen = set()
    for found in _EXTRA_INDEX.finditer(source.view):
        if commands.context(source.file).role_at(found.start())[0] != "live":
            continue
        line = source.line_at(found.start())
        command = commands.at(source.file, line)
        installs_torch = "torch" in command.packages or any(
            mention.package == "torch" for mention in command.mentions
        )
        is_another_index = (
            "://" in command.text and "torch.org" not in command.text and "/whl" not in command.text
        )
        if installs_torch and not is_another_index and (command.mentions or command.text) not in seen:
            seen.add(command.mentions or command.text)
            message = (
                "torch comes through an extra index, so pip may take PyPI's build. Use --index-url alone."
            )
            yield Notice("extra-index-url", source.file, line, message)

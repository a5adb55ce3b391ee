"""Drift, and the warnings that are not drift."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pinbump.pins.dates import day
from pinbump.pins.indexes import Commands
from pinbump.pins.mentions import Drift, Notice, Pin, agree, leading_version
from pinbump.pins.text_file import Source

_EXTRA_INDEX = re.compile(r"--extra-index(?:-url)?\b|PIP_EXTRA_INDEX_URL\b")


def attribute_branches(pins: list[Pin]) -> list[Pin]:
    """A lone release/2.12 in a comment is torch's if it has torch's major version, or else is dropped."""
    major = leading_version(pin for pin in pins if pin.live and pin.package == "torch").partition(".")[0]
    return [
        pin if pin.package else replace(pin, package="torch")
        for pin in pins
        if pin.package or pin.version.startswith(f"{major}.")
    ]


def find_drift(pins: list[Pin], commands: Commands) -> Iterator[Drift]:
    for package in sorted({pin.package for pin in pins}):
        live = [pin for pin in pins if pin.live and pin.package == package]
        versions = [pin for pin in live if pin.version]
        dates = [pin for pin in live if pin.kind == "date"]
        leading = leading_version(versions)
        if not all(agree(pin.version, leading) for pin in versions) or len(set(map(day, dates))) > 1:
            yield Drift(package, "version", tuple(pin for pin in live if pin.version or pin.kind == "date"))
        elif wrong := _wrong_indexes(live, leading, commands):
            yield Drift(package, "channel", (*(pin for pin in versions if pin.is_exact), *wrong))
        commits = [pin for pin in live if pin.kind == "commit"]
        if len({pin.value[:7].lower() for pin in commits}) > 1:
            yield Drift(package, "commit", tuple(commits))


def _wrong_indexes(live: list[Pin], version: str, commands: Commands) -> list[Pin]:
    """Indexes that cannot hold the pinned version, in files that offer no index that can."""
    if not version or version.endswith("*"):
        return []
    indexes = [pin for pin in live if pin.kind in ("index", "channel")]
    is_nightly = ".dev" in version
    served = {pin.file for pin in indexes if (pin.value == "nightly") == is_nightly}
    # Beside an extra index there is still PyPI, which has the releases.
    return [
        pin
        for pin in indexes
        if pin.file not in served
        and (is_nightly or not _EXTRA_INDEX.search(commands.at(pin.file, pin.line).text))
    ]


def excludes(bound: Pin, version: str) -> bool:
    # Poetry's ^2.6 and ~2.6 mean ~=2.6 and ~=2.6.0; below 1.0 its ^ is as narrow as its ~.
    text = re.sub(r"^(?:~|\^(?=0))(\d+\.\d+)(\.\d+)?$", lambda f: f"~={f[1]}{f[2] or '.0'}", bound.value)
    text = re.sub(r"^\^((\d+)[\d.]*)$", r">=\1,==\2.*", text)
    try:
        return not SpecifierSet(text).contains(version, prereleases=True)
    except InvalidSpecifier:
        return False


def find_warnings(pins: list[Pin], sources: Mapping[str, Source], commands: Commands) -> Iterator[Notice]:
    live = [pin for pin in pins if pin.live]
    today = {
        package: leading_version(p for p in live if p.package == package)
        for package in {p.package for p in live}
    }
    for pin in pins:
        if not (version := today.get(pin.package)):
            continue
        is_stale = (
            not version.endswith(day(pin))
            if pin.kind == "date"
            else pin.version and not agree(pin.version, version)
        )
        contrast = f"{pin.package} {pin.value}, but the pin is {version}"
        if pin.role == "comment" and is_stale:
            yield Notice("stale-comment", pin.file, pin.line, f"a comment names {contrast}.")
        elif pin.role == "lock" and is_stale and not _also_locks(pin, version, pins):
            yield Notice("stale-lock", pin.file, pin.line, f"the lock holds {contrast}. Regenerate it.")
        elif pin.role == "bound" and not version.endswith("*") and excludes(pin, version):
            yield Notice("bound", pin.file, pin.line, f"this asks for {contrast}.")
    for source in sources.values():
        yield from _extra_indexes(source, commands)


def _also_locks(pin: Pin, version: str, pins: list[Pin]) -> bool:
    same = (other for other in pins if (other.file, other.package) == (pin.file, pin.package))
    return any(other.version and agree(other.version, version) for other in same)


def _extra_indexes(source: Source, commands: Commands) -> Iterator[Notice]:
    seen = set()
    for found in _EXTRA_INDEX.finditer(source.view):
        if commands.context(source.file).role_at(found.start())[0] != "live":
            continue
        line = source.line_at(found.start())
        command = commands.at(source.file, line)
        installs_torch = "torch" in command.packages or any(pin.package == "torch" for pin in command.pins)
        is_another_index = (
            "://" in command.text and "torch.org" not in command.text and "/whl" not in command.text
        )
        if installs_torch and not is_another_index and (command.pins or command.text) not in seen:
            seen.add(command.pins or command.text)
            message = (
                "torch comes through an extra index, so pip may take PyPI's build. Use --index-url alone."
            )
            yield Notice("extra-index-url", source.file, line, message)

"""Every build that the bumped files name, by a +cu128 or an index, must exist for the new version."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from pinbump.model.settings import Indexes
from pinbump.pins import Edits, Mention, Move, Survey
from pinbump.pins.indexes import Commands
from pinbump.pins.moves import targets_of
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.syntaxes import variable_in
from pinbump.pins.text_file import TextFile
from pinbump.util.text import without_credentials
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.pages import Page

_ACCELERATOR = re.compile(r"cpu|xpu|cu\d{2,3}|rocm\d+(?:\.\d+)+")
_NAME = r"(?P<name>(?:\$\{\{[^}\n]*\}\}|\$?\{[^}\n]*\}|\$\(\w+\)|[\w.$%])+)"
_LOCAL_TAG = re.compile(rf"(?:\+|%2B){_NAME}", re.IGNORECASE)
_FOLDER = re.compile(f"/{_NAME}")
_VARIABLE = re.compile(r"\$\{\{[^}]*\}\}|\$?\{[^}]*\}|\$\(\w+\)|\$\w+|%\w+%")
_BACKEND = re.compile(rf"""(?i)torch[-_]backend["']?[ =:]+["']?{_NAME}""")


@dataclass(frozen=True)
class NamedBuild:
    place: str
    package: str
    channel: str
    name: str  # as it is written, with the variables that its file sets filled in
    is_tag: bool = False  # the version ends in +name, so no untagged wheel will do

    @property
    def is_computed(self) -> bool:
        return bool(_VARIABLE.search(self.name))


def named_builds(
    survey: Survey, edits: Edits, move: Move, locks: Collection[str], mirror: str
) -> list[NamedBuild]:
    """`locks` are the lock files that follow the bump, and `mirror` is `indexes.pytorch`."""
    moving = targets_of(move)
    channel = move.channel.replace("pypi", "release")
    commands = Commands(list(survey.mentions), survey.sources)
    edited = {(change.file, change.start) for change in edits.changes}
    builds: list[NamedBuild] = []
    for mention in survey.mentions:
        if mention.package not in moving or not mention.live or mention.obstacle:
            continue
        source = survey.sources[mention.file]
        if mention.kind == "index":
            folder = _FOLDER.match(source.view, mention.end)
            served = {each.package for each in commands.at(mention.file, mention.line).mentions if each.live}
            where = channel if (mention.file, mention.start) in edited else mention.value
            for package in sorted(({mention.package} | served) & moving.keys()):
                builds += _build(source, folder, package, where)
        else:
            tag = _LOCAL_TAG.match(source.view, mention.end + len(mention.date_suffix))
            builds += [replace(each, is_tag=True) for each in _build(source, tag, mention.package, channel)]
    for file in sorted({change.file for change in edits.changes if change.package == "torch"}):
        builds += _other_spellings(survey.sources[file], mirror, channel)
    left_behind = survey.versions_left_behind("torch", moving["torch"])
    for mention in survey.mentions:
        if mention.file in locks and mention.package == "torch" and mention.version in left_behind:
            builds += _locked(mention, survey, channel)
    return list(dict.fromkeys(builds))


def _build(source: TextFile, found: re.Match[str] | None, package: str, channel: str) -> list[NamedBuild]:
    if not found:
        return []
    name = _VARIABLE.sub(lambda variable: _value_of(variable[0], source), found["name"])
    name = name.removesuffix(".zip").rstrip(".")
    build = NamedBuild(f"{source.file}:{source.line_at(found.start())}", package, channel, name)
    return [build] if build.is_computed or _ACCELERATOR.fullmatch(name) else []


def _value_of(variable: str, source: TextFile) -> str:
    """The constant that the file gives a variable, if it gives just one. Otherwise the variable stays."""
    name = re.escape(variable_in(variable))
    assigned = set(re.findall(rf"""(?m)(?<![\w{{$]){name} *[:?]?[=:] *["']?([^\s"']+)""", source.view))
    if name and len(assigned) == 1 and re.fullmatch(r"[\w.]+", min(assigned)):
        return str(min(assigned))
    return variable


def _other_spellings(source: TextFile, mirror: str, channel: str) -> Iterator[NamedBuild]:
    """uv's --torch-backend, and the address of the user's own mirror."""
    address = re.escape(without_credentials(mirror).partition("://")[2])
    on_mirror = re.compile(rf"{address}(?:/(?P<channel>test|nightly))?/{_NAME}")
    matches = list(_BACKEND.finditer(source.view))
    if mirror != Indexes.pytorch:
        matches += on_mirror.finditer(source.view)
    surroundings = Surroundings(source)
    for found in matches:
        if surroundings.role_at(found.start())[0] == "live":
            where = found.groupdict("release").get("channel", channel)
            yield from _build(source, found, "torch", where)


def _locked(torch: Mention, survey: Survey, channel: str) -> Iterator[NamedBuild]:
    """A lock has one mention for a version, however many builds of it are there."""
    source = survey.sources[torch.file]
    spelling = rf'(?:torch[-=]+|"torch"\s+version = "){re.escape(torch.value)}{_LOCAL_TAG.pattern}'
    first_of_each: dict[str, re.Match[str]] = {}
    for found in re.finditer(rf"(?<![\w-]){spelling}", source.view):
        first_of_each.setdefault(found["name"], found)
    for found in first_of_each.values():
        yield from _build(source, found, "torch", channel)


def missing_builds(builds: list[NamedBuild], move: Move, reader: IndexReader) -> list[str]:
    """A sentence for each build that the index lacks. Raises Outage."""
    versions = targets_of(move)
    places: dict[tuple[str, str, str], list[str]] = {}
    for build in builds:
        if build.is_computed:
            continue
        page = reader.page(build.channel, build.name, build.package)
        # An index that never had a companion is not where that one comes from.
        is_expected = build.package == "torch" or build.is_tag or page.links
        if is_expected and not _has(page, versions[build.package], build.name):
            places.setdefault((build.package, build.channel, build.name), []).append(build.place)
    sentences = []
    for (package, channel, name), named_in in places.items():
        version = versions[package]
        others = ", ".join(_existing(reader, channel, package, version, name)) or "none was found"
        sentences.append(
            f"{', '.join(dict.fromkeys(named_in))}: {package} {version} has no {name} build on {channel}. "
            f"Builds that exist: {others}."
        )
    return sentences


def _has(page: Page, version: Version, accelerator: str) -> bool:
    """Pages list foreign wheels too. Only the CPU's wheels and pure-Python companions may lack a tag."""
    for link in page.links:
        is_pure = link.name != "torch" and link.tags.endswith("-any")
        may_be_untagged = accelerator == "cpu" or is_pure
        is_that_build = link.version.local == accelerator or (may_be_untagged and not link.version.local)
        if is_that_build and link.public == version:
            return True
    return False


def _existing(reader: IndexReader, channel: str, package: str, version: Version, missing: str) -> list[str]:
    """A channel's own page for a package lists every build. A mirror may lack it, so neighbours are tried."""
    links = reader.page(channel, ".", package).links  # whl/torch/, beside the accelerators' folders
    if links:
        tags = {link.version.local for link in links if link.public == version}
        return sorted(filter(None, tags))

    def exists(name: str) -> bool:
        with contextlib.suppress(Outage):
            return _has(reader.page(channel, name, package), version, name)
        return False

    names = ["cpu", "xpu", *_neighbours(missing)]
    return sorted(itertools.compress(names, in_parallel(exists, names)))


def _neighbours(accelerator: str) -> Iterator[str]:
    """The same vendor's builds, from one major version before this one to two after it."""
    found = re.match(r"cu(\d+)\d$|rocm(\d+)", accelerator)
    if not found:
        return
    major = int(found[1] or found[2])
    for near in range(major - 1, major + 3):
        for minor in range(10):
            yield f"cu{near}{minor}" if found[1] else f"rocm{near}.{minor}"

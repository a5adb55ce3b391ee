"""Looking up the builds of torch that a project installs: by a +cu128, from an index, or from PyPI."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from pinbump.bump.comparison import Build, Pair, TorchInstall
from pinbump.bump.machines import Declarations, DeclaredMachine
from pinbump.bump.proposal import Proposal
from pinbump.locks.compiled import exact_pin
from pinbump.model.settings import Indexes
from pinbump.pins import Edits, Move, Survey
from pinbump.pins.files import text_files
from pinbump.pins.indexes import Commands
from pinbump.pins.moves import targets_of
from pinbump.pins.others import move_own_packages
from pinbump.pins.pythons import PYTHONS
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.syntaxes import ANY_VARIABLE, with_constants
from pinbump.pins.text_file import TextFile
from pinbump.util.platforms import DEFAULT_SYSTEM
from pinbump.util.text import without_credentials
from pinbump.wheels.dependencies import Dependencies
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.pages import Link, Page
from pinbump.wheels.targets import WheelTarget

_ACCELERATOR = re.compile(r"cpu|xpu|cu\d{2,3}|rocm\d+(?:\.\d+)+")
_NAME = r"(?P<name>(?:\$\{\{[^}\n]*\}\}|\$?\{[^}\n]*\}|\$\(\w+\)|[\w.$%])+)"
_LOCAL_TAG = re.compile(rf"(?:\+|%2B){_NAME}", re.IGNORECASE)
_FOLDER = re.compile(f"/{_NAME}")
_LISTS = re.compile(r"(?:requirements|constraints).*\.(?:txt|in)$")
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
        return bool(ANY_VARIABLE.search(self.name))


def named_builds(survey: Survey, edits: Edits, move: Move, mirror: str) -> list[NamedBuild]:
    """`mirror` is `indexes.pytorch`. The builds in a lock are for its own tool to find."""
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
    return list(dict.fromkeys(builds))


def _build(source: TextFile, found: re.Match[str] | None, package: str, channel: str) -> list[NamedBuild]:
    if not found:
        return []
    name = with_constants(found["name"], source)
    name = name.removesuffix(".zip").rstrip(".")
    build = NamedBuild(f"{source.file}:{source.line_at(found.start())}", package, channel, name)
    return [build] if build.is_computed or _ACCELERATOR.fullmatch(name) else []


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


@dataclass
class BuildLookup:
    """The old and the new torch in each build that the project installs, and what could not be looked up."""

    reader: IndexReader
    proposal: Proposal
    declared: Declarations
    pairs: list[Pair] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def look_up(self, named: Sequence[NamedBuild], *, asks_pytorch: bool) -> None:
        """The matrix's builds stand in where the files name none that exists."""
        channel, cells = self.proposal.new.channel, self.proposal.cells
        indexes = [(b.channel, b.name) for b in named if b.package == "torch" and not b.is_computed]
        indexes += [(channel.replace("pypi", "release"), m.build) for m in self.declared.machines if m.build]
        indexes = indexes if asks_pytorch else []
        if channel == "pypi" or (channel == "release" and not indexes):
            indexes.append(("pypi", "cpu"))
        for choices in (indexes, [(channel, cell.accelerator) for cell in cells]):
            for index in dict.fromkeys(choices if not self.pairs else ()):
                try:
                    self._add(*index)
                except Outage as outage:
                    self.unchecked.append(f"how the two torches compare on other machines: {outage}")
        if not self.pairs:
            self.unchecked.append(
                "whether any machine loses its wheel: the old torch's wheels were not found"
            )

    def _add(self, channel: str, accelerator: str) -> None:
        proposal = self.proposal
        if not proposal.old_version:
            return
        was = proposal.old.channel if proposal.old and channel != "pypi" else channel
        sides = []
        for where, version in (
            (was.replace("pypi", channel), proposal.old_version),
            (channel, Version(proposal.new.torch)),
        ):
            page = self.reader.page(where, accelerator, "torch")
            sides.append(Build(version, where, accelerator, page))
            if not _has(page, version, accelerator):
                return
        self.pairs.append((sides[0], sides[1]))
        targets = [WheelTarget.of(cell) for cell in proposal.cells]
        pythons = [*(each.python for each in targets), *reversed(PYTHONS)]
        systems = [DEFAULT_SYSTEM, *(each.system for each in targets)]
        for system in dict.fromkeys([*systems, *(each.system for each in self.declared.machines)]):
            for build in sides:
                for machine in (DeclaredMachine("", python, system) for python in pythons):
                    if wheel := build.wheel_for(machine):
                        build.installed[system] = self._installed(build, machine, wheel)
                        break

    def _installed(self, build: Build, machine: DeclaredMachine, wheel: Link) -> TorchInstall:
        target = replace(machine.target, accelerator=build.accelerator)
        brought = Dependencies(self.reader, target, build.channel).brought_by(wheel)
        packages = {
            name: str(link.version if link else exact_pin(requirement) or "")
            for name, (requirement, link) in brought.items()
        }
        files = [wheel, *(link for name, (_, link) in brought.items() if packages[name])]
        sizes = in_parallel(lambda link: link and self.reader.http.size(link.url), files)
        if None in sizes:
            self.unchecked.append(f"the size of the download on {machine.system}")
        return TorchInstall(packages, None if None in sizes else sum(filter(None, sizes)), wheel)

    def own_packages(self, survey: Survey, edits: Edits, named: Sequence[NamedBuild]) -> Edits:
        """The edits to pins of the packages that torch itself brings, such as nvidia-cublas-cu12."""
        moved = Edits(survey.root, (), (), {})
        files = {each.file: edits.sources[each.file] for each in edits.changes if each.package == "torch"}
        files |= {each.file: each for each in text_files(survey.root, survey.ignore, survey.sources, _LISTS)}
        for source in files.values():
            builds = {each.name for each in named if each.place.rpartition(":")[0] == source.file}
            for pair in sorted(self.pairs, key=lambda pair: pair[0].accelerator not in builds):
                old, new = (each.installed.get(DEFAULT_SYSTEM) for each in pair)
                if old and new and any(name in source.view.lower().replace("_", "-") for name in old.pinned):
                    moved += move_own_packages(survey, source, old.pinned, new.pinned)
                    break
        taken = {each.package for each in edits.changes} - {"torch"}  # by --with
        return replace(moved, changes=tuple(each for each in moved.changes if each.package not in taken))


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

"""The torch family of one cell: torch, the companions that fit it, and what only its channel has."""

import glob
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.matrix.axes import exact_version
from pinbump.model.cells import LATEST, Companion, Pin
from pinbump.util.platforms import vendor_of
from pinbump.wheels import nightlies
from pinbump.wheels.dependencies import Dependencies, Member, MissingDependency
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.pages import Link, link_to
from pinbump.wheels.targets import WheelTarget, best_of, fits, pythons_with

_CUDA_RUNTIMES = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")
# Companions are searched from the newest down. These end the search, as metadata costs a request each.
_TOO_OLD_LIMIT = 5
_SILENT_LIMIT = 3


class Lacking(Exception):
    """The index answered, and does not have this."""


@dataclass(frozen=True)
class Wheel:
    """A file of the family. A dependency that its channel has only as an sdist is one too."""

    name: str
    version: str
    url: str
    sha256: str = ""
    channel: str = ""  # empty for a local file
    has_metadata: bool = False
    companion: bool = False
    declares_torch: bool = True
    extras: tuple[str, ...] = ()
    tags: str = ""
    listed: bool = True


def wanted_versions(wanted: str, channel: str, builds: Mapping[Version, Link]) -> list[Version]:
    """Those of the versions on a page that a pin takes, newest first."""
    if exact := exact_version(wanted):
        return [exact] if exact in builds else []
    specifiers = SpecifierSet("" if wanted == LATEST else wanted)

    def takes(version: Version) -> bool:
        if channel == "nightly":
            # ">=2.15" is meant to take the nightlies of 2.15, which sort before it.
            subject = version if specifiers.prereleases else Version(version.base_version)
            return version.is_devrelease and specifiers.contains(subject, prereleases=True)
        candidate = channel == "test" and not version.is_devrelease
        return specifiers.contains(version, prereleases=candidate or bool(specifiers.prereleases))

    return [
        version for version, link in builds.items() if not (link.yanked or link.obsolete) and takes(version)
    ]


@dataclass(frozen=True)
class Family:
    """Chooses wheels for one pin on one target. Raises Lacking, or Outage."""

    reader: IndexReader
    project: Path
    pin: Pin
    target: WheelTarget

    def wheels(self, version: Version | None, preferred: Mapping[str, str]) -> tuple[Wheel, ...]:
        """`preferred` holds the baseline's versions, which companions keep where they can."""
        torch = self._torch(version)
        members = [Member(torch, "" if self.pin.wheel else self.pin.channel)]
        members += [self._companion(companion, torch, preferred) for companion in self.pin.companions]
        try:
            members = Dependencies(self.reader, self.target, self.pin.channel).add_to(members)
        except MissingDependency as missing:
            name = canonicalize_name(missing.requirement.name)
            absent = self._absent(f"{name}{missing.requirement.specifier}", missing.channel, name)
            parent = missing.needed_by
            raise Lacking(f"{absent}, which {parent.name} {parent.version.public} needs") from None
        return tuple(map(self._as_wheel, members))

    def _as_wheel(self, member: Member) -> Wheel:
        link = member.link
        is_companion = any(companion.name == link.name for companion in self.pin.companions)
        return Wheel(
            link.name,
            str(link.version),
            link.url,
            link.sha256,
            member.channel,
            link.has_metadata,
            companion=is_companion,
            declares_torch=not is_companion or self._torch_wanted_by(link) is not None,
            extras=tuple(sorted(member.extras)),
            tags=link.tags,
            listed=link.listed,
        )

    def _torch(self, version: Version | None) -> Link:
        if self.pin.wheel:
            return self._local("torch", self.pin.wheel)
        channel = self.pin.channel
        link = self._builds(channel, "torch", self.pin.torch).get(version) if version else None
        if not link:
            absent = self._absent(f"torch {version or self.pin.torch}", channel, "torch")
            raise Lacking(absent + self._what_there_is(channel, "torch", str(version or self.pin.torch)))
        if channel == "pypi" and self.target.accelerator != "cpu":
            self._check_pypi_build(link)
        return link

    def _builds(self, channel: str, name: str, wanted: str) -> Mapping[Version, Link]:
        """What the page lists, and the wanted nightly if it is only too old for that."""
        builds = self.reader.builds(channel, name, self.target)
        exact = exact_version(wanted)
        if channel != "nightly" or not exact or exact in builds:
            return builds
        expired = nightlies.find_expired(self.reader, name, exact, self.target)
        return {**builds, exact: expired} if expired else builds

    def _absent(self, what: str, channel: str, name: str) -> str:
        page = self.reader.page(channel, self.target.accelerator, name)
        absent = f"no {what} wheel for {self.target} at {page.url}"
        if page.missing_status:
            return f"{absent} (HTTP {page.missing_status}: no such page, or no right to read it)"
        return absent

    def _what_there_is(self, channel: str, name: str, wanted: str) -> str:
        """A hint to follow `_absent`, if the page gives one."""
        page = self.reader.page(channel, self.target.accelerator, name)
        exact = exact_version(wanted)
        if channel == "nightly" and exact and nightlies.has_expired(exact, page):
            return (
                "; it is older than the nightlies that the index lists, and is not at its old address. "
                "Pin a listed one (`pinbump bump VERSION --no-validate --write` moves the project's pin), "
                "or repeat an earlier run with --from"
            )
        listed = {link.public: link for link in page.links}
        versions = wanted_versions(wanted, channel, listed)
        pythons = pythons_with(page, channel, self.target, max(versions)) if versions else []
        return f"; {max(versions)} is built for Python {', '.join(pythons)}" if pythons else ""

    def _check_pypi_build(self, torch: Link) -> None:
        runtimes = (r for r in self._needs(torch) if _CUDA_RUNTIMES.fullmatch(canonicalize_name(r.name)))
        versions = [
            s.version.split(".") for runtime in runtimes for s in runtime.specifier if s.operator == "=="
        ]
        build = f"cu{''.join(versions[0][:2])}" if versions else ""
        maybe_cuda = self.target.system.startswith("linux") and vendor_of(self.target.accelerator) == "cuda"
        if not maybe_cuda or build not in ("", self.target.accelerator):
            known = f"a {build} build" if build else "not that build"
            raise Lacking(f"PyPI has one torch {torch.version} for {self.target}, and it is {known}")

    def _local(self, name: str, pattern: str) -> Link:
        path = self.project / Path(pattern).expanduser()
        matches = glob.glob(str(Path(pattern).expanduser()), root_dir=self.project)  # noqa: PTH207
        files = [path] if path.is_file() else [self.project / match for match in matches]
        found = [link_to(file.resolve().as_uri(), "", {}) for file in files]
        links = [link for link in found if link and link.tags and link.name == name]
        if not (fitting := [link for link in links if fits(link, self.target)]):
            raise Lacking(f"no {name} wheel for {self.target} at {pattern}")
        if len(versions := {str(link.version) for link in fitting}) > 1:
            raise Lacking(f"{pattern} matches several versions ({', '.join(sorted(versions))}); name one")
        return best_of(fitting, self.target)

    def _needs(self, link: Link) -> list[Requirement]:
        return self.target.needed(self.reader.requirements_of(link))

    def _torch_wanted_by(self, link: Link) -> SpecifierSet | None:
        ranges = [
            str(r.specifier)
            for r in self._needs(link)
            if canonicalize_name(r.name) == "torch" and r.specifier
        ]
        return SpecifierSet(",".join(ranges)) if ranges else None

    def _companion(self, companion: Companion, torch: Link, preferred: Mapping[str, str]) -> Member:
        name = companion.name
        if companion.wheel:
            return Member(self._local(name, companion.wheel), "")
        channel = companion.channel or self.pin.channel
        builds = self._builds(channel, name, companion.version)
        versions = wanted_versions(companion.version, channel, builds)
        if not versions:
            what = name if companion.version == LATEST else f"{name} {companion.version}"
            hint = self._what_there_is(channel, name, companion.version)
            raise Lacking(self._absent(what, channel, name) + hint)
        kept = Version(Version(preferred[name]).public) if name in preferred else None
        if kept and kept in versions:
            wants = self._torch_wanted_by(builds[kept])
            if wants is None or wants.contains(torch.version, prereleases=True):
                return Member(builds[kept], channel)
        link = self._newest_that_fits((builds[version] for version in versions), torch.version)
        if not link and channel == "nightly":
            # The companions of an old nightly have left the page too.
            beside = nightlies.expired_beside(self.reader, name, torch.version, self.target)
            expired = {each.public: each for each in beside}
            versions_there = wanted_versions(companion.version, channel, expired)
            link = self._newest_that_fits((expired[version] for version in versions_there), torch.version)
        if link:
            return Member(link, channel)
        newest = builds[versions[0]]
        raise Lacking(
            f"no {companion.name} for {self.target} at {newest.page} fits torch {torch.public}: "
            f"{newest.version.public} needs torch{self._torch_wanted_by(newest)}"
        )

    def _newest_that_fits(self, links: Iterable[Link], torch: Version) -> Link | None:
        silent: list[Link] = []  # newer than any that names a torch; only an import can judge these
        declared = False
        too_old = 0
        for link in links:
            wants = self._torch_wanted_by(link)
            if wants is None:
                silent += [] if declared else [link]
            elif wants.contains(torch, prereleases=True) and (_is_exact(wants) or not (too_old or silent)):
                return link
            else:
                declared = True
                too_old += _stops_below(wants, torch)
            if too_old >= (1 if silent else _TOO_OLD_LIMIT) or len(silent) >= _SILENT_LIMIT:
                break
        return silent[0] if silent else None


def _is_exact(specifiers: SpecifierSet) -> bool:
    return any(specifier.operator in ("==", "===") for specifier in specifiers)


def _stops_below(specifiers: SpecifierSet, torch: Version) -> bool:
    bounds = (s.version.removesuffix(".*") for s in specifiers if s.operator in ("==", "<", "<=", "~="))
    return any(Version(bound) <= torch for bound in bounds)

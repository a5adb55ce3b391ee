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
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.pages import Link, link_to
from pinbump.wheels.targets import WheelTarget, best_of, fits

# torch's dependencies that PyPI lacks, or holds in another build.
_CHANNEL_BOUND = re.compile(r"(pytorch-)?triton(-.+)?|rocm-sdk-.+")
_CUDA_RUNTIMES = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")
# Companions are searched from the newest down. These end the search, as metadata costs a request each.
_TOO_OLD_LIMIT = 5
_SILENT_LIMIT = 3


class Lacking(Exception):
    """The index answered, and does not have this."""


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    url: str
    sha256: str = ""
    channel: str = ""  # empty for a local file
    has_metadata: bool = False
    companion: bool = False
    declares_torch: bool = True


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

    return [version for version, link in builds.items() if not link.yanked and takes(version)]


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
        chosen = [(torch, "" if self.pin.wheel else self.pin.channel)]
        chosen += [self._companion(companion, torch.version, preferred) for companion in self.pin.companions]
        for link, channel in chosen:  # grows as it goes
            if channel != "pypi" and (channel or self.pin.channel != "pypi"):
                taken = {link.name for link, _ in chosen}
                chosen += self._channel_bound(link, channel or self.pin.channel, taken)
        companions = {companion.name for companion in self.pin.companions}
        return tuple(
            Wheel(
                link.name,
                str(link.version),
                link.url,
                link.sha256,
                channel,
                link.has_metadata,
                companion=link.name in companions,
                declares_torch=link.name not in companions or self._torch_wanted_by(link) is not None,
            )
            for link, channel in chosen
        )

    def _torch(self, version: Version | None) -> Link:
        if self.pin.wheel:
            return self._local("torch", self.pin.wheel)
        link = self.reader.builds(self.pin.channel, "torch", self.target).get(version) if version else None
        if not link:
            raise Lacking(self._absent(f"torch {version or self.pin.torch}", self.pin.channel, "torch"))
        if self.pin.channel == "pypi" and self.target.accelerator != "cpu":
            self._check_pypi_build(link)
        return link

    def _absent(self, what: str, channel: str, name: str) -> str:
        page = self.reader.page(channel, self.target.accelerator, name)
        answer = (
            f" (HTTP {page.missing_status}: no such page, or no right to read it)"
            if page.missing_status
            else ""
        )
        return f"no {what} wheel for {self.target} at {page.url}{answer}"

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
        links = [
            link for file in files if (link := link_to(file.resolve().as_uri(), "", {})) and link.name == name
        ]
        if not (fitting := [link for link in links if fits(link, self.target)]):
            raise Lacking(f"no {name} wheel for {self.target} at {pattern}")
        if len(versions := {str(link.version) for link in fitting}) > 1:
            raise Lacking(f"{pattern} matches several versions ({', '.join(sorted(versions))}); name one")
        return best_of(fitting, self.target)

    def _needs(self, link: Link) -> list[Requirement]:
        return list(
            filter(self.target.needs, self.reader.requirements(link.url, link.sha256, link.has_metadata))
        )

    def _torch_wanted_by(self, link: Link) -> SpecifierSet | None:
        ranges = [
            str(r.specifier)
            for r in self._needs(link)
            if canonicalize_name(r.name) == "torch" and r.specifier
        ]
        return SpecifierSet(",".join(ranges)) if ranges else None

    def _companion(
        self, companion: Companion, torch: Version, preferred: Mapping[str, str]
    ) -> tuple[Link, str]:
        if companion.wheel:
            return self._local(companion.name, companion.wheel), ""
        channel = companion.channel or self.pin.channel
        builds = self.reader.builds(channel, companion.name, self.target)
        versions = wanted_versions(companion.version, channel, builds)
        if not versions:
            what = companion.name if companion.version == LATEST else f"{companion.name} {companion.version}"
            raise Lacking(self._absent(what, channel, companion.name))
        if (kept := preferred.get(companion.name)) and (public := Version(Version(kept).public)) in versions:
            wants = self._torch_wanted_by(builds[public])
            if wants is None or wants.contains(torch, prereleases=True):
                return builds[public], channel
        if link := self._newest_that_fits((builds[version] for version in versions), torch):
            return link, channel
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

    def _channel_bound(self, link: Link, channel: str, taken: set[str]) -> list[tuple[Link, str]]:
        found = []
        for requirement in self._needs(link):
            name = canonicalize_name(requirement.name)
            only_there = bool(re.fullmatch(r"==[^,]*(\+|\.dev)[^,]*", str(requirement.specifier)))
            if name in taken or not (only_there or _CHANNEL_BOUND.fullmatch(name)):
                continue
            page = self.reader.page(channel, self.target.accelerator, name)
            links = [each for each in page.links if fits(each, self.target)]
            if versions := list(requirement.specifier.filter(each.version for each in links)):
                # "==3.7.0" also admits the 3.7.0+git… of a nightly, which is another build.
                version = max(versions, key=lambda v: (only_there or not v.local, v))
                found.append(
                    (best_of([each for each in links if each.version == version], self.target), channel)
                )
                taken.add(name)
            elif only_there:
                absent = self._absent(f"{name}{requirement.specifier}", channel, name)
                raise Lacking(f"{absent}, which {link.name} {link.version.public} needs")
        return found


def _is_exact(specifiers: SpecifierSet) -> bool:
    return any(specifier.operator in ("==", "===") for specifier in specifiers)


def _stops_below(specifiers: SpecifierSet, torch: Version) -> bool:
    bounds = (s.version.removesuffix(".*") for s in specifiers if s.operator in ("==", "<", "<=", "~="))
    return any(Version(bound) <= torch for bound in bounds)

"""Which dependencies of a channel's wheels come from that channel too. uv takes all others from PyPI.

The rule names no package. A dependency comes from the channel if PyPI cannot satisfy it, or if it is
pinned and the channel's file is not the very one that PyPI has.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pinbump.model.companions import comes_with_torch
from pinbump.util.platforms import ACCELERATOR
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.pages import Link, Page
from pinbump.wheels.targets import WheelTarget, best_of, fits


@dataclass
class Member:
    """One package of a cell's torch family."""

    link: Link
    channel: str  # empty for a local file
    extras: set[str] = field(default_factory=set)  # those that other members ask for


class MissingDependency(Exception):
    def __init__(self, requirement: Requirement, channel: str, needed_by: Link) -> None:
        super().__init__(str(requirement))
        self.requirement, self.channel, self.needed_by = requirement, channel, needed_by


@dataclass(frozen=True)
class Dependencies:
    """Raises MissingDependency, or Outage."""

    reader: IndexReader
    target: WheelTarget
    local_channel: str  # where the dependencies of a local file come from

    def add_to(self, first: list[Member]) -> list[Member]:
        """These members, and then what they need from their channels, directly or through each other."""
        members = {member.link.name: member for member in first}
        pending = list(first)
        while pending:
            parent = pending.pop(0)
            requirements = self._needs(parent)
            found = self._find_all(parent, requirements, taken=members.keys())
            for requirement, member in zip(requirements, found, strict=True):
                name = canonicalize_name(requirement.name)
                if member and name not in members:
                    members[name] = member
                    member.extras |= requirement.extras
                    pending.append(member)
                elif name in members and not requirement.extras <= members[name].extras:
                    members[name].extras |= requirement.extras
                    pending.append(members[name])
        return list(members.values())

    def brought_by(self, torch: Link) -> dict[str, tuple[Requirement, Link | None]]:
        """What a torch requires, with the file of each package that it pins or that is for its device."""
        found: dict[str, tuple[Requirement, Link | None]] = {}
        pending = self.target.needed(self.reader.requirements_of(torch))
        while pending:
            needs: dict[str, Requirement] = {}
            for each in pending:
                name = canonicalize_name(each.name)
                joined = needs.setdefault(name, Requirement(str(found[name][0]) if name in found else name))
                joined.specifier &= each.specifier
                joined.extras |= each.extras
            new = [each for name, each in needs.items() if name not in found or found[name][0] != each]
            pending = []
            for each, (link, more) in zip(new, in_parallel(self._file_and_needs, new), strict=True):
                found[each.name] = (each, link)
                pending += more
        return found

    def _file_and_needs(self, requirement: Requirement) -> tuple[Link | None, list[Requirement]]:
        name = requirement.name
        channels = dict.fromkeys((self.local_channel, "pypi"))
        for channel in channels if _is_pinned(requirement) or comes_with_torch(name) else ():
            if link := self._best(requirement, self.reader.page(channel, self.target.accelerator, name)):
                needs = self.target.needed(self.reader.requirements_of(link), requirement.extras)
                return link, [each for each in needs if comes_with_torch(canonicalize_name(each.name))]
        return None, []

    def _needs(self, member: Member) -> list[Requirement]:
        if (member.channel or self.local_channel) == "pypi":
            return []
        return self.target.needed(self.reader.requirements_of(member.link), member.extras)

    def _find_all(
        self, parent: Member, requirements: list[Requirement], taken: Collection[str]
    ) -> list[Member | None]:
        def find(requirement: Requirement) -> Member | None:
            if requirement.url or canonicalize_name(requirement.name) in taken:
                return None
            channel = parent.channel or self.local_channel
            link = self._from_channel(requirement, channel, parent)
            if link is None:
                return None
            self.reader.requirements_of(link)  # needed next, and quicker to fetch side by side
            return Member(link, channel)

        return in_parallel(find, requirements)

    def _from_channel(self, requirement: Requirement, channel: str, parent: Member) -> Link | None:
        name = canonicalize_name(requirement.name)
        page = self.reader.page(channel, self.target.accelerator, name)
        link = self._best(requirement, page)
        if _is_never_on_pypi(requirement):
            if link is None:
                raise MissingDependency(requirement, channel, parent.link)
            return link
        if link is None and not (_is_pinned(requirement) and parent.channel):
            return None  # what a local file pins may come from an `install` step
        pypi = self.reader.page("pypi", "", name)
        on_pypi = self._satisfying(requirement, pypi)
        if link is None:
            # So may a package that neither index has heard of.
            if not on_pypi and not (page.missing_status and pypi.missing_status):
                raise MissingDependency(requirement, channel, parent.link)
            return None
        if not on_pypi:
            return link
        # The channel's pages of numpy and its like are copies of PyPI's, hashes included.
        is_a_copy = link.sha256 and any(each.sha256 == link.sha256 for each in on_pypi)
        return link if _is_pinned(requirement) and not is_a_copy else None

    def _satisfying(self, requirement: Requirement, page: Page) -> list[Link]:
        links = [link for link in (*page.links, *page.sdists) if fits(link, self.target)]
        if not _is_pinned(requirement):
            links = [link for link in links if not link.yanked]
        versions = set(requirement.specifier.filter({link.version for link in links}))
        return [link for link in links if link.version in versions]

    def _best(self, requirement: Requirement, page: Page) -> Link | None:
        accelerator = self.target.accelerator
        links = self._satisfying(requirement, page)
        if not _is_never_on_pypi(requirement):
            # "==3.7.0" also admits 3.7.0+cu130 and a nightly's 3.7.0+git…, which are other builds.
            own = [link for link in links if link.version.local in (None, accelerator)]
            links = own or [link for link in links if not ACCELERATOR.fullmatch(link.version.local or "")]
        if not links:
            return None
        newest = max(link.version for link in links)
        return best_of([link for link in links if link.version == newest], self.target)


def _is_pinned(requirement: Requirement) -> bool:
    return any(each.operator in ("==", "===", "~=") for each in requirement.specifier)


def _is_never_on_pypi(requirement: Requirement) -> bool:
    """PyPI takes no local version, and PyTorch uploads no nightly there."""
    pinned = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
    return any("+" in version or ".dev" in version for version in pinned)

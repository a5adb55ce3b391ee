"""Which wheels and requirements apply to a cell, worked out without being on its machine."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import urlsplit

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.model.cells import Cell
from pinbump.util.platforms import (
    DEFAULT_SYSTEM,
    installable_platforms,
    is_possible,
    running_system,
    system_named,
)
from pinbump.wheels.pages import Link, Page


@dataclass(frozen=True)
class WheelTarget:
    accelerator: str
    python: str
    system: str

    @classmethod
    def of(cls, cell: Cell) -> "WheelTarget":
        here = running_system() if is_possible(cell.accelerator, running_system()) else DEFAULT_SYSTEM
        return cls(cell.accelerator, cell.python, cell.os or here)

    def __str__(self) -> str:
        return f"{self.accelerator}, Python {self.python}, {self.system}"

    @property
    def full_python(self) -> str:
        # A cell names no patch release, so assume one late enough for any lower bound.
        return f"{self.python.rstrip('t')}.99"

    @property
    def environment(self) -> dict[str, str]:
        """What markers are evaluated against."""
        system = system_named(self.system)
        return {
            "implementation_name": "cpython",
            "os_name": "nt" if system.sys_platform == "win32" else "posix",
            "platform_machine": system.machine,
            "platform_python_implementation": "CPython",
            "platform_system": system.platform_system,
            "python_full_version": self.full_python,
            "python_version": self.python.rstrip("t"),
            "sys_platform": system.sys_platform,
        }

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        return requirement.marker is None or requirement.marker.evaluate(self.environment | {"extra": extra})

    def needed(self, requirements: Iterable[Requirement], extras: Collection[str] = ()) -> list[Requirement]:
        """Those of a package's requirements that apply here, when it is installed with these extras."""
        needed = []
        for requirement in requirements:
            if self.needs(requirement):
                needed.append(requirement)
            elif any(self.needs(requirement, extra) for extra in extras):
                plain = Requirement(str(requirement))
                plain.marker = None  # outside its package, `extra == ...` is never true
                needed.append(plain)
        return needed


@cache
def _interpreter_ranks(python: str) -> dict[tuple[str, str], int]:
    version = (3, int(python.rstrip("t").split(".")[1]))
    abi = f"cp{python.replace('.', '')}"
    order = [
        *tags.cpython_tags(version, [abi], ["x"]),
        *tags.compatible_tags(version, abi.rstrip("t"), ["x"]),
    ]
    return {(tag.interpreter, tag.abi): -rank for rank, tag in reversed(list(enumerate(order)))}


@cache
def _is_for_system(wheel_tags: str, system: str) -> bool:
    pattern = system_named(system).wheel_platform
    return any(re.fullmatch(pattern, tag.platform) for tag in tags.parse_tag(wheel_tags))


@cache
def _rank(wheel_tags: str, python: str, system: str) -> tuple[int, ...] | None:
    """Higher for the wheel that an installer would prefer; None if it does not fit."""
    interpreters = _interpreter_ranks(python)
    ranks = [
        (interpreters[tag.interpreter, tag.abi], *_platform_rank(tag.platform))
        for tag in tags.parse_tag(wheel_tags)
        if (tag.interpreter, tag.abi) in interpreters
        and (tag.platform == "any" or re.fullmatch(system_named(system).wheel_platform, tag.platform))
    ]
    return max(ranks, default=None)


def _platform_rank(platform: str) -> tuple[int, int, int]:
    if release := re.match(r"(?:manylinux|macosx)_(\d+)_(\d+)_", platform):
        return (3, int(release[1]), int(release[2]))
    return (0 if platform == "any" else 2 if platform.startswith("many") else 1, 0, 0)


@cache
def _admits(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python)
    except InvalidSpecifier:
        return True


def fits(link: Link, target: WheelTarget) -> bool:
    """An sdist fits any system."""
    fitting_tags = not link.tags or _rank(link.tags, target.python, target.system) is not None
    return fitting_tags and _admits(link.requires_python, target.full_python)


def installs_here(wheel_tags: str) -> bool:
    """Whether this machine's C library or macOS is new enough for a wheel of its system."""
    if not wheel_tags:
        return True
    return any(tag.platform in ("any", *installable_platforms()) for tag in tags.parse_tag(wheel_tags))


def best_of(links: list[Link], target: WheelTarget) -> Link:
    """Among the files of one version."""
    links = [link for link in links if link.tags] or links
    if len(links) > 1 and target.system == running_system():
        links = [link for link in links if installs_here(link.tags)] or links
    if len(links) == 1 or not links[0].tags:
        return links[0]
    return max(links, key=lambda link: (_rank(link.tags, target.python, target.system) or (), link.build))


def builds(page: Page, channel: str, target: WheelTarget) -> dict[Version, Link]:
    """The page's wheel for this target at each public version, newest first."""
    by_version: dict[Version, list[Link]] = {}
    for link in page.links:
        by_version.setdefault(link.public, []).append(link)
    built = [link.public for link in page.links if not _is_plain_python(link)]
    first_built = min(built, default=None)
    found = {}
    for version in sorted(by_version, reverse=True):
        links = _own_builds(by_version[version], channel, target)
        if not links:
            continue
        found[version] = best_of(links, target)
        # torchvision 0.2.0 is from before it had compiled code. It fits every Python, and no torch of today.
        if first_built and version < first_built:
            found[version] = found[version]._replace(obsolete=True)
    return found


def _is_plain_python(link: Link) -> bool:
    return link.tags.endswith("-any") and not link.version.local


def _own_builds(links: list[Link], channel: str, target: WheelTarget) -> list[Link]:
    """Those wheels of one version that are for this target. Pages list other accelerators' wheels too."""
    fitting = [link for link in links if fits(link, target)]
    tagged = [link for link in fitting if link.version.local == target.accelerator]
    untagged = [link for link in fitting if not link.version.local]
    if channel == "pypi":
        return untagged
    if target.system.startswith("macos"):
        return untagged or tagged
    if tagged or not untagged:
        return tagged
    # If this version is tagged for another Python, its untagged builds are some other accelerator's.
    is_tagged = any(
        link.version.local == target.accelerator and _is_for_system(link.tags, target.system)
        for link in links
    )
    return [link for link in untagged if _serves_untagged(link, target, is_tagged)]


def _serves_untagged(link: Link, target: WheelTarget, version_is_tagged: bool) -> bool:
    if _is_plain_python(link):
        return link.name != "torch"
    if version_is_tagged:
        return False
    on_arm = target.system == "linux-aarch64"  # where wheels long had no local tag
    if target.accelerator == "cpu":
        return on_arm or link.name != "torch"
    return on_arm and target.accelerator in urlsplit(link.url).path.split("/")


def is_built_only_for_others(page: Page, version: Version, target: WheelTarget) -> bool:
    """Whether this version has wheels for the target's system, and none for its Python."""
    links = [link for link in page.links if link.version == version]
    is_built = any(_is_for_system(link.tags, target.system) for link in links)
    return is_built and not any(fits(link, target) for link in links)


def pythons_with(page: Page, channel: str, target: WheelTarget, version: Version) -> list[str]:
    """The Pythons for which the page has this version, on the target's accelerator and system."""
    links = [link for link in page.links if link.public == version]
    named = set()
    for link in links:
        for tag in tags.parse_tag(link.tags):
            found = re.fullmatch(r"cp3(\d+)", tag.interpreter)
            if found:
                named.add((int(found[1]), "t" if tag.abi == f"{tag.interpreter}t" else ""))
    pythons = [f"3.{minor}{threading}" for minor, threading in sorted(named)]
    return [python for python in pythons if _own_builds(links, channel, replace(target, python=python))]

"""Which wheels and requirements apply to a cell, worked out without being on its machine."""

import re
from dataclasses import dataclass
from functools import cache

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.model.cells import Cell
from pinbump.util.platforms import DEFAULT_SYSTEM, SYSTEMS, is_possible, running_system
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

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        system = SYSTEMS[self.system]
        environment = {
            "extra": extra,
            "implementation_name": "cpython",
            "os_name": "nt" if system.sys_platform == "win32" else "posix",
            "platform_machine": system.machine,
            "platform_python_implementation": "CPython",
            "platform_system": system.platform_system,
            "python_full_version": self.full_python,
            "python_version": self.python.rstrip("t"),
            "sys_platform": system.sys_platform,
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)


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
def _rank(wheel_tags: str, python: str, system: str) -> tuple[int, ...] | None:
    """Higher for the wheel that an installer would prefer; None if it does not fit."""
    interpreters = _interpreter_ranks(python)
    ranks = [
        (interpreters[tag.interpreter, tag.abi], *_platform_rank(tag.platform))
        for tag in tags.parse_tag(wheel_tags)
        if (tag.interpreter, tag.abi) in interpreters
        and (tag.platform == "any" or re.fullmatch(SYSTEMS[system].wheel_platform, tag.platform))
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
    fitting_tags = _rank(link.tags, target.python, target.system) is not None
    return fitting_tags and _admits(link.requires_python, target.full_python)


def best_of(links: list[Link], target: WheelTarget) -> Link:
    return max(links, key=lambda link: (_rank(link.tags, target.python, target.system) or (), link.build))


def builds(page: Page, channel: str, target: WheelTarget) -> dict[Version, Link]:
    """The page's wheel for this target at each public version, newest first.

    Pages list foreign wheels too, so the local tag decides which accelerator a wheel is for.
    """
    fitting = [link for link in page.links if fits(link, target)]
    untagged = [link for link in fitting if not link.version.local]
    chosen = [link for link in fitting if link.version.local == target.accelerator]
    if channel == "pypi":
        chosen = untagged
    elif target.system.startswith("macos"):
        chosen = untagged or chosen
    elif not chosen:
        # Some companions are pure Python, or tag only their accelerator builds.
        on_cpu = target.accelerator == "cpu"
        chosen = [
            link for link in untagged if link.name != "torch" and (on_cpu or link.tags.endswith("-any"))
        ]
    by_version: dict[Version, list[Link]] = {}
    for link in chosen:
        by_version.setdefault(Version(link.version.public), []).append(link)
    return {version: best_of(by_version[version], target) for version in sorted(by_version, reverse=True)}

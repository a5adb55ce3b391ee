"""Two torches compared over the machines that a project declares. Pure: builds.py looks the wheels up."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from pinbump.bump.machines import Declarations, DeclaredMachine
from pinbump.pins.pythons import PYTHONS
from pinbump.util.text import megabytes
from pinbump.wheels.pages import Link, Page
from pinbump.wheels.targets import builds

_OLDEST_DRIVERS = {"11": "450", "12": "525", "13": "580"}  # NVIDIA's, by CUDA's major version
_LAST_ON_PYTORCHS_CONDA_CHANNEL = Version("2.5.1")
_PLACES_NAMED = 4


@dataclass(frozen=True)
class TorchInstall:
    """What one torch brings to one system."""

    packages: dict[str, str]  # with the version of each that it pins, or that is for its device
    size: int | None  # in bytes, of torch and of those with a version
    wheel: Link

    @property
    def pinned(self) -> dict[str, str]:
        return {name: version for name, version in self.packages.items() if version}

    @property
    def cuda(self) -> str:
        """Its major version, if it is a CUDA build."""
        runtimes = (self.packages.get(name, "") for name in ("cuda-toolkit", "nvidia-cuda-runtime"))
        tags = re.findall(r"cu(\d\d)", " ".join([self.wheel.version.local or "", *self.packages]))
        return next((each.partition(".")[0] for each in (*runtimes, *tags) if each), "")


@dataclass(frozen=True)
class Build:
    """One version of torch on one index."""

    version: Version
    channel: str
    accelerator: str
    page: Page
    installed: dict[str, TorchInstall] = field(default_factory=dict)  # by system

    @property
    def name(self) -> str:
        return "PyPI's torch" if self.channel == "pypi" else f"the {self.accelerator} build"

    def wheel_for(self, machine: DeclaredMachine) -> Link | None:
        own = tuple(link for link in self.page.links if link.public == self.version)
        own = tuple(link for link in own if not machine.release or _oldest_system(link) <= machine.release)
        target = replace(machine.target, accelerator=self.accelerator)
        return builds(Page(self.page.url, own), self.channel, target).get(self.version)


Pair = tuple[Build, Build]  # the old torch and the new


def _oldest_system(wheel: Link) -> tuple[int, ...]:
    """The oldest glibc or macOS that takes a wheel."""
    named = re.findall(r"(?:manylinux|macosx)_(\d+)_(\d+)_", wheel.tags.replace("2014", "_2_17"))
    return min(((int(major), int(minor)) for major, minor in named), default=())


def _used_by(machine: DeclaredMachine, pairs: Sequence[Pair]) -> Sequence[Pair]:
    return [pair for pair in pairs if pair[0].accelerator == machine.build] or pairs


def lost_machines(machines: Iterable[DeclaredMachine], pairs: Sequence[Pair]) -> list[DeclaredMachine]:
    """Those that the old torch has a wheel for, and the new one has not."""

    def is_served(machine: DeclaredMachine, side: int) -> bool:
        return any(pair[side].wheel_for(machine) for pair in _used_by(machine, pairs))

    return [machine for machine in machines if is_served(machine, 0) and not is_served(machine, 1)]


def losses(
    lost: Sequence[DeclaredMachine], pairs: Sequence[Pair], *, with_advice: bool = True
) -> Iterator[str]:
    """A sentence for the Pythons and for each system that is lost, with what would let the bump through."""

    def serves(machine: DeclaredMachine, version: Version | None = None) -> bool:
        news = (replace(new, version=version or new.version) for _, new in _used_by(machine, pairs))
        return any(new.wheel_for(machine) for new in news)

    groups: dict[str, list[DeclaredMachine]] = {}
    for machine in lost:
        is_pythons = any(serves(replace(machine, python=each)) for each in _later_than(machine.python))
        has_system = serves(replace(machine, release=()))
        what = f"this old a release of {machine.system}" if has_system else machine.system
        groups.setdefault("Python" if is_pythons else what, []).append(machine)
    old, new = pairs[0] if pairs else (None, None)
    for what, machines in groups.items():
        assert old and new
        # A workflow's job mostly takes its Python from the project's own files, so those come first.
        places = sorted(dict.fromkeys(each.place for each in machines), key=lambda p: p.startswith(".github"))
        more = f" and {len(places) - _PLACES_NAMED} more" if len(places) > _PLACES_NAMED else ""
        where = ", ".join(places[:_PLACES_NAMED]) + more
        versions = sorted({each.python for each in machines}, key=lambda each: Version(each.rstrip("t")))
        named = f"Python {' or '.join(versions)}" if what == "Python" else what
        sentence = f"{where}: torch {new.version} has no wheel for {named}, and {old.version} has."
        if not with_advice:
            yield f"{sentence} It keeps an older torch."
            continue
        pythons = _later_than(versions[-1]) if what == "Python" else []
        python = _first(pythons, lambda each: all(serves(replace(m, python=each)) for m in machines))  # noqa: B023
        if python:
            sentence += f" Bump again with --python {python}."
        else:
            place = machines[0].target.environment
            marker = " or ".join(f"{key} != '{place[key]}'" for key in ("sys_platform", "platform_machine"))
            sentence += f" Drop or replace that machine, or leave it out of torch's pin with `; {marker}`."
        between = {link.public for link in new.page.links if old.version < link.public < new.version}
        torches = [str(each) for each in sorted(between, reverse=True)]
        if last := _first(torches, lambda each: all(serves(machine, Version(each)) for machine in lost)):
            sentence += f" The newest torch that loses no machine is {last}: pinbump bump {last}"
        yield sentence


def _later_than(python: str) -> list[str]:
    return [each for each in PYTHONS if Version(each) > Version(python.rstrip("t"))]


def _first(choices: Iterable[str], test: Callable[[str], bool]) -> str:
    return next(filter(test, choices), "")


def changes(declared: Declarations, pairs: Sequence[Pair]) -> Iterator[str]:
    """What the new torch means for machines that keep their wheel."""
    for old, new in pairs:
        for system in sorted(old.installed.keys() & new.installed.keys()):
            before, after = old.installed[system], new.installed[system]
            if said := list(_differences(before, after)):
                yield f"On {system}, {new.name} {'; '.join(said)}."
    majors = [
        {each.cuda for pair in pairs for each in pair[side].installed.values()} - {""} for side in (0, 1)
    ]
    for place, cuda in declared.cuda_images.items():
        if majors[0] != majors[1] and majors[1] and cuda.partition(".")[0] not in majors[1]:
            yield (
                f"{place}: the image stays on CUDA {cuda}, while torch goes to CUDA {max(majors[1])}. "
                "An extension that is compiled there needs an image of torch's CUDA."
            )


def _differences(before: TorchInstall, after: TorchInstall) -> Iterator[str]:
    if after.cuda != before.cuda:
        old, new = (f"CUDA {each.cuda}" if each.cuda else "no CUDA" for each in (before, after))
        driver = f"{_OLDEST_DRIVERS[after.cuda]} or later" if after.cuda in _OLDEST_DRIVERS else "made for it"
        yield f"goes from {old} to {new}" + (f", which needs an NVIDIA driver {driver}" if after.cuda else "")
    if (oldest := _oldest_system(after.wheel)) > _oldest_system(before.wheel):
        name = "macOS" if "macosx" in after.wheel.tags else "glibc"
        yield f"needs {name} {oldest[0]}.{oldest[1]} or later"
    for verb, one, other in (("gains", after, before), ("loses", before, after)):
        if names := sorted(one.packages.keys() - other.packages.keys()):
            yield f"{verb} {', '.join(names[:6])}{f' and {len(names) - 6} more' if names[6:] else ''}"
    if before.size and after.size and megabytes(before.size) != megabytes(after.size):
        yield f"is a download of {megabytes(after.size)}, where it was {megabytes(before.size)}"


def conda_findings(declared: Declarations, old: Version | None, new: Version) -> tuple[list[str], list[str]]:
    """The obstacles, and what is unchecked. No conda channel is asked, but the end of PyTorch's is known."""
    obstacles, unchecked = [], []
    last = _LAST_ON_PYTORCHS_CONDA_CHANNEL
    for place, channels in declared.conda_pins.items():
        if "pytorch" in channels and "conda-forge" not in channels and old and old <= last < new:
            obstacles.append(
                f"{place}: the conda channel pytorch ends at {last}, so it has no {new}. "
                "Take pytorch from conda-forge, or torch from pip."
            )
        else:
            unchecked.append(
                f"whether conda has pytorch {new} on {', '.join(channels) or 'its channels'} ({place})"
            )
    return obstacles, unchecked

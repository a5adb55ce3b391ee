"""The releases of torch in a declared range, each with a Python to test it on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from pinbump.bisect.question import Choice
from pinbump.model.cells import Cell
from pinbump.supported.declared import Declared
from pinbump.util.errors import PinbumpError
from pinbump.wheels.targets import WheelTarget


@dataclass(frozen=True)
class Release:
    choice: Choice
    obstacle: str = ""  # why this machine cannot test it


def channel_of(baseline: Cell) -> str:
    """A range is of releases, which a local wheel and the nightly channel do not have."""
    if baseline.pin.wheel or baseline.pin.channel == "nightly":
        return "release"
    return baseline.pin.channel


def releases_in(
    declared: Declared,
    baseline: Cell,
    built_for: Mapping[Version, list[str]],
    has_python: Callable[[str], bool],
) -> list[Release]:
    """Oldest first. A release for no Python that the project takes is left out: nobody can install both."""
    channel, is_installed = channel_of(baseline), cache(has_python)
    releases = []
    for version, pythons in built_for.items():
        usable = [python for python in pythons if python == baseline.python or declared.takes_python(python)]
        if not declared.takes(version) or not usable:
            continue
        usable.sort(key=lambda python: _distance(python, baseline.python))
        python = next(filter(is_installed, usable), "")
        if python:
            releases.append(Release(Choice(version, channel, python)))
        else:
            obstacle = f"it needs a Python that is not installed. Install one: uv python install {usable[0]}"
            releases.append(Release(Choice(version, channel, usable[0]), obstacle))
    if not releases:
        target = WheelTarget.of(baseline)
        raise PinbumpError(
            f"the {channel} channel has no torch{declared.torch} ({target.accelerator}, {target.system}) "
            "for a Python that the project takes."
        )
    return releases


def _distance(python: str, wanted: str) -> tuple[bool, int]:
    """The nearest Python is the likeliest to behave alike. A free-threaded one differs most."""
    minor, wanted_minor = (int(each.rstrip("t").split(".")[1]) for each in (python, wanted))
    return (python.endswith("t") != wanted.endswith("t"), abs(minor - wanted_minor))

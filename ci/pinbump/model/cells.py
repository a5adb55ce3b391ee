"""Pins and cells."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

CHANNELS = ("release", "test", "nightly", "pypi")
CHANNEL_ALIASES = {"stable": "release", "rc": "test", "nightlies": "nightly"}
LATEST = "latest"
PYTHON_ALONE = "python-alone"  # the label of the candidate that has the old torch on the new Python


Role = Literal["baseline", "candidate"]


def check_name(name: str) -> None:
    """Cell ids and suite names become paths, and stored ones may come from anywhere."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", name):
        raise ValueError(f"{name!r} cannot name a cell or a suite")


@dataclass(frozen=True)
class Companion:
    name: str
    version: str = LATEST
    channel: str = ""  # torch's own, unless given
    wheel: str = ""


@dataclass(frozen=True)
class Pin:
    """A choice of torch: `latest`, an exact version or a range on a channel, or a local wheel."""

    label: str  # its part of a cell id
    channel: str
    torch: str
    wheel: str = ""
    companions: tuple[Companion, ...] = ()
    install: tuple[str, ...] = ()  # steps for this pin alone, after the matrix's
    python: str = ""  # its own, in place of the matrix's


class Target(NamedTuple):
    accelerator: str
    python: str
    os: str


def cell_id(label: str, target: Target) -> str:
    parts = (label, target.accelerator, f"py{target.python.replace('.', '')}", target.os)
    return "-".join(filter(None, parts))


@dataclass(frozen=True)
class Cell:
    id: str
    role: Role
    pin: Pin
    accelerator: str
    python: str
    os: str = ""  # empty when the matrix names none: any machine will do
    baseline: str = ""  # for a candidate, the id of the cell it is compared with
    baseline_python: str = ""  # for a candidate, its baseline's Python if that is another

    def __post_init__(self) -> None:
        check_name(self.id)

    @property
    def target(self) -> Target:
        return Target(self.accelerator, self.python, self.os)


def paired(old: Pin, new: Pin, target: Target) -> tuple[Cell, Cell]:
    """A baseline and its candidate. A pin's own Python replaces the target's."""
    before, after = (target._replace(python=pin.python or target.python) for pin in (old, new))
    baseline = Cell(cell_id(f"baseline-{old.label}", before), "baseline", old, *before)
    other_python = before.python if before != after else ""
    return baseline, Cell(cell_id(new.label, after), "candidate", new, *after, baseline.id, other_python)

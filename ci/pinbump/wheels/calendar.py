"""Which nightlies were built on which day."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from pinbump.model.settings import Matrix
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.nightlies import nightly_date
from pinbump.wheels.targets import WheelTarget

Built = Literal["all", "some", "none", "outage"]


@dataclass(frozen=True)
class Column:
    accelerator: str
    package: str
    days: tuple[Built, ...]  # whether it was built for all, some or none of the Pythons and systems
    outage: str = ""


@dataclass(frozen=True)
class Calendar:
    days: tuple[date, ...]  # newest first
    columns: tuple[Column, ...]


def nightly_calendar(matrix: Matrix, reader: IndexReader, today: date, weeks: int) -> Calendar:
    days = tuple(today - timedelta(days=ago) for ago in range(weeks * 7))
    targets: dict[tuple[str, str], set[WheelTarget]] = {}
    for cell in [cell for cell in matrix.cells if cell.pin.channel == "nightly"] or matrix.cells:
        nightly = [c.name for c in cell.pin.companions if c.channel in ("", "nightly") and not c.wheel]
        for package in ("torch", *nightly):
            targets.setdefault((cell.accelerator, package), set()).add(WheelTarget.of(cell))

    def column(key: tuple[str, str]) -> Column:
        try:
            built = [
                set(map(nightly_date, reader.builds("nightly", key[1], target))) for target in targets[key]
            ]
        except Outage as outage:
            unknown: tuple[Built, ...] = ("outage",)
            return Column(*key, unknown * len(days), str(outage))
        return Column(*key, tuple(_coverage([day in dates for dates in built]) for day in days))

    return Calendar(days, tuple(in_parallel(column, targets)))


def _coverage(built: list[bool]) -> Built:
    if all(built):
        return "all"
    return "some" if any(built) else "none"

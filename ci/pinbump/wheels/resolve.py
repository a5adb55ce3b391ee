"""From cells to exact wheels. There is no fallback to another index, version or accelerator."""

import contextlib
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from packaging.version import Version

from pinbump.matrix.axes import exact_version
from pinbump.model.cells import CHANNELS, LATEST, Cell, Pin
from pinbump.model.settings import Matrix
from pinbump.util.platforms import installable_platforms, lacking_here
from pinbump.wheels.family import Family, Lacking, Wheel, wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.nightlies import nightly_date
from pinbump.wheels.targets import WheelTarget, installs_here

STALE_DAYS = 3
_NEIGHBOURS_TRIED = 8


@dataclass(frozen=True)
class Resolved:
    wheels: tuple[Wheel, ...]  # torch comes first


@dataclass(frozen=True)
class Unavailable:
    reason: str
    outage: bool = False
    nearest: tuple[str, ...] = ()
    other_channels: tuple[str, ...] = ()

    def __str__(self) -> str:
        nearest = f" Nearest complete: {', '.join(self.nearest)}." if self.nearest else ""
        others = f" Channels that have it: {', '.join(self.other_channels)}." if self.other_channels else ""
        return f"{self.reason}.{nearest}{others}"


@dataclass(frozen=True)
class PassedOver:
    pin: str
    version: str
    lacks: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.pin} passed over {self.version}: {'; '.join(self.lacks)}"


@dataclass
class Plan:
    cells: dict[str, Resolved | Unavailable] = field(default_factory=dict)
    passed_over: list[PassedOver] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def resolve(
    matrix: Matrix, reader: IndexReader, today: date, selected: Collection[str] | None = None
) -> Plan:
    """Resolve the selected cells, or all of them."""
    groups: dict[tuple[str, Pin], list[Cell]] = {}
    for cell in sorted(matrix.cells, key=lambda cell: cell.role):
        # `latest` must suit every cell of its pin, selected or not, so that machines agree on it.
        if selected is None or cell.id in selected or not (cell.pin.wheel or exact_version(cell.pin.torch)):
            groups.setdefault((cell.role, cell.pin), []).append(cell)
    wanted = [cells for cells in groups.values() if selected is None or any(c.id in selected for c in cells)]
    resolver = _Resolver(matrix, reader, today)
    resolver.fetch_pages(list(itertools.chain.from_iterable(wanted)))
    for cells in wanted:
        resolver.resolve_pin(cells)
    return resolver.plan


def _refusal_of_this_machine(cell: Cell, answer: Resolved) -> Unavailable | None:
    if lacking_here(cell.accelerator, cell.os):
        return None  # it is meant for another machine, of which nothing is known
    for wheel in answer.wheels:
        if not installs_here(wheel.tags):
            needs = wheel.tags.rpartition("-")[2]
            # linux_x86_64 comes first, and says nothing of the C library.
            has = min(installable_platforms(), key=lambda tag: tag.startswith("linux_"))
            return Unavailable(
                f"this machine cannot install {wheel.name} {wheel.version}: the wheel needs {needs}, "
                f"and the machine offers {has}. Use a newer system or a container"
            )
    return None


@dataclass
class _Resolver:
    matrix: Matrix
    reader: IndexReader
    today: date
    plan: Plan = field(default_factory=Plan)

    def fetch_pages(self, cells: Sequence[Cell]) -> None:
        """Ask for all pages at once, so that slow ones are waited for together."""

        def fetch(page: tuple[str, str, str]) -> None:
            with contextlib.suppress(Outage):  # the reader raises it again for each cell
                self.reader.page(*page)

        pages = {(cell.pin.channel, cell.accelerator, "torch") for cell in cells if not cell.pin.wheel}
        for cell in cells:
            indexed = (companion for companion in cell.pin.companions if not companion.wheel)
            pages |= {(each.channel or cell.pin.channel, cell.accelerator, each.name) for each in indexed}
        in_parallel(fetch, sorted(pages))

    def resolve_pin(self, cells: list[Cell]) -> None:
        pin = cells[0].pin
        exact = exact_version(pin.torch)
        if exact or pin.wheel:
            answers = self._try(cells, exact)
            if exact and any(isinstance(a, Unavailable) and not a.outage for a in answers):
                answers = self._with_alternatives(cells, exact, answers)
        else:
            answers = self._newest_complete(cells)
        for cell, answer in zip(cells, answers, strict=True):
            if isinstance(answer, Resolved):
                self._warn_if_unlisted(answer)
                # Only now, so that an old machine does not settle for an older `latest`.
                answer = _refusal_of_this_machine(cell, answer) or answer
            self.plan.cells[cell.id] = answer

    def _warn_if_unlisted(self, answer: Resolved) -> None:
        for wheel in answer.wheels:
            warning = (
                f"{wheel.name} {Version(wheel.version).public} is too old for the index to list, and was "
                "found at its old address. Move the pin before the file is removed"
            )
            if not wheel.listed and warning not in self.plan.warnings:
                self.plan.warnings.append(warning)

    def _try(self, cells: Sequence[Cell], version: Version | None) -> list[Resolved | Unavailable]:
        return in_parallel(lambda cell: self._try_cell(cell, version), cells)

    def _try_cell(self, cell: Cell, version: Version | None) -> Resolved | Unavailable:
        baseline = self.plan.cells.get(cell.baseline)
        preferred = (
            {wheel.name: wheel.version for wheel in baseline.wheels} if isinstance(baseline, Resolved) else {}
        )
        try:
            return Resolved(
                Family(self.reader, self.matrix.project, cell.pin, WheelTarget.of(cell)).wheels(
                    version, preferred
                )
            )
        except Lacking as lacking:
            return Unavailable(str(lacking))
        except Outage as outage:
            return Unavailable(str(outage), outage=True)

    def _versions(self, cells: Sequence[Cell], wanted: str) -> list[Version]:
        channel = cells[0].pin.channel
        pages = (self.reader.builds(channel, "torch", WheelTarget.of(cell)) for cell in cells)
        return sorted(
            {version for builds in pages for version in wanted_versions(wanted, channel, builds)},
            reverse=True,
        )

    def _newest_complete(self, cells: list[Cell]) -> list[Resolved | Unavailable]:
        pin = cells[0].pin
        try:
            versions = self._versions(cells, pin.torch)
            listed = self._listed(cells)
        except Outage as outage:
            return [Unavailable(str(outage), outage=True)] * len(cells)
        if not versions:
            return self._try(cells, None)
        passed_over: list[PassedOver] = []
        for version in sorted({*versions, *listed}, reverse=True):
            answers = self._try(cells, version)
            lacks = [answer for answer in answers if isinstance(answer, Unavailable)]
            # An outage says nothing about this version, so it must not lead to an older one.
            if outages := [lack for lack in lacks if lack.outage]:
                return [outages[0]] * len(cells)
            if not lacks:
                self.plan.passed_over += passed_over
                self._warn_if_stale(pin, version)
                return answers
            passed_over.append(
                PassedOver(pin.label, str(version), tuple(dict.fromkeys(x.reason for x in lacks)))
            )
        newest = passed_over[0]
        reason = f"no version is complete for all of {pin.label}. The newest, {newest.version}, has "
        return [Unavailable(reason + "; ".join(newest.lacks))] * len(cells)

    def _listed(self, cells: Sequence[Cell]) -> set[Version]:
        """Versions on these pages for any platform: one that no cell can use is still passed over."""
        pin = cells[0].pin
        pages = (
            self.reader.page(pin.channel, accelerator, "torch")
            for accelerator in {c.accelerator for c in cells}
        )
        links = {link.public: link for page in pages for link in page.links}
        return set(wanted_versions(pin.torch, pin.channel, links))

    def _warn_if_stale(self, pin: Pin, version: Version) -> None:
        built = nightly_date(version)
        if built and (age := (self.today - built).days) > STALE_DAYS and not re.search("<|==|~=", pin.torch):
            self.plan.warnings.append(
                f"{pin.label} is {version}, which is {age} days old: no newer one is complete"
            )

    def _with_alternatives(
        self, cells: list[Cell], version: Version, answers: list[Resolved | Unavailable]
    ) -> list[Resolved | Unavailable]:
        nearest = self._nearest(cells, version)
        return [
            replace(answer, nearest=nearest, other_channels=self._other_channels(cell, version))
            if isinstance(answer, Unavailable) and not answer.outage
            else answer
            for cell, answer in zip(cells, answers, strict=True)
        ]

    def _nearest(self, cells: list[Cell], version: Version) -> tuple[str, ...]:
        try:
            versions = self._versions(cells, LATEST)
        except Outage:
            return ()
        older, newer = [v for v in versions if v < version], [v for v in reversed(versions) if v > version]
        nearest = []
        for side in (older, newer):
            tried = side[:_NEIGHBOURS_TRIED]
            complete = (
                v for v in tried if all(isinstance(answer, Resolved) for answer in self._try(cells, v))
            )
            nearest += [str(v) for v in itertools.islice(complete, 1)]
        return tuple(nearest)

    def _other_channels(self, cell: Cell, version: Version) -> tuple[str, ...]:
        def has_it(channel: str) -> bool:
            return isinstance(
                self._try_cell(replace(cell, pin=replace(cell.pin, channel=channel)), version), Resolved
            )

        others = [channel for channel in CHANNELS if channel != cell.pin.channel]
        return tuple(itertools.compress(others, in_parallel(has_it, others)))

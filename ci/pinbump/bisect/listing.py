"""Which torches an index has for one target, and the companions that go with each."""

from dataclasses import dataclass, replace

from packaging.version import Version

from pinbump.bisect.question import Basis, Choice, Question
from pinbump.model.cells import LATEST, Cell, Companion
from pinbump.util.errors import PinbumpError
from pinbump.wheels.family import Family, Lacking, wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.pages import Page
from pinbump.wheels.targets import WheelTarget, builds, pythons_with


@dataclass(frozen=True)
class Listing:
    basis: Basis
    reader: IndexReader

    def between(self, question: Question) -> list[Choice]:
        """Both ends, and what the channel has between them for this target, oldest first."""
        good, bad, channel = question.good, question.bad, question.channel
        own = builds(self._page(channel), channel, WheelTarget.of(self.basis.template))
        versions = sorted(wanted_versions(LATEST, channel, own))
        inner = [Choice(version, channel) for version in versions if good.version < version < bad.version]
        return [good, *inner, bad]

    def pythons(self, channel: str) -> dict[Version, list[str]]:
        """Each release for this accelerator and system, oldest first, and the Pythons that it has."""
        page, target = self._page(channel), WheelTarget.of(self.basis.template)
        own = builds(page, channel, target)
        current = {link.public: link for link in page.links if not link.yanked}
        found = {}
        for version in sorted(wanted_versions(LATEST, channel, current)):
            pythons = pythons_with(page, channel, target, version)
            if version in own and target.python not in pythons:
                pythons.append(target.python)  # the wheel is for any Python
            if pythons and not version.is_prerelease:
                found[version] = pythons
        return found

    def companions(self, cell: Cell) -> tuple[Companion, ...]:
        """The cell's companions. One keeps its pinned version unless that does not fit this torch."""
        return tuple(self._fitting(companion, cell) for companion in cell.pin.companions)

    def _fitting(self, companion: Companion, cell: Cell) -> Companion:
        if companion.version == LATEST:
            return companion
        alone = replace(cell.pin, companions=(companion,))
        family = Family(self.reader, self.basis.matrix.project, alone, WheelTarget.of(cell))
        try:
            family.wheels(Version(cell.pin.torch), {})
        except Lacking:
            return replace(companion, version=LATEST)
        except Outage:
            pass  # resolving the cell meets it again, and reports it
        return companion

    def _page(self, channel: str) -> Page:
        try:
            return self.reader.page(channel, self.basis.template.accelerator, "torch")
        except Outage as outage:
            raise PinbumpError(str(outage)) from None

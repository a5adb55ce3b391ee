"""The matrix of `pinbump check` in a repository that has none: two torches, and nothing of the project."""

import contextlib
import re
from dataclasses import replace
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.checks.sources import advisory_of
from pinbump.matrix.axes import exact_version, pin_label
from pinbump.model.cells import LATEST, Cell, Companion, Pin, cell_id
from pinbump.model.companions import KNOWN_COMPANIONS
from pinbump.model.settings import InstallStep, Matrix
from pinbump.pins import Survey, scan
from pinbump.pins.files import project_files
from pinbump.pins.mentions import Mention, leading_version
from pinbump.util.errors import InputError, PinbumpError
from pinbump.wheels.family import wanted_versions
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Resolved, resolve
from pinbump.wheels.targets import WheelTarget

_COMPILED = [each.name for each in KNOWN_COMPANIONS if each.is_compiled]
_IMPORTS_COMPANION = re.compile(rf"(?:import|from) +({'|'.join(_COMPILED)})\b".encode())
# Parts of torch do not import without these, though it does not require them.
_UNDECLARED = ("numpy", "pyyaml", "expecttest")
_NO_DEPENDENCIES = (
    "With no matrix.yaml, the project's dependencies are neither installed nor checked. "
    "`pinbump init` writes one"
)


class Improviser:
    """`matrix` holds the default settings. `notes` gathers what the report must say of the choices made."""

    def __init__(self, matrix: Matrix, reader: IndexReader, today: date) -> None:
        self._matrix, self._reader, self._today = matrix, reader, today
        self._survey = scan(matrix.project)
        self.notes = [_NO_DEPENDENCIES]

    def matrix_for(self, wanted: str) -> Matrix:
        mentions = _telling_mentions(self._survey)
        if not mentions:
            raise InputError(
                f"{self._matrix.project} has no matrix.yaml, and no pin of torch. "
                "Run this at the root of a project that requires torch, or start with `pinbump init`."
            )
        new = exact_version(wanted) or self._newest(wanted)
        old = self._pinned(mentions)
        if old and self._is_a_librarys_old_test(old, mentions):
            self.notes.append(f"torch {old}, which the project names, has no wheel for this Python")
            old, mentions = None, [mention for mention in mentions if not mention.live]
        old = old or self._stand_in(mentions, new)
        pins = [_pin(old), _pin(new)]
        for name in self._imported_companions():
            pins = self._with_companion(pins, name)
        install = tuple(InstallStep((name,)) for name in _UNDECLARED if self._releases(name))
        return replace(self._matrix_of(pins), install=install, suites=(), checkout="shared")

    def _releases(self, package: str, wanted: str = LATEST) -> list[Version]:
        """The newest first."""
        try:
            builds = self._reader.builds("pypi", package, WheelTarget.of(self._matrix.cells[0]))
        except Outage as outage:
            raise PinbumpError(str(outage)) from None
        return wanted_versions(wanted, "pypi", builds)

    def _newest(self, wanted: str) -> Version:
        releases = self._releases("torch", wanted)
        if not releases:
            python = self._matrix.cells[0].python
            raise PinbumpError(f"PyPI has no torch for this machine and Python {python} that is `{wanted}`.")
        return releases[0]

    def _pinned(self, mentions: list[Mention]) -> Version | None:
        """Today's pin. Where the pins disagree, it is the one that most of them name."""
        live = [mention for mention in mentions if mention.live]
        version = leading_version(live)
        if not version or version.endswith("*"):
            version = self._survey.locked("torch")
        elif len({Version(mention.version) for mention in live if mention.is_exact}) > 1:
            self.notes.append(
                f"The pins of torch disagree, and {version} was taken. `pinbump pins` shows them"
            )
        return Version(version) if version else None

    def _is_a_librarys_old_test(self, pinned: Version, mentions: list[Mention]) -> bool:
        """A library declares a range, and its CI may pin an end of it that is older than this Python."""
        releases = self._releases("torch")
        has_range = any(mention.kind == "range" for mention in mentions)
        return has_range and bool(releases) and pinned < releases[-1]

    def _stand_in(self, mentions: list[Mention], new: Version) -> Version:
        """A library pins nothing. It works on the newest torch that its CI names, or else that it allows."""
        older = [release for release in self._releases("torch") if release < new]
        tested = {Version(each.version) for each in mentions if each.is_exact}
        allowed = SpecifierSet()
        for mention in mentions:
            with contextlib.suppress(InvalidSpecifier):
                if mention.live and mention.version:
                    allowed &= f"=={mention.version}"
                elif mention.kind == "range":
                    allowed &= mention.value
        chosen = [*(release for release in older if release in tested), *allowed.filter(older)]
        if not chosen:
            raise InputError(
                f"the project pins no exact torch, and allows no release before {new}. "
                "Name a baseline in matrix.yaml, which `pinbump init` writes."
            )
        how = "names" if chosen[0] in tested else "allows"
        self.notes.append(
            f"No exact torch is pinned. The baseline is {chosen[0]}, "
            f"the newest before {new} that the project {how}"
        )
        return chosen[0]

    def _imported_companions(self) -> list[str]:
        project = self._matrix.project
        files = [file for file in project_files(project, ()) if file.endswith(".py")]
        imported: set[str] = set()
        for file in files:
            with contextlib.suppress(OSError):
                imported.update(map(bytes.decode, _IMPORTS_COMPANION.findall((project / file).read_bytes())))
        # The project may be one of them.
        return sorted(imported - {file.split("/")[-2] for file in files if file.endswith("/__init__.py")})

    def _with_companion(self, pins: list[Pin], name: str) -> list[Pin]:
        """One that has no release for the new torch must not keep torch itself from being checked."""
        pinned = leading_version(each for each in self._survey.live(name) if each.is_exact)
        # torchao does not say which torch it fits, so only the project's own pin can.
        if name == "torchao" and not pinned:
            self.notes.append(f"The uses of {name} were not checked: the project pins no version of it")
            return pins
        old, new = pins
        wider = [
            replace(old, companions=(*old.companions, Companion(name, pinned or LATEST))),
            replace(new, companions=(*new.companions, Companion(name))),
        ]
        answers = resolve(self._matrix_of(wider), self._reader, self._today).cells.values()
        lacking = [answer for answer in answers if not isinstance(answer, Resolved)]
        if not lacking:
            return wider
        self.notes.append(f"The uses of {name} were not checked: {lacking[0].reason}")
        return pins

    def _matrix_of(self, pins: list[Pin]) -> Matrix:
        (old, new), target = pins, self._matrix.cells[0].target
        baseline = Cell(cell_id(f"baseline-{old.label}", target), "baseline", old, *target)
        candidate = Cell(cell_id(new.label, target), "candidate", new, *target, baseline.id)
        return replace(
            self._matrix, cells=(baseline, candidate), cell_env={baseline.id: {}, candidate.id: {}}
        )


def _telling_mentions(survey: Survey) -> list[Mention]:
    mentions = []
    for mention in survey.mentions:
        is_binding = mention.role in ("live", "lock", "variant", "bound")
        if mention.package == "torch" and is_binding and not advisory_of(mention.file):
            mentions.append(mention)
    return mentions


def _pin(version: Version) -> Pin:
    """A release comes from PyPI: that is the one index whose mirror is known without a matrix."""
    channel = "nightly" if version.is_devrelease else "pypi"
    return Pin(pin_label(channel, str(version)), channel, str(version))

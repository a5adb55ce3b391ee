"""The question that `init`, and `run` and `check` with no matrix.yaml, ask: two torches and their Pythons."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.formats import poetry
from pinbump.formats.declared import workspace_root
from pinbump.init.files import ASIDE, StarterFiles
from pinbump.locks.uv import installed_python
from pinbump.matrix.axes import default_channel, exact_version
from pinbump.model.cells import LATEST
from pinbump.model.specs import fingerprint
from pinbump.pins import Survey, scan
from pinbump.pins.mentions import Mention, leading_version
from pinbump.pins.ranges import standard_range
from pinbump.util import storage
from pinbump.util.errors import InputError
from pinbump.util.platforms import running_python, running_system
from pinbump.util.pyproject import table_at
from pinbump.wheels.family import wanted_versions
from pinbump.wheels.index_reader import IndexReader, in_parallel
from pinbump.wheels.targets import WheelTarget, is_built_only_for_others

_PYTHONS = [f"3.{minor}" for minor in range(8, 20)]
_INSTALLED_BY_ALL = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements\.(txt|in)|environment\.ya?ml")
_TESTS_A_VERSION = re.compile(
    r"^\.github/|^\.gitlab-ci|tox\.ini|noxfile|\b(min|minimum|minimal|oldest|lowest)\b"
)
_NO_PIN = "The project pins no exact torch."


@dataclass(frozen=True)
class Side:
    torch: str  # a version, a range or `latest`
    python: str = ""
    channel: str = "pypi"


@dataclass(frozen=True)
class TwoTorches:
    old: Side
    new: Side
    is_repos: bool = False  # `baseline: repo` gives the old one
    notes: tuple[str, ...] = ()  # what the user must know of the choices


@dataclass
class VersionChooser:
    """Raises InputError, or Outage."""

    files: StarterFiles
    survey: Survey
    reader: IndexReader | None  # None: the index cannot be reached, and the files alone decide
    pinned_packages: Mapping[str, str] = field(default_factory=dict)  # whose wheels a Python must have
    installs_project: bool = True
    must_be_here: bool = True  # so an installed Python is preferred

    def choose(self, wanted: str = LATEST, baseline: str = "") -> TwoTorches:
        new = self._newest(wanted)
        if baseline:
            self._newest(baseline)
            chosen = TwoTorches(Side(baseline), Side(wanted))
        else:
            chosen = self._baseline(Side(wanted), new)
        old_python, new_python, notes = self._pythons(self._newest(chosen.old.torch), new)
        return replace(
            chosen,
            old=replace(chosen.old, python=old_python),
            new=replace(chosen.new, python=new_python),
            notes=(*chosen.notes, *notes),
        )

    def versions_of(self, chosen: TwoTorches) -> tuple[Version | None, Version | None]:
        return self._newest(chosen.old.torch), self._newest(chosen.new.torch)

    @property
    def names_torch(self) -> bool:
        return bool(self._mentions) or "torch" in self.files.declared_names

    @cached_property
    def _releases(self) -> dict[str, list[Version]]:
        """By Python, PyPI's torches for this machine."""
        if not self.reader:
            return {}
        pythons = dict.fromkeys([*_PYTHONS, running_python()])
        return {python: list(self.reader.builds("pypi", "torch", _target(python))) for python in pythons}

    def _all_of(self, wanted: str) -> list[Version]:
        """For any Python, the newest first."""
        found: set[Version] = set()
        for python in self._releases:
            assert self.reader
            found.update(
                wanted_versions(wanted, "pypi", self.reader.builds("pypi", "torch", _target(python)))
            )
        return sorted(found, reverse=True)

    def _newest(self, wanted: str) -> Version | None:
        if not self.reader or default_channel(wanted) == "nightly":
            return exact_version(wanted)
        if found := self._all_of(wanted):
            return found[0]
        if not (every := self._all_of(LATEST)):
            raise InputError(f"{self.reader.page('pypi', '', 'torch').url} has no torch for this machine.")
        raise InputError(
            f"PyPI has no torch {wanted} for {running_system()} and Python 3.8 or later. It has "
            f"{every[-1]} to {every[0]}. Name the two to compare: pinbump run VERSION --baseline VERSION"
        )

    @cached_property
    def _mentions(self) -> list[Mention]:
        mentions = list(self.survey.mentions)
        if (root := workspace_root(self.files.root)) != self.files.root:
            mentions += [each for each in scan(root).mentions if each.role == "lock" and "/" not in each.file]
        binding = [each for each in mentions if each.role in ("live", "lock", "variant", "bound")]
        return [each for each in binding if each.package == "torch" and not ASIDE.search(each.file)]

    def _baseline(self, new_side: Side, new: Version | None) -> TwoTorches:
        mentions = self._without_lower_bounds()
        live = [each for each in mentions if each.live and each.version]
        locked = [
            each for each in mentions if each.role == "lock" and each.is_exact and not each.is_set_apart
        ]
        pinned = leading_version(live)
        if not pinned or pinned.endswith("*"):
            fitting = [each for each in locked if each.version.startswith(pinned.removesuffix("*"))]
            nearest = max(fitting, key=lambda e: (-e.file.count("/"), Version(e.version)), default=None)
            pinned = nearest.version if nearest else pinned
        if not pinned:
            return self._stand_in(mentions, new_side, new)
        channel = self.survey.channel("torch", pinned)
        old = Side(f"=={pinned}" if pinned.endswith("*") else pinned, channel=channel)
        new_side = replace(new_side, channel=channel)
        if len({Version(each.version) for each in live if each.is_exact}) > 1:
            note = f"The pins of torch disagree, and {pinned} is the baseline. `pinbump pins` shows them."
            return TwoTorches(old, new_side, notes=(note,))
        with contextlib.suppress(InputError):
            if self.survey.current() == (pinned, channel):
                return TwoTorches(old, new_side, is_repos=True)
        return TwoTorches(old, new_side)

    def _without_lower_bounds(self) -> list[Mention]:
        """A job that tests a library's oldest torch says nothing of the one that it is used with today."""
        ranges = [each.value for each in self._mentions if each.kind == "range"]
        lowest = [Version(found) for found in re.findall(r">=\s*(\d+(?:\.\d+)*)", " ".join(ranges))]
        here = self._releases.get(running_python())
        kept = []
        for each in self._mentions:
            if ranges and each.is_exact and _TESTS_A_VERSION.search(each.file):
                version = Version(each.version)
                if version in lowest or (here and version < min(here)):
                    continue
            kept.append(each)
        return kept

    def _stand_in(self, mentions: list[Mention], new_side: Side, new: Version | None) -> TwoTorches:
        """A library pins nothing. It works on the newest torch that its CI names, or else that it allows."""
        releases = self._all_of(LATEST)
        named = [each for each in mentions if each.is_exact and not Version(each.version).is_prerelease]
        named = [each for each in named if not new or Version(each.version) < new]
        named = [each for each in named if not releases or Version(each.version) in releases]
        if named:
            newest = max(named, key=lambda each: Version(each.version))
            note = f"{_NO_PIN} The baseline is {newest.version}, from {newest.place}."
            return TwoTorches(Side(newest.version), new_side, notes=(note,))
        allowed = SpecifierSet()
        for each in mentions:
            with contextlib.suppress(InvalidSpecifier):
                if each.kind == "range" and _INSTALLED_BY_ALL.fullmatch(each.file.rpartition("/")[2]):
                    allowed &= standard_range(each.value)
        if not self.reader:
            note = f"{_NO_PIN} Write the version that you use today as `baseline`."
            return TwoTorches(Side(str(allowed) or LATEST), new_side, notes=(note,))
        if older := [each for each in allowed.filter(releases) if not new or each < new]:
            note = f"{_NO_PIN} The baseline is {older[0]}, the newest before {new} that the project allows."
            return TwoTorches(Side(str(older[0])), new_side, notes=(note,))
        return TwoTorches(Side(str(new)), new_side, notes=(f"{_NO_PIN} It allows no release before {new}.",))

    def _pythons(self, old: Version | None, new: Version | None) -> tuple[str, str, list[str]]:
        """One Python for both torches if the project can use one. Otherwise each has its own."""
        own, place = _own_python(self.files)
        required = _required_python(self.files)
        start = own or running_python()
        by_nearness = sorted(
            _PYTHONS, key=lambda python: (abs(_minor(python) - _minor(start)), -_minor(python))
        )
        pythons = list(dict.fromkeys([start, running_python(), *by_nearness]))

        def runs(version: Version | None) -> Callable[[str], bool]:
            is_known = version and self._releases and not version.is_devrelease
            return lambda python: not is_known or version in self._releases.get(python, ())

        def is_allowed(python: str) -> bool:
            return _takes(required, python)

        def is_here(python: str) -> bool:
            return not self.must_be_here or bool(installed_python(python))

        wishes = [is_allowed, is_here, self._has_wheels] if self.installs_project else [is_here, is_allowed]
        old_python = _first(pythons, [runs(old), *wishes, runs(new)])
        later = sorted(pythons, key=lambda python: (_minor(python) < _minor(old_python), _minor(python)))
        new_python = _first([old_python, *later], [runs(new), is_here, runs(old)])
        notes = []
        if not is_allowed(new_python):
            limits = " and ".join(required)
            notes.append(
                f"Python must move too: the project requires {limits}, and torch {new} gets {new_python}."
            )
        elif own and not runs(new)(own):
            notes.append(f"Python must move too: {place} names {own}, for which torch {new} has no wheel.")
        elif own and own != old_python and not is_here(own):
            notes.append(f"{place} names Python {own}, which is not installed. {old_python} is used.")
        return old_python, new_python, notes

    def _has_wheels(self, python: str) -> bool:
        """An old pin of numpy, say, does not build on a newer Python."""
        reader = self.reader
        if not reader:
            return True

        def lacks_wheel(name: str) -> bool:
            version = Version(self.pinned_packages[name])
            return is_built_only_for_others(reader.page("pypi", "", name), version, _target(python))

        # These pages take seconds to read, and a release does not lose its wheels.
        key = fingerprint(self.pinned_packages, _target(python), reader.access.pypi)
        cached = storage.Cached(storage.cache_folder() / "metadata" / f"{key}.json", key, bool)
        return cached.read() or cached.write(not any(in_parallel(lacks_wheel, self.pinned_packages)))


def projects_python(files: StarterFiles) -> str:
    """The project's own Python, or else the nearest to the running one that it takes."""
    required = _required_python(files)
    by_nearness = sorted(_PYTHONS, key=lambda python: abs(_minor(python) - _minor(running_python())))
    pythons = list(filter(None, [_own_python(files)[0], running_python(), *by_nearness]))
    return _first(pythons, [lambda python: _takes(required, python)])


def _first(pythons: list[str], wishes: list[Callable[[str], bool]]) -> str:
    """The first that meets the most wishes. An earlier wish outweighs all later ones."""
    met: list[Callable[[str], bool]] = []
    best = pythons[0]
    for wish in wishes:
        found = next((python for python in pythons if all(test(python) for test in (*met, wish))), "")
        if found:
            best, met = found, [*met, wish]
    return best


def _target(python: str) -> WheelTarget:
    return WheelTarget("cpu", python, running_system())


def _minor(python: str) -> int:
    return int(python.rstrip("t").split(".")[1])


def _own_python(files: StarterFiles) -> tuple[str, str]:
    named = {
        ".python-version": re.search(r"(?m)^(?:cpython[-@]|python)?(3\.\d+)", files.text(".python-version")),
        files.conda.file: re.match(r"==(3\.\d+)", files.conda.python),
    }
    usable = ((found[1], place) for place, found in named.items() if found and found[1] in _PYTHONS)
    return next(usable, ("", ""))


def _required_python(files: StarterFiles) -> list[str]:
    ranges = [
        table_at(files.pyproject, "project").get("requires-python"),
        table_at(poetry.settings_of(files.pyproject), "dependencies").get("python"),
        *files.setup.in_settings("python_requires"),
        *(files.setup.whole("python_requires") or ()),
    ]
    return [str(each) for each in ranges if each]


def _takes(ranges: list[str], python: str) -> bool:
    series = python.rstrip("t")
    return any(all(_allows(each, f"{series}.{patch}") for each in ranges) for patch in range(30))


def _allows(text: str, version: str) -> bool:
    try:
        return version in SpecifierSet(text)
    except InvalidSpecifier:
        try:
            return poetry.allows(text, version)
        except ValueError:
            return True  # the installer explains it

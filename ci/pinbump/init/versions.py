"""The baseline, the candidate and the Python of a first matrix."""

import re
import sys
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.formats import poetry
from pinbump.init.files import StarterFiles
from pinbump.locks.uv import run_uv
from pinbump.pins import Survey
from pinbump.pins.mentions import Mention, leading_version
from pinbump.util.errors import InputError
from pinbump.util.platforms import running_python
from pinbump.util.pyproject import table_at

ASIDE = re.compile(r"(^|/|requirements[-_])(docs?|examples?|tutorials?|demos?|benchmarks?)(/|\.txt$)")
_INSTALLED_BY_ALL = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements\.(txt|in)|environment\.ya?ml")
_TESTS_A_VERSION = re.compile(
    r"^\.github/|^\.gitlab-ci|tox\.ini|noxfile|\b(min|minimum|minimal|oldest|lowest)\b"
)
_NO_PIN = "The project pins no exact torch."


@dataclass(frozen=True)
class FirstPins:
    baseline: str  # as YAML, with a comment
    channel: str  # the candidate's
    advice: str = ""


def choose_pins(survey: Survey, *, is_locked: bool) -> FirstPins:
    mentions = [each for each in survey.mentions if each.package == "torch" and not ASIDE.search(each.file)]
    ranges = [
        each.value for each in mentions if each.kind == "range" and _INSTALLED_BY_ALL.fullmatch(each.file)
    ]
    # A job that tests a library's lower bound says nothing of the torch that it is used with today.
    lowest = [Version(found) for found in re.findall(r">=\s*(\d+(?:\.\d+)*)", " ".join(ranges))]
    exact = []
    for each in mentions:
        if not each.is_exact or each.role not in ("live", "lock", "variant"):
            continue
        if Version(each.version) not in lowest or not _TESTS_A_VERSION.search(each.file):
            exact.append(each)
    why = _NO_PIN
    try:
        pinned = survey.current()
    except InputError:
        pinned, why = None, "The project's torch pins disagree; `pinbump pins` shows where."
    own = [each.version for each in exact if each.live or (is_locked and each.role == "lock")]
    if pinned and Version(pinned[0]) in map(Version, own):
        return FirstPins(f"repo # read from the project's own pin, today {pinned[0]}", pinned[1])
    return _without_a_pin(mentions, exact, ranges, why)


def _without_a_pin(mentions: list[Mention], exact: list[Mention], ranges: list[str], why: str) -> FirstPins:
    if releases := [each for each in exact if not Version(each.version).is_prerelease]:
        newest = max(releases, key=lambda each: Version(each.version))
        line = f'{{channel: pypi, torch: "{newest.version}"}} # the newest that the project names'
        return FirstPins(
            line, "pypi", f"{why} The baseline is {newest.version}, from {newest.place}. Check it."
        )
    if series := leading_version(each for each in mentions if each.live and not each.is_exact):
        return FirstPins(f'{{channel: pypi, torch: "{series}"}} # the project\'s own pin', "pypi")
    if limit := re.search(r"<=?\s*\d+\.[1-9][\d.]*", " ".join(ranges)):
        line = f'{{channel: pypi, torch: "{limit[0]}"}} # the newest that the project allows'
        return FirstPins(line, "pypi", f"{why} The matrix asks whether its limit `{limit[0]}` can be lifted.")
    advice = (
        f"{why} The matrix asks whether the next torch will break it. "
        "To test the versions that it declares, run `pinbump supported`."
    )
    return FirstPins(
        "{channel: release, torch: latest} # or the version that you test on today", "nightly", advice
    )


def choose_python(files: StarterFiles, *, must_be_here: bool) -> tuple[str, str]:
    """The project's own Python, or else the nearest to the running one that it takes; and advice."""
    taken = _required_python(files)
    own, place = _own_python(files)
    advice = ""
    if own and _takes(taken, own):
        is_here = own == running_python() or run_uv("python", "find", "--system", "--no-project", own).ok
        if is_here or not must_be_here or not _takes(taken, running_python()):
            return own, ""
        advice = f"{place} names Python {own}, which is not installed. The matrix has {running_python()}."
    if _takes(taken, running_python()):
        return running_python(), advice
    minors = sorted(range(8, 30), key=lambda minor: abs(minor - sys.version_info.minor))
    return next((f"3.{minor}" for minor in minors if _takes(taken, f"3.{minor}")), running_python()), advice


def _own_python(files: StarterFiles) -> tuple[str, str]:
    if found := re.search(r"(?m)^(?:cpython[-@]|python)?(3\.\d+)", files.text(".python-version")):
        return found[1], ".python-version"
    name, dependencies = files.conda
    for line in map(str, dependencies):
        if found := re.match(r"python\s*==?\s*(3\.\d+)", line):
            return found[1], name
    return "", ""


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

"""The range of torch that a project tells its users' installers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinbump.bisect.question import Choice
from pinbump.formats.declared import as_requirement
from pinbump.formats.setuptools import Setup
from pinbump.matrix.install_steps import flatten
from pinbump.model.cells import Cell
from pinbump.pins.ranges import standard_range
from pinbump.util.errors import InputError, PinbumpError
from pinbump.util.pyproject import PYPROJECT, read_pyproject, table_at
from pinbump.util.text import one_line
from pinbump.wheels.targets import WheelTarget

_Lines = tuple[str, list[str]]  # a file, and some requirements in it


@dataclass(frozen=True)
class Declared:
    torch: str  # such as ">=2.6,<3"; empty if any version will do
    file: str
    python: str = ""

    def takes(self, version: Version) -> bool:
        return SpecifierSet(self.torch).contains(version)

    def takes_python(self, python: str) -> bool:
        taken, series = SpecifierSet(self.python), python.rstrip("t")
        return taken.contains(series) or taken.contains(f"{series}.99")


def read_declared(project: Path, target: WheelTarget) -> Declared:
    """From the first place that requires torch on this target."""
    pyproject = read_pyproject(project)
    for file, lines in _places(project, pyproject):
        ranges = _ranges_of_torch(file, lines, target)
        if ranges:
            # A local tag names a build, and the matrix chooses that.
            clauses = {str(clause).partition("+")[0] for each in ranges for clause in each}
            return Declared(joined(clauses), file, _python_range(project, pyproject))
    raise InputError(
        f"{project} declares no torch for {target}. pinbump reads {PYPROJECT}, setup.cfg, setup.py and "
        'requirements.txt. Add a dependency such as "torch>=2.6".'
    )


def joined(clauses: set[str]) -> str:
    """In the order in which people write them: the lower bound, what is left out, the upper bound."""
    return ",".join(sorted(clauses, key=lambda clause: (">~=!<".index(clause[0]), clause)))


def _ranges_of_torch(file: str, lines: list[str], target: WheelTarget) -> list[SpecifierSet]:
    ranges = []
    for line in lines:
        requirement = as_requirement(line)
        if requirement and canonicalize_name(requirement.name) == "torch" and target.needs(requirement):
            ranges.append(requirement.specifier)
        elif not requirement and line.replace(" ", "").lower().startswith(
            ("torch>", "torch<", "torch=", "torch~")
        ):
            raise InputError(f"{file}: `{one_line(line)}` is not a requirement that pip would take.")
    return ranges


def _places(project: Path, pyproject: dict[str, Any]) -> Iterator[_Lines]:
    """Where a package says what it needs, the most binding first."""
    yield PYPROJECT, _texts(table_at(pyproject, "project").get("dependencies"))
    for name in _texts(table_at(pyproject, "tool", "setuptools", "dynamic", "dependencies").get("file")):
        yield name, list(flatten((f"-r {name}",), project))
    yield PYPROJECT, _from_poetry(table_at(pyproject, "tool", "poetry", "dependencies").get("torch"))
    setup = Setup(project)
    if setup.problems:
        raise InputError(f"{setup.problems[0]}. Fix that file first.")
    yield "setup.cfg", list(flatten(tuple(setup.in_settings("install_requires")), project))
    yield "setup.py", setup.in_script("install_requires")
    yield "requirements.txt", list(flatten(("-r requirements.txt",), project))
    for name, extra in table_at(pyproject, "project", "optional-dependencies").items():
        yield f"{PYPROJECT}, extra `{name}`", _texts(extra)


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(each) for each in value]
    return [value] if isinstance(value, str) else []


def _from_poetry(value: object) -> list[str]:
    lines = []
    for entry in value if isinstance(value, list) else [value]:
        table = entry if isinstance(entry, dict) else {"version": entry}
        if not table.get("version"):
            continue
        markers = [table["markers"]] if "markers" in table else []
        if "platform" in table:
            markers.append(f"sys_platform == '{table['platform']}'")
        condition = " and ".join(f"({marker})" for marker in markers)
        lines.append(f"torch{_poetry_range(str(table['version']))}; {condition}".removesuffix("; "))
    return lines


def _poetry_range(text: str) -> str:
    if text == "*":
        return ""
    return f"=={text}" if text[:1].isdigit() else standard_range(text)


def _python_range(project: Path, pyproject: dict[str, Any]) -> str:
    named = [
        *_texts(table_at(pyproject, "project").get("requires-python")),
        *map(_poetry_range, _texts(table_at(pyproject, "tool", "poetry", "dependencies").get("python"))),
    ]
    setup = Setup(project)
    named = named or [*setup.in_settings("python_requires"), *setup.in_script("python_requires")]
    try:
        return str(SpecifierSet(next(filter(None, named), "")))
    except InvalidSpecifier:
        return ""  # the installer explains it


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

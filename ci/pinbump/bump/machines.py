"""The machines that a project declares: its Pythons, runners, lock platforms, images and conda channels."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from packaging.markers import InvalidMarker, Marker
from packaging.version import Version

from pinbump.pins import Edits, Mention, Survey
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.pythons import PythonMention, declaring_files, has_own_torch, job_of, python_mentions
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.syntaxes import with_constants
from pinbump.pins.text_file import TextFile
from pinbump.util.platforms import DEFAULT_SYSTEM, OTHER_SYSTEMS, SYSTEMS
from pinbump.wheels.pages import Link, link_to
from pinbump.wheels.targets import WheelTarget

_RUNNER = re.compile(r"(?<![\w/:.-])(?P<os>ubuntu|macos|windows)-(?P<release>latest|\d[\d.]*)[\w-]*", re.I)
_OWN_RUNNER = re.compile(r"runs-on: *\[?[ \"']*(?!ubuntu|macos|windows)([A-Za-z][\w.-]*)", re.I)
_IMAGE = re.compile(r"(?m)(?:^FROM +(?:--platform=(\S+) +)?|^[ -]*(?:image|container): *[\"']?)([^\s\"'#]+)")
_GLIBC = {
    r"centos:?7|manylinux2014": (2, 17),
    r"amazonlinux:2\b": (2, 26),
    r"ubuntu[:-]?18\.04": (2, 27),
    r"buster|(?:rockylinux|ubi):?8": (2, 28),
    r"ubuntu[:-]?20\.04|bullseye": (2, 31),
    r"ubuntu[:-]?22\.04": (2, 35),
}
_LINTS = re.compile(r"\b(?:ruff|flake8|black|isort|pre-commit|codespell|twine|pypi-publish)\b")
_INSTALLS = re.compile(
    r"torch|pytest|unittest|\b(?:tox|nox|make|sync|poetry|pdm|pixi|conda|uv run)\b|\.sh\b|uses: \./"
    r"|install\b.*\s(?:-[re]\s|[\"']?\.)"
)
_CONDA_PIN = re.compile(r"(?:([\w-]+)::|(?<![\w./-]))(?:pytorch(?:-[cg]pu)?|libtorch)(?: *[=<>~\[]| +\d)")
_WHEEL = re.compile(r"(?<![\w-])torch-\d[\w.+%-]*\.whl")


@dataclass(frozen=True)
class DeclaredMachine:
    place: str
    python: str
    system: str = DEFAULT_SYSTEM
    build: str = ""  # the local tag that a lock has for it
    release: tuple[int, ...] = ()  # of its glibc or macOS, if that is known
    is_held: bool = True  # a pin that moves applies here, so no older torch can serve it

    @property
    def target(self) -> WheelTarget:
        return WheelTarget(self.build or "cpu", self.python, self.system)


@dataclass
class Declarations:
    machines: list[DeclaredMachine] = field(default_factory=list)
    cuda_images: dict[str, str] = field(default_factory=dict)  # by place, the version of CUDA
    conda_pins: dict[str, list[str]] = field(default_factory=dict)  # by place, its channels
    unknown: list[str] = field(default_factory=list)  # machines that the files do not describe


def declared_machines(
    survey: Survey, edits: Edits, locks: Collection[str], tested: Collection[str], python: str = ""
) -> Declarations:
    """As they will be after the edits. `tested` are the matrix's Pythons, and `python` is --python's."""
    declared = Declarations()
    files = [(each, python_mentions(each)) for each in declaring_files(survey) if not is_matrix(each)]
    ranges = [each for _, mentions in files for each in mentions if each.is_range]
    own = [each for mention in ranges for each in _after(mention, python)] or list(tested)
    for source, mentions in files:
        starts = [each.line for each in mentions]
        starts += [
            source.line_at(f.start()) for p in (_RUNNER, _OWN_RUNNER, _IMAGE) for f in p.finditer(source.view)
        ]
        for lines in dict.fromkeys(job_of(source, line) for line in starts):
            text = "\n".join(map(Surroundings(source).code, lines))
            only_lints = _LINTS.search(text) and not _INSTALLS.search(text) and not _is_settings(source)
            if not only_lints and not has_own_torch(survey, source, lines.start, edits.changes):
                named = [each for each in mentions if each.line in lines and _names_a_machine(each)]
                pythons = {p: f"{source.file}:{m.line}" for m in named for p in _after(m, python)}
                _add_job(declared, source, lines, pythons, own)
    for file in locks:
        for link in locked_wheels(survey.sources[file].text):
            declared.machines += [
                DeclaredMachine(file, each, system, link.version.local or "")
                for system, kind in (SYSTEMS | OTHER_SYSTEMS).items()
                if any(
                    re.fullmatch(kind.wheel_platform, tag) for tag in link.tags.rpartition("-")[2].split(".")
                )
                for each in own
            ]
    edited = {(each.file, each.start) for each in edits.changes}
    pins = [each for each in survey.live("torch") if (each.file, each.start) in edited and each.version]
    pins = [each for each in pins if not each.is_baseline]
    declared.machines = [
        replace(machine, is_held=any(applies(pin, survey, machine) for pin in pins))
        for machine in dict.fromkeys(declared.machines)
    ]
    declared.conda_pins = dict(_conda_pins(survey))
    return declared


def locked_wheels(lock: str) -> list[Link]:
    """Every format of lock names its files."""
    return list(filter(None, (link_to(name, "", {}) for name in dict.fromkeys(_WHEEL.findall(lock)))))


def _after(mention: PythonMention, python: str) -> list[str]:
    if not python or mention.has_digest:
        return mention.pythons
    return [max(each, python, key=Version) for each in mention.pythons]


def _is_settings(source: TextFile) -> bool:
    return source.file.endswith((".toml", ".cfg", ".py"))


def _names_a_machine(mention: PythonMention) -> bool:
    """mypy's `python_version` does not."""
    is_own = re.match(r"python *=", mention.source.lines[mention.line - 1])
    return mention.is_range or bool(is_own) or not _is_settings(mention.source)


def _add_job(
    declared: Declarations, source: TextFile, lines: range, pythons: dict[str, str], own: list[str]
) -> None:
    """A job runs each of its Pythons on each of its runners and images."""
    systems = []
    for line in lines if not _is_settings(source) else ():
        place, code = f"{source.file}:{line}", Surroundings(source).code(line)
        systems += [_runner(place, found) for found in _RUNNER.finditer(code)]
        declared.unknown += [f"the runner {name} ({place})" for name in _OWN_RUNNER.findall(code)]
        for platform, typed in _IMAGE.findall(code):
            image = with_constants(typed, source)
            if not re.search("[:/$]", image):  # a stage of the same file
                continue
            system = "linux-aarch64" if re.search("arm64|aarch64", platform + image) else DEFAULT_SYSTEM
            systems.append(DeclaredMachine(place, "", system, release=_glibc(image)))
            if cuda := re.search(r"cuda[:-]?(\d+\.\d+)|cu(\d\d)(\d)\b", image.replace("_", " ")):
                declared.cuda_images[place] = cuda[1] or f"{cuda[2]}.{cuda[3]}"
            if not pythons:
                declared.unknown.append(f"the Python of the image {image} ({place})")
    for python, place in (pythons or dict.fromkeys(own if systems else (), "")).items():
        declared.machines += [DeclaredMachine(place, python)] if place and not systems else []
        for each in systems:
            is_plain = place and each.system == DEFAULT_SYSTEM
            declared.machines.append(replace(each, python=python, place=place if is_plain else each.place))


def _runner(place: str, found: re.Match[str]) -> DeclaredMachine:
    label, name = found[0].lower(), found["os"].lower()
    if name == "ubuntu":
        return DeclaredMachine(
            place, "", "linux-aarch64" if "-arm" in label else DEFAULT_SYSTEM, release=_glibc(label)
        )
    if name == "windows":
        return DeclaredMachine(place, "", "windows-arm64" if "-arm" in label else "windows-x86_64")
    release = () if found["release"] == "latest" else (int(found["release"].partition(".")[0]), 99)
    is_intel = label.endswith(("-large", "-intel")) or (release and release < (14,) and "xlarge" not in label)
    return DeclaredMachine(place, "", "macos-x86_64" if is_intel else "macos-arm64", release=release)


def _glibc(name: str) -> tuple[int, ...]:
    return next((release for pattern, release in _GLIBC.items() if re.search(pattern, name)), ())


def applies(pin: Mention, survey: Survey, machine: DeclaredMachine) -> bool:
    """A pin in a workflow or a Dockerfile is for that file's machines. A marker may narrow any pin."""
    if re.search(r"(?i)^\.github/workflows/|dockerfile", pin.file) and not machine.place.startswith(pin.file):
        return False
    source = survey.sources[pin.file]
    rest = source.view[pin.end : source.line_start(pin.line) + len(Surroundings(source).code(pin.line))]
    found = re.search(
        r"""(?:;|markers *= *["'])((?:[\s(]*\w+\s*[=!<>a-z ]+\s*(["'])[^"']*\2[\s)]*(?:and|or)?)+)""", rest
    )
    try:
        return not found or "extra" in found[1] or Marker(found[1]).evaluate(machine.target.environment)
    except InvalidMarker:
        return True


def _conda_pins(survey: Survey) -> Iterator[tuple[str, list[str]]]:
    for pin in survey.live("torch"):
        source = survey.sources[pin.file]
        found = _CONDA_PIN.search(source.lines[pin.line - 1])
        if (
            pin.version
            and found
            and re.search(r"conda|mamba|::|dependencies|channels|(?m:^requirements:)", source.view)
        ):
            listed = re.search(r"channels *[:=] *(\[[^\]]*\]|(?:.*\n(?= *[-#]))+.*)", source.view)
            channels = re.findall(r"\w[\w:/.-]*", re.sub("#.*", "", listed[1])) if listed else []
            command = " ".join(source.lines[line - 1] for line in source.command_lines(pin.line))
            channels += re.findall(r"\s(?:-c|--channel)[ =](\S+)", command)
            yield pin.place, [found[1]] if found[1] else channels

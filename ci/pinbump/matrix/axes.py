"""The values that make up a cell: pins, companions, accelerators, Pythons and systems."""

import re
from dataclasses import replace
from pathlib import PurePath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pinbump.formats.declared import as_requirement
from pinbump.matrix.forms import WORD, Fields, Form, Table, choice, list_schema
from pinbump.matrix.install_steps import parse_step
from pinbump.model.cells import CHANNEL_ALIASES, CHANNELS, LATEST, Companion, Pin
from pinbump.util import platforms
from pinbump.util.text import one_line
from pinbump.util.yaml_nodes import Node

FROM_REPOSITORY = "repo"
NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,79}")
SYSTEM_ALIASES = {
    **dict.fromkeys(("linux", "ubuntu", "linux-x86-64", "linux-amd64", "linux-x64"), "linux-x86_64"),
    **dict.fromkeys(("linux-arm64", "linux_aarch64"), "linux-aarch64"),
    **dict.fromkeys(("macos", "mac", "osx", "darwin", "macos-aarch64"), "macos-arm64"),
    **dict.fromkeys(("windows", "win", "windows-amd64", "windows-x86-64", "windows-x64"), "windows-x86_64"),
}
_OPERATOR_WORDS = {
    ">=": "ge",
    "<=": "le",
    "!=": "ne",
    "~=": "about",
    "==": "",
    ">": "gt",
    "<": "lt",
    "*": "x",
}


def _read_accelerator(node: Node) -> str:
    word = node.text().lower()
    word = re.sub(r"^cu(?:da)?[ _-]?(\d+)\.?(\d)$", r"cu\1\2", word)
    word = re.sub(r"^rocm[ _-]", "rocm", word)
    if not platforms.ACCELERATOR.fullmatch(word):
        raise node.error(
            f"`{one_line(node.text())}` is not an accelerator. Write cpu, xpu, "
            "a CUDA version such as cu130, or a ROCm version such as rocm7.2."
        )
    return word


def _read_python(node: Node) -> str:
    found = re.fullmatch(r"(?:python|py|cp|v)?3\.?([1-9]\d?t?)", node.text().lower())
    if not found or found[1] == "1":
        raise node.error(f"`{one_line(node.text())}` is not a Python version. Write major and minor: 3.11.")
    return f"3.{found[1]}"


def normal_version(typed: str) -> str:
    """`latest`, an exact version or a range, in one spelling. Raises ValueError that says what to write."""
    text = typed.lower().replace(" ", "")
    if text == LATEST:
        return text
    try:
        version = Version(text.removeprefix("=="))
    except InvalidVersion:
        pass
    else:
        if version.local:
            raise ValueError(f"write `{version.public}`, and name `{version.local}` under `accelerators`.")
        return str(version)
    try:
        if specifiers := SpecifierSet(f"=={text}" if text[:1].isdigit() else text):
            return ",".join(sorted(map(str, specifiers), reverse=True))
    except InvalidSpecifier:
        pass
    raise ValueError(
        f'`{one_line(typed)}` is not a version. Write 2.12.0, 2.13.0.dev20260520, latest or ">=2.12,<2.14".'
    )


def _read_version(node: Node) -> str:
    try:
        return normal_version(node.text())
    except ValueError as error:
        raise node.error(str(error)) from None


def _read_version_or_repo(node: Node) -> str:
    if node.text().lower() == FROM_REPOSITORY:
        return FROM_REPOSITORY
    return _read_version(node)


def _read_label(node: Node) -> str:
    name = node.text().lower()
    if not NAME.fullmatch(name) or name.startswith("baseline"):
        raise node.error("`name` uses a-z, 0-9, `.`, `_` and `-`, and does not start with baseline.")
    return name


CHANNEL = choice(CHANNELS, CHANNEL_ALIASES)
SYSTEM = choice(platforms.SYSTEMS, SYSTEM_ALIASES)
PYTHON = Form(_read_python, {"type": ["string", "number"], "examples": ["3.12", "3.13t"]})
VERSION = Form(
    _read_version, {"type": ["string", "number"], "examples": ["latest", "2.12.0", ">=2.12,<2.14"]}
)
VERSION_OR_REPO = Form(_read_version_or_repo, VERSION.schema)
LABEL = Form(_read_label, WORD.schema)
ACCELERATOR = Form(
    _read_accelerator,
    {
        "type": "string",
        "pattern": r"^(cpu|xpu|cu(da)?[ _-]?\d{2,}\.?\d|rocm[ _-]?\d+(\.\d+)+)$",
        "examples": ["cpu", "cu130", "rocm7.2", "xpu"],
    },
)


def exact_version(wanted: str) -> Version | None:
    return Version(wanted) if wanted[:1].isdigit() else None


def default_channel(version: str) -> str:
    return "nightly" if ".dev" in version else "release"


def pin_label(channel: str, version: str) -> str:
    words = re.sub("|".join(map(re.escape, _OPERATOR_WORDS)), lambda sign: _OPERATOR_WORDS[sign[0]], version)
    return f"{channel}-{_slug(words.replace(',', '_'))}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower()).strip("-.")[:60]


def one_pin(table: Table) -> Form:
    def read(node: Node) -> Fields:
        if node.is_list:
            raise node.error(
                f"{node.name} is one pin, such as {{channel: release, torch: 2.11.0}}, not a list."
            )
        return table.read(node)

    return Form(read, table.schema)


def build_pin(fields: Fields, companions: tuple[Companion, ...]) -> Pin:
    """`companions` are the top-level ones, which the pin's own replace."""
    if "wheel" in fields and "torch" in fields:
        raise fields.node.error("give `torch` or `wheel`, not both: the wheel has its own version.")
    if "wheel" in fields:
        pin = Pin(_wheel_label(fields["wheel"]), "pypi", LATEST, companions=companions)
    elif "torch" in fields:
        channel = fields.get("channel", default_channel(fields["torch"]))
        pin = Pin(pin_label(channel, fields["torch"]), channel, fields["torch"], companions=companions)
    else:
        raise fields.node.error(
            f"{fields.node.name} needs `torch` (a version, a range or latest) or `wheel`."
        )
    pin = replace(pin, label=fields.get("name", pin.label), **fields.without("name", "env"))
    try:
        return replace(pin, companions=tuple(as_installed_by(pin, each) for each in pin.companions))
    except ValueError as error:
        raise fields.nodes["install"].error(str(error)) from None


def as_installed_by(pin: Pin, companion: Companion) -> Companion:
    """A companion that the pin's own `install` names gets the version that is asked for there."""
    for step in pin.install:
        for requirement in filter(None, map(as_requirement, parse_step(step).requirements)):
            if canonicalize_name(requirement.name) == companion.name and requirement.specifier:
                public = re.sub(r"\+[\w.]+", "", str(requirement.specifier))
                companion = replace(companion, version=normal_version(public))
    return companion


def _wheel_label(wheel: str) -> str:
    found = re.match(r"torch-([^-]+)-", PurePath(wheel).name)
    if found and _slug(found[1]):
        return f"wheel-{_slug(found[1])}"
    return "wheel"


def companion_list(table: Table) -> Form:
    def read(node: Node) -> tuple[Companion, ...]:
        companions: dict[str, Companion] = {}
        for item in node.items():
            companion = _build_companion(table.read(item))
            if companion.name == "torch":
                raise item.error("torch is not its own companion. Remove it from `companions`.")
            if companion.name in companions:
                raise item.error(f"{companion.name} is listed twice. Keep one.")
            companions[companion.name] = companion
        return tuple(companions.values())

    return Form(read, list_schema(table.schema))


def _build_companion(fields: Fields) -> Companion:
    try:
        requirement = Requirement(fields["name"])
        if requirement.url or requirement.marker or requirement.extras:
            raise InvalidRequirement
        version = normal_version(str(requirement.specifier) or LATEST)
    except ValueError:
        raise fields.node.error(
            "a companion is a package name, such as torchvision or torchvision==0.26.0."
        ) from None
    return replace(Companion(canonicalize_name(requirement.name), version), **fields.without("name"))

"""The values that make up a cell: pins, companions, accelerators, Pythons and systems."""

import re
from pathlib import PurePath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pinbump.model.cells import CHANNEL_ALIASES, CHANNELS, LATEST, Companion, Pin
from pinbump.util.platforms import ACCELERATOR, SYSTEMS
from pinbump.util.text import one_line
from pinbump.util.yaml_nodes import Node

PIN_KEYS = ("channel", "torch", "wheel", "name", "companions", "env")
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


def read_channel(node: Node) -> str:
    return node.choice(CHANNELS, CHANNEL_ALIASES)


def read_accelerator(node: Node) -> str:
    word = node.text().lower()
    word = re.sub(r"^cu(?:da)?[ _-]?(\d+)\.?(\d)$", r"cu\1\2", word)
    word = re.sub(r"^rocm[ _-]", "rocm", word)
    if not ACCELERATOR.fullmatch(word):
        raise node.error(
            f"`{one_line(node.text())}` is not an accelerator. Write cpu, xpu, "
            "a CUDA version such as cu130, or a ROCm version such as rocm7.2."
        )
    return word


def read_python(node: Node) -> str:
    found = re.fullmatch(r"(?:python|py|cp|v)?3\.?([1-9]\d?t?)", node.text().lower())
    if not found or found[1] == "1":
        raise node.error(f"`{one_line(node.text())}` is not a Python version. Write major and minor: 3.11.")
    return f"3.{found[1]}"


def read_system(node: Node) -> str:
    return node.choice(SYSTEMS, SYSTEM_ALIASES)


def normal_version(typed: str) -> str:
    """`latest`, an exact version or a range, in one spelling. Raises ValueError with the mend."""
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


def read_version(node: Node) -> str:
    try:
        return normal_version(node.text())
    except ValueError as error:
        raise node.error(str(error)) from None


def exact_version(wanted: str) -> Version | None:
    return Version(wanted) if wanted[:1].isdigit() else None


def default_channel(version: str) -> str:
    return "nightly" if ".dev" in version else "release"


def pin_label(channel: str, version: str) -> str:
    words = re.sub("|".join(map(re.escape, _OPERATOR_WORDS)), lambda sign: _OPERATOR_WORDS[sign[0]], version)
    return f"{channel}-{_slug(words.replace(',', '_'))}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower()).strip("-.")[:60]


def read_pin(node: Node, fields: dict[str, Node], companions: tuple[Companion, ...]) -> Pin:
    if "companions" in fields:
        companions = read_companions(fields["companions"])
    channel = read_channel(fields["channel"]) if "channel" in fields else ""
    if "wheel" in fields:
        if "torch" in fields:
            raise node.error("give `torch` or `wheel`, not both: the wheel has its own version.")
        wheel = fields["wheel"].text()
        version = re.match(r"torch-([^-]+)-", PurePath(wheel).name)
        label = "-".join(filter(None, ("wheel", _slug(version[1]) if version else "")))
        return Pin(read_label(fields, label), channel or "pypi", LATEST, wheel, companions)
    if "torch" not in fields:
        raise node.error(f"{node.name} needs `torch` (a version, a range or latest) or `wheel`.")
    torch = read_version(fields["torch"])
    channel = channel or default_channel(torch)
    return Pin(read_label(fields, pin_label(channel, torch)), channel, torch, "", companions)


def read_label(fields: dict[str, Node], default: str) -> str:
    if "name" not in fields:
        return default
    name = fields["name"].text().lower()
    if not NAME.fullmatch(name) or name.startswith("baseline"):
        raise fields["name"].error(
            "`name` uses a-z, 0-9, `.`, `_` and `-`, and does not start with baseline."
        )
    return name


def read_companions(node: Node) -> tuple[Companion, ...]:
    companions: dict[str, Companion] = {}
    for item in node.items():
        companion = _read_companion(item)
        if companion.name == "torch":
            raise item.error("torch is not its own companion. Remove it from `companions`.")
        if companion.name in companions:
            raise item.error(f"{companion.name} is listed twice. Keep one.")
        companions[companion.name] = companion
    return tuple(companions.values())


def _read_companion(node: Node) -> Companion:
    fields = node.fields(("name", "version", "channel", "wheel")) if node.is_mapping else {"name": node}
    if "name" not in fields:
        raise node.error("a companion needs a `name`, as in {name: torchao, channel: nightly}.")
    try:
        requirement = Requirement(fields["name"].text())
        if requirement.url or requirement.marker or requirement.extras:
            raise InvalidRequirement
        version = normal_version(str(requirement.specifier) or LATEST)
    except ValueError:
        raise node.error(
            "a companion is a package name, such as torchvision or torchvision==0.26.0."
        ) from None
    return Companion(
        canonicalize_name(requirement.name),
        read_version(fields["version"]) if "version" in fields else version,
        read_channel(fields["channel"]) if "channel" in fields else "",
        fields["wheel"].text() if "wheel" in fields else "",
    )


def read_env(node: Node | None) -> dict[str, str]:
    variables = node.entries() if node else {}
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise value.error(f"{value.name} is not a variable's name. Use letters, digits and `_`.")
    return {name: value.text(may_be_empty=True) for name, value in variables.items()}

"""The lines of `install`, written as arguments of `pip install`."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import dependency_groups
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pinbump.matrix.forms import TEXT, Form
from pinbump.model.settings import InstallStep
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, MalformedToml, read_toml
from pinbump.util.text import Redactor, one_line, suggest
from pinbump.util.yaml_nodes import Node

_WITH_VALUE = {
    "-e": "-e",
    "--editable": "-e",
    "-r": "-r",
    "--requirement": "-r",
    "-c": "-c",
    "--constraint": "-c",
    "--group": "--group",
    "-C": "-C",
    "--config-settings": "-C",
}
_FILE_OPTIONS = {
    **_WITH_VALUE,
    "-f": "-f",
    "--find-links": "-f",
    "-i": "-i",
    "--index-url": "-i",
    "--extra-index-url": "--extra-index-url",
}
_FILE_LIMIT = 200  # uv reads any further ones itself
_NO_EFFECT = {"-U", "--upgrade", "--force-reinstall", "-q", "--quiet", "-v", "--verbose", "--no-cache-dir"}
_SOURCE_OPTIONS = {
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "--index",
    "--default-index",
}
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def split_words(text: str) -> list[str]:
    """Split as a shell would, but keep backslashes: they separate folders on Windows."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def as_requirement(line: str) -> Requirement | None:
    try:
        return None if line.endswith(_ARCHIVES) and "@" not in line else Requirement(line)
    except InvalidRequirement:
        return None


def requirement_name(line: str) -> str:
    requirement = as_requirement(line)
    return canonicalize_name(requirement.name) if requirement else ""


def local_path(line: str) -> str:
    """The file or folder that a requirement line installs, if it is a local one."""
    target = re.sub(r"\[[^\]]*\]$", "", line.removeprefix("-e ").strip())
    is_path = target.startswith(".") or target.endswith(_ARCHIVES) or "/" in target or "\\" in target
    plain = not target.startswith("-") and "://" not in target and not as_requirement(target)
    return target if plain and (is_path or line.startswith("-e ")) else ""


def flatten(lines: tuple[str, ...], folder: Path, read: set[Path] | None = None) -> Iterator[str]:
    """The given lines, with those of their `-r` files in place, and each option in one spelling.

    A file is read once, so files may name each other.
    """
    read = set() if read is None else read
    for line in lines:
        found = re.fullmatch(r"(--[a-z-]+|-[a-z])[ =]*(.+)", line)
        option, value = (_FILE_OPTIONS.get(found[1], ""), found[2]) if found else ("", "")
        file = folder / value
        if option == "-r" and "://" not in value and len(read) < _FILE_LIMIT and os.path.isfile(file):
            if file.resolve() not in read:
                read.add(file.resolve())
                yield from flatten(_lines_of(file), file.parent, read)
        elif option == "--group":
            with contextlib.suppress(ValueError):  # check_files says what is wrong
                yield from _group(value, folder)
        elif option in ("-r", "-c", "-f") and "://" not in value and (option != "-f" or os.path.exists(file)):
            yield f"{option} {file}"  # these start at the file that names them
        else:
            yield f"{option} {value}" if option else line


def _group(named: str, folder: Path) -> tuple[str, ...]:
    """`[path/pyproject.toml:]name`, as pip takes it. Raises ValueError with the cause."""
    file, _, name = named.rpartition(":")
    path = folder / (file or PYPROJECT)
    if not os.path.isfile(path):
        raise ValueError(f"{file or PYPROJECT} does not exist. Paths start at the folder of the matrix file.")
    try:
        groups = read_toml(path).get("dependency-groups", {})
        if canonicalize_name(name) not in map(canonicalize_name, groups):
            raise ValueError(f"{path.name} has no such dependency group. {suggest(name, groups)}")
        return dependency_groups.resolve(groups, name)
    except MalformedToml as error:
        raise ValueError(str(error)) from None
    except (LookupError, TypeError) as error:
        raise ValueError(f"{error}.") from None


def _lines_of(file: Path) -> tuple[str, ...]:
    text = decode(file.read_bytes())
    joined = re.sub(r"\\\r?\n", " ", text).splitlines()
    return tuple(filter(None, (re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in joined)))


def urls_in(steps: tuple[InstallStep, ...], project: Path) -> tuple[str, ...]:
    """The addresses in these steps that hold credentials."""
    text = os.path.expandvars(
        "\n".join(line for step in steps for line in flatten(step.requirements, project))
    )
    return tuple(re.findall(r"https?://[\w%.:~!$*+=-]+@[\w.:-]+", text))


def read_step(node: Node) -> InstallStep:
    text = re.sub(r"^(?:uv |python3? -m )?pip3? install ", "", node.text())
    if "\n" in text:
        raise node.error("an `install` step is one line. Start each step with `- `.")
    if as_requirement(text):
        return InstallStep((text,))
    try:
        words = iter(split_words(text))
    except ValueError as error:
        raise node.error(f"this `install` step cannot be split into words: {error}.") from None
    lines: list[str] = []
    settings: list[str] = []
    flags: set[str] = set()
    for word in words:
        option, _, attached = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        if option in _WITH_VALUE:
            if not (value := attached or next(words, "")):
                raise node.error(f"`{option}` needs a value after it.")
            if _WITH_VALUE[option] == "-C":
                settings.append(value)
            else:
                lines.append(f"{_WITH_VALUE[option]} {value}")
        elif word in ("--no-deps", "--no-build-isolation") or word in _NO_EFFECT:
            flags.add(word)
        elif word.startswith("-"):
            raise node.error(_refusal(option))
        elif as_requirement(word) or local_path(word) or "://" in word:
            lines.append(word)
        else:
            shown = one_line(Redactor()(word))
            raise node.error(
                f"`{shown}` is not a requirement. Write one such as numpy==2.3.0, or a path: ./lib."
            )
    if not lines:
        raise node.error("this `install` step names nothing to install.")
    return InstallStep(
        tuple(lines), "--no-deps" in flags, "--no-build-isolation" not in flags, tuple(settings)
    )


STEP = Form(read_step, TEXT.schema)


def _refusal(option: str) -> str:
    if option in _SOURCE_OPTIONS:
        return (
            f"`{option}` could replace the torch under test. Name a mirror under `indexes`, "
            "and list packages of PyTorch's index under `companions`."
        )
    if option == "--pre":
        return "`--pre` would pull in prereleases of everything. Name the version, or use `companions`."
    taken = [*_WITH_VALUE, "--no-deps", "--no-build-isolation"]
    return f"`install` does not take `{option}`. {suggest(option, taken)}"


def check_files(node: Node, step: InstallStep, project: Path) -> None:
    for line in step.requirements:
        if line.startswith("--group "):
            try:
                _group(line.removeprefix("--group "), project)
            except ValueError as error:
                raise node.error(f"`{one_line(line)}`: {error}") from None
        path = line[3:] if line.startswith(("-r ", "-c ")) else local_path(line)
        if path and "://" not in path and not os.path.exists(project / path):
            raise node.error(
                f"`{one_line(path)}` does not exist. Paths start at the folder of the matrix file."
            )

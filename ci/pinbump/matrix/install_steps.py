"""The lines of `install`, written as arguments of `pip install`."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pinbump.formats.declared import ARCHIVES, ProjectPart, as_requirement, lines_or_none, requirement_name
from pinbump.formats.locks import format_of
from pinbump.matrix.forms import TEXT, Form
from pinbump.model.settings import InstallStep
from pinbump.util import secrets
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT
from pinbump.util.text import one_line, suggest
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
INDEX_OPTIONS = ("--no-index", "-f", "--extra-index-url", "-i")  # in the order in which they are asked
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


@dataclass(frozen=True)
class RequirementsFile:
    path: Path
    entries: tuple["str | ProjectPart | RequirementsFile", ...]
    only_constrains: bool  # it was named by -c


def split_words(text: str) -> list[str]:
    """Split as a shell would, but keep backslashes: they separate folders on Windows."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def local_path(line: str) -> str:
    """The file or folder that a requirement line installs, if it is a local one."""
    target = re.sub(r"\[[^\]]*\]$", "", line.removeprefix("-e ").strip())
    is_path = target.startswith(".") or target.endswith(ARCHIVES) or "/" in target or "\\" in target
    plain = not target.startswith("-") and "://" not in target and not as_requirement(target)
    return target if plain and (is_path or line.startswith("-e ")) else ""


def entries_of(
    lines: tuple[str, ...], folder: Path, read: set[Path] | None = None
) -> Iterator[str | ProjectPart | RequirementsFile]:
    """The given lines, each option in one spelling, and in place of a local file what it holds.

    A file is read once, so files may name each other.
    """
    read = set() if read is None else read
    for line in lines:
        found = re.fullmatch(r"(--[a-z-]+|-[a-z])[ =]*(.+)", line)
        option, value = (_FILE_OPTIONS.get(found[1], ""), found[2]) if found else ("", "")
        file = folder / value
        is_local = "://" not in value
        if part := _declared(f"{option} {value}", folder):
            yield part
        elif option in ("-r", "-c") and is_local and len(read) < _FILE_LIMIT and os.path.isfile(file):
            if file.resolve() not in read:
                inner = read if option == "-r" else set(read)  # a later -r may name the same file
                inner.add(file.resolve())
                entries = tuple(entries_of(_lines_of(file), file.parent, inner))
                yield RequirementsFile(file, entries, only_constrains=option == "-c")
        elif option in ("-r", "-c", "-f") and is_local and (option != "-f" or os.path.exists(file)):
            yield f"{option} {file}"  # these start at the file that names them
        else:
            yield f"{option} {value}" if option else line


def flatten(lines: tuple[str, ...], folder: Path) -> Iterator[str]:
    """The given lines, with those of their `-r` files and their groups in place."""
    return lines_in(entries_of(lines, folder))


def index_lines(lines: tuple[str, ...], folder: Path) -> Iterator[str]:
    """The options that name indexes, in these lines and in their `-r` and `-c` files."""

    def within(entries: Iterable[str | ProjectPart | RequirementsFile]) -> Iterator[str]:
        for entry in entries:
            if isinstance(entry, RequirementsFile):
                yield from within(entry.entries)
            elif isinstance(entry, str) and entry.partition(" ")[0] in INDEX_OPTIONS:
                yield entry

    return within(entries_of(lines, folder))


def folders_in(lines: tuple[str, ...], folder: Path) -> Iterator[Path]:
    """The local projects that these lines install, or take dependencies from."""
    for entry in entries_of(lines, folder):
        if isinstance(entry, ProjectPart):
            yield entry.pyproject.parent.resolve()
    for path in filter(None, map(local_path, flatten(lines, folder))):
        if os.path.isdir(folder / path):  # noqa: PTH112
            yield (folder / path).resolve()


def lines_in(entries: Iterable[str | ProjectPart | RequirementsFile]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, str):
            yield entry
        elif isinstance(entry, ProjectPart):
            yield from lines_or_none(entry)
        elif entry.only_constrains:
            yield f"-c {entry.path}"
        else:
            yield from lines_in(entry.entries)


def _declared(line: str, folder: Path) -> ProjectPart | None:
    """From `--group [path/pyproject.toml:]name`, as pip takes it, or `-r pyproject.toml[extras]`."""
    if line.startswith("--group "):
        file, _, name = line.removeprefix("--group ").rpartition(":")
        return ProjectPart(folder / (file or PYPROJECT), main=False, groups=(name,))
    if found := re.fullmatch(r"-r ((?:.*[/\\])?pyproject\.toml)(?:\[(.*)\])?", line):
        return ProjectPart(folder / found[1], extras=tuple(re.findall(r"[\w.-]+", found[2] or "")))
    return None


def joined_lines(file: Path) -> list[str]:
    return re.sub(r"\\\r?\n", " ", decode(file.read_bytes())).splitlines()


def without_remarks(line: str) -> str:
    return re.sub(r"(^|\s)(#|--hash).*", "", line).strip()


def _lines_of(file: Path) -> tuple[str, ...]:
    return tuple(filter(None, map(without_remarks, joined_lines(file))))


def urls_in(steps: Iterable[InstallStep], project: Path) -> tuple[str, ...]:
    """The addresses in these steps that hold credentials."""
    text = os.path.expandvars(
        "\n".join(line for step in steps for line in flatten(step.requirements, project))
    )
    return tuple(re.findall(r"https?://[\w%.:~!$*+=-]+@[\w.:-]+", text))


def read_step(node: Node) -> InstallStep:
    try:
        return parse_step(node.text())
    except ValueError as error:
        raise node.error(str(error)) from None


def parse_step(typed: str) -> InstallStep:
    """Raises ValueError that says what to write."""
    text = re.sub(r"^(?:uv |python3? -m )?pip3? install ", "", typed)
    if "\n" in text:
        raise ValueError("an `install` step is one line. Start each step with `- `.")
    if as_requirement(text):
        return InstallStep((text,))
    try:
        words = iter(split_words(text))
    except ValueError as error:
        raise ValueError(f"this `install` step cannot be split into words: {error}.") from None
    lines: list[str] = []
    settings: list[str] = []
    flags: set[str] = set()
    for word in words:
        option, _, attached = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        if option in _WITH_VALUE:
            if not (value := attached or next(words, "")):
                raise ValueError(f"`{option}` needs a value after it.")
            if _WITH_VALUE[option] == "-C":
                settings.append(value)
            else:
                lines.append(f"{_WITH_VALUE[option]} {value}")
        elif word in ("--no-deps", "--no-build-isolation") or word in _NO_EFFECT:
            flags.add(word)
        elif word.startswith("-"):
            raise ValueError(_refusal(option))
        elif as_requirement(word) or local_path(word) or "://" in word:
            lines.append(word)
        else:
            shown = one_line(secrets.mask(word))
            raise ValueError(
                f"`{shown}` is not a requirement. Write one such as numpy==2.3.0, or a path: ./lib."
            )
    if not lines:
        raise ValueError("this `install` step names nothing to install.")
    return InstallStep(
        tuple(lines), "--no-deps" in flags, "--no-build-isolation" not in flags, tuple(settings)
    )


def _read_step_of_pin(node: Node) -> str:
    """It stays text, since a pin is stored with a run's results."""
    if "torch" in map(requirement_name, read_step(node).requirements):
        raise node.error("a pin's `install` cannot choose torch. Write that version as the pin's `torch`.")
    if re.search(r"://[^/@\s]*:(?!\$\{)[^/@\s]+@", node.text()):
        raise node.error("a pin is stored with the results. Write this password as a variable: ${NAME}.")
    return node.text()


STEP_OF_PIN = Form(_read_step_of_pin, TEXT.schema)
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
        part = _declared(line, project)
        path = line[3:] if line.startswith(("-r ", "-c ")) else local_path(line)
        if part:
            path = os.path.relpath(part.pyproject, project)
        if path and "://" not in path and not os.path.exists(project / path):
            raise node.error(
                f"`{one_line(path)}` does not exist. Paths start at the folder of the matrix file."
            )
        if format_of(path):
            raise node.error(f"`install` does not read a lock. Write `locked: {one_line(path)}`.")
        if part:
            try:
                part.check()
                part.lines()
            except ValueError as error:
                raise node.error(f"`{one_line(line)}`: {error}") from None

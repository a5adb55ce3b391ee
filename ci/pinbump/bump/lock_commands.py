"""Which lock files follow a bump, and the commands with which their own tools move torch and little else."""

import contextlib
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pinbump.formats.locks import format_of
from pinbump.formats.locks.base import ToolCommands
from pinbump.formats.locks.uv import UvLock, upgrading
from pinbump.pins import Mention, Move, Survey
from pinbump.pins.mentions import agree
from pinbump.pins.text_file import TextFile
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, read_pyproject

# The only programs that are run on the word of a file's header.
_HEADER = re.compile(r"(?m)^#\s+((?:uv pip compile|uv export|pip-compile)(?: .*?)?) *$")
_UPGRADES_ALL = ("-U", "--upgrade")
_NAMES_OUTPUT = re.compile(r"-o|--output-file")
_INPUT_FILE = re.compile(r"[^-].*\.(?:in|txt|toml|py|cfg)")
_HEADER_LENGTH = 4000


@dataclass(frozen=True)
class LockUpdate:
    file: str
    folder: str  # where its commands run, from the project's
    commands: ToolCommands
    env: dict[str, str] = field(default_factory=dict)

    @property
    def first(self) -> tuple[str, ...]:
        return self.commands.each[0]

    @property
    def shown(self) -> str:
        between = "`, undo its edit to the project, and run `" if self.commands.undoes_manifest else " && "
        where = f" in {self.folder}" if self.folder else ""
        return f"`{between.join(map(shlex.join, self.commands.each))}`{where}"


def locked_versions(file: str, data: bytes) -> dict[str, list[str]]:
    """Each package of a lock or of compiled requirements, with its versions from the oldest on."""
    kind, text = format_of(file), decode(data)
    pairs = (
        kind.versions(kind.parse_or_empty(text))
        if kind
        else re.findall(r"(?m)^([\w.-]+)(?:\[.*\])?==(\S+)", text)
    )
    found: dict[str, set[Version]] = {}
    for name, version in pairs:
        with contextlib.suppress(InvalidVersion):  # as some of conda's are
            found[canonicalize_name(name)] = {*found.get(canonicalize_name(name), ()), Version(version)}
    return {name: list(map(str, sorted(versions))) for name, versions in found.items()}


def lock_updates(survey: Survey, move: Move) -> list[LockUpdate]:
    """An export comes after the lock that it is made from."""
    torches: dict[str, list[Mention]] = {}
    for mention in survey.mentions:
        if mention.role == "lock" and mention.package == "torch" and mention.is_exact:
            torches.setdefault(mention.file, []).append(mention)
    updates = []
    for locked in torches.values():
        update = _update(survey, move, locked) if _follows_the_pin(survey, move, locked) else None
        if update:
            updates.append(update)
    return sorted(updates, key=lambda update: "export" in update.first)


def _beside(survey: Survey, file: str) -> list[Mention]:
    """The versions of torch that are named in a lock's folder, other than by locks and the matrix."""
    folder = posixpath.dirname(file)
    beside = []
    for mention in survey.mentions:
        is_pin = mention.package == "torch" and mention.version and mention.role in ("live", "variant")
        if is_pin and posixpath.dirname(mention.file) == folder and not mention.is_baseline:
            beside.append(mention)
    return beside


def _follows_the_pin(survey: Survey, move: Move, locked: list[Mention]) -> bool:
    """A subproject with a torch of its own, and a lock of lower bounds, do not."""
    if locked[0].is_set_apart:
        return False
    if any(agree(each.version, move.torch) for each in locked) and not (move.others or move.python):
        return False
    beside = _beside(survey, locked[0].file)
    if any(mention.live for mention in beside):
        return True
    is_at_root = "/" not in locked[0].file
    holds_pin = any(agree(each.version, pin) for each in locked for pin in survey.versions_pinned("torch"))
    if any(not mention.is_set_apart for mention in beside):
        return is_at_root and holds_pin
    return is_at_root or holds_pin


def _update(survey: Survey, move: Move, locked: list[Mention]) -> LockUpdate | None:
    file = locked[0].file
    source = survey.sources[file]
    folder, kind = posixpath.dirname(file), format_of(file)
    lock = kind.parse_or_empty(source.text) if kind else {}
    names = locked_versions(file, source.text.encode(errors="replace"))
    moved = {**move.companions, **move.others}
    versions = {"torch": move.torch} | {name: version for name, version in moved.items() if name in names}
    pyproject = posixpath.join(folder, PYPROJECT)
    if kind and kind.needs_pyproject and not (survey.root / pyproject).is_file():
        return None
    if not kind:
        return _from_header(survey.root, source, versions, len(locked))
    manifests = [posixpath.join(folder, name) for name in kind.manifests]
    is_pinned = all(any(m.file in manifests and m.is_exact for m in survey.live(name)) for name in versions)
    document = read_pyproject(survey.root / folder, ignore_errors=True)
    commands = kind.update(versions, lock, document, is_pinned=is_pinned)
    return (
        LockUpdate(file, folder, commands)
        if commands
        else _from_header(survey.root, source, versions, len(locked))
    )


def _from_header(root: Path, source: TextFile, versions: dict[str, str], torches: int) -> LockUpdate | None:
    """Compiled requirements begin with the command that made them."""
    header = _HEADER.search(source.view[:_HEADER_LENGTH])
    if not header:
        return None
    try:
        words = [word for word in shlex.split(header[1]) if word not in _UPGRADES_ALL]
    except ValueError:
        return None
    words_as_typed = list(words)
    output = _take_output(words)
    folder = _starting_folder(root, source.file, output, words)
    if folder is None:
        return None
    if words[1:2] == ["export"]:  # it follows uv.lock, and writes its own arguments as the header
        command = words_as_typed if output else [*words, "-o", posixpath.relpath(source.file, folder or ".")]
        return LockUpdate(source.file, folder, ToolCommands((tuple(command),)))
    command = [*words, "--output-file", posixpath.relpath(source.file, folder or ".")]
    if words[0] == "pip-compile" and not re.search(r"(?m)^--(?:extra-)?index-url", source.view):
        command.append("--no-emit-index-url")
    keep_header = dict.fromkeys(("UV_CUSTOM_COMPILE_COMMAND", "CUSTOM_COMPILE_COMMAND"), header[1])
    return LockUpdate(source.file, folder, upgrading(command, versions, torches), keep_header)


def _take_output(words: list[str]) -> str:
    """Remove the option that names the output, and return its value."""
    for position, word in enumerate(words):
        option, _, value = word.partition("=")
        if _NAMES_OUTPUT.fullmatch(option):
            del words[position]
            if not value and position < len(words):
                value = words.pop(position)
            return value
    return ""


def _starting_folder(root: Path, file: str, output: str, words: list[str]) -> str | None:
    """The header does not say where its command ran, but its paths must be right from there."""
    inputs = [word for word in words if _INPUT_FILE.fullmatch(word)]
    if words[1:2] == ["export"]:
        inputs = [UvLock.name]
    for parent in Path(file).parents:
        writes_here = not output or (root / parent / output).resolve() == (root / file).resolve()
        if writes_here and all((root / parent / name).is_file() for name in inputs):
            return "/".join(parent.parts)
    return None

"""Which mention an index URL serves. A URL that serves none, as in a job on the latest nightly, stays."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pinbump.pins.mentions import Mention
from pinbump.pins.names import COMPANIONS, PACKAGE, package_named
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.text_file import TextFile

_URL = re.compile(r"\w+://\S+")
_PACKAGE_WORD = re.compile(rf"(?<![\w./$-])({PACKAGE})(?![\w./:-])(?! *= *[\"'])")
_COMPANION_VARIABLE = re.compile(rf"torch_?({'|'.join(COMPANIONS)})_\w*(?:url|index|base)", re.IGNORECASE)
_INSTALL = re.compile(r"\b(?:install|download|wheel|sync|add)\s")
_LIST_VARIABLE = re.compile(r"""\s["']?\$\{?\w+(?:\[@\])?\}?["']?(?=\s|$)""")


@dataclass(frozen=True)
class Command:
    """The shell command, or else the single line, around an option."""

    text: str
    packages: frozenset[str]  # of the torch family, pinned or not
    mentions: tuple[Mention, ...]  # what it installs, as far as that can be told
    is_guess: bool  # it names no package, and the mentions are those of its file


class Commands:
    def __init__(self, mentions: list[Mention], sources: Mapping[str, TextFile]) -> None:
        self._sources = sources
        self._contexts = {file: Surroundings(source) for file, source in sources.items()}
        self._installed: dict[str, list[Mention]] = {}
        for mention in mentions:
            is_installed = mention.kind in ("version", "series", "range", "reference")
            if mention.role in ("live", "variant") and is_installed:
                self._installed.setdefault(mention.file, []).append(mention)

    def context(self, file: str) -> Surroundings:
        return self._contexts[file]

    def at(self, file: str, line: int) -> Command:
        lines = self._lines(file, line)
        text = " ".join(map(self._contexts[file].code, lines))
        words = _URL.sub(" ", text)
        packages = frozenset(map(package_named, _PACKAGE_WORD.findall(words)))
        in_file = self._installed.get(file, [])
        mentions = [mention for mention in in_file if mention.line in lines] or self._required_by(words)
        is_guess = not mentions and not packages
        if is_guess:
            if found := _COMPANION_VARIABLE.search(words):
                packages = frozenset({f"torch{found[1].lower()}"})
                mentions = [mention for mention in in_file if mention.package in packages]
            elif not _INSTALL.search(words) or _LIST_VARIABLE.search(words):
                mentions = in_file  # a constant, an option of a requirements file, or `install $PACKAGES`
        return Command(text, packages, tuple(mentions), is_guess)

    def _lines(self, file: str, line: int) -> list[int]:
        """One RUN line often chains several installs, each with its own index."""
        source = self._sources[file]
        parts: list[list[int]] = [[]]
        for number in source.command_lines(line):
            text = source.lines[number - 1].strip(" \t\\")
            if text.startswith(("&&", "||")):
                parts.append([])
            parts[-1].append(number)
            if text.endswith(("&&", "||", ";")):
                parts.append([])
        return next(part for part in parts if line in part)

    def _required_by(self, command: str) -> list[Mention]:
        """The mentions in the files that `-r` and `-c` name, as in `-r "$ROOT/requirements/ci.txt"`."""
        named = re.findall(r"\s(?:-r|-c|--requirement|--constraint)[ =](\S+)", command)
        endings = ["/" + name.strip("\"'") for name in named]
        paths = [
            max((file for file in self._installed if ending.endswith(f"/{file}")), key=len, default="")
            for ending in endings
        ]
        return [mention for file in paths for mention in self._installed.get(file, ())]


def bind_references(mentions: list[Mention]) -> list[Mention]:
    held = {mention.variable for mention in mentions if mention.live and mention.version}
    return [
        replace(mention, role="unused", note="no constant was found that it reads")
        if mention.kind == "reference" and mention.variable not in held and not mention.date_suffix
        else mention
        for mention in mentions
    ]


def bind_indexes(mentions: list[Mention], commands: Commands) -> list[Mention]:
    found = {
        mention: commands.at(mention.file, mention.line)
        for mention in mentions
        if mention.kind == "index" and mention.live
    }
    bound = {index: _bound(index, command) for index, command in found.items()}
    guessed = [index for index, command in found.items() if command.is_guess and bound[index].live]
    switched = {mention.file for mention in mentions if mention.kind == "channel" and mention.live}
    channels: dict[tuple[str, str], set[str]] = {}
    for index in guessed:
        channels.setdefault((index.file, bound[index].package), set()).add(index.value)
    for index in guessed:
        if index.file in switched:
            bound[index] = replace(bound[index], role="variant", note="a constant chooses the channel")
        elif len(channels[index.file, bound[index].package]) > 1:
            bound[index] = replace(bound[index], role="unused", note="its file chooses among channels")
    return [bound.get(mention, mention) for mention in mentions]


def _bound(index: Mention, command: Command) -> Mention:
    if live := sorted({mention.package for mention in command.mentions if mention.live}):
        obstacle = next((mention.obstacle for mention in command.mentions if mention.line == index.line), "")
        return replace(index, package=live[0], obstacle=obstacle)
    if command.mentions:
        return replace(
            index, package=command.mentions[0].package, role="variant", note=command.mentions[0].note
        )
    if command.packages and not command.is_guess and "==" not in command.text:
        return replace(
            index, package=min(command.packages), role="variant", note="installs whatever is newest"
        )
    package = min(command.packages, default=index.package)
    return replace(index, package=package, role="unused", note="no pin was found that it serves")

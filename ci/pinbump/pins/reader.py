"""The mentions in one file, before they are weighed against the rest of the repository."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.version import Version

from pinbump.formats.locks import format_of
from pinbump.model.settings import PinPattern
from pinbump.pins import names
from pinbump.pins.files import covers
from pinbump.pins.mentions import Mention, MentionKind
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.syntaxes import (
    HINTS,
    LOCKED,
    LONE_BRANCH,
    RUNS_ON,
    SOME_VALUE,
    SYNTAXES,
    VALUE,
    Syntax,
    kind_of,
    variable_in,
)
from pinbump.pins.text_file import TextFile

_LONGEST_LINE = 4000  # past this a line is data or minified code
_PIN_FILE = re.compile(rf"(?:[ \t]*(?:#.*)?\n)*[ \t]*{VALUE.pattern}(?:\+[\w.]+)?(?:\s|#.*$)*\Z", re.I | re.M)


def read_mentions(source: TextFile, patterns: tuple[PinPattern, ...] = ()) -> list[Mention]:
    context = Surroundings(source)
    mentions = {mention.start: mention for mention in _custom(source, patterns)}
    kind = format_of(source.file)
    locked = list(kind.versions(kind.parse_or_empty(source.text))) if kind else []
    for mention in _locked(source, locked) if locked else _built_in(source, context):
        if mention.start in mentions:
            continue
        placed = _placed(mention, context)
        if placed:
            mentions[mention.start] = placed
    found = sorted(mentions.values(), key=lambda mention: mention.start)
    if not found or not context.is_lock:
        return found
    first_of_each: dict[tuple[str, str], Mention] = {}  # a lock repeats a version for every wheel
    for mention in found:
        if mention.version:
            first_of_each.setdefault((mention.package, mention.version), mention)
    return list(first_of_each.values())


def make_mention(
    source: TextFile, package: str, span: tuple[int, int], kind: MentionKind | None = None
) -> Mention | None:
    """The mention whose value is at `span`, unless that text is none of the kinds of value."""
    value = source.view[span[0] : span[1]]
    if not (kind := kind or kind_of(value)):
        return None
    version = ""
    if kind in ("version", "image", "tag") and not value.endswith("*"):
        version = str(Version(value))
    elif kind in ("series", "branch"):
        version = f"{value.rpartition('/')[2].removesuffix('.*')}.*"
    elif kind == "index":
        value = value.lstrip("/").lower() or "release"
    return Mention(package, kind, value, source.file, source.line_at(span[0]), *span, version=version)


def _placed(mention: Mention, context: Surroundings) -> Mention | None:
    role, note = context.role_at(mention.start)
    if role != "live":
        return None if mention.kind == "reference" else replace(mention, role=role, note=note)
    if mention.kind == "range" and context.declares_bounds:
        return replace(mention, role="bound")
    if mention.kind == "range":
        return replace(mention, role="prose", note="a check")
    return mention


def _custom(source: TextFile, patterns: tuple[PinPattern, ...]) -> Iterator[Mention]:
    """What the user's own pattern finds is live wherever it stands."""
    for pattern in patterns:
        if covers(pattern.files, source.file):
            group = pattern.regex.groupindex.get("version", 1)
            for found in pattern.regex.finditer(source.view):
                value = (
                    VALUE.match(source.view, found.start(group), found.end(group)) if found[group] else None
                )
                if value and (mention := make_mention(source, pattern.package, value.span("value"))):
                    yield mention


def _locked(source: TextFile, versions: Iterable[tuple[str, str]]) -> Iterator[Mention]:
    """The lock's format has said what is locked. The text is searched only for the line to show."""
    for name, locked in versions:
        if not re.fullmatch(names.PACKAGE, name):
            continue
        version = re.escape(locked.partition("+")[0])
        entry = rf"""(?<![\w-])(?:py)?{name}(?:-[cg]pu)?(?:["']?\s+version\W+|-)({version})"""
        found = re.search(entry, source.view) or re.search(f"({version})", source.view)
        if found and (mention := make_mention(source, name, found.span(1))):
            yield mention


def _built_in(source: TextFile, context: Surroundings) -> Iterator[Mention]:
    if len(source.text) < _LONGEST_LINE and (package := names.package_of_file(source.file)):
        found = _PIN_FILE.match(source.view)
        if found and (mention := make_mention(source, package, found.span("value"))):
            yield replace(mention, variable=source.file.rpartition("/")[2], is_whole_file=True)
    mentions = [mention for line in _hinted_lines(source) for mention in _on_line(source, line)]
    yield from mentions
    yield from _definitions(source, mentions)
    if context.is_lock:
        yield from (
            mention
            for found in LOCKED.finditer(source.view)
            for mention in _matched(source, Syntax(LOCKED), found)
        )
    elif mentions:
        for found in LONE_BRANCH.finditer(source.view):
            mention = make_mention(source, "", found.span("value"))
            if mention and context.role_at(mention.start)[0] == "comment":
                yield mention


def _hinted_lines(source: TextFile) -> list[tuple[int, int]]:
    text = source.view.encode("ascii", "replace").lower()  # a byte for a character, so offsets hold
    lines = []
    for hint in HINTS:
        end = 0
        while found := hint.search(text, end):
            start, end = text.rfind(b"\n", 0, found.start()) + 1, _line_end(source.view, found.start())
            if end - start < _LONGEST_LINE:
                lines.append((start, end))
    return sorted(set(lines))


def _line_end(text: str, offset: int) -> int:
    return text.find("\n", offset) + 1 or len(text)


def _on_line(
    source: TextFile, line: tuple[int, int], wanted: dict[str, str] | None = None
) -> Iterator[Mention]:
    start, end = line
    # Only a line that opens something can start a match that runs on.
    text = source.view[start:end]
    opens = bool(RUNS_ON.search(text))
    if not (opens or wanted or SOME_VALUE.search(text)):
        return
    for syntax in SYNTAXES:
        reach = end
        for _ in range(syntax.lines - 1 if opens else 0):
            reach = _line_end(source.view, reach)
        for found in syntax.pattern.finditer(source.view, start, reach):
            if found.start() >= end:
                break
            yield from _matched(source, syntax, found, wanted)


def _matched(
    source: TextFile, syntax: Syntax, found: re.Match[str], wanted: dict[str, str] | None = None
) -> Iterator[Mention]:
    groups = found.groupdict("")
    name = groups.get("name", "")
    owner = groups.get("package") or groups.get("repository") or name
    package = names.package_named(owner) or (wanted or {}).get(name, "")
    if "repository" in groups and not package:
        package = f"torch{owner.lower()}"
    elif name == "CHANNEL" and re.search(r"(?m)^\W*(?:\w+ )?(?:PY)?TORCH_VERSION\W{1,4}\d", source.view):
        package = "torch"
    for value in _values(syntax, found):
        if not (mention := make_mention(source, package, value.span("value"), syntax.kind)):
            continue
        if not (package or mention.kind == "date") or not _is_plausible(mention, name, source):
            continue
        suffix = value.groupdict("").get("suffix", "")
        if suffix and mention.kind != "reference" and not re.fullmatch(r"\d+\.\d+\.\d+", mention.value):
            continue  # 2.12.${PATCH}
        yield replace(
            mention,
            variable=variable_in(mention.value) if mention.kind == "reference" else name,
            date_suffix=suffix,
            date_variable=variable_in(suffix),
            obstacle=syntax.obstacle,
            is_requirement_check=syntax.is_requirement_check,
        )


def _values(syntax: Syntax, found: re.Match[str]) -> list[re.Match[str]]:
    if "values" not in found.re.groupindex:
        return [found]
    return list(syntax.item.finditer(found.string, *found.span("values")))


def _is_plausible(mention: Mention, name: str, source: TextFile) -> bool:
    """A variable can be named after torch and hold something else, as `time_torch = 0.25` does."""
    if not name or mention.kind != "version":
        return True
    is_bare = re.fullmatch(names.PACKAGE, name.lower())
    if is_bare and source.file.endswith(".py") and source.view[mention.start - 1] not in "\"'":
        return False
    if re.search(r"[._-](?:py)?torch[a-z]*$", name.lower()) and not name.lower().endswith("version"):
        return mention.value.count(".") > 1
    # NVIDIA's images go by year and month, as in PYTORCH_VERSION=24.09.
    return mention.package != "torch" or not re.match(r"0\.|\d\d\.\d\d$", mention.value)


def _definitions(source: TextFile, mentions: list[Mention]) -> Iterator[Mention]:
    """Constants whose names say nothing, but which a requirement reads: `PT=2.12.0`, `torch==$PT`."""
    wanted = {mention.date_variable: "" for mention in mentions}
    wanted |= {mention.variable: mention.package for mention in mentions if mention.kind == "reference"}
    for name in wanted.keys() - {
        "",
        *(mention.variable for mention in mentions if mention.kind != "reference"),
    }:
        for found in re.finditer(rf"(?m)^.{{0,200}}\b{re.escape(name)}\b.{{0,200}}\n?", source.view):
            for mention in _on_line(source, found.span(), wanted):
                if mention.variable == name and mention.kind != "reference":
                    yield mention

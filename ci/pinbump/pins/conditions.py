"""Conditions of CI that hold only for the old version, and would turn a step off after a bump."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.files import text_files
from pinbump.pins.mentions import series
from pinbump.pins.places import TORCH_WORD, comparisons_in
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.survey import Survey
from pinbump.pins.text_file import TextFile

_AMONG = re.compile(
    r"(?<!!)contains\(fromJSON\((?P<versions>[^)]*)\), *[\w.-]*?(?P<subject>[\w-]+) *\)", re.I
)
_VERSION = re.compile(r"\d+\.\d+(?:\.\d+(?:\.dev\d+)?)?")
_ALSO_TRUE_LATER = re.compile(r"!=|>|-(?:ne|ge|gt)\b")


def move_conditions(survey: Survey, target: Version, changes: Sequence[Change]) -> Edits:
    """Such a condition moves. If pins that stay stand under it, it is an obstacle."""
    old = survey.versions_left_behind("torch", target)
    edited = {(change.file, change.start) for change in changes}
    moved, obstacles, sources = [], [], {}
    for source in text_files(survey.root, survey.ignore, survey.sources, re.compile(r"\.ya?ml$")):
        for line, subject, literal in _conditions(source):
            defined = [m for m in survey.mentions if m.version and m.variable.lower() == subject.lower()]
            defined = [each for each in defined if each.file == source.file]
            is_moved = any((each.file, each.start) in edited for each in defined)
            # A list of tested versions stays, and so does what it chooses.
            if not is_moved and (defined or not TORCH_WORD.search(subject)):
                continue
            new = str(target) if literal[0].count(".") > 1 else series(str(target))
            names_old = any(f"{each}.".startswith(f"{literal[0]}.") for each in old)
            is_cap = "<" in source.lines[line - 1] and any(
                Version(each.removesuffix(".*")) < Version(literal[0]) <= target for each in old
            )
            if not is_cap and (
                not names_old or new == literal[0] or (source.file, literal.start()) in edited
            ):
                continue
            # A shell's `[ "$TORCH" = "2.11.0" ]` also reads as a pin, which is no other than this one.
            holds_pins = any(
                each.note.endswith(f"version in line {line}") and each.start != literal.start()
                for each in survey.mentions
                if each.file == source.file
            )
            if not holds_pins and not is_cap:
                moved.append(Change("torch", source.file, line, literal[0], new, literal.start()))
                sources[source.file] = source
            elif is_moved:
                reason = (
                    f"this condition would turn its step off with torch {target}. Rewrite it and what it "
                    "guards, or end the line with `# pinbump: ignore`"
                )
                obstacles.append(LeftAlone("torch", source.file, line, reason, stops=True))
    return Edits(survey.root, tuple(moved), tuple(obstacles), sources)


def _conditions(source: TextFile) -> Iterator[tuple[int, str, re.Match[str]]]:
    """The line, the variable and the version of each comparison that a later version could make false."""
    surroundings = Surroundings(source)
    for line, text in enumerate(source.lines, 1):
        if not _VERSION.search(text):
            continue
        for found in _AMONG.finditer(surroundings.code(line)):
            span = (source.line_start(line) + at for at in found.span("versions"))
            yield from ((line, found["subject"], each) for each in _VERSION.finditer(source.view, *span))
        goes_on = bool(re.match(r"[\s-]*if: *[>|]", next(source.parents(line), "")))
        for found in comparisons_in(text, is_condition=goes_on):
            literal = _VERSION.match(source.view, source.line_start(line) + found.start("major"))
            if not literal or _ALSO_TRUE_LATER.search(found[0]):
                continue
            if surroundings.role_at(literal.start())[0] == "live":
                yield line, re.findall(r"[\w-]+", f"_ {found['subject']}")[-1], literal

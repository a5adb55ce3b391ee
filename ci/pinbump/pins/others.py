"""Moving the pins that a survey does not hold: other packages, and the requirements of a matrix."""

import re
from collections.abc import Iterator, Mapping

from packaging.version import Version

from pinbump.model.companions import comes_with_torch
from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.files import text_files
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.mentions import Mention, MentionKind, agree, leading_version
from pinbump.pins.places import condition_line, is_record, labels, named_on_purpose
from pinbump.pins.ranges import excludes, is_narrow, moved_range
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.survey import Survey
from pinbump.pins.text_file import TextFile

_EXTRAS = r"(?: *\[[\w, -]{0,80}\])?"
_VERSION = r"(?P<version>\d[\w!]*(?:\.\w+)*)(?![\w.]*[*{$])"
_RANGE = r"(?P<range>[<>~^]=? *\d[\w.*]*(?: *, *[<>!]=? *\d[\w.*]*)*)"
# Candidates and profiles ask other questions, so only these keys follow a bump.
_MATRIX_KEY = re.compile(r"""["']?(baseline|install|companions)["']? *:""", re.IGNORECASE)


def move_others(survey: Survey, others: Mapping[str, str], companions: Mapping[str, str]) -> Edits:
    """`companions` are moved in a matrix only: the survey has their mentions in every other file."""
    changes: list[Change] = []
    left_alone: list[LeftAlone] = []
    sources = {}
    surveyed = {(mention.file, mention.start) for mention in survey.mentions}
    everywhere = text_files(survey.root, survey.ignore, survey.sources)
    for source in everywhere if others else filter(is_matrix, survey.sources.values()):
        targets = {**companions, **others} if is_matrix(source) else others
        for package, version in targets.items():
            for pin in _pins(source, package):
                new = version if pin.kind == "version" else _moved(pin.value, version)
                if pin.value == new or (pin.file, pin.start) in surveyed:
                    continue
                sources[pin.file] = source
                reason = _why_it_stays(pin, source, survey)
                if reason:
                    reason = f"{package} {pin.value} is not moved to {version}: {reason}"
                    left_alone.append(LeftAlone(package, pin.file, pin.line, reason))
                else:
                    changes.append(Change(package, pin.file, pin.line, pin.value, new, pin.start))
    return Edits(survey.root, tuple(changes), tuple(left_alone), sources)


def _moved(bounds: str, version: str) -> str:
    if not excludes(bounds, version):
        return bounds
    return moved_range(bounds, Version(version), raises_floor=is_narrow(bounds))


def move_own_packages(
    survey: Survey, source: TextFile, old: Mapping[str, str], new: Mapping[str, str]
) -> Edits:
    """Moves a file's pins of the packages that the old torch brought to those that the new one brings."""
    file = source.file
    pins = [pin for name in old for pin in _pins(source, name) if pin.kind == "version"]
    pins = sorted((pin for pin in pins if not _why_it_stays(pin, source, survey)), key=lambda pin: pin.start)
    if not any(each.file == file for each in survey.live("torch")):  # so only the version says whose it is
        pins = [pin for pin in pins if comes_with_torch(pin.package) and pin.value == old[pin.package]]
    successors = {_stem(name): name for name in new}
    gained = sorted(name for name in new if _stem(name) not in map(_stem, old))
    is_whole_set = len(old) > 1 and {pin.package for pin in pins} == old.keys()
    changes, left_alone = [], []
    for pin in pins:
        name, line_start = successors.get(_stem(pin.package), ""), source.line_start(pin.line)
        line = source.text[line_start : line_start + len(source.lines[pin.line - 1]) + 1]
        start = source.view.rindex(pin.variable, 0, pin.start)
        before, after = line[: start - line_start], line[pin.end - line_start :]
        operator = source.text[start + len(pin.variable) : pin.start]
        is_alone = not re.search(r"\w", before) and not re.match(r"[^;#]*[A-Za-z]", after)
        if name and (name, new[name]) != (pin.package, pin.value):
            text = f"{pin.variable if name == pin.package else name}{operator}{new[name]}"
            changes.append(Change(pin.package, file, pin.line, source.text[start : pin.end], text, start))
        elif not name and comes_with_torch(pin.package) and is_alone:
            changes.append(Change(pin.package, file, pin.line, line, "", line_start))
        elif not name and comes_with_torch(pin.package):
            left_alone.append(
                LeftAlone(pin.package, file, pin.line, f"remove {pin.package}, the old torch's")
            )
        if is_whole_set and is_alone and pin is pins[0]:  # as in the output of `pip freeze`
            added = "".join(f"{before}{each}{operator}{new[each]}{after}" for each in gained)
            changes += [Change("torch", file, pin.line, "", added, line_start)] if added else []
    return Edits(survey.root, tuple(changes), tuple(left_alone), {file: source})


def _stem(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)


def _pins(source: TextFile, package: str) -> Iterator[Mention]:
    """fastattn==0.5 or a range, and in TOML also fastattn = "0.5" and fastattn = {version = "^0.5"}."""
    words = package.split("-")
    if words[0] not in source.view.lower() or Surroundings(source).is_lock:
        return
    name = "[-_.]".join(map(re.escape, words))
    spellings = [rf" *\(?===? *{_VERSION}", rf" *\(?(?:{_RANGE}|(?P<series>== *[\d.]+\*))"]
    if source.file.endswith((".toml", "Pipfile")):
        table = r""""? *= *(?:\{[^\n]{0,200}?version *= *)?["']"""
        spellings += [f"{table}=*{_VERSION}", f"{table}{_RANGE}"]
    for spelling in spellings:
        for found in re.finditer(rf"(?<![\w./-])({name}){_EXTRAS}{spelling}", source.view, re.IGNORECASE):
            line, group = source.line_at(found.start()), str(found.lastgroup)
            top_line = [source.lines[line - 1], *source.parents(line)][-1]
            if not is_matrix(source) or _MATRIX_KEY.match(top_line):
                kind: MentionKind = "version" if group == "version" else "range"
                yield Mention(
                    package, kind, found[group], source.file, line, *found.span(group), variable=found[1]
                )


def _why_it_stays(pin: Mention, source: TextFile, survey: Survey) -> str:
    role, note = Surroundings(source).role_at(pin.start)
    if role != "live":
        return note or "it is only text"
    if is_record(pin.file) and not any(each.live for each in survey.mentions if each.file == pin.file):
        return "a record of a past release"
    today = leading_version(survey.live("torch")) or survey.locked("torch")
    reason = named_on_purpose(labels(pin, source), today)
    if reason:
        return reason
    line = condition_line(pin, source, today)
    if line:
        return f"it belongs with the condition on torch's version in line {line}"
    torches = []
    for mention in survey.mentions:
        if mention.file == pin.file and mention.package == "torch" and mention.version:
            torches.append(mention)
    nearest = min(torches, key=lambda torch: abs(torch.line - pin.line), default=None)
    if nearest and nearest.role == "variant" and today and not agree(nearest.version, today):
        return f"it stands beside torch {nearest.value}, which stays"
    return ""

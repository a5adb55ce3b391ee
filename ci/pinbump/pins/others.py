"""Moving the exact pins that a survey does not hold: other packages, and the requirements of a matrix."""

import re
from collections.abc import Iterator, Mapping

from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.files import project_files
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.mentions import Mention, agree, leading_version
from pinbump.pins.places import condition_line, labels, named_on_purpose
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.survey import Survey
from pinbump.pins.text_file import TextFile, read_text_file

_EXTRAS = r"(?: *\[[\w, -]{0,80}\])?"
_VERSION = r"(?P<version>\d[\w!]*(?:\.\w+)*)(?![\w.]*[*{$])"
# Candidates and profiles ask other questions, so only these keys follow a bump.
_MATRIX_KEY = re.compile(r"""["']?(baseline|install|companions)["']? *:""", re.IGNORECASE)


def move_others(survey: Survey, others: Mapping[str, str], companions: Mapping[str, str]) -> Edits:
    """`companions` are moved in a matrix only: the survey has their mentions in every other file."""
    changes: list[Change] = []
    left_alone: list[LeftAlone] = []
    sources = {}
    surveyed = {(mention.file, mention.start) for mention in survey.mentions}
    for source in _sources(survey, everywhere=bool(others)):
        targets = {**companions, **others} if is_matrix(source) else others
        for package, version in targets.items():
            for pin in _pins(source, package):
                if pin.value == version or (pin.file, pin.start) in surveyed:
                    continue
                sources[pin.file] = source
                reason = _why_it_stays(pin, source, survey)
                if reason:
                    reason = f"{package} {pin.value} is not moved to {version}: {reason}"
                    left_alone.append(LeftAlone(package, pin.file, pin.line, reason))
                else:
                    changes.append(Change(package, pin.file, pin.line, pin.value, version, pin.start))
    return Edits(survey.root, tuple(changes), tuple(left_alone), sources)


def _sources(survey: Survey, *, everywhere: bool) -> Iterator[TextFile]:
    if not everywhere:
        yield from filter(is_matrix, survey.sources.values())
        return
    for file in project_files(survey.root, survey.ignore):
        try:
            source = survey.sources.get(file) or read_text_file(survey.root, file)
        except OSError:  # deleted, or else among the survey's warnings
            continue
        if source:
            yield source


def _pins(source: TextFile, package: str) -> Iterator[Mention]:
    """fastattn==0.5, and in TOML also fastattn = "0.5" and fastattn = {version = "0.5"}."""
    words = package.split("-")
    if words[0] not in source.view.lower() or Surroundings(source).is_lock:
        return
    name = "[-_.]".join(map(re.escape, words))
    operator = r" *\(?===? *"
    if source.file.endswith((".toml", "Pipfile")):
        operator += r"""|"? *= *(?:\{[^\n]{0,200}?version *= *)?["']=*"""
    pattern = rf"(?<![\w./-]){name}{_EXTRAS}(?:{operator}){_VERSION}"
    for found in re.finditer(pattern, source.view, re.IGNORECASE):
        line = source.line_at(found.start())
        top_line = [source.lines[line - 1], *source.parents(line)][-1]
        if not is_matrix(source) or _MATRIX_KEY.match(top_line):
            yield Mention(package, "version", found["version"], source.file, line, *found.span("version"))


def _why_it_stays(pin: Mention, source: TextFile, survey: Survey) -> str:
    role, note = Surroundings(source).role_at(pin.start)
    if role != "live":
        return note or "it is only text"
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

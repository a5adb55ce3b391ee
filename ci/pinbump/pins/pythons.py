"""The Pythons that a project names for itself, its CI and its images, and moving the oldest of them up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from pinbump.pins.edits import Change, Edits, LeftAlone
from pinbump.pins.files import text_files
from pinbump.pins.matrix_file import is_matrix
from pinbump.pins.places import is_record
from pinbump.pins.ranges import excludes, moved_range
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.survey import Survey
from pinbump.pins.text_file import TextFile

PYTHONS = tuple(f"3.{minor}" for minor in range(6, 20))
_DECLARES = re.compile(
    r"(?i)(?:^|/)(?:\.python-version|\.tool-versions|runtime\.txt|setup\.(?:py|cfg)|Pipfile|[^/]*\.(?:toml|ya?ml)"
    r"|[^/]*(?:docker|container)file[^/]*|devcontainer\.json)$"
)
_ONE = r"3\.\d{1,2}(?:\.[\dx]+)?"
_ITEM = re.compile(rf"""(?<![\w.-])["']?(?P<value>{_ONE})t?(?![\d.])["']?""")
_KEY = r"""(?<![\w-])(?:--)?(?:uv_|default_|base_)?(?:python|py)(?:[_-]?(?:version|ver))?s?["']?"""
# Where two match the same value, the earlier one counts.
_SYNTAXES = tuple(
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        # requires-python = ">=3.10"   python = "^3.10"   - python>=3.10
        r"""(?:(?:requires-python|python_requires|^python) *= *["']?|- python *(?=[<>]))"""
        r"""(?P<range>(?:[<>~^]|==)[^"'\n#]*[\d*])""",
        # python-version: ["3.10", "3.11"], or the same as a block
        rf"""{_KEY}: *(?P<list>\[[^\]]*\]|\n(?: *(?:- *["']?[\w.-]+["']? *)?(?:#.*)?\n)+)""",
        # python-version: "3.10"   python:3.10-slim   - python=3.10   if: matrix.python == '3.10'
        rf"""(?:{_KEY} *[=: ]|\.{_KEY} *(?:[=!]=|,)|\bpython *==) *["']?(?P<value>{_ONE})(?!\d)""",
        # .python-version and runtime.txt   uv:python3.10-bookworm   uv python install 3.10
        rf"(?:^(?:c?python[-@])?|:(?:[\w.]+-)?python|python install )(?P<value>{_ONE})(?!\d)",
    )
)
_OTHER_SPELLING = re.compile(
    r"""(?im)(?:py|cp|python[\w-]{0,8}[ :=\["']{0,4}|^ +(?=3\.\d+$))3\.?(\d{1,2})(?![\d%])"""
)
# These are only searched for an older Python, which is then listed.
_SCRIPTS = re.compile(rf"{_DECLARES.pattern}|(?:^|/)(?:tox\.ini|noxfile\.py|Makefile|[^/]*\.sh)$")


@dataclass(frozen=True)
class PythonMention:
    source: TextFile
    line: int
    values: tuple[re.Match[str], ...]  # a range, one version, or the items of a list
    is_range: bool = False

    @property
    def pythons(self) -> list[str]:
        if self.is_range:
            return [each for each in PYTHONS if not excludes(self.values[0]["range"], f"{each}.*")]
        return [".".join(found["value"].split(".")[:2]) for found in self.values]

    @property
    def has_digest(self) -> bool:
        """The digest chooses the image, whatever its tag says."""
        return "@sha256:" in self.source.lines[self.line - 1]


def declaring_files(survey: Survey, names: re.Pattern[str] = _DECLARES) -> Iterator[TextFile]:
    """Those that may name a Python or a machine, less records and the folders of other torches."""
    torches = [each for each in survey.mentions if each.package == "torch" and each.version]
    apart = {each.file.rpartition("/")[0] for each in torches if each.role == "variant" and "/" in each.file}
    apart -= {each.file.rpartition("/")[0] for each in torches if each.live or each.file.startswith(".")}
    for source in text_files(survey.root, survey.ignore, survey.sources, names):
        if source.file.rpartition("/")[0] not in apart and not is_record(source.file):
            yield source


def job_of(source: TextFile, line: int) -> range:
    """The lines of the CI job that holds this line, or else of its whole file."""
    parents = [line, *source.parent_numbers(line)]
    if len(parents) < 2 or not source.lines[parents[-1] - 1].startswith("jobs:"):
        return range(1, len(source.lines) + 1)
    first = parents[-2]
    later = range(first + 1, len(source.lines) + 1)
    return range(first, next((n for n in later if _is_beside(source, n, first)), later.stop))


def _is_beside(source: TextFile, line: int, first: int) -> bool:
    return source.lines[line - 1].strip()[:1] not in ("", "#") and source.indent(line) <= source.indent(first)


def has_own_torch(survey: Survey, source: TextFile, line: int, changes: Sequence[Change]) -> bool:
    """Whether the job or file of this line names versions of torch, all of which stay."""
    lines = job_of(source, line)
    named = [m for m in survey.mentions if (m.file, m.package, m.role) == (source.file, "torch", "variant")]
    is_moved = any(each.file == source.file and each.line in lines for each in changes)
    has_ranges = source.file.endswith((".toml", ".py", ".cfg"))  # beside the project's own requirements
    return any(each.version and each.line in lines for each in named) and not is_moved and not has_ranges


def python_mentions(source: TextFile) -> list[PythonMention]:
    surroundings = Surroundings(source)
    mentions: dict[int, PythonMention] = {}
    for found in (found for syntax in _SYNTAXES for found in syntax.finditer(source.view)):
        group = str(found.lastgroup)
        values = _ITEM.finditer(source.view, *found.span(group)) if group == "list" else [found]
        live = tuple(each for each in values if surroundings.role_at(each.end() - 1)[0] == "live")
        is_of_a_package = re.search(r"= *\{|^ *\{ *version", source.lines[source.line_at(found.start()) - 1])
        line = source.line_at(found.start())
        is_excluded = any(re.match(r" *exclude:", parent) for parent in source.parents(line))
        if live and not is_of_a_package and not is_excluded:
            mention = PythonMention(source, line, live, group == "range")
            mentions.setdefault(found.start(group), mention)
    return list(mentions.values())


def move_python(survey: Survey, python: str, torch_changes: Sequence[Change]) -> Edits:
    """Each Python before `python` becomes that one, or leaves its list. Later ones stay."""
    changes, left_alone, sources = [], [], {}
    for source in declaring_files(survey, _SCRIPTS):
        for mention in python_mentions(source) if _DECLARES.search(source.file) else ():
            is_own = is_matrix(source) or not has_own_torch(survey, source, mention.line, torch_changes)
            if is_own and not mention.has_digest:
                for start, end, new in _replacements(mention, Version(python)):
                    line = source.line_at(start)
                    changes.append(Change("python", source.file, line, source.text[start:end], new, start))
                    sources[source.file] = source
        edited = {each.line for each in changes if each.file == source.file}
        for found in _OTHER_SPELLING.finditer(source.view):
            line = source.line_at(found.start())
            if f"3.{found[1]}" in PYTHONS[: PYTHONS.index(python)] and line not in edited:
                reason = f"it still names {found[0].strip()}"
                left_alone.append(LeftAlone("python", source.file, line, reason))
    return Edits(survey.root, tuple(changes), tuple(left_alone), sources)


def _from(python: Version, bounds: str) -> str:
    """The range, starting at this Python. No one patch of it has been chosen."""
    moved = moved_range(re.sub(r"(== *3\.\d+)\.\d+", r"\1.*", bounds), python, raises_floor=True)
    return moved if excludes(moved, f"3.{python.minor - 1}.*") else f">={python},{moved}"


def _replacements(mention: PythonMention, python: Version) -> Iterator[tuple[int, int, str]]:
    values = mention.values
    if mention.is_range:
        if mention.pythons and Version(mention.pythons[0]) < python:
            yield *values[0].span("range"), _from(python, values[0]["range"])
        return
    older = [found for found, each in zip(values, mention.pythons, strict=True) if Version(each) < python]
    if older and str(python) not in mention.pythons:
        found = older.pop()
        is_bare = mention.source.view[found.start("value") - 1] in " [,"
        needs_quotes = (
            is_bare and mention.source.file.endswith((".yml", ".yaml")) and str(python).endswith("0")
        )
        yield *found.span("value"), f'"{python}"' if needs_quotes else str(python)  # YAML reads 3.10 as 3.1
    last_kept = max(position for position, found in enumerate(values) if found not in older)
    for position, found in enumerate(values):
        if found in older and position < last_kept:
            yield found.start(), values[position + 1].start(), ""
        elif found in older:
            yield values[position - 1].end(), found.end(), ""

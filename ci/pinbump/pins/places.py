"""What a mention's place says about it: the names above it, and any condition that it stands under."""

import re
from collections.abc import Iterator

from pinbump.pins.mentions import Mention, agree, series
from pinbump.pins.text_file import TextFile

_HEADING = re.compile(r"""\s*(?:def )?["']?([\w.-]+)["']?(?:\(.*\))? *(?::|= *\[|:? *\{)\s*$""")
_SECTION = re.compile(r"\[+([^\]]+)\]+\s*(?:#.*)?$")
# A tox factor or a one-line group, in front of the requirement.
_LEADING_LABEL = re.compile(r"""\s*["']?([\w{},!.-]+)["']? *(?:: |= *\[)""")
_LOWER_BOUND = re.compile(
    r"(?<![a-z])(min|minimum|oldest|lowest|lower|floor)(?:bounds?|deps|reqs|ver|versions?)?(?![a-z])"
)
_RELEASE = re.compile(r"\d+(?:\.\d+)+|(?<![a-z])v\d+(?:_\d+)*(?![a-z])|20\d\d-?\d\d-?\d\d")
# The version of something else: Python's 3.11, CUDA's 12.4, or one that follows a name such as rocm.
_OF_A_PLATFORM = re.compile(
    r"(?:(?:py|python|cu|cuda|rocm|ubuntu|macos|torch|pt)[._/-]?v?[\d._]+|(?<![\d.v])(?:3\.(?:[6-9]|1\d)|1[0-3]\.\d))$"
)
TORCH_WORD = re.compile(r"(?i)(?<!execu)torch|(?<![a-z])pt(?![a-z])")

_LITERAL = r"""["'(\[ ]*v?(?P<major>\d+)(?:\.|, ?)(?P<minor>\d+)"""
_SUBJECT = r"""(?P<subject>[\w.:$%{-]+)[\]"'}%) ]*"""
_OPERATOR = (
    r"(?:[=!<>]=+|=~|[<>]|-(?:eq|ne|ge|gt|le|lt|like|match)\b|(?:in|equ|neq|geq|gtr|leq|lss)\b"
    r"|(?:VERSION_|STR)\w+|\.startswith|,)"
)
_KEYWORD = re.compile(r"(?i)(?<![\w-])(?:if|elif|elseif|ifeq|ifneq|when|unless)(?![\w-])|\$\{\{|\[\[? ")
_COMPARISON = re.compile(rf"(?<![\w.:$%{{-]){_SUBJECT}{_OPERATOR}(?: *\w+\()?{_LITERAL}", re.IGNORECASE)
_REVERSED = re.compile(rf"""{_LITERAL}[\d.]*["') ]*(?:[=!<>]=|[<>]|-eq|in\b)[ "'(]*{_SUBJECT}""")
_SHELL_TEST = re.compile(rf"""(?:\[|\btest) +"?(?=\$){_SUBJECT}= {_LITERAL}""")
_REQUIREMENT = re.compile(r"[\w-]+ ?[=!<>]=? ?\d")
# An arm of `case` or `switch`, or an entry of a table that is looked up by version.
_ARM = re.compile(rf"""\s*(?:case )?{_LITERAL}[\w.*|"' ]*[):{{]""")
_OPENS = re.compile(r"(?i)\s*(?:ifn?eq\b|if\b.*(?:\bthen|[{(])\s*$|if ?\(.*\)\s*$)")
_CONTINUES = re.compile(r"(?i)\s*(?:[})]\s*)?(?:else|elif|elseif)\b")
_CLOSES = re.compile(r"(?i)\s*(?:(?:fi|endif)\b|[})]\s*$)")
_BLOCK_REACH = 40  # lines
_STEP_REACH = 6  # lines between a workflow step's `if:` and its other keys


def labels(mention: Mention, source: TextFile) -> list[str]:
    """The names that a mention stands under, in lower case: its factor or group, headings and file."""
    found = []
    before = source.view[source.line_start(mention.line) : mention.start]
    leading = _LEADING_LABEL.match(before)
    if leading:
        found.append(leading[1])
    for parent in source.parents(mention.line):
        heading = _HEADING.match(parent)
        if heading:
            found.append(heading[1])
    if mention.file.endswith((".toml", ".ini", ".cfg")):
        found.append(_section_above(mention.line, source))
    return [label.lower() for label in (*found, mention.file)]


def _section_above(line: int, source: TextFile) -> str:
    for number in range(line - 1, 0, -1):
        section = _SECTION.match(source.lines[number - 1])
        if section:
            return section[1]
    return ""


def named_on_purpose(names: list[str], torch: str) -> str:
    """Why these names tie what stands under them to this version of torch, if they do."""
    for name in names:
        lower_bound = _LOWER_BOUND.search(name)
        if lower_bound:
            return f"a lower bound, as `{lower_bound[1]}` in `{name}` says"
        if torch and _spells(name, torch):
            return f"`{name}` is named after this version"
    return ""


def is_record(file: str) -> bool:
    """Whether a list of packages is named after a release or a day, as requirements/2.0.1.txt is."""
    return file.endswith((".txt", ".lock", ".freeze", ".yml", ".yaml")) and any(
        not _OF_A_PLATFORM.search(file.lower(), 0, found.end()) for found in _RELEASE.finditer(file)
    )


def _spells(name: str, version: str) -> bool:
    """As torch211, pt2.11 and t2_11_0 spell 2.11.0. The digits of py27 or cu113 are not torch's."""
    major, minor = series(version).split(".")
    prefix = r"(?:torch[._-]?v?|(?<![a-z])p?t[._-]?)(?:\{[\d.,]*?)?"
    return bool(re.search(rf"{prefix}{major}[._-]?{minor}(?:[._-]?\d)?(?!\d)", name))


def condition_line(mention: Mention, source: TextFile, torch: str) -> int:
    """The line that makes this mention depend on torch's version, or 0. It may be the mention's own."""
    enclosing = [mention.line, *source.parent_numbers(mention.line)]
    for position, number in enumerate(enclosing):
        line = source.lines[number - 1]
        above = [source.lines[outer - 1] for outer in enclosing[position + 1 : position + 2]]
        if _compares_torch(line, torch) or _is_arm(line, above, torch):
            return number
        step = _step_condition(number, source)
        if step and _compares_torch(source.lines[step - 1], torch):
            return step
    for number in _unindented_conditions(mention.line, source):
        if _compares_torch(source.lines[number - 1], torch):
            return number
    return 0


def _unindented_conditions(line: int, source: TextFile) -> Iterator[int]:
    """The `if`s that are still open at this line. Makefiles and some scripts do not indent their branches."""
    closed = 0
    for number in range(line - 1, max(0, line - _BLOCK_REACH), -1):
        text = source.lines[number - 1]
        if not text.strip() or source.indent(number) > source.indent(line):
            continue
        if source.indent(number) < source.indent(line):
            return
        if _CLOSES.match(text):
            closed += 1
        elif _OPENS.match(text) and closed:
            closed -= 1
        elif (_OPENS.match(text) or _CONTINUES.match(text)) and not closed:
            yield number


def comparisons_in(line: str, *, is_condition: bool = False) -> Iterator[re.Match[str]]:
    """Each comparison of a `subject` with a version. With `is_condition`, the line needs no `if`."""
    code = line.partition(" #")[0][:1000]
    comparisons = list(_SHELL_TEST.finditer(code))
    keyword = _KEYWORD.search(code)
    if keyword or is_condition:
        comparisons += _COMPARISON.finditer(code, keyword.end() if keyword else 0)
        comparisons += _REVERSED.finditer(code, keyword.end() if keyword else 0)
    for found in comparisons:
        # Not `if pip install torch==2.11.0`, nor an item of a list.
        if not _REQUIREMENT.match(found[0]) and not found[0].endswith(f", {found['major']}.{found['minor']}"):
            yield found


def _compares_torch(line: str, torch: str) -> bool:
    return any(
        TORCH_WORD.search(each["subject"]) or _is_series_of(each, torch) for each in comparisons_in(line)
    )


def _is_arm(line: str, above: list[str], torch: str) -> bool:
    arm = _ARM.match(line)
    if not arm:
        return False
    return _is_series_of(arm, torch) or any(map(TORCH_WORD.search, above))


def _is_series_of(literal: re.Match[str], torch: str) -> bool:
    return bool(torch) and agree(f"{literal['major'][:9]}.{literal['minor'][:9]}.*", torch)


def _step_condition(line: int, source: TextFile) -> int:
    """In YAML, the `if:` that stands beside this key in one step or job."""
    if not source.file.endswith((".yml", ".yaml")):
        return 0
    indent = source.indent(line)
    for number in range(line, max(0, line - _STEP_REACH), -1):
        text = source.lines[number - 1]
        if source.indent(number) == indent and text[indent:].startswith("if:"):
            return number
        starts_step = source.indent(number) == indent and "-" in text[:indent]
        if starts_step or source.indent(number) < indent:
            break
    return 0

"""From a check's findings to the rewrites of the project's files that `check --fix` makes."""

import difflib
import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import libcst as cst
from packaging.version import Version

from pinbump.checks.changes import changes_named
from pinbump.checks.fixes import FIXES, Targets, comments_in, fixed
from pinbump.checks.notebooks import CodeCell, code_cells
from pinbump.model.outcomes import Advisory
from pinbump.model.triage import Triage
from pinbump.pins.files import project_files
from pinbump.pins.rewrites import Rewrite, read_contents
from pinbump.util.decoding import decode, detect_encoding

_SOURCE = (".py", ".ipynb")
_CERTAIN = (None, Advisory.EXAMPLES, Advisory.DIFFERS)
_SCRIPT_ATTRIBUTES = "code|graph|graph_for|inlined_graph|schema|save|save_to_buffer|name|qualified_name"
_NEXT_CELL = "pass  # pinbump: the next cell\n"


@dataclass
class Found:
    """What the check found in one file, as in Targets."""

    rows: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    methods: set[tuple[int, str]] = field(default_factory=set)


@dataclass
class SourceEdits:
    rewrites: list[Rewrite] = field(default_factory=list)
    uses: int = 0  # that they edit
    left_alone: dict[str, str] = field(
        default_factory=dict
    )  # each file that cannot be edited safely, and why


def fixable_in(triage: Triage) -> dict[str, Found]:
    """By file, the findings that have a fix which works on every baseline of the run."""
    oldest = min((Version(row.installed.torch) for row in triage.grid if row.installed), default=None)
    usable = {row for row, fix in FIXES.items() if oldest and oldest.release >= Version(fix.since).release}
    found: dict[str, Found] = defaultdict(Found)
    for group in triage.causes:
        # For a method, the cause names its class, whatever the source calls the value.
        method = re.match(r"torch\.Tensor\.(\w+)", group.headline)
        for test in (triage.tests[place] for place in group.tests):
            if test.suite not in triage.checks or test.advisory not in _CERTAIN:
                continue
            name = method[0] if method else test.name.partition("(")[0]
            removals = [row.id for row in changes_named(name) if row.effect == "removed"]
            rows = usable.intersection([test.name, *removals])
            for place in test.places if rows else ():
                found[place.file].rows[place.line].update(rows)
                if method:
                    found[place.file].methods.add((place.line, method[1]))
    return found


def edits_for(project: Path, found: Mapping[str, Found]) -> SourceEdits:
    @functools.cache
    def texts() -> dict[str, str]:
        files = (
            file
            for file in project_files(project, (), vendored=True, with_reports=True)
            if file.endswith(_SOURCE)
        )
        return {file: decode((project / file).read_bytes()) for file in files if (project / file).is_file()}

    @functools.cache
    def used_as_script() -> set[str]:
        patterns = rf"(\w+)\.(?:{_SCRIPT_ATTRIBUTES})\b", r"\b(?:save|freeze|export)\(\s*(?:\w+\.)*(\w+)"
        return {name for text in texts().values() for each in patterns for name in re.findall(each, text)}

    def is_imported_from(file: str, name: str) -> bool:
        module = Path(file).parent.name if file.endswith("__init__.py") else Path(file).stem
        word = re.compile(rf"(?<!jit\.)(?<!torch\.)\b{name}\b")
        others = (text for other, text in texts().items() if other != file)
        return file.endswith("__init__.py") or any(module in text and word.search(text) for text in others)

    edits = SourceEdits()
    for file in sorted(found):
        before = read_contents(project / file) if file.endswith(_SOURCE) else None
        if not before:
            continue
        if before.is_link:
            edits.left_alone[file] = "it is a link"
            continue
        targets = Targets(
            found[file].rows,
            found[file].methods,
            lambda name: name.rpartition(".")[2] in used_as_script(),
            functools.partial(is_imported_from, file),
            lambda: any("jit.load" in text for text in texts().values()),
        )
        try:
            data, uses = (_fixed_notebook if file.endswith(".ipynb") else _fixed_file)(before.data, targets)
        except (
            cst.ParserSyntaxError,
            cst.CSTValidationError,
            SyntaxError,
            ValueError,
            RecursionError,
        ) as error:
            edits.left_alone[file] = str(error).partition("\n")[0]
            continue
        if uses:
            edits.rewrites.append(Rewrite(file, before, replace(before, data=data)))
            edits.uses += uses
    return edits


def _fixed_file(data: bytes, targets: Targets) -> tuple[bytes, int]:
    """Raises ValueError if anything but the edits would change."""
    module = cst.parse_module(data)
    if module.bytes != data:
        raise ValueError("its layout cannot be kept")
    edited, uses = fixed(module, targets)
    if comments_in(cst.parse_module(edited.bytes)) != comments_in(module):
        raise ValueError("a comment would be lost")
    return edited.bytes, uses


def _fixed_notebook(data: bytes, targets: Targets) -> tuple[bytes, int]:
    """The cells are edited as one module, since they share their imports."""
    encoding = detect_encoding(data)
    text = encoding.decode(data)
    cells = [(cell, plain) for cell in code_cells(text) if (plain := _as_python(cell))]
    lines: dict[int, int] = {}  # for each line of that module which may be edited, the line of the file
    start = 1
    for cell, plain in cells:
        rows = zip(plain.split("\n"), cell.source.split("\n"), cell.lines, strict=True)
        lines |= {start + at: line for at, (seen, written, line) in enumerate(rows) if seen == written}
        start += len(cell.lines) + 1
    targets = replace(
        targets,
        rows={at: targets.rows[line] for at, line in lines.items() if line in targets.rows},
        methods={(at, name) for at in lines for line, name in targets.methods if line == lines[at]},
    )
    edited, uses = _fixed_file("".join(f"{plain}\n{_NEXT_CELL}" for _, plain in cells).encode(), targets)
    parts = edited.decode().split(_NEXT_CELL)[:-1]
    for (cell, plain), part in reversed(list(zip(cells, parts, strict=True))):
        if part[:-1] != plain:
            first, last = cell.strings[0][0], cell.strings[-1][1]
            text = text[:first] + _as_strings(_with_magics(cell, plain, part[:-1]), cell, text) + text[last:]
    return encoding.encode(text), uses


def _as_python(cell: CodeCell) -> str:
    for source in (cell.source, cell.without_magics()):
        try:
            cst.parse_module(source)
        except cst.ParserSyntaxError:
            continue
        return source
    return ""


def _with_magics(cell: CodeCell, plain: str, edited: str) -> str:
    written, old, new = (each.split("\n") for each in (cell.source, plain, edited))
    lines = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind != "equal" and old[start:end] != written[start:end]:
            raise ValueError("an edit would touch a line of IPython's")
        lines += written[start:end] if kind == "equal" else new[new_start:new_end]
    return "\n".join(lines)


def _as_strings(source: str, cell: CodeCell, text: str) -> str:
    """The source as JSON strings that are laid out as the cell's were."""
    spellings = {json.loads(text[start:end]): text[start:end] for start, end in cell.strings}
    lines: Iterable[str] = [source]
    separator = ""
    if len(cell.strings) > 1:
        lines, separator = (
            re.findall(r"[^\n]*\n|[^\n]+", source),
            text[cell.strings[0][1] : cell.strings[1][0]],
        )
    return separator.join(
        spellings.get(line) or json.dumps(line, ensure_ascii=text.isascii()) for line in lines
    )

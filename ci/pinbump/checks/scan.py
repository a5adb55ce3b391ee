"""Scanning Python files and notebooks. As a program it is one of several workers, so it imports little."""

import ast
import functools
import gc
import hashlib
import json
import re
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pinbump.checks.guards import Term
from pinbump.checks.notebooks import code_cells
from pinbump.checks.scopes import is_standard
from pinbump.checks.uses import ClassFacts, UseFinder
from pinbump.checks.walker import Use
from pinbump.util.decoding import decode

_DEFINITION = re.compile(rb"def (\w+)")
_TESTS_TORCH = (
    b"ersion_",
    b"version(",
    b"Version(",
    b"_version",
    b"VERSION",
    b"hasattr",
    b"find_spec",
    b"TORCH_",
    b"is_torch",
    b"signature(",
    b"argspec(",
    b"ImportError",
)


class ScanSettings(NamedTuple):
    """What a scan looks for."""

    roots: Sequence[str]  # the top-level modules that count as torch
    keywords: Sequence[str] = ()  # as in UseFinder
    parser: Sequence[str] = ()  # a command for source that this Python cannot parse


class Scan(NamedTuple):
    """What one file holds, wherever it is."""

    uses: list[Use]  # of names that it takes straight from torch
    # Of values and of other modules' names, which may prove to be torch's. Each stands for all its lines.
    indirect: list[tuple[Use, list[int]]]
    methods: list[tuple[str, tuple[int, ...], list[int]]]  # as in UseFinder
    defined: list[str]  # the names of its functions and methods
    conditions: list[Term]
    # What other files may import from it:
    aliases: dict[str, list[tuple[str, tuple[int, ...]]]]  # the meanings of each, with their conditions
    starred: list[str]
    values: dict[str, Term]
    classes: dict[str, ClassFacts]
    error: str = ""
    hides_torch: bool = False  # what could not be read names torch

    @classmethod
    def of(cls, uses: Sequence[Use] = (), error: str = "", hides_torch: bool = False) -> "Scan":
        return cls(list(uses), [], [], [], [], {}, [], {}, {}, error, hides_torch)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Scan":
        scan = cls(*fields)
        return scan._replace(
            uses=list(map(Use._make, scan.uses)),
            indirect=[(Use._make(use), lines) for use, lines in scan.indirect],
            classes={name: ClassFacts(*facts) for name, facts in scan.classes.items()},
        )


def digest_of(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:20]


def scan_source(
    source: bytes, settings: ScanSettings, *, is_notebook: bool = False, is_own: bool = True
) -> Scan:
    """Of a file that is not the project's own, only the direct uses are kept."""
    finder = UseFinder(settings.roots, settings.keywords, any(word in source for word in _TESTS_TORCH))
    try:
        if is_notebook:
            body, error, hides_torch = _parse_notebook(decode(source), settings)
        else:
            body, error, hides_torch = _parse(source, settings), "", False
        finder.read(body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as fault:
        return Scan.of(error=_in_words(fault), hides_torch=names_any(decode(source).encode(), settings.roots))

    uses = []
    indirect: dict[tuple[object, ...], tuple[Use, list[int]]] = {}
    for use in dict.fromkeys(finder.uses):
        if finder.top.is_torchs(use.name) and "()" not in use.name:
            uses.append(use)
        elif is_own and not _is_own_member(use.name, finder.classes):
            indirect.setdefault(use[:2] + use[3:], (use, []))[1].append(use.line)
    aliases = {
        variable: [(name, guard.conditions) for name, guard in meanings]
        for variable, meanings in finder.top.aliases.items()
        if meanings and not is_standard(meanings[-1].name)
    }
    values = {name: value for name, value in (finder.top.values | finder.helpers).items() if value}
    return Scan(
        uses,
        list(indirect.values()),
        [(*key, lines) for key, lines in finder.methods.items() if is_own],
        sorted({name.decode() for name in _DEFINITION.findall(source)}) if is_own else [],
        finder.module.conditions,
        aliases,
        [alias.name for alias in finder.module.starred],
        {name: value for name, value in values.items() if name not in aliases or value[0] != "name"},
        finder.classes if is_own else {},
        error,
        hides_torch,
    )


def _is_own_member(name: str, classes: dict[str, ClassFacts]) -> bool:
    """Whether a name stays within a class of its own file, as most uses of `self` do."""
    owner, _, rest = name.partition(".")
    facts = classes.get(owner[1:].removesuffix("()")) if name.startswith(":") else None
    if not facts:
        return False
    member, _, beyond = (rest or "__init__").partition(".")
    meaning = facts.members.get(member.rstrip("()"))
    if meaning is None:
        return all(not base or is_standard(base) for base in facts.bases)
    return not meaning or (meaning.endswith("()") and not beyond)


def _parse(source: bytes, settings: ScanSettings) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:
        if not settings.parser:
            raise
        parsed = subprocess.run(settings.parser, input=source, capture_output=True, check=False)
        if parsed.returncode:
            raise
    return list(json.loads(parsed.stdout, object_hook=_node).body)


def _node(fields: dict[str, Any]) -> ast.AST:
    kind = fields.pop("node")
    node: ast.AST = (getattr(ast, kind, None) or _newer_kind(kind, tuple(fields)))()
    vars(node).update(fields)
    return node


@functools.cache
def _newer_kind(name: str, fields: tuple[str, ...]) -> type:
    return type(name, (ast.AST,), {"_fields": fields})


def _parse_notebook(text: str, settings: ScanSettings) -> tuple[list[ast.stmt], str, bool]:
    """All the cells as one module, with the file's line numbers. One that cannot be parsed is left out."""
    body, error, hides_torch = [], "", False
    for cell in code_cells(text):
        try:
            try:
                statements = ast.parse(cell.source).body
            except SyntaxError:
                statements = _parse(cell.without_magics().encode(), settings)
        except SyntaxError as fault:
            if not hides_torch:
                error = f"line {cell.lines[min(fault.lineno or 1, len(cell.lines)) - 1]}: {fault.msg}"
                hides_torch = names_any(cell.source.encode(), settings.roots)
            continue
        for node in ast.walk(ast.Module(statements, [])):
            for end in ("lineno", "end_lineno") if hasattr(node, "lineno") else ():
                setattr(node, end, cell.lines[min(getattr(node, end), len(cell.lines)) - 1])
        body += statements
    return body, error, hides_torch


def _in_words(fault: Exception) -> str:
    if isinstance(fault, SyntaxError):
        return f"line {fault.lineno}: {fault.msg}" if fault.lineno else fault.msg
    return str(fault) if isinstance(fault, ValueError) else "it is nested too deeply"


def names_any(source: bytes, roots: Sequence[str]) -> bool:
    present = [re.escape(root) for root in roots if root.encode() in source]
    return bool(present and re.search(rf"\b(?:{'|'.join(present)})\b".encode(), source))


def imports_any(source: bytes, roots: Sequence[str]) -> bool:
    """A quick test that errs towards yes."""
    present = [re.escape(root) for root in roots if root.encode() in source]
    pattern = rf"(?:import|from)(?:[^\n]|(?<=\\)\n|(?<=\\\r)\n)*?\b(?:{'|'.join(present)})\b"
    return bool(present and re.search(pattern.encode(), source))


def main(request_file: str, scans_file: str) -> None:
    gc.disable()  # syntax trees hold no cycles, and searching them for some takes a quarter of the time
    warnings.simplefilter("ignore")  # such as those about the project's escape sequences
    request = json.loads(Path(request_file).read_bytes())
    settings = ScanSettings(*request["settings"])
    with Path(scans_file).open("w", encoding="utf-8") as scans:
        for path, is_own in request["files"]:
            source = Path(path).read_bytes()
            scan = scan_source(source, settings, is_notebook=path.endswith(".ipynb"), is_own=is_own)
            text = json.dumps(scan, separators=(",", ":"), check_circular=False)
            print(key_of(digest_of(source), is_own), text, file=scans)


def key_of(digest: str, is_own: bool) -> str:
    return digest if is_own else f"{digest}-installed"


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What differs between two versions of a Python file: its functions, values and names, one by one."""

import ast
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import unified_diff
from functools import cached_property
from typing import Any, Literal

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "orelse", "finalbody")
_NO_CAUSE = ("__version__", "__all__", "__doc__", "__slots__", "add_docstr(…)", "_add_docstr(…)")
_FUNCTION = re.compile(r"( *)(?:@.*\n\1)*def .*\n(?:(?:\1[ )].*)?\n)*")
_SET = re.compile(r"\.(\w+)(?:: [^=\n]+)? = ")
_MOST_LINES, _MOST_CHARACTERS = 60, 160

DEPRECATION = re.compile(r"deprecat|will be removed|FutureWarning", re.I)

Kind = Literal["function", "value", "statement", "removed", "added"]


@dataclass(frozen=True, eq=False)
class CodeStatement:
    """One at the top level of a module or of a class. An import of several names is one for each."""

    node: ast.stmt
    lines: Sequence[str]  # of its file
    imported: str = ""  # an import of its one name

    @property
    def at(self) -> tuple[int, int]:
        return self.node.lineno, self.node.col_offset

    @property
    def rows(self) -> range:
        first = min(each.lineno for each in (self.node, *getattr(self.node, "decorator_list", ())))
        return range(first, (self.node.end_lineno or first) + 1)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @cached_property
    def source(self) -> str:
        if self.imported:
            return self.imported
        lines = list(self.lines[self.rows.start - 1 : self.rows.stop - 1])
        lines[-1] = lines[-1].encode()[: self.node.end_col_offset].decode()
        if (before := lines[0].encode()[: self.node.col_offset]).strip():  # it shares its line
            lines[0] = lines[0].encode()[len(before) :].decode()
        return "\n".join(lines)

    @cached_property
    def meaning(self) -> str:
        """Equal for statements that differ only in comments, docstrings, formatting and annotations."""
        return self.imported or _meaning(self.node)

    @cached_property
    def names(self) -> set[str]:
        return set(re.findall(r"[^\W\d]\w*", self.source))


class ParsedFile:
    """Raises SyntaxError, as for syntax that is newer than the Python that runs pinbump."""

    def __init__(self, text: str, other: str = "") -> None:
        """The functions that `other` has too, to the letter, are left out. That saves most of the parsing."""
        self.lines = text.split("\n")
        same = set(_blocks(other))
        text = "".join(_emptied(block) if (owner, block) in same else block for owner, block in _blocks(text))
        self.statements: dict[tuple[str, ...], list[CodeStatement]] = defaultdict(list)  # by classes and name
        self.classes: dict[tuple[str, ...], CodeStatement] = {}
        self.last: dict[tuple[str, ...], CodeStatement] = {}  # in the module, and in each class
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about torch's escape sequences
            body = ast.parse(text).body
        self._read(body, ())
        if body:
            self.last[()] = CodeStatement(body[-1], self.lines)

    def _read(self, block: Sequence[Any], scope: tuple[str, ...]) -> None:
        for node in block:
            if isinstance(node, ast.ClassDef):
                self.classes[(*scope, node.name)] = CodeStatement(node, self.lines)
                self.last[(*scope, node.name)] = CodeStatement(node.body[-1], self.lines)
                self._read(node.body, (*scope, node.name))
            elif isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
                self._read(node.orelse, scope)
            elif isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
                for name in _BLOCKS:
                    self._read(getattr(node, name, ()), scope)
            else:
                for name, imported in _names_bound(node):
                    if name not in _NO_CAUSE:
                        self.statements[(*scope, name)].append(CodeStatement(node, self.lines, imported))

    def defined(self, key: tuple[str, ...]) -> list[CodeStatement]:
        return self.statements.get(key) or ([self.classes[key]] if key in self.classes else [])


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """The text in pieces that begin after a blank line, each with the class that it is in."""
    for block in re.split(r"(?<=\n\n)(?=[^\s#)\]}])", text):
        owner = re.search(r"(?m)^class (\w+)", block)
        members = re.split(r"(?<=\n\n)(?= {4}[^\s#)\]}])", block) if owner else [block]
        yield from ((owner[1] if owner else "", each) for each in members)


def _emptied(block: str) -> str:
    """`pass` and as many lines, if the block is one whole function."""
    found = _FUNCTION.fullmatch(block)
    if not found or block.count('"""') % 2 or block.count("'''") % 2:
        return block
    return f"{found[1]}pass" + "\n" * block.count("\n")


def _names_bound(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """What the statement is known by, with its import. One that fills a table goes by the table's name."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            decorators = [ast.unparse(each) for each in node.decorator_list]
            if not any(each.endswith("overload") for each in decorators):
                yield (f"@{decorators[0]}" if name == "_" and decorators else name), ""
        case ast.Import(aliases):
            yield from ((each.asname or each.name, f"import {ast.unparse(each)}") for each in aliases)
        case ast.ImportFrom(module, aliases, level) if module != "__future__":
            home = "." * level + (module or "")
            for each in aliases:
                name = f"{home}.*" if each.name == "*" else each.asname or each.name
                yield name, f"from {home} import {ast.unparse(each)}"
        case ast.Assign([target, *_]) | ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            yield ast.unparse(target).partition("[")[0], ""
        case ast.Expr(ast.Call(function)):
            yield ast.unparse(function).partition("(")[0] + "(…)", ""
        case ast.For(target):
            yield f"for {ast.unparse(target)}", ""


def _meaning(node: Any) -> str:
    match node:
        case list():
            parts = (_meaning(each) for each in node)
            return f"[{','.join(filter(None, parts))}]"
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return ""
        case ast.AnnAssign(target, _, ast.expr() as value):
            return _meaning(ast.Assign([target], value))
        case ast.AST():
            fields = (name for name in node._fields if name not in ("annotation", "returns", "type_comment"))
            return (
                f"{type(node).__name__}({','.join(_meaning(getattr(node, each, None)) for each in fields)})"
            )
    return repr(node)


@dataclass(eq=False)
class CodeChange:
    """All that one name of a file means on the two sides. With no key, a whole module that was removed."""

    file: str  # from site-packages
    key: tuple[str, ...] = ()  # the classes around it, and its name
    old: Sequence[CodeStatement] = ()
    new: Sequence[CodeStatement] = ()
    after: CodeStatement | None = None  # for a removed name, the new file's statement that it goes after
    exported: bool = False  # a removed name that was in `__all__`
    old_file: str = ""  # of a removed module
    needs: list["CodeChange"] = field(default_factory=list)

    @property
    def module(self) -> str:
        return self.file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    @property
    def name(self) -> str:
        return ".".join(self.key) or self.module

    @property
    def word(self) -> str:
        """The name by which other code refers to it."""
        return self.name.removesuffix("(…)").rpartition(".")[2]

    @property
    def kind(self) -> Kind:
        if not self.new or not self.old:
            return "added" if self.new else "removed"
        if len(self.old) == len(self.new) and all(each.is_function for each in (*self.old, *self.new)):
            return "function"
        return "value" if self.key[-1].isidentifier() else "statement"

    @cached_property
    def is_real(self) -> bool:
        """Whether more differs than comments, docstrings, formatting and annotations."""
        is_one_sided = not self.old or not self.new
        return is_one_sided or [each.meaning for each in self.old] != [each.meaning for each in self.new]

    @cached_property
    def differing(self) -> tuple[list[CodeStatement], list[CodeStatement]]:
        before, now = ({each.meaning for each in side} for side in (self.old, self.new))
        old = [each for each in self.old if each.meaning not in now]
        return old, [each for each in self.new if each.meaning not in before]

    @property
    def was_announced(self) -> bool:
        """Whether the old code warned of its end, in lines that are now gone."""
        old, new = ({line.strip() for _, line in _code_lines(side)} for side in self.differing)
        gone = [*(old - new), *(each.source for each in self.old if not self.new)]
        return any(DEPRECATION.search(each) for each in gone)

    def orders(self, needs: Sequence[int]) -> dict[str, object]:
        """What incell/pinbump_trials/restoring.py needs in order to put it back."""
        about = {"module": self.module, "name": self.name, "kind": self.kind, "is_member": len(self.key) > 1}
        old, new = (
            {name for each in side for name in _SET.findall(each.source)} for side in (self.old, self.new)
        )
        about["unset"] = sorted(new - old)  # attributes that new code may count on
        return about | {"edits": list(self._edits()), "old_file": self.old_file, "needs": needs}

    def _edits(self) -> Iterator[dict[str, object]]:
        """Each puts old source in the place of a statement of the new file, or after it."""

        def edit(
            new: CodeStatement, source: str, replaces: bool, rows: range | None = None
        ) -> dict[str, object]:
            span = rows and (rows.start, rows.stop)  # of a function that only needs the old code
            return {"at": new.at, "source": source, "replaces": replaces and not new.imported, "rows": span}

        if self.after:
            yield from (edit(self.after, each.source, False) for each in self.old)
            if self.exported:
                yield edit(self.after, f"__all__ += type(__all__)([{self.name!r}])", False)
        for place, new in enumerate(self.new):
            if place < len(self.old):
                yield edit(new, self.old[place].source, True, new.rows if self.kind == "function" else None)
            elif new.is_function and self.kind == "added" and len(self.key) == 1:
                # New code may call it by name. Without its decorators it is in no table.
                yield edit(new, "\n".join(new.lines[new.node.lineno - 1 : new.rows.stop - 1]), True)
            else:
                yield edit(new, "pass", True)
        if self.new:
            yield from (edit(self.new[-1], each.source, False) for each in self.old[len(self.new) :])

    def diff(self) -> tuple[str, int]:
        """From the old version to the new, and the first line that differs."""
        old, new = self.differing
        before, now = (_code_lines(side) for side in (old, new))
        texts = [textwrap.dedent("\n".join(line for _, line in side)).splitlines() for side in (before, now)]
        common = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), len(before))
        shown = now or before
        return short_diff(*texts), shown[min(common, len(shown) - 1)][0] if shown else 1


def _code_lines(statements: Sequence[CodeStatement]) -> list[tuple[int, str]]:
    """With their numbers, and without docstrings, comments and blank lines."""
    lines = []
    for each in statements:
        texts = [node for node in ast.walk(each.node) if isinstance(node, ast.Expr) and not _meaning(node)]
        skipped = {row for node in texts for row in range(node.lineno, (node.end_lineno or 0) + 1)}
        for row, line in enumerate(each.source.split("\n"), each.rows.start):
            if (row not in skipped or row == each.node.lineno) and line.strip()[:1] not in ("", "#"):
                lines.append((row, line.rstrip()))
    return lines


def short_diff(old: Sequence[str], new: Sequence[str]) -> str:
    rows = list(unified_diff(old, new, n=2, lineterm=""))[3:]
    lines = ["  ..." if row.startswith("@@") else f"{row[0]} {row[1:]}"[:_MOST_CHARACTERS] for row in rows]
    more = [f"  ... and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)


def changes_between(file: str, old: ParsedFile, new: ParsedFile) -> Iterator[CodeChange]:
    keys = sorted({*old.statements, *old.classes}, key=lambda key: old.defined(key)[0].at)
    exports = re.findall(r"(?ms)^__all__\b.*?[\])]$", "\n".join(old.lines))
    survivors: dict[
        tuple[str, ...], CodeStatement
    ] = {}  # in each scope, the last so far that both files have
    for key in keys:
        scope, before, now = key[:-1], old.defined(key), new.defined(key)
        if scope and scope not in new.classes:
            continue
        if not now:
            exported = not scope and any(re.search(rf"""["']{re.escape(key[0])}["']""", x) for x in exports)
            after = survivors.get(scope) or new.last.get(scope)
            yield CodeChange(file, key, before, after=after, exported=exported)
            continue
        if now[0].node.col_offset == new.last[scope].node.col_offset:  # and so not in an `if`
            survivors[scope] = now[0]
        if key in old.classes and key in new.classes:
            continue
        if [each.source for each in before] != [each.source for each in now]:
            yield CodeChange(file, key, before, now)
    for key, now in new.statements.items():
        if not old.defined(key) and (not key[:-1] or key[:-1] in old.classes):
            yield CodeChange(file, key, (), now)

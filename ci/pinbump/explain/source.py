"""The functions of a Python file, as statements that comments and formatting do not change.

Parsing all of one large file of torch's takes a third of a second, and a traceback crosses dozens.
So one regular expression finds where the functions are, and only those that are asked for are parsed.
"""

import ast
import copy
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

MODULE = "<module>"

_STRING_OR_COMMENT = re.compile(
    r'''\#[^\n]*
    |"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""|\'\'\'[^'\\]*(?:(?:\\.|'(?!\'\'))[^'\\]*)*\'\'\'
    |"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*\'''',
    re.S | re.X,
)
# The lookahead takes the indentation once and for all: to retry with less of it would triple the time.
_OPENING = re.compile(r"\n(?=([ \t]*))\1(?:@|(?:async +)?(def|class) +(\w+))")
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_KEYWORDS = {"orelse": "else:", "finalbody": "finally:"}


@dataclass(frozen=True)
class Statement:
    """A simple statement, or the opening line of a block."""

    key: str  # equal for statements that differ only in comments, formatting and annotations
    depth: int
    rows: range  # its line numbers, from 1
    lines: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TorchFunction:
    """A function, or the top level of a module."""

    file: "TorchFile"
    qualified_name: str
    first: int  # the line of its first decorator
    header: int  # the line of its `def`
    indent: int

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(".")[2]

    @cached_property
    def last(self) -> int:
        return (
            len(self.file.lines) if self.name == MODULE else self.file.end_of_block(self.header, self.indent)
        )

    @cached_property
    def text(self) -> str:
        return "\n".join(self.file.lines[self.first - 1 : self.last])

    @cached_property
    def statements(self) -> list[Statement]:
        """Raises SyntaxError, as for syntax that is newer than the Python that runs pinbump."""
        # Blank lines keep the line numbers, and `if 1:` lets a method keep its indentation.
        lead = "\n" * (self.first - 2) + "if 1:\n" if self.indent else "\n" * (self.first - 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about torch's escape sequences
            body = ast.parse(lead + self.text).body
        if self.indent and isinstance(body[0], ast.If):
            body = body[0].body
        return list(_flatten(body, 0, self.file.lines))

    @cached_property
    def shape(self) -> list[tuple[int, str]]:
        """Equal for two functions that do the same, whatever their names."""
        return [(each.depth, each.key.replace(f"def {self.name}(", "def (")) for each in self.statements]


class TorchFile:
    def __init__(self, text: str) -> None:
        self.text = text
        self.top_level = TorchFunction(self, MODULE, 1, 1, 0)
        self._starts: dict[int, int] = {}  # where in `_code` each `def` starts, by its line

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _code(self) -> str:
        """The text with the same lines, but nothing in a string or a comment that could pass for code."""
        return _STRING_OR_COMMENT.sub(_blank, self.text)

    @cached_property
    def functions(self) -> list[TorchFunction]:
        code = "\n" + self._code
        functions = []
        around: list[tuple[int, str]] = []  # the indentation and name of each enclosing definition
        row = position = decorated_at = 0
        for opening in _OPENING.finditer(code):
            row += code.count("\n", position, opening.end())
            position = opening.end()
            indent, kind, name = len(opening[1]), opening[2], opening[3]
            if not kind:
                is_operator = code[position : position + 1] == " "
                decorated_at = decorated_at or (0 if is_operator else row)
                continue
            around = [*(outer for outer in around if outer[0] < indent), (indent, name)]
            if kind == "def":
                self._starts[row] = opening.start()
                qualified_name = ".".join(name for _, name in around)
                functions.append(TorchFunction(self, qualified_name, decorated_at or row, row, indent))
            decorated_at = 0
        return functions

    def end_of_block(self, header: int, indent: int) -> int:
        """The last line of code before one that is no deeper than the header, and continues no other."""
        code = self._code
        start, end = self._starts[header], len(code)
        for outdent in _outdents(indent).finditer(code, start):
            before = code[start : outdent.start()]
            if sum(map(before.count, "([{")) == sum(map(before.count, ")]}")):
                end = outdent.start()
                break
        return header + code[start:end].rstrip().count("\n")

    def function_at(self, row: int) -> TorchFunction:
        """The innermost one. A line in none of them belongs to the top level."""
        ended: TorchFunction | None = None
        for function in reversed(self.functions):
            if function.header > row or (ended and function.indent >= ended.indent):
                continue
            if row <= function.last:
                return function
            ended = function
        return self.top_level


@cache
def _outdents(indent: int) -> re.Pattern[str]:
    return re.compile(rf"\n(?<!\\\n)[ \t]{{0,{indent}}}[^\s)\]}}]")


def _blank(found: re.Match[str]) -> str:
    """A comment goes, and a string becomes a pair of brackets with as many lines."""
    text = found[0]
    if "\n" in text:
        return "(" + "\n" * text.count("\n") + ")"
    return "" if text[0] == "#" else "()"


def _flatten(nodes: Sequence[ast.AST], depth: int, lines: list[str]) -> Iterator[Statement]:
    for node in nodes:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue  # a docstring
        if isinstance(node, ast.AnnAssign) and node.value is None:
            continue
        blocks = {name: getattr(node, name) for name in _BLOCKS if getattr(node, name, None)}
        rows = _rows(node, blocks)
        shown = [lines[row - 1].rstrip() for row in rows]
        code = tuple(line for line in shown if line and not line.lstrip().startswith("#"))
        yield Statement(_key(node, blocks), depth, rows, code)
        if depth and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue  # an inner function that ran has a frame of its own
        for name, block in blocks.items():
            is_elif = name == "orelse" and lines[block[0].lineno - 1].lstrip().startswith("elif")
            if name in _KEYWORDS:
                margin = shown[0].removesuffix(shown[0].lstrip())
                yield Statement(
                    _KEYWORDS[name], depth, range(0), () if is_elif else (margin + _KEYWORDS[name],)
                )
            yield from _flatten(block, depth + 1, lines)


def _first_row(node: ast.AST) -> int:
    if isinstance(node, ast.match_case):
        return node.pattern.lineno
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))  # type: ignore[union-attr]


def _rows(node: ast.AST, blocks: dict[str, list[ast.AST]]) -> range:
    first = _first_row(node)
    if not blocks:
        return range(first, getattr(node, "end_lineno", first) + 1)
    first_inside = _first_row(next(iter(blocks.values()))[0])
    return range(first, max(first + 1, first_inside))


def _key(node: ast.AST, blocks: dict[str, list[ast.AST]]) -> str:
    if isinstance(node, ast.AnnAssign) and node.value:
        return f"{ast.unparse(node.target)} = {ast.unparse(node.value)}"
    head = copy.copy(node)
    for name in blocks:
        setattr(head, name, [])
    if isinstance(head, ast.FunctionDef | ast.AsyncFunctionDef):
        head.returns = None
        for argument in ast.walk(head.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
    return ast.unparse(head).strip()

"""A test of a built-in suite as one script: the test, and just the helpers and the model that it uses."""

import ast
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

from pinbump.jobs.invocation import BUILTIN

_HELPERS = "pinbump_suites"
_NODE_ID = re.compile(r"(\w+/test_\w+)\.py::(test_\w+)(?:\[(\w+)\])?")
_FIXTURES = {"observe": "lambda name, value: None", "tmp_path": "pathlib.Path(tempfile.mkdtemp())"}


@dataclass
class _Module:
    lines: list[str]
    definitions: dict[str, ast.stmt] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)  # name: the statement that imports it
    # name: a module of the suites, and the name in it unless the module itself was imported
    borrowed: dict[str, tuple[str, str]] = field(default_factory=dict)


def script_of(nodeid: str, accelerator: str) -> str:
    """Nothing for a test of the user's own model, or for anything else that is not a built-in test."""
    named = _NODE_ID.fullmatch(nodeid)
    if not named or not _path(module := named[1].replace("/", ".")).is_file():
        return ""
    test = _read(module).definitions.get(named[2])
    if not isinstance(test, ast.FunctionDef):
        return ""
    bundle = _Bundle()
    bundle.add(module, test.name)
    arguments = []
    for parameter in test.args.args:
        value = _FIXTURES.get(parameter.arg) or _value(bundle, module, test, parameter.arg, named[3] or "")
        if not value:
            return ""
        arguments.append(f"{parameter.arg}={value}")
    call = f"{test.name}({', '.join(arguments)})"
    if "tempfile." in call:
        bundle.imports |= {"import pathlib", "import tempfile"}
    if accelerator != "cpu":
        bundle.imports.add("import os")
        call = f'os.environ["PINBUMP_ACCELERATOR"] = "{accelerator}"\n    {call}'
    return bundle.text() + f'\n\n\nif __name__ == "__main__":\n    {call}\n'


def _value(bundle: "_Bundle", module: str, test: ast.FunctionDef, parameter: str, case: str) -> str:
    """The source of the argument that pytest passed for this case."""
    if parameter == "model":
        for home in (module, *(home for home, name in _read(module).borrowed.values() if not name)):
            if (home == module or ".models." in home) and case in _read(home).definitions:
                bundle.add(home, case)
                return case
        return ""
    for decorator in test.decorator_list:
        if isinstance(decorator, ast.Call) and decorator.keywords and decorator.keywords[0].arg == "ids":
            ids, values = ast.literal_eval(decorator.keywords[0].value), ast.literal_eval(decorator.args[1])
            return repr(values[ids.index(case)]) if case in ids else ""
    return repr(case) if case else ""


class _Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._chosen: dict[str, set[str]] = {}  # module: its definitions that the script needs
        self._qualified: dict[str, set[str]] = {}  # module: those that are written `module.name`

    def add(self, module: str, name: str) -> None:
        source = _read(module)
        if name in source.foreign:
            self.imports.add(source.foreign[name])
        elif name in source.borrowed and source.borrowed[name][1]:
            self.add(*source.borrowed[name])
        elif name in source.definitions and name not in self._chosen.setdefault(module, set()):
            self._chosen[module].add(name)
            self._add_uses(module, source.definitions[name])

    def _add_uses(self, module: str, definition: ast.stmt) -> None:
        parts: list[ast.AST] = [definition]
        if isinstance(definition, ast.FunctionDef) and definition.name.startswith("test_"):
            parts = [definition.args, *definition.body]  # without pytest's decorators
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(node, ast.Name):
                self.add(module, node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                home, name = _read(module).borrowed.get(node.value.id, ("", ""))
                if home and not name:
                    self._qualified.setdefault(home, set()).add(node.attr)
                    self.imports.add("import types")
                    self.add(home, node.attr)

    def text(self) -> str:
        ordered: list[str] = []
        for module in self._chosen:
            _after_its_imports(module, ordered)
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        parts = ["\n".join(["from __future__ import annotations", "", *imports])]  # as the suites have it
        for module in (module for module in ordered if module in self._chosen):
            source = _read(module)
            chosen = [node for name, node in source.definitions.items() if name in self._chosen[module]]
            parts += [_source(source, node) for node in chosen]
            if members := ", ".join(f"{name}={name}" for name in sorted(self._qualified.get(module, ()))):
                parts.append(f"{module.rpartition('.')[2]} = types.SimpleNamespace({members})")
        text = parts[0]
        for before, part in pairwise(parts):
            text += ("\n\n\n" if "\n" in before + part else "\n") + part
        return text


def _after_its_imports(module: str, ordered: list[str]) -> None:
    if module not in ordered:
        for home, _ in _read(module).borrowed.values():
            _after_its_imports(home, ordered)
        ordered.append(module)


def _source(module: _Module, node: ast.stmt) -> str:
    first = node.lineno
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("test_"):
        first = min(each.lineno for each in (node, *node.decorator_list))
    return "\n".join(module.lines[first - 1 : node.end_lineno])


def _path(module: str) -> Path:
    return BUILTIN.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _read(name: str) -> _Module:
    text = _path(name).read_text("utf-8")
    module = _Module(text.split("\n"))
    for node in ast.parse(text).body:
        match node:
            case ast.FunctionDef(defined) | ast.ClassDef(defined):
                module.definitions[defined] = node
            case ast.Assign([ast.Name(defined)]) | ast.AnnAssign(ast.Name(defined)):
                module.definitions[defined] = node
            case ast.Import(aliases):
                for alias in aliases:
                    module.foreign[alias.asname or alias.name.partition(".")[0]] = ast.unparse(node)
            case ast.ImportFrom(str(home), aliases):
                for alias in aliases:
                    _note_import(module, home, alias)
    return module


def _note_import(module: _Module, home: str, alias: ast.alias) -> None:
    name = alias.asname or alias.name
    if not home.startswith(_HELPERS):
        module.foreign[name] = f"from {home} import {ast.unparse(alias)}"
    elif _path(f"{home}.{alias.name}").is_file():
        module.borrowed[name] = (f"{home}.{alias.name}", "")
    else:
        module.borrowed[name] = (home, alias.name)

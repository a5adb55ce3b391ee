"""What `init` reads of a project. Nothing of the project is run."""

import ast
import configparser
import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from pinbump.matrix import declared
from pinbump.matrix.declared import ProjectPart
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, read_pyproject
from pinbump.util.walk import source_files

CONDA_FILES = ("environment.yml", "environment.yaml", "conda.yml", "conda.yaml")


@dataclass
class StarterFiles:
    root: Path

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.root)

    @cached_property
    def names(self) -> list[str]:
        return source_files(self.root)

    def text(self, name: str) -> str:
        try:
            return decode((self.root / name).read_bytes())
        except OSError:
            return ""

    def ini(self, name: str) -> configparser.RawConfigParser:
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        with contextlib.suppress(configparser.Error):  # its own tool will explain
            parser.read_string(self.text(name))
        return parser

    @cached_property
    def conda(self) -> tuple[str, list[Any]]:
        """The name of conda's environment file, and its dependencies."""
        for name in CONDA_FILES:
            with contextlib.suppress(yaml.YAMLError):
                document = yaml.safe_load(self.text(name))
                if isinstance(document, dict) and isinstance(document.get("dependencies"), list):
                    return name, document["dependencies"]
        return "", []

    @cached_property
    def _setup_nodes(self) -> list[ast.AST]:
        try:
            return list(ast.walk(ast.parse(self.text("setup.py"))))
        except (SyntaxError, ValueError):
            return []

    def setup_argument(self, name: str) -> ast.expr | None:
        for node in self._setup_nodes:
            if isinstance(node, ast.keyword) and node.arg == name:
                return self._value_of(node.value)
        return None

    def _value_of(self, expression: ast.expr) -> ast.expr:
        """What a variable is first given."""
        if isinstance(expression, ast.Name):
            for node in self._setup_nodes:
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == expression.id:
                    return node.value
        return expression

    def strings(self, expression: ast.expr | None) -> list[str] | None:
        """None if only running setup.py would tell."""
        if expression is None:
            return []
        try:
            value = ast.literal_eval(self._value_of(expression))
        except (ValueError, TypeError):
            return None
        return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """Each extra, with as many of its requirements as can be read."""
        extras = {}
        for name in declared.extras_in(self.pyproject):
            extras[name] = self.requirements(main=True, extras=(name,))
            extras[name] = [line for line in extras[name] if line not in self.requirements(main=True)]
        settings = self.ini("setup.cfg")
        if settings.has_section("options.extras_require"):
            extras |= {
                name: text.strip().splitlines() for name, text in settings.items("options.extras_require")
            }
        table = self.setup_argument("extras_require")
        if isinstance(table, ast.Dict):
            for key, value in zip(table.keys, table.values, strict=True):
                if isinstance(key, ast.Constant):
                    extras[str(key.value)] = self.strings(value) or []
        for node in self._setup_nodes:  # extras["test"] = ...
            match node:
                case ast.Assign([ast.Subscript(ast.Name(variable), ast.Constant(key_name))], value):
                    if "extras" in variable.lower():
                        extras[str(key_name)] = self.strings(value) or []
        return extras

    def requirements(
        self, *, main: bool, groups: tuple[str, ...] = (), extras: tuple[str, ...] = ()
    ) -> list[str]:
        """Those that pyproject.toml declares. A run explains a table that is malformed."""
        try:
            return ProjectPart(self.root / PYPROJECT, main, groups, extras).lines()
        except ValueError:
            return []

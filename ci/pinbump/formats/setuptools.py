"""What setup.py and setup.cfg declare, as far as can be told without running the script."""

import ast
import configparser
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pinbump.util.decoding import decode
from pinbump.util.text import one_line


@dataclass
class Setup:
    """A file that is missing or malformed declares nothing. `problems` says which were malformed."""

    folder: Path

    def __post_init__(self) -> None:
        self.problems: list[str] = []
        self.script = self._text("setup.py")
        self._nodes: list[ast.AST] = []
        self._settings = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        try:
            self._nodes += ast.walk(ast.parse(self.script))
        except (SyntaxError, ValueError) as error:
            self.problems.append(f"setup.py: {error}")
        try:
            self._settings.read_string(self._text("setup.cfg"))
        except configparser.Error as error:
            self.problems.append(f"setup.cfg: {one_line(str(error))}")

    def _text(self, name: str) -> str:
        return decode((self.folder / name).read_bytes()) if (self.folder / name).is_file() else ""

    @property
    def name(self) -> str:
        names = [self._settings.get("metadata", "name", fallback=""), *(self.whole("name") or ())]
        return next(filter(None, names), "")

    @property
    def imports_torch(self) -> bool:
        in_script = re.search(r"(?m)(^|[;:])\s*(import|from) torch\b", self.script)
        return bool(in_script) or any("torch" in line for line in self.in_script("setup_requires"))

    def in_settings(self, option: str) -> list[str]:
        """The lines of an option in setup.cfg. One that names files is given as `-r FILE`."""
        value = self._settings.get("options", option, fallback="").strip()
        if value.startswith("file:"):
            return [f"-r {each.strip()}" for each in value.removeprefix("file:").split(",")]
        return value.splitlines()

    def in_script(self, argument: str) -> list[str]:
        """Every string in an argument of setup(), and in the variables that it names."""
        values = self._arguments(argument)
        names = [each for value in values for each in ast.walk(value) if isinstance(each, ast.Name)]
        nodes = [each for value in (*values, *map(self._value_of, names)) for each in ast.walk(value)]
        return [
            each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]

    def whole(self, argument: str) -> list[str] | None:
        """The strings that an argument of setup() consists of. None if only running it would tell."""
        values = self._arguments(argument)
        return self._literal(values[0]) if values else []

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """Each extra, with its requirements where those can be read."""
        extras = {}
        if self._settings.has_section("options.extras_require"):
            for name, text in self._settings.items("options.extras_require"):
                extras[name] = text.strip().splitlines()
        for table in map(self._value_of, self._arguments("extras_require")):
            for key, value in (
                zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
            ):
                if isinstance(key, ast.Constant):
                    extras[str(key.value)] = self._literal(value) or []
        for node in self._nodes:  # extras["test"] = ...
            match node:
                case ast.Assign([ast.Subscript(ast.Name(variable), ast.Constant(key_name))], value):
                    if "extras" in variable.lower():
                        extras[str(key_name)] = self._literal(value) or []
        return extras

    def _arguments(self, name: str) -> list[ast.expr]:
        calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        calls = [call for call in calls if ast.unparse(call.func).endswith(("setup", "dict"))]
        return [keyword.value for call in calls for keyword in call.keywords if keyword.arg == name]

    def _value_of(self, expression: ast.expr) -> ast.expr:
        """What a variable is first given."""
        if isinstance(expression, ast.Name):
            for node in self._nodes:
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == expression.id:
                    return node.value
        return expression

    def _literal(self, expression: ast.expr) -> list[str] | None:
        try:
            value = ast.literal_eval(self._value_of(expression))
        except (ValueError, TypeError):
            return None
        return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]

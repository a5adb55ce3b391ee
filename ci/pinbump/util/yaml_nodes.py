"""YAML as text with line numbers. Scalars stay as typed, so that 2.10 never becomes 2.1."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from pinbump.util.errors import InputError
from pinbump.util.text import one_line, suggest

SIZE_LIMIT = 1 << 20
_VALUE_LIMIT = 100_000
_DEPTH_LIMIT = 50
_MERGE, _NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


@dataclass(frozen=True)
class Node:
    """A value in the file. `name` is what an error calls it."""

    raw: yaml.Node
    file: str
    name: str
    line: int

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {message}")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_empty(self) -> bool:
        return self.raw.tag == _NULL

    def text(self, *, may_be_empty: bool = False) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.error(f"{self.name} takes one value, not a {'list' if self.is_list else 'mapping'}.")
        value = "" if self.is_empty else str(self.raw.value)
        if "\0" in value:
            raise self.error(f"{self.name} holds a NUL character. Remove it.")
        if not may_be_empty and not (value := value.strip()):
            raise self.error(f"{self.name} is empty. Give it a value or remove it.")
        return value

    def choice(self, choices: Collection[str], aliases: Mapping[str, str] | None = None) -> str:
        word = self.text().lower()
        word = (aliases or {}).get(word, word)
        if word not in choices:
            raise self.error(f"{self.name} cannot be `{one_line(self.text())}`. {suggest(word, choices)}")
        return word

    def boolean(self) -> bool:
        return _BOOLEANS[self.choice(_BOOLEANS)]

    def seconds(self) -> float:
        text = self.text().lower()
        unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1])
        try:
            value = float(text[:-1]) * unit if unit else float(text)
        except ValueError:
            value = math.nan
        if not 0 < value <= 30 * 86400:
            raise self.error(f"{self.name} is a time above zero, such as 600 or 10m, not `{one_line(text)}`.")
        return value

    def whole_number(self) -> int:
        if not ((text := self.text()).isascii() and text.isdigit() and len(text) < 7):
            raise self.error(f"{self.name} is a whole number, such as 2, not `{one_line(text)}`.")
        return int(text)

    def items(self) -> list["Node"]:
        """One value stands for a list of one."""
        if not self.is_list:
            return [] if self.is_empty else [self]
        return [
            Node(item, self.file, f"an entry of {self.name}", item.start_mark.line + 1)
            for item in self.raw.value
        ]

    def entries(self) -> dict[str, "Node"]:
        """A mapping whose keys the user chooses."""
        return {} if self.is_empty else self._merged()

    def fields(self, allowed: Collection[str], aliases: Mapping[str, str] | None = None) -> dict[str, "Node"]:
        """A mapping whose keys are fixed."""
        fields: dict[str, Node] = {}
        for typed, node in self.entries().items():
            key = typed.lower().replace("-", "_")
            key = (aliases or {}).get(key, key)
            if key in fields:
                raise node.error(f"`{key}` is given twice, first on line {fields[key].line}. Keep one.")
            if key in allowed:
                fields[key] = node
            elif not typed.startswith(("x-", ".")):  # such keys only hold anchors
                raise node.error(f"unknown key `{one_line(typed)}` in {self.name}. {suggest(key, allowed)}")
        return fields

    def _merged(self) -> dict[str, "Node"]:
        if not self.is_mapping:
            raise self.error(f"{self.name} takes `key: value` pairs. Check the indent and the colons.")
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in self.raw.value:
            line = key.start_mark.line + 1
            if key.tag == _MERGE:
                for source in Node(value, self.file, "`<<`", line).items():
                    inherited = source._merged() | inherited
                continue
            name = Node(key, self.file, "a key", line).text()
            node = Node(value, self.file, f"`{one_line(name)}`", line)
            if name in own:
                raise node.error(f"{node.name} is given twice, first on line {own[name].line}. Keep one.")
            own[name] = node
        return inherited | own


def read_document(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except FileNotFoundError:
        raise InputError(
            f"{path}: no such file. `pinbump init` writes one, and --matrix names another."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return parse_document(data, str(path))


def parse_document(data: bytes, file: str) -> Node:
    if len(data) > SIZE_LIMIT:
        raise InputError(f"{file}:1: the file is larger than {SIZE_LIMIT >> 20} MiB. Is it the right one?")
    try:
        root = yaml.compose(data, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, file) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{file}:{line}: unreadable character ({error.reason}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{file}:1: the file is nested too deeply. Check its brackets.") from None
    if root is None:
        raise InputError(f"{file}:1: the file is empty. It needs `baseline` and `candidates`.")
    _check_extent(root, file)
    return Node(root, file, "the matrix", 1)


@contextlib.contextmanager
def noting_pasted_spaces(path: Path) -> Iterator[None]:
    """YAML takes a no-break space for a letter, and the error that follows would mislead."""
    try:
        yield
    except InputError as error:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= SIZE_LIMIT else b""
        if not (found := re.search(rb"(?m)^(?: *-?|[^#\"'\n]*:)\xc2\xa0", data)):
            raise
        line = data.count(b"\n", 0, found.end()) + 1
        raise InputError(f"{error} Line {line} has a no-break space: type a plain one.") from None


def _check_extent(root: yaml.Node, file: str) -> None:
    """Aliases let a short file stand for a huge or an endless one."""
    pending, values = [(root, 1)], 1
    while pending:
        node, depth = pending.pop()
        inner = [] if isinstance(node, yaml.ScalarNode) else node.value
        inner = [part for pair in inner for part in pair] if isinstance(node, yaml.MappingNode) else inner
        place = f"{file}:{node.start_mark.line + 1}"
        if depth > _DEPTH_LIMIT:
            raise InputError(
                f"{place}: this is nested too deeply, or an alias loops. The limit is {_DEPTH_LIMIT}."
            )
        if (values := values + len(inner)) > _VALUE_LIMIT:
            raise InputError(
                f"{place}: with its aliases spelt out, the file has over {_VALUE_LIMIT:,} values."
            )
        pending += [(each, depth + 1) for each in inner]


def _syntax_error(error: yaml.MarkedYAMLError, file: str) -> InputError:
    problem = str(error.problem)
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "'\\t'" in problem:
        return InputError(f"{file}:{line}: YAML allows no tab here. Use spaces.")
    if "'`'" in problem:
        return InputError(f"{file}:{line}: no value starts with a backtick. Remove any ``` lines.")
    start = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return InputError(
        f"{file}:{line}: this is not valid YAML: {problem}{start}. Check the indent and the brackets, "
        "and quote a value that starts with a symbol or holds `: `, `[` or `,`."
    )

"""The pieces that keys.py is built from. Each one both reads a value and describes it in JSON Schema."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pinbump.util.yaml_nodes import Node

Schema = dict[str, Any]


@dataclass(frozen=True)
class Form:
    """A type of value. `read` returns it checked, or raises `node.error(...)`."""

    read: Callable[[Node], Any]
    schema: Schema


@dataclass(frozen=True)
class Key:
    name: str
    form: Form
    description: str
    default: Any = None  # with None, a key that is not given has no value
    aliases: tuple[str, ...] = ()
    if_missing: str = ""  # makes the key required, and is the error


@dataclass(frozen=True)
class Fields:
    """A mapping that has been read. `"key" in fields` says whether the user gave that key."""

    node: Node
    nodes: dict[str, Node]  # of the given keys, for the line of an error
    values: dict[str, Any]  # of the given keys, and the defaults of the others

    def __contains__(self, key: str) -> bool:
        return key in self.nodes

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def get(self, key: str, default: Any) -> Any:
        return self.values.get(key, default)

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in keys}


class Table:
    """A mapping with fixed keys. With `short`, a bare value stands for that key alone."""

    def __init__(self, *keys: Key, short: str = "") -> None:
        self.keys = {key.name: key for key in keys}
        self._short = short
        self._aliases = {alias: key.name for key in self.keys.values() for alias in key.aliases}

    def read(self, node: Node) -> Fields:
        return self.read_nodes(node, self.nodes(node))

    def nodes(self, node: Node) -> dict[str, Node]:
        """The given keys under their own names, with their values still unread."""
        if self._short and not node.is_mapping:
            return {self._short: node}
        return node.fields(self.keys, self._aliases)

    def read_nodes(self, node: Node, nodes: dict[str, Node]) -> Fields:
        values = {}
        for name, key in self.keys.items():
            if name in nodes:
                values[name] = key.form.read(nodes[name])
            elif key.if_missing:
                raise node.error(key.if_missing)
            elif key.default is not None:
                values[name] = key.default
        return Fields(node, nodes, values)

    @property
    def schema(self) -> Schema:
        properties = {}
        for name, key in self.keys.items():
            properties[name] = {"description": key.description, **key.form.schema}
            if isinstance(key.default, str | int | float):
                properties[name]["default"] = key.default
        schema = object_schema(properties)
        required = [name for name, key in self.keys.items() if key.if_missing]
        if required:
            schema["required"] = required
        if self._short:
            return {"anyOf": [schema, self.keys[self._short].form.schema]}
        return schema


def object_schema(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": {r"^(x-|\.)": {}},
        "additionalProperties": False,
    }


def list_schema(item: Schema) -> Schema:
    return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}


def named_schema(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


TEXT = Form(Node.text, {"type": "string", "minLength": 1})
PATH = Form(lambda node: os.path.expanduser(node.text()), TEXT.schema)  # noqa: PTH111
# An editor takes an unquoted 2.10 or 1 for a number. pinbump reads it as it was typed.
WORD = Form(Node.text, {"type": ["string", "number", "boolean"]})
BOOLEAN = Form(Node.boolean, {"type": "boolean"})
WHOLE_NUMBER = Form(Node.whole_number, {"type": "integer", "minimum": 0})
SECONDS = Form(
    Node.seconds, {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": r"^[\d.]+ ?[smh]?$"}
)


def choice(words: Collection[str], aliases: Mapping[str, str] | None = None) -> Form:
    return Form(lambda node: node.choice(words, aliases), {"enum": [*words, *(aliases or ())]})


def list_of(item: Form) -> Form:
    """Gives a tuple. One value stands for a list of one, and nothing for an empty list."""

    def read(node: Node) -> tuple[Any, ...]:
        return tuple(item.read(each) for each in node.items())

    return Form(read, list_schema(item.schema))


def one_or_more(item: Form) -> Form:
    """As `list_of`, but it must not be empty, and repeats are dropped."""

    def read(node: Node) -> tuple[Any, ...]:
        if not node.items():
            raise node.error(f"{node.name} is empty. Give it a value or remove it.")
        return tuple(dict.fromkeys(item.read(each) for each in node.items()))

    return Form(read, list_schema(item.schema))


def mapping(table: Table, build: Callable[[Fields], Any] | None = None) -> Form:
    """Gives the table's Fields, or what `build` makes of them. Rules that span keys belong in `build`."""
    if build is None:
        return Form(table.read, table.schema)
    return Form(lambda node: build(table.read(node)), table.schema)


def record(model: Callable[..., Any], table: Table) -> Form:
    """Gives a dataclass whose fields have the names of the table's keys."""
    return mapping(table, lambda fields: model(**fields.values))

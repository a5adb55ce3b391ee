"""The one reader of a project's pyproject.toml, and of TOML settings like it."""

from pathlib import Path
from typing import Any

import tomli

from pinbump.util.decoding import decode
from pinbump.util.errors import InputError

PYPROJECT = "pyproject.toml"


class MalformedToml(InputError):
    """The file is there, and cannot be parsed."""


def read_toml(path: Path) -> dict[str, Any]:
    """A file that is missing or cannot be opened is empty. Raises MalformedToml."""
    try:
        data = path.read_bytes()
    except OSError:
        return {}
    try:
        return tomli.loads(decode(data, errors="strict"))
    except (ValueError, RecursionError) as error:
        raise MalformedToml(f"{path}: {error}. Fix that file first.") from None


def read_pyproject(folder: Path, *, ignore_errors: bool = False) -> dict[str, Any]:
    """With `ignore_errors` a malformed file is empty too. Use it where uv will explain the mistake."""
    try:
        return read_toml(folder / PYPROJECT)
    except MalformedToml:
        if ignore_errors:
            return {}
        raise


def table_at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """`table_at(pyproject, "tool", "uv")` is [tool.uv]. It is empty if that is missing or is no table."""
    table = document
    for key in keys:
        inner = table.get(key)
        if not isinstance(inner, dict):
            return {}
        table = inner
    return table

"""The `pins` key of matrix.yaml."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from pinbump.model.settings import PinPattern, PinSettings
from pinbump.util.text import one_line
from pinbump.util.yaml_nodes import Node, read_document


def settings_in(folder: Path) -> PinSettings:
    """The settings of a folder's matrix.yaml. The file is optional, and its other keys are not checked."""
    path = folder / "matrix.yaml"
    document = read_document(path) if path.is_file() else None
    entries = document.entries() if document and document.is_mapping else {}
    return read_settings(next((node for key, node in entries.items() if key.lower() == "pins"), None))


def read_settings(node: Node | None) -> PinSettings:
    if node is None:
        return PinSettings()
    fields = node.fields(("patterns", "ignore"), {"pattern": "patterns", "exclude": "ignore"})
    patterns = tuple(map(_read_pattern, fields["patterns"].items())) if "patterns" in fields else ()
    return PinSettings(patterns, _read_globs(fields["ignore"]) if "ignore" in fields else ())


def _read_globs(node: Node) -> tuple[str, ...]:
    return tuple(re.sub(r"^\./", "/", item.text().replace("\\", "/")) for item in node.items())


def _read_pattern(node: Node) -> PinPattern:
    aliases = {"pattern": "regex", "file": "files"}
    fields = node.fields(("regex", "package", "files"), aliases) if node.is_mapping else {"regex": node}
    if "regex" not in fields:
        raise node.error("a pattern needs a `regex`, as in {regex: 'PT=([0-9.]+)', package: torch}.")
    typed = fields["regex"]
    try:
        regex = re.compile(typed.text(), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise typed.error(f"`{one_line(typed.text())}` is not a regular expression: {error}.") from None
    if not regex.groups:
        raise typed.error("the pattern has no group. Put the version in parentheses, as in 'PT=([0-9.]+)'.")
    return PinPattern(
        regex,
        canonicalize_name(fields["package"].text()) if "package" in fields else PinPattern.package,
        _read_globs(fields["files"]) if "files" in fields else PinPattern.files,
    )

"""The forms of the smaller keys: variables, addresses, `known`, `pins` and `runners`."""

import os
import re
from datetime import date
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from pinbump.matrix.axes import SYSTEM_ALIASES
from pinbump.matrix.forms import TEXT, WORD, Fields, Form, list_schema, named_schema
from pinbump.model.settings import Known
from pinbump.util.text import one_line
from pinbump.util.yaml_nodes import Node


def _read_env(node: Node) -> dict[str, str]:
    variables = {}
    for name, value in node.entries().items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise value.error(f"{value.name} is not a variable's name. Use letters, digits and `_`.")
        variables[name] = value.text(may_be_empty=True)
    return variables


def _read_index_url(node: Node) -> str:
    # Only the profile that is used needs its variables to be set, so they are expanded later.
    if "${" in node.text():
        return node.text()
    return expanded_index_url(node)


def expanded_index_url(node: Node) -> str:
    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise node.error(f"{node.name} uses the environment variable {found[1]}, which is not set.")
        return os.environ[found[1]]

    url = re.sub(r"\$\{(\w+)\}", variable, node.text()).rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        usable = False
    if not usable:
        raise node.error(
            f"{node.name} is an address that starts with https://, http:// or file://. "
            "Percent-encode any symbol in a password."
        )
    return url


def _read_link(node: Node) -> str:
    if not node.text().startswith(("https://", "http://")):
        raise node.error("`link` is a web address that starts with https://.")
    return node.text()


def _read_date(node: Node) -> date:
    try:
        return date.fromisoformat(node.text())
    except ValueError:
        raise node.error(f"{node.name} is a date written year first, such as 2027-01-31.") from None


def build_known(fields: Fields) -> Known:
    if not any(key in fields for key in ("test", "cause", "cell")):
        raise fields.node.error("a `known` entry needs `test`, `cause` or `cell`, to say what it covers.")
    entry = Known(**fields.values)
    if not entry.label.strip():
        raise fields.node.error("a `known` entry needs `reason`, or a `link` to its bug report.")
    return entry


def _read_pin_regex(node: Node) -> re.Pattern[str]:
    try:
        regex = re.compile(node.text(), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise node.error(f"`{one_line(node.text())}` is not a regular expression: {error}.") from None
    if not regex.groups:
        raise node.error("the pattern has no group. Put the version in parentheses, as in 'PT=([0-9.]+)'.")
    return regex


def _read_glob(node: Node) -> str:
    return re.sub(r"^\./", "/", node.text().replace("\\", "/"))


def by_cell(value: Form) -> Form:
    """Gives pairs of a glob, over a cell's id, accelerator or OS, and its value."""

    def read(node: Node) -> tuple[tuple[str, object], ...]:
        pairs = []
        for typed, entry in node.entries().items():
            pairs.append((SYSTEM_ALIASES.get(typed.lower(), typed.lower()), value.read(entry)))
        return tuple(pairs)

    return Form(read, named_schema(value.schema))


def _read_labels(node: Node) -> tuple[str, ...]:
    return tuple(label.text() for label in node.items() or [node])  # so that no label at all is an error


ENV = Form(_read_env, named_schema(WORD.schema))
INDEX_URL = Form(_read_index_url, TEXT.schema)
LINK = Form(_read_link, {"type": "string", "pattern": "^https?://"})
DATE = Form(_read_date, {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"})
PIN_REGEX = Form(_read_pin_regex, TEXT.schema)
GLOB = Form(_read_glob, TEXT.schema)
PACKAGE = Form(lambda node: canonicalize_name(node.text()), TEXT.schema)
LOWER_CASE = Form(lambda node: node.text().lower(), WORD.schema)
RUNNERS = by_cell(Form(_read_labels, list_schema(TEXT.schema)))

"""The `checks` key: a list of checks, or a mapping that also says what they pass over."""

from collections.abc import Sequence
from dataclasses import replace

from pinbump.matrix import values
from pinbump.matrix.forms import Form, Key, Table, choice, list_of
from pinbump.model.outcomes import Advisory
from pinbump.model.settings import CHECKS, Suite
from pinbump.util.yaml_nodes import Node

_NAMES = list_of(choice(CHECKS))
_SETTINGS = Table(
    Key("run", _NAMES, "The checks to run", CHECKS),
    Key(
        "ignore", list_of(values.GLOB), "Globs of the files and names to pass over", (), aliases=("exclude",)
    ),
    short="run",
)
_ADVISORY = choice([kind.value for kind in Advisory])


def check_suites(names: Sequence[str] = CHECKS, ignore: tuple[str, ...] = ()) -> tuple[Suite, ...]:
    return tuple(Suite(name, "check", (name,), ignore=ignore) for name in CHECKS if name in names)


def beside(checks: Sequence[Suite], suites: Sequence[Suite]) -> tuple[Suite, ...]:
    """The checks, under names that are free. A project may well have a suite called `api`."""
    taken = {suite.name.lower() for suite in suites}
    named = []
    for check in checks:
        name = check.name
        while name in taken:
            name += "-check"
        named.append(replace(check, name=name))
    return tuple(named)


def _read_checks(node: Node) -> tuple[Suite, ...]:
    fields = _SETTINGS.read(node)
    if fields["ignore"] and not fields["run"]:
        raise node.error(
            "`run` is empty, so there is nothing to ignore. Write `checks: []`, or name a check."
        )
    return check_suites(fields["run"], fields["ignore"])


CHECK_LIST = Form(_read_checks, _SETTINGS.schema)
ADVISORIES = list_of(Form(lambda node: Advisory(_ADVISORY.read(node)), _ADVISORY.schema))

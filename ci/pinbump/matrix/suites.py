"""The entries of `suites`."""

import re
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath

from pinbump.matrix.forms import (
    TEXT,
    WHOLE_NUMBER,
    WORD,
    Fields,
    Form,
    Table,
    choice,
    list_schema,
    named_schema,
)
from pinbump.matrix.install_steps import split_words
from pinbump.model.runners import RUNNERS, Runner
from pinbump.model.settings import BUILTIN_SUITES, COMPANIONS_JOB, Suite
from pinbump.util.text import suggest
from pinbump.util.yaml_nodes import Node

_KINDS = ("builtin", *(kind for kind, runner in RUNNERS.items() if runner.is_users))
_SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "2>&1"}
MOST_SHARDS = 256  # the jobs that one GitHub matrix may have
_BUILTIN_NAME = choice(BUILTIN_SUITES)


def default_suites(installs_executorch: bool) -> tuple[Suite, ...]:
    names = [name for name in BUILTIN_SUITES if name != "tosa" or installs_executorch]
    return tuple(Suite(name, "builtin", workers=None) for name in names)


def suite_list(table: Table) -> Form:
    """Suites by name, or a list of built-in ones."""
    one_kind = {"oneOf": [{"required": [kind]} for kind in _KINDS]}
    suite = {"anyOf": [table.schema | one_kind, {"const": "builtin"}]}
    schema = {"anyOf": [named_schema(suite), list_schema(_BUILTIN_NAME.schema), {"const": "none"}]}
    return Form(lambda node: _read_suites(node, table), schema)


def _read_suites(node: Node, table: Table) -> tuple[Suite, ...]:
    if not (node.is_mapping or node.is_list or node.is_empty) and node.text().lower() == "none":
        return ()
    if node.is_mapping:
        suites = [_read_suite(name, entry, table) for name, entry in node.entries().items()]
    else:
        suites = [Suite(_BUILTIN_NAME.read(item), "builtin", workers=None) for item in node.items()]
    if not suites:
        raise node.error("`suites` is empty, so nothing would be tested. List one, or remove the key.")
    if len({suite.name.lower() for suite in suites}) < len(suites):
        raise node.error("two suites have one name, letter case aside. Rename one.")
    return tuple(suites)


def _read_suite(name: str, node: Node, table: Table) -> Suite:
    is_taken = name.lower() in (COMPANIONS_JOB, "setup")
    if is_taken or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", name):
        raise node.error(
            f"{node.name} cannot name a suite. Use letters, digits, `.`, `_` and `-`; "
            f"`{COMPANIONS_JOB}` and `setup` are taken."
        )
    if not node.is_mapping:
        if node.is_list or node.text().lower() != "builtin":
            raise node.error(f"the suite {node.name} is `builtin`, {{pytest: PATH}} or {{command: [...]}}.")
        return _builtin(name, node)
    return _build_suite(name, table.read(node))


def _build_suite(name: str, fields: Fields) -> Suite:
    node = fields.node
    kinds = [kind for kind in _KINDS if kind in fields]
    if len(kinds) != 1 or not fields.get("builtin", True):
        keys = ", ".join(f"`{kind}`" for kind in _KINDS[1:])
        raise node.error(f"the suite {node.name} needs one of {keys} and `builtin: true`.")
    kind, runner = kinds[0], RUNNERS[kinds[0]]
    if "workers" in fields and not runner.selects_tests:
        raise fields.nodes["workers"].error(
            "`workers` belongs to a pytest suite. Pass the command its own option."
        )
    if fields.get("shards", 1) > 1 and not runner.selects_tests:
        raise fields.nodes["shards"].error(
            f"pinbump cannot split a {kind} into `shards`. Make a suite of each part."
        )
    if "junit" in fields and "command" not in fields:
        raise fields.nodes["junit"].error(
            "`junit` belongs to a `command` suite. pytest's results are read directly."
        )
    if runner.is_users:
        suite = Suite(name, kind, fields[kind], timeout=runner.timeout)
    else:
        suite = _builtin(name, node)
    suite = replace(suite, **fields.without(*_KINDS))
    if "job_timeout" in fields:
        return suite
    return replace(suite, job_timeout=max(suite.job_timeout, suite.timeout))


def _builtin(name: str, node: Node) -> Suite:
    if name.lower() not in BUILTIN_SUITES:
        raise node.error(f"there is no built-in suite {node.name}. {suggest(name, BUILTIN_SUITES)}")
    return Suite(name.lower(), "builtin", workers=None)


def _read_junit_path(node: Node) -> str:
    path = node.text()
    if PureWindowsPath(path).anchor or ".." in PurePosixPath(path.replace("\\", "/")).parts:
        raise node.error("`junit` is a path inside the project, such as build/out.xml.")
    return path


def _read_workers(node: Node) -> int | None:
    return None if node.text().lower() == "auto" else node.whole_number()


def _read_shards(node: Node) -> int:
    shards = node.whole_number()
    if not 1 <= shards <= MOST_SHARDS:
        raise node.error(f"`shards` is a number from 1 to {MOST_SHARDS}.")
    return shards


def _read_runner(node: Node) -> tuple[str, ...]:
    labels = tuple(label.text() for label in node.items())
    if not labels:
        raise node.error("`runner` is empty. Give the runner's labels, or remove the key.")
    return labels


def _read_command(node: Node) -> tuple[str, ...]:
    words = _read_words(node)
    if not node.is_list and _SHELL_WORDS.intersection(words):
        raise node.error('a command runs with no shell. For one, write [bash, -c, "..."].')
    return words


def _read_words(node: Node) -> tuple[str, ...]:
    if node.is_list:
        words = [item.text(may_be_empty=True) for item in node.items()]
    else:
        try:
            words = split_words(node.text())
        except ValueError as error:
            raise node.error(
                f"{node.name} cannot be split into words: {error}. Write it as a list."
            ) from None
    if not words or not words[0]:
        raise node.error(f"{node.name} is empty. Say what to run.")
    return tuple(words)


def form_of(runner: Runner) -> Form:
    """How a suite says what this runner is to run."""
    if runner.script:
        return Form(lambda node: (node.text(),), TEXT.schema)
    return WORDS if runner.selects_tests else COMMAND


WORDS = Form(_read_words, list_schema(WORD.schema))
COMMAND = Form(_read_command, WORDS.schema)
JUNIT_PATH = Form(_read_junit_path, TEXT.schema)
SHARDS = Form(_read_shards, WHOLE_NUMBER.schema)
RUNNER = Form(_read_runner, list_schema(TEXT.schema))
WORKERS = Form(_read_workers, {"anyOf": [WHOLE_NUMBER.schema, {"const": "auto"}]})

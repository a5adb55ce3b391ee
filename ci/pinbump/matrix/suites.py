"""The entries of `suites`."""

import re
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath

from pinbump.matrix.axes import read_env
from pinbump.matrix.install_steps import split_words
from pinbump.model.settings import BUILTIN_SUITES, COMPANIONS_JOB, Suite
from pinbump.util.text import suggest
from pinbump.util.yaml_nodes import Node

_KINDS = ("builtin", "pytest", "command")
_SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "2>&1"}
_COMMAND_TIMEOUT = 3600


def default_suites(installs_executorch: bool) -> tuple[Suite, ...]:
    names = [name for name in BUILTIN_SUITES if name != "tosa" or installs_executorch]
    return tuple(Suite(name, "builtin", workers=None) for name in names)


def read_suites(node: Node) -> tuple[Suite, ...]:
    if node.is_mapping:
        suites = [_read_suite(name, entry) for name, entry in node.entries().items()]
    else:
        suites = [Suite(item.choice(BUILTIN_SUITES), "builtin", workers=None) for item in node.items()]
    if not suites:
        raise node.error("`suites` is empty, so nothing would be tested. List one, or remove the key.")
    if len({suite.name.lower() for suite in suites}) < len(suites):
        raise node.error("two suites have one name, letter case aside. Rename one.")
    return tuple(suites)


def _read_suite(name: str, node: Node) -> Suite:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", name) or name.lower() in (
        COMPANIONS_JOB,
        "setup",
    ):
        raise node.error(
            f"{node.name} cannot name a suite. Use letters, digits, `.`, `_` and `-`; "
            f"`{COMPANIONS_JOB}` and `setup` are taken."
        )
    if not node.is_mapping:
        if node.is_list or node.text().lower() != "builtin":
            raise node.error(f"the suite {node.name} is `builtin`, {{pytest: PATH}} or {{command: [...]}}.")
        return _builtin(name, node)
    fields = node.fields((*_KINDS, "junit", "timeout", "job_timeout", "workers", "env"))
    kinds = [kind for kind in _KINDS if kind in fields]
    if len(kinds) != 1 or (kinds == ["builtin"] and not fields["builtin"].boolean()):
        raise node.error(f"the suite {node.name} needs one of `pytest`, `command` and `builtin: true`.")
    if kinds == ["command"]:
        suite = _command(name, fields)
    elif "junit" in fields:
        raise fields["junit"].error(
            "`junit` belongs to a `command` suite. pytest's results are read directly."
        )
    else:
        suite = (
            Suite(name, "pytest", _words(fields["pytest"])) if "pytest" in fields else _builtin(name, node)
        )
    if workers := fields.get("workers"):
        suite = replace(suite, workers=None if workers.text().lower() == "auto" else workers.whole_number())
    timeout = fields["timeout"].seconds() if "timeout" in fields else suite.timeout
    job_timeout = (
        fields["job_timeout"].seconds() if "job_timeout" in fields else max(suite.job_timeout, timeout)
    )
    return replace(suite, timeout=timeout, job_timeout=job_timeout, env=read_env(fields.get("env")))


def _builtin(name: str, node: Node) -> Suite:
    if name.lower() not in BUILTIN_SUITES:
        raise node.error(f"there is no built-in suite {node.name}. {suggest(name, BUILTIN_SUITES)}")
    return Suite(name.lower(), "builtin", workers=None)


def _command(name: str, fields: dict[str, Node]) -> Suite:
    if "workers" in fields:
        raise fields["workers"].error("`workers` belongs to a pytest suite. Pass the command its own option.")
    words = read_command(fields["command"])
    junit = fields["junit"].text() if "junit" in fields else ""
    if PureWindowsPath(junit).anchor or ".." in PurePosixPath(junit.replace("\\", "/")).parts:
        raise fields["junit"].error("`junit` is a path inside the project, such as build/out.xml.")
    return Suite(name, "command", words, junit, timeout=_COMMAND_TIMEOUT)


def read_command(node: Node) -> tuple[str, ...]:
    words = _words(node)
    if not node.is_list and _SHELL_WORDS.intersection(words):
        raise node.error('a command runs with no shell. For one, write [bash, -c, "..."].')
    return words


def _words(node: Node) -> tuple[str, ...]:
    try:
        words = (
            [item.text(may_be_empty=True) for item in node.items()]
            if node.is_list
            else split_words(node.text())
        )
    except ValueError as error:
        raise node.error(f"{node.name} cannot be split into words: {error}. Write it as a list.") from None
    if not words or not words[0]:
        raise node.error(f"{node.name} is empty. Say what to run.")
    return tuple(words)

"""The suite that `pinbump run -- COMMAND` stands for, and whether the files that it names exist."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.model.runners import RUNNERS
from pinbump.model.settings import Matrix, Suite
from pinbump.util import secrets
from pinbump.util.errors import InputError
from pinbump.util.text import one_line, suggest

_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_SHELLS = ("bash", "sh")


def suite_of(command: Sequence[str]) -> Suite:
    """`command` is as a run stores it, with its secrets masked."""
    words = tuple(map(secrets.unmask_name, command))
    if any(f"{secrets.MASK}~" in word for word in words):
        raise InputError("that run's command holds a secret. Set its variable here, as it was for the run.")
    kind = "notebook" if words[0].lower().endswith(".ipynb") else "command"
    return Suite(kind, kind, words, timeout=RUNNERS[kind].timeout)


def with_command(matrix: Matrix, command: Sequence[str]) -> Matrix:
    """The other suites stay, though they will not run, so that the cells need not be built again."""
    suite = suite_of(command)
    return replace(matrix, suites=(*(each for each in matrix.suites if each.name != suite.name), suite))


def from_the_project(command: Sequence[str], project: Path) -> tuple[str, ...]:
    """With the path of its script made relative, so that each cell runs the one in its own copy."""
    script, root = script_of(command), project.resolve()
    if not Path(script).is_absolute() or not Path(script).resolve().is_relative_to(root):
        return tuple(command)
    inside = os.path.join(os.curdir, Path(script).resolve().relative_to(root))  # noqa: PTH118
    return tuple(inside if word == script else word for word in command)


def script_of(command: Sequence[str]) -> str:
    """The file that a command runs, where that can be told."""
    first, name = command[0], Path(command[0]).name
    if _PYTHON.fullmatch(name):
        option, value = _python_runs(command)
        return "" if option else value
    if name in _SHELLS:
        return command[1] if command[1:] and not command[1].startswith("-") else ""
    if name in _LAUNCHERS:
        return next((word for word in command if word.endswith(".py") and word[0] != "-"), "")
    return first if name != first or first.lower().endswith(".ipynb") else ""


def module_of(command: Sequence[str]) -> str:
    """The top-level module of a `python -m` command."""
    option, value = _python_runs(command) if _PYTHON.fullmatch(Path(command[0]).name) else ("", "")
    return value.partition(".")[0] if option == "m" else ""


def _python_runs(command: Sequence[str]) -> tuple[str, str]:
    """`m` and a module, `c` and code, or nothing and a file."""
    words = iter(command[1:])
    for word in words:
        if not word.startswith("-"):
            return "", word
        if found := re.fullmatch(r"-[a-zA-Z]*?([cmWX])(.*)", word, re.S):
            value = found[2] or next(words, "")
            if found[1] in "cm":
                return found[1], value
    return "", ""


def check_files(suite: Suite, matrix: Matrix) -> None:
    """Raises InputError if the command cannot start, as far as the project's files show."""
    first, script = suite.arguments[0], script_of(suite.arguments)
    path = matrix.project / script
    if not os.path.exists(matrix.project / first):
        if re.match(r"\w+=", first):
            raise InputError(f"a command runs with no shell. To set a variable, write `-- env {first} ...`.")
        if " " in first and suite.kind == "command":
            raise InputError(f"`{one_line(first)}` is not a program. Give its words without the quotes.")
    elif first.endswith(".py") and not (script and os.access(path, os.X_OK)):
        raise InputError(f"`{first}` is not a program. Write `-- python {first}`.")
    # A `setup` step may be what makes the script.
    if script and not os.path.exists(path) and (suite.kind == "notebook" or not matrix.setup):
        beside = [str(Path(script).with_name(each.name)) for each in path.parent.glob(f"*{path.suffix}")]
        hint = suggest(script, beside[:200]) if beside else f"Paths start at {matrix.project}."
        raise InputError(f"`{one_line(script)}` does not exist. {hint}")
    if suite.kind == "notebook":
        if suite.arguments[1:]:
            raise InputError(
                "a notebook takes no arguments. To run several, make each a suite in matrix.yaml."
            )
        if problem := notebook_problem(path):
            raise InputError(f"`{script}` {problem}.")


def notebook_problem(path: Path) -> str:
    try:
        notebook = json.loads(path.read_bytes())
        cells = notebook["worksheets"][0]["cells"] if "worksheets" in notebook else notebook["cells"]
        has_code = any(cell["cell_type"] == "code" for cell in cells)
        language = str(notebook["metadata"].get("kernelspec", {}).get("language") or "python")
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except ValueError as error:
        return f"is not a notebook, since it is not JSON: {error}"
    except (LookupError, TypeError, AttributeError):
        return "is not a notebook: it lacks its cells or its metadata"
    if not language.lower().startswith("python"):
        return f"is written in {one_line(language, 40)}, and pinbump runs only Python notebooks"
    return "" if has_code else "has no code cell, so it would test nothing"

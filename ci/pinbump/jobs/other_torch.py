"""Noticing that a suite tests another torch than its cell's. Both sides would test the same, and pass."""

import re
import shutil
import string
from collections.abc import Collection, Sequence
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.jobs.invocation import Invocation
from pinbump.util import process

_FOUND = "torch is at: "
_FIND_TORCH = (
    f"import importlib.util as u; print({_FOUND!r} + ascii(u.find_spec('torch').origin or '')[1:-1])"
)
_FIND_LIMIT = 60
_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")


def other_torch_among(files: Collection[str], environment: Environment) -> str:
    """What is wrong with the torches that a job imported, if anything. A mock has no file."""
    for file in sorted(filter(None, files)):
        is_own = Path(file).is_relative_to(environment.venv)
        if not is_own and not Path(file).resolve().is_relative_to(environment.venv.resolve()):
            return f"the suite imports the torch at {file}, not the cell's. Check PYTHONPATH and sys.path"
    if files and not any(files):
        return "the suite puts a mock in the place of torch, and never imports the cell's"
    return ""


def other_torch_of_command(
    start: Invocation, words: Sequence[str], environment: Environment, log: process.Log
) -> str:
    """Ask the Python that the command names, with its variables. What a script does cannot be seen."""
    python, variables = str(environment.python), dict(start.variables)
    for word in words:
        if word.startswith("PYTHONPATH="):
            known = variables | {"PWD": str(start.cwd)}
            variables["PYTHONPATH"] = string.Template(word.partition("=")[2]).safe_substitute(known)
        elif _PYTHON.fullmatch(Path(word).name):
            named = word if Path(word).name == word else str(start.cwd / word)
            python = shutil.which(named, path=variables["PATH"]) or python
            break
    finished = process.run(
        [python, "-c", _FIND_TORCH], cwd=start.cwd, env=variables, log=log, timeout=_FIND_LIMIT
    )
    for line in finished.tail.splitlines():
        if line.startswith(_FOUND) and line != _FOUND:
            file = line.removeprefix(_FOUND).encode().decode("unicode_escape")
            return other_torch_among([str(start.cwd / file)], environment)
    return ""

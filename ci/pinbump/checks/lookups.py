"""Asking a cell's torch about names. incell/pinbump_api.py answers."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pinbump.environment.audit import installed_digest
from pinbump.environment.built import IN_CELL, Environment
from pinbump.environment.probe import IMPORT_TIME_LIMIT
from pinbump.jobs.command_job import failure_of
from pinbump.model.outcomes import Failure, FailureKind
from pinbump.model.results import own_failure
from pinbump.model.specs import fingerprint
from pinbump.util import process, secrets, storage

Questions = dict[str, list[str]]  # the forms in which each name is used
_MOST_CRASHES = 5
_NOT_TORCHS_FAULT = (FailureKind.TIMEOUT, FailureKind.KILLED)


@dataclass(frozen=True)
class Lookup:
    error: str = ""  # why the name does not resolve
    found: str = ""  # the part of it that does
    sure: bool = True  # false if installing another package could mend it
    module: str = ""  # one on the way to it that exists and does not import
    raised: str = ""  # and why it does not
    assignable: bool = False
    elsewhere: str = ""
    is_unknown: bool = False  # it is an attribute of a value whose type the cell cannot tell
    canonical: str = ""  # for an attribute of a value, its name from that value's class
    deprecated: str = ""
    deprecated_keywords: dict[str, str] = field(default_factory=dict)
    is_stub: bool = False  # it does nothing but raise an error
    remedy: str = ""  # what that error says
    signature: str = ""  # where a call is refused
    parameters: list[str] | None = None
    defaults: dict[str, dict[str, str]] = field(default_factory=dict)  # those that each call relies on
    version: str = ""  # the value of a `__version__`
    compares_as_version: bool = False
    refusals: dict[str, str] = field(default_factory=dict)  # why, for each call that does not bind


class OwnCode(NamedTuple):
    """What a cell must not import."""

    folders: list[Path]
    modules: list[str]  # of the project's own packages, where they are installed


class Unanswered(Exception):
    """A process of the check failed, so the check has no result."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def look_up(
    questions: Questions, environment: Environment, project: OwnCode, log: process.Log
) -> dict[str, Lookup]:
    """The last answers are kept whole, since one import can change what another name resolves to."""
    code = [file.read_bytes() for file in sorted(IN_CELL.glob("pinbump_api*.py"))]
    installed = installed_digest(environment.venv)
    key = fingerprint(
        questions, project.modules, code, installed, environment.cell.role, environment.cell_env
    )
    cached = storage.Cached(environment.compiled / "checks" / "lookups.json", key, dict[str, Lookup])
    if (answers := cached.read()) is not None:
        log.write("# this torch has answered for the same names before")
        return answers

    answered: dict[str, dict[str, Any]] = {}
    for crashes in range(_MOST_CRASHES):
        rest = {name: forms for name, forms in questions.items() if name not in answered}
        answered_now, failure = _run_resolver(rest, environment, project, log)
        answered |= answered_now or {}
        unanswered = [name for name in rest if name not in answered]
        if answered_now is None or (unanswered and (not failure or failure.kind in _NOT_TORCHS_FAULT)):
            break
        if not unanswered:
            answers = {name: Lookup(**fields) for name, fields in answered.items()}
            return answers if crashes or failure else cached.write(answers)
        # Names are answered in order, so the first without an answer ended the process.
        assert failure
        answered[unanswered[0]] = {"error": f"looking it up ended Python: {failure.message}"}
    raise Unanswered(failure or own_failure("torch left some names unanswered"))


def _run_resolver(
    questions: Questions, environment: Environment, project: OwnCode, log: process.Log
) -> tuple[dict[str, dict[str, Any]] | None, Failure | None]:
    """The answers are None if torch itself did not import."""
    request = {
        "project": [str(folder) for folder in (*project.folders, environment.workdir)],
        "installed_project": project.modules,
        "suggest": environment.cell.role == "candidate",
        "names": questions,
    }
    # Neither the path, the working folder nor a backend's entry point may lead to the project's code.
    variables = environment.variables({"PYTHONPATH": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as folder:
        asked, answers = Path(folder, "questions.json"), Path(folder, "answers.jsonl")
        asked.write_text(json.dumps(request), "utf-8")
        command: list[str | Path] = [environment.python, "-m", "pinbump_api", asked, answers]
        finished = process.run(command, cwd=Path(folder), env=variables, log=log, timeout=IMPORT_TIME_LIMIT)
        failure = failure_of(finished, IMPORT_TIME_LIMIT)
        if not answers.is_file():
            return None, failure
        whole_lines = answers.read_text("utf-8").split("\n")[:-1]
        return secrets.in_strings(dict(map(json.loads, whole_lines)), secrets.mask_document), failure

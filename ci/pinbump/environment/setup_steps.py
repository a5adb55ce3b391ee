"""The commands of `setup`, which build the project in a cell's copy."""

import contextlib
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from pinbump.causes import last_error
from pinbump.environment.built import IN_CELL, Environment
from pinbump.environment.home import make_home
from pinbump.environment.probe import probe
from pinbump.locks.resolver import build_options
from pinbump.locks.uv import Uv
from pinbump.locks.uv_errors import is_the_machines
from pinbump.model.results import SetupFailed
from pinbump.model.settings import SetupStep
from pinbump.util import process, secrets, storage
from pinbump.util.crashes import crash_of
from pinbump.util.decoding import decode
from pinbump.util.text import one_line

EXPORTS_VARIABLE = "PINBUMP_ENV"
_EXPORT = re.compile(r"([A-Za-z_]\w*)=(.*)")
# Those of these that apply are in the file that uv is given.
_CHOOSES_PACKAGES = re.compile(
    r"(UV|PIP)_(\w*INDEX(_URL)?|FIND_LINKS|OVERRIDE|CONSTRAINT|TORCH_BACKEND|USER|NO_CONFIG)"
)
# The first of these is the cause. Later ones often follow from it.
_BUILD_ERROR = re.compile(
    r"(?m)^(?P<indent>[ \t│]*)(?P<error>\S[^\n]{0,500}?(?::\d+|\(\d+(?:,\d+)?\)) ?: (?:fatal )?error\b[^\n]*"
    r"|[^\n]{0,500}\b(?:undefined reference to|error LNK\d+)[^\n]*"
    # CMake's message is the paragraphs that are indented under this line.
    r"|CMake Error[^\n]*(?:(?:\n[ \t│]*)?\n(?P=indent) +\S[^\n]*){0,4})"
)
_CANNOT_START = (126, 127)


@dataclass(frozen=True)
class Steps:
    steps: Sequence[SetupStep]
    environment: Environment
    uv: Uv
    scratch: Path
    say: Callable[[str, str], None]  # what is being done, and a detail that changes often

    @property
    def _exports(self) -> Path:
        return self.environment.folder / "exported.env"

    def run(self) -> None:
        if not self.steps:
            return
        self._exports.write_bytes(b"")
        self._exports.chmod(0o600)  # later runs need its values, which may be secret
        storage.remove(self.environment.home)
        home = make_home(self.environment.home)
        installing = {name: value for name, value in home.items() if name not in self.environment.cell_env}
        installing |= self._installer_settings()
        for number, step in enumerate(self.steps, 1):
            try:
                self._run(step, f"setup {number}/{len(self.steps)}", installing)
            except SetupFailed:
                self._blame_a_broken_torch()
                raise

    def exported(self) -> dict[str, str]:
        """What the steps wrote to $PINBUMP_ENV, for later steps and the suites."""
        if not self.steps or not self._exports.exists():
            return {}
        variables = {}
        for number, line in enumerate(decode(self._exports.read_bytes()).splitlines(), 1):
            found = _EXPORT.fullmatch(line)
            if found and "\0" not in line:
                variables[found[1]] = found[2]
            elif line.strip():
                raise SetupFailed(
                    f"line {number} that `setup` wrote to ${EXPORTS_VARIABLE} is not NAME=value"
                )
        if "PYTHONPATH" in variables:  # a step that extends its own would pass on the stand-in for pip
            paths = variables["PYTHONPATH"].split(os.pathsep)
            variables["PYTHONPATH"] = os.pathsep.join(p for p in paths if not p.startswith(str(IN_CELL)))
        secrets.note_variables(variables)
        return variables

    def _run(self, step: SetupStep, label: str, installing: dict[str, str]) -> None:
        variables = self.environment.variables(installing | self.exported())
        for name in os.environ.keys() - installing.keys() - self.environment.cell_env.keys():
            if _CHOOSES_PACKAGES.fullmatch(name):
                del variables[name]
        variables[EXPORTS_VARIABLE] = str(self._exports)
        variables["PYTHONPATH"] = os.pathsep.join([variables["PYTHONPATH"], str(IN_CELL / "steps")])
        program, *arguments = step.command
        if not os.path.dirname(program):  # noqa: PTH120
            program = shutil.which(program, path=variables["PATH"]) or program
        shown = one_line(shlex.join(step.command), 80)
        self.say(f"{label}: {shown}", "")
        log = self.uv.log
        log.write(f"# {label}")
        started, log_start = time.monotonic(), log.path.stat().st_size
        finished = process.run(
            [program, *arguments],
            cwd=self.environment.workdir,
            env=variables,
            log=log,
            timeout=step.timeout,
            stalled=partial(self._show_last_line, label),
        )
        self.uv.log.write(
            f"# {label} ended with status {finished.status} after {time.monotonic() - started:.0f} s"
        )
        with contextlib.suppress(SetupFailed):
            self.exported()  # a step may have printed the secret that it exports
        output = log.mask_again(log_start).partition("\n")[2]
        if not finished.ok:
            raise step_failure(shown, finished, output, step.timeout)
        self.exported()  # a bad line is this step's fault

    def _show_last_line(self, label: str) -> bool:
        """Called a few times a second while a step runs. It never asks to stop it."""
        with self.uv.log.path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 1000))
            last = log.read().decode("utf-8", "replace").strip().splitlines()[-1:]
        self.say(f"{label}:", one_line("".join(last), 80) or "...")
        return False

    def _installer_settings(self) -> dict[str, str]:
        """Make pip and uv use the matrix's index, keep the cell's torch, and build against it."""
        environment = self.environment
        assert environment.checkout
        held = environment.lock.held
        names, pins = self.scratch / "held-names.txt", self.scratch / "held-pins.txt"
        names.write_text("\n".join(entry.name for entry in held), "utf-8")
        pins.write_text("\n".join(f"{entry.name}=={entry.version}" for entry in held), "utf-8")
        options = build_options(self.uv, environment.lock, environment.checkout, self.scratch)
        pip: dict[str, object] = {
            "uv": find_uv_bin(),
            "python": str(environment.python),
            "held": [entry.name for entry in held],
        }
        pip["searches_others"] = bool(self.uv.sources.searched)
        index = self.uv.reader.access.pypi
        # A shared cache would hand this cell a wheel that was built against another torch.
        return self.uv.network_settings() | {
            "PINBUMP_PIP": json.dumps(pip),
            "PIP_CACHE_DIR": str(environment.folder / "build" / "pip"),
            "PIP_CONSTRAINT": pins.as_uri(),
            "PIP_INDEX_URL": index,
            "UV_BUILD_CONSTRAINT": str(options[options.index("--build-constraints") + 1]),
            "UV_CONFIG_FILE": str(options[options.index("--config-file") + 1]),
            "UV_EXCLUDE": names.as_uri(),
            "PYTHONUNBUFFERED": "1",
        }

    def _blame_a_broken_torch(self) -> None:
        """If torch itself does not import, that is the cause, and no fault of the project."""
        probe(self.environment, self.environment.lock.versions, self.scratch, self.uv.log)


def step_failure(command: str, finished: process.Finished, output: str, timeout: float) -> SetupFailed:
    """Only the project's own fault can be a regression: not the network's, the disk's or the clock's."""
    doing = f"the `setup` step `{command}`"
    if finished.timed_out:
        return SetupFailed(
            f"{doing} timed out after {timeout:g} s. Give it a longer `timeout`", finished.tail
        )
    crash = crash_of(finished.status)
    if crash:
        return SetupFailed(f"{doing} failed: {crash}", finished.tail, in_project=not crash.from_outside)
    compiler = _BUILD_ERROR.search(output)  # templates can push it far from the end
    error = compiler["error"] if compiler else last_error(finished.tail) or f"exit status {finished.status}"
    # Further up, a warning of a download that was then tried again says nothing of the end.
    ending = " ".join(finished.tail.splitlines()[-15:])
    in_project = finished.status not in _CANNOT_START and not is_the_machines(f"{error} {ending}")
    text = output[compiler.start() :][: process.TAIL_LIMIT] if compiler else finished.tail
    return SetupFailed(f"{doing} failed: {one_line(error, 700)}", text, in_project=in_project)

"""A built environment, and how to start a process inside it."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pinbump.environment.audit import metadata_folders
from pinbump.environment.places import copies_folder
from pinbump.locks.lock import Lock
from pinbump.model.cells import Cell
from pinbump.model.results import Installed
from pinbump.project.checkout import Checkout
from pinbump.util import git
from pinbump.util.bytecode import bytecode_folder
from pinbump.util.overlay import Mounts

# Modules that run inside a cell. They use nothing of pinbump.
IN_CELL = Path(__file__).parent.parent / "incell"
# These differ from one shell or CI job to the next, and say nothing of what is tested.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|INVOCATION_ID|JOURNAL_STREAM|XDG_SESSION_ID"
    r"|VIRTUAL_ENV(_PROMPT)?|PS1|GPG_TTY|STY|SECURITYSESSIONID|SESSION_MANAGER|DBUS_SESSION_BUS_ADDRESS"
    r"|PINBUMP_(MOUNTS|GUARD)"
    r"|(SSH|TMUX|TERM|ITERM|GNOME_TERMINAL|KITTY|KONSOLE|WEZTERM|WT|VSCODE|NOX|GITHUB|RUNNER|ACTIONS)(_.*)?"
)


def telling_variables(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    path = os.pathsep.join(_without_venvs(variables.get("PATH", "")))
    return sorted(each for each in {**variables, "PATH": path}.items() if not _INCIDENTAL.fullmatch(each[0]))


def _without_venvs(path: str) -> list[str]:
    """A program of the user's own venv, such as `coverage`, would run on their torch."""
    return [folder for folder in path.split(os.pathsep) if not os.path.isfile(f"{folder}/../pyvenv.cfg")]


def python_of(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


@dataclass(frozen=True)
class Environment:
    cell: Cell
    folder: Path
    workdir: Path
    lock: Lock
    cell_env: Mapping[str, str]
    installed: Installed | None = None  # once it has passed its probe
    checkout: Checkout | None = None
    ahead: tuple[Path, ...] = ()  # folders of packages that come before the venv's
    mounts: Mounts = field(default_factory=lambda: Mounts({}, {}))  # see protection.py

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    @property
    def python(self) -> Path:
        return python_of(self.venv)

    @property
    def compiled(self) -> Path:
        """What jobs may share of compiled code. It goes with the environment."""
        return self.folder / "compiled"

    @property
    def home(self) -> Path:
        """The home folder of the `setup` steps, which each job's goes on from."""
        return self.folder / "home"

    @property
    def has_pip(self) -> bool:
        return self.python.with_name(f"pip{self.python.suffix}").exists()

    def holds_a_built_folder(self) -> bool:
        """Whether `install` or `setup` put a local project here as a wheel, and not as an editable."""
        for folder in metadata_folders(self.venv):
            with contextlib.suppress(OSError, ValueError):
                origin = json.loads((folder / "direct_url.json").read_bytes())
                if "dir_info" in origin and not origin["dir_info"].get("editable"):
                    return True
        return False

    def variables(self, more: Mapping[str, str] | None = None) -> dict[str, str]:
        env = dict(os.environ)
        # Bytecode goes to pinbump's cache, so it may be written: it saves 20 s per process.
        for name in (
            "PYTHONHOME",
            "PIP_PYTHON",
            "PYTHONDONTWRITEBYTECODE",
            "PYTEST_XDIST_WORKER",
            "PYTEST_CURRENT_TEST",
        ):
            env.pop(name, None)
        env |= {
            "VIRTUAL_ENV": str(self.venv),
            "PYTHONPYCACHEPREFIX": str(bytecode_folder()),
            # So that `uv run` in a script means this environment, and not the user's own.
            "UV_PROJECT_ENVIRONMENT": str(self.venv),
            "UV_NO_SYNC": "1",
            # A test that edits what it installed would otherwise edit the user's cache, and their venvs.
            "UV_CACHE_DIR": str(self.folder / "build" / "uv"),
            "UV_LINK_MODE": "copy",
            "PYTHONHASHSEED": env.get("PYTHONHASHSEED", "0"),
            "TORCH_EXTENSIONS_DIR": str(self.compiled / "extensions"),
            "PINBUMP_CELL": self.cell.id,
            "PINBUMP_ACCELERATOR": self.cell.accelerator,
        }
        if not self.has_pip:
            env["PIP_PYTHON"] = str(self.python)  # `pip` is then the user's, and must not change their venv
        if self.cell.accelerator == "cpu":
            env["CUDA_VISIBLE_DEVICES"] = ""  # PyPI's torch is a CUDA build
        env |= {**self.cell_env, **(more or {}), **self.mounts.variables}
        if self.checkout and self.workdir != self.checkout.project:
            env = self._aimed_at_the_copy(env, self.checkout)
        env["PATH"] = os.pathsep.join([str(self.python.parent), *_without_venvs(env.get("PATH", os.defpath))])
        env["PYTHONPATH"] = os.pathsep.join(
            filter(None, [env.get("PYTHONPATH"), *map(str, self.ahead), str(IN_CELL)])
        )
        return env

    def _aimed_at_the_copy(self, env: dict[str, str], checkout: Checkout) -> dict[str, str]:
        env = {name: value for name, value in env.items() if name not in git.LOCATION_VARIABLES}
        env["PWD"] = str(self.workdir)  # a Makefile reads it
        env["GIT_CEILING_DIRECTORIES"] = str(
            copies_folder(self.folder).parent
        )  # the cache may lie in a repository
        paths = []
        for path in filter(None, env.get("PYTHONPATH", "").split(os.pathsep)):
            paths.append(str(checkout.locate(path)) if Path(path).is_absolute() else path)
        return env | {"PYTHONPATH": os.pathsep.join(paths)}

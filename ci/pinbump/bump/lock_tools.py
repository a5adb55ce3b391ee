"""Running a project's own tool on one of its lock files, in the bump's copy."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import uv

from pinbump.bump.lock_commands import LockUpdate
from pinbump.bump.mirrors import Mirrors, through_mirror
from pinbump.bump.resolving import uv_words
from pinbump.formats.locks import format_of
from pinbump.formats.locks.uv import UvLock
from pinbump.locks.sources import Sources
from pinbump.locks.uv import installed_python
from pinbump.model.settings import Indexes
from pinbump.pins import Survey
from pinbump.pins.mentions import agree
from pinbump.pins.reader import read_mentions
from pinbump.pins.text_file import read_text_file
from pinbump.util import git, process
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT
from pinbump.util.text import one_line
from pinbump.wheels.access import Access

_TIME_LIMIT = 3600
# With these set, a tool would leave the lock as it is, move everything, or work on the user's own files.
_UNWANTED = (
    "UV_FROZEN",
    "UV_LOCKED",
    "UV_UPGRADE",
    "UV_PROJECT",
    "UV_WORKING_DIR",
    *git.LOCATION_VARIABLES,
)
_SETTINGS_FILES = (PYPROJECT, "uv.toml")
_NAMES_AN_INDEX = re.compile(r"(?m)(?:^|\s)(?:-i|--index-url|--default-index)\b")


class ToolUnusable(Exception):
    """The command is left for the user to run."""


class UpdateFailed(Exception):
    """The tool ran, and the lock does not hold the new torch."""


def holds_torch(project: Path, file: str, version: str) -> bool:
    source = read_text_file(project, file) if (project / file).is_file() else None
    for mention in read_mentions(source) if source else ():
        if mention.package == "torch" and mention.is_exact and agree(mention.version, version):
            return True
    return False


@dataclass(frozen=True)
class LockTools:
    project: Path  # in the copy
    survey: Survey
    access: Access
    log: process.Log
    python: str  # the candidate's

    def update(self, update: LockUpdate, torch: str) -> None:
        """If this raises, the lock is as it was."""
        folder, lock = self.project / update.folder, self.project / update.file
        env = self._env(update)
        program = shutil.which(update.first[0], path=env["PATH"])
        if not program:
            raise ToolUnusable(f"{update.first[0]} is not installed")
        # The tool must find the Python that the cells use, even where pyenv's shim of it is not active.
        if python := installed_python(self.python):
            env["PATH"] = os.pathsep.join([str(Path(python).parent), env["PATH"]])
        self._check_mirror(update)
        sources = Sources.read(self.access, folder, (), folder, os.environ)
        with Mirrors(self.access).written_into(self._files_with_indexes(folder), lock):
            for name, url in self._default_index(update).items():
                if sources.asks_pypi or not sources.is_pypi(url):  # or it would replace the project's own
                    env[name] = url
            self._run_all(update, program, env)
            if not holds_torch(self.project, update.file, torch):
                raise UpdateFailed(f"it ran, but the lock does not hold torch {torch}")

    def _run_all(self, update: LockUpdate, program: str, env: dict[str, str]) -> None:
        folder, commands, kind = self.project / update.folder, update.commands, format_of(update.file)
        paths = [folder / name for name in (kind.manifests if kind and commands.undoes_manifest else ())]
        manifests = {path: path.read_bytes() for path in paths if path.is_file()}

        def run(words: Sequence[str]) -> process.Finished:
            command = [program, *(through_mirror(word, self.access.pytorch) for word in words[1:])]
            try:
                return process.run(command, cwd=folder, env=env, log=self.log, timeout=_TIME_LIMIT)
            finally:
                for path, data in manifests.items():
                    path.write_bytes(data)

        *each, last = commands.each
        if option := commands.if_offered:
            last = tuple(word for word in last if word != option)
            last += (option,) if option in run([*last, "--help"]).tail else ()
        for words in (*each, last):
            finished = run(words)
            if not finished.ok and not (commands.otherwise and run(commands.otherwise).ok):
                raise UpdateFailed(one_line(uv_words(finished.tail[-2000:]), 700))

    def _env(self, update: LockUpdate) -> dict[str, str]:
        """The user's own, so that the tool has their logins and settings. Their uv comes before pinbump's."""
        env = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
        env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(uv.find_uv_bin()).parent)])
        return env | update.env | {"NO_COLOR": "1", "UV_NO_WRAP": "1"}

    def _check_mirror(self, update: LockUpdate) -> None:
        """Some addresses cannot be swapped for a mirror's without spoiling the lock."""
        if self.access.pytorch != Indexes.pytorch and "--torch-backend" in " ".join(update.first):
            raise ToolUnusable("--torch-backend cannot use the mirror of `indexes.pytorch`")
        if (kind := format_of(update.file)) and kind.hashes_sources:
            pyproject = _text(self.project / update.folder / PYPROJECT)
            if Mirrors(self.access).applied_to(pyproject) != pyproject:
                raise ToolUnusable(f"{update.first[0]} cannot use a mirror in place of the project's sources")

    def _files_with_indexes(self, folder: Path) -> list[Path]:
        files = [folder / name for name in (*_SETTINGS_FILES, UvLock.name)]
        for mention in self.survey.mentions:
            if mention.kind == "index" and mention.file.endswith((".toml", ".in", ".txt")):
                files.append(self.project / mention.file)
        return files

    def _default_index(self, update: LockUpdate) -> dict[str, str]:
        """The variables that give the tool the index that the lock was made with, in place of PyPI."""
        folder, words = self.project / update.folder, update.first
        lock = folder / UvLock.name if "export" in words else self.project / update.file
        kind = format_of(lock)
        if kind and kind.needs_pyproject:
            variables = kind.index_variables(lock, self.access.pypi)
            return {name: self.access.with_credentials(url) for name, url in variables.items()}
        inputs = [_text(folder / word) for word in words if word.endswith((".in", ".txt"))]
        if _NAMES_AN_INDEX.search("\n".join([" ".join(words), *inputs])):
            return {}
        return dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), self.access.pypi)


def _text(path: Path) -> str:
    return decode(path.read_bytes()) if path.is_file() else ""

"""How what a test process says is stored: without secrets, and alike in every cell and attempt."""

import re
from dataclasses import dataclass
from pathlib import Path

from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.environment.lock import relative_path
from pinbump.jobs.invocation import BUILTIN, Invocation, ShortPaths
from pinbump.util.text import Redactor

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Spelling:
    redactor: Redactor
    in_text: ShortPaths
    in_names: ShortPaths

    @classmethod
    def of(cls, environment: Environment, project: Path, start: Invocation, redactor: Redactor) -> "Spelling":
        folders = {site: site.name for site in site_folders(environment.venv)} | {BUILTIN: "pinbump/suites"}
        in_text = {}
        for folder, short in folders.items():
            in_text[str(folder)] = short
            relative = relative_path(folder, start.cwd)  # pytest prints whichever is shorter
            if relative.startswith(".."):
                in_text[relative] = short
        if environment.checkout:
            folders |= environment.checkout.short_paths()
        if environment.workdir != project.resolve():
            folders[environment.workdir] = "."
        if Path(start.variables.get("TMPDIR", "")).is_absolute():
            folders[Path(start.variables["TMPDIR"])] = "/tmp"
        in_names = {}
        for folder, short in folders.items():
            for long in (str(folder), str(folder.resolve())):
                # pytest escapes a parameter's backslashes, and all that is not ASCII.
                in_names[long] = in_names[long.encode("unicode_escape").decode()] = short
        return cls(redactor, _longest_first(in_text), _longest_first(in_names))

    def text(self, text: str) -> str:
        return self.redactor(_shortened(text, self.in_text))

    def name(self, name: str) -> str:
        """For what identifies a test or a subtest. Two names stay two."""
        return self.redactor.in_name(_shortened(name, self.in_names))


def _longest_first(paths: dict[str, str]) -> ShortPaths:
    return sorted(paths.items(), key=lambda pair: -len(pair[0]))


def _shortened(text: str, paths: ShortPaths) -> str:
    for long, short in paths:
        text = text.replace(long, short)
    return text if text.isascii() else _LONE_SURROGATE.sub("?", text)

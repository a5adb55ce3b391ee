"""How what a test process says is stored: without secrets, and alike in every cell and attempt."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.jobs.invocation import BUILTIN, Invocation, ShortPaths
from pinbump.model.outcomes import Failure
from pinbump.model.results import JobResult
from pinbump.project.checkout import Checkout
from pinbump.util import secrets
from pinbump.util.walk import relative_path

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Spelling:
    in_text: ShortPaths
    in_names: ShortPaths

    @classmethod
    def of(cls, environment: Environment, project: Path, start: Invocation) -> "Spelling":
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
        if (home := start.variables.get("HOME")) and home != os.environ.get("HOME"):
            in_text[home] = folders[Path(home)] = "~"
        in_names = {}
        for folder, short in folders.items():
            for long in (str(folder), str(folder.resolve())):
                # pytest escapes a parameter's backslashes, and all that is not ASCII.
                in_names[long] = in_names[long.encode("unicode_escape").decode()] = short
        return cls(_longest_first(in_text), _longest_first(in_names))

    def text(self, text: str) -> str:
        return secrets.mask(_shortened(text, self.in_text))

    def name(self, name: str) -> str:
        """A test's or a subtest's name as it is stored. Two different names stay different."""
        return secrets.mask_name(_shortened(name, self.in_names))


def _longest_first(paths: dict[str, str]) -> ShortPaths:
    return sorted(paths.items(), key=lambda pair: -len(pair[0]))


def _shortened(text: str, paths: ShortPaths) -> str:
    for long, short in paths:
        text = text.replace(long, short)
    return text if text.isascii() else _LONE_SURROGATE.sub("?", text)


def from_the_project(job: JobResult, checkout: Checkout | None) -> JobResult:
    """Rewrite each path in the cell's copy as the path from the project's folder."""
    if not checkout or not checkout.copies:
        return job
    rules = []
    for folder, short in sorted(checkout.short_paths().items(), key=lambda pair: -len(str(pair[0]))):
        forms = (str(folder), repr(str(folder))[1:-1], folder.as_posix())
        pattern = f"(?:{'|'.join(map(re.escape, forms))})"
        if short == os.curdir:
            rules.append((re.compile(rf"{pattern}[/\\]+"), ""))
        rules.append((re.compile(rf"{pattern}(?![\w-]|\.\w)"), short))  # not a longer name beside it

    def shorten(text: str) -> str:
        for long, short in rules:
            text = short.join(long.split(text))
        return text

    return _rewritten(job, shorten)


def without_spaces(job: JobResult, folders: Iterable[Path]) -> JobResult:
    """Spell the spaces in these folders as %20, wherever a failure names them.

    Nothing shows where an unquoted path with a space ends, so its tail would become part of the cause.
    """
    spaced = sorted((str(folder) for folder in folders if " " in str(folder)), key=len, reverse=True)
    if not spaced:
        return job

    def join(text: str) -> str:
        for folder in spaced:
            text = text.replace(folder, folder.replace(" ", "%20"))
        return text

    return _rewritten(job, join)


def _rewritten(job: JobResult, rewrite: Callable[[str], str]) -> JobResult:
    def mend(failure: Failure) -> Failure:
        return replace(failure, message=rewrite(failure.message), text=rewrite(failure.text))

    tests = tuple(replace(t, failures=tuple(map(mend, t.failures))) if t.failures else t for t in job.tests)
    return replace(job, tests=tests, fault=job.fault and replace(job.fault, failure=mend(job.fault.failure)))

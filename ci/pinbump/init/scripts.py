"""Commands that a project with no tests could be tried with, from its own scripts."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from pinbump.formats.poetry import settings_of
from pinbump.init.files import StarterFiles
from pinbump.matrix.command import script_of
from pinbump.util.pyproject import table_at

_MOST = 3
_LAUNCHED = re.compile(
    r"(?m)^[ \t>`$@]*(?:\w+=\S+ )*(?:(?:uv|poetry|pdm) run )?((?:python3?|torchrun) [^`#\n]+)"
)
_NEEDS_FILLING_IN = re.compile(r"[<>$|&;{\[]|/path/|\.\.\.")
_LIKELY_NAMES = re.compile(r"(^|/)(train|main|run|demo|example|sample|infer|predict|eval|generate)[^/]*$")
_NOT_THE_PROJECTS_WORK = re.compile(r"(^|/)(setup|conf|conftest|noxfile|__init__)\.py$|\.ipynb_checkpoints")


def suggested_commands(project: Path) -> list[str]:
    """The likeliest first: what its README and Makefile run, its entry points, its scripts and notebooks."""
    files = StarterFiles(project)
    by_program: dict[str, list[str]] = {}
    for words in (*_documented(files), *_entry_points(files), *_scripts(files)):
        by_program.setdefault(script_of(words) or shlex.join(words[:3]), words)
    return [shlex.join(words) for words in by_program.values()][:_MOST]


def _documented(files: StarterFiles) -> Iterator[list[str]]:
    for name in files.names:
        if re.fullmatch(r"(?i)readme(\.\w+)?|makefile", name):
            for line in _LAUNCHED.findall(re.sub(r"\\\r?\n", " ", files.text(name))):
                try:
                    words = shlex.split(line)
                except ValueError:
                    continue
                is_whole = not _NEEDS_FILLING_IN.search(line)
                if is_whole and any(_uses_torch(files, each) for each in _files_run_by(words)):
                    yield words


def _files_run_by(words: list[str]) -> list[str]:
    if words[1:2] == ["-m"] and words[2:]:
        module = words[2].replace(".", "/")
        return [f"{folder}{module}{end}" for folder in ("", "src/") for end in (".py", "/__main__.py")]
    return [script_of(words).removeprefix("./")]


def _entry_points(files: StarterFiles) -> Iterator[list[str]]:
    names = [
        *table_at(files.pyproject, "project", "scripts"),
        *table_at(settings_of(files.pyproject), "scripts"),
    ]
    lines = [*files.setup.in_script("entry_points")]
    lines.append(files.ini("setup.cfg").get("options.entry_points", "console_scripts", fallback=""))
    names += re.findall(r"(?m)^\s*([\w.-]+)\s*=\s*[\w.]+:", "\n".join(lines))
    return ([name] for name in names)


def _scripts(files: StarterFiles) -> Iterator[list[str]]:
    def rank(name: str) -> tuple[bool, int, bool, str]:
        return not _LIKELY_NAMES.search(name), name.count("/"), "train" not in name, name

    for name in sorted(files.names, key=rank):
        if name.endswith(".ipynb") and not _NOT_THE_PROJECTS_WORK.search(name):
            if "torch" in files.text(name):
                yield [name]
        elif name.endswith(".py"):
            is_script = _LIKELY_NAMES.search(name) or re.search("__name__ == ['\"]__main__", files.text(name))
            is_in_package = (files.root / name).with_name("__init__.py").exists() and "/" in name
            if is_script and not is_in_package and _uses_torch(files, name):
                yield ["python", name]


def _uses_torch(files: StarterFiles, name: str) -> bool:
    is_own = name in files.python_files and not _NOT_THE_PROJECTS_WORK.search(name)
    return is_own and "torch" in files.imported([name], also_inner=True)

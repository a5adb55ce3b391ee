"""A first matrix.yaml for a project, from what its files show."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pinbump.init.files import StarterFiles
from pinbump.init.installing import FirstInstall, choose_install, conda_pip_lines, is_carried
from pinbump.init.testing import extras_for_tests, groups_for_tests, pytest_arguments
from pinbump.init.versions import ASIDE, choose_pins, choose_python
from pinbump.locks.notes import project_name
from pinbump.matrix.locked import chosen_part
from pinbump.model.companions import KNOWN_COMPANIONS
from pinbump.model.settings import Locked
from pinbump.pins import Survey
from pinbump.util.text import count, printable

_COMPANIONS = [each.name for each in KNOWN_COMPANIONS if each.follows_torch]
# The matrix has these already, in its own way.
_CONDA_CARRIED = re.compile("|".join(["python|pip|pytorch(-cuda|-mutex)?|cpuonly|cudatoolkit", *_COMPANIONS]))
_MOST_NAMED = 12


def starter_matrix(project: Path, survey: Survey, *, for_github: bool = False) -> tuple[str, list[str]]:
    """The file's text, and what its reader must still decide."""
    files = StarterFiles(project.resolve())
    tests = pytest_arguments(files)
    groups = groups_for_tests(files)
    extras = extras_for_tests(files, tests, groups)
    install = choose_install(files, groups, extras)
    pins = choose_pins(survey, is_locked=bool(install.lock))
    python, python_advice = choose_python(files, must_be_here=not for_github)
    lines = [
        "# Is it safe to move this project's PyTorch pin? `pinbump run` answers.",
        f"baseline: {pins.baseline}",
        "candidates:",
        f"  - {{channel: {pins.channel}, torch: latest}}",
    ]
    if pins.channel != "nightly":
        lines.append("  # - {channel: nightly, torch: latest}")
    lines += ["accelerators: [cpu] # also cu130, rocm7.2, xpu, ...", f'python: "{python}"']
    if companions := _companions(files, survey):
        lines.append(f"companions: [{', '.join(companions)}] # from torch's index, matched to torch")
    if install.lock:
        lines.append(_locked_line(files, install.lock, groups, extras))
    if install.install:
        lines += ["install: # in order; torch stays put", *(f"  - {_yaml(step)}" for step in install.install)]
    if install.setup:
        lines += [
            "setup: # builds the project against each torch",
            *(f"  - {_yaml(s)}" for s in install.setup),
        ]
    lines += _suite_lines(files, tests)
    advice = [pins.advice, python_advice, *_left_out(files, install, extras)]
    if not tests:
        advice.append("No tests were found. Add yours under `suites`.")
    return "\n".join(lines) + "\n", [printable(line) for line in advice if line]


def _companions(files: StarterFiles, survey: Survey) -> list[str]:
    names = []
    for name in _COMPANIONS:
        is_pinned = any(not ASIDE.search(mention.file) for mention in survey.live(name))
        if is_pinned and name != project_name(files.root):
            names.append(name)
    return names


def _yaml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _locked_line(files: StarterFiles, lock: str, groups: list[str], extras: list[str]) -> str:
    default = chosen_part(Locked(lock), files.root).groups
    keys = [f"file: {lock}"]
    if not set(groups) <= set(default):
        keys.append(f"groups: {_yaml(list(dict.fromkeys([*default, *groups])))}")
    if extras:
        keys.append(f"extras: {_yaml(extras)}")
    value = f"{{{', '.join(keys)}}}" if keys[1:] else lock
    return f"locked: {value} # only torch, and what it forces, will move"


def _suite_lines(files: StarterFiles, tests: list[str]) -> list[str]:
    lines = ["suites:", "  export: builtin", "  aoti: builtin # needs a C++ compiler"]
    if project_name(files.root) == "executorch":
        lines.append("  tosa: builtin")
    if not tests:
        return [*lines, "  # unit: {pytest: tests}"]
    if len(_yaml(tests)) < 70:
        return [*lines, f"  unit: {{pytest: {_yaml(tests)}, timeout: 600}} # seconds per test"]
    lines += ["  unit:", "    timeout: 600 # seconds per test", "    pytest:"]
    return [*lines, *(f"      - {_yaml(path)}" for path in tests)]


def _left_out(files: StarterFiles, install: FirstInstall, extras: list[str]) -> Iterator[str]:
    if others := [name for name in files.extras if name not in extras]:
        yield f"These extras are not installed: {_listed(others)}. Add any that the tests need."
    name, dependencies = files.conda
    packages = [
        re.split(r"[^\w.-]", each.rpartition("::")[2])[0] for each in dependencies if isinstance(each, str)
    ]
    packages = [package for package in packages if not _CONDA_CARRIED.fullmatch(package)]
    packages += [line for line in conda_pip_lines(files) if install.lock or not is_carried(line)]
    if packages:
        yield (
            f"pinbump does not run conda, so these of {name} were left out: {', '.join(packages)}. "
            "Add those that the tests need to `install`, by their names on PyPI."
        )
    paths = re.findall(r"(?m)^\s*path\s*=\s*(\S.*?)\s*$", files.text(".gitmodules"))
    if empty := [path for path in paths if not any((files.root / path).glob("*"))]:
        yield (
            f"The checkout has {count(len(empty), 'empty submodule')}, which a build may need: "
            f"{_listed(empty)}. Fetch them: git submodule update --init --recursive"
        )
    for file in files.names:
        is_dockerfile = re.fullmatch(
            r"(docker/|\.devcontainer/)?(Dockerfile[\w.-]*|[\w.-]+\.Dockerfile)", file
        )
        if is_dockerfile and (steps := re.findall(r"(?mi)^\s*RUN\s", files.text(file))):
            yield (
                f"{file} was not carried over. If the tests need any of its {count(len(steps), 'RUN step')}, "
                "put those under `setup`, or run pinbump in that image."
            )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more

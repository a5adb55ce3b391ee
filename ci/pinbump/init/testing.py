"""A project's tests, and the dependency groups and extras that they need."""

import re
import shlex
import sys
from collections.abc import Iterable
from typing import Any

from packaging.utils import canonicalize_name

from pinbump.formats import declared
from pinbump.formats.declared import requirement_name
from pinbump.init.files import ASIDE, TEST_NAMES, StarterFiles
from pinbump.init.packages import WELL_KNOWN, module_of
from pinbump.util.pyproject import MalformedToml, read_toml, table_at

_OTHER_PURPOSE = re.compile(r"docs?|gpu|cuda.*|cu\d+|rocm.*|xpu|tpu|mps")
_NEEDS_A_GPU = re.compile(r"flash-attn.*|deepspeed|xformers|cupy.*|vllm|nvidia-.*|tensorrt.*|.*-gpu|.*-cu\d+")
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|tests)\.py")
_DEFINES_A_TEST = re.compile(r"(?m)^\s*(async +)?def test_?[\w]+\(|\(unittest\.TestCase\)")
_RUNS_ON_IMPORT = re.compile(r"(?m)^\S.*parse_args\(|^unittest\.main\(")
_MOST_FILES = 30
_CI_FILE = re.compile(r"\.github/workflows/.*|\.gitlab-ci\.yml|tox\.ini|noxfile\.py")


def pytest_arguments(files: StarterFiles) -> list[str]:
    """Empty if the project has no tests."""
    settings = pytest_settings(files)
    named = settings.get("testpaths", [])
    paths = []
    for pattern in shlex.split(named) if isinstance(named, str) else named:
        if (files.root / pattern).exists():
            paths.append(pattern)
        elif "*" in pattern and not pattern.startswith("/"):
            paths += [path.relative_to(files.root).as_posix() for path in sorted(files.root.glob(pattern))]
    for pattern in ("tests", "test", "*/tests", "*/test", "src/*/tests"):
        if not paths:
            found = [path.relative_to(files.root).as_posix() for path in sorted(files.root.glob(pattern))]
            paths = [
                path
                for path in found
                if any("test" in name.rpartition("/")[2] for name in python_files_in(files, [path]))
            ]
    if not named and not {"tests", "test"} & set(paths):
        paths += _beside_the_code(files, paths)
    # Projects on unittest often name their files in ways that pytest passes over.
    names = [name.rpartition("/")[2] for name in python_files_in(files, paths)]
    if "python_files" not in settings and any(
        re.fullmatch(r"(.*_)?tests\.py|test[A-Z].*", name) for name in names
    ):
        paths += ["-o", "python_files=test*.py *_test.py *_tests.py"]
    if "pythonpath" not in settings and (folders := _import_folders(files, python_files_in(files, paths))):
        paths += ["-o", f"pythonpath={shlex.join(folders)}"]
    return paths


def _import_folders(files: StarterFiles, tests: list[str]) -> list[str]:
    """Those that the tests import from as a script would, and that pytest does not put on the path."""

    def holds(folder: str, module: str) -> bool:
        return (files.root / folder / f"{module}.py").is_file() or (files.root / folder / module).is_dir()

    installed = {"torch", *sys.stdlib_module_names, *map(module_of, {*files.declared_names, *WELL_KNOWN})}
    is_installed = (files.root / "setup.py").is_file() or bool(files.pyproject)
    found = []
    for name in tests:
        own = name.rpartition("/")[0]
        folders = [own] if holds(own, "__init__") else []
        folders += [] if is_installed else ["src"]
        for module in {dotted.partition(".")[0] for dotted in files.absolute_imports(name)}:
            if module.lower() not in installed and not holds("", module):
                found += [folder for folder in folders if holds(folder, module)][:1]
    return sorted(set(found))


def _beside_the_code(files: StarterFiles, covered: list[str]) -> list[str]:
    """Research code also has scripts named test_something.py, which evaluate a model and define no test."""
    inside = {*python_files_in(files, [*covered, *files.members])}
    found = []
    for name in filter(_TEST_FILE.fullmatch, files.python_files):
        text = "" if name in inside or ASIDE.search(name) else files.text(name)
        if _DEFINES_A_TEST.search(text) and not _RUNS_ON_IMPORT.search(text):
            found.append(name)
    if len(found) > _MOST_FILES:
        return sorted({name.partition("/")[0] for name in found})
    return found


def only_scripts(files: StarterFiles) -> list[str]:
    """Files of tests that pytest cannot import, since they then read its arguments as their own."""
    names = [name for name in files.python_files if _TEST_FILE.fullmatch(name) and not ASIDE.search(name)]
    texts = {name: files.text(name) for name in names}
    return [
        name for name, text in texts.items() if _DEFINES_A_TEST.search(text) and _RUNS_ON_IMPORT.search(text)
    ]


def pytest_settings(files: StarterFiles) -> dict[str, Any]:
    """From the first file that pytest would take. Its own files count even when they are empty."""
    for name in ("pytest.toml", ".pytest.toml"):
        if (files.root / name).is_file():
            try:
                return table_at(read_toml(files.root / name), "pytest")
            except MalformedToml:
                return {}
    for name in ("pytest.ini", ".pytest.ini"):
        if (files.root / name).is_file():
            return dict(files.ini(name)["pytest"]) if "pytest" in files.ini(name) else {}
    if table := table_at(files.pyproject, "tool", "pytest"):
        return table_at(table, "ini_options") or table
    for name, section in (("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        if section in files.ini(name):
            return dict(files.ini(name)[section])
    return {}


def python_files_in(files: StarterFiles, paths: Iterable[str]) -> list[str]:
    starts = tuple("" if path in (".", "./") else f"{path.removeprefix('./').rstrip('/')}/" for path in paths)
    return [name for name in files.python_files if f"{name}/".startswith(starts)]


def groups_for_tests(files: StarterFiles) -> list[str]:
    groups = declared.groups_in(files.pyproject)
    chosen = [name for name in groups if name in TEST_NAMES]
    if not any(_has_pytest(files.requirements(main=False, groups=(name,))) for name in chosen):
        chosen += [name for name in groups if _has_pytest(files.requirements(main=False, groups=(name,)))][:1]
    return chosen


def extras_for_tests(files: StarterFiles, tests: list[str], groups: list[str]) -> list[str]:
    """By name, by what the project's CI installs, and by what the tests import."""
    offered = {}
    for name, lines in files.extras.items():
        packages = set(map(requirement_name, lines))
        if not _OTHER_PURPOSE.fullmatch(name) and not any(map(_NEEDS_A_GPU.fullmatch, packages)):
            offered[name] = packages
    chosen = [name for name in TEST_NAMES if name in offered][:1]
    chosen += [name for name in offered if name == "cpu" or canonicalize_name(name) in _extras_of_ci(files)]
    missing = files.imported(python_files_in(files, tests)) - {"torch", "pytest"}
    missing -= set(map(module_of, map(requirement_name, files.requirements(main=True, groups=tuple(groups)))))
    for name in [*chosen, *sorted(offered, key=lambda name: len(offered[name]))]:
        modules = set(map(module_of, offered[name]))
        if modules & missing:
            chosen.append(name)
            missing -= modules
    return _without_conflicts(files, list(dict.fromkeys(chosen)))


def _has_pytest(lines: list[str]) -> bool:
    return "pytest" in map(requirement_name, lines)


def _extras_of_ci(files: StarterFiles) -> set[str]:
    """The fewest that one of its commands installs. Other jobs test what is optional."""
    commands = []
    for file in filter(_CI_FILE.fullmatch, files.names):
        text = re.sub(r"(?m)(^|\s)#.*", "", files.text(file))
        for line in text.splitlines() if "pytest" in text else ():
            found = re.findall(r"\.\[([\w, -]+)\]|(?:--extra|\s-E)[ =]([\w-]+)|^extras *= *([\w, -]+)", line)
            names = re.findall(r"[\w-]+", " ".join(map(" ".join, found)))
            commands.append(
                {str(canonicalize_name(name)) for name in names if not _OTHER_PURPOSE.fullmatch(name)}
            )
    return min(filter(None, commands), key=len, default=set())


def _without_conflicts(files: StarterFiles, extras: list[str]) -> list[str]:
    """uv refuses two of a set in `conflicts`. The first one stays."""
    for conflict in table_at(files.pyproject, "tool", "uv").get("conflicts", ()):
        rivals = [name for name in extras if {"extra": name} in conflict]
        extras = [name for name in extras if name not in rivals[1:]]
    return extras

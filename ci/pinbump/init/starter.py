"""A first matrix.yaml for a project, from what its files show."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pinbump.environment.layout import discovers_packages
from pinbump.pins import Survey
from pinbump.util.errors import InputError
from pinbump.util.platforms import running_python
from pinbump.util.pyproject import read_pyproject

_COMPANIONS = ("torchvision", "torchaudio", "torchcodec")
_ASIDE = re.compile(r"(^|/)(docs?|examples?|tutorials?|demos?|benchmarks?)/")
_NAMES_A_TESTED_TORCH = {("torch", role) for role in ("live", "lock", "variant")}
_TEST_EXTRAS = ("test", "tests", "testing", "dev")
_REQUIREMENT_FILES = (
    "requirements.txt",
    *(f"requirements{joint}{kind}.txt" for kind in _TEST_EXTRAS for joint in "-_/"),
    *(f"{kind}{joint}requirements.txt" for kind in _TEST_EXTRAS for joint in "-_/"),
)


def starter_matrix(project: Path, survey: Survey) -> tuple[str, list[str]]:
    """The file's text, and what its reader must still decide."""
    baseline, channel, advice = _baseline(survey)
    pyproject = read_pyproject(project)
    lines = [
        "# Is it safe to move this project's PyTorch pin? `pinbump run` answers.",
        baseline,
        "candidates:",
        f"  - {{channel: {channel}, torch: latest}}",
        "  # - {channel: nightly, torch: latest}",
        "accelerators: [cpu] # also cu130, rocm7.2, xpu, ...",
    ]
    if python := _python(pyproject):
        lines.append(f'python: "{python}" # the project does not take {running_python()}')
    if companions := [name for name in _COMPANIONS if survey.live(name)]:
        lines.append(f"companions: [{', '.join(companions)}] # from torch's index, matched to torch")
    if steps := _install_steps(project, pyproject):
        lines += ["install: # in order; torch stays put", *(f"  - {json.dumps(step)}" for step in steps)]
    if any("-e ." in step for step in steps) and discovers_packages(project):
        advice.append(
            "setuptools finds this project's packages by itself, and will take reports/ for one. pinbump "
            "builds in a copy without it. For your own builds, list `packages` under [tool.setuptools]."
        )
    lines += ["suites:", "  export: builtin", "  aoti: builtin # needs a C++ compiler"]
    if tests := _test_paths(project, pyproject):
        tests += _naming_options(project, tests)
        lines.append(
            f"  unit: {{pytest: {json.dumps(tests, ensure_ascii=False)}, timeout: 600}} # seconds per test"
        )
    else:
        lines.append("  # unit: {pytest: tests}")
        advice.append("No tests were found. Add yours under `suites`.")
    return "\n".join(lines) + "\n", advice


def _baseline(survey: Survey) -> tuple[str, str, list[str]]:
    """The line, its channel, and advice."""
    why = "The project pins no exact torch."
    try:
        pinned = survey.current()
    except InputError:
        pinned, why = None, "The project's torch pins disagree; `pinbump pins` shows where."
    own = [
        mention for mention in survey.live("torch") if mention.is_exact and not _ASIDE.search(mention.file)
    ]
    if pinned and own:
        return f"baseline: repo # read from the project's own pin, today {pinned[0]}", pinned[1], []
    # A library has no pin, but its lock or its CI shows what it is tested on.
    tested = {
        Version(mention.version): mention
        for mention in survey.mentions
        if (mention.package, mention.role) in _NAMES_A_TESTED_TORCH
        and mention.is_exact
        and not _ASIDE.search(mention.file)
    }
    if releases := [version for version in tested if not version.is_prerelease]:
        newest = max(releases)
        line = f'baseline: {{channel: pypi, torch: "{newest}"}} # the newest that the project names'
        return line, "pypi", [f"{why} The baseline is {newest}, from {tested[newest].place}. Check it."]
    line = "baseline: {channel: pypi, torch: latest} # write the version that you test on today"
    return line, "pypi", [f"{why} Write today's version as `baseline`."]


def _python(pyproject: dict[str, Any]) -> str:
    """The nearest Python that the project takes, if the running one will not do."""
    try:
        taken = SpecifierSet(str(pyproject.get("project", {}).get("requires-python", "")))
    except InvalidSpecifier:
        return ""
    own = sys.version_info.minor
    minors = sorted(range(10, 30), key=lambda minor: abs(minor - own))
    nearest = next((m for m in minors if f"3.{m}" in taken or f"3.{m}.99" in taken), own)
    return "" if nearest == own else f"3.{nearest}"


def _install_steps(project: Path, pyproject: dict[str, Any]) -> list[str]:
    steps = [f"-r {name}" for name in _REQUIREMENT_FILES if (project / name).is_file()]
    groups = pyproject.get("dependency-groups", {})
    steps += [f"--group {name}" for name in _TEST_EXTRAS if name in groups][:1]
    setup = project / "setup.py"
    if not setup.is_file() and not pyproject.keys() & {"project", "build-system"}:
        return steps
    script = setup.read_text("utf-8", "replace") if setup.is_file() else ""
    extras = [
        *pyproject.get("project", {}).get("optional-dependencies", {}),
        *re.findall(r"""["'](\w+)["']\s*:""", script),
    ]
    extra = next((f"[{name}]" for name in _TEST_EXTRAS if name in extras), "")
    declared = "torch" in str(pyproject.get("build-system", {}).get("requires", ""))
    if re.search(r"(?m)^(import|from) torch\b", script) and not declared:
        return [*steps, "setuptools", f"--no-build-isolation -e .{extra}"]
    return [*steps, f"-e .{extra}"]


def _test_paths(project: Path, pyproject: dict[str, Any]) -> list[str]:
    settings = pyproject.get("tool", {}).get("pytest", {})
    named = settings.get("ini_options", settings).get("testpaths", [])
    paths = [
        path for path in (named.split() if isinstance(named, str) else named) if (project / path).exists()
    ]
    for pattern in ("tests", "test", "*/tests", "*/test", "src/*/tests", "test_*.py"):
        found = (
            path for path in sorted(project.glob(pattern)) if path.is_file() or any(path.rglob("*test*.py"))
        )
        paths = paths or [path.relative_to(project).as_posix() for path in found]
    return paths


def _naming_options(project: Path, paths: list[str]) -> list[str]:
    """Projects on unittest often name their files in ways that pytest passes over."""
    configured = any(
        "python_files" in (project / name).read_text("utf-8", "replace")
        for name in ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml")
        if (project / name).is_file()
    )
    names = (file.name for path in paths for file in (project / path).rglob("*.py"))
    unusual = any(re.fullmatch(r"(.*_)?tests\.py|test[A-Z].*", name) for name in names)
    return ["-o", "python_files=test*.py *_test.py *_tests.py"] if unusual and not configured else []

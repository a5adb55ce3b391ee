"""Data flows one way: a folder imports only those before it, and a name means one thing."""

import ast
from collections import Counter

import pytest

from support.project import REPOSITORY

PACKAGE = REPOSITORY / "ci" / "pinbump"
ORDER = (
    *(
        "incell",
        "util",
        "model",
        "causes",
        "formats",
        "pins",
        "matrix",
        "wheels",
        "project",
        "locks",
        "environment",
    ),
    *("jobs", "checks", "explain", "values", "evidence", "triage", "sources", "report", "pipeline"),
    *("init", "bump", "bisect", "supported", "github", "cli", "sessions", "__main__"),
)
PURE = ("causes", "triage")
EDGES = (
    *("requests", "subprocess", "shutil", "tempfile", "os"),
    *("pinbump.util.process", "pinbump.util.git", "pinbump.wheels", "pinbump.project", "pinbump.locks"),
    *("pinbump.environment", "pinbump.jobs"),
)


def nodes(part):
    files = [PACKAGE / f"{part}.py"] if (PACKAGE / f"{part}.py").exists() else (PACKAGE / part).rglob("*.py")
    for file in files:
        yield from ast.walk(ast.parse(file.read_bytes()))


def imports(part):
    for node in nodes(part):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(part):
    return {name.split(".")[1] for name in imports(part) if name.startswith("pinbump.")} - {"__version__"}


def test_every_part_has_its_place():
    parts = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert parts - {"__init__"} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_earlier_ones(part):
    assert own_imports(part) <= set(ORDER[: ORDER.index(part) + 1])


@pytest.mark.parametrize("part", PURE)
def test_the_pure_parts_touch_no_edge(part):
    assert not [name for name in imports(part) if any(f"{name}.".startswith(f"{edge}.") for edge in EDGES)]


def test_what_runs_in_a_cell_imports_nothing_of_pinbump():
    assert own_imports("incell") == set()


def test_no_two_public_classes_share_a_name():
    classes = Counter(
        node.name for part in ORDER[1:] for node in nodes(part) if isinstance(node, ast.ClassDef)
    )
    assert [name for name, uses in classes.items() if uses > 1 and not name.startswith("_")] == []

"""Data flows one way: a part imports only what comes before it."""

import ast

import pytest

from support.project import REPOSITORY

PACKAGE = REPOSITORY / "ci" / "pinbump"
ORDER = (
    *(
        "errors",
        "text",
        "channels",
        "platforms",
        "storage",
        "outcomes",
        "junit",
        "causes",
        "pins",
        "matrix",
        "starter",
    ),
    *("results", "reaper", "process", "git", "index", "triage", "environment", "jobs", "report", "runs"),
    *("bump", "bisect", "github", "arguments", "commands", "cli", "sessions", "__main__"),
)
PURE = ("causes", "triage")
EDGES = {
    "requests",
    "subprocess",
    "shutil",
    "tempfile",
    "os",
    "pinbump.util.process",
    "pinbump.util.git",
    "pinbump.wheels",
}


def imports(part):
    files = [PACKAGE / f"{part}.py"] if (PACKAGE / f"{part}.py").exists() else (PACKAGE / part).rglob("*.py")
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(part):
    return {name.split(".")[1] for name in imports(part) if name.startswith("pinbump.")} - {"__version__"}


def test_every_part_has_its_place():
    parts = {path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py", "incell", "suites"}
    assert parts == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_earlier_ones(part):
    allowed = set(ORDER[: ORDER.index(part) + 1])
    if part == "pins":  # it reads its own key of matrix.yaml
        assert {name for name in imports(part) if name.startswith("pinbump.matrix.")} <= {
            "pinbump.util.yaml_nodes.Node",
            "pinbump.util.yaml_nodes.read_document",
            "pinbump.util.yaml_nodes.parse_document",
        }
        allowed.add("matrix")
    if part in ("github", "commands"):  # a cell's job enters by the command line, as a user does
        allowed.add("cli")
    assert own_imports(part) <= allowed


@pytest.mark.parametrize("part", PURE)
def test_the_pure_parts_touch_no_edge(part):
    assert not [name for name in imports(part) if any(f"{name}.".startswith(f"{edge}.") for edge in EDGES)]


@pytest.mark.parametrize("part", ["incell", "suites"])
def test_what_runs_in_a_cell_imports_nothing_of_pinbump(part):
    assert own_imports(part) == set()

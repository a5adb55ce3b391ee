import pytest

from pinbump.matrix.load import load_matrix
from pinbump.matrix.locked import chosen_part, steps_of
from pinbump.util.errors import InputError

PYPROJECT = """
    [project]
    name = "app"
    optional-dependencies = {cpu = []}
    [dependency-groups]
    dev = []
    docs = []
"""
UV_LOCK = 'version = 1\n[[package]]\nname = "app"'


def loaded(project, **keys):
    project.matrix(**keys)
    return load_matrix(project.root / "matrix.yaml")


@pytest.mark.parametrize(
    ("locked", "files", "said"),
    [
        ("poetry.lock", {}, "`poetry.lock` does not exist"),
        ("requirements.txt", {}, "A requirements file goes under `install`"),
        ("uv.lock", {"uv.lock": "<<<<<<< HEAD\n" + UV_LOCK}, "uv.lock is damaged"),
        ("uv.lock", {"uv.lock": ""}, "uv.lock is damaged: it has no `version`"),
        ("poetry.lock", {"poetry.lock": '[[package]]\nname = "a"'}, "poetry.lock is damaged"),
        ("uv.lock", {"pyproject.toml": ""}, "cannot be read without the pyproject.toml"),
        ({"file": "uv.lock", "groups": ["deb"]}, {}, "no dependency group `deb`. Did you mean `dev`"),
        ({"file": "uv.lock", "extras": ["gpu"]}, {}, "no extra `gpu`"),
    ],
)
def test_a_lock_that_cannot_be_used_is_named(project, locked, files, said):
    project.write({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK} | files)
    with pytest.raises(InputError, match=rf"matrix\.yaml:\d+: .*{said}"):
        loaded(project, locked=locked)


@pytest.mark.parametrize(
    ("settings", "locked", "groups"),
    [
        ("", "uv.lock", ("dev",)),
        ('[tool.uv]\ndefault-groups = "all"', "uv.lock", ("dev", "docs")),
        ("", {"file": "uv.lock", "groups": []}, ()),
        ("[tool.poetry.group.docs]\noptional = true", "poetry.lock", ("dev",)),
    ],
)
def test_the_default_groups_are_those_of_the_locks_tool(project, settings, locked, groups):
    project.write({"pyproject.toml": PYPROJECT + settings, "uv.lock": UV_LOCK, "poetry.lock": "[metadata]"})
    assert chosen_part(loaded(project, locked=locked).locked, project.root).groups == groups


@pytest.mark.parametrize(
    ("settings", "install", "lines"),
    [
        ("", [], []),
        ("[build-system]", ["six"], ["-e .[cpu]", "six"]),
        ("[build-system]", ["--no-build-isolation ."], ["."]),
        ("[build-system]\n[tool.uv]\npackage = false", [], []),
    ],
)
def test_a_locked_package_is_installed_once(project, settings, install, lines):
    project.write({"pyproject.toml": PYPROJECT + settings, "uv.lock": UV_LOCK})
    matrix = loaded(project, locked={"file": "uv.lock", "extras": "cpu"}, install=install)
    assert [step.requirements[0] for step in steps_of(matrix, matrix.cells[0])] == lines


def test_a_pins_install_is_its_own_and_moves_a_companion(project):
    candidate = {"torch": "2.12.0", "install": ["torchao==0.17.0"]}
    matrix = loaded(project, companions=["torchao==0.16.0"], candidates=[candidate])
    assert [cell.pin.companions[0].version for cell in matrix.cells] == ["0.16.0", "0.17.0"]
    assert [len(steps_of(matrix, cell)) for cell in matrix.cells] == [0, 1]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("torch==2.13.0", "cannot choose torch"),
        ("-r missing.txt", "does not exist"),
        ("lib @ https://me:secret@127.0.0.1/lib.zip", "Write this password as a variable"),
    ],
)
def test_a_pins_install_is_checked(project, step, said):
    with pytest.raises(InputError, match=said):
        loaded(project, candidates=[{"torch": "2.12.0", "install": [step]}])

"""Reading the declared range, choosing a Python for each release, and the requirement that would be true."""

import pytest
from packaging.version import Version

from pinbump.model.cells import Cell, Pin
from pinbump.supported.answer import true_requirement
from pinbump.supported.declared import Declared, read_declared, releases_in
from pinbump.util.errors import InputError, PinbumpError
from pinbump.wheels.targets import WheelTarget

LINUX = WheelTarget("cpu", "3.11", "linux-x86_64")
BASELINE = Cell("baseline", "baseline", Pin("pypi-2.11.0", "pypi", "2.11.0"), "cpu", "3.11")
BUILD = '[build-system]\nrequires = ["torch>=1.0"]\n'


def declared(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return read_declared(folder, LINUX)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", f'{BUILD}[project]\ndependencies = ["torchao>=1", "Torch <3, >=2.6"]', ">=2.6,<3"),
        ("pyproject.toml", '\ufeff[project]\r\ndependencies = ["torch"]\r\n', ""),
        (
            "pyproject.toml",
            """[project]
            dependencies = [
                "torch>=2.6", "torch<2.3; sys_platform=='darwin'", "torch!=2.7.0; os_name=='posix'"
            ]""",
            ">=2.6,!=2.7.0",
        ),
        ("pyproject.toml", '[project.optional-dependencies]\npt = ["torch~=2.6"]', "~=2.6"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2.6"', ">=2.6,==2.*"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = {version = "2.6.0+cpu"}', "==2.6.0"),
        (
            "pyproject.toml",
            """[tool.poetry.dependencies]
            torch = [
                {version = "<2.3", platform = "darwin"}, {version = ">=2.6", markers = "os_name=='posix'"}
            ]""",
            ">=2.6",
        ),
        ("setup.cfg", "[options]\ninstall_requires =\n  numpy\n  torch>=2.5  # for export\n", ">=2.5"),
        ("setup.py", 'N = ["torch >= 2.4"]\nsetup(setup_requires=["torch>=1"], install_requires=N)', ">=2.4"),
        ("requirements.txt", "numpy\ntorch>=2.3  # comment\n", ">=2.3"),
    ],
)
def test_the_range_is_read_where_packages_declare_it(tmp_path, name, text, expected):
    assert declared(tmp_path, {name: text}).torch == expected


def test_dynamic_dependencies_come_before_requirements_txt(tmp_path):
    pyproject = '[project]\nrequires-python = ">=3.10"\n[tool.setuptools.dynamic]\ndependencies.file = "a.in"'
    files = {"pyproject.toml": pyproject, "a.in": "torch>=2.6", "requirements.txt": "torch==2.11.0"}
    assert declared(tmp_path, files) == Declared(">=2.6", "a.in", ">=3.10")


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"pyproject.toml": BUILD}, "declares no torch"),
        ({"pyproject.toml": '[project]\ndependencies = ["torch>=two"]'}, "`torch>=two` is not a requirement"),
        ({"setup.py": "setup("}, "setup.py: .*Fix that file"),
    ],
)
def test_a_missing_or_malformed_range_is_named(tmp_path, files, said):
    with pytest.raises(InputError, match=said):
        declared(tmp_path, files)


def test_each_release_gets_the_nearest_installed_python_that_the_project_takes():
    built_for = {
        "1.9.0": ["3.11"],
        "2.0.0": ["3.8"],
        "2.1.0": ["3.8", "3.10"],
        "2.2.0": ["3.10", "3.11", "3.12"],
        "2.3.0": ["3.12t", "3.12", "3.13", "3.14"],
    }
    releases = releases_in(
        Declared(">=2", "pyproject.toml", ">=3.10"),
        BASELINE,
        {Version(version): pythons for version, pythons in built_for.items()},
        lambda python: python not in ("3.10", "3.12"),
    )
    assert {str(each.choice.version): each.choice.python for each in releases} == {
        "2.1.0": "3.10",
        "2.2.0": "3.11",
        "2.3.0": "3.13",
    }
    assert [bool(each.obstacle) for each in releases] == [True, False, False]
    assert "uv python install 3.10" in releases[0].obstacle


def test_a_range_with_no_release_has_no_answer():
    with pytest.raises(PinbumpError, match="has no torch>=9"):
        releases_in(Declared(">=9", "setup.py"), BASELINE, {Version("2.0.0"): ["3.11"]}, bool)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("p...p", "torch>=2.0,<3"),
        ("ffp.p", "torch>=2.2.0,<3"),
        ("p.pff", "torch>=2.0,<2.3.0"),
        ("ip.pi", "torch>=2.1.0,<2.4.0"),
        ("pf.fp", "torch>=2.0,!=2.1.0,!=2.2.0,!=2.3.0,<3"),
        ("f.i.f", None),
    ],
)
def test_the_true_requirement_takes_only_what_passed_or_lies_between_passes(row, expected):
    words = {"p": "pass", "f": "fail", "i": "inconclusive"}
    outcomes = {place: words[letter] for place, letter in enumerate(row) if letter != "."}
    versions = [Version(f"2.{minor}.0") for minor in range(5)]
    assert true_requirement(">=2.0,<3", versions, outcomes) == expected

"""Whatever holds today's series moves, and so do the conditions on it and the Pythons of --python."""

import pytest

from pinbump.pins import Move, plan_edits, scan
from pinbump.pins.others import move_own_packages
from pinbump.pins.text_file import TextFile

MAIN = {"main.txt": "torch==2.11.0\n"}
MOVE = Move("2.13.1", "pypi", {"torchvision": "0.28.1"}, others={"fast": "0.7.1"})


@pytest.fixture
def survey(tmp_path):
    def build(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return scan(tmp_path)

    return build


def edited(edits, file, text):
    return edits.new_text(file) if file in edits.files else text


@pytest.mark.parametrize("beside", [{}, MAIN])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch>=2.11,<2.12", "torch>=2.13,<2.14"),
        ("torch < 2.12.0, >= 2.11.0", "torch < 2.14.0, >= 2.13.1"),
        ("torch (>=2.11.0,<2.11.1)", "torch (>=2.13.1,<2.13.2)"),
        ("torch>=2.11,<=2.11.1,!=2.10.0", "torch>=2.13,<=2.13.1,!=2.10.0"),
        ("torch>=2.11,==2.11.*", "torch>=2.13,==2.13.*"),
        ("pytorch-gpu >=2.11,<2.12.0a0", "pytorch-gpu >=2.13,<2.14.0a0"),
        ('torch = {version = ">=2.11 <2.12"}', 'torch = {version = ">=2.13 <2.14"}'),
        ("torch>=2.6,<2.12", "torch>=2.6,<2.14"),
        ("torch>=2,<2.12", "torch>=2,<2.14"),
        ('[a.dependencies.torch]\nversion = "~2.11"', '[a.dependencies.torch]\nversion = "~2.13"'),
        ("torch<=2.11", "torch<=2.13.1"),
        ("torch>=2.6,<3", "torch>=2.6,<3"),
        ("torchvision>=0.26,<0.27", "torchvision>=0.28,<0.29"),
        ("torchvision>=0.20,<0.27", "torchvision>=0.20,<0.29"),
        ('torchvision = "^0.26.0"', 'torchvision = "^0.28.1"'),
        ("fast>=0.5,<0.6", "fast>=0.7,<0.8"),
        ("fast==0.5.*", "fast==0.7.*"),
        ('fast = "^0.5"', 'fast = "^0.7"'),
        ("fast>=0.5", "fast>=0.5"),
    ],
)
def test_a_range_moves_in_its_own_spelling(survey, beside, before, after):
    edits = plan_edits(survey({**beside, "pyproject.toml": before}), MOVE)
    assert edited(edits, "pyproject.toml", before) == after


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("r.txt", "torch>=2.2,<2.3; platform_machine == 'x86_64'"),
        ("requirements-min.txt", "torch>=2.11,<2.12"),
        ("ci.yml", "matrix:\n  spec:\n  - torch>=2.10,<2.11\n  - torch>=2.11,<2.12\n"),
        ("setup.py", 'if torch_version < "2.12":\n    need("torchvision>=0.20,<0.27")\n'),
        ("requirements/2.0.1_requirements.txt", "torch==2.11.0\nfast==0.5\n"),
        ("requirements/v1.4.txt", "torch==2.3.0\n"),
        ("envs/2024-05-01.yml", "- pytorch=2.11.0\n"),
        ("freezes/paper.txt", "torch==2.3.0\n"),
    ],
)
def test_tables_and_records_stay_and_are_no_drift(survey, file, text):
    found = survey({**MAIN, file: text})
    assert plan_edits(found, MOVE).files == ["main.txt"]
    assert not found.drift


@pytest.mark.parametrize(
    "file", ["r-3.11.txt", "r-py3.9.txt", "cuda-12.4/r.txt", "r-rocm6.2.4.txt", "v1.0/Dockerfile"]
)
def test_the_version_of_a_platform_makes_no_record(survey, file):
    assert file in plan_edits(survey({**MAIN, file: "torch==2.11.0"}), MOVE).files


@pytest.mark.parametrize("today", ["2.11.0", ">=2.11,<2.12"])
@pytest.mark.parametrize(
    "text",
    [
        'torch = [\n  {version = "%s", python = "3.12"},\n  {version = "2.2.2", platform = "darwin"},\n]',
        "a = [\n  \"torch%s; os_name == 'nt'\",\n  \"torch==2.2.2; sys_platform == 'darwin'\",\n]",
    ],
)
def test_an_older_torch_for_one_platform_stays(survey, text, today):
    text %= f"=={today}" if today == "2.11.0" and "torch%s" in text else today
    after = text.replace("2.11.0", "2.13.1").replace(">=2.11,<2.12", ">=2.13,<2.14")
    assert plan_edits(survey({"pyproject.toml": text}), MOVE).new_text("pyproject.toml") == after


def test_the_tag_of_a_projects_own_image_is_listed(survey):
    files = {**MAIN, "job.yaml": "image: acme/trainer:2.11.0_cu128\n", "db.yaml": "image: db:2.11.0\n"}
    assert [each.file for each in plan_edits(survey(files), MOVE).left_alone] == ["job.yaml"]


def test_a_shells_condition_in_a_step_moves_with_the_pin(survey):
    text = 'env:\n  TORCH: 2.11.0\nsteps:\n  - run: if [ "$TORCH" = "2.11.0" ]; then pytest; fi\n'
    edits = plan_edits(survey({**MAIN, "ci.yml": text}), MOVE)
    assert (edits.new_text("ci.yml"), edits.left_alone) == (text.replace("2.11.0", "2.13.1"), ())


def workflow(versions, condition, step="pytest"):
    return f"matrix:\n  torch: {versions}\nsteps:\n  - if: {condition}\n    run: {step}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("matrix.torch == '2.11'", "matrix.torch == '2.13'"),
        ("${{ '2.11.0' == matrix.torch }}", "${{ '2.13.1' == matrix.torch }}"),
        ("startsWith(matrix.torch, '2.11')", "startsWith(matrix.torch, '2.13')"),
        (">-\n      a &&\n      matrix.torch == '2.11'", ">-\n      a &&\n      matrix.torch == '2.13'"),
        ("steps.a.outputs.torch-is == '2.11.0'", "steps.a.outputs.torch-is == '2.13.1'"),
        (
            "contains(fromJSON('[2.6, 2.11]'), matrix.torch)",
            "contains(fromJSON('[2.6, 2.13]'), matrix.torch)",
        ),
        ("matrix.torch != '2.11'", "matrix.torch != '2.11'"),
        ("matrix.torch == '2.6'", "matrix.torch == '2.6'"),
        ("matrix.pydantic == '2.11'", "matrix.pydantic == '2.11'"),
    ],
)
def test_a_condition_that_would_turn_a_step_off_moves_with_the_pin(survey, before, after):
    edits = plan_edits(survey({**MAIN, "ci.yml": workflow("['2.11.0']", before)}), MOVE)
    assert edits.new_text("ci.yml") == workflow("['2.13.1']", after)


def test_a_condition_on_a_list_of_tested_versions_stays(survey):
    text = workflow("['2.10', '2.11']", "matrix.torch == '2.11'")
    assert plan_edits(survey({**MAIN, "ci.yml": text}), MOVE).files == ["main.txt"]


@pytest.mark.parametrize(
    ("condition", "step"),
    [("matrix.torch < '2.12'", "pytest"), ("matrix.torch == '2.11'", "pip install torchao==0.1")],
)
def test_a_condition_that_cannot_move_stops_the_bump(survey, condition, step):
    edits = plan_edits(survey({**MAIN, "ci.yml": workflow("['2.11']", condition, step)}), MOVE)
    assert [each.line for each in edits.left_alone if each.stops] == [4]
    text = workflow("['2.11']", f"{condition}  # pinbump: ignore", step)
    assert not any(each.stops for each in plan_edits(survey({"ci.yml": text}), MOVE).left_alone)


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        (".python-version", "3.10.13\r\n", "3.11\r\n"),
        (".python-version", "3.12\n", "3.12\n"),
        ("pyproject.toml", 'requires-python = ">=3.9,<3.11"', 'requires-python = ">=3.11,<3.12"'),
        ("pyproject.toml", 'requires-python = ">=3.11.4"', 'requires-python = ">=3.11.4"'),
        ("pyproject.toml", 'requires-python = ">=3.12"', 'requires-python = ">=3.12"'),
        ("pyproject.toml", 'requires-python = "<3.11"', 'requires-python = ">=3.11,<3.12"'),
        ("pyproject.toml", 'requires-python = "==3.10.12"', 'requires-python = "==3.11.*"'),
        ("ci.yml", "exclude:\n  - python: '3.10'", "exclude:\n  - python: '3.10'"),
        ("pyproject.toml", 'python = "^3.10"', 'python = "^3.11"'),
        ("pyproject.toml", "a = \"b; python_version == '3.10'\"", "a = \"b; python_version == '3.10'\""),
        ("pyproject.toml", 'a = {version = "1", python = "3.10"}', 'a = {version = "1", python = "3.10"}'),
        ("setup.py", "setup(python_requires='>=3.8')", "setup(python_requires='>=3.11')"),
        ("environment.yml", "- python=3.10\n", "- python=3.11\n"),
        ("Dockerfile", "FROM python:3.10.4-slim", "FROM python:3.11-slim"),
        ("Dockerfile", "ARG PYTHON_VERSION=3.9", "ARG PYTHON_VERSION=3.11"),
        ("Dockerfile", "FROM python:3.10@sha256:ab", "FROM python:3.10@sha256:ab"),
        ("ci.yml", "python-version: [3.9, '3.10', '3.12']", "python-version: ['3.11', '3.12']"),
        ("ci.yml", "python: ['3.11', '3.10']", "python: ['3.11']"),
        ("ci.yml", "python:\r\n  - '3.10'\r\n  - '3.11'\r\n", "python:\r\n  - '3.11'\r\n"),
        ("ci.yml", "if: matrix.python-version == '3.10'", "if: matrix.python-version == '3.11'"),
        ("ci.yml", "python: 3.8\ntorch: [1.13.1, 2.0.0]", "python: 3.8\ntorch: [1.13.1, 2.0.0]"),
    ],
)
def test_python_moves(survey, file, before, after):
    edits = plan_edits(survey({**MAIN, file: before}), Move("2.13.1", "pypi", python="3.11"))
    assert edited(edits, file, before) == after


def test_python_3_10_is_quoted_in_yaml_and_other_spellings_are_listed(survey):
    files = {**MAIN, "ci.yml": "python: 3.9", "pyproject.toml": 'target-version = "py39"'}
    edits = plan_edits(survey(files), Move("2.13.1", "pypi", python="3.10"))
    assert edits.new_text("ci.yml") == 'python: "3.10"'
    assert [each.reason for each in edits.left_alone] == ["it still names py39"]


@pytest.mark.parametrize(
    ("file", "text"),
    [("tox.ini", "envlist = py310"), ("a.sh", "conda create python=3.10"), ("ci.yml", "python: |\n  3.10\n")],
)
def test_a_python_that_is_not_moved_is_listed(survey, file, text):
    edits = plan_edits(survey({**MAIN, file: text}), Move("2.13.1", "pypi", python="3.11"))
    assert [each.file for each in edits.left_alone] == [file]


OLD = {"nvidia-cublas-cu12": "12.8", "nvidia-nvtx-cu12": "12.8", "triton": "3.6.0"}
NEW = {"nvidia-cublas": "13.1", "triton": "3.7.0", "cuda-toolkit": "13.0"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "nvidia-cublas-cu12==12.8\r\nnvidia-nvtx-cu12==12.8\r\ntorch==2.11.0\r\ntriton==3.6.0\r\n",
            "cuda-toolkit==13.0\r\nnvidia-cublas==13.1\r\ntorch==2.11.0\r\ntriton==3.7.0\r\n",
        ),
        (
            "torch==2.11.0\ntriton==3.6.0; os_name == 'posix'",
            "torch==2.11.0\ntriton==3.7.0; os_name == 'posix'",
        ),
        ("torch==2.11.0\nnvidia-ml-py==12.8\n", "torch==2.11.0\nnvidia-ml-py==12.8\n"),
        ("jax\nnvidia-cublas-cu12==12.1\n", "jax\nnvidia-cublas-cu12==12.1\n"),
    ],
)
def test_the_pins_of_torchs_own_packages_become_the_new_torchs(survey, before, after):
    found = survey({**MAIN, "r.txt": before})
    assert edited(move_own_packages(found, TextFile("r.txt", before), OLD, NEW), "r.txt", before) == after


def test_pinbumps_own_comment_is_no_leftover(survey):
    matrix = "baseline: {torch: repo} # read from the project's own pin, today 2.11.0\n"
    assert plan_edits(survey({**MAIN, "matrix.yaml": matrix}), MOVE).left_alone == ()

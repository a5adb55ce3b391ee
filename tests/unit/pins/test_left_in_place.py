"""What names its version on purpose is not moved, and nothing that names the old pin goes unlisted."""

from dataclasses import replace

import pytest

from pinbump.pins import Move, plan_edits, scan

MAIN = {"requirements.txt": "torch==2.11.0\ntorchvision==0.26.0\n"}
MOVE = Move("2.12.0", "pypi", {"torchvision": "0.27.0"})


@pytest.fixture
def survey(tmp_path):
    def build(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        return scan(tmp_path)

    return build


def listed(edits, file):
    return sorted({each.line for each in edits.left_alone if each.file == file})


@pytest.mark.parametrize(
    ("file", "text", "lines"),
    [
        ("tox.ini", "deps =\n  torch210: torch==2.10.0\n  torch211: torch==2.11.0\n", [3]),
        ("tox.ini", "deps =\n  py311-pt2.11: torch==2.11.0\n  py311-pt2.11: torchvision==0.26.0\n", [2, 3]),
        ("tox.ini", "[testenv:torch211]\ndeps = torch==2.11.0\n", [1, 2]),
        ("tox.ini", "[testenv:min]\ndeps =\n  torch~=2.11.0\n", [3]),
        ("pyproject.toml", '[dependency-groups]\nlower_bounds = ["torch==2.11.0"]\n', [2]),
        ("pyproject.toml", 'lower_bounds = [\n  "torch==2.11.0",\n  "torchvision==0.26.0",\n]\n', [2, 3]),
        ("pyproject.toml", '[tool.poetry.group.oldest.dependencies]\ntorch = "2.11.0"\n', [2]),
        ("requirements-min.txt", "torch==2.11.0\n", [1]),
        ("ci/torch-2.11/requirements.txt", "torch==2.11.0\n", [1]),
        ("ci.yml", "jobs:\n  min-versions:\n    steps:\n      - run: pip install torch==2.11.0\n", [4]),
        ("Dockerfile.gaudi", "ARG PYTORCH_VERSION=2.11.0\n", [1]),
        ("a.ps1", 'If ($TORCH_VERSION -eq "2.11.0") { $TORCHVISION_VERSION = "0.26.0" }\n', [1]),
        ("a.ps1", 'If ($TORCH_VERSION -eq "2.11.0") { $VISION = "0.26.0" }\n', [1]),
        ("a.ps1", 'If ($V -eq "2.11.0") {\n  pip install torchvision==0.26.0\n}\n', [1, 2]),
        ("a.sh", 'if [ "$TORCH_VERSION" = "2.11.0" ]; then\n  TORCHVISION_VERSION=0.26.0\nfi\n', [1, 2]),
        ("a.sh", '[ "$TORCH_VERSION" = 2.11.0 ] && pip install torchvision==0.26.0\n', [1]),
        ("a.sh", "case $TORCH in\n  2.11.*)\n    TORCHVISION_VERSION=0.26.0;;\nesac\n", [2, 3]),
        ("a.py", 'if torch_version.startswith("2.11"):\n    spec = "torchvision==0.26.0"\n', [1, 2]),
        ("a.py", 'if torch_version >= (2, 11):\n    spec = "torchvision==0.26.0"\n', [1, 2]),
        ("a.py", 'PAIRS = {\n    "2.11.0": "torchvision==0.26.0",\n}\n', [2]),
        ("Makefile", "ifeq ($(TORCH),2.11.0)\n  TORCHVISION_VERSION = 0.26.0\nendif\n", [1, 2]),
        ("Makefile", "ifeq ($(TORCH),2.11.0)\nA = 1\nTORCHVISION_VERSION = 0.26.0\nendif\n", [1, 3]),
        ("a.sh", 'if [ "$TORCH" = 2.11.0 ]; then\nTORCHVISION_VERSION=0.26.0\nfi\n', [1, 2]),
        ("a.bat", "if %TORCH_VERSION% EQU 2.11.0 set TORCHVISION_VERSION=0.26.0\n", [1]),
        ("a.py", 'if "2.11.0" == TORCH_VERSION:\n    TORCHVISION_VERSION = "0.26.0"\n', [1, 2]),
        ("pyproject.toml", 'lowerbound = ["torch==2.11.0"]\nminver = ["torch==2.11.0"]\n', [1, 2]),
        ("ci.yml", "- if: matrix.torch == '2.11.0'\n  run: pip install torchvision==0.26.0\n", [1, 2]),
    ],
)
def test_a_version_that_is_named_on_purpose_is_listed_and_not_moved(survey, file, text, lines):
    edits = plan_edits(survey({**MAIN, file: text}), MOVE)
    assert edits.files == ["requirements.txt"]
    assert listed(edits, file) == lines


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tox.ini", "deps =\n  latest: torch==2.11.0\n  torch210: torch==2.10.0\n"),
        ("tox.ini", "[testenv:min]\ndeps = torch==2.6.0\n[testenv]\ndeps = torch==2.11.0\n"),
        ("pyproject.toml", 'lower = ["torch==2.6.0"]\nvision = ["torchvision==0.26.0"]\n'),
        ("requirements-minimal.txt", "torch==2.11.0\n"),
        ("a.sh", "if ! pip install torch==2.11.0; then exit 1; fi\n"),
        ("a.sh", 'if [ "$PYTHON" = "3.11" ]; then\n  pip install torch==2.11.0\nfi\n'),
        ("Makefile", "ifeq ($(TORCH),2.6.0)\nA = 1\nendif\nTORCHVISION_VERSION = 0.26.0\n"),
        ("a.sh", 'if [ "$TORCH" = 2.6.0 ]; then exit; fi\npip install torch==2.11.0\n'),
        ("Dockerfile", 'ARG TORCH_IMAGE_TAG="2.11.0-cuda12.8-cudnn9-runtime"\n'),
        ("a.ps1", 'If ($CI) { $TORCH_VERSION = "2.11.0" }\n'),
        ("a.py", 'spec = "torch" if newest else "torch==2.11.0"\n'),
        ("ci.yml", "- if: matrix.torch == '2.6.0'\n  run: true\n- run: pip install torch==2.11.0\n"),
    ],
)
def test_other_names_and_conditions_hold_nothing_back(survey, file, text):
    assert file in plan_edits(survey({**MAIN, file: text}), MOVE).files


@pytest.mark.parametrize(
    ("file", "text", "lines"),
    [
        ("a.sh", "wget https://example.invalid/fast-1.0+cu12torch2.11-cp311.whl\n", [1]),
        ("a.nix", "pkgs.torch_2_11\nkernels/torch211-cxx11\n", [1, 2]),
        ("a.json", '{"name": "torch",\n "at": "2.11.0"}\n', [2]),
        ("a.yml", "pytorch:\n" + "  key: value\n" * 9 + "  release: v2.11.0\n", [11]),
        ("torch/release.cfg", "2.11.0\n", [1]),
        ("a.py", "assert torch.__version__.startswith('2.11')\n", [1]),
        ("tests/test_a.py", "assert torch_version() == (2, 11)\n", [1]),
        ("third_party/a.cmake", "fetch(libtorch 2.11.0)\n", [1]),
        ("setup.cfg", "install_requires = torch>=2.11.0\n", [1]),
        ("a.sh", "pip install torch==2.11.0 torch-npu==2.11.0\n", [1]),
        ("a.md", "We build torchvision at version 0.26.\n", [1]),
        ("a.min.js", "x" * 5000 + 'torch:"2.11.0"\n', [1]),
        ("a.py", "x = torch.randn(2, 11) * 2.11 + 0.26\n", []),
        ("a.txt", "torch==2.11.0\npydantic==2.11.0\n", []),
        ("a.md", "torch 12.11.0, 2.110 and 1.2.11\n", []),
        ("a.txt", "https://example.invalid/fast-1.0+cu128.torch2.11.1-cp313.whl\n", [1]),
        ("a.md", "ExecuTorch 2.11.0\n", []),
    ],
)
def test_every_spelling_of_the_old_version_near_torch_is_listed(survey, file, text, lines):
    assert listed(plan_edits(survey({**MAIN, file: text}), MOVE), file) == lines


def test_stale_defaults_stay_where_ci_chooses_the_version(survey):
    files = {
        "ci.yml": "matrix:\n  torch: [2.10.0, 2.11.0, 2.12.0]\n  more:\n    - torch: 2.11.0\n",
        "Dockerfile": "ARG PYTORCH_VERSION=2.1.2\n",
        "nvidia/Dockerfile": "ARG PYTORCH_VERSION=24.09\n",
        "a.py": 'os.environ.get("PYTORCH_VERSION", "2.3.1")\n',
    }
    edits = plan_edits(survey(files), Move("2.12.0", "pypi"))
    assert edits.files == []
    assert listed(edits, "ci.yml") == [2, 4]


def test_a_release_beside_a_nightly_does_not_become_a_nightly(survey):
    script = (
        "pip install torch==2.12.0.dev20260101 torchtune==0.5.0.dev20260101\npip install torchtune==0.5.0\n"
    )
    move = Move("2.12.0.dev20260202", "nightly", {"torchtune": "0.6.0.dev20260202"})
    edits = plan_edits(survey({"a.sh": script}), move)
    assert {change.line for change in edits.changes} == {1}
    assert listed(edits, "a.sh") == [2]


def test_another_package_moves_wherever_it_is_pinned_for_this_torch(survey):
    files = {
        "requirements.txt": "torch==2.11.0\nFast_Attn[cuda] == 0.5\nmy-fast-attn==0.5\n",
        "pyproject.toml": 'fast-attn = {version = "0.5"}\nlower_bounds = ["fast-attn==0.5"]\n',
        "README.md": "pip install fast-attn==0.5\n",
        "matrix.yaml": (
            "baseline: 2.11.0\ninstall:\n  - fast-attn==0.5\n  - torchvision==0.26.0\n"
            "profiles:\n  other:\n    install: [fast-attn==0.5]\n"
        ),
    }
    edits = plan_edits(survey(files), replace(MOVE, others={"fast-attn": "0.6"}))
    moved = [(each.file, each.line, each.new) for each in edits.changes if each.package != "torch"]
    assert sorted(moved) == [
        ("matrix.yaml", 3, "0.6"),
        ("matrix.yaml", 4, "0.27.0"),
        ("pyproject.toml", 1, "0.6"),
        ("requirements.txt", 2, "0.6"),
    ]
    assert listed(edits, "pyproject.toml") == [2]
    assert listed(edits, "README.md") == [1]


def test_a_patch_release_leaves_the_series_unlisted(survey):
    found = survey({**MAIN, "a.md": "PyTorch 2.11\nPyTorch 2.11.0\n"})
    assert listed(plan_edits(found, Move("2.11.1", "pypi")), "a.md") == [2]


def test_an_old_nightly_is_found_by_its_date(survey):
    found = survey({"r.txt": "torch==2.12.0.dev20260101\n", "a.yml": "key: torch-cache-20260101\n"})
    assert listed(plan_edits(found, Move("2.12.0.dev20260202", "nightly")), "a.yml") == [1]


def test_a_listed_line_shows_no_password(survey):
    line = f"wget https://me:{'s3cret' * 20}@example.invalid/torch2.11.zip\n"
    [entry] = plan_edits(survey({**MAIN, "a.sh": line}), MOVE).left_alone
    assert "s3cret" not in entry.reason


def test_a_lock_gives_the_pin_when_nothing_else_is_exact(survey):
    def lock(version):
        return f'[[package]]\nname = "torch"\nversion = "{version}"\n'

    files = {"pyproject.toml": 'dependencies = ["torch>=2.6"]', "uv.lock": lock("2.2.2") + lock("2.8.0+cpu")}
    found = survey({**files, "tools/uv.lock": lock("2.9.0")})
    assert found.current("torch") == ("2.8.0", "release")

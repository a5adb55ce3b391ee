"""What a bump writes, what it lists, and that it writes everything or nothing."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.pins import Move, plan_edits, scan
from pinbump.pins.rewrites import diff_of, write_all
from pinbump.util.errors import InputError, PinbumpError

OLD_SHA, NEW_SHA = "a1" * 20, "b2" * 20
INDEX = "https://download.pytorch.org/whl"
RELEASE = Move("2.13.0", "release")
TEST = Move("2.13.0", "test")
NIGHTLY = Move("2.14.0.dev20260801", "nightly")
PROPERTY = settings(derandomize=True, database=None, deadline=None, max_examples=40)

ON_NIGHTLY = {
    "pin.py": 'TORCH_VERSION = "2.13.0"\nNIGHTLY_VERSION = "dev20260601"\n',
    "install.py": (
        f'URL = "{INDEX}/nightly"\nTORCHAO_URL = "{INDEX}/nightly"\n'
        'specs = [f"torch=={TORCH_VERSION}.{NIGHTLY_VERSION}", f"torchvision==0.28.0.{NIGHTLY_VERSION}"]\n'
        'specs += ["torchao==0.18.0.dev20260501"]\n'
    ),
    "pins/pytorch.txt": f"{OLD_SHA}\n",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def read(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes().decode() for path in files}


def bump(root, move):
    edits = plan_edits(scan(root), move)
    write_all(edits.root, edits.rewrites())
    return {f"{left.file}:{left.line}": left.reason for left in edits.left_alone}


@pytest.mark.parametrize(
    ("file", "before", "move", "after"),
    [
        ("a.sh", "pip install 'torch==2.12.0+cpu'", RELEASE, "pip install 'torch==2.13.0+cpu'"),
        ("a.sh", "pip install torch==2.12", Move("2.13.1", "pypi"), "pip install torch==2.13.1"),
        ("a.sh", "pip install torch==2.12.*", RELEASE, "pip install torch==2.13.*"),
        ("a.sh", "TORCH_VERSION=2.12", Move("2.13.1", "pypi"), "TORCH_VERSION=2.13"),
        ("r.txt", "torch~=2.12.0", Move("2.13.1", "pypi"), "torch~=2.13.1"),
        ("r.txt", "torch ~= 2.12", RELEASE, "torch ~= 2.13"),
        ("r.txt", "torch~=2.12\ntorch==2.12.0", RELEASE, "torch~=2.12\ntorch==2.13.0"),
        ("pyproject.toml", 'torch = "~2.12"', RELEASE, 'torch = "~2.13"'),
        ("env.yml", "- pytorch-gpu=2.12.0", RELEASE, "- pytorch-gpu=2.13.0"),
        ("env.yml", "- conda-forge::pytorch-cpu=2.12", RELEASE, "- conda-forge::pytorch-cpu=2.13"),
        ("meta.yaml", "  - pytorch 2.12.*  # [linux]", RELEASE, "  - pytorch 2.13.*  # [linux]"),
        ("meta.yaml", "  - libtorch 2.12.0 *cuda*", RELEASE, "  - libtorch 2.13.0 *cuda*"),
        ("a.sh", "conda install -y 'pytorch 2.12.*'", RELEASE, "conda install -y 'pytorch 2.13.*'"),
        ("env.yml", "- pytorch[version=2.12.0]", RELEASE, "- pytorch[version=2.13.0]"),
        ("env.yml", "- pytorch[build=*, version='2.12.*']", RELEASE, "- pytorch[build=*, version='2.13.*']"),
        ("Dockerfile", "ARG PYTORCH_TAG=2.12.0-cuda13.0", RELEASE, "ARG PYTORCH_TAG=2.13.0-cuda13.0"),
        ("b.rs", 'const TORCH_VERSION: &str = "2.12.0";', RELEASE, 'const TORCH_VERSION: &str = "2.13.0";'),
        ("a.sh", "TORCH_REF=v2.12.0", RELEASE, "TORCH_REF=v2.13.0"),
        ("a.sh", "TORCH_REF=release/2.12", TEST, "TORCH_REF=release/2.13"),
        ("a.py", 'D = "dev20260601"\n"torch==2.12.0." + D', RELEASE, 'D = "dev20260601"\n"torch==2.13.0"'),
        ("r.txt", f"-i {INDEX}/cpu\ntorch==2.12.0", TEST, f"-i {INDEX}/test/cpu\ntorch==2.13.0"),
        ("r.txt", f"-i {INDEX}/test/cpu\ntorch==2.13.0", RELEASE, f"-i {INDEX}/cpu\ntorch==2.13.0"),
        (
            "Dockerfile",
            f"RUN pip install torch==2.12.0 \\\n -i {INDEX}/cpu && \\\n pip install torchao -i {INDEX}/cpu",
            TEST,
            f"RUN pip install torch==2.13.0 \\\n -i {INDEX}/test/cpu && \\\n"
            f" pip install torchao -i {INDEX}/cpu",
        ),
        (
            "pin.py",
            'CHANNEL = "test"\nTORCH_VERSION = "2.12.0"\nNIGHTLY_VERSION = "dev20260101"',
            NIGHTLY,
            'CHANNEL = "nightly"\nTORCH_VERSION = "2.14.0"\nNIGHTLY_VERSION = "dev20260801"',
        ),
        ("matrix.yaml", "baseline: {torch: 2.12.0}", RELEASE, "baseline: {torch: 2.13.0}"),
        ("matrix.yaml", "baseline: {torch: 2.12.0}", TEST, "baseline: {channel: test, torch: 2.13.0}"),
        ("matrix.yaml", "baseline: {torch: repo}", TEST, "baseline: {torch: repo}"),
        (
            "matrix.yaml",
            "# é\r\nbaseline:\r\n  torch: &v 'v2.12.0'\r\ncandidates: {torch: 2.12.0}\r\n",
            TEST,
            "# é\r\nbaseline:\r\n  channel: test\r\n  torch: &v 'v2.13.0'\r\ncandidates: {torch: 2.12.0}\r\n",
        ),
        (
            "matrix.yaml",
            "baseline: {channel: stable, torch: 2.12.0, companions: [torchvision==0.27.0]}",
            Move("2.13.0", "pypi", {"torchvision": "0.28.0"}),
            "baseline: {channel: pypi, torch: 2.13.0, companions: [torchvision==0.28.0]}",
        ),
    ],
)
def test_edit(tmp_path, file, before, move, after):
    write(tmp_path, {file: before})
    bump(tmp_path, move)
    assert read(tmp_path) == {file: after}


@pytest.mark.parametrize(
    ("file", "text", "move", "reason"),
    [
        ("pins/pytorch.txt", "release/2.12", NIGHTLY, "--commit"),
        ("pins/pytorch.txt", OLD_SHA, RELEASE, "--commit"),
        ("a.sh", "TORCH_REF=v2.12.0", TEST, "tagged only at its release"),
        ("a.sh", "pip install torch==2.12.*", NIGHTLY, "wildcard"),
        ("a.sh", "pip install torch==2.12.0.dev$(today)", NIGHTLY, "not a constant"),
        ("a.sh", "# torch==2.12.0 has a leak", RELEASE, "a comment names the old pin"),
        (
            "a.sh",
            f"pip install -r requirements.txt -i {INDEX}/test/cpu",
            Move("2.13.0", "pypi"),
            "PyPI has no",
        ),
        ("a.sh", f"URL={INDEX}/cpu", NIGHTLY, "no pin was found"),
        (
            "a.sh",
            "pip install torchcodec==0.11.0",
            Move("2.13.0", "pypi", undecided={"torchcodec": "?"}),
            "?",
        ),
        ("README.md", "pip install torch==2.12.0", RELEASE, "the text names the old pin"),
        ("Dockerfile", "FROM pytorch/pytorch:2.12.0-cuda13.0", RELEASE, "choose the new tag"),
        ("w.txt", f"{INDEX}/cpu/torch-2.12.0%2Bcpu-cp311-cp311-win_amd64.whl", TEST, "choose the new wheel"),
        ("setup.cfg", "install_requires = torch>=2.6,!=2.13.0", RELEASE, "excludes 2.13.0"),
        ("pyproject.toml", 'torch = "~2.11"', RELEASE, "excludes 2.13.0"),
        ("setup.cfg", "install_requires = torch~=2.12.0", NIGHTLY, "cannot name the prerelease"),
        ("env.yml", "- pytorch-gpu=2.12.0=cuda126_py311", RELEASE, "the conda build"),
        ("meta.yaml", "- pytorch 2.12.0 cuda126*", RELEASE, "the conda build"),
        ("env.yml", "- pytorch::pytorch-cuda=12.4", RELEASE, "conda's CUDA build"),
        ("Dockerfile", "ARG PYTORCH_TAG=2.12.0-cuda13.0-cudnn9-devel", TEST, "no released image"),
        (
            ".gitmodules",
            '[submodule "ao"]\n\tpath = third-party/ao\n\turl = https://example.invalid/pytorch/ao.git\n',
            RELEASE,
            "torchao is pinned by the submodule third-party/ao",
        ),
        ("pylock.toml", 'name = "torch"\nversion = "2.12.0"', RELEASE, "regenerate"),
        ("ci.yml", "torch: [2.11.0, 2.12.0]", RELEASE, "one of a list"),
    ],
)
def test_left_alone(tmp_path, file, text, move, reason):
    write(tmp_path, {"requirements.txt": "torch==2.12.0", file: text})
    left = bump(tmp_path, move)
    assert read(tmp_path)[file] == text
    assert any(reason in why for place, why in left.items() if place.startswith(file))


def test_a_file_that_chooses_among_channels_keeps_its_urls(tmp_path):
    choice = f'if nightly:\n    url = "{INDEX}/nightly"\nelse:\n    url = "{INDEX}"\n'
    write(tmp_path, {"a.py": choice + 'spec = "torch==2.12.0"'})
    assert "chooses among channels" in bump(tmp_path, TEST)["a.py:4"]
    assert read(tmp_path)["a.py"].startswith(choice)


def test_a_later_nightly_moves_the_shared_date(tmp_path):
    write(tmp_path, ON_NIGHTLY)
    assert not bump(tmp_path, Move(NIGHTLY.torch, "nightly", {"torchvision": "0.29.0.dev20260801"}, NEW_SHA))
    assert read(tmp_path) == {
        "pin.py": 'TORCH_VERSION = "2.14.0"\nNIGHTLY_VERSION = "dev20260801"\n',
        "install.py": ON_NIGHTLY["install.py"].replace("0.28.0", "0.29.0"),
        "pins/pytorch.txt": f"{NEW_SHA}\n",
    }


def test_a_companion_of_another_day_stops_sharing_the_date(tmp_path):
    write(tmp_path, ON_NIGHTLY)
    bump(tmp_path, Move(NIGHTLY.torch, "nightly", {"torchvision": "0.29.0.dev20260802"}))
    assert '"torchvision==0.29.0.dev20260802"' in read(tmp_path)["install.py"]


def test_a_companion_that_the_shared_date_drags_along_is_listed(tmp_path):
    write(tmp_path, ON_NIGHTLY)
    assert "shares NIGHTLY_VERSION" in bump(tmp_path, NIGHTLY)["install.py:3"]


def test_a_companion_whose_index_leaves_without_it_is_listed(tmp_path):
    write(tmp_path, {"r.txt": f"-i {INDEX}/cpu\ntorch==2.12.0\ntorchaudio==2.11.0\n"})
    assert "torchaudio stays at 2.11.0" in bump(tmp_path, NIGHTLY)["r.txt:3"]


def test_from_nightly_to_a_release_candidate_and_back(tmp_path):
    write(tmp_path, ON_NIGHTLY)
    assert list(bump(tmp_path, Move("2.13.0", "test", {"torchvision": "0.28.0"}))) == ["pin.py:2"]
    files = read(tmp_path)
    assert files["pins/pytorch.txt"] == "release/2.13\n"
    assert files["install.py"].startswith(f'URL = "{INDEX}/test"\nTORCHAO_URL = "{INDEX}/nightly"\n')
    assert '[f"torch=={TORCH_VERSION}", f"torchvision==0.28.0"]' in files["install.py"]
    assert scan(tmp_path).current("torch") == ("2.13.0", "test")

    bump(tmp_path, Move(NIGHTLY.torch, "nightly", {"torchvision": "0.29.0.dev20260801"}, NEW_SHA))
    survey = scan(tmp_path)
    assert not survey.drift
    assert survey.current("torch") == (NIGHTLY.torch, "nightly")
    assert read(tmp_path)["pins/pytorch.txt"] == f"{NEW_SHA}\n"


@pytest.mark.parametrize(
    "move",
    [
        Move("latest", "pypi"),
        Move("2.13.0", "stable"),
        Move("2.13.0", "nightly"),
        Move(NIGHTLY.torch, "test"),
        Move("2.13.0", "pypi", commit="main"),
    ],
)
def test_a_move_that_makes_no_sense_is_refused(tmp_path, move):
    with pytest.raises(InputError):
        plan_edits(scan(tmp_path), move)


TWO_FILES = {"a.txt": "torch==2.12.0\n", "b.txt": "torch==2.12.0\n"}


def test_nothing_is_written_if_a_file_changed_since_the_scan(tmp_path):
    write(tmp_path, TWO_FILES)
    edits = plan_edits(scan(tmp_path), RELEASE)
    write(tmp_path, {"b.txt": "numpy\n"})
    with pytest.raises(PinbumpError, match=r"b\.txt has changed"):
        write_all(edits.root, edits.rewrites())
    assert read(tmp_path) == TWO_FILES | {"b.txt": "numpy\n"}


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(PermissionError(13, "in use"), PinbumpError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_fault_halfway_is_undone(tmp_path, monkeypatch, fault, raised):
    write(tmp_path, TWO_FILES)
    edits, replace = plan_edits(scan(tmp_path), RELEASE), Path.replace

    def failing(self, target):
        if target.name == "b.txt":
            raise fault
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(raised):
        write_all(edits.root, edits.rewrites())
    assert read(tmp_path) == TWO_FILES


@pytest.mark.skipif(os.name == "nt", reason="needs modes and links")
def test_modes_and_links_stay(tmp_path):
    write(tmp_path, {"a.sh": "pip install torch==2.12.0"})
    (tmp_path / "a.sh").chmod(0o750)
    (tmp_path / "link.sh").symlink_to("a.sh")
    bump(tmp_path, RELEASE)
    assert (tmp_path / "a.sh").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "link.sh").is_symlink()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_applies_the_diff(tmp_path):
    files = {"a b.txt": "\ufefftorch==2.12.0\r\nnumpy\r\n", "c/d.sh": "# \f\npip install torch==2.12.0"}
    write(tmp_path, files)
    diff = diff_of(plan_edits(scan(tmp_path), RELEASE).rewrites())
    subprocess.run(
        ["git", "-c", "core.autocrlf=false", "apply"], input=diff.encode(), cwd=tmp_path, check=True
    )
    assert read(tmp_path) == {name: text.replace("2.12.0", "2.13.0") for name, text in files.items()}


PIN_LINES = ("pip install torch=={}", "pip install \\\n\t'torch == {}+cpu'", 'TORCH_VERSION="{}"  # é')
OTHER_LINES = ("", "# torch==2.1.0 İ", "pip install numpy==2.12.0", "echo naïve")


@PROPERTY
@given(
    lines=st.lists(st.sampled_from(PIN_LINES + OTHER_LINES), max_size=6),
    line_end=st.sampled_from(("\n", "\r\n", "\r")),
    encoding=st.sampled_from(("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1254")),
    new=st.tuples(st.integers(0, 120), st.integers(0, 3)).map(lambda parts: "2.{}.{}".format(*parts)),
)
def test_a_bump_changes_the_version_and_no_other_byte(lines, line_end, encoding, new):
    def content(version):
        return (
            "\n".join([PIN_LINES[0], *lines]).replace("{}", version).replace("\n", line_end).encode(encoding)
        )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "install.sh"
        path.write_bytes(content("2.12.0"))
        bump(path.parent, Move(new, "pypi"))
        assert path.read_bytes() == content(new)


FRAGMENTS = (
    *("torch", "torchvision", "TORCH_VERSION", "NIGHTLY_VERSION", "CHANNEL", "baseline", "pytorch/pytorch"),
    *(
        "torch==",
        "TORCH_VERSION=",
        "==",
        ">=",
        "=",
        ": ",
        "@",
        "2.12.0",
        "2.12",
        ".*",
        "v",
        "-rc1",
        "release/2.12",
    ),
    *(".", "dev20260101", ".${NIGHTLY_VERSION}", "{TORCH_VERSION}", OLD_SHA, f"{INDEX}/test", "nightly"),
    *("\n", "\r", " ", "\\", "#", '"', "'", "[", "]", "{", "}", ",", "\n  - "),
)


@settings(PROPERTY, max_examples=150)
@given(
    text=st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join),
    file=st.sampled_from(("a.py", "a.sh", "matrix.yaml", "pytorch.txt", "uv.lock")),
    move=st.sampled_from((RELEASE, TEST, NIGHTLY)),
)
def test_any_text_can_be_scanned_and_edits_never_overlap(text, file, move):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {file: text})
        edits = plan_edits(scan(Path(folder)), move)
    position = 0
    for change in sorted(edits.changes, key=lambda change: change.start):
        assert change.start >= position
        position = change.start + len(change.old)
        assert text[change.start : position] == change.old

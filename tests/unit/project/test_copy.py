"""A copy holds the originals and the cell's build, whatever a job did to it."""

import os
import shutil
import stat
import subprocess
import sys

import pytest

from pinbump.model.results import SetupFailed
from pinbump.project import originals
from pinbump.project.copies import Copy
from pinbump.project.originals import CopyRules, Originals
from pinbump.util import overlay, storage
from pinbump.util.bytecode import bytecode_folder
from pinbump.util.errors import InputError


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def listing(root):
    paths = (path for path in root.rglob("*") if not path.is_dir())
    return {path.relative_to(root).as_posix(): path.read_text() for path in paths}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    write(root := tmp_path / "home" / "work" / "mine", {"a.py": "a", "data/b": "b"})
    return root


def copy_of(root, *, for_a_build=False, **rules):
    """As a new run makes it."""
    files = Originals.read(root, CopyRules(root, **rules)).protected()
    files.keep_spares()
    copy = Copy(root, root.parents[2] / "cache" / "copy")
    copy.update(files, lambda path: path, for_a_build=for_a_build)
    return copy


def swap_for_a_link(path, target):
    shutil.rmtree(path)
    path.symlink_to(target, target_is_directory=True)


DAMAGE = {
    "a new folder": lambda copy, root: write(copy, {"new/deep/file": ""}),
    "a removed folder": lambda copy, root: shutil.rmtree(copy / "data"),
    "a rename": lambda copy, root: (copy / "a.py").replace(copy / "data" / "b"),
    "a folder for a file": lambda copy, root: ((copy / "a.py").unlink(), (copy / "a.py").mkdir()),
    "a link to the user's folder": lambda copy, root: swap_for_a_link(copy / "data", root),
    "a locked folder": lambda copy, root: (write(copy, {"data/c": ""}), (copy / "data").chmod(0o500)),
    "a file above it": lambda copy, root: write(copy.parent, {"note": ""}),
    "the whole copy": lambda copy, root: shutil.rmtree(copy),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_whatever_a_job_does_is_undone(root, damage):
    copy = copy_of(root)
    DAMAGE[damage](copy.path, root)
    copy.put_back()
    assert listing(copy.path.parent) == {"mine/a.py": "a", "mine/data/b": "b"}
    assert listing(root) == {"a.py": "a", "data/b": "b"}


def test_a_new_run_takes_in_edits_and_touches_nothing_else(root):
    write(root, {"gone/c": "", "same": ""})
    copy = copy_of(root)
    untouched = (copy.path / "same").stat().st_ctime_ns
    write(bytecode_folder(copy.path), {"a.cpython-311.pyc": "", "same.cpython-311.pyc": ""})
    shutil.rmtree(root / "gone")
    write(root, {"a.py": "edited", "new": ""})
    os.utime(root / "a.py", (1, 1))
    copy_of(root)
    assert listing(copy.path) == listing(root)
    assert (copy.path / "a.py").stat().st_mtime > 1, "or make would not rebuild"
    assert (copy.path / "same").stat().st_ctime_ns == untouched
    assert list(listing(bytecode_folder(copy.path))) == ["same.cpython-311.pyc"]


def test_what_tools_made_is_left_out(root):
    tools = ["env/pyvenv.cfg", "data/__pycache__/a.pyc"]
    cmake = ["out/CMakeCache.txt", "out/CMakeFiles/a.o", "out/sub/Makefile"]
    write(root, dict.fromkeys([*tools, *cmake, "out/runner", "ext.so", "mesh.obj"], ""))
    assert listing(copy_of(root).path).keys() == {"a.py", "data/b", "mesh.obj", "out/runner", "ext.so"}
    assert listing(copy_of(root, for_a_build=True).path).keys() == {"a.py", "data/b", "mesh.obj"}


def test_links_lead_to_the_copy_or_to_what_they_led_to(root):
    write(root.parent, {"outside/c": "c", "../far": "far"})
    targets = {"absolute": root / "data", "round": "../mine/a.py", "file": "../outside/c", "up": ".."}
    for name, target in targets.items():
        (root / name).symlink_to(target)
    (root.parent / "outside" / "loop").symlink_to(".")
    (root / "folder").symlink_to("../outside")
    copy = copy_of(root).path
    assert (copy / "absolute").resolve() == copy / "data"
    assert (copy / "round").resolve() == copy / "a.py"
    assert (copy / "up/mine").resolve() == copy
    (copy / "file").write_text("by a test")
    assert (root.parent / "outside/c").read_text() == "c"
    (copy / "file").write_text("c")
    for name in ("file", "folder/c", "folder/loop/c", "up/outside/c", "../outside/c"):
        assert (copy / name).read_text() == "c"
    assert (copy / "../../far").read_text() == "far"


def test_only_what_pinbump_wrote_is_left_out_of_its_folders(root):
    ours = {"run.json": '{"format": 2, "started": ""}', "cells/pypi-2.12.0-cpu-py311/logs/unit.log": ""}
    theirs = {"artifacts/model.pt": "", "artifacts/triage.md": "# Notes", "reports/figures/a.png": ""}
    theirs |= {"lab/run.json": "{}", "lab/cells/a.tif": ""}
    for folder in ("artifacts", "reports/20261225-101010", "only-ours"):
        write(root / folder, ours)
    write(root, theirs | {"reports/20261225-101010/.gitignore": "*\n"})
    (root / "reports/latest").symlink_to("20261225-101010")
    copy = copy_of(root).path
    assert listing(copy).keys() == {"a.py", "data/b", *theirs}
    assert not (copy / "only-ours").exists()
    assert os.listdir(copy / "reports") == ["figures"]  # noqa: PTH208


def test_no_copy_is_more_readable_than_its_original(root):
    write(root, {"keys/deploy.pem": "secret"})
    (root / "keys").chmod(0o700)
    copy = copy_of(root)
    copies = [path for path in (root.parents[2] / "cache").rglob("*") if path.is_file()]
    copies = [path for path in copies if path.read_text() == "secret"]
    assert len(copies) == 2
    for path in copies:
        inside = [folder for folder in path.parents if folder.is_relative_to(root.parents[2] / "cache")]
        assert any(not folder.stat().st_mode & stat.S_IXOTH for folder in inside)
    assert stat.S_IMODE((copy.path / "keys").stat().st_mode) == 0o700


def under_overlays(copy, code):
    with overlay.mounted(copy.overlays) as mounts:
        command, env = overlay.under_mounts([sys.executable, "-c", code], os.environ | mounts.variables)
        done = subprocess.run(command, env=env, cwd=copy.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def slow_data(root, monkeypatch):
    """All data counts as slow to copy."""
    monkeypatch.setattr(originals, "QUICK_COPY", 0)
    write(root, {"model.pt": "weights", "src/b.py": "", "src/cache/deep/c": "c", "env/pyvenv.cfg": ""})
    write(root.parent, {"outside/d": "d"})
    (root / "linked").symlink_to("../outside")


SEE = """
import glob, os
print([(name, open(name).read()) for name in sorted(glob.glob("**", recursive=True)) if os.path.isfile(name)])
"""
HARM = """
import os, shutil
open("model.pt", "w").write("x"); shutil.rmtree("data"); shutil.rmtree("src"); os.makedirs("src/cache")
os.remove("linked/d")
"""


def test_slow_data_is_seen_through_an_overlay_and_never_changed(root, slow_data):
    if not overlay.works_on(root):
        pytest.skip("this machine has no overlay mounts")
    before = listing(root.parent)
    copy = copy_of(root)
    assert listing(copy.path).keys() == {"a.py", "src/b.py"}
    seen = under_overlays(copy, SEE)
    assert "('model.pt', 'weights')" in seen
    assert "('src/cache/deep/c', 'c')" in seen
    assert "('linked/d', 'd')" in seen
    assert "pyvenv" not in seen
    under_overlays(copy, HARM)
    copy.put_back()
    assert under_overlays(copy, SEE) == seen
    assert listing(root.parent) == before


def test_with_no_overlay_slow_data_is_copied(root, slow_data, monkeypatch):
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    before = listing(root.parent)
    copy = copy_of(root)
    assert copy.overlays == []
    under_overlays(copy, HARM)
    copy.put_back()
    assert listing(copy.path).keys() == {
        "a.py",
        "src/b.py",
        "src/cache/deep/c",
        "model.pt",
        "data/b",
        "linked/d",
    }
    assert listing(root.parent) == before


def test_data_that_is_too_slow_to_copy_is_refused_with_the_line_to_paste(root, monkeypatch):
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    monkeypatch.setattr(storage, "can_clone", lambda source, target: False)
    for name in ("my model.pt", "data/huge"):
        with (root / name).open("wb") as file:
            file.truncate(1 << 40)
    for rules in ({}, {"plain_copies": True}):
        with pytest.raises(InputError, match=r'\nshare: \[data/, "my model.pt"\]\n'):
            copy_of(root, **rules)
    copy = copy_of(root, share=(root / "data", root / "my model.pt"))
    assert (copy.path / "data").resolve() == root / "data"


def test_a_build_is_kept_and_its_patches_are_taken_back_before_the_next(root):
    copy = copy_of(root)
    copy.start_build()
    write(copy.path, {"a.py": "patched", "a.o": "built", "build/lib/a.py": ""})
    copy.end_build("inputs")
    write(copy.path, {"a.py": "by a test", "a.o": "by a test"})
    copy = copy_of(root)
    assert copy.built_for == "inputs"
    assert listing(copy.path) == {"a.py": "patched", "a.o": "built", "data/b": "b", "build/lib/a.py": ""}
    copy.start_build()
    assert (copy.path / "a.py").read_text() == "a"
    copy.end_build("inputs")
    (root / "a.py").unlink()
    assert listing(copy_of(root).path) == {"a.o": "built", "data/b": "b"}


def test_a_build_that_was_killed_starts_afresh(root):
    copy = copy_of(root)
    copy.start_build()
    write(copy.path, {"half.o": ""})
    copy = copy_of(root)
    assert listing(copy.path) == listing(root)
    assert copy.built_for == ""


def test_without_its_spare_only_an_unchanged_file_is_taken_from_the_user(root):
    copy = copy_of(root)
    shutil.rmtree(Originals.read(root, CopyRules()).spares)
    shutil.rmtree(copy.path)
    copy.put_back()
    assert listing(copy.path) == listing(root)
    write(root, {"a.py": "edited"})
    (copy.path / "a.py").unlink()
    with pytest.raises(SetupFailed, match="changed during the run"):
        copy.put_back()

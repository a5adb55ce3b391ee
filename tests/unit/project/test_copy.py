"""A copy holds the originals and the cell's build, whatever a job did to it."""

import os
import shutil

import pytest

from pinbump.model.results import SetupFailed
from pinbump.project import originals
from pinbump.project.copies import Copy
from pinbump.project.originals import Originals
from pinbump.util.bytecode import bytecode_folder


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


def copy_of(root, *, for_a_build=False):
    """As a new run makes it."""
    files = Originals.read(root, [root / "reports"])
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
    "a rename": lambda copy, root: (copy / "a.py").rename(copy / "data" / "b"),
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
    tools = ["env/pyvenv.cfg", "reports/x", "old/run.json", "old/cells/x", "data/__pycache__/a.pyc"]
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
    for name in ("file", "folder/c", "folder/loop/c", "up/outside/c", "../outside/c"):
        assert (copy / name).read_text() == "c"
    assert (copy / "../../far").read_text() == "far"


@pytest.mark.parametrize("written", ["large", "data/many/0", "data/many/new"])
def test_much_data_is_linked_and_watched(root, monkeypatch, written):
    monkeypatch.setattr(originals, "LARGE_FILE", 10)
    monkeypatch.setattr(originals, "CROWDED_FOLDER", 3)
    write(root, {"large": "x" * 11} | {f"data/many/{number}": "" for number in range(4)})
    copy = copy_of(root)
    assert {path.name for path in copy.path.rglob("*") if path.is_symlink()} == {"large", "many"}
    copy.put_back()
    (copy.path / written).write_text("written")
    with pytest.raises(SetupFailed, match="was written during the run"):
        copy.put_back()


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


def test_a_build_that_was_killed_or_spoilt_starts_afresh(root, monkeypatch):
    monkeypatch.setattr(originals, "LARGE_FILE", 10)
    copy = copy_of(root)
    copy.start_build()
    write(copy.path, {"half.o": ""})
    copy = copy_of(root)
    assert listing(copy.path) == listing(root)
    copy.start_build()
    write(copy.path, {"large.so": "x" * 11})
    copy.end_build("inputs")
    write(copy.path, {"large.so": "by a test"})
    with pytest.raises(SetupFailed, match=r"a job changed large\.so"):
        copy.put_back()
    assert copy_of(root).built_for == ""


def test_without_its_spare_only_an_unchanged_file_is_taken_from_the_user(root):
    copy = copy_of(root)
    shutil.rmtree(Originals.read(root).spares)
    shutil.rmtree(copy.path)
    copy.put_back()
    assert listing(copy.path) == listing(root)
    write(root, {"a.py": "edited"})
    (copy.path / "a.py").unlink()
    with pytest.raises(SetupFailed, match="edited during the run"):
        copy.put_back()

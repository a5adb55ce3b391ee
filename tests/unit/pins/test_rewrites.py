"""Files that a command added, removed or changed are written together with the edits, or not at all."""

import os
from pathlib import Path

import pytest

from pinbump.pins.rewrites import Contents, Rewrite, diff_of, read_contents, write_all
from pinbump.util.errors import PinbumpError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs modes and links")

OLD = Contents(b"old\n")
REWRITES = [
    Rewrite("new/folder/a.bin", None, Contents(b"\x01\x02\0")),
    Rewrite("gone.h", OLD, None),
    Rewrite("link", None, Contents(b"run.sh", is_link=True)),
    Rewrite("run.sh", OLD, Contents(b"new\n", is_executable=True)),
]


@pytest.fixture
def root(tmp_path):
    for name in ("gone.h", "run.sh"):
        (tmp_path / name).write_bytes(OLD.data)
    return tmp_path


def test_every_kind_of_change_is_written(root):
    write_all(root, REWRITES)
    assert [read_contents(root / each.file) for each in REWRITES] == [each.after for each in REWRITES]
    assert sorted(path.name for path in root.iterdir()) == ["link", "new", "run.sh"]


def test_every_kind_of_change_is_undone(root, monkeypatch):
    replace = Path.replace

    def failing(self, target):
        if target.name == "run.sh":
            raise PermissionError(13, "in use")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(PinbumpError, match=r"run\.sh cannot be written"):
        write_all(root, REWRITES)
    assert {path.name: read_contents(path) for path in root.iterdir()} == {"gone.h": OLD, "run.sh": OLD}


def test_every_kind_of_change_is_in_the_diff():
    diff = diff_of(REWRITES)
    assert "Files /dev/null and b/new/folder/a.bin differ\n" in diff
    assert "--- a/gone.h\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n" in diff

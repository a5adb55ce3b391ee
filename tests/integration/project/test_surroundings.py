"""A job cannot overwrite or delete what the user keeps outside the project."""

import os
import tempfile

import pytest

from pinbump.util import overlay, surroundings
from support.project import CANDIDATE, script

TRAINS = """
    import os, pathlib, shutil, subprocess
    disk = pathlib.Path(os.environ["DISK"])
    assert (disk / "runs/best.pt").read_text() == "weights"
    (disk / "kept/log").write_text("new")
    (pathlib.Path.home() / ".cache/huggingface/hub/model").write_text("downloaded")
"""


@pytest.fixture
def disk(project, tmp_path, monkeypatch):
    """Stands for /home: it holds the home folder, pinbump's cache, and the folder above the project."""
    project.serve_releases()
    old = {"runs/best.pt": "weights", "kept/log": "old", "home/notes/a": "mine", "loose.txt": "mine"}
    project.write({f"../{name}": text for name, text in old.items()})
    for name in old:
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / "home/.cache/huggingface/hub").mkdir(parents=True)
    (temporary := tmp_path.with_name(f"{tmp_path.name}-tmp")).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(surroundings, "top_folders", lambda: [tmp_path])
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DISK", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    yield tmp_path
    assert {name: (tmp_path / name).read_text() for name in old} == old | {"kept/log": "new"}
    assert (tmp_path / "home/.cache/huggingface/hub/model").exists()
    assert not list(temporary.iterdir())


def test_under_overlays_every_write_is_undone_and_feeds_no_other_job(project, disk):
    if not overlay.works_on(project.root):
        pytest.skip("this machine has no overlay mounts")
    harm = """
    assert not (disk / "runs/features").exists()
    (disk / "runs/features").write_text("computed")
    pathlib.Path("../runs/best.pt").write_text("five steps")
    subprocess.run(["rm", pathlib.Path.home() / "notes/a", disk / "loose.txt"], check=True)
    """
    project.matrix(suites={"train": script(TRAINS + harm)}, share=["~/../kept"])
    done = project.run()
    assert done.status == 0, done
    assert "Changes outside the project were undone" in done.stdout
    assert not (disk / "runs/features").exists()
    saves = ["python", "-c", "open('../runs/saved', 'w')"]
    assert project.pinbump("shell", CANDIDATE, "--", *saves).status == 0
    assert (disk / "runs/saved").exists()


def test_without_overlays_python_may_add_files_and_not_harm_older_ones(project, disk, monkeypatch):
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    adds = """
    (disk / "runs/last.pt").write_text("five steps")
    """
    project.matrix(suites={"train": script(TRAINS + adds)}, share=["../kept"])
    assert project.run().status == 0
    harm = """
    best = pathlib.Path("../runs/best.pt")
    for harm in (
        lambda: best.write_text(""), best.unlink, lambda: shutil.rmtree(disk / "runs"),
        lambda: (disk / "runs/last.pt").replace(best), lambda: (disk / "runs").rename(disk / "kept/runs"),
        (pathlib.Path.home() / "notes/a").unlink,
    ):
        try:
            harm()
        except PermissionError:
            pass
    """
    project.matrix(suites={"train": script(TRAINS + harm)}, share=["../kept"])
    done = project.run()
    assert done.status == 3
    assert f"kept from changing {disk / 'runs/best.pt'}" in done.stdout

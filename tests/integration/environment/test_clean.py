import os
import time
from collections import namedtuple

from pinbump.environment.places import lock_of
from pinbump.util import storage
from support.project import BASELINE, CANDIDATE
from support.wheels import PY, torch


def environments():
    return {path.name: path for path in storage.cache_folder().glob("envs/*/*") if path.is_dir()}


def age(folder, days):
    for path in (folder, folder / "ready.json"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_clean_prunes_by_age_and_size_but_nothing_in_use_or_foreign(project):
    project.serve_releases()
    project.matrix()
    project.run()
    (foreign := storage.cache_folder() / "envs" / "conda" / "bin").mkdir(parents=True)
    folders = environments()
    assert BASELINE in project.pinbump("clean").stdout
    age(folders[CANDIDATE], 20)
    project.pinbump("clean", "--older-than", "14")
    project.pinbump("clean", "--max-size", "5G")
    assert folders[BASELINE].exists()
    assert not folders[CANDIDATE].exists()
    with lock_of(folders[BASELINE]):
        assert "in use" in project.pinbump("clean", "--all").stdout
    assert (folders[BASELINE] / "ready.json").exists()
    project.pinbump("clean", "--max-size", "0")
    assert not folders[BASELINE].exists()
    assert foreign.exists()
    assert project.pinbump("clean", "--max-size", "20").status == 2


def test_nightlies_do_not_pile_up(project, index, tmp_path):
    project.serve_releases()
    dated = f"nightly-2.13.0.dev20260801-cpu-{PY}"
    index.add("nightly", torch("2.13.0.dev20260801+cpu"))
    project.matrix(candidates=["2.13.0.dev20260801", {"channel": "nightly", "torch": "latest"}])
    project.run()
    age(environments()[dated], 8)
    index.add("nightly", torch("2.13.0.dev20260802+cpu"))
    project.matrix(candidates={"channel": "nightly", "torch": "latest"})
    assert project.run().status == 0
    caches = (storage.cache_folder(), tmp_path / "uv cache")
    assert {path.name for cache in caches for path in cache.rglob("torch-*dev*.dist-info")} == {
        "torch-2.13.0.dev20260802+cpu.dist-info"
    }


def test_a_full_disk_is_warned_of_before_the_download(project, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: namedtuple("Usage", "free")(5e6))
    project.serve_releases()
    project.matrix()
    assert "5 MB are free" in project.pinbump("cell", BASELINE, "--out", "out").stderr

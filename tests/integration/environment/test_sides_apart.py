"""Neither side feeds the other, and nothing stale is taken for fresh."""

import os
import subprocess
import sys

import pytest

from pinbump.environment.home import make_home
from support.project import script

COMPILES_ONCE = """
    import pathlib, torch
    home = pathlib.Path.home()
    assert (home / ".cache/app/weights.bin").read_text() == (home / "datasets/a").read_text() == "mine"
    assert (home / ".cache/fetched/by-setup").exists()
    for folder in (".cache/app", ".cache/new", ".app", ".local/share/app"):
        compiled = home / folder / "compiled"
        if compiled.exists():
            break
        compiled.parent.mkdir(exist_ok=True)
        compiled.touch()
    else:
        assert torch.__version__.startswith("2.11")
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "home"


def test_a_cache_in_the_home_folder_feeds_no_other_job(project, home):
    project.serve_releases()
    project.write({"../home/.cache/app/weights.bin": "mine", "../home/datasets/a": "mine"})
    (home / ".local/share").mkdir(parents=True)
    fetch = "import os; os.makedirs(os.path.expanduser('~/.cache/fetched/by-setup'))"
    project.matrix(suites={"smoke": script(COMPILES_ONCE)}, setup=[["python", "-c", fetch]])
    done = project.run()
    assert done.categories == {"smoke": "new"}, done
    assert sorted(path.name for path in home.rglob("*") if path.is_file()) == ["a", "weights.bin"]


def test_a_download_is_shared_and_a_crowded_cache_is_in_reach(project, home, tmp_path):
    project.write({f"../home/.cache/app/many/{number}": "" for number in range(300)})
    project.write({"../home/.cache/huggingface/hub/model": "weights"})
    first, second = tmp_path / "first", tmp_path / "second"
    make_home(first)
    for store in ("huggingface", "torch"):
        (first / ".cache" / store / "hub" / "new").touch()
    make_home(second)
    assert (home / ".cache/huggingface/hub/new").exists()
    assert (second / ".cache/torch/hub/new").exists()
    assert (second / ".cache/app/many/299").exists()


def test_a_build_is_made_again_when_what_it_read_changes_and_under_fresh(project, tmp_path, monkeypatch):
    project.serve_releases()
    step = tmp_path / "step.py"
    step.write_text("import os; open(os.environ['OUTSIDE'] + '/builds', 'a').write('x')")
    project.matrix(setup=[["python", str(step)]])

    def builds(*options):
        (tmp_path / "builds").write_text("")
        assert project.run("--cell", "baseline-*", *options).status in (0, 3)
        return len((tmp_path / "builds").read_text())

    assert [builds(), builds(), builds("--fresh")] == [1, 0, 1]
    monkeypatch.setenv("USE_FAST_PATH", "1")
    assert builds() == 1
    step.write_text(f"{step.read_text()}\n")
    monkeypatch.setenv("TERM_SESSION_ID", "another")
    assert builds() == 1
    monkeypatch.setenv("TERM_SESSION_ID", "a third")
    assert builds() == 0


def test_the_users_venv_is_not_on_the_path(project, tmp_path, monkeypatch):
    project.serve_releases()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "theirs"], check=True)
    (tmp_path / "theirs/bin/coverage").touch(mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'theirs/bin'}{os.pathsep}{os.environ['PATH']}")
    code = "import shutil; assert 'theirs' not in str(shutil.which('coverage')) and shutil.which('uv')"
    project.matrix(suites={"smoke": script(code)})
    done = project.run()
    assert (done.status, done.categories) == (0, {}), done


def test_resume_notices_a_new_data_file_and_not_its_own_log(project):
    project.serve_releases()
    project.matrix()
    project.run()
    project.write({"resumed.txt": ""})
    assert project.run("--resume").status == 0
    project.write({"cases/new.json": "{}"})
    assert "cases/new.json has changed" in project.run("--resume").stderr

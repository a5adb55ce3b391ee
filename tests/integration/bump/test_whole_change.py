"""A bump is validated as it will be merged: old code on the old pin against new code on the new pin."""

import json
import sys

import pytest

from pinbump.project import originals
from support.project import BASELINE, CANDIDATE, script

OLD, NEW = "torch==2.11.0\n", "torch==2.12.0\n"
SUITES = {"smoke": script("import mylib; mylib.check()")}
WORKS = "import torch\ndef check(): assert open('data/weights.bin').read() == 'ignored by git'\n"
SYNC = """
import os, pathlib
assert os.environ["PINBUMP_TORCH"] in open("requirements.txt").read()
pathlib.Path("header.h").write_text(os.environ["PINBUMP_TORCH"] + "\\n")
pathlib.Path("added").mkdir()
pathlib.Path("added/new.h").write_text("new\\n")
os.remove("obsolete.h")
open("data/generated", "w").close()
"""


@pytest.fixture(autouse=True)
def pinned(project):
    project.serve_releases()
    project.matrix(suites=SUITES, reruns=0)
    project.write({"requirements.txt": OLD, "mylib.py": WORKS, "data/.gitignore": "*\n"})
    project.write({"data/weights.bin": "ignored by git"})


def bump(project, *arguments):
    return project.pinbump("bump", "2.12.0", "--write", "--out", "out", *arguments)


def read(project, file):
    return (project.root / file).read_text("utf-8")


def test_an_uncommitted_fix_is_blamed_for_what_it_breaks_and_written_once_it_works(project):
    head = project.commit()
    project.write({"mylib.py": "def check(): raise ValueError('a bug in the fix')\n"})
    done = bump(project)
    assert done.status == 1, done
    assert f"The baseline runs {head[:10]} (HEAD" in done.stderr
    assert project.git("status", "--porcelain") == "M mylib.py"

    project.write(
        {"mylib.py": f"{WORKS}torch.__version__.index('2.12')\n"}
    )  # it works on the new torch alone
    done = bump(project)
    assert done.status == 0, done
    assert done.categories == {}
    assert read(project, "requirements.txt") == NEW
    assert "matrix.yaml: its baseline is now 2.12.0, so the candidate 2.12.0 asks nothing" in done.stdout
    assert done.result(BASELINE)["installed"]["reused"]
    assert done.result(CANDIDATE)["installed"]["reused"]


def test_a_branch_that_has_moved_the_pin_is_compared_with_its_base_which_needs_no_matrix(project):
    matrix = read(project, "matrix.yaml")
    (project.root / "matrix.yaml").unlink()
    project.commit()
    project.git("checkout", "-q", "-b", "bump")
    project.write({"requirements.txt": NEW, "matrix.yaml": matrix.replace("2.11.0", "repo")})
    project.write({"mylib.py": "def check(): raise ValueError('a bug in the fix')\n"})
    project.commit()
    assert "already current" in bump(project).stdout
    done = bump(project, "--base", "main", "--quick")
    assert done.status == 1, done
    assert json.loads(read(project, "out/run.json"))["quick"]
    assert [row["installed"]["torch"] for row in done.triage["grid"]] == ["2.11.0+cpu", "2.12.0+cpu"]
    assert bump(project, "--base", "nowhere").status == 2


def test_a_report_of_uncommitted_changes_counts_only_if_its_baseline_ran_without_them(project):
    project.commit()
    project.write({"mylib.py": f"{WORKS}FIXED = True\n"})
    assert project.run(out="out-same").status == 0
    done = bump(project, "--report", "out-same")
    assert done.status == 3, done
    assert "run it with --base" in done.stderr
    assert project.run("--base", "HEAD", out="out-base").status == 0
    done = bump(project, "--report", "out-base")
    assert done.status == 0, done


def test_sync_runs_in_the_copy_and_its_changes_are_written_only_on_a_pass(project):
    in_step = script("import torch; assert torch.__version__.startswith(open('header.h').read().strip())")
    only_old = script("import torch; assert torch.__version__ < '2.12'")
    project.write({"header.h": "2.11.0\n", "obsolete.h": "for torch 2.11.0\n", "sync.py": SYNC})
    project.matrix(suites={"headers": in_step, "old": only_old}, sync=[[sys.executable, "sync.py"]], reruns=0)
    project.commit()
    done = bump(project)
    assert done.status == 1, done
    assert done.categories == {"old": "new"}
    assert "-2.11.0\n    +2.12.0" in done.stdout
    assert project.git("status", "--porcelain") == ""

    done = bump(project, "--suite", "headers")
    assert done.status == 0, done
    assert read(project, "header.h") == "2.12.0\n"
    assert read(project, "added/new.h") == "new\n"
    assert not (project.root / "obsolete.h").exists()
    assert not (project.root / "data/generated").exists()
    assert "which is not written: data/generated" in done.stdout
    assert "obsolete.h:1" not in done.stdout
    written = json.loads(read(project, "out/written.json"))["files"]
    assert written == ["added/new.h", "header.h", "matrix.yaml", "obsolete.h", "requirements.txt"]


def test_a_report_that_has_not_seen_what_sync_changes_is_no_evidence(project):
    project.matrix(suites=SUITES, sync=[[sys.executable, "-c", "open('mylib.py', 'w').write('broken')"]])
    project.commit()
    assert project.run(out="out-run").status == 0
    done = bump(project, "--report", "out-run")
    assert done.status == 3, done
    assert "did not have what `sync` changes: make it with `pinbump bump VERSION --out DIR`" in done.stderr
    assert project.pinbump("bump", "2.12.0", "--out", "out-own").status == 1
    assert bump(project, "--report", "out-own").status == 1


def test_an_old_failure_that_names_its_folder_is_not_new_in_the_copy(project):
    fails = script("import os; raise OSError(f'{os.getcwd()}/missing.bin is not there')")
    project.matrix(suites={**SUITES, "broken": fails}, reruns=0)
    done = bump(project)
    assert done.categories == {"broken": "broken_trunk"}, done


def test_a_failed_sync_leaves_every_file_as_it_was(project):
    project.matrix(sync=[[sys.executable, "-c", "open('mylib.py', 'w'); exit('no headers')"]])
    project.commit()
    done = project.pinbump("bump", "2.12.0", "--write")
    assert done.status == 3, done
    assert "no headers" in done.stderr
    assert project.git("status", "--porcelain", "--ignored") == "!! data/"


def test_an_edit_that_is_saved_while_sync_runs_is_not_lost(project):
    users = str(project.root / "notes.txt")
    # With plain copies only a Python is kept out, so a shell can stand in for the user's editor.
    sync = f"printf synced >> notes.txt; printf 'saved meanwhile' > '{users}'"
    project.matrix(suites=SUITES, sync=[["sh", "-c", sync]], checkout="copy")
    project.write({"notes.txt": "old"})
    done = bump(project, "--no-validate")
    assert "notes.txt has changed since" in done.stderr, done
    assert (read(project, "notes.txt"), read(project, "requirements.txt")) == ("saved meanwhile", OLD)


def test_sync_and_the_candidate_see_data_that_is_slow_to_copy_and_cannot_change_it(project, monkeypatch):
    monkeypatch.setattr(originals, "QUICK_COPY", 0)
    harm = "import mylib, shutil; mylib.check(); shutil.rmtree('data')"
    sync = "assert open('data/weights.bin').read(); open('data/more.bin', 'w').close()"
    project.matrix(suites={"smoke": script(harm)}, sync=[[sys.executable, "-c", sync]])
    project.commit()
    done = bump(project)
    assert (done.status, done.categories) == (0, {}), done
    assert sorted(path.name for path in (project.root / "data").iterdir()) == [".gitignore", "weights.bin"]

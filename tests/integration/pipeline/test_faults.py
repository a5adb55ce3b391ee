"""Kills, a full disk, runs that meet, and tests that misbehave, with real processes."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pinbump.util import storage
from support.processes import is_gone, start_pinbump, wait_until
from support.project import CANDIDATE, script
from support.wheels import source_tree, wheel

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")

TESTS = """
import lib, torch
def test_fine(tmp_path): (tmp_path / "data").write_bytes(bytes(3_000_000))
def test_new(): assert "2.11" in torch.__version__
"""


@pytest.fixture
def regressing(project, index):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1"))
    project.write({"test_a.py": TESTS, **source_tree("mine", build_requires=["torch"])})
    project.matrix(install=["lib", "."], suites={"unit": {"pytest": "test_a.py"}}, reruns=0)
    return project


@pytest.mark.parametrize("stage", ["resolving packages", "installing", "probing torch", "unit: running"])
def test_a_kill_at_any_stage_leaves_only_whole_files_and_a_run_that_works(regressing, stage):
    with start_pinbump("run", "--out", "out") as run:
        assert any(said.startswith(f"{CANDIDATE}: {stage}") for said in run.stderr)
        time.sleep(0.03)  # into the stage
        run.kill()
    for folder in (regressing.root / "out", storage.cache_folder() / "envs"):
        for file in (*folder.glob("*.json"), *folder.glob("*/*/*.json")):
            assert json.loads(file.read_bytes())
    assert regressing.pinbump("report", "out", "--out", "../merged").status == 3
    done = regressing.run()
    assert done.status == 1, done
    assert done.categories == {"test_new": "new"}, done


def test_a_kill_also_ends_a_child_that_left_its_process_group(project):
    project.serve_releases()
    code = """
        import os, subprocess, time
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        os.chdir(os.environ["OUTSIDE"])
        time.sleep(3); open("pid.tmp", "w").write(str(child.pid)); os.rename("pid.tmp", "pid")
        child.wait()
    """
    project.matrix(suites={"daemon": script(code)})
    with start_pinbump("run", "--out", "out") as run:
        wait_until(Path("../pid").exists, run)
        run.kill()
    wait_until(lambda: is_gone(int(Path("../pid").read_text())))


def test_a_failure_for_lack_of_space_neither_excuses_nor_hides_another(project, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=4e9)
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage)
    project.serve_releases()
    tests = """
        import torch
        def test_fine(): pass
        def test_space(): raise OSError(28, "No space left on device")
        def test_new(): assert "2.11" in torch.__version__
    """
    project.write({"test_a.py": tests})
    project.matrix(suites={"unit": {"pytest": "test_a.py", "workers": 0}}, reruns=0)
    assert project.run("-k", "not new").status == 3
    done = project.run()
    assert done.status == 1, done
    assert done.categories == {"test_new": "new"}, done


def test_a_reader_that_goes_away_changes_no_verdict(project):
    project.serve_releases()
    project.matrix()
    with start_pinbump("run", "--out", "out") as run:
        run.stderr.close()
    assert run.returncode == 0
    assert json.loads(Path("out/triage.json").read_bytes())["verdict"] == "pass"


ON_A_SMALL_DISK = """
disk=$1 python=$2
mount -t tmpfs -o size=4k small "$disk"
export PINBUMP_CACHE_DIR="$disk/cache" UV_CACHE_DIR="$disk/uv" TMPDIR="$disk"
for size in 4k 40k 1m 4m 16m 500m; do
  mount -o remount,size=$size "$disk"
  "$python" -m pinbump run --out "$disk/out" > "../said-$size" 2>&1
  echo "$size $?"
done
"""


def test_a_full_disk_at_any_stage_gives_no_verdict_and_harms_no_later_run(regressing, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["unshare", "-rm", "mount", "-t", "tmpfs", "small", disk]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    command = ["unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, "sh", disk, sys.executable]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    *full, roomy = (line.split() for line in lines)
    for size, status in full:
        said = (tmp_path / f"said-{size}").read_text()
        assert status == "3", said
        assert "Traceback" not in said.partition("Inconclusive")[0], said
        assert "No space left" in said or "was full" in said, said
    assert roomy == ["500m", "1"]
    assert "1 new failure from 1 cause; covers 2 of 2" in (tmp_path / "said-500m").read_text()


def test_runs_that_meet_share_the_caches_and_clean_spares_them(regressing, tmp_path):
    other = shutil.copytree(regressing.root, tmp_path / "other")
    with contextlib.ExitStack() as stack:
        matrices = (regressing.root, regressing.root, other)
        runs = [
            stack.enter_context(start_pinbump("run", f"--matrix={each}/matrix.yaml", f"--out=../out{n}"))
            for n, each in enumerate(matrices)
        ]
        while any(run.poll() is None for run in runs):
            assert regressing.pinbump("clean", "--all").status == 0
            time.sleep(0.3)
        assert [run.returncode for run in runs] == [1] * 3, [run.stderr.read() for run in runs]
    for number in range(3):
        tests = json.loads((tmp_path / f"out{number}/triage.json").read_bytes())["tests"]
        assert [(test["name"], test["category"]) for test in tests] == [("test_new", "new")]


def test_a_second_run_may_not_write_to_the_same_folder(project):
    project.serve_releases()
    wait = "import os, time\nos.chdir(os.environ['OUTSIDE'])\nopen('started', 'w')\n"
    wait += "while not os.path.exists('go'): time.sleep(0.05)"
    project.matrix(suites={"wait": script(wait)})
    with start_pinbump("run", "--out", "out") as first:
        wait_until(Path("../started").exists, first)
        refusals = [project.run(), project.run("--resume")]
        Path("../go").touch()
    assert [(done.status, "another run" in done.stderr) for done in refusals] == [(2, True)] * 2
    assert first.returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_printing_gigabytes_takes_little_memory_and_loses_no_result(project):
    project.serve_releases()
    flood = "for _ in range(1100): print('x' * 1_000_000)"
    tests = f"""
        import torch
        def test_loud():
            if "2.12" in torch.__version__:
                {flood}
                print("the last words"); raise ValueError("after the flood")
        def test_reads_its_output(capfd):
            import time; print("y" * 5_000_000); time.sleep(0.5)
            assert len(capfd.readouterr().out) == 5_000_001
    """
    project.write({"test_a.py": tests})
    command = script(f"import torch\nif '2.12' in torch.__version__:\n  {flood}\n  raise KeyError('its end')")
    project.matrix(suites={"unit": {"pytest": "test_a.py"}, "command": command}, reruns=0)
    capped = 'ulimit -d 800000; exec "$0" -m pinbump run --out out'
    subprocess.run(["sh", "-c", capped, sys.executable], capture_output=True)
    causes = json.loads(Path("out/triage.json").read_bytes())["causes"]
    assert sorted(cause["headline"] for cause in causes) == [
        "ValueError: after the flood",
        "exit status 1: KeyError: 'its end'",
    ]
    assert "the last words" in Path(f"out/cells/{CANDIDATE}/logs/unit.log").read_text()
    assert sum(file.stat().st_size for file in Path("out").rglob("*")) < 40e6

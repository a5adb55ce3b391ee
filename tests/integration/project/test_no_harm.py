"""Nothing that runs in a cell changes the checkout, another venv or uv's cache, with overlays or without."""

import os
import subprocess
import sys
import tempfile

import pytest
import uv

from pinbump.project import originals
from pinbump.util import overlay
from support.project import CANDIDATE, script
from support.wheels import wheel

VANDAL = """
import os, pathlib, random, shutil, subprocess, sys, lib

def harm(path, chance):
    way = chance.choice(["overwrite", "append", "truncate", "rename", "delete", "chmod"])
    if way == "rename":
        shutil.move(path, f"{path}.moved")
    elif path.is_dir():
        shutil.rmtree(path)
    elif way == "delete":
        path.unlink()
    elif way == "truncate":
        os.truncate(path, 1)
    elif way == "chmod":
        path.chmod(0o600)
    else:
        with open(path, "r+b" if way == "overwrite" else "ab") as file:
            file.write(b"# harmed")

def vandalise(seed, roots):
    chance = random.Random(seed)
    paths = sorted(path for root in roots for path in pathlib.Path(root).rglob("*"))
    paths = [path for path in paths if ".git" not in path.parts and path.name != "vandal.py"]
    paths += sorted(pathlib.Path("linked").glob("*"))
    chance.shuffle(paths)
    for path in paths:
        if path.exists() and not path.is_symlink():
            harm(path, chance)
    with open(lib.__file__, "a") as file:
        file.write("\\n# harmed")

if __name__ == "__main__":
    seed, *roots = sys.argv[1:]
    if not seed.startswith("child"):
        assert open("model.pt").read() == "weights" and open("data/deep/3.bin").read() == "3"
        open(os.environ["OUTSIDE"] + "/ran", "a").write("x")
        subprocess.run([sys.executable, __file__, f"child{seed}", "data"], check=True)
    vandalise(seed, roots)
"""


def contents(*roots):
    files = [path for root in roots for path in root.rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mode) for path in files if "out" not in path.parts}


@pytest.fixture(params=["overlay", "no overlay"])
def has_overlay(request, project, monkeypatch):
    if request.param == "no overlay":
        monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    elif not overlay.works_on(project.root):
        pytest.skip("this machine has no overlay mounts")
    return request.param == "overlay"


def make_neighbour(project, *packages):
    """The user's own venv, whose files are hard links into uv's cache."""
    venv = project.root.parent / "neighbour"
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "--python", sys.executable, venv], check=True)
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--link-mode=hardlink", "--python", venv]
    subprocess.run([*install, "--index-url", f"{project.index.url}/simple", *packages], check=True)
    return venv


@pytest.mark.parametrize("seed", [1, 2])
def test_random_harm_reaches_nothing_of_the_users(project, has_overlay, tmp_path, monkeypatch, seed):
    # The seeds differ in whether the data is copied, and in whether a `setup` step does harm too.
    monkeypatch.setattr(originals, "QUICK_COPY", seed - 1)
    project.serve_releases()
    project.index.add("pypi", wheel("lib", "1.0", code="VALUE = 1"))
    neighbour = make_neighbour(project, "lib")
    project.write({"vandal.py": VANDAL, "src/a.py": "a = 1", "../outside/set.bin": "outside"})
    (project.root / "linked").symlink_to("../outside")
    # Without a mount, what goes by an absolute path ends the run, as the next test shows.
    roots = [".", str(project.root / "data"), str(project.root / "src")] if has_overlay else ["."]
    harm = ["python", "vandal.py", str(seed), *roots]
    setup = [["python", "vandal.py", "child", "src"]] if seed == 2 else []
    suites = {"one": {"command": harm}, "two": {"command": harm}}
    project.matrix(install=["lib"], setup=setup, suites=suites)
    project.commit()
    project.write({".git/info/exclude": "data/\n*.pt", "model.pt": "weights", "untracked.txt": "mine"})
    project.write({f"data/deep/{number}.bin": str(number) for number in range(8)})
    watched = (project.root, tmp_path / "outside", neighbour, *(tmp_path / "uv cache").glob("archive-*/*"))
    before = contents(*watched)

    done = project.run()
    assert done.status == 0, done
    assert project.pinbump("shell", CANDIDATE, "--", *harm).status == 0
    assert (tmp_path / "ran").read_text() == "x" * 5
    assert contents(*watched) == before
    assert not any(b"# harmed" in data for data, _ in contents(tmp_path / "uv cache").values())


@pytest.mark.parametrize("where", ["suite", "setup"])
def test_without_a_mount_python_cannot_write_by_an_absolute_path(project, monkeypatch, where):
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    project.serve_releases()
    code = f"""
        import os, pathlib, shutil, subprocess, sys
        root = pathlib.Path({str(project.root)!r})
        model, mine = root / "model.pt", pathlib.Path("mine")
        assert model.read_text() == "weights"
        os.makedirs(root / "data", exist_ok=True)
        (root / "kept/log").write_text("shared")
        mine.symlink_to(model)
        child = [sys.executable, "-c", f"open({{str(model)!r}}, 'a').write('x')"]
        assert subprocess.run(child).returncode
        for harm in (
            lambda: mine.write_text(""), model.unlink, lambda: os.truncate(model, 1), lambda: model.chmod(0),
            lambda: model.rename("moved"), lambda: mine.replace(model), lambda: shutil.rmtree(root / "data"),
            lambda: shutil.copy(sys.executable, root), (root / "new").mkdir, (root / "new").touch,
        ):
            try:
                harm()
            except PermissionError:
                continue
            sys.exit("not refused")
        mine.unlink()
        (root / "kept/log").write_text("all refused")
    """
    suite = script(code)
    settings = {"suites": {"one": suite}} if where == "suite" else {"setup": [suite["command"]]}
    project.matrix(share=["kept"], **settings)
    project.write({"model.pt": "weights", "data/1.bin": "1", "kept/log": ""})
    before = contents(project.root)
    done = project.run()
    assert done.status == 3, done
    assert "kept from changing" in done.stdout
    changed = {path.name: data for path, (data, _) in contents(project.root).items() - before.items()}
    assert changed == {"log": b"all refused"}
    assert before.keys() <= contents(project.root).keys()


@pytest.fixture
def fenced(project, monkeypatch, tmp_path):
    if not overlay.can_fence():
        pytest.skip("this machine has no Landlock")
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))  # which must not hold the project
    project.serve_releases()


def test_without_a_mount_no_program_can_write_by_an_absolute_path(project, fenced, tmp_path):
    harms = ["echo x > model.pt", "echo x >> model.pt", "rm -r data", "mv model.pt moved", "mkdir new"]
    harms += ["ln model.pt $OLDPWD/link", "ln -s model.pt link", "mv $PWD $PWD.moved"]
    lines = [
        "set -e; echo x > mine; mkdir own; mv mine own; echo x > /dev/null; python -c 'import torch'",
        f"cd '{project.root}'; grep weights model.pt; echo x >> kept/log; echo x >> ../outside/log",
        *(f"if {harm}; then exit 1; fi" for harm in harms),
    ]
    project.matrix(share=["kept"], suites={"one": {"command": ["bash", "-c", "\n".join(lines)]}})
    project.write({"model.pt": "weights", "data/1.bin": "1", "kept/log": "", "../outside/log": ""})
    before = contents(project.root)
    done = project.run()
    assert done.status == 0, done
    assert {path.name for path, _ in contents(project.root).items() ^ before.items()} == {"log"}
    assert (project.root / "kept/log").read_text() == (tmp_path / "outside/log").read_text() == "x\nx\n"


def test_a_folder_that_cannot_be_made_beside_the_checkout_is_named(project, fenced, tmp_path):
    suites = {"one": script(f"import os, torch; os.makedirs({str(tmp_path / 'runs/1')!r}, exist_ok=True)")}
    project.matrix(suites=suites)
    refused = project.run()
    assert refused.status == 3, refused
    assert "Create it before the run" in " ".join(refused.stdout.split())
    (tmp_path / "runs").mkdir()
    assert project.run().status == 0


def test_an_edit_of_torch_in_a_shell_reaches_no_verdict(project, has_overlay):
    project.serve_releases(old="GOOD = True", new="GOOD = False")
    project.matrix(suites={"smoke": script("import torch; assert torch.GOOD")}, reruns=0)
    edit = "import torch; open(torch.__file__, 'a').write('\\nGOOD = True')"
    assert project.pinbump("shell", CANDIDATE, "--", "python", "-c", edit).status == 0
    assert project.run().status == 1


def test_pip_installs_into_the_venv_that_it_belongs_to(project, tmp_path, monkeypatch):
    project.serve_releases()
    project.index.add("pypi", wheel("lib", "1.0"), wheel("other", "1.0"))
    theirs = tmp_path / "theirs"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", theirs], check=True)
    (theirs / "bin" / "pip").write_text("#!/bin/sh\nexit 1")
    (theirs / "bin" / "pip").chmod(0o755)
    monkeypatch.setenv("PATH", f"{theirs / 'bin'}{os.pathsep}{os.environ['PATH']}")
    code = f"""
        import importlib.util, os, pip, subprocess, sys, venv
        options = ["--no-cache-dir", "--disable-pip-version-check", "-i", "{project.index.url}/simple"]
        venv.create("own")
        own_pip = ["own/bin/python", os.path.dirname(pip.__file__)]
        subprocess.run([*own_pip, "install", *options, "lib"], check=True)
        subprocess.run(["own/bin/python", "-c", "import lib"], check=True)
        subprocess.run(["pip", "install", *options, "other"], check=True)
        importlib.invalidate_caches()
        assert importlib.util.find_spec("other") and not importlib.util.find_spec("lib")
    """
    project.matrix(suites={"smoke": script(code)})
    done = project.pinbump("repro", CANDIDATE, "smoke")
    assert done.status == 0, done


def test_data_that_cannot_be_protected_is_refused_and_can_be_shared(project, monkeypatch):
    monkeypatch.setattr(overlay, "works_on", lambda folder: False)
    monkeypatch.setattr(originals, "QUICK_COPY", 0)
    monkeypatch.setattr(originals, "SLOWEST_COPY", 0)
    project.serve_releases()
    suites = {"smoke": script("open('data/log', 'a').write('x')")}
    project.matrix(suites=suites)
    project.commit()
    project.write({"data/log": ""})
    refused = project.pinbump("run")
    assert refused.status == 2, refused
    assert "\nshare: [data/]\n" in refused.stderr
    assert not (project.root / "reports").exists()

    project.matrix(suites=suites, share=["data/"])
    assert project.run().status == 0
    assert (project.root / "data/log").read_text() == "xx"


def test_a_users_file_in_the_output_folder_is_named_and_kept(project):
    project.serve_releases()
    project.matrix(suites={"smoke": script("open('out/model.pt')")})
    theirs = {"out/run.json": '{"format": 1, "loss": 2}', "out/triage.md": "# My notes", "out/model.pt": "w"}
    project.write(theirs)
    refused = project.run()
    assert refused.status == 2, refused
    assert all(name in refused.stderr for name in ("run.json", "triage.md"))
    assert {f"out/{path.name}": path.read_text() for path in (project.root / "out").iterdir()} == theirs

    for name in ("run.json", "triage.md"):
        (project.root / "out" / name).unlink()
    for _ in range(2):
        done = project.run("--fresh")
        assert (done.status, done.triage["tests"]) == (0, []), done
        project.write({f"out/cells/{CANDIDATE}/notes.txt": "mine"} if _ == 0 else {})
    assert (project.root / f"out/cells/{CANDIDATE}/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("target", ["summer", "20260101-000000"])
def test_a_tracked_reports_latest_stays(project, target):
    project.serve_releases()
    project.matrix()
    project.write({f"reports/{target}/a.md": ""})
    (project.root / "reports/latest").symlink_to(target)
    project.commit()
    assert project.pinbump("run").status == 0
    assert project.git("status", "--short") == ""

"""Every job starts from the project as it was when the run began, and the user's files stay as they are."""

import os

import pytest

from pinbump.project import originals
from support.project import BASELINE, CANDIDATE, script
from support.wheels import source_tree

HEADER = "import os, pathlib, subprocess, tempfile, pytest, torch\nNEW = '2.12' in torch.__version__\n"


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and "out" not in path.relative_to(root).parts)
    return {path: path.read_bytes() for path in files}


def test_no_attempt_sees_what_another_wrote(project):
    project.serve_releases()
    tests = """
def test_traces_once():
    if not os.path.exists("traced.pt"):
        assert not NEW
        open("traced.pt", "w").close()
def test_makes_a_folder():
    os.mkdir("exported")
    assert not NEW
def test_warms_a_cache():
    cache = pathlib.Path(tempfile.gettempdir(), "cache-of-a-test")
    cold = not cache.exists()
    cache.touch()
    assert not (NEW and cold)
def test_edits_ignored_data():
    with open("data/weights.bin", "r+") as file:
        before = file.read()
        file.write("more")
    assert before == "weights"
    assert not NEW
@pytest.mark.parametrize("path", [__file__], ids=[__file__])
def test_has_a_path_in_its_id(path):
    assert not NEW
def test_names_a_path():
    raise OSError(f"no {os.path.abspath('data/absent.bin')}")
def test_uses_git():
    git = lambda *words: subprocess.run(["git", *words], capture_output=True, text=True)
    assert git("log", "--format=%s").stdout == "change\\n"
    assert git("tag", "mine").returncode == 0
    assert git("push", "origin", "HEAD:refs/heads/pushed").returncode != 0
def test_reads_neighbours():
    assert open("../sibling/a").read() == open("link/a").read() == "a"
    open("link/written", "x").close()
def test_imports_the_copy():
    import mine, mine_built
    assert os.path.dirname(mine.__file__) == os.getcwd() != os.environ["ORIGINAL"]
"""
    project.write({"test_a.py": HEADER + tests, "mine.py": "", "../sibling/a": "a", **source_tree("mine")})
    (project.root / "link").symlink_to("../sibling")
    project.matrix(
        install="-e .", suites={"unit": {"pytest": "test_a.py"}}, env={"ORIGINAL": str(project.root)}
    )
    project.commit()
    project.git("remote", "add", "origin", str(project.root))
    project.write({".git/info/exclude": "data/", "data/weights.bin": "weights"})
    before = contents(project.root)
    done = project.run()
    assert done.categories == {
        "test_traces_once": "new",
        "test_makes_a_folder": "new",
        "test_warms_a_cache": "new",
        "test_edits_ignored_data": "new",
        "test_has_a_path_in_its_id[./test_a.py]": "new",
        "test_names_a_path": "broken_trunk",
    }, done
    for cell in (BASELINE, CANDIDATE):
        assert "no data/absent.bin" in str(done.result(cell))
    assert "Tests ran in a copy" in done.markdown
    assert contents(project.root) == before
    assert os.listdir(project.root.parent / "sibling") == ["a"]  # noqa: PTH208


def test_an_edit_during_the_run_reaches_no_cell(project):
    project.serve_releases()
    code = f"""
        import os, pathlib
        assert pathlib.Path("code.py").read_text() == "old"
        pathlib.Path("code.py").unlink()
        os.system("printf edited > '{project.root / "code.py"}'")
        pathlib.Path("out.xml").write_text("<testsuite><testcase name='ok'/></testsuite>")
    """
    project.write({"code.py": "old"})
    # With plain copies only a Python is kept out, so a shell can stand in for the user's editor.
    project.matrix(
        suites={name: script(code) | {"junit": "*.xml"} for name in ("one", "two")}, checkout="copy"
    )
    done = project.run()
    assert done.status == 0, done
    assert done.triage["tests"] == [], done
    assert "code.py has changed" in project.run("--resume").stderr


def test_a_shared_checkout_is_written_to_and_the_report_says_so(project):
    project.serve_releases()
    project.matrix(suites={"smoke": script("open('ran', 'a').write('x')")}, checkout="shared", checks=[])
    done = project.run()
    assert (project.root / "ran").read_text() == "xx"
    assert "checkout: shared" in done.markdown


@pytest.mark.parametrize("seconds", [0, 1])
def test_the_merge_base_gets_the_ignored_data(project, monkeypatch, seconds):
    monkeypatch.setattr(originals, "QUICK_COPY", seconds)
    project.serve_releases()
    project.matrix(suites={"smoke": script("open('data/deep/weights.bin'); open('../sibling')")}, checks=[])
    project.commit()
    project.write({".git/info/exclude": "*.bin", "data/deep/weights.bin": "", "../sibling": ""})
    done = project.run("--base", "main")
    assert done.status == 0, done
    assert done.triage["tests"] == [], done

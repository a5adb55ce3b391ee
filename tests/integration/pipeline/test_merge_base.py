"""--base: a pull request that changes both the code and the pin."""

from support.project import BASELINE, CANDIDATE

BEFORE = """
import pytest, torch, mylib
def test_adapted(): assert mylib.WRITTEN_FOR in torch.__version__
def test_deleted(): pass
def test_removed_op(): pass
@pytest.mark.parametrize("kind", ["kept", "dropped"])
def test_kinds(kind): pass
if "2.11" in torch.__version__:
    def test_hidden_by_torch(): pass
"""
SUITES = {"unit": {"pytest": "tests", "workers": 0}}


def test_the_baseline_runs_the_merge_bases_code_on_its_pin(project):
    project.serve_releases()
    project.matrix(suites=SUITES, candidates="2.13.0")
    project.write(
        {
            "mylib.py": "WRITTEN_FOR = '2.11'",
            "tests/test_a.py": BEFORE,
            "tests/test_b.py": "def test_file(): pass",
        }
    )
    fork = project.commit()
    project.write({"mylib.py": "main has moved on"})
    project.commit()
    project.git("checkout", "-q", "-b", "bump", fork)
    project.matrix(suites=SUITES, baseline="2.12.0", candidates="2.13.0")
    after = BEFORE.replace("def test_deleted(): pass\n", "").replace(', "dropped"', "")
    after = after.replace(
        "def test_removed_op", "@pytest.mark.skipif(True, reason='gone')\ndef test_removed_op"
    )
    project.write({"mylib.py": "WRITTEN_FOR = '2.12'", "tests/test_a.py": after})
    (project.root / "tests/test_b.py").unlink()
    head = project.commit()

    done = project.run("--base", "main", "--only-pin")
    assert [row["cell"] for row in done.triage["grid"]] == [BASELINE, CANDIDATE], done
    deleted = dict.fromkeys(["test_deleted", "test_file", "test_kinds[dropped]"], "deleted")
    assert done.status == 3
    assert done.categories == deleted | {
        "test_hidden_by_torch": "lost",
        "test_removed_op": "skipped_by_change",
    }
    assert f"as of commit {head[:10]} with merge base {fork[:10]}" in done.markdown

    project.write({"tests/test_a.py": after.partition('if "2.11"')[0]})
    assert project.run("--base", "main", "--only-pin").status == 0
    assert project.git("status", "--porcelain") == "M tests/test_a.py"
    assert len(project.plan("--base", "main")["cells"]) == 3


def test_an_unknown_base_is_bad_input(project):
    project.matrix()
    assert "needs a git repository" in project.run("--base", "main").stderr
    project.commit()
    done = project.run("--base", "origin/main")
    assert done.status == 2
    assert "Fetch it first" in done.stderr


def test_a_new_pin_that_the_matrix_would_not_test_is_refused(project):
    project.serve_releases()
    project.matrix()
    project.write({"requirements.txt": "torch==2.11.0\n", "old/requirements.txt": "torch==2.9.0\n"})
    project.commit()
    project.write({"requirements.txt": "six\ntorch==2.11.0\n"})
    assert project.plan(
        "--base", "main", "--only-pin"
    )  # drift that the change did not bring is not its fault

    project.write({"requirements.txt": "six\ntorch==2.12.0\n"})
    done = project.run("--base", "main", "--only-pin")
    assert done.status == 2
    assert "requirements.txt:2 now pins torch 2.12.0, but the baseline of matrix.yaml is still" in done.stderr

    project.matrix(baseline="2.12.0", candidates=["2.13.0"])
    assert project.plan("--base", "main", "--only-pin")

"""From a red report to a fix, on one project: the suspect, repro, shell and --failed."""

import re
import subprocess
import sys

from support.project import BASELINE, CANDIDATE

OLD_TORCH = """
def bmm(a, b):
    return a * b
"""
NEW_TORCH = """
def bmm(a, b):
    if type(a) is not type(b):
        raise RuntimeError("expected one dtype")
    return a * b
"""
NET = "import torch\n\ndef gate(x):\n    return torch.bmm(x, {})\n"
TESTS = """
import pytest
import net

def test_gate():
    assert net.gate(2.0) == 4

def test_fine():
    pass

def test_skipped():
    pytest.skip("no GPU")
"""
VERSION = "import torch; print('in', torch.__version__)"
GATE = "tests/test_net.py::test_gate"


def typed_at(*arguments, keys=""):
    command = [sys.executable, "-m", "pinbump", *arguments]
    return subprocess.run(command, input=keys, capture_output=True, encoding="utf-8", timeout=300)


def test_the_loop(project):
    project.serve_releases(OLD_TORCH, NEW_TORCH)
    suites = {"unit": {"pytest": "tests", "env": {"OF_SUITE": "yes"}}}
    project.matrix(suites=suites, reruns=0, env={"OF_CELL": "yes"})
    project.write({"net.py": NET.format(2), "tests/test_net.py": TESTS})
    latest = "reports/latest"
    done = project.pinbump("run", out=latest)
    assert done.status == 1, done
    (cause,) = done.triage["causes"]
    assert cause["origin"]["file"] == "net.py"
    assert cause["origin"]["line"] == 4
    assert [suspect["function"] for suspect in cause["suspects"]] == ["bmm"]
    assert re.search(r'\+ +raise RuntimeError\("expected one dtype"\)', done.stdout)
    assert "torch 2.11.0+cpu" in (done.out / "bug-reports" / f"{cause['id']}.md").read_text("utf-8")

    project.write({"tests/test_other.py": "import no_such_module"})
    debugged = typed_at("repro", CANDIDATE, "unit", GATE, "--", "--pdb", keys="p (a + 40, b)\nquit\n")
    assert "(42.0, 2)" in debugged.stdout
    assert debugged.returncode == 1
    assert project.pinbump("repro", BASELINE, "unit", GATE).status == 0
    assert project.pinbump("repro", BASELINE, "unit", "tests/test_net.py::test_skipped").status == 3
    (project.root / "tests" / "test_other.py").unlink()

    code = "import net, os; print(net.torch.__version__, *map(os.getenv, ['OF_CELL', 'OF_SUITE'])); exit(7)"
    shell = typed_at("shell", CANDIDATE, "--suite", "unit", "--", "python", "-c", code)
    assert shell.stdout == "2.12.0+cpu yes yes\n"
    assert shell.returncode == 7
    assert "in 2.12.0" in typed_at("shell", CANDIDATE, keys=f'python -c "{VERSION}"\n').stdout

    assert project.pinbump("cell", BASELINE, "-k", "fine").status == 0
    project.write({"net.py": "def gate(:"})
    done = project.pinbump("run", "--failed", out=latest)
    assert done.status == 1, done
    assert set(done.categories.values()) == {"broken_by_edit"}

    project.write({"net.py": NET.format(2.0)})
    done = project.pinbump("run", "--failed", out=latest)
    assert done.status == 0, done
    assert done.categories["test_gate"] == "fixed"
    assert "Partial run: --failed" in done.stdout
    assert done.triage["partial"]


def test_a_cell_is_entered_with_no_run_before_and_a_command_is_judged_by_its_junit(project):
    project.serve_releases()
    xml = "<testsuite><testcase classname='c' name='n'><failure message='no'/></testcase></testsuite>"
    command = ["python", "-c", f'print("as it comes"); open("r.xml", "w").write("{xml}")']
    project.matrix(suites={"own": {"command": command, "junit": "r.xml"}})
    done = project.pinbump("repro", CANDIDATE, "own")
    assert done.status == 1, done
    assert "\nas it comes\n" in done.stdout
    assert not (project.root / "reports").exists()
    for arguments, words in (
        (["shell", CANDIDATE, "--", "no-such-program"], "cannot start no-such-program"),
        (["shell", "nowhere"], "there is no cell `nowhere`"),
        (["repro", CANDIDATE, "onw"], "no suite `onw`"),
        (["run", "--failed"], "holds no run"),
    ):
        done = project.pinbump(*arguments)
        assert done.status == 2, done
        assert words in done.stderr

"""The checks in real cells, with stand-in wheels."""

import json
import shutil
import subprocess
import sys

import pytest

from support.project import CANDIDATE
from support.wheels import torch, wheel

OLD = "def gone(): ...\ndef kept(): ...\ndef only_shown(): ..."
NEW = "def kept(): ..."
APP = "import torch\nraise SystemExit('the project was run')\ntorch.kept()\ntorch.gone()\ntorch.never_was()\n"
HELPER = """import torch
f = lambda: torch.only_shown()
g = lambda: torch.npu  # neither torch has it, and the guard at its other use must not hide that
if hasattr(torch, "npu"):
    torch.npu
"""
STABLE = 'extern "C" void torch_moved() %s'


def places(done):
    """Of each finding, by its heading and name."""
    found = {}
    for test in done.triage["tests"]:
        found[test["classname"], test["name"]] = [f"{at['file']}:{at['line']}" for at in test["places"]]
    return found


def test_a_run_finds_what_its_tests_do_not_reach(project):
    project.serve_releases(OLD, NEW)
    project.index.add("pypi", wheel("helper", "1.0", code=HELPER))
    project.write(
        {"src/app.py": APP, "examples/demo.py": "from torch import only_shown", "bad.py": "def f(:"}
    )
    project.write(dict.fromkeys(["third_party/a.py", "legacy/a.py", "out-of-git/a.py"], APP))
    settings = {"install": ["helper"], "checks": {"ignore": ["legacy/"]}}
    project.matrix(**settings)
    project.commit()

    done = project.run()
    assert done.status == 1, done
    assert places(done) == {
        ("project", "torch.gone"): ["src/app.py:4"],
        ("examples", "torch.only_shown"): ["examples/demo.py:1"],
        ("helper", "torch.only_shown"): ["helper/__init__.py:3"],
    }
    assert "src/app.py:4" in done.markdown
    assert "src/app.py:4" in done.stdout
    assert "api cannot parse bad.py (line 1" in done.markdown
    assert "abi found no library" in done.markdown

    project.write({"src/app.py": APP.replace("torch.gone()", "torch.kept()")})
    mended = project.pinbump("check", "--out", "out")
    assert mended.status == 0, mended
    assert mended.states() == {"api": "completed", "abi": "completed"}
    assert len(places(mended)) == 2

    project.matrix(**settings, blocking={"checks": ["dependencies"]})
    strict = project.pinbump("check", "2.12", "--out", "out")
    assert strict.status == 1, strict
    assert "nothing has changed" in strict.log("api", CANDIDATE)


def test_imports_checkpoints_and_failed_tests_join_in(project):
    project.serve_releases(OLD, NEW)
    project.index.add("pypi", wheel("inner", "1.0", code="import torch\nf = torch.only_shown"))
    project.index.add("pypi", wheel("outer", "1.0", ["inner"], code="import inner"))
    test = "import torch\ndef test_use():\n    torch.gone()\ndef test_other():\n    torch.kept()\n"
    project.write({"app.py": "import outer", "test_app.py": test, "broken.py": "import torch\ndef f(:"})
    (project.root / "model.pt").write_bytes(b"\x80\x02ctorch\ngone\n.")
    project.matrix(checks=["api"], install=["outer"], suites={"unit": {"pytest": "test_app.py"}}, reruns=0)

    done = project.run()
    assert done.status == 1, done
    assert places(done)["project", "outer"] == ["app.py:1"]
    assert places(done)["project", "torch.gone"] == ["model.pt:1", "test_app.py:3"]
    [joined] = [cause for cause in done.triage["causes"] if cause["headline"] == "torch.gone does not exist"]
    assert joined["suites"] == ["api", "unit"]
    assert "Remedy" in done.stdout

    project.write({"app.py": "", "test_app.py": "", "model.pt": ""})
    unread = project.pinbump("check", "--out", "out")
    assert unread.triage["verdict"] == "inconclusive", unread
    assert "broken.py (line 2" in unread.stdout


def test_diff_shows_the_edits_and_fix_makes_them(project):
    project.serve_releases("class jit:\n    script = save = print", "class jit: ...")
    before = "import torch\n\n@torch.jit.script  # fast\ndef f(x): return x\n\ntorch.jit.save(model)\n"
    project.write({"app.py": before})
    project.matrix(checks=["api"])

    shown = project.pinbump("check", "--diff")
    assert shown.stdout.startswith("--- a/app.py\n+++ b/app.py"), shown
    assert "Regression" not in shown.stdout
    assert (project.root / "app.py").read_text() == before

    done = project.pinbump("check", "--fix", "--out", "out")
    assert (project.root / "app.py").read_text() == before.replace("@torch.jit.script  ", "")
    assert done.status == 1, done
    assert places(done) == {("project", "torch.jit.save"): ["app.py:6"]}


def test_check_needs_no_matrix_and_no_build(project, monkeypatch):
    releases = [torch("2.10.0"), torch("2.11.0", code=OLD), torch("2.12.0", code=NEW), torch("2.13.0rc1")]
    visions = [wheel("torchvision", "0.26.0", ["torch==2.11.0"], "def read_video(): ...")]
    visions.append(wheel("torchvision", "0.27.0", ["torch==2.12.0"]))
    project.index.add("pypi", *releases, *visions, wheel("torchaudio", "2.11.0", ["torch==2.11.0"]))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{project.index.url}/simple")
    project.write({"app.py": APP, "media.py": "import torchaudio\nfrom torchvision import read_video"})
    project.write({"setup.py": "raise SystemExit('the project was built')"})

    unpinned = project.pinbump("check")
    assert unpinned.status == 2
    assert "no pin of torch" in unpinned.stderr

    project.write({"requirements.txt": "torch==2.11.0\nnot-on-any-index\n"})
    done = project.pinbump("check", "--out", "out")
    assert done.status == 1, done
    assert [row["installed"]["torch"] for row in done.triage["grid"]] == ["2.11.0", "2.12.0"]
    assert places(done) == {
        ("project", "torch.gone"): ["app.py:4"],
        ("project", "torchvision.read_video"): ["media.py:2"],
    }
    assert "The uses of torchaudio were not checked" in done.markdown
    assert not (project.root / "matrix.yaml").exists()

    assert "no bump to check" in project.pinbump("check", "2.11.0").stdout
    assert project.pinbump("check", "soon").status == 2

    oldest_leg = "steps:\n  - run: pip install torch==1.7.0\n"
    project.write({"requirements.txt": "torch>=1.7\n", ".github/workflows/test.yml": oldest_leg})
    library = project.pinbump("check", "--out", "out")
    assert library.status == 1, library
    assert "The baseline is 2.11.0" in library.markdown


def test_with_a_base_a_mended_use_passes_and_an_added_one_blocks(project):
    project.serve_releases(OLD, NEW)
    project.write({"app.py": APP})
    project.matrix(checks=["api"])
    base = project.commit()
    project.write({"app.py": "import torch\ntorch.only_shown()"})

    done = project.run("--base", base)
    assert done.status == 1, done
    assert places(done) == {("project", "torch.only_shown"): ["app.py:2"]}


def test_a_finding_is_bisected_and_then_accepted_as_known(project):
    project.serve_releases(OLD, NEW)
    project.index.add("release", torch("2.11.1+cpu", code=OLD), torch("2.11.2+cpu", code=NEW))
    project.write({"app.py": APP})
    project.matrix(checks=["api"])
    assert project.pinbump("check").status == 1

    found = project.pinbump("bisect", "--json")
    assert json.loads(found.stdout)["first_bad"] == "2.11.2", found

    known = {"test": "torch.gone", "link": "https://example.invalid/1", "expires": "2999-01-01"}
    project.matrix(checks=["api"], known=[known])
    assert project.pinbump("check").status == 0


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="builds ELF libraries")
def test_a_library_that_no_longer_links_leads_the_report(project, tmp_path):
    def library(name, code, *more):
        command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", name, f"-Wl,-soname,{name}", "-L.", *more]
        subprocess.run(command, input=code, text=True, cwd=tmp_path, check=True)
        return (tmp_path / name).read_bytes()

    def release(version, code, header):
        files = {"torch/lib/libc10.so": library("libc10.so", code), f"torch/include/c10/{header}": ""}
        moved = "void torch_moved() {}" if "2.12" in version else ""
        files["torch/lib/libtorch_cpu.so"] = library("libtorch_cpu.so", f'extern "C" {{ {moved} }}')
        return wheel("torch", version, files=files | {"torch/version.py": "cuda = hip = None"})

    old = release(
        "2.11.0+cpu", "namespace c10 { void f(int) {} void g() {} } void plain() {}" + STABLE % "{}", "Old.h"
    )
    calls = (
        "namespace c10 {{ void f(int); void g(); void never(); }} void plain(); void use() {{ {}; }}".format
    )
    files = {
        "fast/broken.so": library("broken.so", calls("c10::f(1)"), "-lc10"),
        "fast/whole.so": library("whole.so", calls("c10::g()"), "-lc10"),
        "fast/never.so": library("never.so", calls("c10::f(1); c10::never()"), "-lc10"),
        "fast/moved.so": library("moved.so", STABLE % ";" + "void use() { torch_moved(); }", "-lc10"),
        "fast/mac.dylib": b"\xcf\xfa\xed\xfe",
    }
    project.write({"op.cpp": "#include <c10/Old.h>\n", "pkg/__init__.py": ""})
    (project.root / "prebuilt").write_bytes(library("_C.so", calls("plain()"), "-lc10"))
    new = release("2.12.0+cpu", "namespace c10 { void f(long) {} void g() {} }", "New.h")
    project.index.add("release", old, new)
    code = "import torch\ndef kernel(): assert '2.11' in torch.__version__, 'no kernel'"
    project.index.add("pypi", wheel("fast", "1.0", code=code, files=files))
    project.write({"test_fast.py": "import fast\ndef test_kernel():\n    fast.kernel()"})
    suites = {"unit": {"pytest": "test_fast.py"}}
    link = "import fast, os; os.symlink(fast.__path__[0] + '/broken.so', 'pkg/the_same.so')"
    setup = [["cp", "prebuilt", "pkg/_C.so"], ["python", "-c", link]]
    project.matrix(checks=["abi"], install=["fast"], setup=setup, suites=suites, reruns=0)

    done = project.run()
    assert done.status == 1, done
    assert set(done.categories) == {
        "fast/broken.so",
        "fast/moved.so",
        "pkg/_C.so (other names)",
        "c10/Old.h",
        "test_kernel",
    }
    *findings, failure = done.triage["causes"]
    assert "no kernel" in failure["headline"]
    (first,) = [each for each in findings if each["headline"] == "broken.so of fast 1.0 does not link"]
    assert "c10::f(int)" in first["trace"]
    assert "Rebuild it against torch 2.12.0" in first["trace"]
    # The test fails beside the libraries, and loads none of them.
    assert not any(cause["may_explain"] for cause in done.triage["causes"])
    assert "abi cannot read fast/mac.dylib" in done.markdown

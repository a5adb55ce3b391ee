"""Proving causes, on stand-in torches."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

from pinbump.environment.places import lock_of
from pinbump.pipeline import experiments, inquiry
from support.project import CANDIDATE
from support.wheels import torch, wheel

SHARED = """
def same(x):
    return x
def register(function):
    HANDLERS.append(function)
    return function
HANDLERS = []
"""
OLD = """
LIMIT = 8
TABLE = {"a": 1}
def order(items):
    return _sorted(items)
def _sorted(items):
    return sorted(items)
def first(): return 1
def second(): return 1
def scale(x, by=2):
    return x * by
def fits(x):
    return x <= LIMIT
def gone():
    return 5
def inner(x, old_name=0):
    return x
def outer(x):
    return inner(x, old_name=1)
def check(x):
    return x
class Base:
    def size(self): return 1
class Layer(Base):
    def size(self):
        return super().size() + 1
"""
NEW = """
LIMIT = 4
TABLE = {"a": 2}
def order(items):
    return list(items)
def first(): return 2
def second(): return 2
def scale(x, by=3):
    return x * by
def fits(x):
    return x <= LIMIT
def inner(x, new_name=0):
    return x
def outer(x):
    return inner(x, new_name=1)
def check(x):
    if x < 0:
        raise ValueError(f"{x} is negative")
    return x
class Base:
    def size(self): return 1
class Layer(Base):
    def size(self):
        return super().size() + 2
@register
def _negate(x):
    return -x
"""
# The body of a test, and the changes that it takes to pass.
CASES = {
    "off the traceback": ("assert torch.order([torch.outer(2), 1]) == [1, 2]", ["order"]),
    "two in turn": ("assert torch.first() == 1\n    assert torch.second() == 1", ["first", "second"]),
    "a default": ("assert torch.scale(1) == 2", ["scale"]),
    "a constant": ("assert torch.fits(6)", ["LIMIT"]),
    "a table": ("assert torch.TABLE['a'] == 1", ["TABLE"]),
    "a removed function": ("assert torch.gone() == 5", ["gone"]),
    "a method": ("assert torch.Layer().size() == 2", ["Layer.size"]),
    "a registration": ("assert all(each(1) == 1 for each in torch.HANDLERS)", ["_negate"]),
}


def suite(project, *bodies, **keys):
    tests = "".join(f"def test_{place}():\n    {body}\n" for place, body in enumerate(bodies))
    project.write({"test_it.py": f"import torch\n{tests}"})
    project.matrix(**{"suites": {"unit": {"pytest": ["test_it.py"]}}, "compare": False} | keys)


def proven(cause):
    return sorted(each["function"] for each in cause["suspects"] if each["proven"])


def test_each_kind_of_change_is_proven_and_explain_goes_on_where_the_run_stopped(project, monkeypatch):
    monkeypatch.setattr(experiments, "_CAUSES_IN_A_RUN", 2)
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    suite(project, *(body for body, _ in CASES.values()))
    done = project.run()
    assert done.status == 1
    assert sum(bool(proven(cause)) for cause in done.triage["causes"]) == 2, done
    assert "To go on with 6 causes: pinbump explain out" in done.stderr

    done = project.pinbump("explain", "out")
    assert done.status == 1
    names = {
        done.triage["tests"][cause["tests"][0]]["name"]: proven(cause) for cause in done.triage["causes"]
    }
    assert names == {f"test_{place}": expected for place, (_, expected) in enumerate(CASES.values())}, done
    assert "With 2.11's first and with 2.11's second, the test passes." in done.stdout
    assert "- LIMIT = 8\n    + LIMIT = 4" in done.stdout
    assert project.pinbump("report", "out", "--out", "again", out="again").triage["causes"] == [
        cause | {"repro": cause["repro"].replace("--from out", "--from again")}
        for cause in done.triage["causes"]
    ]
    assert "Nothing is left to explain" in project.pinbump("explain", "out").stderr


def test_symptoms_of_one_change_are_joined_and_get_a_script_that_was_tried(project, tmp_path):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    caught = "try: torch.check(-1)\n    except ValueError: raise KeyError('mine') from None"
    suite(project, "torch.check(torch.same(-2))", caught)
    done = project.run()
    (cause,) = done.triage["causes"]
    assert (proven(cause), len(cause["tests"]), len(cause["joined"])) == (["check"], 2, 1), done
    assert "2 new failures from 1 cause" in done.triage["sentence"]
    assert "the test passes. Tried on `test_it.py::test_" in done.markdown
    script = (done.out / "bug-reports" / f"{cause['id']}.py").read_text("utf-8")
    assert script.endswith(("import torch\n\ntorch.check(-1)\n", "import torch\n\ntorch.check(-2)\n"))


@pytest.mark.parametrize("start", ["", "import threading; threading.Timer(0.5, int).start()\n"])
def test_a_command_is_searched_by_forks_unless_a_thread_makes_that_unsafe(project, start):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    project.write({"train.py": f"{start}import sys, torch\nsys.exit(torch.outer(0) + torch.scale(1) - 2)"})
    project.matrix(suites={"train": {"command": ["python", "train.py"]}}, compare=False)
    done = project.run()
    assert [proven(cause) for cause in done.triage["causes"]] == [["scale"]], done
    assert ("a fresh process for each trial" in done.stderr) == bool(start)


def test_a_package_that_moved_is_tried_before_torch(project):
    project.index.add("pypi", wheel("helper", "1.0", code="N = 1"), wheel("helper", "2.0", code="N = 2"))
    old, new = torch("2.11.0+cpu", ["helper<2"], OLD), torch("2.12.0+cpu", ["helper>=2"], SHARED + NEW)
    project.index.add("release", old, new)
    suite(project, "import helper; torch.outer(1); assert helper.N == 1")
    done = project.run()
    assert "The cause is not in torch. With the baseline's helper==1.0, the test passes." in done.stdout, done
    assert not (done.out / "bug-reports").exists()


def test_with_no_python_to_blame_nothing_is_a_suspect_and_the_call_is_given(project):
    # A data file stands in for compiled code.
    code = "def kernel(x):\n    return x / int(open(__path__[0] + '/n').read())"
    for version, source, number in (("2.11.0+cpu", OLD, "1"), ("2.12.0+cpu", NEW, "0")):
        files = {"torch/n": number, "torch/version.py": "cuda = hip = None\ngit_version = ''"}
        source = f"from torch import version\n{SHARED}{source}\n{code}"
        project.index.add("release", wheel("torch", version, code=source, files=files))
    suite(project, "torch.kernel(torch.outer(3))")
    done = project.run()
    (cause,) = done.triage["causes"]
    assert cause["suspects"] == [], done
    assert "so the change is in compiled code" in done.markdown
    assert cause["call"] == "torch.kernel(3)"
    assert cause["script"].endswith("torch.kernel(3)\n")


def test_fail_fast_runs_no_experiment(project):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    suite(project, "torch.check(-1)")
    done = project.run("--fail-fast")
    assert not any(proven(cause) for cause in done.triage["causes"])
    assert not (done.out / "cells" / CANDIDATE / "logs" / "unit.trials.log").exists()


def test_code_that_asks_for_the_version_is_not_put_down_to_compiled_code(project):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    asks = "torch.outer(1); import importlib.metadata as m; assert '2.12' not in "
    suite(project, f"{asks}torch.__version__", f"{asks}m.version('torch')")
    done = project.run()
    assert done.stdout.count("Something asks for torch's version. When that reads 2.11.0+cpu") == 2, done
    assert not (done.out / "bug-reports").exists()


def test_a_new_check_is_proven_without_a_search_in_a_command(project, monkeypatch):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    project.matrix(compare=False)
    monkeypatch.setattr(experiments, "_SECONDS_IN_A_RUN", 0)
    project.run("--", "python", "-c", "import torch; torch.check(-1)")
    done = project.pinbump("explain", "out")
    assert [proven(cause) for cause in done.triage["causes"]] == [["check"]], done
    assert "searching" not in done.stderr


def test_a_compilers_error_is_the_headline_though_the_build_only_printed_it(project):
    build = """
def build():
    print("[1/2] c++ -c op.cpp", "/t/op.cpp:2:10: fatal error: Names.h: No such file", sep=chr(10))
    raise RuntimeError("Error building extension 'op'")
"""
    project.serve_releases("def build(): pass", build)
    suite(project, "torch.build()")
    (cause,) = project.run("--fail-fast").triage["causes"]
    assert cause["headline"] == "RuntimeError: op.cpp:2:10: fatal error: Names.h: No such file"


def files_under(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files}


def cell_folders():
    return [each.parent for each in Path(os.environ["PINBUMP_CACHE_DIR"]).glob("envs/*/*/venv")]


def test_trials_change_no_file_and_give_no_secret_away(project, monkeypatch):
    secret = "hf_Zq7xK2mVb9TnR4wLp8Yc3HdJ6sFg1AeU"
    monkeypatch.setenv("HF_TOKEN", secret)
    login = "def login(token):\n    {}\n"
    old, new = login.format("pass"), login.format("return int(token)")
    project.serve_releases(old, new)
    body = "import os; open('data.txt', 'a').write('x'); print(k := os.getenv('HF_TOKEN')); torch.login(k)"
    suite(project, body, suites={"unit": {"pytest": ["test_it.py"], "env": {"HF_TOKEN": "${HF_TOKEN}"}}})
    project.write({"data.txt": "mine"})
    monkeypatch.setattr(experiments, "_SECONDS_IN_A_RUN", 0)
    first = project.run()
    assert "To go on with 1 cause" in first.stderr

    def watched():
        found = files_under(project.root, *cell_folders())
        return {file: text for file, text in found.items() if first.out not in file.parents}

    before = watched()
    assert any(file.parent.name == "torch" for file in before)
    done = project.pinbump("explain", "out")
    assert [proven(cause) for cause in done.triage["causes"]] == [["login"]], done
    assert watched() == before
    assert secret not in done.stdout + done.stderr
    assert not [file for file, text in files_under(done.out).items() if secret.encode() in text]
    assert not done.triage["causes"][0]["script"]


@pytest.mark.parametrize("mishap", [KeyboardInterrupt, ZeroDivisionError])
def test_a_mishap_keeps_the_status_of_a_run_and_what_was_found(project, monkeypatch, mishap):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    suite(project, "torch.check(-1)")

    def stop(_):
        raise mishap

    with monkeypatch.context() as patch:
        patch.setattr(inquiry.Inquiry, "_write_for_upstream", stop)
        assert project.run().status == 1
        if mishap is KeyboardInterrupt:
            assert project.pinbump("explain", "out").status == 130
    done = project.pinbump("explain", "out")
    assert [proven(cause) for cause in done.triage["causes"]] == [["check"]], done
    assert "listing what runs" not in done.stderr


def test_a_run_waits_for_no_other_and_explain_keeps_the_verdict_of_its_day(project, monkeypatch):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    expires = experiments.today() + timedelta(days=2)
    known = [{"test": "*test_1", "reason": "later", "expires": expires}]
    suite(project, "torch.check(-1)", "assert torch.first() == 1", known=known)

    def beside_another_run(*arguments, real=experiments.experiment):
        with lock_of(cell_folders()[0]):
            return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(experiments, "experiment", beside_another_run)
        first = project.run()
    assert "the experiments stopped: another run is using" in first.stderr
    sentence = first.triage["sentence"]
    monkeypatch.setattr(experiments, "today", lambda: expires + timedelta(days=1))
    done = project.pinbump("explain", "out")
    assert any(map(proven, done.triage["causes"])), done
    assert done.triage["sentence"] == sentence


def test_what_forks_cannot_try_is_tried_in_fresh_processes(project):
    # The new method has a closure, which the old code does not fit.
    old = "class Mine(Base):\n    def size(self): return 1\n"
    new = "class Mine(Base):\n    def size(self): return super().size() + 1\n"
    project.serve_releases(SHARED + OLD + old, SHARED + NEW + new)
    leaves_a_folder = "import os; os.mkdir('made'); assert torch.fits(6)"
    suite(project, "assert torch.Mine().size() == 1", leaves_a_folder)
    done = project.run()
    assert sorted(map(proven, done.triage["causes"])) == [["LIMIT"], ["Mine.size"]], done


def test_changes_that_fit_only_together_are_found_and_a_mere_fitting_is_no_suspect(project):
    old = """
class Timer:
    def __init__(self, cuda=False): self.on = True
    def start(self): return self.on
class Store:
    def __init__(self): self.items = [1]
    def get(self): return self.items.pop()
"""
    new = """
class Timer:
    def __init__(self): self.on = self.ready = True
    def start(self): return self.ready
class Store:
    def __init__(self): self.table = {0: 2}
    def __call__(self): return self.table
    def get(self): return self.table[0]
"""
    base = "class Callable:\n    def __call__(self): pass\n"
    project.serve_releases(*(base + each.replace("Store:", "Store(Callable):") for each in (old, new)))
    suite(project, "torch.Timer(cuda=True).start()", "s = torch.Store(); s(); assert s.get() == 1")
    done = project.run()
    assert sorted(map(proven, done.triage["causes"])) == [
        ["Store.__call__", "Store.__init__", "Store.get"],
        ["Timer.__init__"],
    ], done
    assert "So that the old code fits, Timer.start went back too." in done.stdout


def test_a_module_that_cannot_be_imported_is_explained_through_a_test_that_it_hides(project):
    project.serve_releases(SHARED + OLD, SHARED + NEW)
    suite(project)
    project.write({"test_it.py": "from torch import gone\ndef test_it():\n    assert gone() == 5"})
    done = project.run()
    assert [proven(cause) for cause in done.triage["causes"]] == [["gone"]], done

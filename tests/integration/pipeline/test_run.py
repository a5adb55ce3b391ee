"""Whole runs, with real uv and pytest processes on stand-in wheels."""

import pytest

from pinbump.jobs.junit import read_junit
from support.processes import is_gone
from support.project import BASELINE, CANDIDATE, script
from support.wheels import PY, source_tree, torch

NEW = "import torch\nNEW = torch.__version__.startswith('2.12')\n"
UNIT = {"unit": {"pytest": "tests"}}
IN_PROCESS = {"unit": {"pytest": "tests", "workers": 0}}


def test_a_new_failure_stands_apart_from_broken_trunk(project):
    project.serve_releases()
    project.matrix(suites=UNIT)
    tests = """
def test_old(): raise ValueError("broken since long ago")
def test_new():
    if NEW: raise RuntimeError("expected float32 but found int32")
def test_fine(): pass
def test_fixed(): assert NEW
"""
    # The project's own options must not let the old failure hide the new one.
    project.write({"tests/test_a.py": NEW + tests, "pytest.ini": "[pytest]\naddopts = -x --tb=no"})
    done = project.pinbump("run", out="reports/latest")
    assert done.status == 1, done
    assert done.categories == {"test_old": "broken_trunk", "test_new": "new", "test_fixed": "fixed"}
    assert done.stdout.startswith(
        "Regression: 1 new failure from 1 cause, 1 broken on trunk, 1 fixed; covers 2 of 2"
    )
    for report in (done.stdout, done.markdown):
        marks = ["New failures", "found int32", "Broken trunk", "since long ago"]
        assert sorted(marks, key=report.index) == marks
    assert "\x1b" not in done.stdout + done.stderr
    assert f"{CANDIDATE}: unit: 2 failed, 2 passed" in done.stderr
    assert len(read_junit(done.out / "cells" / CANDIDATE / "junit" / "unit.xml")) == 4

    repro = done.triage["causes"][0]["repro"].split()
    again = project.pinbump(*repro[1:])
    assert again.status == 1
    assert "found int32" in again.stdout
    assert "long ago" not in again.stdout
    assert project.pinbump("repro", BASELINE, *repro[3:]).status == 0


def test_a_segfault_and_a_hang_are_charged_to_their_own_tests(project):
    project.serve_releases()
    project.matrix(suites={"unit": {"pytest": "tests", "timeout": 5}}, reruns=0)
    tests = """
import ctypes, os, subprocess, sys
def test_before(): pass
def test_segfault():
    if NEW: ctypes.string_at(0)
def test_hang():
    if NEW:
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        open(os.environ["OUTSIDE"] + "/child.pid", "w").write(str(child.pid))
        child.wait()
def test_after():
    if hasattr(os, "fork"):  # a forked child must not inherit the timer
        import faulthandler
        if not (child := os.fork()): faulthandler.cancel_dump_traceback_later(); os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
    project.write({"tests/test_a.py": NEW + tests})
    done = project.run()
    assert done.categories == {"test_segfault": "new", "test_hang": "new"}, done
    crash, hang = sorted(cause["headline"] for cause in done.triage["causes"])
    assert crash.startswith("crashed with SIGSEGV (segmentation fault)")
    assert hang.startswith("timed out after 5 s")
    assert is_gone(int((project.root.parent / "child.pid").read_text()))


def test_results_from_before_a_crash_of_pytest_itself_are_kept(project):
    project.serve_releases()
    project.matrix(suites=IN_PROCESS, reruns=0)
    tests = "import os\ndef test_a(): pass\ndef test_b():\n    if NEW: os.abort()\ndef test_c(): pass"
    project.write({"tests/test_a.py": NEW + tests})
    done = project.run()
    assert done.status == 1
    assert done.states() == {"unit": "crashed"}
    assert done.categories == {"test_b": "new", "test_c": "lost"}
    assert "SIGABRT" in done.markdown


def test_a_crash_while_importing_a_module_is_charged_to_its_tests(project):
    project.serve_releases()
    project.matrix(suites=UNIT, reruns=0)
    project.write({"tests/test_a.py": NEW + "import ctypes\nif NEW: ctypes.string_at(0)\ndef test_a(): pass"})
    done = project.run()
    assert done.status == 1, done
    assert done.categories == {"test_a": "new"}, done
    assert "SIGSEGV" in done.triage["causes"][0]["headline"]


def test_a_job_that_ends_early_is_never_a_pass(project):
    project.serve_releases()
    names = ("exits", "quits", "slow", "conftest")
    suites = {name: {"pytest": name, "workers": 0} for name in names}
    suites["slow"]["job_timeout"] = 12
    project.matrix(suites=suites, reruns=0)
    after = "\ndef test_a(): pass\ndef test_b(): stop()\ndef test_c(): pass"
    project.write(
        {
            "exits/test_a.py": "import os\ndef stop(): os._exit(0)" + after,
            "quits/test_a.py": "import pytest\ndef stop(): pytest.exit('enough', 0)" + after,
            "slow/test_a.py": NEW + "import time\ndef stop(): time.sleep(600 * NEW)" + after,
            "conftest/conftest.py": NEW + "if NEW: from torch import removed_name",
            "conftest/test_a.py": "def test_a(): pass",
        }
    )
    done = project.run()
    assert done.states() == {
        "exits": "crashed",
        "quits": "crashed",
        "slow": "timed_out",
        "conftest": "setup_failed",
    }
    assert [test["name"] for test in done.result()["jobs"][2]["tests"]] == ["test_a"]
    blamed = [problem for problem in done.triage["problems"] if problem["effect"] == "regression"]
    assert [(p["suites"], "removed_name" in p["headline"]) for p in blamed] == [(["conftest"], True)]


def test_one_cells_failure_costs_no_other_cell_its_results(project, index):
    project.serve_releases()
    index.add("release", torch("2.13.0+cpu", requires=["no-such-package"]))
    project.matrix(candidates=["2.13.0", "2.14.0", "2.12.0"])
    done = project.run()
    assert done.status == 3, done
    assert done.triage["verdict"] == "inconclusive", done
    assert done.states(f"release-2.13.0-cpu-{PY}") == {"smoke": "setup_failed"}
    assert done.states(f"release-2.14.0-cpu-{PY}") == {"smoke": "unavailable"}
    assert done.states() == {"smoke": "completed"}
    assert "no-such-package" in done.markdown
    assert "no torch 2.14.0 wheel" in done.markdown


def test_a_build_that_only_the_candidate_breaks_is_a_regression(project):
    project.serve_releases(old="def gone(): pass")
    project.write(source_tree("mine", "from torch import gone", build_requires=["torch"]))
    project.matrix(install=["."])
    done = project.run()
    assert done.status == 1, done
    assert done.states() == {"smoke": "setup_failed"}, done
    assert "cannot import name 'gone'" in done.triage["problems"][0]["headline"]


def test_a_baseline_that_did_not_run_leaves_a_green_candidate_inconclusive(project, index):
    index.add("release", torch("2.12.0+cpu"))
    project.matrix()
    done = project.run()
    assert done.status == 3
    assert done.states(BASELINE) == {"smoke": "unavailable"}
    assert done.states() == {"smoke": "completed"}


def test_a_command_is_one_test_whose_cause_is_its_status_and_last_error(project):
    project.serve_releases()
    project.matrix(
        reruns=0,
        suites={
            "status": script(NEW + "import sys; print('error: no luck'); sys.exit(3 + NEW)"),
            "error": script(NEW + "raise KeyError('a' if NEW else 'b')"),
            "same": script("from torch import absent"),  # its message holds each cell's own path
            "segfault": script(NEW + "raise SystemExit(139 * NEW)"),
            "hang": script(NEW + "import time; time.sleep(600 * NEW)") | {"timeout": 5},
        },
    )
    done = project.run()
    expected = {
        "status": "changed",
        "error": "changed",
        "same": "broken_trunk",
        "segfault": "new",
        "hang": "new",
    }
    assert done.categories == expected
    assert done.states()["segfault"] == "crashed"
    assert done.states()["hang"] == "timed_out"
    assert "exit status 4: error: no luck" in done.markdown
    assert "SIGSEGV" in done.markdown


def test_a_commands_junit_counts_only_if_it_is_fresh_and_explains_the_exit_status(project):
    project.serve_releases()
    write = "open('{}.xml', 'w').write('<testsuite><testcase name=\"{}\">%s</testcase></testsuite>' % {})"
    suites = {
        "fails": script(NEW + write.format("fails", "a", "('<failure message=\"boom\"/>' * NEW)")),
        "stale": script(NEW + "if not NEW: " + write.format("stale", "b", "''")),
        "exits": script(NEW + write.format("exits", "c", "''") + "\nraise SystemExit(int(NEW))"),
    }
    project.matrix(suites={name: suite | {"junit": f"{name}.xml"} for name, suite in suites.items()})
    done = project.run()
    assert done.categories == {"a": "new", "b": "lost"}
    assert done.states() == {"fails": "completed", "stale": "missing", "exits": "setup_failed"}


def test_cells_that_this_machine_cannot_run_are_counted_out(project):
    project.serve_releases()
    project.matrix(accelerators=["cpu", "cu130"])
    done = project.run()
    assert done.status == 0, done
    assert "covers 2 of 4 cells (2 not run here)" in done.triage["sentence"]
    assert done.states(f"release-2.12.0-cu130-{PY}") == {"smoke": "not_run_here"}
    assert project.run("--require-all").status == 3
    nothing = project.run("--cell", "*cu130*")
    assert nothing.status == 3
    assert "no candidate ran" in nothing.stdout


def test_filters_deselect_jobs_and_make_the_verdict_partial(project):
    project.serve_releases()
    project.matrix(suites=IN_PROCESS | {"other": {"pytest": "other", "workers": 0}, "smoke": script("1 / 0")})
    project.write({"tests/test_a.py": "def test_wanted(): pass", "other/test_b.py": "def test_b(): 1 / 0"})
    done = project.run("-k", "wanted")
    assert done.status == 0
    assert done.states() == {"unit": "completed", "other": "deselected", "smoke": "deselected"}
    assert "partial" in done.triage["sentence"]
    assert project.run("-k", "nothing", "--suite", "smoke").status == 3


@pytest.mark.parametrize("arguments", [["--cell", "nigtly*"], ["--suite", "smok"], ["--profile", "x"]])
def test_a_filter_that_matches_nothing_is_bad_input(project, index, arguments):
    project.matrix()
    done = project.run(*arguments)
    assert done.status == 2
    assert arguments[1] in done.stderr
    assert index.requests == []


def test_an_earlier_pass_in_the_output_folder_does_not_outlive_the_next_run(project, index):
    project.serve_releases()
    project.matrix()
    assert project.run().status == 0
    project.matrix(candidates=["2.13.0"])
    done = project.run()
    assert done.triage["verdict"] == "inconclusive"
    assert not (done.out / "cells" / CANDIDATE).exists()

"""Ways in which a project's own habits could hide a regression, or invent one."""

import pytest
from uv import find_uv_bin

from support.project import BASELINE, script
from support.wheels import source_tree

NEW = "import os, pathlib, torch\nNEW = '2.12' in torch.__version__\n"
CACHED_BUILDS = {
    "model.pt2": "if not file.exists(): file.write_text(torch.__file__)",
    "CMakeCache.txt": "file.write_text(file.read_text() if file.exists() else torch.__file__)",
}


@pytest.mark.parametrize("name", CACHED_BUILDS)
def test_a_suite_that_tests_another_cells_build_is_no_pass(project, name):
    project.serve_releases()
    code = f"{NEW}file = pathlib.Path({name!r})\n{CACHED_BUILDS[name]}\nassert 'baseline' in file.read_text()"
    project.matrix(suites={"cpp": script(code)})
    assert project.run().categories == {"cpp": "new"}


def test_a_suite_that_builds_afresh_may_leave_its_files(project):
    project.serve_releases()
    project.matrix(suites={"cpp": script(NEW + "pathlib.Path('model.pt2').write_text(torch.__version__)")})
    assert project.run().status == 0


def test_a_setup_script_that_wants_torch_is_built_in_a_copy(project):
    project.serve_releases()
    project.write(
        source_tree("mine", "open('built.txt', 'w')") | {"setup.py": "setup(setup_requires=['torch'])"}
    )
    project.matrix(install="-e .")
    assert project.pinbump("cell", BASELINE, "--out", "out").status == 0
    assert not (project.root / "built.txt").exists()


def test_uv_run_in_a_command_stays_in_the_cell(project):
    project.serve_releases()
    project.write({"pyproject.toml": "[project]\nname = 'mine'\nversion = '1'"})
    command = [find_uv_bin(), "run", "--offline", "python", "-c", NEW + "assert not NEW"]
    project.matrix(suites={"make": {"command": command}}, reruns=0)
    assert project.run().categories == {"make": "new"}
    assert not (project.root / ".venv").exists()


def test_a_crash_as_a_worker_exits_is_a_regression(project):
    project.serve_releases(
        old="def run(): pass", new="import atexit, os\ndef run(): atexit.register(os.abort)"
    )
    project.matrix(suites={"unit": {"pytest": "test_a.py"}})
    project.write({"test_a.py": "import torch\ndef test_a(): torch.run()"})
    done = project.run()
    assert done.status == 1, done
    assert "SIGABRT" in done.triage["problems"][0]["headline"], done


def test_habits_of_test_suites(project):
    project.serve_releases()
    tests = """
import time, pytest
def test_crashes_elsewhere():
    if NEW: os.abort()  # in export
    os.abort()
def test_subtests_skip(subtests):
    with subtests.test(i=1):
        if NEW: pytest.skip()
def test_subtest_of_an_object(subtests):
    with subtests.test(model=f"<Net at 0x7f00{os.getpid():08x}>"):
        raise ValueError("old")
def test_odd_property(record_property): record_property("artifact", pathlib.Path("x"))
def test_frozen_clock(monkeypatch, request):
    monkeypatch.setattr(time, "monotonic", lambda: 1e12)
    request.addfinalizer(lambda: time.sleep(0.1))
    raise ValueError("old")
"""
    project.write({"test_a.py": NEW + tests})
    project.matrix(
        suites={"unit": {"pytest": "test_a.py"}}, reruns=0, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    )
    done = project.run()
    assert done.categories == {
        "test_crashes_elsewhere": "changed",
        "test_subtests_skip": "lost",
        "test_subtest_of_an_object": "broken_trunk",
        "test_frozen_clock": "broken_trunk",
    }, done
    assert done.states() == {"unit": "completed"}
    assert "timed out" not in done.markdown


def test_a_failure_to_compile_is_not_cured_by_a_warm_cache(project):
    project.serve_releases()
    cache = "cache = pathlib.Path(os.environ['TORCHINDUCTOR_CACHE_DIR'])\n"
    cold = cache + "if not cache.exists(): cache.mkdir(); assert not NEW"
    project.matrix(suites={"compile": script(NEW + cold)})
    assert project.run().categories == {"compile": "new"}


def test_an_old_failure_does_not_hide_a_commands_own_new_fault(project):
    project.serve_releases()
    cases = "<testcase name='ok'/><testcase name='old'><failure message='boom'/></testcase>"
    xml = f"<testsuite>{cases}</testsuite>"
    code = f"{NEW}open('out.xml', 'w').write({xml!r})\nraise SystemExit(1 + NEW)"
    project.matrix(suites={"make": script(code) | {"junit": "out.xml"}})
    done = project.run()
    assert done.status == 3
    assert "exit status 2, and 1 on the baseline" in done.stdout

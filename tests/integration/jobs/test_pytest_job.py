"""A pytest job gives what plain pytest gives, and goes on where plain pytest would die."""

from dataclasses import replace

import pytest

from pinbump.model.outcomes import FailureKind
from pinbump.model.results import Installed, State
from pinbump.model.specs import Selection
from support.cell import SECRET, outcomes

SUBTESTS = """
import threading, unittest, warnings
class Dtype:
    def __repr__(self): return "torch.float16"
    def __reduce__(self): raise TypeError("cannot be copied")
class TestOdd(unittest.TestCase):
    def test_passes(self):
        for value in (Dtype(), threading.Lock()):
            with self.subTest(Dtype(), dtype=value): pass
    def test_fails(self):
        for lr in (0.0125, 0.0375, 0.0375):
            with self.subTest(lr=lr, device="cuda:0"): assert lr < 0.02
def test_property(record_property): record_property("lock", threading.Lock())
def test_warning():
    class Local(FutureWarning): pass
    warnings.warn(Local("soon"))
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_subtests_with_odd_parameters_pass_and_keep_their_labels(cell, workers):
    cell.write({"test_a.py": SUBTESTS})
    job = cell.run(workers=workers)
    assert job.state is State.COMPLETED, job.fault
    tests = {test.name: test for test in job.tests}
    assert sorted(name for name in tests if tests[name].passed) == [
        "test_passes",
        "test_property",
        "test_warning",
    ]
    assert [each["text"] for each in job.evidence["warnings"]] == ["Local: soon"]
    assert len(tests["test_passes"].subtests) == 2
    assert tests["test_fails"].subtests == {"(lr=0.0125, device='cuda:0')": "passed"}
    label = "(lr=0.0375, device='cuda:0')"
    assert [failure.subtest for failure in tests["test_fails"].failures] == [label, f"{label} #2"]


def test_the_tests_after_a_crash_or_a_hang_run_in_a_new_process_and_only_once(cell):
    tests = """
        import os, time, pytest
        def note(name): open("ran", "a").write(name + " ")
        @pytest.mark.parametrize("thing", [object(), object()], ids=str)
        def test_first(thing): note("first")
        def test_crash(): note("crash"); os.abort()
        def test_hang(): note("hang"); time.sleep(600)
        def test_no_xdist(): note("plain"); assert "PYTEST_XDIST_WORKER" not in os.environ
        def test_last(): note("last"); os._exit(0)
    """
    cell.write({"test_a.py": tests, "test_b.py": "import os; os.abort()", "test_c.py": "import absent"})
    job = cell.run("-o", "faulthandler_timeout=300", timeout=2)
    assert job.state is State.COMPLETED, job.fault
    assert (cell.project / "ran").read_text().split() == ["first", "first", "crash", "hang", "plain", "last"]
    kinds = {test.name: [failure.kind for failure in test.failures] for test in job.tests if test.failures}
    assert kinds == {
        "test_b": [FailureKind.CRASH],
        "test_c": [FailureKind.ERROR],
        "test_crash": [FailureKind.CRASH],
        "test_hang": [FailureKind.TIMEOUT],
        "test_last": [FailureKind.CRASH],
    }
    assert sorted(test.name for test in cell.failed) == sorted(kinds)
    assert "FAILED test_a.py::test_crash: crashed with SIGABRT" in cell.log.path.read_text("utf-8")


def test_workers_survive_crashes_and_ids_that_differ_between_them(cell):
    tests = """
        import os, pytest
        def test_crash(): os.abort()
        @pytest.mark.parametrize("thing", [f"0x7f{os.getpid():08x}"])
        def test_address(thing): pass
    """
    cell.write({"test_a.py": tests, "test_b.py": "import os; os.abort()"})
    job = cell.run(workers=2)
    assert job.state is State.COMPLETED, job.fault
    found = {name.partition("[")[0]: outcome for name, outcome in outcomes(job).items()}
    assert found == {"test_b": "failed", "test_crash": "failed", "test_address": "passed"}


@pytest.mark.parametrize(
    ("addopts", "arguments", "workers"),
    [
        ("-p no:xdist --sw --pdb -W error --strict-config", ["-p", "no:terminal"], 2),
        ("-n auto --dist loadfile -x --lf --lfnf=none --sw-skip --trace -f", [], 1),
        ("-W error --strict-config", ["-p", "no:cacheprovider", "--", "test_a.py"], 1),
    ],
)
def test_the_projects_own_options_hide_no_test(cell, addopts, arguments, workers):
    tests = "def test_a(): 1 / 0\ndef test_b(): 1 / 0\ndef test_c(): pass"
    cell.write({"test_a.py": tests, "pytest.ini": f"[pytest]\naddopts = {addopts}"})
    job = cell.run(*arguments, workers=workers)
    assert job.state is State.COMPLETED, job.fault
    assert outcomes(job) == {"test_a": "failed", "test_b": "failed", "test_c": "passed"}
    assert {test.worker for test in job.tests} == {"main"}


def test_a_pytest_that_is_too_old_is_named(cell):
    cell.environment = replace(
        cell.environment, installed=Installed("2.11", "", packages={"pytest": "6.2.5"})
    )
    job = cell.run()
    assert job.state is State.SETUP_FAILED
    assert "has pytest 6.2.5, and pinbump needs 7.0 or newer" in job.fault.failure.message


def test_a_rerun_has_the_variables_of_the_first_attempt(cell):
    tests = """
        import os
        def test_a(record_property):
            for name in ("OMP_NUM_THREADS", "PYTEST_XDIST_WORKER_COUNT"):
                record_property(f"observe:{name}", os.environ[name])
    """
    cell.write({"test_a.py": tests})
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    (first,) = cell.run(workers=2, env=env).tests
    (again,) = cell.run(workers=2, env=env, selection=Selection(nodeids=(first.nodeid,))).tests
    assert first.passed
    assert again.observations == first.observations


@pytest.mark.parametrize(
    ("test", "env"),
    [
        ("import sys; sys.path.insert(0, 'other'); import torch\ndef test_a(): pass", {}),
        ("def test_a(): pass", {"PYTHONPATH": "other"}),
    ],
)
def test_another_torch_is_named_and_its_passes_do_not_count(cell, test, env):
    cell.write({"test_a.py": test, "other/torch/__init__.py": ""})
    job = cell.run(env=env)
    assert job.state is State.SETUP_FAILED
    assert job.tests == ()
    assert str(cell.project / "other" / "torch") in job.fault.failure.message


def test_mocks_in_a_test_do_not_reach_the_journal(cell):
    tests = """
        import sys, torch
        from unittest import mock
        def test_a(monkeypatch):
            monkeypatch.setitem(sys.modules, "torch", mock.Mock())
            for name in ("json.dumps", "os.write", "os.fstat", "time.monotonic"):
                monkeypatch.setattr(name, mock.Mock())
    """
    cell.write({"test_a.py": tests})
    job = cell.run()
    assert job.state is State.COMPLETED, job.fault
    assert outcomes(job) == {"test_a": "passed"}


def test_a_hang_at_exit_costs_the_tests_nothing(cell, monkeypatch):
    monkeypatch.setattr("pinbump.jobs.pytest_job._EXIT_LIMIT", 0.5)
    cell.write({"test_a.py": "import threading as t\ndef test_a(): t.Thread(target=t.Event().wait).start()"})
    job = cell.run()
    assert job.state is State.COMPLETED
    assert outcomes(job) == {"test_a": "passed", "(exit)": "failed"}


def test_aoti_proves_nothing_until_a_compiled_test_passes(cell, monkeypatch):
    monkeypatch.setattr("pinbump.jobs.invocation.BUILTIN", cell.project)
    monkeypatch.setattr("pinbump.jobs.runners.lacks_compiler", lambda suite, env: False)
    tests = "import os\ndef test_eager_pow(): pass\ndef test_compiled(): os.environ['CUDA_HOME_OF_THE_TEST']"
    cell.write({"aoti/test_a.py": tests})
    assert cell.run(kind="builtin", name="aoti").proves_nothing == "no test that compiles a model passed"
    assert not cell.run(kind="builtin", name="aoti", env={"CUDA_HOME_OF_THE_TEST": "1"}).proves_nothing


def test_tests_that_differ_only_in_a_secret_or_a_folder_stay_two(cell):
    tests = f"""
        import pytest
        @pytest.mark.parametrize("url", ["abfs://models@acct/a.pt", "abfs://data@acct/a.pt", "{SECRET}"])
        def test_load(url): assert "data" in url
    """
    twins = {"test_b.py": "class test_c:\n  __test__ = True\n  def test_d(self): 1 / 0"}
    cell.write({"test_a.py": tests, "test_b/test_c.py": "def test_d(): pass", **twins})
    job = cell.run()
    assert len({test.key for test in job.tests}) == 5
    assert SECRET not in repr(job)
    assert "models@" not in repr(job)
    failed = tuple(test.nodeid for test in job.tests if test.failures)
    again = cell.run(selection=Selection(nodeids=failed))
    assert {test.nodeid for test in again.tests if test.failures} == set(failed)
    assert len(failed) == 3


RETRYING = """
import pytest, _pytest.subtests
from _pytest.runner import runtestprotocol
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    setup, call, _ = runtestprotocol(item, log=False, nextitem=nextitem)
    call.outcome = "rerun"
    for report in (setup, call):
        item.ihook.pytest_runtest_logreport(report=report)
    item.session.testsfailed = 0
    item.config.stash[_pytest.subtests.failed_subtests_key].clear()
    item._initrequest()
    runtestprotocol(item, nextitem=nextitem)
    return True
"""


def test_a_plugin_that_lacks_its_own_module_is_left_out(cell):
    entry = {"METADATA": "Name: broken\nVersion: 1\n", "entry_points.txt": "[pytest11]\nbroken = absent\n"}
    cell.write({f"broken-1.dist-info/{name}": text for name, text in entry.items()})
    cell.write({"test_a.py": "def test_a(): pass"})
    (test,) = cell.run().tests
    assert test.passed


def test_a_subtest_that_passes_on_a_plugins_retry_is_flaky(cell):
    test = """
        tries = []
        def test_a(subtests):
            tries.append(1)
            with subtests.test(i=1): assert tries[1:]
    """
    cell.write({"conftest.py": RETRYING, "test_a.py": test})
    job = cell.run()
    assert (job.state, outcomes(job)) == (State.COMPLETED, {"test_a": "flaky"})
    assert job.tests[0].subtests == {"(i=1)": "passed"}


def test_the_limit_that_pytest_timeout_gives_its_thread_is_a_timeout(cell):
    plugin = """
        import pytest, types
        class Hooks:
            @pytest.hookspec(firstresult=True)
            def pytest_timeout_set_timer(self, item, settings): pass
        def pytest_addhooks(pluginmanager): pluginmanager.add_hookspecs(Hooks())
        def pytest_runtest_setup(item):
            settings = types.SimpleNamespace(method="thread", timeout=0.2)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    """
    cell.write({"conftest.py": plugin, "test_a.py": "import time\ndef test_a(): time.sleep(600)"})
    (failure,) = cell.run().tests[0].failures
    assert failure.kind is FailureKind.TIMEOUT
    assert failure.message.startswith("timed out after 0.2 s")


def test_a_retry_that_a_plugin_does_not_report_is_seen(cell):
    plugin = """
        import pytest
        from _pytest.runner import runtestprotocol
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(item, nextitem):
            runtestprotocol(item, log=False, nextitem=nextitem)
            item._initrequest()
            runtestprotocol(item, nextitem=nextitem)
            return True
    """
    tests = "tries = []\ndef test_a(): tries.append(1); assert tries[1:]\ndef test_b(): pass"
    cell.write({"conftest.py": plugin, "test_a.py": tests})
    assert outcomes(cell.run()) == {"test_a": "flaky", "test_b": "passed"}

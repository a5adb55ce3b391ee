"""What pinbump spares a cell, and that doing so changes no result."""

from support.project import CANDIDATE
from support.wheels import wheel


def test_a_warning_is_reported_without_importing_its_module_twice(project, index):
    project.serve_releases()
    code = "open('../imports', 'a').write('once ')\nclass Gone(FutureWarning): pass"
    index.add("pypi", wheel("lib", "1", code=code))
    project.matrix(install="lib", suites={"unit": {"pytest": "test_a.py"}})
    project.write({"../imports": ""})
    project.write({"test_a.py": "import lib, warnings\ndef test_a(): warnings.warn(lib.Gone('soon'))"})
    done = project.pinbump("cell", CANDIDATE, "--out", "out")
    assert [each["text"] for each in done.result()["jobs"][0]["evidence"]["warnings"]] == ["Gone: soon"]
    assert (project.root.parent / "imports").read_text() == "once "


def test_wheels_that_are_held_install_with_no_network(project, index):
    project.serve_releases()
    project.matrix()
    project.run()
    project.pinbump("clean", "--all")
    index.requests.clear()
    done = project.run("--from", "out", out="again")
    assert done.status == 0, done
    assert done.result()["installed"].get("reused") is None, done
    assert index.requests == [], done


def test_a_projects_own_hooks_and_patches_work_as_under_plain_pytest(project):
    project.serve_releases()
    conftest = """
        import _thread, pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(session):
            if hasattr(session.config, "workerinput"): _thread.start_new_thread = None  # gevent replaces it
        calls = []
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(): calls.append(1)
        @pytest.fixture
        def entries(): return calls
        def pytest_warning_recorded(warning_message):
            open("../heard", "a").write(warning_message.category.__name__ + " ")
    """
    tests = """
        import pytest, warnings
        def test_a(entries):
            warnings.warn(pytest.PytestWarning("mine"))
            assert entries == [1]
    """
    project.write({"conftest.py": conftest, "test_a.py": tests, "../heard": ""})
    project.matrix(suites={"unit": {"pytest": "test_a.py"}})
    assert project.pinbump("cell", CANDIDATE, "--out", "out").status == 0
    assert set((project.root.parent / "heard").read_text().split()) == {"PytestWarning"}

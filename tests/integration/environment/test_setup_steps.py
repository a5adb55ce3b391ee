"""`setup` builds the project in each cell's copy, once, and cannot move torch."""

import re

import pytest

from support.project import BASELINE, CANDIDATE, script
from support.wheels import sdist, source_tree, torch, wheel

BUILD = """
    import os, pathlib, sys, torch
    source, product = pathlib.Path("op.c"), pathlib.Path("op.o")
    if "broken" in source.read_text() and "2.12" in torch.__version__:
        print("op.c:3:1: error: no member named 'type' in 'at::Tensor'")
        sys.exit("RuntimeError: Error compiling objects for extension")
    if not product.exists() or product.stat().st_mtime_ns < source.stat().st_mtime_ns:
        print("compiling", "afresh" if not product.exists() else "again")
        product.write_text(source.read_text() + torch.__version__)
    open(os.environ["PINBUMP_ENV"], "a").write(f"PRODUCT={product.resolve()}\\n")
"""
USES_THE_BUILD = """
    import os, torch
    assert open(os.environ["PRODUCT"]).read() == open("op.c").read() + torch.__version__
    open("op.o", "w").write("spoilt by a test")
"""


def cell(project, cell_id=CANDIDATE):
    return project.pinbump("cell", cell_id, "--out", "out")


def test_a_build_is_reused_until_a_file_or_a_variable_changes(project):
    project.serve_releases()
    project.write({"build.py": BUILD, "op.c": "one", "op.o": "the user's own, for their torch"})
    keys = {"setup": [["python", "build.py"]], "suites": {"smoke": script(USES_THE_BUILD)}, "checks": []}
    project.matrix(**keys)

    def compiled():
        done = cell(project, BASELINE)
        assert done.status == 0, done
        log = done.log(cell=BASELINE)
        return re.findall(r"compiling (\w+)", log) if "$ " in log and "build.py" in log else "not run"

    assert compiled() == ["afresh"]
    assert compiled() == "not run"
    assert "probe, as last time" in (project.root / "out/cells" / BASELINE / "logs/setup.log").read_text(
        "utf-8"
    )
    project.write({"op.c": "two"})
    assert compiled() == ["again"]
    project.matrix(**keys, env={"CFLAGS": "-O0"})
    assert compiled() == ["afresh"]
    assert (project.root / "op.o").read_text() == "the user's own, for their torch"


def test_a_step_that_fails_on_the_candidate_alone_is_a_regression(project):
    project.serve_releases()
    project.write({"build.py": BUILD, "op.c": "broken"})
    project.matrix(setup=["python build.py"], checks=[])
    done = project.run()
    assert done.status == 1, done
    assert "no member named 'type'" in done.triage["problems"][0]["headline"]
    project.write({"build.py": "raise SystemExit('no licence')"})
    done = project.run()
    assert done.status == 3, done
    assert "no licence" in done.stdout


def test_pip_installs_from_the_matrixs_index_and_leaves_torch(project, index):
    project.serve_releases()
    built = sdist("mine", build="import torch; BUILT = torch.__version__", build_requires=["torch"])
    index.add("pypi", torch("2.11.0"), wheel("lib", "1", ["torch==2.11.0"]), wheel("other", "1"), built)
    steps = [
        "pip uninstall -y torch",
        "pip install --no-cache-dir lib torch==2.11.0 mine",
        "python -m pip install --ignore-installed other",
        "pip install ./local",
    ]
    tests = """
        import lib, local_built, mine_built, other, torch
        def test_built_here(): assert mine_built.BUILT == torch.__version__
    """
    project.write({f"local/{name}": text for name, text in source_tree("local").items()})
    project.write({"tests/test_a.py": tests, "local_built.py": "raise ImportError('hides the built one')"})
    project.matrix(setup=steps, suites={"unit": {"pytest": "tests"}}, checks=[])
    done = cell(project)
    assert done.status == 0, done.log()
    assert done.packages()["torch"] == "2.12.0+cpu"
    assert "lib 1 requires torch==2.11.0" in str(done.result())


SWAP = "import torch, shutil, glob; shutil.rmtree(glob.glob(torch.__path__[0] + '-*')[0])"


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (
            {"command": ["python", "-c", "import time; time.sleep(60)"], "timeout": 0.3},
            "timed out after 0.3 s",
        ),
        (["python", "-c", SWAP], "reinstalled or removed torch"),
        (["python", "-c", "import os; open(os.environ['PINBUMP_ENV'], 'a').write('oops')"], "not NAME=value"),
    ],
    ids=["too slow", "removes torch", "bad export"],
)
def test_what_is_no_fault_of_the_new_torch_is_not_blamed_on_it(project, step, said):
    project.serve_releases()
    project.matrix(setup=[step], checks=[])
    fault = cell(project).result()["jobs"][0]["fault"]
    assert said in fault["failure"]["message"]
    assert not fault.get("in_project")


def test_a_new_variable_does_not_reinstall_wheels(project):
    project.serve_releases()
    project.matrix(checks=[])
    cell(project, BASELINE)
    project.matrix(env={"A": "1"}, suites={"smoke": script("import os; os.environ['A']")}, checks=[])
    done = cell(project, BASELINE)
    assert done.status == 0, done
    assert done.result(BASELINE)["installed"]["reused"] is True

"""Only torch moves, nothing replaces it, and what was installed is on record. Real uv throughout."""

import hashlib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tomli
from packaging.pylock import Pylock

from pinbump.environment.places import cell_folder
from pinbump.matrix.load import load_matrix
from pinbump.model.specs import Request
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import load_scope
from support.index import Index, cut, stall, status
from support.project import BASELINE, CANDIDATE, script
from support.wheels import PY, sdist, source_tree, torch, wheel

NIGHT = "2.13.0.dev20260801"
NIGHTLY = f"nightly-{NIGHT}-cpu-{PY}"
BUILT_WITH = "import torch; BUILT = torch.__version__"
BUILT_HERE = script(
    "import torch, mine_built; assert mine_built.BUILT == torch.__version__, mine_built.BUILT"
)


def cell(project, cell_id=CANDIDATE, *arguments):
    return project.pinbump("cell", cell_id, "--out", "out", *arguments)


def lock_of(done, cell_id=CANDIDATE):
    return tomli.loads((done.out / "cells" / cell_id / "pylock.toml").read_text("utf-8"))


def test_torch_comes_from_its_own_index_whatever_pypi_or_a_package_wants(project, index):
    project.serve_releases()
    index.add(
        "nightly", torch(f"{NIGHT}+cpu", ["triton==3.7.0+gitabc", "sympy"]), wheel("triton", "3.7.0+gitabc")
    )
    index.add("pypi", torch("2.11.0"), torch("2.14.0"), wheel("triton", "9.0"))
    index.add("pypi", wheel("sympy", "1.0"), wheel("sympy", "2.0rc1"), wheel("lower", "1.0", ["torch>=2.13"]))
    index.add("pypi", wheel("executorch", "1.5"), wheel("executorch", "1.6", ["torch==2.11.0"]))
    project.matrix(candidates=NIGHT, install=["executorch", "lower torch==2.14.0"])
    done = project.run()
    assert done.status == 0, done
    wanted = {"torch": f"{NIGHT}+cpu", "triton": "3.7.0+gitabc", "sympy": "1.0", "executorch": "1.6"}
    assert wanted.items() <= done.packages(NIGHTLY).items()
    assert not index.asked("/(simple|packages)/(torch|triton)")
    log = done.log(cell=NIGHTLY)
    assert f"--index-url {index.url}/whl/nightly/cpu --require-hashes" in log
    assert "extra-index-url" not in log
    for asker in (
        "executorch 1.6 requires torch==2.11.0",
        "lower 1.0 requires torch>=2.13",
        "requires torch==2.14.0",
    ):
        assert f"{asker}; {NIGHT}+cpu is installed" in done.markdown

    lock = Pylock.from_dict(lock_of(done, NIGHTLY))
    hashes = {package.name: package.wheels[0].hashes["sha256"] for package in lock.packages}
    assert hashes.keys() == done.packages(NIGHTLY).keys()
    served = index.files[f"/whl/nightly/cpu/torch-{NIGHT}+cpu-py3-none-any.whl"]
    assert hashes["torch"] == hashlib.sha256(served).hexdigest()


def test_a_candidate_keeps_every_version_that_its_torch_does_not_force(project, index):
    index.add(
        "release",
        torch("2.11.0+cpu", ["kept<2", "forced<2"]),
        torch("2.12.0+cpu", ["kept", "forced>=2", "more"]),
    )
    index.add(
        "pypi", *(wheel(name, version) for name in ("kept", "forced", "more") for version in ("1", "2"))
    )
    project.matrix()
    done = project.run()
    differences = {"forced": ["1", "2"], "more": ["", "2"], "torch": ["2.11.0+cpu", "2.12.0+cpu"]}
    assert done.triage["grid"][1]["differences"] == differences
    assert "forced 1 → 2" in done.markdown
    whole = [
        path
        for path, headers in index.requests
        if path.endswith("kept-1-py3-none-any.whl") and "Range" not in headers
    ]
    assert len(whole) == 1, "a wheel that both cells use is downloaded once"
    alone = project.pinbump("cell", CANDIDATE, "--out", "alone", out="alone")
    assert alone.packages() == done.packages()


def test_no_setting_chooses_torch_or_where_a_cell_is_installed(project, index, monkeypatch, tmp_path):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1.0", ["torch"]))
    project.matrix(install="lib")
    with Index() as decoy:
        decoys = [torch("2.12.0+cpu", code="raise SystemExit('decoy')"), torch("9.0")]
        decoy.add("pypi", *decoys)
        for file in decoys:
            (tmp_path / file.filename).write_bytes(file.data)
        (pins := tmp_path / "pins.txt").write_text("torch==9.0\nlib==9.0")
        url = f"{decoy.url}/simple"
        values = {
            url: "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_EXTRA_INDEX_URL UV_DEFAULT_INDEX "
            "UV_INDEX_URL",
            str(tmp_path): "PIP_FIND_LINKS UV_FIND_LINKS",
            str(pins): "PIP_CONSTRAINT UV_CONSTRAINT UV_OVERRIDE UV_BUILD_CONSTRAINT UV_EXCLUDE",
            "no-such-backend": "UV_TORCH_BACKEND",
        }
        for value, names in values.items():
            for name in names.split():
                monkeypatch.setenv(name, value)
        settings = f"""
            required-version = "<0.1"
            extra-index-url = ["{url}"]
            override-dependencies = ["torch==9.0"]
            pip = {{target = "elsewhere", python-version = "3.7", no-deps = true}}
        """
        project.write({"pyproject.toml": f"[tool.uv]\n{settings}", "../config/uv/uv.toml": settings})
        project.write({"../config/pip/pip.conf": f"[global]\nindex-url = {url}"})
        done = cell(project)
    assert done.status == 0, done
    assert {"lib": "1.0", "torch": "2.12.0+cpu"}.items() <= done.packages().items(), done
    assert not decoy.asked("torch"), done


def test_a_users_mirror_proxy_and_credentials_work_and_are_never_written(project, index, monkeypatch):
    project.serve_releases()
    index.login = "me:hunter2-secret"
    # The index is its own proxy, for a port where nothing listens.
    address = "http://me:hunter2-secret@127.0.0.1:9"
    project.write({"../config/pip/pip.conf": f"[global]\nindex-url = {address}/simple\nproxy = {index.url}"})
    monkeypatch.setenv("TORCH_INDEX", f"{address}/whl")
    leak = script("import os; raise SystemExit(os.environ['TORCH_INDEX'] + ' is hunter2-secret')")
    project.matrix(
        indexes={"pytorch": "${TORCH_INDEX}"}, suites={"smoke": script("import torch"), "leak": leak}
    )
    done = project.run()
    assert done.categories == {"leak": "broken_trunk"}, done
    written = [path.read_text("utf-8") for path in done.out.rglob("*") if path.is_file()]
    assert not any("hunter2" in text for text in (*written, done.stdout, done.stderr))
    assert project.run("--from", "out", "--suite", "smoke", out="out2").status == 0


def test_an_environment_is_reused_only_while_it_is_whole_and_unchanged(project, index):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1.0"))
    project.matrix()
    folder = cell_folder(project.root, load_matrix(project.root / "matrix.yaml").cell(BASELINE))

    def outcome():
        done = cell(project, BASELINE)
        assert done.status == 0, done
        return re.search(r"# (reusing|building) the environment: (.*)", done.log(cell=BASELINE)).groups()

    assert outcome() == ("building", "no finished environment yet")
    index.requests.clear()
    assert outcome()[0] == "reusing"
    assert index.asked(r"\.whl$") == []
    (folder / "ready.json").unlink()  # as a kill during the build leaves it
    (folder / "venv" / "leftover").touch()
    assert outcome()[0] == "building"
    assert not (folder / "venv" / "leftover").exists()
    next(folder.rglob("pluggy-*/RECORD")).unlink()
    assert outcome() == ("building", "something in it was installed, removed or edited")
    project.matrix(install="lib")
    assert outcome() == ("building", "lib changed")


@pytest.mark.parametrize(("channel", "version"), [("test", "2.12.0"), ("nightly", NIGHT)])
def test_a_wheel_uploaded_again_under_its_name_is_tested_again(project, index, channel, version):
    project.write(source_tree("mine", "import torch; BUILT = torch.GOOD", build_requires=["torch"]))
    smoke = script(
        "import torch, mine_built; assert torch.GOOD == mine_built.BUILT; raise SystemExit(torch.GOOD)"
    )
    project.matrix(baseline={"channel": channel, "torch": version}, install=".", suites={"smoke": smoke})
    baseline = f"baseline-{channel}-{version}-cpu-{PY}"
    index.add(channel, torch(f"{version}+cpu", code="GOOD = 0"))
    assert cell(project, baseline).status == 0
    index.add(channel, torch(f"{version}+cpu", code="GOOD = 7"))
    done = cell(project, baseline)
    assert "exit status 7" in str(done.result(baseline)), done
    assert "the torch wheel has changed" in done.log(cell=baseline)


def test_from_rebuilds_exactly_the_earlier_environments(project, index, monkeypatch, tmp_path):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1.0"))
    project.write(source_tree("mine", requires=["lib; extra == 'test'"]))
    project.matrix(candidates="latest", install="-e .[test]")
    latest = f"release-latest-cpu-{PY}"
    first = project.run()
    index.add("pypi", wheel("lib", "2.0"))
    index.add("release", torch("2.13.0+cpu"))
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "another machine"))
    again = project.run("--from", "out", out="again")
    assert again.status == 0, again
    assert again.packages(latest) == first.packages(latest)
    assert {"torch": "2.12.0+cpu", "lib": "1.0", "mine": "1.0"}.items() <= again.packages(latest).items()
    assert lock_of(again, latest) == lock_of(first, latest)


@pytest.mark.parametrize(
    ("path", "fault", "cause"),
    [
        (
            r"2\.12.*whl$",
            lambda handler: handler.reply(200, torch("2.12.0+cpu", code="# other").data),
            "Hash mismatch",
        ),
        (r"2\.12.*whl$", status(500), "500"),
        (r"2\.12.*whl$", status(403), "403"),
        (r"2\.12.*whl$", cut, "Failed"),
        (r"2\.12.*whl$", stall, "timed out"),
    ],
    ids=["wrong bytes", "500", "403", "cut", "stall"],
)
def test_a_wheel_that_does_not_arrive_whole_is_inconclusive(project, index, path, fault, cause):
    project.serve_releases()
    index.add("pypi", torch("2.12.0"))
    index.faults[path] = fault
    timeout = 5 if fault is stall else 60
    project.matrix(indexes={"pytorch": f"{index.url}/whl", "pypi": f"{index.url}/simple", "timeout": timeout})
    done = project.run()
    (problem,) = done.triage["problems"]
    assert done.status == 3
    assert problem["cells"] == [CANDIDATE]
    assert problem["state"] == "setup_failed"
    assert f"{index.url}/whl/cpu/torch-2.12.0%2Bcpu" in problem["headline"]
    assert cause in problem["headline"]


def test_a_pypi_outage_on_the_candidate_alone_is_not_blamed_on_the_project(project, index):
    index.add("release", torch("2.11.0+cpu"), torch("2.12.0+cpu", ["lib"]))
    index.faults["/simple/lib/"] = status(500)
    project.matrix()
    done = project.run()
    assert done.status == 3
    assert "/simple/lib/" in done.triage["problems"][0]["headline"]


def test_a_conflict_between_the_project_and_the_new_torch_is_a_regression(project, index):
    index.add("release", torch("2.11.0+cpu", ["lib"]), torch("2.12.0+cpu", ["lib>=2"]))
    index.add("pypi", wheel("lib", "1"), wheel("lib", "2"))
    project.matrix(install="lib<2")
    done = project.run()
    assert done.status == 1, done
    assert "lib>=2" in done.triage["problems"][0]["headline"], done


def test_the_installer_is_given_time_after_a_429(project, index):
    project.serve_releases()
    index.faults["/simple/pluggy/"] = status(429, times=2, Retry_After=0)
    project.matrix()
    assert cell(project, BASELINE).status == 0


@pytest.mark.parametrize(
    ("accelerator", "served", "env", "cause"),
    [
        (
            "cpu",
            torch("2.11.0+cpu", code="__version__ = '2.10.0+cpu'"),
            {},
            "torch.__version__ is 2.10.0+cpu",
        ),
        ("cpu", torch("2.11.0+cpu", cuda="13.0"), {}, "torch.version says cu130"),
        ("cpu", torch("2.11.0+cpu"), {"PYTHONPATH": "vendored"}, "not the cell's wheel"),
        ("cpu", torch("2.11.0+cpu", code="import libcudnn"), {}, "does not import"),
        ("cu130", torch("2.11.0+cu130", cuda="12.6"), {}, "torch.version says cu126"),
        ("cu130", torch("2.11.0+cu130"), {"NO_GPU": "1"}, "finds no cu130 device"),
    ],
    ids=["version", "build", "shadowed", "import", "cuda version", "device"],
)
def test_the_probe_refuses_another_torch(project, index, monkeypatch, accelerator, served, env, cause):
    monkeypatch.setenv("PINBUMP_DEVICES", "cuda")
    index.add("release", served, accelerator=accelerator)
    project.write({"vendored/torch.py": "__version__ = '2.11.0+cpu'"})
    project.matrix(accelerators=accelerator, env=env)
    done = cell(project, baseline := f"baseline-release-2.11.0-{accelerator}-{PY}")
    assert done.status == 3, done
    assert done.states(baseline) == {"smoke": "setup_failed"}, done
    assert cause in done.stderr, done


def test_a_suite_that_reinstalls_torch_is_not_trusted(project):
    project.serve_releases()
    swap = "import torch, pathlib; old, = pathlib.Path(torch.__file__).parents[1].glob('torch-*'); "
    project.matrix(suites={"swap": script(swap + "old.rename(old.with_name('torch-9.dist-info'))")})
    assert cell(project, BASELINE).states(BASELINE) == {"swap": "setup_failed"}


@pytest.mark.parametrize(
    ("step", "build_requires"),
    [("-e .", ["torch==2.11.0"]), (".", ["torch>=2"]), ("--no-build-isolation -e .[test]", [])],
)
def test_a_project_is_built_against_each_cells_torch_in_its_own_folder(project, index, step, build_requires):
    project.serve_releases()
    index.add("pypi", torch("2.11.0"), torch("2.14.0"))
    # Like a compiler, the build trusts what it left behind.
    build = """
import os, torch
if not os.path.exists("object.o"): open("object.o", "w").write(torch.__version__)
BUILT = open("object.o").read()
"""
    project.write(source_tree("mine", build, build_requires, requires=["torch==2.11.0"]))
    project.commit()
    project.matrix(install=step, suites={"smoke": BUILT_HERE})
    done = project.run()
    assert done.status == 0, done
    assert not (project.root / "object.o").exists()
    assert not index.asked("/packages/torch")
    assert "mine 1.0 requires torch==2.11.0; 2.12.0+cpu is installed" in done.markdown


def test_a_source_package_of_pypi_is_built_for_each_cell(project, index):
    project.serve_releases()
    index.add("pypi", sdist("mine", build=BUILT_WITH, build_requires=["torch"]), torch("2.14.0"))
    project.matrix(install="mine", suites={"smoke": BUILT_HERE})
    done = project.run()
    assert done.status == 0, done


@pytest.mark.parametrize("build_requires", [[], ["torch"]])
def test_a_reused_environment_gets_the_projects_edits(project, index, build_requires):
    project.serve_releases()
    index.add("pypi", wheel("lib", "1.0"))
    project.write(source_tree("mine", "BUILT = 0", build_requires))
    project.matrix(
        install=".", suites={"smoke": script("import mine_built; raise SystemExit(mine_built.BUILT)")}
    )
    assert cell(project, BASELINE).status == 0
    project.write({"build.py": source_tree("mine", "BUILT = 1")["build.py"]})
    done = cell(project, BASELINE)
    assert done.status == 1
    assert done.result(BASELINE)["installed"]["reused"] is True
    project.write({"build.py": source_tree("mine", "BUILT = 0", requires=["lib"])["build.py"]})
    assert cell(project, BASELINE).packages(BASELINE)["lib"] == "1.0"


def test_install_steps_apply_in_order_with_their_options(project, index):
    project.serve_releases()
    index.add(
        "pypi", wheel("lib", "1"), wheel("lib", "2"), wheel("bare", "1", ["absent"]), wheel("listed", "1")
    )
    (project.root / (local := wheel("local", "3")).filename).write_bytes(local.data)
    project.write(source_tree("mine", "import lib; BUILT = lib.__version__, SETTINGS"))
    project.write({"my reqs.txt": "listed  # why\nlib>=1\ntorch==2.9.0\n"})
    steps = [
        "lib==2",
        "lib==1",
        "--no-deps bare",
        "-r 'my reqs.txt'",
        local.filename,
        "--no-build-isolation . -C a=b",
    ]
    smoke = script("import mine_built; assert mine_built.BUILT == ('1', {'a': 'b'}), mine_built.BUILT")
    project.matrix(install=steps, suites={"smoke": smoke})
    done = cell(project, BASELINE)
    assert done.status == 0, done
    assert {"bare": "1", "listed": "1", "local": "3", "torch": "2.11.0+cpu"}.items() <= done.packages(
        BASELINE
    ).items()


def test_a_companion_that_will_not_import_is_a_finding(project, index):
    project.serve_releases(old="def old_symbol(): pass")
    index.add("release", wheel("torchao", "0.17.0+cpu", code="from torch import old_symbol"))
    project.matrix(
        companions="torchao", candidates=["2.12.0", {"torch": "2.12.0", "name": "bare", "companions": []}]
    )
    done = project.run()
    assert done.status == 1
    assert done.categories == {"torchao": "new"}
    assert "cannot import name 'old_symbol'" in done.triage["causes"][0]["headline"]
    assert project.run("--quick").categories == {"torchao": "new"}


def test_a_quick_baseline_does_not_import_the_companions_that_the_candidate_could(project, index):
    project.serve_releases()
    index.add("release", wheel("torchao", "0.17.0+cpu"))
    project.matrix(companions="torchao")
    done = project.run("--quick")
    assert done.status == 0
    on_baseline, on_candidate = (row["squares"][0] for row in done.triage["grid"])
    assert (on_baseline["passed"], on_baseline["not_needed"]) == (0, 2)
    assert on_candidate["passed"] == 2


def test_a_torchvision_that_another_package_needs_is_matched_to_torch(project, index):
    project.serve_releases()
    for vision, pin in (("0.26.0", "torch==2.11.0"), ("0.27.0", "torch==2.12.0")):
        index.add("release", wheel("torchvision", f"{vision}+cpu", [pin]))
        index.add("pypi", wheel("torchvision", vision, [pin]))
    index.add("pypi", wheel("timm", "1", ["torchvision"]))
    project.matrix(install="timm")
    done = project.run()
    assert [done.packages(each)["torchvision"] for each in (BASELINE, CANDIDATE)] == [
        "0.26.0+cpu",
        "0.27.0+cpu",
    ]


def test_pypi_a_local_wheel_and_per_cell_variables(project, index):
    index.add("pypi", torch("2.11.0", code="__version__ += '+cu130'", cuda="13.0"))
    (project.root / (built := torch("2.13.0a0+gitabc")).filename).write_bytes(built.data)
    project.matrix(
        baseline={"channel": "pypi", "torch": "2.11.0"},
        candidates={"wheel": built.filename, "name": "source", "env": {"WHO": "source"}},
        env={"WHO": "everyone"},
        suites={"smoke": script("import os, torch; print(os.environ['WHO'], 'has', torch.__version__)")},
    )
    done = project.run()
    assert done.status == 0, done
    assert "everyone has 2.11.0+cu130" in done.log("smoke", f"baseline-pypi-2.11.0-cpu-{PY}")
    assert "source has 2.13.0a0+gitabc" in done.log("smoke", f"source-cpu-{PY}")


def test_a_requirements_file_keeps_its_private_index_but_not_torchs(project, index):
    project.serve_releases()
    with Index() as private:
        private.login = "me:hunter2-secret"
        private.add("pypi", wheel("inhouse", "1"))
        address = private.url.replace("://", f"://{private.login}@")
        lines = [
            f"--extra-index-url {index.url}/whl/cu130",
            f"--extra-index-url={address}/simple",
            "-c pins.txt",
        ]
        project.write({"deps/all.txt": "-r more.txt", "deps/more.txt": "\n".join([*lines, "inhouse"])})
        project.write({"deps/pins.txt": "inhouse==1\ntorch==2.9.0"})
        project.matrix(install="-r deps/all.txt")
        done = cell(project, BASELINE)
    assert done.status == 0, done
    assert done.packages(BASELINE)["inhouse"] == "1", done
    assert index.asked("cu130") == [], done
    assert not any("hunter2" in path.read_text("utf-8") for path in done.out.rglob("*") if path.is_file())


def test_a_missing_compiler_or_interpreter_is_named_before_any_wheel_is_fetched(project, index):
    project.serve_releases()
    project.matrix(suites="aoti", env={"CXX": "no-such-compiler"}, python="3.99")
    done = project.run()
    assert done.status == 3
    assert index.asked(r"\.whl$") == []
    assert "needs a C++ compiler" in done.stderr
    assert "Python 3.99 is not installed" in done.stdout


def test_the_projects_name_brings_no_space_into_an_environments_path(project):
    project.matrix(suites="aoti")
    cell = load_matrix(project.root / "matrix.yaml").cells[0]
    assert cell_folder(project.root, cell).parent.name.startswith("m_n_projet-")


def test_a_python_other_than_the_running_one_is_found_on_the_path(project, monkeypatch):
    monkeypatch.setattr("pinbump.locks.uv.running_python", lambda: "3.0")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).resolve().parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYENV_ROOT", str(project.root))
    project.serve_releases()
    project.matrix()
    done = project.run()
    assert done.status == 0, done
    assert str(Path(sys.executable).resolve().parent) in done.log(), done


def test_a_job_can_have_other_packages_than_its_cell(project):
    project.serve_releases()
    project.index.add("pypi", *(wheel("lib", version, code=f"V = {version}") for version in ("1", "2")))
    project.matrix(install=["lib"], suites={"smoke": script("import lib; assert lib.V == 2")})
    lab = Lab.open(load_scope(Request()), project.root / "out")
    cell = lab.scope.cells[0]
    lab.ledger.plan(cell, ["smoke"])
    lab.lock(cell, lab.resolve([cell]), None)
    job = lab.job(cell, "smoke")
    with lab.machine.claim([job.cell]):
        attempts = [lab.run(replace(job, packages=packages)) for packages in (("lib==1",), ())]
    assert [attempt.tests[0].passed for attempt in attempts] == [False, True]

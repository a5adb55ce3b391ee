"""What a bump writes can be installed."""

import re

import pytest

from support.index import status
from support.project import script
from support.wheels import source_tree, torch, wheel

INDEX = "https://download.pytorch.org/whl"
PINS = "torch==2.11.0\nfastattn==0.5\n"


@pytest.fixture(autouse=True)
def packages(project):
    project.serve_releases()
    needs = {"0.5": "==2.11.0", "0.5.1": "<2.12", "0.6": "==2.12.0", "0.7": ">=2.12"}
    for version, wanted in needs.items():
        project.index.add("pypi", wheel("fastattn", version, [f"torch{wanted}"]))
    project.index.add(
        "pypi", wheel("trainer", "1.0", ["fastattn==0.5"]), wheel("trainer", "2.0", ["fastattn"])
    )
    project.matrix()


def bump(project, *arguments):
    return project.pinbump("bump", "2.12.0", "--write", "--out", "out", *arguments)


def refused(project, *arguments):
    project.commit()
    done = bump(project, *arguments)
    assert done.status == 3, done
    assert project.git("status", "--porcelain") == ""
    return done.stderr


def test_each_package_that_holds_torch_back_is_named_with_its_first_release_that_fits(project):
    project.write({"requirements.txt": f"--index-url {INDEX}/cpu\n{PINS}trainer==1.0\nprivate-package==1\n"})
    said = refused(project)
    assert "requirements.txt: fastattn==0.5 cannot be installed with torch 2.12.0" in said
    assert "--with fastattn==0.6." in said
    assert "--with trainer==2.0." in said
    assert "private-package" not in said


def test_a_range_that_excludes_the_new_torch_and_a_package_with_no_fit_stop_it(project):
    project.index.add("pypi", wheel("abandoned", "1.0", ["torch<2.12"]))
    project.write({"requirements.txt": "-e .\ntorch==2.11.0\nabandoned\n"})
    project.write({"pyproject.toml": '[project]\nname = "p"\ndependencies = ["torch>=2.6,!=2.12.0"]\n'})
    said = refused(project)
    assert "torch>=2.6,!=2.12.0 excludes 2.12.0" in said
    assert "No later release of abandoned fits. The newest torch that abandoned allows is 2.11.0." in said


def test_an_outage_is_not_taken_for_a_package_that_never_resolved(project):
    project.write({"requirements.txt": PINS})
    project.index.faults["fastattn"] = status(500)
    assert "cannot be resolved now" in refused(project)


@pytest.mark.parametrize("by_candidate", [False, True])
def test_another_package_moves_in_the_same_bump(project, by_candidate):
    candidate = {"torch": "2.12.0", "install": ["fastattn==0.6"]} if by_candidate else "latest"
    project.write({"requirements.txt": PINS, "dev.txt": "-r requirements.txt\nprivate-package==1\n"})
    project.matrix(install=["-r requirements.txt"], candidates=[candidate])
    done = bump(project) if by_candidate else bump(project, "--with", "fastattn==0.6")
    assert done.status == 0, done
    assert (project.root / "requirements.txt").read_text() == "torch==2.12.0\nfastattn==0.6\n"
    assert [row["installed"]["packages"]["fastattn"] for row in done.triage["grid"]] == ["0.5", "0.6"]
    assert "- dev.txt: private-package==1 does not resolve" in done.stdout


def test_a_move_to_a_release_that_does_not_exist_stops_it(project):
    project.write({"requirements.txt": PINS})
    assert "fastattn==9 does not resolve" in refused(project, "--with", "fastattn==9")


def test_a_build_that_the_files_name_must_exist_though_the_matrix_does_not_test_it(project):
    project.index.add("release", torch("2.11.0+cu128"), accelerator="cu128")
    project.index.add("release", torch("2.12.0+cu130"), accelerator="cu130")
    project.write({"requirements.txt": "torch==2.11.0+cu128\nfastattn==0.5\n"})
    said = refused(project)
    assert "requirements.txt:1: torch 2.12.0 has no cu128 build on release" in said
    assert "Builds that exist: cpu, cu130." in said

    done = bump(project, "--no-validate")
    assert done.status == 0, done
    unchecked = done.stdout.partition("Left unchecked")[2]
    assert "whether the cu128 build exists (requirements.txt:1)" in unchecked
    assert "whether the edited requirements resolve" in unchecked


def test_a_range_is_a_pin_and_a_group_of_lower_bounds_is_not(project):
    groups = '[dependency-groups]\nlower_bounds = ["torch==2.11.0", "fastattn==0.5"]\n'
    pyproject = '[project]\nname = "p"\ndependencies = ["torch~=2.11.0"]\n' + groups
    project.write({"pyproject.toml": pyproject})
    project.matrix(baseline={"channel": "release", "torch": "repo"})
    done = bump(project)
    assert done.status == 0, done
    assert (project.root / "pyproject.toml").read_text() == pyproject.replace("~=2.11.0", "~=2.12.0")
    assert [row["installed"]["torch"] for row in done.triage["grid"]] == ["2.11.0+cpu", "2.12.0+cpu"]


def advice(said):
    return [word for pin in re.findall(r"--with (\S+==[\d.]*\d)", said) for word in ("--with", pin)]


@pytest.mark.parametrize("held", ["fastattn==0.5\ntrainer==1.0", "fastattn>=0.5,<0.6", "fastattn~=0.5.0"])
def test_the_advice_to_move_another_package_works(project, held):
    project.write({"requirements.txt": f"torch==2.11.0\n{held}\n"})
    project.matrix(install=["-r requirements.txt"])
    done = bump(project, *advice(refused(project)))
    assert (done.status, done.packages()["fastattn"]) == (0, "0.6"), done


@pytest.mark.parametrize("held", [">=0.26,<0.27", "<0.27"])
def test_a_companions_range_moves(project, held):
    for minor in (11, 12):
        project.index.add("release", wheel("torchvision", f"0.{minor + 15}.0+cpu", [f"torch==2.{minor}.0"]))
    project.write({"requirements.txt": f"torch==2.11.0\ntorchvision{held}\n"})
    project.matrix(install=["-r requirements.txt"])
    done = bump(project)
    assert (done.status, done.packages()["torchvision"]) == (0, "0.27.0+cpu"), done
    assert (project.root / "requirements.txt").read_text().endswith("<0.28\n")


@pytest.mark.parametrize("wanted", ["server", "frontend"])
def test_a_package_that_would_fall_back_stops_it_and_both_ways_out_work(project, wanted):
    project.index.add("release", torch("2.11.1+cpu"))
    project.index.add("pypi", wheel("server", "0.1", ["torch>=2"]), wheel("server", "0.9", ["torch<2.12"]))
    project.index.add("pypi", wheel("frontend", "1.0", ["server"]))
    project.write({"requirements.txt": f"torch==2.11.0\n{wanted}\n"})
    said = refused(project)
    assert "server would fall back from 0.9 to 0.1" in said
    assert "The newest torch that server allows is 2.11.1: `pinbump bump 2.11.1`" in said
    assert project.pinbump("bump", "2.11.1").status == 0
    project.write({"requirements.txt": f"torch==2.11.0\n{wanted}\n{re.findall('require (.*).', said)[0]}\n"})
    assert bump(project).status == 0


def test_each_side_runs_what_its_files_install_and_a_plain_run_of_something_else_is_no_evidence(project):
    needs = {"1.0": "==2.11.0", "1.5": "==2.12.0", "2.0": ">=2.13"}
    project.index.add(
        "pypi", *(wheel("helper", version, [f"torch{each}"]) for version, each in needs.items())
    )
    project.write({"requirements.txt": "torch==2.11.0\nhelper\n"})
    project.matrix(install=["helper"])
    project.commit()
    assert project.run(out="out-run").packages()["helper"] == "2.0"
    done = bump(project, "--report", "out-run")
    assert done.status == 3, done
    assert "tested with helper 2.0, but the written files install 1.5" in done.stdout
    done = bump(project)
    assert done.status == 0, done
    assert [row["installed"]["packages"]["helper"] for row in done.triage["grid"]] == ["1.0", "1.5"]


def test_a_range_is_tested_on_the_release_that_it_will_install(project):
    project.index.add("release", torch("2.12.1+cpu"))
    project.write({"requirements.txt": "torch>=2.11,<2.12\n"})
    done = bump(project)
    assert [row["installed"]["torch"] for row in done.triage["grid"]] == ["2.11.0+cpu", "2.12.1+cpu"], done
    assert (project.root / "requirements.txt").read_text() == "torch>=2.12,<2.13\n"


def test_requirements_that_a_build_reads_from_an_edited_file_are_read_again(project):
    project.write(
        source_tree("app", build="METADATA.append('Requires-Dist: ' + open('requirements.txt').read())")
    )
    project.write({"requirements.txt": "torch==2.11.0"})
    project.matrix(install=["-e ."], suites={"smoke": script("import torch")})
    done = bump(project)
    assert done.status == 0, done
    assert (project.root / "requirements.txt").read_text() == "torch==2.12.0"

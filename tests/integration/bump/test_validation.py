"""A bump is written only on evidence: its own run, or a report of the same wheels and code."""

import re
import shutil

import pytest

from support.project import CANDIDATE, script
from support.wheels import PY, torch, wheel

PINS = "torch==2.11.0\ntorchvision==0.26.0\n"
BUMPED = "torch==2.12.0\ntorchvision==0.27.0\n"
BREAKS = {"smoke": script("import torch; assert torch.__version__ < '2.12'")}
FOREVER = {"link": "https://example.invalid/1", "expires": "2999-01-01"}


@pytest.fixture(autouse=True)
def pinned(project):
    project.serve_releases()
    for minor in (11, 12):
        project.index.add("release", wheel("torchvision", f"0.{minor + 15}.0+cpu", [f"torch==2.{minor}.0"]))
    project.write({"requirements.txt": "torch==2.11.0\n"})


def bump(project, *arguments):
    done = project.pinbump("bump", "2.12.0", "--write", "--out", "out", *arguments)
    written = "torch==2.11.0" not in (project.root / "requirements.txt").read_text()
    assert written == (done.status == 0) == (done.out / "pull-request.md").exists(), done
    return done


def test_a_pass_is_written_with_the_companions_that_were_tested(project):
    project.write({"requirements.txt": PINS})
    project.matrix(baseline={"channel": "release", "torch": "repo"}, candidates=["2.99.0"])
    done = bump(project)
    assert (project.root / "requirements.txt").read_text() == BUMPED, done
    assert done.packages()["torchvision"] == "0.27.0+cpu"
    assert [row["installed"]["torch"] for row in done.triage["grid"]] == ["2.11.0+cpu", "2.12.0+cpu"]
    assert done.triage["sentence"] in (done.out / "pull-request.md").read_text("utf-8")


def test_a_regression_shows_the_diff_and_writes_nothing(project):
    project.matrix(suites=BREAKS, reruns=0)
    done = bump(project)
    assert done.status == 1, done
    assert "+torch==2.12.0" in done.stdout, done


def test_every_cell_must_run_unless_the_user_narrows_it(project):
    project.index.add("release", torch("2.11.0+cu130"), torch("2.12.0+cu130"), accelerator="cu130")
    project.matrix(accelerators=["cpu", "cu130"])
    assert bump(project).status == 3
    done = bump(project, "--cell", "*-cpu-*")
    assert "Validated in part" in (done.out / "pull-request.md").read_text("utf-8")


@pytest.mark.parametrize(("covers", "status"), [({"cell": "release-*"}, 3), ({"test": "smoke"}, 0)])
def test_known_may_excuse_a_test_but_not_the_candidate(project, covers, status):
    code = """
        import torch
        failure = '<failure message="boom"/>' * (torch.__version__ > "2.12")
        cases = f'<testcase name="fine"/><testcase name="smoke">{failure}</testcase>'
        open("r.xml", "w").write(f"<testsuite>{cases}</testsuite>")
    """
    suite = script(code) | {"junit": "r.xml"}
    project.matrix(suites={"unit": suite}, known=[covers | FOREVER], reruns=0)
    done = bump(project)
    assert done.triage["verdict"] == "pass", done
    assert done.status == status, done


def test_a_companion_that_was_tested_at_another_version_than_its_pin_proves_nothing(project):
    project.index.add("pypi", wheel("torchaudio", "2.11.0"))
    project.index.add("release", wheel("torchaudio", "2.12.0+cpu"))
    project.write({"audio.txt": "torchaudio==2.11.0\n", "Dockerfile": "RUN pip install torchaudio==2.11.0\n"})
    project.matrix(install=["-r audio.txt"])
    done = bump(project)
    assert done.status == 3, done
    assert "its pin would be 2.11.0. List it under `companions`" in done.stdout, done
    project.matrix(install=["-r audio.txt"], companions=["torchaudio"])
    done = bump(project)
    assert (done.status, done.packages()["torchaudio"]) == (0, "2.11.0"), done


def test_a_report_counts_only_for_the_same_wheels_and_code_and_a_whole_pass(project):
    project.write({"requirements.txt": PINS})
    project.matrix(companions=["torchvision"], suites={"a": script("pass"), "b": script("pass")})
    project.commit()
    assert project.run(out="out-whole").status == project.run("--suite", "a", out="out-part").status == 0
    assert project.pinbump("report", "out-whole", "--out", "out-merged").status == 0

    def refused(report, said):
        done = bump(project, "--report", report)
        assert done.status == 3, done
        assert said in done.stdout + done.stderr, done

    refused("out-part", "the report is partial")
    shutil.copytree(project.root / "out-merged", project.root / "out-lost")
    (project.root / "out-lost/cells" / CANDIDATE / "result.json").unlink()
    refused("out-lost", f"for release-2.12.0-cpu-{PY}")

    matrix = (project.root / "matrix.yaml").read_text()
    project.write({"matrix.yaml": matrix + "# edited\n"})
    refused("out-merged", "uncommitted edits")
    project.write({"matrix.yaml": matrix})

    project.serve_releases(new="uploaded_again = True")
    refused("out-merged", "other bytes of torch")
    project.serve_releases()
    project.index.add("release", wheel("torchvision", "0.27.1+cpu", ["torch==2.12.0"]))
    refused("out-merged", "had torchvision 0.27.0+cpu, not 0.27.1+cpu")
    project.index.pages["/whl/cpu/torchvision/"].popitem()

    project.index.requests.clear()
    assert bump(project, "--report", "out-merged").status == 0
    assert all("Range" in headers for path, headers in project.index.requests if path.endswith(".whl"))


def test_the_advice_after_a_regression_works(project):
    project.matrix(suites=BREAKS, reruns=0)
    [command] = re.findall(r"`pinbump (bisect.*)`", bump(project).stdout)
    done = project.pinbump(*command.split())
    assert (done.status, "2.12.0" in done.stdout) == (0, True), done

"""Choosing the wheels of a bump and writing it, with no test run."""

import sys

import pytest

from support.index import status
from support.wheels import torch, wheel

PINS = "--index-url https://download.pytorch.org/whl/cpu\ntorch==2.11.0\ntorchvision==0.26.0\n"
DAYS = [f"2.13.0.dev2026030{n}" for n in (1, 2, 3)]


def vision(version, needs):
    return wheel("torchvision", version, [f"torch{needs}"])


@pytest.fixture
def bump(project):
    """A project whose matrix.yaml holds only its indexes."""
    project.index.add("release", torch("2.11.0+cpu"), torch("2.12.0+cpu"))
    project.index.add("release", vision("0.26.0+cpu", "==2.11.0"), vision("0.27.0+cpu", "==2.12.0"))
    indexes = f"indexes: {{pytorch: {project.index.url}/whl, pypi: {project.index.url}/simple}}\n"
    project.write({"requirements.txt": PINS, "matrix.yaml": indexes})
    return lambda *arguments: project.pinbump("bump", *arguments, "--no-validate", "--out", "out")


def pins(project):
    return (project.root / "requirements.txt").read_text()


def test_the_diff_is_shown_and_written_only_on_request(project, bump):
    done = bump("2.12.0")
    assert done.status == 0, done
    assert pins(project) == PINS, done
    assert "    +torch==2.12.0\n    +torchvision==0.27.0" in done.stdout
    assert not (done.out / "pull-request.md").exists()
    assert bump("2.12.0", "--write").status == 0
    assert pins(project) == PINS.replace("2.11.0", "2.12.0").replace("0.26.0", "0.27.0")
    description = (done.out / "pull-request.md").read_text("utf-8")
    assert description.startswith("# Bump torch from 2.11.0 to 2.12.0\n")
    assert "Not validated" in description


def test_with_no_matrix_a_bump_to_pypi_asks_only_pypi(project, monkeypatch):
    project.index.add("pypi", torch("2.12.0"), vision("0.27.0", "==2.12.0"))
    project.write({"requirements.txt": PINS + "torchao==0.1.0\n"})
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{project.index.url}/simple")
    monkeypatch.setenv("https_proxy", project.index.url)  # so that no mistake could leave this machine
    done = project.pinbump("bump", "2.12.0", "--channel", "pypi", "--no-validate", "--write")
    assert done.status == 0, done
    assert "torch==2.12.0\ntorchvision==0.27.0\ntorchao==0.1.0" in pins(project)
    assert "no wheel of torchao 0.1.0 was found" in done.stdout
    assert (project.root / "reports/bump-2.12.0/pull-request.md").is_file()


def test_a_companion_moves_only_when_its_pin_excludes_the_new_torch(project, bump):
    project.index.add(
        "release",
        *(wheel("torchaudio", f"{v}+cpu", ["torch>=2.11"]) for v in ("2.11.0", "2.12.0")),
        *(wheel("torchcodec", f"{v}+cpu") for v in ("0.11.0", "0.12.0")),
        vision("0.28.0+cpu", "==2.13.0"),
    )
    others = "torchaudio==2.11.0\ntorchcodec==0.11.0\n"
    project.write({"requirements.txt": PINS + others})
    done = bump("2.12.0", "--write")
    assert pins(project).endswith("torchvision==0.27.0\n" + others), done
    listed = done.stdout.partition("Left alone")[2]
    assert "requirements.txt:5: torchcodec 0.11.0 declares no torch requirement" in listed
    assert "torchaudio" not in listed


@pytest.mark.parametrize(
    ("version", "said"), [("2.13.0", "no torchvision for"), ("2.14.0", "Nearest complete: 2.13.0")]
)
def test_incomplete_wheels_change_nothing(project, bump, version, said):
    project.index.add("release", torch("2.13.0+cpu"))
    done = bump(version, "--write")
    assert done.status == 3, done
    assert said in done.stderr, done
    assert pins(project) == PINS, done


def test_every_accelerator_of_the_matrix_needs_its_wheel(project, bump):
    project.matrix(accelerators=["cpu", "cu130"])
    done = bump("2.12.0", "--write")
    assert done.status == 3, done
    assert "cu130" in done.stderr, done
    assert pins(project) == PINS, done


def test_an_outage_does_not_lead_to_an_older_version(project, bump):
    project.index.faults["torchvision"] = status(401)
    done = bump("latest", "--write")
    assert done.status == 3, done
    assert pins(project) == PINS, done


def test_to_the_newest_complete_nightly_and_back(project, bump):
    project.index.add("nightly", *(torch(f"{day}+cpu") for day in DAYS))
    project.index.add("nightly", vision("0.28.0.dev20260303+cpu", f"=={DAYS[1]}"))
    project.index.add("test", torch("2.13.0+cpu"), *(vision(f"0.28.{n}+cpu", ">=2.13") for n in (0, 1)))
    project.write({"ci_commit_pins/pytorch.txt": "release/2.11\n"})
    source = project.root / "ci_commit_pins/pytorch.txt"
    done = bump("latest", "--channel", "nightly", "--commit", "ab" * 20, "--write")
    assert f"Passed over {DAYS[2]}" in done.stderr
    assert pins(project).endswith(f"whl/nightly/cpu\ntorch=={DAYS[1]}\ntorchvision==0.28.0.dev20260303\n")
    assert source.read_text() == "ab" * 20 + "\n"

    before = pins(project)
    again = bump("latest", "--channel", "nightly", "--write")
    assert again.status == 0
    assert "already current" in again.stdout
    assert pins(project) == before
    assert not (again.out / "pull-request.md").exists()

    del project.index.pages["/whl/nightly/cpu/torchvision/"]  # as the index does with old nightlies
    assert bump("2.13.0", "--channel", "test", "--write").status == 0
    assert pins(project).endswith("whl/test/cpu\ntorch==2.13.0\ntorchvision==0.28.0\n")
    assert source.read_text() == "release/2.13\n"


def test_latest_never_moves_a_pin_back(project, bump):
    project.write({"requirements.txt": PINS.replace("2.11.0", "2.13.0")})
    assert "already current" in bump("latest", "--write").stdout


def test_a_bump_ends_drift(project, bump):
    project.write({"Dockerfile": "RUN pip install torch==2.10.0\n"})
    assert bump("2.12.0", "--write").status == 0
    assert project.pinbump("pins").status == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["banana"],
        ["2.12.0", "--channel", "nightly"],
        ["2.12.0", "--commit", "main"],
        ["2.12.0", "-k", "x"],
        ["2.12.0", "--quick"],
        ["2.12.0", "--python", "3.11.4"],
        ["2.12.0", "--base", "main"],
    ],
)
def test_bad_input_is_refused_before_any_download(project, bump, arguments):
    assert bump(*arguments).status == 2
    assert project.index.requests == []


def test_after_bump_sees_the_new_pins_and_its_failure_leaves_no_description(project, bump):
    sync = "import os, shutil; shutil.copy('requirements.txt', os.environ['PINBUMP_TORCH'])"
    project.matrix(after_bump=[[sys.executable, "-c", sync], [sys.executable, "-c", "exit('no headers')"]])
    done = bump("2.12.0", "--write")
    assert done.status == 3, done
    assert "no headers" in done.stderr, done
    assert (project.root / "2.12.0").read_text() == pins(project) != PINS
    assert not (done.out / "pull-request.md").exists()


def test_a_key_beside_a_pin_is_written_back_and_never_shown(project, bump):
    lines = "API_KEY=sk-Zr9Tb4Vc8Wd1\nTORCH_VERSION={}\nDB_PASSWORD=swordfish\n"
    project.write({"requirements.txt": PINS, "deploy/.env": lines.format("2.11.0")})
    done = bump("2.12.0", "--write")
    diff = (done.out / "bump.diff").read_text("utf-8")
    assert " API_KEY=****\n-TORCH_VERSION=2.11.0\n+TORCH_VERSION=2.12.0\n DB_PASSWORD=****\n" in diff
    assert "swordfish" not in done.stdout + (done.out / "pull-request.md").read_text("utf-8")
    assert (project.root / "deploy/.env").read_text() == lines.format("2.12.0")


def test_secrets_and_control_characters_in_a_diff_are_not_shown(project, bump):
    project.write({"requirements.txt": PINS + "lib @ https://me:hunter22@example.invalid/l.whl # \x1b]0;x\n"})
    done = bump("2.12.0", "--write")
    shown = done.stdout + (done.out / "pull-request.md").read_text("utf-8")
    assert "hunter22" not in (done.out / "bump.diff").read_text("utf-8")
    assert "hunter22" not in shown
    assert "\x1b" not in shown
    assert "hunter22" in pins(project)


def test_the_output_fits_a_screen_and_the_files_have_it_all(project, bump):
    project.write({f"docker/{n}.sh": "pip install torch==2.11.0  # torch==2.11.0\n" for n in range(300)})
    done = bump("2.12.0")
    assert len(done.stdout.splitlines()) < 60, done
    assert (done.out / "bump.diff").read_text("utf-8").count("+pip install torch==2.12.0") == 300
    assert (done.out / "bump.md").read_text("utf-8").count("a comment names the old pin") == 300

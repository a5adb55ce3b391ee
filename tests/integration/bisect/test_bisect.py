"""Whole bisections, with real uv and pytest processes on stand-in wheels."""

import json

from pinbump.environment.places import cell_folder
from pinbump.matrix.load import load_matrix
from support.project import script
from support.wheels import WheelFile, torch, wheel

CHECK = {"check": script("import torch; torch.check()")}
FINE = "def check(): pass"
ENDS = ("--good", "2.11.0", "--bad", "2.15.0")


def fails(message):
    return f"def check(): raise RuntimeError({message!r})"


def serve(project, *codes, suites=CHECK, **keys):
    """Releases from 2.11.0 on, one for each piece of code."""
    project.index.add("release", *(torch(f"2.{11 + n}.0+cpu", code=code) for n, code in enumerate(codes)))
    project.matrix(suites=suites, **keys)


def bisect(project, *arguments):
    done = project.pinbump("bisect", "--json", *arguments)
    assert done.status == 0, done
    return json.loads(done.stdout)


def ranges(answer):
    return [(found["last_good"], found["first_bad"]) for found in answer["breaks"]]


def test_a_masked_break_is_found_with_the_one_that_masks_it(project):
    serve(project, FINE, fails("wrong dtype"), *[fails("no such \x1b[31moverload")] * 3, reruns=0)
    done = project.pinbump("bisect", *ENDS, "--out", "out")
    assert done.status == 0, done
    answer = json.loads((done.out / "bisect.json").read_text("utf-8"))
    assert ranges(answer) == [("2.11.0", "2.12.0"), ("2.12.0", "2.13.0")]
    assert answer["format"] == 1
    commits = {step["version"]: step["commit"] for step in answer["steps"]}
    assert answer["breaks"][0]["compare"].endswith(f"/compare/{commits['2.11.0']}...{commits['2.12.0']}")
    cells = load_matrix(project.root / "matrix.yaml").cells
    environments = cell_folder(project.root, cells[0]).parent
    assert {path.name for path in environments.iterdir() if path.is_dir()} == {cell.id for cell in cells}
    assert answer["last_good"] == "2.11.0"
    assert answer["first_bad"] == "2.12.0"
    report = (done.out / "bug-report.md").read_text("utf-8")
    marks = ["in torch 2.12.0", "wrong dtype", "torch==2.12.0", "in torch 2.13.0", "no such overload"]
    assert sorted(marks, key=report.index) == marks
    assert report in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert project.index.url not in report
    assert "site-packages" not in report
    repro = next(line for line in report.splitlines() if line.startswith("pinbump repro"))
    again = project.pinbump(*repro.split()[1:])
    assert again.status == 1, again
    assert "wrong dtype" in again.stdout, again


def test_wheels_that_do_not_install_or_import_widen_the_answer(project):
    serve(project, FINE, "raise ImportError('libtorch')", FINE, FINE, fails("late"))
    name = torch("2.13.0+cpu").filename
    project.index.add("release", WheelFile("torch", name, b"not a wheel"))
    project.index.add("release", torch("2.14.0+cpu", ["pytest>=999"]))
    answer = bisect(project, *ENDS)
    assert ranges(answer) == [("2.11.0", "2.15.0")]
    assert answer["skipped"] == answer["breaks"][0]["suspects"] == ["2.12.0", "2.13.0", "2.14.0"]


def test_an_end_that_is_not_as_it_was_said_to_be_gives_no_answer(project):
    serve(project, FINE, "raise ImportError")
    done = project.pinbump("bisect", "--bad", "2.12.0", "--json")
    assert done.status == 3, done
    assert "the bad end, 2.12.0, cannot be tested" in done.stderr, done
    assert json.loads(done.stdout)["first_bad"] is None, done


def test_an_interrupt_says_how_to_resume(project, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    serve(project, FINE, FINE)
    monkeypatch.setattr("pinbump.pipeline.machine.LocalMachine.lock", interrupt)
    done = project.pinbump("bisect", "--bad", "2.12.0")
    assert done.status == 130
    assert "Run the same command again" in done.stderr


def test_bad_input_is_refused_before_any_download(project):
    project.matrix()
    for arguments, said in [
        ([], "there is no report"),
        (["--bad", "latest"], "takes an exact version"),
        (["--good", "2.13.0", "--bad", "2.12.0"], "must be older"),
        (["--bad", "2.12.0", "--suite", "smok"], "Did you mean `smoke`"),
    ]:
        done = project.pinbump("bisect", *arguments)
        assert done.status == 2, done
        assert said in done.stderr, done
    assert not project.index.requests


def test_steps_keep_the_good_ends_packages_and_match_their_companions(project):
    project.index.add("pypi", wheel("numpy", "1.0"), wheel("numpy", "2.0"))
    for minor in (11, 12, 13):
        needs = ["numpy<2" if minor == 11 else "numpy"]
        project.index.add(
            "release",
            torch(f"2.{minor}.0+cpu", needs, FINE if minor < 13 else fails("new")),
            wheel("torchvision", f"0.{minor + 15}.0+cpu", [f"torch==2.{minor}.0"]),
        )
    code = "import numpy, torch; assert numpy.__version__ == '1.0'; torch.check()"
    project.matrix(suites={"check": script(code)}, companions=["torchvision==0.26.0"])
    answer = bisect(project, "--bad", "2.13.0")
    assert ranges(answer) == [("2.12.0", "2.13.0")]
    assert answer["breaks"][0]["differences"] == {"torchvision": ["0.27.0+cpu", "0.28.0+cpu"]}


def test_with_no_arguments_it_runs_the_failing_pytest_tests_of_the_last_report(project):
    days = [f"2.13.0.dev2026030{n}" for n in (1, 2, 3)]
    codes = (FINE, fails("new"), fails("new"))
    project.index.add("nightly", *(torch(f"{d}+cpu", code=c) for d, c in zip(days, codes, strict=True)))
    suites = {"unit": {"pytest": "tests", "workers": 0}}
    serve(project, FINE, suites=suites, candidates=[{"channel": "nightly", "torch": "latest"}], reruns=0)
    ran = project.root.parent / "ran"
    old = f"def test_old(): open({str(ran)!r}, 'a').write('x'); 1 / 0"
    tests = f"import torch\ndef test_new(): torch.check()\n{old}"
    project.write({"tests/test_a.py": tests})
    assert project.pinbump("run").status == 1
    report = (project.root / "reports/latest").resolve()
    answer = bisect(project)
    assert ranges(answer) == [(days[0], days[1])]
    assert answer["breaks"][0]["causes"][0]["tests"] == ["tests/test_a.py::test_new"]
    assert ran.read_text() == "xx"
    assert (project.root / "reports/latest").resolve() == report


def test_a_finding_of_a_check_is_bisected_from_the_report(project):
    there = "def gone(): pass"
    serve(
        project, there, there, "", "", checks=["api"], candidates="2.14.0", suites={"smoke": script("pass")}
    )
    project.write({"lib.py": "import torch\ndef use():\n    torch.gone()\n    torch.never_there()"})
    assert project.pinbump("run").status == 1
    answer = bisect(project)
    assert ranges(answer) == [("2.12.0", "2.13.0")]
    (cause,) = answer["breaks"][0]["causes"]
    assert cause["suite"] == "api"
    assert cause["tests"] == ["lib.py:3"]
    assert "torch.gone" in cause["headline"]


def test_a_difference_is_followed_by_its_script_with_torch_alone(project):
    serve(project, *["def check(): pass\nslope = 1"] * 2, *["def check(): pass\nslope = 0"] * 2, reruns=0)
    project.index.add("pypi", wheel("extra", "1.0"))
    candidates = [{"channel": "release", "torch": "2.14.0"}]
    project.matrix(suites=CHECK, install=["extra"], candidates=candidates, reruns=0)
    report = project.pinbump("run", "--out", "out").out / "triage.json"
    # A stand-in computes nothing, so the report is given the difference that a real torch would show.
    text = "import importlib.util as u, torch\nassert not u.find_spec('extra')\nexit(1 - torch.slope)\n"
    triage = json.loads(report.read_bytes())
    found = {"name": "gradient", "change": "torch.clamp", "evidence": "calls", "data": {"script": text}}
    triage["observations"] = [found | {"cells": [triage["grid"][1]["cell"]], "blocks": True}]
    report.write_text(json.dumps(triage))
    done = project.pinbump("bisect", "--from", "out")
    assert done.status == 0, done
    assert "first bad  2.13.0" in done.stdout
    assert text in done.stdout

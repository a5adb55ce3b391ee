"""The real workflow files, run job by job, against a loopback GitHub."""

import json
import subprocess
import sys

import pytest
import uv

from pinbump.github.adopt import REQUIRED_CHECK
from pinbump.util.platforms import running_python
from support.github_api import served_github
from support.github_job import AWAIT_KILL
from support.github_syntax import commands_in
from support.github_workflow import WorkflowRun, add_submodule, adopted
from support.project import BASELINE, CANDIDATE, script
from support.wheels import PY, pack, source_tree, torch, wheel

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the steps are run by bash")
github = pytest.fixture(served_github)

NEW = "import os, torch\nNEW = torch.__version__.startswith('2.12')\n"
RESULT = f"{CANDIDATE}/result.json"
UNIT = {"unit": {"pytest": "tests", "workers": 0}}
TESTS = r"""
def test_old(): raise ValueError("broken since long ago")
def test_new():
    if NEW: raise RuntimeError("found int32\n::error::forged\n##[error]forged")
def test_fixed(): assert NEW
def test_the_runner_is_out_of_reach(): assert not {"GITHUB_OUTPUT", "GITHUB_TOKEN"} & set(os.environ)
"""


def essence(triage):
    """A report without its times, and without the folder that its repro lines name."""
    grid = [row | {"seconds": None} for row in triage["grid"]]
    causes = [cause | {"repro": cause["repro"].partition("--from")[0]} for cause in triage["causes"]]
    return triage | {"grid": grid, "causes": causes, "started": None}


def test_the_jobs_merge_into_the_report_of_a_local_run(project, github):
    project.serve_releases()
    project.matrix(candidates=["2.12.0", "2.14.0"], suites=UNIT, reruns=0)
    project.write({"tests/test_a.py": NEW + TESTS})
    project.commit()
    local = project.run()
    run = WorkflowRun(github, project.root, adopted("nightly"))
    run.real_processes = True
    run.start()
    assert essence(run.triage) == essence(local.triage), run
    assert local.triage["sentence"].startswith("Regression: 1 new failure from 1 cause, unavailable")
    # The unavailable cell has no job, and failed tests fail only the report.
    assert run.conclusions == dict.fromkeys(["plan", BASELINE, CANDIDATE, "publish"], "success") | {
        "report": "failure"
    }
    kept = {"triage.html", "triage.md", *(f"cells/{CANDIDATE}/{n}" for n in ("pylock.toml", "logs/unit.log"))}
    assert kept <= run.files("-report").keys()
    assert run.jobs["report"].summary.encode() == run.files("-report")["triage.md"]

    commands = commands_in("\n".join(job.log for job in run.jobs.values()))
    assert [command.split(" ")[0] for command in commands] == ["::error", "::error", "::warning"]
    assert commands[2].startswith("::warning title=Problems with whole jobs::unavailable")
    assert commands[1].startswith(
        "::error title=New failures,file=tests/test_a.py,line=6::RuntimeError: found"
    )
    [issue] = github.issues
    assert issue["state"] == "open"
    assert "found int32" in issue["body"]
    [cached] = run.caches.values()
    assert "_pytest.data" in cached
    assert "torch" not in cached

    report = {f"pinbump-nightly-report/{name}": data.decode() for name, data in run.files("-report").items()}
    project.write(report | {".git/info/exclude": "pinbump-nightly-report"})
    again = project.pinbump(*run.triage["causes"][0]["repro"].split()[1:])
    assert again.status == 1, again
    assert "found int32" in again.stdout, again

    # The next night, torch is mended.
    project.matrix()
    project.commit()
    later = WorkflowRun(github, project.root, adopted("nightly")).start()
    assert later.green, later
    assert [past["verdict"] for past in later.triage["history"]] == ["regression"]
    assert [each["state"] for each in github.issues] == ["closed"]


def test_killed_jobs_and_damaged_artifacts_are_never_a_pass(project, github):
    project.serve_releases()
    project.matrix(suites={"first": script("pass"), "second": script(AWAIT_KILL)})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly")).start(fates={CANDIDATE: "cancelled"})
    assert run.green is False, run
    assert run.states(CANDIDATE) == ["completed", "cancelled"], run
    assert run.rerun_failed().green, run

    # The runner dies before it uploads. The pass of the attempt before must not stand in.
    run.start(again=[CANDIDATE], fates={CANDIDATE: "lost"})
    assert run.triage["verdict"] == "inconclusive"
    assert run.states(CANDIDATE) == ["missing"] * 2
    assert run.states(BASELINE) == ["completed"] * 2
    github.faults = [(404, "Not Found", {})] * 2
    assert not run.start(again=["report"]).green
    assert run.start(again=[CANDIDATE]).green

    name = f"attempt{run.attempt}-{CANDIDATE}"
    artifact, files = run.artifact(name), run.files(name)
    whole, result = artifact.data, json.loads(files[RESULT])

    def with_result(**changes):
        return pack(files | {RESULT: json.dumps(result | changes)})

    first, second = result["jobs"]
    damaged = {
        "not a whole archive": whole[: len(whole) // 2],
        "Bad CRC": whole.replace(b'"completed"', b'"completes"'),
        "result.json cannot be read": pack({RESULT: files[RESULT][:200]}),
        "in format 99": with_result(format=99),
        "another cell's": pack({RESULT: run.files(BASELINE)[f"{BASELINE}/result.json"]}),
        "plan's torch wheel": with_result(installed=result["installed"] | {"torch_sha256": "0" * 64}),
        "plan's commit": with_result(run=result["run"] | {"revision": {"commit": "0" * 40}}),
    }
    for why, artifact.data in damaged.items():
        run.start(again=["report"])
        assert run.green is False, why
        assert run.states(CANDIDATE) == ["unreadable"] * 2, why
        assert why in run.jobs["report"].summary, why
        assert run.states(BASELINE) == ["completed"] * 2, why

    # An artifact cannot narrow the run or excuse itself.
    known = {"known": [{"link": "x", "expires": "2999-01-01", "cell": "*"}]}
    lenient = result["run"] | {"policy": known, "require_all": False, "suites": ["first"]}
    left_out = [[{"suite": "second", "state": state}] for state in ("deselected", "not_run_here")]
    for jobs in ([], *left_out):
        artifact.data = with_result(run=lenient, jobs=[first, *jobs])
        assert run.start(again=["report"]).triage["verdict"] == "inconclusive"
    artifact.data = with_result(run=lenient, jobs=[first, second])
    assert run.start(again=["report"]).green
    assert github.issues == []


def test_a_cancelled_job_keeps_the_tests_that_had_ended(project, github):
    project.serve_releases()
    project.write({"tests/test_a.py": f"def test_first(): pass\ndef test_waits(): exec({AWAIT_KILL!r})\n"})
    project.matrix(suites={"unit": {"pytest": "tests"}})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly")).start(fates={CANDIDATE: "cancelled"})
    (job,) = next(row["squares"] for row in run.triage["grid"] if row["cell"] == CANDIDATE)
    assert (job["state"], job["passed"]) == ("cancelled", 1), run


def test_a_pull_request_is_judged_against_its_merge_base(project, github):
    project.serve_releases()
    tests = NEW + "def test_kept(): assert not NEW, os.environ['KEY']\n"
    tests += "def test_secret(): assert os.environ['KEY'] == 'hush-hush'\n"
    tests += "import mine_built\ndef test_own_code(): assert mine_built.BUILT == os.getcwd()\n"
    project.write(source_tree("mine", "import os; BUILT = os.getcwd()"))
    project.matrix(suites=UNIT, candidates=["2.14.0"], install=["-e ."], rerun_budget={"attempts": 2})
    project.write({"tests/test_a.py": tests + "def test_removed(): pass\n"})
    project.commit()
    project.git("checkout", "-q", "-b", "bump")
    project.matrix(
        suites=UNIT | {"added": script("pass")},
        baseline="2.12.0",
        candidates=["2.14.0"],
        install=["-e ."],
        rerun_budget={"attempts": 2},
    )
    project.write({"tests/test_a.py": tests})
    project.commit()
    number = github.add_issue(pull_request={})["number"]
    secrets = {"env": "KEY=hush-hush"}
    run = WorkflowRun(github, project.root, adopted("pull-request"), number, True, secrets).start()

    categories = {test["name"]: test["category"] for test in run.triage["tests"]}
    assert categories == {"test_kept": "new", "test_removed": "deleted"}, run
    assert [row["cell"] for row in run.triage["grid"]] == [BASELINE, CANDIDATE]
    assert json.loads(run.files(CANDIDATE)[RESULT])["jobs"][0]["reruns"]
    assert "::error title=New failures,file=tests/test_a.py,line=3::" in run.jobs["report"].log
    assert commands_in(run.jobs[CANDIDATE].log) == ["::add-mask::hush-hush"]
    assert run.caches == {}
    # On a fork's token there is no comment, and the verdict stands.
    assert github.comments == []
    assert run.conclusions["publish"] == "success"
    assert run.checks[REQUIRED_CHECK] == "failure"
    assert BASELINE in run.jobs  # a quick run would compare no values
    assert run.jobs["report"].summary.startswith("# ❌ Regression")
    assert "::notice" in run.jobs["publish"].log

    run.fork = False
    run.start(again=["report"]).start(again=["report"])
    [comment] = github.comments
    assert "❌ Regression" in comment["body"]
    assert "AssertionError: ****" in comment["body"]
    log = run.jobs["report"].log.replace("::add-mask::hush-hush", "")
    stored = [str(data) for data in run.files(CANDIDATE).values()]
    assert "hush" not in str([comment, stored, run.triage, run.jobs["report"].summary, log])

    # A push that breaks the matrix must not leave the old verdict standing.
    project.matrix(candidates=[])
    project.commit()
    broken = WorkflowRun(github, project.root, adopted("pull-request"), number).start()
    assert broken.conclusions["plan"] == "failure"
    assert broken.conclusions["report"] == "failure"
    assert "::error title=pinbump::" in broken.jobs["plan"].log
    assert github.comments == [comment]
    assert "left no readable plan" in comment["body"]


def test_a_candidates_job_builds_its_baseline_to_confirm_a_failure(project, github):
    """The baseline's own runner is spared what troubles the candidate's, so only that one can tell."""
    project.serve_releases()
    tests = """
def test_fine(): pass
def test_runner():
    if not os.path.basename(os.path.dirname(os.environ["RUNNER_TEMP"])).startswith("baseline"): 1 / 0
"""
    project.write({"tests/test_a.py": NEW + tests})
    project.matrix(suites=UNIT, rerun_budget={"attempts": 2})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly")).start()
    assert [test["category"] for test in run.triage["tests"]] == ["broken_trunk"], run
    assert run.green, run


def test_shards_and_a_suite_with_its_own_runner_are_jobs_of_one_report(project, github):
    project.serve_releases()
    tests = "".join(f"def test_{number}(): pass\n" for number in range(6))
    project.write({"tests/test_a.py": NEW + tests})
    big = script("pass") | {"runner": "big"}
    project.matrix(suites={"unit": {"pytest": "tests", "shards": 2}, "big": big}, reruns=0)
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly"), quick=True).start()
    first, second = (f"{CANDIDATE}+unit+{number}of2" for number in (1, 2))
    assert list(run.jobs) == ["plan", first, second, f"{CANDIDATE}+big", "report", "publish"]
    assert run.green, run
    assert [square["passed"] for square in run.triage["grid"][1]["squares"]] == [6, 1]
    log = run.files("-report")[f"cells/{CANDIDATE}/logs/unit.log"].decode()
    assert first in log
    assert second in log

    run.artifact(second).data = run.artifact(first).data
    assert run.start(again=["report"]).states(CANDIDATE) == ["unreadable", "completed"]
    github.artifacts.remove(run.artifact(second))
    assert run.start(again=["report"]).states(CANDIDATE) == ["missing", "completed"]
    assert run.green is False

    # The next plan hands the report's durations to every shard.
    later = WorkflowRun(github, project.root, adopted("nightly")).start(only=["plan"])
    assert json.loads(later.files("-plan")["jobs.json"])["durations"]["unit"]


def test_a_job_has_the_projects_lock_its_pins_packages_and_the_submodules_for_setup(project, index, github):
    project.serve_releases()
    index.add("pypi", wheel("six", "1.15"), wheel("mate", "1.0"))
    own = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["six", "mate"]'
    project.write({"pyproject.toml": own})
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "--default-index", f"{index.url}/simple"], check=True)
    index.add("pypi", wheel("six", "1.17"), wheel("mate", "2.0"))
    candidate = {"channel": "release", "torch": "2.12.0", "install": ["mate==2.0"]}
    project.matrix(locked="uv.lock", candidates=[candidate], setup=[["python", "vendor/build.py"]])
    project.commit()
    add_submodule(project, "vendor", {"build.py": "import torch"})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly"), quick=True).start()
    assert run.green, run
    baseline, candidate = run.triage["grid"]
    assert candidate["installed"]["packages"]["six"] == "1.15"
    assert candidate["differences"]["mate"] == ["1.0", "2.0"]
    assert [square["state"] for square in baseline["squares"]] == ["completed"]


def other_python():
    """A version that this machine has, and that is not the one running pinbump."""
    for version in ("3.13", "3.12", "3.11", "3.10"):
        command = [uv.find_uv_bin(), "python", "find", "--system", "--no-project", version]
        if version != running_python() and subprocess.run(command, capture_output=True).returncode == 0:
            return version
    return pytest.skip("needs a second Python")


def test_cells_run_on_the_matrixs_python_and_not_on_the_workflows(project, index, github):
    python = other_python()
    tag = f"cp{python.replace('.', '')}-none-any"
    index.add("release", torch("2.11.0+cpu", tag=tag), torch("2.12.0+cpu", tag=tag))
    suite = script(f"import sys; assert sys.version.startswith('{python}.')")
    project.matrix(python=python, suites={"smoke": suite})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly", running_python()), quick=True).start()
    assert run.green, run


def test_the_required_check_reports_on_a_pull_request_that_leaves_the_pin_alone(project, index, github):
    project.matrix()
    project.commit()
    project.git("checkout", "-q", "-b", "docs")
    project.write({"README.md": "We use torch 2.11.0."})
    project.commit()
    caller = adopted("pull-request")
    # YAML's reading of `on`. With a filter, GitHub reports no check.
    assert caller[True] == ["pull_request", "merge_group"]
    run = WorkflowRun(github, project.root, caller, github.add_issue(pull_request={})["number"]).start()
    assert run.checks[REQUIRED_CHECK] == "success", run
    assert run.green, run
    assert run.jobs["plan"].summary.startswith("Nothing was tested")
    assert not run.needs["report"]["outputs"]["verdict"]
    assert github.comments == []
    assert index.requests == []


def test_a_job_that_known_excuses_leaves_the_workflow_green(project, github):
    project.serve_releases()
    known = [{"cell": "*cu130*", "link": "https://example.invalid/1", "expires": "2999-01-01"}]
    project.index.add("release", torch("2.11.0+cu130"), torch("2.12.0+cu130"), accelerator="cu130")
    project.matrix(
        accelerators=["cpu", "cu130"], runners={"cu130": "no-gpu-here"}, known=known, containers={"cpu": "ci"}
    )
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly")).start()
    assert run.states(f"release-2.12.0-cu130-{PY}") == ["not_run_here"], run
    assert run.green, run
    # The cells that passed ran in a container, where git distrusts the checkout.
    assert run.jobs[CANDIDATE].container == "ci"
    assert run.jobs[f"release-2.12.0-cu130-{PY}"].container == ""


def test_an_empty_job_matrix_is_still_reported(project, github):
    project.matrix()
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly", python="3.10")).start()
    assert {job.python for job in run.jobs.values()} == {"3.10"}
    assert run.needs["cell"]["result"] == "skipped", run
    assert run.green is False, run
    assert run.triage["verdict"] == "inconclusive"
    assert run.states(CANDIDATE) == ["unavailable"]


def test_a_cell_on_a_runner_without_its_device_is_not_a_pass(project, index, github):
    index.add("release", torch("2.11.0+cu130"), torch("2.12.0+cu130"), accelerator="cu130")
    project.matrix(accelerators=["cpu", "cu130"], runners={"cu130": "no-gpu-here"})
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly"), cell="release*cu130*").start()
    cell = f"release-2.12.0-cu130-{PY}"
    assert run.conclusions[cell] == "failure", run
    assert run.states(cell) == ["not_run_here"], run
    assert run.green is False, run
    assert "not every required cell ran" in run.jobs["report"].summary


def test_the_action_runs_the_whole_matrix_in_one_job(project, github):
    project.serve_releases(new="raise_it = True")
    project.matrix(suites={"smoke": script("import torch; assert not hasattr(torch, 'raise_it')")}, reruns=0)
    project.commit()
    job = WorkflowRun(github, project.root, adopted("nightly")).runner("one", {}, {})
    job.checkout({})
    ok, outputs = job.composite(".", {})
    assert ok is False, job
    assert outputs["verdict"] == "regression", job
    assert job.summary == (project.root / outputs["report"] / "triage.md").read_text("utf-8")

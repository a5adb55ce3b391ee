"""`pinbump triage --pr`, against the loopback API."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from pinbump import cli
from pinbump.github import pull_request_jobs
from pinbump.github.adopt import caller_workflows
from support.github_api import REPOSITORY, SIGNATURE, served_github
from support.github_logs import HEAD, Project, bump_of_a_hundred_jobs, commit, pytest_log
from support.github_syntax import commands_in
from support.github_workflow import WorkflowRun

github = pytest.fixture(served_github)
ERROR = "ValueError: it broke"
RED, RED_ON_7 = pytest_log(test_a=ERROR), pytest_log(commit(7), test_a=ERROR)


@pytest.fixture
def ci(github, tmp_path, monkeypatch):
    project = Project(github)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GITHUB_API_URL", github.url)
    monkeypatch.setenv(
        "GH_TOKEN", github.token({"actions": "read", "contents": "read", "pull-requests": "write"})
    )
    return project


def triage(*more):
    cli.main(["triage", "--pr", "1", "--repo", REPOSITORY, "--out", "out", *more])
    return json.loads(Path("out/triage.json").read_bytes())


def category():
    (test,) = triage()["tests"]
    return test["category"]


def test_a_bump_of_a_hundred_jobs(ci, github):
    bump_of_a_hundred_jobs(ci)
    report = triage()
    assert len(report["grid"]) == 100
    causes = [(cause["section"], len(cause["cells"])) for cause in report["causes"]]
    assert causes == [("new", 13), ("new", 4), ("flaky", 1), ("broken_trunk", 2)]
    assert {(each["state"], *each["cells"]) for each in report["problems"]} == {
        ("cancelled", "pull / benchmark"),
        ("missing", "pull / docs"),
    }
    sample = (Path(__file__).parents[3] / "reports" / "ci-logs-sample.md").read_text("utf-8")
    assert report["sentence"] in sample
    assert "#step:3:" in report["causes"][0]["logs"][0]["place"]
    assert [token for _, token in github.downloads] == [None] * 21  # the red jobs of both sides, and no token
    triage()
    assert len(github.downloads) == 21


def test_trunk_is_the_commit_that_was_merged_or_the_nearest_that_ran_the_job(ci):
    for number, result in {3: None, 5: RED, 6: "cancelled", 9: None}.items():
        ci.run(commit(number), {"test": result})
    ci.run(commit(7), {"another": None})
    ci.run(HEAD, {"test": RED_ON_7})
    assert category() == "broken_trunk"


def test_trunk_is_the_merge_base_if_the_head_itself_was_tested(ci):
    ci.run(commit(3), {"test": None})
    ci.run(commit(9), {"test": RED})
    ci.run(HEAD, {"test": RED})
    assert category() == "new"


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([None, RED, None, RED], "flaky"),
        ([None, RED, RED, None], "new"),
        ([None, RED, None, pytest_log(test_a="KeyError: 1")], "new"),
        ([None, 410, None, 410], "new"),
        ([410], "unclassified"),
        ([], "unclassified"),
    ],
)
def test_what_trunks_history_excuses(ci, history, expected):
    for age, result in enumerate(history):
        ci.run(commit(7 - age), {"test": result})
    ci.run(HEAD, {"test": RED_ON_7})
    assert category() == expected


@pytest.mark.parametrize(("second", "expected"), [(None, "flaky"), (RED_ON_7, "new")])
def test_a_job_is_flaky_if_another_attempt_passed(ci, second, expected):
    ci.run(commit(7), {"test": None})
    ci.attempt(ci.run(HEAD, {"test": RED_ON_7}), {"test": second}, 2)
    assert category() == expected


def test_a_failure_that_passed_on_a_rerun_of_trunk_is_flaky(ci):
    ci.attempt(ci.run(commit(7), {"test": RED}), {"test": None}, 2)
    ci.run(HEAD, {"test": RED_ON_7})
    assert category() == "flaky"


def test_a_job_that_a_rerun_kept_is_read_from_its_first_listing(ci, github):
    ci.run(commit(7), {"test": None})
    ci.run(HEAD, {"test": RED_ON_7})
    github.jobs.append(github.jobs[-1] | {"run_attempt": 2, "id": github.jobs[-1]["id"] + 1})
    assert category() == "new"


def test_jobs_whose_names_were_cut_alike_are_told_apart(ci, github):
    cut, names = "x" * 97 + "...", ["x" * 100 + end for end in "ab"]
    ci.run(commit(7), [(cut, pytest_log(name=names[0], test_a=ERROR)), (cut, None)])
    github.logs[github.jobs[-1]["id"]] = pytest_log(name=names[1])
    ci.run(HEAD, [(cut, pytest_log(commit(7), name, test_a=ERROR)) for name in names[::-1]])
    assert [(test["job"][-1], test["category"]) for test in triage()["tests"]] == [
        ("a", "broken_trunk"),
        ("b", "new"),
    ]


@pytest.mark.parametrize(
    ("result", "state"),
    [
        (410, "missing"),
        (404, "missing"),
        (pytest_log(), "unreadable"),
        ("in_progress", "pending"),
        ("waiting", "awaiting_approval"),
        ("cancelled", "cancelled"),
        ("timed_out", "timed_out"),
        (lambda path: (200, b"cut", {"Content-Length": 999}), "missing"),
        (lambda path: (403, f"{path} has expired".encode(), {}), "missing"),
    ],
)
def test_a_job_with_nothing_to_read_is_inconclusive(ci, capsys, tmp_path, result, state):
    ci.run(commit(7), {"test": result})
    ci.run(HEAD, {"test": result, "lint": None})
    report = triage()
    assert (report["verdict"], report["problems"][0]["state"]) == ("inconclusive", state)
    assert SIGNATURE not in f"{report}{capsys.readouterr()}"
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("conclusion", ["startup_failure", "action_required", "skipped"])
def test_a_workflow_with_no_jobs_is_no_pass(ci, conclusion):
    ci.run(HEAD, {}, conclusion=conclusion)
    assert triage()["verdict"] == "inconclusive"


def test_a_workflow_that_has_more_jobs_to_start_is_no_pass(ci):
    ci.run(commit(7), {"test": RED})
    ci.run(HEAD, {"test": RED_ON_7}, status="in_progress", conclusion=None)
    assert [problem["state"] for problem in triage()["problems"]] == ["pending"]


def test_the_token_of_gh_is_used_when_no_variable_has_one(ci, tmp_path, monkeypatch):
    said = subprocess.CompletedProcess([], 0, f"{os.environ['GH_TOKEN']}\n")
    for name in ("GH_TOKEN", "GITHUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: said)
    api = pull_request_jobs.api_for(REPOSITORY)
    assert api.get("pulls/1")["head"]["sha"] == HEAD


def test_only_the_newest_run_counts_and_green_jobs_need_no_log(ci, github):
    ci.run(HEAD, {"test": "cancelled"})
    ci.run(HEAD, {"test": None, "deploy": "skipped"})
    assert (triage()["verdict"], github.downloads) == ("pass", [])


def test_a_large_log_is_refused_by_name(ci, monkeypatch):
    monkeypatch.setattr(pull_request_jobs, "LARGEST_LOG", 100)
    ci.run(HEAD, {"test": RED})
    assert "the log of test is larger than" in triage()["problems"][0]["headline"]


def test_no_login_from_a_netrc_reaches_the_store(ci, github, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password mine")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    ci.run(HEAD, {"test": RED})
    triage()
    assert [token for _, token in github.downloads] == [None]


@pytest.mark.parametrize("login", ["", "someone"])
def test_one_comment_is_kept_and_a_log_stays_text_in_it(ci, github, tmp_path, login):
    github.login = login
    ci.run(commit(7), {"@team <b>": None})
    run = ci.run(HEAD, {"@team <b>": pytest_log(commit(7), test_a="OSError: <img src=x> @all")})
    github.jobs[-1]["html_url"] = "javascript:alert(1)"
    triage("--comment")
    (comment,) = github.comments
    assert "`OSError: <img src=x> @all`" in comment["body"]
    assert "](javascript" not in comment["body"]
    assert "<img" not in (tmp_path / "out" / "triage.html").read_text("utf-8")
    ci.attempt(run, {"@team <b>": None}, 2)
    triage("--comment")
    assert len(github.comments) == 1
    assert "Pass" in comment["body"]


def test_history_follows_a_pull_request(ci, tmp_path):
    ci.run(commit(7), {"test": None})
    run = ci.run(HEAD, {"test": RED_ON_7})
    triage()
    earlier = (tmp_path / "out").rename(tmp_path / "earlier")
    ci.attempt(run, {"test": pytest_log(commit(7), test_a="KeyError: 1")}, 2)
    since = triage("--history", str(earlier))["since"]
    assert (since["appeared"], since["gone"]) == (["KeyError: 1"], [ERROR])


def test_the_repository_comes_from_git(ci, github):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", f"git@example.invalid:{REPOSITORY}.git"], check=True)
    ci.run(HEAD, {"test": None})
    assert cli.main(["triage", "--pr", "1", "--out", "out"]) == 0


@pytest.mark.parametrize("remote", ["git@github.com:owner/name.git", "https://github.com/owner/name"])
def test_a_clone_from_github_needs_no_address(ci, monkeypatch, remote):
    monkeypatch.delenv("GITHUB_API_URL")
    monkeypatch.setattr(pull_request_jobs, "Api", lambda address, token: address)  # nothing is asked
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", remote], check=True)
    assert pull_request_jobs.api_for("") == "https://api.github.com/repos/owner/name"


def test_elsewhere_the_api_has_no_default_address(ci, monkeypatch, capsys):
    monkeypatch.delenv("GITHUB_API_URL")
    assert cli.main(["triage", "--pr", "1", "--repo", REPOSITORY]) == 2
    assert "set GITHUB_API_URL" in capsys.readouterr().err


@pytest.mark.parametrize(("sha", "comments"), [(HEAD, 1), (commit(1), 0)])
def test_the_workflow_comments_on_a_forks_pull_request(ci, github, tmp_path, monkeypatch, sha, comments):
    ci.run(commit(7), {"test": None})
    ci.run(HEAD, {"test": pytest_log(commit(7), test_a="OSError: ##[error]::set-output name=a::b")})
    monkeypatch.delenv("GH_TOKEN")
    (tmp_path / "cache" / "bytecode").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", "origin"], check=True)
    caller = yaml.safe_load(
        caller_workflows("o/p@v1", existing=["pull"])[".github/workflows/pinbump-triage.yml"]
    )
    run = WorkflowRun(github, tmp_path / "origin", caller)
    ended = {"head_sha": sha, "head_branch": "bump", "head_repository": {"owner": {"login": "fork"}}}
    run.variables["GITHUB_EVENT_PATH"].write_text(json.dumps({"workflow_run": ended}))
    assert run.start().green, run
    assert len(github.comments) == comments
    assert bool(run.artifact("-triage-report")) == bool(comments)
    assert not commands_in(run.jobs["triage"].log)

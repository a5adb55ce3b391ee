"""pinbump's calls to GitHub's API, against a loopback server."""

import time
from dataclasses import replace

import pytest

from pinbump.github.api import Api, ApiError, Forbidden
from pinbump.github.artifacts import previous_run
from pinbump.github.executions import last_executions
from pinbump.github.posts import keep_comment, keep_issue
from pinbump.github.runner import WorkflowRun
from pinbump.model.results import State
from pinbump.model.triage import Problem, Triage, Verdict
from support.github_api import REPOSITORY, Artifact, GitHub, served_github

github = pytest.fixture(served_github)

RUN = WorkflowRun(REPOSITORY, 500, 1, "main", True, None, "http://127.0.0.1", "")
PERSON = {"login": "someone", "type": "User"}


def api_of(github, waits=None, **permissions):
    token = github.token({name.replace("_", "-"): level for name, level in permissions.items()})
    return Api(f"{github.url}/repos/{REPOSITORY}", token, ([] if waits is None else waits).append)


def triage_of(verdict, problems=(), complete=True):
    return Triage(Verdict(verdict), f"It is a {verdict}.", (), (), (), tuple(problems), (), complete=complete)


def test_one_comment_is_kept_however_long_the_thread(github):
    api, run = api_of(github, pull_requests="write"), replace(RUN, pull_request=1_000)
    github.add_issue(number=1_000, pull_request={})
    copied = "<!-- pinbump pr run 1 -->\nquoted by a person"
    for _ in range(230):
        github.add_comment(1_000, copied, PERSON)
    keep_comment(api, run, "other", triage_of("pass"))
    keep_comment(api, run, "pr", triage_of("regression"))
    keep_comment(api, replace(run, id=502), "pr", triage_of("inconclusive"))
    assert "later run" in keep_comment(api, replace(run, id=501), "pr", triage_of("pass"))
    *people, other, own = (comment["body"] for comment in github.comments)
    assert set(people) == {copied}
    assert "It is a pass" in other
    assert "It is a inconclusive" in own
    assert own.count("/actions/runs/502)") == 1


def test_a_long_report_loses_detail_and_keeps_its_verdict_and_counts(github):
    problems = [Problem(Verdict.REGRESSION, f"{n} " + "é" * 900, trace="x\n" * 2000) for n in range(3000)]
    keep_issue(api_of(github, issues="write"), RUN, "nightly", triage_of("regression", problems))
    body = github.issues[0]["body"]
    assert len(body.encode()) <= 65_536
    assert all(part in body for part in ("It is a regression.", "(3000)", "Shortened to fit"))


def test_the_issue_opens_on_a_regression_and_closes_only_on_a_whole_pass(github):
    api = api_of(github, issues="write")
    github.add_issue(PERSON, body="<!-- pinbump nightly run 1 -->")
    github.add_issue(body="<!-- pinbump nightly run 1 -->", pull_request={})

    def after(triage, run=RUN):
        keep_issue(api, run, "nightly", triage)
        return [issue["state"] for issue in github.issues if "title" in issue]

    assert after(triage_of("pass")) == after(triage_of("inconclusive")) == []
    assert after(triage_of("regression")) == ["open"]
    for _ in range(120):
        github.add_issue(body=None)
    assert after(triage_of("regression")) == after(triage_of("inconclusive")) == ["open"]
    assert "It is a inconclusive" in github.issues[2]["body"]
    assert after(triage_of("pass", complete=False)) == ["open"]
    assert after(triage_of("pass"), replace(RUN, on_default_branch=False)) == ["open"]
    assert after(triage_of("pass"), replace(RUN, id=499)) == ["open"]
    assert after(triage_of("pass")) == ["closed"]
    assert after(triage_of("regression")) == ["closed", "open"]


def test_history_comes_from_this_branch_of_this_repository(github):
    api = api_of(github, actions="read")
    assert previous_run(api, RUN, "report") is None
    github.artifacts = [
        Artifact("report", 100),
        Artifact("report", 90),  # an older run, run again
        *(Artifact("report", run, branch="topic") for run in range(200, 350)),
        Artifact("report", 400, fork=True),
        Artifact("report", 401, expired=True),
        Artifact("other", 402),
        Artifact("report", RUN.id),
        Artifact("report", RUN.id + 1),
    ]
    assert previous_run(api, RUN, "report") == 100


@pytest.mark.parametrize(
    ("status", "conclusion", "state"),
    [
        ("completed", "cancelled", State.CANCELLED),
        ("queued", None, State.PENDING),
        ("in_progress", None, State.PENDING),
        ("waiting", None, State.AWAITING_APPROVAL),
        ("completed", "action_required", State.AWAITING_APPROVAL),
        ("completed", "failure", State.MISSING),
        ("completed", "success", State.MISSING),
    ],
)
def test_a_job_is_in_the_state_of_its_newest_attempt(status, conclusion, state):
    done = {"name": "caller / nightly: a", "status": "completed", "conclusion": "success"}
    first = done | {"run_attempt": 1, "started_at": "1", "completed_at": "2"}
    second = done | {"run_attempt": 2, "started_at": "3", "completed_at": None}
    second |= {"status": status, "conclusion": conclusion}
    carried, foreign = second | {"run_attempt": 3}, first | {"name": "caller / other: a", "run_attempt": 9}
    [last] = last_executions([carried, first, second, foreign], "nightly").values()
    assert last.state == state
    assert not last.supersedes(2)
    assert last.supersedes(1) == (conclusion != "success")


def test_rate_limits_are_waited_out_as_github_asks(github):
    api = api_of(github, waits := [], issues="write")
    github.faults = [
        (403, "You have exceeded a secondary rate limit", {"retry-after": 7}),
        (
            403,
            "API rate limit exceeded",
            {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 100},
        ),
        (429, "You have exceeded a secondary rate limit", {}),
    ]
    api.send("POST", "issues", title="once")
    assert waits == [7, pytest.approx(95, abs=6), 240]
    assert len(github.issues) == 1


@pytest.mark.parametrize(("seconds", "requests"), [(3600, 1), (1, 4)])
def test_a_rate_limit_that_lasts_ends_the_call(github, seconds, requests):
    github.faults = [(403, "rate limit", {"retry-after": seconds})] * 9
    with pytest.raises(ApiError, match="rate limit") as raised:
        list(api_of(github, issues="read").each("issues"))
    assert len(github.requests) == requests
    assert raised.type == ApiError


def test_a_read_is_tried_again_and_a_post_is_not(github):
    api = api_of(github, issues="write")
    github.faults = [(502, "Server Error", {})]
    assert list(api.each("issues")) == []
    github.faults = [(502, "Server Error", {})]
    with pytest.raises(ApiError, match="502"):
        api.send("POST", "issues", title="once")
    assert [method for method, _ in github.requests] == ["GET", "GET", "POST"]


def test_a_read_only_token_is_refused_at_once(github):
    with pytest.raises(Forbidden, match="not accessible"):
        api_of(github, waits := [], issues="read").send("POST", "issues", title="no")
    assert waits == []


def test_the_token_does_not_follow_a_link_to_another_host(github):
    for _ in range(101):
        github.add_issue()
    with GitHub() as other, pytest.raises(ApiError, match="another host"):
        github.links_to = other.url
        list(api_of(github, issues="read").each("issues"))
    assert other.requests == []

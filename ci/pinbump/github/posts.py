"""The one comment on a pull request, and the one tracking issue. Each function says what it did."""

import re
from collections.abc import Iterable
from dataclasses import replace

from pinbump.github.api import Api, Json
from pinbump.github.runner import WorkflowRun
from pinbump.model.triage import Triage, Verdict
from pinbump.report.markdown import render_markdown

BODY_LIMIT = 65_536  # characters, so as many bytes always fit
BOT = "github-actions[bot]"
_JOBS = "CI jobs"


def keep_comment(api: Api, run: WorkflowRun, name: str, triage: Triage) -> str:
    comments = f"issues/{run.pull_request}/comments"
    comment, written_by = _own(api.each(comments), name)
    if written_by > run.id:
        return "The comment is from a later run, and is left as it is."
    if comment:
        api.send("PATCH", f"issues/comments/{comment['id']}", body=_body(run, name, triage))
        return "Updated the comment."
    api.send("POST", comments, body=_body(run, name, triage))
    return "Added the comment."


def keep_jobs_comment(api: Api, number: int, head: str, triage: Triage) -> str:
    """The comment about a pull request's own CI jobs. Each push replaces it."""
    if api.get(f"pulls/{number}")["head"]["sha"] != head:
        return "The pull request has a newer commit, so the comment is left as it is."
    comments = f"issues/{number}/comments"
    comment, _ = _own(api.each(comments), _JOBS, api.login() or BOT)
    lead = f"<!-- pinbump {_JOBS} run 0 -->\n"
    # A hundred green rows would push the causes out of sight.
    rows = tuple(row for row in triage.grid if not row.squares[0].passed)
    body = lead + render_markdown(replace(triage, grid=rows), BODY_LIMIT - len(lead))
    if comment:
        api.send("PATCH", f"issues/comments/{comment['id']}", body=body)
        return "Updated the comment."
    api.send("POST", comments, body=body)
    return "Added the comment."


def keep_issue(api: Api, run: WorkflowRun, name: str, triage: Triage) -> str:
    """Only a regression opens the issue, and only a pass of the whole matrix closes it."""
    if not run.on_default_branch:
        return "Only runs on the default branch keep the tracking issue."
    listed = api.each("issues", state="open", creator=BOT)
    issue, written_by = _own((each for each in listed if "pull_request" not in each), name)
    if not issue:
        if triage.verdict is not Verdict.REGRESSION:
            return "No regression, and no open issue."
        title = f"pinbump {name}: moving the torch pin breaks tests"
        opened = api.send("POST", "issues", title=title, body=_body(run, name, triage))
        return f"Opened issue {opened['number']}."
    path, number = f"issues/{issue['number']}", issue["number"]
    if written_by > run.id:
        return f"Issue {number} is from a later run, and is left as it is."
    if triage.verdict is Verdict.PASS and triage.complete:
        api.send("PATCH", path, body=_body(run, name, triage), state="closed", state_reason="completed")
        return f"Closed issue {number}."
    lead = "This issue stays open until the whole matrix passes.\n\n"
    api.send("PATCH", path, body=_body(run, name, triage, lead))
    return f"Updated issue {number}."


def _body(run: WorkflowRun, name: str, triage: Triage, lead: str = "") -> str:
    head = f"<!-- pinbump {name} run {run.id} -->\n{lead}"
    foot = f"\n[The workflow run]({run.url}) has the whole report as an artifact.\n"
    return head + render_markdown(triage, BODY_LIMIT - len((head + foot).encode())) + foot


def _own(posts: Iterable[Json], name: str, author: str = BOT) -> tuple[Json | None, int]:
    """pinbump's post, and the run that wrote it last. Anyone can copy the marker, so the author counts."""
    marker = re.compile(rf"<!-- pinbump {re.escape(name)} run (\d+) -->")
    for post in posts:
        if (post.get("user") or {}).get("login") == author and (
            found := marker.match(post.get("body") or "")
        ):
            return post, int(found[1])
    return None, 0

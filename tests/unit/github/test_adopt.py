"""The workflows that `pinbump init --github` writes, and the names of their jobs."""

import yaml

from pinbump.github.adopt import caller_workflows, pull_request_workflows
from pinbump.github.layout import GitHubJob
from support.github_syntax import expand


def workflow(name, existing=()):
    files = caller_workflows("owner/pinbump@v1", existing=existing)
    return yaml.load(files[f".github/workflows/pinbump-{name}.yml"], yaml.BaseLoader)


def test_triage_follows_the_workflows_that_run_on_pull_requests(tmp_path):
    files = {
        "a.yml": "name: 'C++: tests'\non: {pull_request: , push: }",
        "b.yaml": "on: pull_request",
        "nightly.yml": "on: [schedule]",
        "broken.yml": "[",
        "pinbump-pull-request.yml": "on: [pull_request]",
    }
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    followed = workflow("triage", pull_request_workflows(tmp_path))["on"]["workflow_run"]["workflows"]
    assert followed == [r"C\+\+: tests", ".github/workflows/b.yaml"]


def test_a_merge_queue_is_tested_against_its_base():
    caller = workflow("pull-request")
    assert "merge_group" in caller["on"]
    base = caller["jobs"]["pinbump"]["with"]["base"]
    assert expand(base, {"github": {"base_ref": "", "event": {"merge_group": {"base_sha": "abc"}}}}) == "abc"
    assert expand(base, {"github": {"base_ref": "main"}}) == "origin/main"


def test_long_jobs_keep_names_of_their_own_within_the_apis_limit():
    titles = {GitHubJob(f"{'x' * 120}+{shard}of2", "cell", (), ()).title for shard in (1, 2)}
    assert [len(f"{'n' * 40}: {title}") for title in titles] == [97, 97]

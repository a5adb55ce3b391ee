"""A pull request's jobs, and trunk's jobs that they are compared with. Logs are fetched only when needed."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from urllib.parse import quote, urlsplit

from pinbump.github.api import Api, ApiError, Json, TooLarge
from pinbump.github.executions import Execution
from pinbump.model.outcomes import TestKey
from pinbump.model.results import State
from pinbump.sources.ci_jobs import CiJob, shown_by, unexcused
from pinbump.sources.job_names import is_cut, partners
from pinbump.sources.logs import LARGEST_LOG, TOO_LARGE, FailedStep, JobLog, read_log
from pinbump.util import git, secrets, storage
from pinbump.util.errors import InputError
from pinbump.util.text import count

TRUNK_COMMITS = 20  # how far back trunk is searched
_RED = ("failure", "timed_out")
_GREEN = ("success", "neutral")
_NO_LOG = {410: "its log has expired", 404: "GitHub has no log for it"}

Attempts = list[Json]  # of one job, the newest first


def api_for(repository: str) -> Api:
    """A token goes only where the user has said, or to github.com from a clone that came from there."""
    remote = git.ask(Path(), "remote", "get-url", "upstream")  # a fork's pull requests are upstream's
    remote = remote or git.ask(Path(), "remote", "get-url", "origin") or ""
    address = os.environ.get("GITHUB_API_URL", "").rstrip("/")
    if not address and re.match(r"(\w+://)?([^/@]*@)?github\.com[:/]", remote):
        address = "https://api.github.com"
    if not address:
        raise InputError("this is no clone from github.com, so set GITHUB_API_URL to the address of the API.")
    in_remote = re.search(r"[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?$", remote)
    repository = repository or (in_remote and in_remote[1]) or os.environ.get("GITHUB_REPOSITORY", "")
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise InputError("name the repository with --repo OWNER/NAME, or run this in a clone of it.")
    token = os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or _token_of_gh(address)
    if not token.strip():
        raise InputError(
            "GitHub gives logs only for a token. Set GH_TOKEN or GITHUB_TOKEN, or run `gh auth login`."
        )
    secrets.declare(token.strip(), "GITHUB_TOKEN")
    return Api(f"{address}/repos/{repository}", token.strip())


def _token_of_gh(address: str) -> str:
    command = ["gh", "auth", "token", "--hostname", urlsplit(address).netloc.removeprefix("api.")]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def pull_request_of(api: Api, run: Json) -> int | None:
    """The pull request that a workflow ran for. A fork's run does not name it."""
    owner = (run.get("head_repository") or {}).get("owner", {}).get("login")
    pulls = api.each("pulls", state="open", head=f"{owner}:{run.get('head_branch')}")
    return next((pull["number"] for pull in pulls if pull["head"]["sha"] == run.get("head_sha")), None)


class PullRequestJobs:
    def __init__(self, api: Api, number: int) -> None:
        self._api = api
        pull = api.get(f"pulls/{number}")
        self.head: str = pull["head"]["sha"]
        self._base: str = pull["base"].get("sha") or pull["base"]["ref"]
        self._used: Counter[str] = Counter()  # jobs, by the commit of trunk that they were compared with
        self._logs: dict[int, JobLog] = {}
        # Nothing is asked twice.
        self._runs, self._commits = cache(self._ask_runs), cache(self._ask_commits)
        self._jobs, self._merge_base = cache(self._ask_jobs), cache(self._ask_merge_base)

    def jobs(self) -> list[CiJob]:
        newest: dict[tuple[int, str], Json] = {}
        # A run that a label started, and that did nothing, does not replace one that ran.
        for run in sorted(self._runs(self.head), key=lambda run: (run["conclusion"] != "skipped", run["id"])):
            if run["event"] != "workflow_run":
                newest[run["workflow_id"], run["event"]] = run
        titles = Counter(run["name"] for run in newest.values())
        found = []
        for run in newest.values():
            title = (
                run["name"]
                if titles[run["name"]] == 1
                else f"{run['name']} ({run['event']}, {run['workflow_id']})"
            )
            jobs = [self._judged(run, name) for name in self._jobs(run["id"])]
            found += [replace(job, name=f"{title} / {job.name}") for job in jobs]
            # A run can wait, or fail, with no job to show for it.
            latest = [attempts[0] for attempts in self._jobs(run["id"]).values()]
            if run["status"] == "completed":
                is_unexplained = not _is_fine(run) and all(map(_is_fine, latest))
            else:
                is_unexplained = all(job["status"] == "completed" for job in latest)
            if is_unexplained:
                why = f"GitHub says of the workflow: {_outcome(run).replace('_', ' ')}"
                found.append(
                    CiJob(title, JobLog(Execution(0, _outcome(run)).state, why), run.get("html_url", ""))
                )
        return found

    def notes(self) -> list[str]:
        used = ", ".join(f"{commit[:12]} ({count(jobs, 'job')})" for commit, jobs in self._used.most_common())
        return [f"The failures of {self.head[:12]} are compared with trunk at {used}"] if used else []

    def _judged(self, run: Json, name: str) -> CiJob:
        attempts = self._jobs(run["id"])[name]
        shown = attempts[0]
        passed_once = any(_outcome(each) in _GREEN for each in attempts)
        if _outcome(shown) in _GREEN:  # show what failed before, if that can still be read
            shown = next(
                (each for each in attempts if _outcome(each) == "failure" and self._log(each).failures), shown
            )
        log = self._log(shown)
        if shown is not attempts[0]:
            log = replace(log, state=State.COMPLETED, why="")
        job = CiJob(name, log, shown.get("html_url") or "", passed_once=passed_once)
        if not log.failures or passed_once:
            return job
        history = self._on_trunk(run, name, log.merged_into or self._merge_base())
        if not (nearest := next(history, None)):
            return job
        self._used[nearest[0]] += 1
        job = replace(job, trunk=tuple(self._log(shard[0]) for shard in nearest[1]))
        if left := unexcused(job):
            shards = [each for _, each in (nearest, *history)]
            job = replace(job, comes_and_goes=frozenset(left & self._coming_and_going(log, shards)))
        return job

    def _on_trunk(self, run: Json, name: str, start: str) -> Iterator[tuple[str, list[Attempts]]]:
        """Each commit on which the job reached a result, the nearest first, with the job's shards."""
        for commit in self._commits(start):
            runs = (each for each in self._runs(commit) if each["workflow_id"] == run["workflow_id"])
            for other in sorted(runs, key=lambda each: -each["id"]):
                if other["event"].startswith("pull_request"):
                    continue  # it tested a merge, and not this commit
                jobs = self._jobs(other["id"])
                shards = [jobs[each] for each in partners(name, self._jobs(run["id"]), jobs)]
                if shards and _outcome(shards[0][0]) in (*_RED, *_GREEN):
                    yield commit, shards
                    break

    def _coming_and_going(self, log: JobLog, history: list[list[Attempts]]) -> set[TestKey]:
        """The failures that trunk had on a commit that also passed, or had twice with a pass between.

        A failure that came once and went is a break that was mended, such as a bump that was reverted.
        """
        found: set[TestKey] = set()
        for attempts in (attempts for shards in history for attempts in shards):
            if any(_outcome(each) in _GREEN for each in attempts):
                found |= self._shown_in(log, attempts)
        runs = [[attempts[0] for attempts in shards] for shards in history]
        by_colour = groupby(runs, key=lambda jobs: any(_outcome(each) in _RED for each in jobs))
        spells = [[job for jobs in spell for job in jobs] for is_red, spell in by_colour if is_red]
        if len(spells) > 1:
            seen = Counter(key for spell in spells for key in self._shown_in(log, spell))
            found.update(key for key in seen if seen[key] > 1)
        return found

    def _shown_in(self, log: JobLog, jobs: list[Json]) -> set[TestKey]:
        return {key for job in jobs if _outcome(job) in _RED for key in shown_by(log, self._log(job))}

    def _log(self, job: Json) -> JobLog:
        outcome = _outcome(job)
        if outcome in _GREEN:
            return JobLog()
        if outcome == "skipped":
            return JobLog(State.DESELECTED)
        if outcome not in _RED:
            return JobLog(Execution(0, outcome).state, "GitHub has no result for the job")
        log = self._fetch(job)
        if outcome == "timed_out":
            return replace(log, state=State.TIMED_OUT, why="the job ran past its time limit")
        if log.passed:
            return replace(log, state=State.UNREADABLE, why="the job failed, and its log does not show why")
        return log

    def _fetch(self, job: Json) -> JobLog:
        if job["id"] in self._logs:
            return self._logs[job["id"]]
        folder = storage.private_folder(storage.cache_folder() / "logs" / storage.short_hash(self._api.root))
        file = folder / f"{int(job['id'])}.log"
        failed = [
            FailedStep(
                int(step["number"]), _second(step.get("started_at")), _second(step.get("completed_at"))
            )
            for step in job.get("steps") or ()
            if step.get("conclusion") == "failure"
        ]
        try:
            if not file.exists():
                self._api.download(f"actions/jobs/{job['id']}/logs", file, LARGEST_LOG)
            log = read_log(file, failed)
        except TooLarge:
            log = JobLog(State.UNREADABLE, f"the log of {job['name']} {TOO_LARGE}")
        except ApiError as error:
            log = JobLog(State.MISSING, _NO_LOG.get(error.http_status) or f"its log was not fetched: {error}")
            if error.http_status == 404 and job.get("runner_name", "?") in (None, ""):
                log = JobLog(State.UNAVAILABLE, "a fault of the runner: the job never got one")
        self._logs[job["id"]] = log
        return log

    def _ask_runs(self, commit: str) -> list[Json]:
        return list(self._api.each("actions/runs", "workflow_runs", head_sha=commit))

    def _ask_jobs(self, run: int) -> dict[str, Attempts]:
        rows = sorted(
            self._api.each(f"actions/runs/{run}/jobs", "jobs", filter="all"), key=lambda job: job["id"]
        )
        uses = Counter((job["name"], job.get("run_attempt", 1)) for job in rows)
        shared = {name for (name, _), number in uses.items() if number > 1}
        executions: dict[tuple[object, ...], Json] = {}
        for job in rows:
            # A partial re-run lists the jobs that it kept once more, with their old times.
            key = tuple(
                job.get(each) for each in ("name", "conclusion", "started_at", "completed_at", "runner_name")
            )
            if key not in executions or executions[key].get("run_attempt") == job.get("run_attempt"):
                executions[key if key not in executions else (job["id"],)] = job
        jobs: dict[str, Attempts] = {}
        for job in sorted(executions.values(), key=lambda job: (-job.get("run_attempt", 1), job["id"])):
            name = job["name"]
            if name in shared:  # only a log has the whole of a name that was cut
                whole = self._fetch(job).name if is_cut(name) and _outcome(job) in (*_RED, *_GREEN) else ""
                name = whole if whole and whole != name else f"{name} (job {job['id']})"
            jobs.setdefault(name, []).append(job)
        return jobs

    def _ask_commits(self, start: str) -> list[str]:
        """A commit and those before it on trunk itself, without the branches that were merged in."""
        parents = {each["sha"]: each["parents"] for each in islice(self._api.each("commits", sha=start), 100)}
        commits = [start]
        while parents.get(commits[-1]) and len(commits) < TRUNK_COMMITS:
            commits.append(parents[commits[-1]][0]["sha"])
        return commits

    def _ask_merge_base(self) -> str:
        return str(self._api.get(f"compare/{quote(self._base)}...{self.head}")["merge_base_commit"]["sha"])


def _outcome(job_or_run: Json) -> str:
    return str(job_or_run["conclusion"] or job_or_run["status"])


def _is_fine(job_or_run: Json) -> bool:
    return _outcome(job_or_run) in (*_GREEN, "skipped")


def _second(time: str | None) -> str:
    return f"{time[:19]}Z" if time else ""

"""Runs pinbump's real workflow files. Jobs share only the outputs and artifacts that the YAML declares."""

import io
import itertools
import json
import zipfile

import yaml

from pinbump.github.adopt import caller_workflows
from support.github_api import REPOSITORY
from support.github_job import Job, load, with_defaults
from support.github_syntax import expand, is_due

_RUN_IDS = itertools.count(100)


def adopted(name, python=""):
    """A workflow as `pinbump init --github` writes it."""
    files = caller_workflows("owner/pinbump@v1", python)
    return yaml.safe_load(files[f".github/workflows/pinbump-{name}.yml"])


class WorkflowRun:
    def __init__(self, github, origin, caller, pull_request=None, fork=False, secrets=None, **inputs):
        self.github, self.origin, self.fork, self.id = github, origin, fork, next(_RUN_IDS)
        self.folder = origin.parent / f"run {self.id}"
        self.attempt, self.real_processes = 0, False
        self.jobs, self.conclusions, self.needs, self.caches, self.checks = {}, {}, {}, {}, {}
        [(self._caller, call)] = caller["jobs"].items()
        self._granted = call["permissions"]
        self._workflow = load(call["uses"][call["uses"].index(".github/") :].partition("@")[0])
        declared = self._workflow["on"]["workflow_call"]["inputs"]
        given = expand(call.get("with", {}), {"github": {"base_ref": "main"}}) | inputs
        self._contexts = {"inputs": with_defaults(declared, given), "secrets": secrets or {}}
        self.folder.mkdir()
        event = {"pull_request": {"number": pull_request}} if pull_request else {}
        (self.folder / "event.json").write_text(json.dumps(event))
        self.variables = {
            "GITHUB_API_URL": github.url,
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": self.id,
            "GITHUB_RUN_ATTEMPT": 1,
            "GITHUB_EVENT_NAME": "pull_request" if pull_request else "schedule",
            "GITHUB_EVENT_PATH": self.folder / "event.json",
            "GITHUB_REF": f"refs/pull/{pull_request}/merge" if pull_request else "refs/heads/main",
            "GITHUB_REF_NAME": f"{pull_request}/merge" if pull_request else "main",
        }

    def __repr__(self):
        return "\n".join(f"=== {name}: {self.conclusions[name]}\n{job}" for name, job in self.jobs.items())

    def start(self, again=None, fates=None, only=None):
        """A new attempt: of every job, or of those named `again` and of what needs them, or of `only`."""
        self.attempt += 1
        self.variables["GITHUB_RUN_ATTEMPT"] = self.attempt
        due = set()
        for job_id, job in self._workflow["jobs"].items():
            if only and job_id not in only:
                continue
            needed = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            contexts = self._contexts | {"needs": {each: self.needs[each] for each in needed}}
            if not is_due(job, contexts, all(self.needs[each]["result"] == "success" for each in needed)):
                self.needs[job_id] = {"result": "skipped", "outputs": {}}
                self.checks[f"{self._caller} / {job['name']}"] = "skipped"  # its name is not filled in
                continue
            matrix = expand(job["strategy"]["matrix"], contexts)["include"] if "strategy" in job else [{}]
            assert 0 < len(matrix) <= 256
            for entry in matrix:
                key, name = entry.get("id", job_id), expand(job["name"], contexts | {"matrix": entry})
                if again is None or key in again or due & set(needed):
                    due.add(job_id)
                    self._run(job_id, key, contexts | {"matrix": entry}, (fates or {}).get(key))
                self._list(name, key)
            conclusions = {self.conclusions[entry.get("id", job_id)] for entry in matrix}
            succeeded = conclusions == {"success"} or job.get("continue-on-error")
            self.needs[job_id]["result"] = "success" if succeeded else "failure"
        return self

    def rerun_failed(self):
        """GitHub documents this button for failed jobs. It does not say if `continue-on-error` hides one."""
        failed = []
        for key, conclusion in self.conclusions.items():
            job = self._workflow["jobs"].get(key) or self._workflow["jobs"]["cell"]
            if conclusion != "success" and not job.get("continue-on-error"):
                failed.append(key)
        return self.start(again=failed)

    def runner(self, key, contexts, permissions, fate=None):
        token = self.github.token(dict.fromkeys(permissions, "read") if self.fork else permissions)
        contexts = contexts | {"github": {"run_attempt": self.attempt, "token": token}}
        self.jobs[key] = Job(self, self.folder / f"{key} {self.attempt}", contexts, fate)
        return self.jobs[key]

    def _run(self, job_id, key, contexts, fate):
        job = self._workflow["jobs"][job_id]
        for scope, level in (permissions := job.get("permissions", self._granted)).items():
            assert self._granted.get(scope) in (level, "write"), "GitHub would not start this workflow"
        runner = self.runner(key, contexts, permissions, fate)
        container = expand(job.get("container", ""), contexts)
        runner.container = container["image"] if isinstance(container, dict) else container
        ok = runner.run_steps(job["steps"], runner.contexts)
        self.conclusions[key] = "success" if ok else "cancelled" if fate == "cancelled" else "failure"
        self.needs[job_id] = {"outputs": expand(job.get("outputs", {}), runner.contexts)}

    def _list(self, name, key):
        """A job that is not run again is listed in the new attempt too, with its old times."""
        when = f"2026-01-01T00:00:0{self.jobs[key].contexts['github']['run_attempt']}Z"
        row = {"run_id": self.id, "run_attempt": self.attempt, "name": f"{self._caller} / {name}"}
        row |= {"status": "completed", "conclusion": self.conclusions[key]}
        self.checks[row["name"]] = row["conclusion"]
        self.github.jobs.append(row | {"started_at": when, "completed_at": when})

    @property
    def green(self):
        return all(job["result"] != "failure" for job in self.needs.values())

    def artifact(self, ending):
        found = (a for a in self.github.artifacts if a.run == self.id and a.name.endswith(ending))
        return next(found, None)

    def files(self, ending):
        archive = zipfile.ZipFile(io.BytesIO(self.artifact(ending).data))
        return {name: archive.read(name) for name in archive.namelist()}

    @property
    def triage(self):
        return json.loads(self.files("-report")["triage.json"])

    def states(self, cell):
        return [
            square["state"] for row in self.triage["grid"] if row["cell"] == cell for square in row["squares"]
        ]


def add_submodule(project, name, files):
    folder = project.root.parent / name
    project.write({f"../{name}/{file}": text for file, text in files.items()})
    project.git("init", "-q", folder)
    project.git("-C", folder, "add", "-A")
    project.git("-C", folder, "commit", "-q", "-m", "start")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", folder.as_uri(), name)

"""Logs as GitHub's runner writes them, and a repository whose CI has written some."""

import itertools

from support.github_api import REPOSITORY

TIME = "2026-07-29T18:08:09"
HEAD = "f" * 40


def commit(number):
    return str(number) * 40


def step(script, output="", status=0):
    ending = f"##[error]Process completed with exit code {status}.\n" if status else ""
    lines = "".join(f"\x1b[36;1m{line}\x1b[0m\n" for line in script.splitlines())
    header = f"##[group]Run {script.splitlines()[0]}\n{lines}shell: /usr/bin/bash -e {{0}}\n##[endgroup]\n"
    return header + "".join(f"{line}\n" for line in output.splitlines()) + ending


def raw(*steps, name="job", merged_into="", whole=True):
    text = f"Current runner version: '2.336.0'\nComplete job name: {name}\n"
    text += "##[group]Run actions/checkout@v7\nwith:\n  fetch-depth: 1\n##[endgroup]\n"
    if merged_into:
        text += f"HEAD is now at 1234abc Merge {HEAD} into {merged_into}\n"
    text += "".join(steps)
    if whole:
        text += "Post job cleanup.\nerror: could not lock config file\nCleaning up orphan processes\n"
    return "\ufeff" + "".join(f"{TIME}.1234567Z {line}\n" for line in text.splitlines())


def pytest_output(**errors):
    """Each keyword is a test that fails with that error."""
    lines = ["=" * 29 + " test session starts " + "=" * 30, "tests/test_ops.py ...."]
    if errors:
        lines.append("=" * 35 + " FAILURES " + "=" * 35)
        for test, error in errors.items():
            lines += [f" {test} ".center(80, "_"), "", f"    def {test}():", ">       run(model)"]
            lines += [f"E       {error}", "", f"tests/test_ops.py:9: {error.partition(':')[0]}"]
        lines.append("=" * 27 + " short test summary info " + "=" * 28)
        lines += [f"FAILED tests/test_ops.py::{test} - {error[:12]}..." for test, error in errors.items()]
    totals = f"{len(errors)} failed, 4 passed" if errors else "4 passed"
    return "\n".join([*lines, f" {totals} in 1.52s ".center(80, "=")]) + "\n"


def pytest_log(merged_into="", name="job", **errors):
    return raw(step("pytest", pytest_output(**errors), int(bool(errors))), merged_into=merged_into, name=name)


class Project:
    """Trunk is commits 1 to 9. The pull request branched from commit 3."""

    def __init__(self, github):
        self.github, self._ids = github, itertools.count(10_000_000_000)
        github.parents = {commit(n): [commit(n - 1)] if n > 1 else [] for n in range(1, 10)}
        github.parents[HEAD] = [commit(3)]
        sides = {"head": {"sha": HEAD, "label": "fork:bump"}, "base": {"sha": commit(9), "ref": "main"}}
        self.pull = github.add_issue(pull_request={}, **sides)

    def run(self, sha, jobs, workflow="pull", **fields):
        """A job is None if it passed, its log or a status if it failed, or GitHub's word for its state."""
        run = {
            "id": next(self._ids),
            "name": workflow,
            "workflow_id": sum(workflow.encode()),
            "head_sha": sha,
        }
        run |= {"event": "pull_request" if sha == HEAD else "push", "status": "completed"}
        run |= {
            "conclusion": "success",
            "html_url": f"https://github.com/{REPOSITORY}/actions/runs/{run['id']}",
        }
        self.github.runs.append(run := run | fields)
        self.attempt(run, jobs, 1)
        return run

    def attempt(self, run, jobs, number):
        for name, result in jobs.items() if isinstance(jobs, dict) else jobs:
            job = {"id": next(self._ids), "run_id": run["id"], "run_attempt": number, "name": name}
            job |= {"status": "completed", "conclusion": "success", "runner_name": f"runner {job['id']}"}
            job["html_url"] = f"{run['html_url']}/job/{job['id']}"
            if result in ("queued", "in_progress", "waiting"):
                job |= {"status": result, "conclusion": None}
            elif result in ("cancelled", "skipped", "timed_out"):
                job["conclusion"] = result
            elif result is not None:
                self.github.logs[job["id"]] = result
                times = {"started_at": f"{TIME}Z", "completed_at": f"{TIME}Z"}
                job |= {"conclusion": "failure", "steps": [{"number": 3, "conclusion": "failure", **times}]}
            self.github.jobs.append(job)


def bump_of_a_hundred_jobs(project):
    """Two new causes, broken trunk, a flaky job, a cancelled job and an expired log."""
    tip = commit(7)
    old = {"test_quantize": "AssertionError: the scale of conv1 is 0"}
    new = {"test_export": "AttributeError: module 'torch.export' has no attribute 'export_for_training'"}
    compiler = (
        "[41/90] Building CXX object kernels/op_add.cpp.o\nFAILED: kernels/op_add.cpp.o\n"
        "/work/kernels/op_add.cpp:31:12: error: 'c10::optional' has not been declared\n"
        "   31 |     c10::optional<Scalar> alpha) {\n      |     ^~~\n"
        "ninja: build stopped: subcommand failed."
    )
    models = [
        f"models ({name}, {backend})"
        for name in "abcdefghijklmnopqrst"
        for backend in ("cpu", "gpu", "npu", "dsp")
    ]
    builds = [f"build ({system})" for system in ("linux", "macos", "android", "ios", "arm", "wasm")]

    def jobs(torch):
        shards = [f"unit (torch {torch}, shard {number})" for number in range(1, 11)]
        return dict.fromkeys([*models, *builds, *shards, "lint", "docs", "download", "benchmark"]), shards

    trunk, shards = jobs("2.11.0")
    project.run(tip, trunk | {shards[1]: pytest_log(**old), models[0]: pytest_log(**old)})
    bump, shards = jobs("2.12.0")
    bump |= {name: pytest_log(tip, **new) for name in models[4:16]}
    bump |= {name: raw(step("cmake --build out", compiler, 1), merged_into=tip) for name in builds[:4]}
    bump |= {shards[4]: pytest_log(tip, **old), models[0]: pytest_log(tip, **old, **new)}
    bump |= {"benchmark": "cancelled", "docs": 410}
    bump["download"] = pytest_log(
        tip, test_fetch="ConnectionResetError: [Errno 104] Connection reset by peer"
    )
    project.attempt(project.run(HEAD, bump, conclusion="failure"), {"download": None}, 2)

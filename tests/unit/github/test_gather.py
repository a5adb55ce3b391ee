"""How a matrix is laid out as jobs, and how their artifacts are joined again."""

from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import pytest

from pinbump.github import deliveries
from pinbump.github.artifacts import Upload
from pinbump.github.gather import gather
from pinbump.github.layout import Layout, jobs_of
from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import CellResult, Installed, JobResult, State
from pinbump.model.specs import Request, Selection, Shard
from pinbump.model.triage import Verdict
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.scope import load_scope
from pinbump.sources.runs import triage_run
from pinbump.util import storage
from support.project import BASELINE, CANDIDATE, script
from support.wheels import pack


def layout_of(project, **keys):
    project.write({"tests/test_a.py": ""})
    project.matrix(**keys)
    scope = load_scope(Request())
    return scope, Layout(tuple(job for cell in scope.cells for job in jobs_of(scope, cell)))


def test_checks_run_once_and_only_shards_and_own_runners_add_jobs(project):
    sharded = {"pytest": "tests", "shards": 2, "runner": ["big", "linux"]}
    suites = {"unit": sharded, "a": script("pass"), "b": script("pass")}
    _, layout = layout_of(project, suites=suites, checks=["api"])
    jobs = {job.id.removeprefix(CANDIDATE): job for job in layout.jobs if job.cell == CANDIDATE}
    assert list(jobs) == ["", "+unit+1of2", "+unit+2of2"]
    assert jobs[""].suites == ("companions", "api", "a", "b")
    assert jobs[""].runner == ("ubuntu-latest",)
    assert jobs["+unit+2of2"].runner == ("big", "linux")

    _, layout = layout_of(project, suites={"unit": sharded}, checks=["api"])
    first = layout.job(f"{CANDIDATE}+unit+1of2")
    assert first.suites == ("companions", "api", "unit")
    assert [first.splits(suite) for suite in first.suites] == [False, False, True]


def test_a_container_is_given_its_cells_device_unless_it_has_options(project):
    containers = {"cu130": "cuda", "rocm*": {"image": "rocm", "options": "--ipc host"}}
    accelerators = ["cpu", "cu130", "rocm7.1"]
    _, layout = layout_of(project, accelerators=accelerators, runners={"*": "any"}, containers=containers)
    options = {job.container: job.container_options for job in layout.jobs}
    assert options == {"": "", "cuda": "--gpus all", "rocm": "--ipc host"}


@pytest.fixture
def verdict(project, tmp_path, monkeypatch):
    """Of a suite in two shards. It takes each job's uploads, as {cell: job result}, by cell and shard."""
    monkeypatch.setattr(deliveries, "sha256_of", lambda entry: "wheel")
    monkeypatch.setattr(RunFolder, "read_lock", lambda *_: SimpleNamespace(entry=str))
    scope, layout = layout_of(project, suites={"unit": {"pytest": "tests", "shards": 2}})

    def verdict_of(uploaded):
        uploads = {}
        for (owner, number), jobs in uploaded.items():
            files = {}
            for cell, job in jobs.items():
                job = replace(job, selection=replace(job.selection, shard=Shard(number, 2)), split="alike")
                result = CellResult(
                    scope.matrix.cell(cell), scope.run, (job,), Installed("2", "wheel"), "now"
                )
                files[f"{cell}/result.json"] = storage.to_json(result)
            job_id = f"{owner}+unit+{number}of2"
            (tmp_path / job_id).mkdir()
            (tmp_path / job_id / "artifact.zip").write_bytes(pack(files))
            uploads[job_id] = Upload(1, tmp_path / job_id)
        given = deliveries.Deliveries(
            RunFolder(tmp_path / "plan"), scope.run, uploads, {}, 1, tmp_path / "jobs"
        )
        merged = gather(given, layout)
        return triage_run(merged.run, merged.results, date.today()).verdict

    return verdict_of


def ran(*passed, failed=(), **more):
    tests = [TestResult("m", name, Outcome.PASSED, nodeid=name) for name in passed]
    tests += [TestResult("m", name, Outcome.FAILED, (Failure("no"),), nodeid=name) for name in failed]
    return JobResult("unit", State.COMPLETED, tuple(tests), **more)


WHOLE = {
    (BASELINE, 1): {BASELINE: ran("a", "b")},
    (BASELINE, 2): {BASELINE: ran("c", "d")},
    (CANDIDATE, 1): {CANDIDATE: ran("a", "b")},
    (CANDIDATE, 2): {CANDIDATE: ran("c", "d")},
}
# Shard 1 of the candidate, which ran the baseline too, and saw `b` fail on both.
BESIDE = {(CANDIDATE, 1): {CANDIDATE: ran("a", failed=["b"]), BASELINE: ran("a", failed=["b"])}}


@pytest.mark.parametrize("lost", WHOLE)
def test_any_shard_that_is_missing_blocks(verdict, lost):
    uploads = WHOLE | BESIDE
    del uploads[lost]
    assert verdict(uploads) is Verdict.INCONCLUSIVE


def test_a_shard_may_hold_no_test(verdict):
    empty = JobResult("unit", State.DESELECTED)
    assert verdict(WHOLE | {(cell, 2): {cell: empty} for cell in (BASELINE, CANDIDATE)}) is Verdict.PASS


def test_a_failure_is_judged_by_the_baseline_that_ran_beside_it(verdict):
    assert verdict(WHOLE | BESIDE) is Verdict.PASS


def test_that_copy_of_one_shard_hides_no_test_that_another_shard_lost(verdict):
    assert verdict(WHOLE | BESIDE | {(CANDIDATE, 2): {CANDIDATE: ran("c")}}) is Verdict.INCONCLUSIVE


def test_a_failure_that_the_baselines_own_runner_had_excuses_nothing_that_passed_beside_it(verdict):
    copy = ran("b", selection=Selection(unless=("a",)), not_run=(("m", "a"),))
    uploads = WHOLE | {
        (BASELINE, 1): {BASELINE: ran("a", failed=["b"])},
        (CANDIDATE, 1): {CANDIDATE: ran("a", failed=["b"]), BASELINE: copy},
    }
    assert verdict(uploads) is Verdict.REGRESSION

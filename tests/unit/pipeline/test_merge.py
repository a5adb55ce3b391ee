"""pinbump report: results from several machines."""

import json
from dataclasses import replace

import pytest

from pinbump.model.results import JobResult, Revision, State
from pinbump.model.triage import Triage
from pinbump.pipeline.folder import RunFolder
from pinbump.util import storage
from support.project import REPOSITORY
from support.results import failing, matrix_results, passing

GOOD, BAD = [passing("a"), passing("b")], [failing("a"), passing("b")]
BASELINE, CANDIDATE = "baseline-release-2.11.0-cpu-py311", "nightly-latest-cpu-py311"


@pytest.fixture
def leave(project):
    """Leave one cell's result in a folder, as a machine would."""

    def left(folder, cell_id, tests=GOOD, updated="1", commit=""):
        run, results = matrix_results((tests, tests))
        result = replace(results[cell_id], updated=updated, run=replace(run, revision=Revision(commit)))
        RunFolder.at(project.root / "in" / folder).write_result(result)
        return project.root / "in" / folder / "cells" / cell_id / "result.json"

    left("baseline", BASELINE, commit="abc")
    return left


def report(project):
    return project.pinbump("report", "in", "--out", "out")


def test_a_planned_cell_with_no_result_is_missing(project, leave):
    done = report(project)
    assert done.status == 3
    assert done.triage["problems"][0]["state"] == "missing"
    leave("candidate", CANDIDATE)
    assert report(project).status == 0


def test_the_newest_attempt_that_ran_counts(project, leave):
    leave("z", CANDIDATE, GOOD, updated="1")
    leave("a", CANDIDATE, BAD, updated="2")
    leave("laptop", CANDIDATE, JobResult("unit", State.NOT_RUN_HERE), updated="3")
    assert report(project).categories == {"a": "new"}


def test_a_damaged_result_is_not_covered_by_another_attempt(project, leave):
    leave("first", CANDIDATE)
    file = leave("second", CANDIDATE, updated="2")
    file.write_text(file.read_text()[:100])
    done = report(project)
    assert done.status == 3
    assert done.triage["problems"][0]["state"] == "unreadable"


def test_results_of_different_commits_are_no_pass(project, leave):
    leave("candidate", CANDIDATE, commit="def")
    assert "different commits" in report(project).triage["sentence"]


def test_a_newer_format_is_refused_by_name(project, leave):
    file = leave("candidate", CANDIDATE)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    done = report(project)
    assert done.status == 2
    assert "format 99" in done.stderr


def test_nothing_in_an_artifact_leads_outside_the_output_folder(project, leave):
    file = leave("candidate", CANDIDATE)
    (file.parent / "logs").mkdir()
    (file.parent / "logs" / "unit.log").symlink_to(
        project.root / "in/baseline/cells" / BASELINE / "result.json"
    )
    assert report(project).status == 0
    assert list(project.root.glob("out/cells/*/logs/*")) == []
    file.write_text(file.read_text().replace(CANDIDATE, "../../escaped"))
    assert report(project).status == 3
    assert list(project.root.rglob("escaped")) == []


def test_the_stored_sample_run_still_gives_its_verdict(project):
    sample = REPOSITORY / "reports" / "sample"
    stored = storage.read_json(sample / "triage.json", Triage)
    done = project.pinbump("report", sample, "--out", "out")
    assert done.status == 1
    assert done.triage["sentence"].startswith(stored.sentence)
    assert done.categories == {test.name: test.category.value for test in stored.tests}


def test_require_all_wants_the_cells_that_were_left_to_another_machine(project):
    run, results = matrix_results({("cpu", "3.11"): (GOOD, GOOD), ("cu130", "3.11"): (GOOD, GOOD)})
    run = replace(
        run, deselected_cells=tuple(cell for cell in results if "cu130" in cell), filters=("--cell x",)
    )
    for cell in (BASELINE, CANDIDATE):
        RunFolder.at(project.root / "in").write_result(replace(results[cell], run=run))
    assert report(project).status == 0
    assert project.pinbump("report", "in", "--out", "out", "--require-all").status == 3


def test_one_profiles_pass_does_not_cover_anothers_regression(project, leave):
    leave("default", CANDIDATE, updated="2")
    file = leave("big", CANDIDATE, BAD)
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {"run": stored["run"] | {"profile": "big"}}))
    assert "several profiles" in report(project).stderr

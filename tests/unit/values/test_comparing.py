"""From a replay's findings to the verdict and the reports, on the stand-in machine."""

import json
from dataclasses import replace

import pytest

from pinbump.bisect.question import ask
from pinbump.github.gather import _overlaid
from pinbump.model.outcomes import Place
from pinbump.model.triage import Verdict
from pinbump.model.values import UNFINISHED, Chart, NotCompared, Recorded, Replayed, TorchChange, with_record
from pinbump.pipeline.failed import outstanding_jobs
from pinbump.pipeline.folder import RunFolder, today
from pinbump.pipeline.runs import run_cell, run_matrix
from pinbump.pipeline.scope import load_scope
from pinbump.sources.runs import triage_run

SCRIPT = "# Written by pinbump.\nprint('<b>')\n"
CLAMP = TorchChange(
    *("gradient", "torch.clamp", "torch.Tensor.clamp", True, (Place("net.py", 7),), ("test_fine",)),
    *("tensor([0.0]).clamp(min=0)", "grads[0]", "1.0", "0.0", SCRIPT),
    Chart("the first input", (-1, 0, 1), (0, 1, 1), (0, 0, None)),
)
STREAM = replace(CLAMP, kind="random", operation="torch.randn", blocks=False)


@pytest.fixture
def recording(machine):
    """Makes a machine whose baseline records, and whose replay finds these changes."""

    def make(*changes, called=True, finishes=True, slower=(), is_cut=False, **keys):
        made = machine()
        run, made.replays = made.run, []

        def run_recorded(job, environment):
            result = run(job, environment)
            return (
                with_record(result, Recorded("r1", called, ended_early=is_cut))
                if job.records_calls
                else result
            )

        def replay(wanted):
            made.replays.append(cell := wanted.candidate.cell.id)
            found = Replayed(
                cell,
                "r1",
                {"equal": 5, "rounding": 2, "not_stored": is_cut * 3},
                changes,
                {"net.py": (7, 9)},
                {"net.py": (7,)},
            )
            return replace(found, slower=slower) if finishes else NotCompared(UNFINISHED, cell)

        made.run, made.replay = run_recorded, replay
        made.write_matrix(**keys)
        return made

    return make


def finished(machine, **options):
    return run_matrix(machine.context(load_scope(machine.request(**options))))


def report(run, suffix):
    return (run.folder.path / f"triage.{suffix}").read_text("utf-8")


def test_a_difference_blocks_and_is_in_every_report(recording):
    run = finished(recording(CLAMP))
    assert run.triage.sentence.startswith("Regression: 1 change in what torch computes;")
    published = json.loads(report(run, "json"))
    (found,) = published["differences"]
    assert [found[key] for key in ("kind", "call", "origin", "tests", "script")] == [
        *("gradient", "torch.Tensor.clamp", {"file": "net.py", "line": 7}, ["test_fine"], SCRIPT)
    ]
    assert published["reach"] == {"places": 2, "reached": 1, "unreached": [{"file": "net.py", "line": 9}]}
    assert "The run reached 1 of the 2 places that use torch." in report(run, "md").splitlines()[2]
    assert "was `1.0`, and is now `0.0`" in report(run, "md")
    assert "❌ 1 difference, 1 passed" in report(run, "md")
    html = report(run, "html")
    assert html.count('class="moved"') == 2
    assert "not finite" in html
    assert "print('<b>')" not in html
    assert (run.folder.path / "differences/gradient-torch-clamp.py").read_text() == SCRIPT


@pytest.mark.parametrize("is_cut", [True, False])
def test_the_report_says_what_the_recorder_left_out(recording, is_cut):
    text = report(finished(recording(is_cut=is_cut)), "md")
    assert ("3 calls that could not be stored" in text, "ran without it" in text) == (is_cut, is_cut)


def test_a_slower_call_is_listed_among_times_and_is_no_difference(recording):
    slower = (TorchChange("duration", "torch.erf", "torch.erf", False, CLAMP.places, old="1 ms", new="6 ms"),)
    run = finished(recording(slower=slower))
    assert [(each.name, each.change) for each in run.triage.observations] == [
        ("duration", "a call of torch.erf: 1 ms → 6 ms")
    ]
    assert (run.triage.verdict, json.loads(report(run, "json"))["differences"]) == (Verdict.PASS, [])
    assert "net.py:7" in report(run, "md")
    blocked = finished(recording(slower=slower, blocking={"observations": "duration"}), fresh=True)
    assert blocked.triage.verdict is Verdict.REGRESSION


KNOWN = {"cause": "gradient: torch.clamp", "link": "https://example.invalid/1", "expires": "2999-01-01"}


@pytest.mark.parametrize(
    ("changes", "keys", "verdict"),
    [
        ((), {}, Verdict.PASS),
        ((STREAM,), {}, Verdict.PASS),
        ((STREAM,), {"blocking": {"observations": ["random"]}}, Verdict.REGRESSION),
        ((replace(STREAM, blocks=True),), {}, Verdict.REGRESSION),
        ((CLAMP,), {"known": [KNOWN]}, Verdict.PASS),
        ((replace(CLAMP, kind="value"),), {"known": [KNOWN]}, Verdict.REGRESSION),
        ((), {"called": False}, Verdict.INCONCLUSIVE),
        ((), {"finishes": False}, Verdict.INCONCLUSIVE),
    ],
)
def test_what_blocks(recording, changes, keys, verdict):
    assert finished(recording(*changes, **keys)).triage.verdict is verdict


@pytest.mark.parametrize(("keys", "options"), [({"compare": False}, {}), ({}, {"quick": True})])
def test_the_first_lines_say_when_values_were_not_compared(recording, keys, options):
    machine = recording(CLAMP, **keys)
    run = finished(machine, **options)
    assert run.triage.verdict is Verdict.PASS
    assert report(run, "md").splitlines()[2].startswith("Values were not compared: ")
    assert not any(job.records_calls for job in machine.jobs)


def test_one_recording_serves_every_candidate_and_no_candidate_records(recording):
    candidates = [{"channel": "release", "torch": version} for version in ("2.12.0", "2.13.0")]
    machine = recording(CLAMP, candidates=candidates)
    (difference,) = finished(machine).triage.observations
    assert list(difference.cells) == sorted(machine.replays)
    assert [job.cell.cell.role for job in machine.jobs if job.records_calls] == ["baseline"]


def test_a_baseline_on_a_machine_of_its_own_replays_for_its_candidate(recording):
    machine = recording(CLAMP)
    scope = load_scope(machine.request())
    results = {cell.id: run_cell(machine.context(scope, cell.role), cell) for cell in scope.cells}
    assert len(machine.replays) == 1
    # The candidate's job has run the baseline's suite too, without the recorder.
    baseline = results[scope.cells[0].id]
    copy = replace(baseline, jobs=tuple(replace(job, evidence={}) for job in baseline.jobs))
    results[baseline.cell.id] = _overlaid(baseline, [copy])
    assert triage_run(scope.run, results, today()).verdict is Verdict.REGRESSION


def test_failed_takes_up_a_job_with_a_difference(recording):
    (job,) = outstanding_jobs(RunFolder(finished(recording(CLAMP)).folder.path))
    assert (job.suite, job.nodeids) == ("unit", None)


def test_bisect_follows_a_difference_with_torch_alone(recording):
    machine = recording(CLAMP, STREAM, install=["scipy"], companions=["torchvision"])
    basis = ask(machine.request(from_run=finished(machine).folder.path), "", "", "").basis
    (suite,) = basis.matrix.suites
    assert suite.arguments[-1] == SCRIPT
    assert (basis.matrix.install, basis.template.pin.companions) == ((), ())

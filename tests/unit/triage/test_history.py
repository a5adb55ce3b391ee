from pinbump.model.results import JobResult, State
from pinbump.model.triage import Verdict
from pinbump.report.markdown import render_markdown
from pinbump.sources.runs import triage_run
from pinbump.triage.history import Earlier, with_history
from support.results import TODAY, failing, matrix_results, passing

GOOD = [passing("a"), passing("b")]
BAD = [failing("a", "KeyError: op"), passing("b")]


def nights(*candidates):
    """The last night's triage, where each night sees only the one before, as with CI artifacts."""
    earlier = []
    for day, tests in enumerate(candidates, 1):
        run, results = matrix_results(
            (GOOD, tests), torch=f"2.13.0.dev2026080{day}", started=f"2026-08-0{day}T00:00"
        )
        triage = with_history(triage_run(run, results, TODAY), results, earlier)
        earlier = [Earlier(triage, results)]
    return triage


def test_a_cause_shows_when_it_was_first_seen_and_is_not_excused_by_its_age():
    triage = nights(GOOD, GOOD, BAD, BAD, BAD)
    (cause,) = triage.causes
    assert cause.first_seen[:10] == "2026-08-03"
    assert cause.last_passed == "2.13.0.dev20260802"
    assert triage.verdict is Verdict.REGRESSION
    assert [run.verdict.value for run in triage.history] == ["regression", "regression", "pass", "pass"]


def test_the_report_leads_with_what_changed_since_the_previous_run():
    triage = nights(BAD, [passing("a"), failing("b", "OSError: disk")])
    assert triage.since.appeared == ("OSError: disk",)
    assert triage.since.gone == ("KeyError: op",)
    assert "1 appeared, 1 gone" in render_markdown(triage).partition("| Cell")[0]


def test_a_cause_whose_job_did_not_run_is_not_gone():
    assert nights(BAD, JobResult("unit", State.UNAVAILABLE)).since.gone == ()


def test_a_run_that_was_cut_short_gives_way_to_the_whole_one_before_it():
    both = [failing("a", "KeyError: op"), failing("b", "OSError: disk")]
    cut_short = JobResult("unit", State.CANCELLED, (both[0],))
    earlier = []
    for day, tests in enumerate((both, cut_short, both), 1):
        run, results = matrix_results((GOOD, tests), started=f"2026-08-0{day}T00:00")
        triage = with_history(triage_run(run, results, TODAY), results, earlier)
        earlier.insert(0, Earlier(triage, results))
    assert triage.since.previous.started == "2026-08-01T00:00"
    assert triage.since.appeared == ()


def test_earlier_runs_under_reports_are_found(project):
    project.serve_releases()
    project.matrix()
    first = project.pinbump("run", out="reports/latest").triage
    second = project.pinbump("run", out="reports/latest").triage
    assert first["since"] is None
    assert second["since"]["previous"]["started"] == first["started"]

from dataclasses import replace
from pathlib import Path

from pinbump.model.explanation import Ending, Experiment
from pinbump.model.results import State
from pinbump.model.specs import Request
from pinbump.model.triage import Category, Problem, Verdict
from pinbump.report.next_command import next_command
from pinbump.report.terminal import show_experiments, show_triage
from support.reports import crowded, sample


def test_a_long_report_keeps_what_blocks_and_shortens_the_rest(capsys):
    triage = crowded(30, 5)
    first, *others = triage.causes
    old = [replace(group, section=Category.BROKEN_TRUNK) for group in others]
    show_triage(replace(triage, causes=(first, *old), problems=(), observations=()), "type this")
    shown = capsys.readouterr().out
    assert first.trace.splitlines()[0] in shown
    assert [group.headline in shown for group in old[:4]] == [True, True, True, False]
    assert shown.endswith("Next: type this.\n")


def test_the_next_command_follows_the_verdict_and_keeps_the_matrix():
    triage, request = sample(), Request(Path("ci/my matrix.yaml"))
    assert "`pinbump run --failed --matrix 'ci/my matrix.yaml'`" in next_command(triage, request)
    unlinked = replace(triage, checks=triage.suites, problems=())
    assert next_command(unlinked, Request(Path("matrix.yaml").resolve())).endswith("then `pinbump check`")
    unbuilt = replace(triage, problems=(Problem(Verdict.REGRESSION, "no", state=State.SETUP_FAILED),))
    assert next_command(unbuilt, Request(version="2.16")).endswith("failed, then `pinbump run 2.16`")
    passed = replace(triage, verdict=Verdict.PASS, partial=False, grid=triage.grid[:2])
    version = passed.grid[1].installed.torch.partition("+")[0]
    assert f"`pinbump bump {version} --write`" in next_command(passed, Request())
    assert "nothing to edit" in next_command(passed, Request(lacks_pin=True))
    assert "whole `pinbump run`" in next_command(replace(passed, partial=True), Request())
    checked = replace(passed, checks=passed.suites)
    assert "`pinbump run 2.16.0`" in next_command(checked, Request(version="2.16.0"))


def test_a_long_diff_is_cut_to_its_first_changed_lines(capsys):
    triage, diff = crowded(1, 1), "\n".join(["  same"] * 20 + [f"+ new {n}" for n in range(30)])
    group = replace(triage.causes[0], experiment=Experiment(Ending.COMPILED), graph_diff=diff)
    show_experiments(replace(triage, causes=(group,), problems=(), observations=()))
    rows = [row.strip() for row in capsys.readouterr().out.splitlines() if row.startswith("    ")][-13:]
    assert rows == [*(f"+ new {n}" for n in range(12)), "The report has the whole change."]


def test_the_end_of_a_run_shows_only_the_experiments_that_finished(capsys):
    triage = crowded(2, 1)
    endings = Ending.COMPILED, Ending.UNFINISHED
    done, left = (replace(g, experiment=Experiment(e)) for g, e in zip(triage.causes, endings, strict=True))
    show_experiments(replace(triage, causes=(done, left), problems=(), observations=()))
    shown = capsys.readouterr().out
    assert done.headline in shown
    assert left.headline not in shown
    show_experiments(replace(triage, causes=(left,), problems=(), observations=()))
    assert not capsys.readouterr().out

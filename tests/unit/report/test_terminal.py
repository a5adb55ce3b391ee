from dataclasses import replace
from pathlib import Path

from pinbump.model.results import State
from pinbump.model.specs import Request
from pinbump.model.triage import Category, Problem, Verdict
from pinbump.report.next_command import next_command
from pinbump.report.terminal import show_triage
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
    unbuilt = replace(triage, problems=(Problem(Verdict.REGRESSION, "no", state=State.SETUP_FAILED),))
    assert next_command(unbuilt, Request(version="2.16")).endswith("failed, then `pinbump run 2.16`")
    passed = replace(triage, verdict=Verdict.PASS, partial=False, grid=triage.grid[:2])
    version = passed.grid[1].installed.torch.partition("+")[0]
    assert f"`pinbump bump {version} --write`" in next_command(passed, Request())
    assert "nothing to edit" in next_command(passed, Request(lacks_pin=True))
    assert "whole `pinbump run`" in next_command(replace(passed, partial=True), Request())
    checked = replace(passed, checks=passed.suites)
    assert "`pinbump run 2.16.0`" in next_command(checked, Request(version="2.16.0"))

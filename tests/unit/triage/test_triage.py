"""Categories and verdicts, from JUnit folders and from results made by hand."""

import json
import random
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import Fault, JobResult, Rerun, State
from pinbump.model.settings import Known, Policy
from pinbump.model.triage import Category, Verdict
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.report.markdown import render_markdown
from pinbump.report.terminal import show_triage
from pinbump.sources.junit import SUITE
from support.project import REPOSITORY
from support.results import TODAY, failing, matrix_triage, passing, skipped, triage_jobs

SCENARIOS = sorted((REPOSITORY / "tests/data/scenarios").glob("*/expected.json"))
LINK = "https://example.invalid/bug"


@pytest.mark.parametrize("file", SCENARIOS, ids=lambda file: file.parent.name)
def test_scenario(project, file):
    expected = json.loads(file.read_text("utf-8"))
    sides = ("--baseline", file.parent / "baseline", "--candidate", file.parent / "candidate")
    done = project.pinbump("triage", *sides, "--out", "out")
    found = {f"{t['job']}::{t['classname']}::{t['name']}": t["category"] for t in done.triage["tests"]}
    assert done.triage["verdict"] == expected["verdict"]
    assert found == expected["tests"]
    assert done.status == {"pass": 0, "regression": 1, "inconclusive": 3}[expected["verdict"]]


def test_a_job_is_a_files_path_and_empty_folders_are_no_pass(project):
    case = '<testsuite><testcase classname="c" name="t">{}</testcase></testsuite>'
    project.write(
        {"a/linux/cpu.1.xml": case.format(""), "b/linux/cpu.1.xml": case.format("<error/>"), "c/x.txt": ""}
    )
    assert (
        project.pinbump("triage", "--baseline=a", "--candidate=b", "--out=out").triage["tests"][0]["job"]
        == "linux/cpu.1"
    )
    assert project.pinbump("triage", "--baseline=c", "--candidate=a", "--out=out").status == 3
    assert project.pinbump("triage", "--baseline=a", "--candidate=absent", "--out=out").status == 2


def test_junit_folders_have_known_entries_and_a_history_of_their_own(project):
    cases = '<testsuite><testcase name="ok"/><testcase name="t">{}</testcase></testsuite>'
    project.write({"a/cpu.xml": cases.format(""), "b/cpu.xml": cases.format('<error message="bad"/>')})
    sides = ("triage", "--baseline=a", "--candidate=b")
    first = project.pinbump(*sides, "--out=first", out="first")
    assert first.status == 1
    entry = f"link: '{LINK}', expires: 2999-01-01"
    project.write({"matrix.yaml": f"known: [{{test: t, cell: cpu, {entry}}}]", "none/x.txt": ""})
    second = project.pinbump(*sides, "--out=second", "--history=first", out="second")
    assert (second.status, second.triage["tests"][0]["known"]) == (0, LINK)
    assert second.triage["since"]["previous"]["verdict"] == "regression"
    assert second.triage["causes"][0]["first_seen"] == first.triage["started"]
    assert find_earlier([first.out], "") == []
    assert project.pinbump(*sides, "--out=out", "--matrix=absent.yaml").status == 2
    project.write({"matrix.yaml": f"known: [{{cell: '*', {entry}}}]"})
    assert project.pinbump("triage", "--baseline=a", "--candidate=none", "--out=out").status == 3


def folders(baseline, candidate):
    sides = (
        {job: JobResult(SUITE, State.COMPLETED, tuple(tests)) for job, tests in side.items()}
        for side in (baseline, candidate)
    )
    return triage_jobs(*sides, TODAY)


def categories(triage):
    return {test.name: test.category.value for test in triage.tests}


def test_one_old_failure_excuses_only_one_failure_of_its_own_subtest():
    def with_subtests(name, *subtests):
        return TestResult(
            "c", name, Outcome.FAILED, tuple(Failure("ValueError: x", subtest=s) for s in subtests)
        )

    before = [with_subtests("more", ""), with_subtests("moved", "i=1"), with_subtests("fewer", "i=1", "i=2")]
    now = [with_subtests("more", "", ""), with_subtests("moved", "i=2"), with_subtests("fewer", "i=2")]
    assert categories(folders({"j": before}, {"j": now})) == {
        "more": "changed",
        "moved": "changed",
        "fewer": "broken_trunk",
    }


def test_two_failures_with_no_message_are_no_evidence_of_one_cause():
    tests = {"j": [passing("ok"), failing("silent", "")]}
    assert categories(folders(tests, tests)) == {"silent": "unclassified"}


def test_one_cause_is_reported_once_with_what_its_cells_share():
    good, bad = [passing("a"), passing("b")], [failing("a", "KeyError: 1"), failing("b", "KeyError: 1")]
    triage = matrix_triage(
        {
            ("cpu", "3.11"): (good, good),
            ("cu130", "3.11"): (good, bad),
            ("cpu", "3.12"): (good, good),
            ("cu130", "3.12"): (good, bad),
        }
    )
    (cause,) = triage.causes
    assert len(cause.tests) == 4
    assert len(cause.cells) == 2
    assert cause.only_on == "cu130"
    assert "only on cu130" in render_markdown(triage)


def test_another_baseline_excuses_nothing():
    good, bad = [passing("a"), passing("b")], [failing("a"), passing("b")]
    triage = matrix_triage({("cpu", "3.11"): (good, bad), ("cu130", "3.11"): (bad, bad)})
    assert [test.category for test in triage.tests] == [Category.NEW, Category.BROKEN_TRUNK]


@pytest.mark.parametrize("state", [state for state in State if state is not State.COMPLETED])
@pytest.mark.parametrize("side", [0, 1])
def test_no_state_of_a_job_is_a_pass(state, side):
    sides = [[passing("a")], [passing("a")]]
    sides[side] = JobResult("unit", state)
    assert matrix_triage(tuple(sides)).verdict is Verdict.INCONCLUSIVE


def test_a_setup_failure_is_a_regression_only_in_the_project_and_on_the_candidate_alone():
    ours, theirs = (
        JobResult("unit", State.SETUP_FAILED, fault=Fault.said("x", in_project=p)) for p in (True, False)
    )
    verdicts = [
        matrix_triage(sides).verdict
        for sides in (([passing("a")], ours), ([passing("a")], theirs), (ours, ours))
    ]
    assert verdicts == [Verdict.REGRESSION, Verdict.INCONCLUSIVE, Verdict.INCONCLUSIVE]


def test_flaky_tests_are_counted_and_can_block():
    reruns = (Rerun(False, True, (passing("a"),)), Rerun(True, True, (passing("a"),))) * 19
    retried = replace(passing("a"), outcome=Outcome.FLAKY)
    sides = ([passing("a")], JobResult("unit", State.COMPLETED, (retried,), reruns=reruns))
    lenient, strict = (matrix_triage(sides, Policy(flaky_blocks=blocks)) for blocks in (False, True))
    assert lenient.verdict == Verdict.PASS
    assert strict.verdict == Verdict.REGRESSION
    assert "1 flaky" in lenient.sentence


@pytest.mark.parametrize(
    ("patterns", "expires", "verdict", "status"),
    [
        ({"test": "t[int8]"}, TODAY, "pass", "active"),
        ({"test": "*::t*"}, TODAY, "pass", "active"),
        ({"cause": "no such op"}, TODAY, "pass", "active"),
        ({"cell": "nightly-*"}, TODAY, "pass", "active"),
        ({"test": "t[int8]", "cause": "something else"}, TODAY, "regression", "unused"),
        ({"test": "t[int8]", "cell": "*cu130*"}, TODAY, "regression", "unused"),
        ({"test": "t[int8]"}, date(2001, 1, 1), "regression", "expired"),
    ],
)
def test_known_failures(patterns, expires, verdict, status):
    sides = ([passing("ok"), passing("t[int8]")], [passing("ok"), failing("t[int8]", "KeyError: no such op")])
    triage = matrix_triage(sides, Policy((Known(LINK, expires, **patterns),)))
    assert triage.verdict.value == verdict
    assert triage.known[0].status == status
    assert categories(triage) == {"t[int8]": "new"}
    assert LINK in render_markdown(triage).partition("| Cell")[0]
    assert triage.grid[1].squares[0].effect is not Verdict.PASS


def test_a_known_cause_does_not_hide_a_second_one_in_the_same_test():
    both = TestResult("c", "t", Outcome.FAILED, (Failure("KeyError: old"), Failure("OSError: new")))
    triage = matrix_triage(([passing("t")], [both]), Policy((Known(LINK, TODAY, cause="old"),)))
    assert triage.verdict is Verdict.REGRESSION


def test_a_known_outage_does_not_block_but_cannot_be_all_there_is():
    good, down = [passing("a")], JobResult("unit", State.UNAVAILABLE)
    policy = Policy((Known(LINK, TODAY, cell="*cu130*"),))
    outage = {("cu130", "3.11"): (good, down)}
    assert matrix_triage(outage | {("cpu", "3.11"): (good, good)}, policy).verdict is Verdict.PASS
    assert matrix_triage(outage, policy).verdict is Verdict.INCONCLUSIVE


def test_a_secret_in_the_name_of_another_tools_test_is_not_listed():
    name = "t[https://hunter2hunter2@host.example]"
    triage = folders({"job": [passing(name)]}, {"job": [failing(name)]})
    assert "host.example" in triage.tests[0].name
    assert "hunter2" not in triage.tests[0].name


def test_observations_inform_unless_they_are_named_as_blocking():
    before = {"shims": ("a", "b"), "error": 1e-7, "steady": 1e-7, "parts": 1, "gone": "x"}
    now = {"shims": ("b", "c"), "error": 1e-5, "steady": 1.00000001e-7, "parts": 2}
    sides = tuple([replace(passing("t"), observations=each)] for each in (before, now))
    triage = matrix_triage(sides)
    changes = {
        "shims": "added c; removed a",
        "error": "1e-07 → 1e-05",
        "parts": "1 → 2",
        "gone": "no longer recorded",
    }
    assert triage.verdict == Verdict.PASS
    assert {each.name: each.change for each in triage.observations} == changes
    blocked = matrix_triage(sides, Policy(blocking_observations=("shims",)))
    assert blocked.verdict is blocked.grid[1].squares[0].effect is Verdict.REGRESSION
    assert matrix_triage(sides, Policy(blocking_observations=("steady",))).verdict is Verdict.PASS


HOSTILE = "<img src=x> @everyone #1 [a](http://x) **b** `c` ``` | \\| [red]r[/red] "
HOSTILE += "\x1b[31m\x1b]0;t\x07\u202e\r::error::x"


def test_what_tests_say_stays_text(capsys):
    text = f"{HOSTILE}\n```\n# title\n::stop-commands::x\n##[error]x"
    test = TestResult(HOSTILE, HOSTILE, Outcome.FAILED, (Failure(HOSTILE, text),))
    triage = folders(
        {HOSTILE: [replace(test, outcome=Outcome.PASSED), passing("s")]},
        {HOSTILE: [test, skipped("s", text)]},
    )
    blocks = MarkdownIt().enable("table").parse(render_markdown(triage))
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any(
        mark in token.content
        for token in inline
        if token.type == "text"
        for mark in ("@", "<", "#1", "title")
    )
    show_triage(triage)
    shown = capsys.readouterr().out
    assert "[red]r[/red]" in shown
    assert not any(mark in shown + render_markdown(triage) for mark in "\x1b\x07\u202e\r")
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in shown.splitlines())


def test_a_shortened_report_keeps_the_verdict_and_the_counts():
    names = [f"t{number}" for number in range(400)]
    triage = folders(
        {"j": map(passing, names)}, {"j": [failing(name, f"KeyError: {name}") for name in names]}
    )
    for limit in (20_000, 2_000, 400):
        text = render_markdown(triage, limit)
        assert len(text.encode()) <= limit
        assert "400 new failures from 400 causes" in text


RESULTS = st.sampled_from([passing, skipped, failing, lambda name: failing(name, "OSError: other")])
JOB = st.dictionaries(st.sampled_from("abcde"), RESULTS).map(
    lambda made: [make(name) for name, make in made.items()]
)
SIDE = st.dictionaries(st.sampled_from(["cpu", "cuda", "rocm"]), JOB)
seeded = settings(derandomize=True, database=None, max_examples=100, deadline=None)


@seeded
@given(SIDE, SIDE, st.integers())
def test_order_never_changes_the_result(baseline, candidate, seed):
    shuffle = random.Random(seed).sample

    def shuffled(side):
        return {job: shuffle(side[job], len(side[job])) for job in shuffle(list(side), len(side))}

    assert folders(shuffled(baseline), shuffled(candidate)) == folders(baseline, candidate)


@seeded
@given(SIDE, st.booleans())
def test_removing_a_result_that_passed_on_the_baseline_never_gives_pass(side, whole_job):
    for job, tests in side.items():
        for test in (test for test in tests if test.passed):
            rest = {
                name: [t for t in side[name] if (name, t) != (job, test)]
                for name in side
                if not (whole_job and name == job)
            }
            assert folders(side, rest).verdict is not Verdict.PASS

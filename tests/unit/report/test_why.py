"""An explained cause in each report, and its bug report."""

from dataclasses import replace

import pytest

from pinbump.model.explanation import (
    Caller,
    Comparison,
    Ending,
    Experiment,
    Lead,
    Novelty,
    Suspect,
    TorchBuild,
)
from pinbump.model.outcomes import Advisory, Place
from pinbump.model.triage import Category, Group, ListedTest, Unexamined
from pinbump.report.bug_report import bug_report_of, bug_reports
from pinbump.report.markdown import render_markdown
from pinbump.report.terminal import show_triage
from support.reports import CPU, DTYPE, REPRO, Page, poisoned, sample

LINE = "https://github.com/pytorch/pytorch/blob/bbb/torch/meta.py#L7"
COMPARE = "https://github.com/pytorch/pytorch/compare/aaa...bbb"
SIDES = Comparison(
    *(TorchBuild("2.11.0", "pypi", "aaa"), TorchBuild("2.12.0+cpu", "test", "bbb")),
    *(CPU, "cpu", "cpu, Python 3.11, Linux x86_64", COMPARE, 19),
)
ORIGIN = Caller("src/net.py", 12, "lower", "return lowering.run(x)")
SUSPECT = Suspect("torch/meta.py", "meta_bmm", 7, Novelty.NEW_STATEMENT, "+ check(a == b)", LINE)
FOUND = {
    "origin": ORIGIN,
    "callers": (Caller("lowering/a.py", 3, "run", "bmm(x)", "lowering"), ORIGIN),
    "suspects": (SUSPECT, replace(SUSPECT, function="dispatch", diff="- old()")),
    "comparison": SIDES,
}


def explained(causes=1, **fields):
    triage = sample()
    groups = [replace(group, **FOUND | fields) for group in triage.causes[:causes]]
    return replace(triage, causes=(*groups, *triage.causes[causes:]))


@pytest.fixture(params=["markdown", "terminal", "html"])
def render(request, capsys):
    def render(triage):
        if request.param == "markdown":
            return render_markdown(triage)
        if request.param == "terminal":
            show_triage(triage)
            return capsys.readouterr().out
        page = Page(triage)
        return " ".join(
            [
                page.text.replace(" ".join(bug_report_of(triage, triage.causes[0]).split()), ""),
                *page.values("a", "href"),
            ]
        )

    return render


def test_a_report_names_the_line_and_the_change(render):
    text = render(explained())
    for part in ("src/net.py:12", ORIGIN.source, "lowering/a.py:3", "dependency", "meta_bmm", "dispatch"):
        assert part in text
    for part in (SUSPECT.diff, LINE, COMPARE, "ug report to paste"):
        assert part in text


def test_only_a_proven_suspect_is_said_to_be_so(render):
    assert "not proven" in render(explained())
    text = render(explained(suspects=(replace(SUSPECT, proven=True),))).replace("`", "")
    assert "With 2.11's meta_bmm, the test passes." in text.replace(" ,", ",")
    assert "not proven" not in text


@pytest.mark.parametrize(
    ("done", "words"),
    [
        (None, "not known yet"),
        (Experiment(Ending.COMPILED, tried=19), "(19 changes tried), so the change is in compiled code."),
        (Experiment(Ending.COMPILED, names=("f",), tried=19), "or in 1 change that could not be put back"),
        (Experiment(Ending.NOT_REPEATED), "No cause can be proven"),
    ],
)
def test_without_a_suspect_a_report_says_what_is_known(render, done, words):
    known = {
        "leads": (Lead("operators", "added aten.reshape"),),
        "call": "torch.f(1)",
        "graph_diff": "+ view",
    }
    text = render(explained(suspects=(), experiment=done, **known))
    for part in (words, "added aten.reshape", "torch.f(1)", "+ view"):
        assert part in text


@pytest.mark.parametrize(
    "link", ["javascript:hit()", f"{LINE}) ![](x", "https://github.com/pytorch/pytorch/blob/../../x"]
)
def test_a_stored_link_leads_only_into_pytorch(render, link):
    triage = explained(suspects=(replace(SUSPECT, link=link),), comparison=replace(SIDES, link=link))
    assert link not in render(triage)
    assert link not in bug_report_of(triage, triage.causes[0])


def test_hostile_text_in_an_explanation_stays_text():
    done = Experiment(Ending.COMPILED, "i", ("j",))
    triage = explained(
        experiment=done,
        call="k",
        graph_diff="l",
        joined={"m": "n"},
        script="run()",
        leads=(Lead("a", "b"),),
        difference="c",
        known_entry="d",
    )
    triage = replace(triage, unexamined=(Unexamined("e", "f", 1, ("g",), ("h",)),))
    assert {tag for tag, _ in Page(poisoned(triage)).elements} <= {tag for tag, _ in Page(triage).elements}


def test_a_bug_report_stands_on_its_own():
    ((file, text),) = bug_reports(explained()).items()
    assert file == "bug-reports/a.md"
    assert text.startswith(f"# Regression between torch 2.11.0 and 2.12.0+cpu: `{DTYPE}`")
    for part in (
        "commit `aaa`",
        "commit `bbb`",
        COMPARE,
        "Linux x86_64",
        "sympy 1.13 → 1.14",
        LINE,
        SUSPECT.diff,
    ):
        assert part in text
    assert "pip install torch==2.12.0+cpu --index-url https://download.pytorch.org/whl/test/cpu" in text
    assert REPRO in text


def test_a_bug_report_installs_what_its_script_needs_and_then_torch():
    text, script = bug_reports(explained(script="run()\n", requirements=("executorch==1.2.0",))).values()
    assert script.endswith("\nrun()\n")
    assert "pip install executorch==1.2.0\npip install torch==" in text
    assert "```python\nrun()\n```" in text


def with_check(section=Category.NEW, **fields):
    """The sample, with a finding of a check as its only cause."""
    test = ListedTest(f"{CPU}/api", "torchao", "torch.jit.script", section, CPU, "api", "e", **fields)
    group = Group("e", section, "torch.jit.script is gone", (CPU,), ("api",), (0,), trace="Rebuild it.")
    return replace(sample(), checks=("api",), tests=(test,), causes=(replace(group, may_explain=3),))


@pytest.mark.parametrize("section", [Category.NEW, Category.ADVISORY])
def test_a_checks_finding_shows_its_places_and_its_remedy(render, section):
    places = (Place("src/a.py", 3), Place("src/b.py", 14))
    text = render(with_check(section, places=places, advisory=Advisory.DEPENDENCIES))
    for part in (
        "src/a.py:3",
        "src/b.py:14",
        "in the dependency torchao",
        "Rebuild it.",
        "explains 3 failures",
    ):
        assert part in text
    assert "1 finding in 1 cell" in text


def test_a_changed_cause_shows_what_differs_and_how_to_accept_it(render):
    text = render(explained(difference="float16 → int8", known_entry="known:\n- cause: wrong-dtype\n"))
    assert "float16 → int8" in text
    assert "- cause: wrong-dtype" in text


def test_what_went_unexamined_is_listed_with_its_remedy(render):
    triage = sample()
    unexamined = Unexamined(
        "skipped: needs a GPU", "Give the cells one", 1200, (CPU,), ("test_x.py::test_y",)
    )
    problem = replace(triage.problems[0], lost_tests=41)
    text = render(replace(triage, unexamined=(unexamined,), problems=(problem,)))
    for part in (
        "1,200 tests",
        "skipped: needs a GPU",
        "Give the cells one.",
        "test_x.py::test_y",
        "41 tests",
    ):
        assert part in text

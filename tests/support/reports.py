"""A triage that fills every part of a report, and a reader of its page."""

from dataclasses import fields, is_dataclass, replace
from datetime import date
from enum import Enum
from html.parser import HTMLParser

from pinbump.model.results import Installed, Revision, State
from pinbump.model.settings import Known
from pinbump.model.triage import (
    Category,
    Difference,
    Group,
    JobSummary,
    KnownUse,
    ListedTest,
    PastRun,
    Problem,
    Row,
    Since,
    Triage,
    Verdict,
)
from pinbump.report.html import render_html

BASELINE, CPU, CUDA = "baseline-cpu-py311", "test-2.12.0-cpu-py311", "test-2.12.0-cu130-py311"
DTYPE = "RuntimeError: expected float32 but found int32"
SHIM = "OSError: undefined symbol: aoti_torch_empty_strided"
TRUNK = "ValueError: broken since long ago"
CRASH = "crashed: SIGSEGV"
REPRO = f"pinbump repro {CPU} export 'test_ops.py::test_op[0]'"
ISSUE = "https://tracker.example/7?a=1&b=2"
HOSTILE = (
    "\"'></title></pre></code><script>window.hit=1</script><img src=/hit onerror=window.hit=1>"
    "<style>*{display:none}</style>{{7*7}}\x1b[31m\x00\u202e\ud800" + "W" * 300
)


def entry(name, category=Category.NEW, cell=CPU, suite="export"):
    return ListedTest(f"{cell}/{suite}", "test_ops", name, category, cell, suite, "", f"test_ops.py::{name}")


def row(cell, role, torch, export, aoti, **more):
    squares = tuple(replace(each, log=f"cells/{cell}/logs/{each.suite}.log") for each in (export, aoti))
    installed = Installed(torch, "5e" * 32, overridden=more.pop("overridden", ()))
    return Row(cell, role, squares, installed, seconds={"install": 12.3, "export": 1234.5}, **more)


def sample():
    """A run that fills every part of the page."""
    tests = (
        *(entry(f"test_op[{number}]") for number in range(8)),
        entry("test_op[0]", cell=CUDA),
        entry("test_changed", Category.CHANGED),
        entry("test_decoder", cell=CUDA, suite="aoti"),
        entry("test_old", Category.BROKEN_TRUNK, CUDA),
        entry("test_excused", cell=CUDA),
    )
    causes = (
        Group(
            *("a", Category.NEW, DTYPE, (CPU, CUDA), ("export",), tuple(range(10))),
            trace=f"test_ops.py:9: in test_op\n    meta_kernel(x)\nE   {DTYPE}",
            baseline_headline="KeyError: 'bias'",
            baseline_trace="E   KeyError: 'bias'",
            repro=REPRO,
            first_seen="2026-05-18T03:00:00Z",
            last_passed="2.11.0",
        ),
        Group("b", Category.NEW, SHIM, (CUDA,), ("aoti",), (10,), SHIM, only_on="cu130"),
        Group("c", Category.NEW, "TimeoutError: excused", (CUDA,), ("export",), (12,), known=ISSUE),
        Group("d", Category.BROKEN_TRUNK, TRUNK, (CUDA,), ("export",), (11,), TRUNK, TRUNK, TRUNK),
    )
    done, red = State.COMPLETED, Verdict.REGRESSION
    grid = (
        row(
            BASELINE,
            "baseline",
            "2.11.0",
            JobSummary("export", done, None, 60, 2),
            JobSummary("aoti", done, None, 15),
        ),
        row(
            *(CPU, "candidate", "2.12.0+cpu"),
            JobSummary("export", done, red, 53, 9, categories={Category.NEW: 8, Category.CHANGED: 1}),
            JobSummary("aoti", done, Verdict.PASS, 15),
            differences={"sympy": ("1.13", "1.14"), "triton": ("", "3.7")},
            overridden=("executorch 1.2.0 requires torch<2.12",),
        ),
        row(
            *(CUDA, "candidate", "2.12.0+cu130"),
            JobSummary("export", done, red, 59, 3, categories={Category.NEW: 2, Category.BROKEN_TRUNK: 1}),
            JobSummary("aoti", State.CRASHED, Verdict.INCONCLUSIVE, 4, 1, categories={Category.NEW: 1}),
        ),
    )
    past = (PastRun("2026-05-19T03:00:00Z", red, ("2.12.0",)), PastRun("2026-05-17T03:00:00Z", Verdict.PASS))
    return Triage(
        *(red, "Regression: 11 new failures from 2 causes; covers 3 of 3 cells.", ("export", "aoti")),
        *(
            grid,
            causes,
            (Problem(Verdict.INCONCLUSIVE, CRASH, (CUDA,), ("aoti",), State.CRASHED, "bt"),),
            tests,
        ),
        observations=(Difference("shims", "added aoti_torch_zero_", (CPU,), ("one", "two", "three")),),
        known=(KnownUse(Known(ISSUE, date(2026, 6, 1), "*excused", reason="Slow runner."), "active", 1),),
        notes=("The baseline's results were reused.",),
        started="2026-05-20T03:00:00Z",
        revision=Revision("0123456789abcdef"),
        since=Since(past[0], appeared=(SHIM,), gone=("ImportError: no quantizer",)),
        history=past,
    )


def poisoned(value):
    """The same value with hostile text added to every string in it."""
    if is_dataclass(value):
        return replace(value, **{each.name: poisoned(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, tuple):
        return tuple(map(poisoned, value))
    if isinstance(value, dict):
        return {poisoned(key): poisoned(item) for key, item in value.items()}
    return value + HOSTILE if isinstance(value, str) and not isinstance(value, Enum) else value


def crowded(causes, tests_each):
    tests = tuple(entry(f"test_op[{number}]") for number in range(causes * tests_each))
    places = (tuple(range(start, start + tests_each)) for start in range(0, len(tests), tests_each))
    first = sample().causes[0]
    groups = tuple(replace(first, headline=f"E{n}: no", cells=(CPU,), tests=p) for n, p in enumerate(places))
    return replace(sample(), tests=tests, causes=groups)


class Page(HTMLParser):
    def __init__(self, triage):
        super().__init__()
        self.source, self.elements, self._text = render_html(triage), [], []
        self.feed(self.source)
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag not in ("style", "script", "title", "option"):
            self._text.append(data)

    def values(self, tag, attribute):
        return [attrs[attribute] for name, attrs in self.elements if name == tag and attribute in attrs]

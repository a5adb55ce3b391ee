"""The markup of triage.html, read without a browser."""

import base64
import hashlib
import re
from dataclasses import replace
from datetime import date

import pytest

from pinbump.model.results import State
from pinbump.model.settings import Known
from pinbump.model.triage import (
    JobSummary,
    KnownUse,
    Problem,
    Row,
    Triage,
    Verdict,
)
from pinbump.report.html import render_html
from pinbump.sources.junit import read_jobs
from support.project import REPOSITORY
from support.reports import (
    CPU,
    CRASH,
    DTYPE,
    ISSUE,
    REPRO,
    Page,
    crowded,
    poisoned,
    sample,
)
from support.results import triage_jobs

SCENARIOS = sorted(path.parent for path in REPOSITORY.glob("tests/data/scenarios/*/expected.json"))


def test_the_page_tells_its_story_in_order():
    marks = [
        *(
            "Regression: 11 new failures",
            "as of commit 0123456789",
            "1 cause appeared, 1 gone",
            "no quantizer",
        ),
        *("excused until 2026-06-01", "8 new, 1 changed, 53 passed", "New failures", DTYPE),
        *("first seen 2026-05-18", "last passed on torch 2.11.0", "test_op[7]", "KeyError", "meta_kernel"),
        *(
            REPRO,
            "only on cu130",
            "Problems with whole jobs",
            CRASH,
            "Broken trunk",
            "Baseline and candidate",
        ),
        *("added aoti_torch_zero_", "sympy 1.13 → 1.14", "requires torch<2.12", "1,234.5", "were reused"),
        "2026-05-17 03:00 UTC",
    ]
    assert sorted(marks, key=Page(sample()).text.index) == marks


def test_only_a_square_that_passed_is_green():
    excused = Problem(Verdict.PASS, "unavailable", (CPU,), known=ISSUE)
    page = Page(replace(sample(), history=(), problems=(excused,)))
    tones = [each.removeprefix("square ") for each in page.values("td", "class")]
    assert tones == ["neutral", "neutral", "regression", "pass", "regression", "inconclusive"]
    assert [tag for tag, attrs in page.elements if "pass" in attrs.get("class", "").split()] == ["td"]
    assert page.text.count("✓") == 1


def test_a_test_is_listed_once_for_all_its_cells():
    page = Page(sample())
    assert page.source.count("<code>test_ops.py::test_op[0]</code>") == 1
    assert f"test_op[1] in {CPU}" in page.text
    assert "test_changed changed" in page.text


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("/my env/lib/site-packages/torch/a.py:1: in f", "…/torch/a.py:1: in f"),
        (r'  File "C:\env\Lib\site-packages\torch\a.py", line 1', r'File "…\torch\a.py", line 1'),
        ("E OSError: /env/site-packages/a.so", "E OSError: /env/site-packages/a.so"),
    ],
)
def test_a_frame_drops_its_environments_folder_and_an_error_keeps_it(line, shown):
    triage = sample()
    page = Page(replace(triage, causes=(replace(triage.causes[1], trace=f"first\n{line}\nlast"),)))
    assert f"first {shown} last" in page.text


def test_the_policy_admits_only_the_pages_own_style_and_script():
    page = Page(sample())
    policy = page.values("meta", "content")[0]
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    for tag in ("style", "script"):
        (source,) = re.findall(f"<{tag}>(.*?)</{tag}>", page.source, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}';" in policy


def test_hostile_text_stays_text():
    page = Page(poisoned(sample()))
    assert {tag for tag, _ in page.elements} <= {tag for tag, _ in Page(sample()).elements}
    assert page.source.count("<script") == 1
    assert page.source.count("<style") == 1
    assert not [name for _, attrs in page.elements for name in attrs if name.startswith(("on", "src"))]
    assert not re.search("[\x00\x1b\u202e\ud800]", page.source)
    assert r"{{7*7}}\x00\u202e\ud800" in page.text


@pytest.mark.parametrize(
    ("link", "followed"),
    [
        (ISSUE, True),
        ("HTTP://tracker.example", True),
        *((link, False) for link in ("javascript:hit()//https://a.example", " https://a.example", "T-12")),
        *(
            (link, False)
            for link in ("data:text/html,a", "//a.example", "file:///a", "https://a.example/\u202e")
        ),
    ],
)
def test_only_a_web_address_becomes_a_known_link(link, followed):
    triage = sample()
    triage = replace(
        triage,
        known=(KnownUse(Known(link, date(2026, 1, 1), "*"), "expired", 0),),
        causes=(replace(triage.causes[2], known=link),),
        problems=(Problem(Verdict.PASS, "unavailable", known=link),),
        grid=(),
    )
    assert Page(triage).values("a", "href") == [link] * 3 * followed


@pytest.mark.parametrize(
    ("log", "links"),
    [
        ("cells/a/logs/unit.log", ["cells/a/logs/unit.log"]),
        ("cells/a b/%2e%2e/#?.log", ["cells/a%20b/%252e%252e/%23%3F.log"]),
        *((log, []) for log in ("", "/a", "//a.example/a", r"\\a\b", "javascript:hit()", "cells/../../a")),
    ],
)
def test_a_log_link_stays_inside_the_reports_folder(log, links):
    grid = (Row(CPU, "candidate", (JobSummary("unit", State.COMPLETED, None, log=log),)),)
    assert Page(Triage(Verdict.PASS, "Pass.", ("unit",), grid, (), (), ())).values("a", "href") == links


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: path.name)
def test_bare_folders_show_every_test_and_no_empty_part(scenario):
    triage = triage_jobs(read_jobs(scenario / "baseline"), read_jobs(scenario / "candidate"), date.min)
    page = Page(triage)
    assert triage.sentence in page.text
    assert all(" ".join(test.label.split()) in page.text for test in triage.tests)
    ids = [attrs["id"] for _, attrs in page.elements if "id" in attrs]
    assert len(ids) == len(set(ids))
    assert not {"since", "known", "environments", "time", "history"} & set(ids)


@pytest.mark.parametrize(("causes", "tests_each"), [(1, 5000), (2000, 2)])
def test_a_crowded_report_is_whole(causes, tests_each):
    triage = crowded(causes, tests_each)
    source = render_html(triage)
    assert source.count("<code>test_ops.py::") == len(triage.tests)
    assert source.count(" open>") < 20

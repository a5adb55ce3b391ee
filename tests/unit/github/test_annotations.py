"""Which line of the repository each finding is shown on."""

from pathlib import Path

import pytest

from pinbump.github.annotations import annotations_of
from pinbump.model.explanation import Caller
from pinbump.model.outcomes import Advisory, Place
from pinbump.model.triage import Category, Group, ListedTest, Problem, Triage, Verdict


def annotated(*tests, origin=None, checkout=Path("absent"), project="."):
    """Each test is a cause of its own. The verdict's annotation is left out."""
    causes = tuple(
        Group(test.name, test.category, test.name, ("cell",), ("unit",), (number,), origin=origin)
        for number, test in enumerate(tests)
    )
    triage = Triage(Verdict.REGRESSION, "Regression", (), (), causes, (), tests)
    return [f"{each.level} {each.file}:{each.line}" for each in annotations_of(triage, checkout, project)[1:]]


def listed(name="test_a", category=Category.NEW, **more):
    return ListedTest("cell/unit", "", name, category, "cell", "unit", "", **more)


def test_a_checks_finding_is_shown_at_every_use():
    places = (Place("src/net.py", 7), Place("src/net.py", 30))
    assert annotated(listed(places=places), project="app") == [
        "error app/src/net.py:7",
        "error app/src/net.py:30",
    ]


def test_advice_is_a_notice_and_a_dependencys_file_is_never_named():
    places = (Place("demo/run.py", 3),)
    example = listed(category=Category.ADVISORY, places=places, advisory=Advisory.EXAMPLES)
    installed = listed(category=Category.ADVISORY, places=places, advisory=Advisory.DEPENDENCIES)
    blocking = listed(places=places, advisory=Advisory.DEPENDENCIES)
    old = listed(category=Category.BROKEN_TRUNK, places=places)
    assert annotated(example, installed, blocking, old) == ["error :0", "notice demo/run.py:3"]


def test_many_uses_of_one_name_do_not_crowd_out_another_finding():
    common = listed(places=tuple(Place("a.py", line) for line in range(1, 40)))
    found = annotated(common, listed(places=(Place("b.py", 5),)))
    assert found[:3] == ["error a.py:1", "error b.py:5", "error a.py:2"]
    assert len(found) == 9


@pytest.mark.parametrize(
    ("origin", "shown"),
    [
        (Caller("src/net.py", 12), "app/src/net.py:12"),
        (Caller("../lib/net.py", 12), "lib/net.py:12"),
        (Caller("../../outside.py", 12), ":0"),
        (Caller("/etc/outside.py", 12), ":0"),
        (Caller("torchao/core.py", 12, package="torchao"), "app/test_a.py:0"),
        (None, "app/test_a.py:0"),
    ],
)
def test_a_cause_is_shown_at_its_origin_or_else_in_its_tests_file(tmp_path, origin, shown):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/test_a.py").touch()
    test = listed(nodeid="test_a.py::test_a")
    assert annotated(test, origin=origin, checkout=tmp_path, project="app") == [f"error {shown}"]


def test_a_job_that_broke_is_shown_at_its_origin(tmp_path):
    problem = Problem(Verdict.REGRESSION, "crashed", origin=Caller("conftest.py", 2))
    [_, found] = annotations_of(Triage(Verdict.REGRESSION, "", (), (), (), (problem,), ()), tmp_path)
    assert found.file == "conftest.py"
    assert found.line == 2

"""JUnit cases with one classname and name, in different places."""

from datetime import date

import pytest

from pinbump.jobs.junit import read_junit
from pinbump.model.results import JobResult, State
from pinbump.model.twins import join_files, named_alike
from support.results import triage_jobs

PASSES = '<testcase classname="test" name="runs"/>'
FAILS = '<testcase classname="test" name="runs"><failure message="boom"/></testcase>'
OTHER = '<testcase classname="test" name="other"/>'


@pytest.fixture
def read(tmp_path):
    def read(*suites):
        (tmp_path / "a.xml").write_text(f"<testsuites>{''.join(suites)}</testsuites>")
        return read_junit(tmp_path / "a.xml")

    return read


def suite(name, cases):
    return f'<testsuite name="{name}">{cases}</testsuite>'


def triage_of(before, now):
    baseline, candidate = ({"job": JobResult("tests", State.COMPLETED, tests)} for tests in (before, now))
    return triage_jobs(baseline, candidate, date(2026, 1, 1))


def passes(tests):
    return {f"{test.classname}::{test.name}": test.passed for test in tests}


def test_only_twins_are_named_by_their_suite_in_whatever_order(read):
    suites = [suite("encoder", FAILS + OTHER), suite("net", suite("decoder", PASSES))]
    expected = {"test.(encoder)::runs": False, "test::other": True, "test.(net > decoder)::runs": True}
    assert passes(read(*suites)) == expected
    assert passes(read(*reversed(suites))) == expected


def test_twins_in_suites_of_one_name_go_by_their_source_or_else_their_order(read):
    in_files = [FAILS.replace(" name", ' file="a.js" name'), PASSES.replace(" name", ' file="b.js" name')]
    assert passes(read(*in_files)) == {"test.(a.js)::runs": False, "test.(b.js)::runs": True}
    assert passes(read(suite("s", FAILS), suite("s", PASSES))) == {
        "test.(#1)::runs": False,
        "test.(#2)::runs": True,
    }


def test_twins_in_two_files_go_by_the_file_without_its_time_stamp(read):
    by_file = {"cpu-20260101.xml": read(suite("s", FAILS)), "gpu-20260101.xml": read(suite("s", PASSES))}
    assert passes(join_files(by_file)) == {"test.(cpu-N.xml)::runs": False, "test.(gpu-N.xml)::runs": True}


def test_a_module_that_is_broken_in_every_file_keeps_its_name(read):
    broken = read('<testcase classname="" name="tests.a"><error message="collection failure"/></testcase>')
    assert passes(join_files({"1.xml": broken, "2.xml": broken})) == {"::tests.a": False}


def test_a_test_that_has_a_twin_on_one_side_only_is_named_alike_on_both(read):
    alone = read(suite("decoder", PASSES))
    both = read(suite("encoder", PASSES), suite("decoder", FAILS))
    assert passes(alone) == {"test::runs": True}
    renamed, same = named_alike(alone, both)
    assert passes(renamed) == {"test.(decoder)::runs": True}
    assert same == both


def test_a_twin_that_breaks_is_not_excused_by_one_that_is_fixed(read):
    before = read(suite("encoder", FAILS), suite("decoder", PASSES))
    now = read(suite("encoder", PASSES), suite("decoder", FAILS), suite("more", OTHER))
    listed = {test.classname: test.category.value for test in triage_of(before, now).tests}
    assert listed == {"test.(encoder)": "fixed", "test.(decoder)": "new"}
    alone = read(suite("encoder", PASSES))
    assert not triage_of(alone, read(suite("decoder", PASSES), suite("encoder", PASSES))).tests


def test_a_ctest_case_that_fails_in_a_further_way_is_headlined_with_that(read):
    def ctest_case(*functions):
        output = "".join(
            f"a.cpp:1: Failure\nValue of: {name}()\n[  FAILED  ] Ops.{name}\n" for name in functions
        )
        body = f'<failure message="Failed"/><system-out>{output}</system-out>'
        return read(suite("ctest", f'<testcase name="ops">{body}</testcase>{OTHER}'))

    for now in (ctest_case("add", "mul"), ctest_case("mul", "add")):
        (cause,) = triage_of(ctest_case("add"), now).causes
        assert "mul()" in cause.headline
        assert "add()" not in cause.headline
        assert "add()" in cause.baseline_headline

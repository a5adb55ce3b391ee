"""Joining the parts of a sharded job."""

from dataclasses import replace

import pytest

from pinbump.model.outcomes import Failure, Outcome, TestResult
from pinbump.model.results import Fault, JobResult, State
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec, Selection, Shard
from pinbump.pipeline.fold import fold_jobs
from pinbump.pipeline.shards import is_for_another_shard

BROKEN_MODULE = TestResult("", "test_b", Outcome.FAILED, (Failure("collection failure"),))


def part(index, total=3, *, state=State.COMPLETED, split="same", **more):
    tests = (TestResult("a", f"test_{index}", Outcome.PASSED), BROKEN_MODULE)
    tests = () if state is State.DESELECTED else tests
    selection = Selection(shard=Shard(index, total))
    return JobResult("unit", state, tests, seconds=2, split=split, selection=selection, **more)


def test_all_the_parts_make_a_whole_job():
    parts = [part(3, not_run=(("a", "x"),)), part(2, state=State.DESELECTED), part(1, not_run=(("a", "y"),))]
    whole = fold_jobs(parts, "candidate")
    assert whole.state is State.COMPLETED
    assert [test.name for test in whole.tests] == ["test_1", "test_b", "test_3"]
    assert whole.not_run == (("a", "y"), ("a", "x"))
    assert whole.selection.is_whole


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        ([part(1), part(3)], "no result for shard 2/3"),
        ([part(1, state=State.DESELECTED)], "no result for shard 2/3, 3/3"),
        ([part(1), part(1), part(3)], "2/3, and there are several results for shard 1/3"),
        ([part(1), part(2), part(3), part(3)], "several results for shard 3/3"),
        ([part(1, 2), part(2), part(3)], "different splits, into 2 and 3"),
        ([part(1), part(2), part(3, split="other")], "did not split the same tests in the same way"),
        ([part(1), part(2, state=State.CANCELLED), part(3)], "shard 2/3 did not complete"),
    ],
)
def test_parts_that_may_not_hold_each_test_once_have_not_completed(parts, why):
    whole = fold_jobs(parts, "candidate")
    assert whole.state not in (State.COMPLETED, State.DESELECTED)
    assert why in whole.fault.failure.message


def test_a_repeated_shard_does_not_hide_a_failure():
    failed = TestResult("a", "test_1", Outcome.FAILED, (Failure("boom"),))
    whole = fold_jobs([replace(part(1, 1), tests=(failed,)), part(1, 1)], "candidate")
    assert failed in whole.tests


def test_a_crash_of_the_projects_own_outranks_other_trouble():
    crash = Fault.said("crashed", in_project=True)
    whole = fold_jobs(
        [part(1, state=State.CANCELLED), part(2, state=State.CRASHED, fault=crash)], "candidate"
    )
    assert whole.fault == crash


def test_one_part_that_proves_something_is_enough():
    eager = part(1, 2, proves_nothing="nothing compiled")
    assert not fold_jobs([eager, part(2, 2)], "candidate").proves_nothing
    assert fold_jobs([eager, replace(part(2, 2), tests=(BROKEN_MODULE,))], "candidate").proves_nothing


def test_shards_take_the_place_of_an_earlier_whole_job():
    plain = JobResult("unit", State.SETUP_FAILED)
    assert fold_jobs([plain], "candidate") == plain
    assert fold_jobs([plain, part(1, 1)], "candidate").state is State.COMPLETED


@pytest.mark.parametrize("kind", ["command", "check", "imports"])
def test_what_cannot_be_split_is_in_exactly_one_shard(kind):
    jobs = [JobSpec(None, Suite("name", kind), Selection(shard=Shard(index, 5))) for index in range(1, 6)]
    assert [is_for_another_shard(job) for job in jobs].count(False) == 1

"""Whole bisections, through the pipeline's stages on the fake machine."""

import hashlib
from dataclasses import replace

import pytest

from pinbump.locks.lock import Lock
from pinbump.locks.locking import held_package
from pinbump.model.outcomes import Advisory, Failure, Outcome, TestResult
from pinbump.model.results import JobResult, State
from pinbump.model.specs import Snapshot
from support.fake_machine import ABSENT
from support.searches import Searcher, fails_on, minor


@pytest.fixture
def searcher(tmp_path, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    return Searcher(tmp_path, {"unit": {"test_fine": fails_on([])}})


def add(searcher, **tests):
    searcher.suites["unit"].update(tests)


def ranges(answer):
    assert answer.problem == ""
    return [(found.last_good, found.first_bad) for found in answer.breaks]


def test_sixty_wheels_take_eight_steps_that_run_only_the_failing_test(searcher):
    add(searcher, test_new=fails_on(range(37, 60)))
    answer = searcher.bisect(59)
    assert ranges(answer) == [("2.36.0", "2.37.0")]
    assert [step.version for step in answer.steps[:2]] == ["2.0.0", "2.59.0"]
    assert len(searcher.built) == len(answer.steps) <= 8
    assert {torch for torch, test in searcher.attempts if test == "test_fine"} == {"2.0.0", "2.59.0"}


@pytest.mark.parametrize(
    ("test", "unbuildable", "said"),
    [
        (fails_on([]), [], "the bad end, 2.1.0, is not bad: no selected test fails there in 20 attempts"),
        (lambda call: ["old", "other"][minor(call)], [], "the good end, 2.0.0, is not good"),
        (fails_on([0, 1]), [], "the good end, 2.0.0, is not good"),
        (fails_on([]), [1], "the bad end, 2.1.0, cannot be tested"),
        (fails_on([]), [0], "the good end, 2.0.0, ran no test"),
        (lambda call: "once" if minor(call) and call.attempt == 1 else None, [], "chance can explain"),
        (lambda call: "often" if call.attempt % 3 == 2 else None, [], "chance can explain"),
    ],
)
def test_both_ends_are_checked_first(searcher, test, unbuildable, said):
    add(searcher, test_it=test)
    searcher.unbuildable = dict.fromkeys(unbuildable, False)
    answer = searcher.bisect(1)
    assert said in answer.problem
    assert answer.first_bad is None


def test_a_fluke_is_not_a_break(searcher):
    def test(call):
        return {1: "fluke" if call.attempt == 1 else None, 2: "real"}.get(minor(call))

    add(searcher, test_it=test)
    answer = searcher.bisect(2)
    assert ranges(answer) == [("2.0.0", "2.2.0")]
    assert answer.skipped == ("2.1.0",)


def test_a_wheel_that_loses_the_test_is_not_good(searcher):
    add(searcher, test_it=lambda call: [None, ABSENT, "new"][minor(call)])
    assert searcher.bisect(2).breaks[0].suspects == ("2.1.0",)


def test_a_build_that_breaks_is_bisected_and_never_repeated(searcher):
    searcher.unbuildable = dict.fromkeys([2, 3, 4], True)
    assert ranges(searcher.bisect(4)) == [("2.1.0", "2.2.0")]
    assert sum("cannot install" in line and "setup failed" in line for line in searcher.progress.lines) == 2


@pytest.mark.parametrize("reruns", [0, 1])
def test_a_test_that_fails_only_after_another_is_not_blamed_on_the_bad_end(searcher, reruns):
    add(
        searcher,
        test_a=lambda call: call.process.update(ran=True),
        test_b=lambda call: "new" if call.process and minor(call) else None,
    )
    searcher.write_matrix(reruns=reruns)
    answer = searcher.bisect(4)
    assert ranges(answer) == [("2.0.0", "2.1.0")]
    assert "behave differently alone" in answer.notes[0]


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_a_failure_that_comes_and_goes_is_bisected_by_its_counts(searcher, rate, seed):
    searcher.seed = seed
    add(searcher, test_it=fails_on(range(3, 9), rate=rate))
    assert ranges(searcher.bisect(8)) == [("2.2.0", "2.3.0")]


def test_a_failure_that_only_looked_steady_starts_the_search_again(searcher):
    add(
        searcher,
        test_it=lambda call: (
            "new" if minor(call) == 8 or (minor(call) > 1 and call.attempt % 2 == 0) else None
        ),
    )
    answer = searcher.bisect(8)
    assert ranges(answer) == [("2.1.0", "2.2.0")]
    assert "failed 20 of 20 attempts on the bad end, and 0 of 20 on the good end" in answer.notes[0]


def test_a_test_that_was_always_flaky_is_bisected_where_it_got_worse(searcher):
    add(
        searcher,
        test_it=lambda call: (
            "drift" if call.attempt % 10 in ([5] if minor(call) < 3 else range(1, 9)) else None
        ),
    )
    assert ranges(searcher.bisect(4)) == [("2.2.0", "2.3.0")]


def test_a_flaky_test_beside_a_steady_one_is_left_out(searcher):
    add(
        searcher,
        test_new=fails_on([3, 4]),
        test_flaky=lambda call: "fluke" if minor(call) and call.attempt == 1 else None,
    )
    answer = searcher.bisect(4)
    assert ranges(answer) == [("2.2.0", "2.3.0")]
    assert "such as test_flaky" in answer.notes[0]


def test_the_repeats_stay_within_the_time_budget(searcher):
    searcher.seconds = 100
    assert "in 3 attempts" in searcher.bisect(1).problem


def test_a_message_that_differs_in_every_attempt_is_one_break(searcher):
    def test(call):
        return f"lost {''.join(call.random.choices('ghjkmnpq', k=6))}" if minor(call) > 2 else None

    add(searcher, test_it=test)
    assert ranges(searcher.bisect(8)) == [("2.2.0", "2.3.0")]


def test_a_test_whose_id_holds_an_address_is_followed_from_wheel_to_wheel(searcher):
    searcher.suites["unit"]["test_it[<function gelu at {address}>]"] = fails_on(range(2, 9))
    assert ranges(searcher.bisect(8)) == [("2.1.0", "2.2.0")]


@pytest.mark.parametrize(("blocking", "first_bad"), [([], "2.3.0"), (["examples"], "2.1.0")])
def test_a_check_counts_only_what_worked_and_blocks_and_is_never_rerun(searcher, blocking, first_bad):
    def api(job):
        if job.suite.name != "api":
            return None
        torch, names = int(job.cell.cell.pin.torch.split(".")[1]), []
        for name, gone_in, advisory in (
            ("never", 0, None),
            ("demo", 1, Advisory.EXAMPLES),
            ("used", 3, None),
        ):
            test = TestResult("api", name, Outcome.PASSED, advisory=advisory)
            failed = replace(test, outcome=Outcome.FAILED, failures=(Failure(f"{name} is in {'x' * torch}"),))
            names.append(failed if torch >= gone_in else test)
        return JobResult("api", State.COMPLETED, tuple(names))

    searcher.on_job = api
    searcher.write_matrix(checks=["api"], blocking={"checks": blocking})
    answer = searcher.bisect(4)
    assert answer.first_bad == first_bad
    assert len(answer.breaks) == 1 + len(blocking)
    assert sum(job.suite.name == "api" for job in searcher.jobs) == len(answer.steps)


@pytest.mark.parametrize(
    ("change", "resumed"), [("nothing", [True, True]), ("code", [False, False]), ("wheel", [True, False])]
)
def test_an_interrupted_bisection_resumes_with_the_steps_that_still_hold(searcher, change, resumed):
    def interrupt(job):
        if job.cell.cell.pin.torch == "2.1.0":
            raise KeyboardInterrupt

    def lock_other_bytes(spec, wheels, baseline):
        digest = hashlib.sha256(wheels[0].version.replace("2.2.0", "uploaded again").encode()).hexdigest()
        return Lock((held_package(wheels[0], digest, "https://wheels.invalid", searcher.root),))

    add(searcher, test_it=fails_on([2]))
    searcher.code, searcher.on_job = Snapshot({"lib.py": [0, 0]}), interrupt
    with pytest.raises(KeyboardInterrupt):
        searcher.bisect(2)
    searcher.on_job = None
    searcher.code = Snapshot({"lib.py": [int(change == "code"), 0], "left-by-a-test.log": [0, 0]})
    if change == "wheel":
        searcher.lock = lock_other_bytes
    answer = searcher.bisect(2)
    assert [step.resumed for step in answer.steps] == [*resumed, False]
    assert answer.first_bad == "2.2.0"

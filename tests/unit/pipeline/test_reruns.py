"""Deciding by experiment, through the real pipeline on the fake machine."""

import pytest

from pinbump.incell.pinbump_ids import assign_shards
from pinbump.model.outcomes import Failure, FailureKind
from pinbump.model.triage import Verdict
from support.fake_machine import ABSENT, SKIP, categories, crash

ERROR = "RuntimeError: no kernel"


def fails_on(new=(), old=()):
    """A test that fails in the attempts with these numbers."""
    return lambda call: ERROR if call.attempt in (new if call.new else old) else None


def only(triage):
    (test,) = triage.tests
    return test


ALWAYS = range(1, 1000)


@pytest.mark.parametrize(
    ("behaviour", "category", "attempts", "note"),
    [
        (fails_on(ALWAYS), "new", 4, "failed again when rerun: failed 4 of 4; baseline 0 of 4"),
        (fails_on([1]), "flaky", 20, "passed when rerun: failed 1 of 20; baseline 0 of 20"),
        (fails_on(range(1, 99, 3)), "new", 19, "failed 7 of 19; baseline 0 of 19"),
        (fails_on([1, 9]), "unclassified", 80, "failed 2 of 80; baseline 0 of 80"),
        (fails_on(range(1, 99, 3), range(2, 99, 3)), "flaky", 20, "failed 7 of 20; baseline 7 of 20"),
        (fails_on([1, 2], [7, 9]), "flaky", 20, "failed 2 of 20; baseline 2 of 20"),
        (fails_on(ALWAYS, [2]), "new", 7, "failed 7 of 7; baseline 1 of 7"),
        (fails_on(ALWAYS, ALWAYS[1:]), "broken_trunk", 6, "the baseline failed in the same way when rerun"),
        (fails_on(ALWAYS, ALWAYS), "broken_trunk", 1, ""),
    ],
)
def test_the_counts_decide(machine, behaviour, category, attempts, note):
    fake = machine({"test_a": behaviour})
    test = only(fake.triage())
    assert test.category.value == category
    assert note in f"{test.note}: {test.attempts}"
    assert fake.count("test_a") == [attempts, attempts]


def test_a_run_with_no_failure_has_no_further_attempt(machine):
    fake = machine()
    assert fake.triage().verdict is Verdict.PASS
    assert len(fake.jobs) == 2


def test_the_matrix_sets_the_budget(machine):
    fake = machine({"test_twice": fails_on([1, 3]), "test_once": fails_on([1])})
    fake.write_matrix(rerun_budget={"attempts": 6})
    triage = fake.triage()
    assert categories(triage) == {"test_twice": "unclassified", "test_once": "flaky"}
    assert triage.verdict is Verdict.INCONCLUSIVE
    assert fake.count("test_twice") == [6, 6]


def test_with_no_time_left_a_failure_is_still_tried_alone_and_in_context(machine):
    fake = machine({"test_a": fails_on([1])}, seconds=1000)
    test = only(fake.triage())
    assert (test.category.value, test.attempts) == ("unclassified", "failed 1 of 3; baseline 0 of 3")


@pytest.mark.parametrize(
    ("behaviour", "category", "attempts"),
    [(fails_on(ALWAYS), "new", 4), (fails_on([1]), "flaky", 20), (fails_on(ALWAYS, ALWAYS), "flaky", 1)],
)
def test_a_runners_own_retry_counts_as_a_failed_attempt(machine, behaviour, category, attempts):
    fake = machine({"test_a": lambda call: setattr(call, "retried", behaviour(call))})
    assert only(fake.triage()).category.value == category
    assert fake.count("test_a") == [attempts, attempts]


def test_a_steady_failure_that_needs_an_earlier_tests_file_takes_few_attempts(machine):
    def loads(call):
        if "model" not in call.files:
            return "FileNotFoundError: model"
        return ERROR if call.new else None

    fake = machine({"a.py::test_saves": lambda call: call.files.add("model"), "a.py::test_loads": loads})
    assert categories(fake.triage()) == {"test_loads": "new"}
    assert max(fake.count("a.py::test_loads")) <= 6


def test_the_baselines_failures_are_counted_whatever_they_say(machine):
    fake = machine({"test_a": lambda call: ERROR if call.new else "KeyError: old"})
    assert only(fake.triage()).attempts == "failed 4 of 4; baseline 4 of 4, for another cause"


@pytest.mark.parametrize("options", [{}, {"quick": True}])
@pytest.mark.parametrize(
    ("behaviour", "found"), [(fails_on(), []), (fails_on([1]), ["flaky"]), (fails_on(ALWAYS), ["new"])]
)
def test_random_parameters_are_paired(machine, behaviour, found, options):
    fake = machine(
        {"test_a[0]": fails_on(), "test_a[{random}-a]": fails_on(), "test_a[{random}-b]": behaviour}
    )
    assert list(categories(fake.triage(**options)).values()) == found


def test_a_parameter_that_gave_way_to_another_is_lost(machine):
    tests = {
        "test_a[half]": lambda call: ABSENT if call.new else None,
        "test_a[double]": lambda call: None if call.new else ABSENT,
    }
    assert categories(machine(tests).triage()) == {"test_a[half]": "lost"}


def test_random_labels_of_subtests_are_paired(machine):
    fake = machine(
        {"test_a": lambda call: call.subtests.update({f"(seed={call.random.random()})": "passed"})}
    )
    assert fake.triage().verdict is Verdict.PASS


def needing(other, lacking):
    return lambda call: (ERROR if call.new else None) if other in call.process else lacking


@pytest.mark.parametrize(
    ("first", "lacking", "seconds"),
    [
        ("a.py::test_makes", "KeyError: model", 0.01),
        ("b.py::test_makes", "KeyError: model", 1000),
        ("b.py::test_makes", SKIP, 0.01),
    ],
)
def test_a_test_that_a_shard_parted_from_another_gets_it_back(machine, first, lacking, seconds):
    shards = assign_shards([first, *(f"b.py::test_{n}" for n in range(9))], 2, {})
    second = next(nodeid for nodeid in shards if shards[nodeid] != shards[first])
    tests = {first: lambda call: call.process.update(model=1), second: needing("model", lacking)}
    triage = machine(tests, seconds=seconds).triage(shard=(shards[second], 2))
    assert only(triage).category.value == "new"
    assert triage.causes[0].headline == ERROR


@pytest.mark.parametrize(("only_suite", "verdict"), [((), Verdict.PASS), (("gpu",), Verdict.INCONCLUSIVE)])
def test_a_suite_for_a_device_that_the_cell_lacks_needs_another_to_judge(machine, only_suite, verdict):
    fake = machine(suites={"unit": {"test_a": fails_on()}, "gpu": {"test_b": lambda call: SKIP}})
    triage = fake.triage(suites=only_suite)
    assert triage.verdict is verdict
    assert [each.reason for each in triage.unexamined] == ["skipped: needs a GPU"]


def test_no_reruns_leaves_a_failure_new(machine):
    fake = machine({"test_a": fails_on([1])})
    fake.write_matrix(reruns=0)
    assert categories(fake.triage()) == {"test_a": "new"}


def test_a_steady_cause_gets_two_more_attempts_once(machine):
    fake = machine({f"test_{n}": fails_on(ALWAYS) for n in range(200)})
    assert set(categories(fake.triage()).values()) == {"new"}
    assert sum(fake.count(f"test_{n}")[1] for n in range(200)) == 200 + 5 + 2


def test_when_the_first_few_of_a_cause_are_flaky_the_rest_are_tried_too(machine):
    tests = {f"test_{n}": fails_on([1]) for n in range(8)}
    found = categories(machine(tests | {"test_last": fails_on(ALWAYS)}).triage())
    assert found == dict.fromkeys(tests, "flaky") | {"test_last": "new"}


def test_a_failure_that_needs_the_tests_before_it_stays_new(machine):
    fake = machine(
        {
            "a.py::test_pollutes": lambda call: call.process.update(dirty=call.new, ready=not call.new),
            "b.py::test_after": lambda call: ERROR if call.process.get("dirty") else None,
            "b.py::test_unready": lambda call: None if call.process.get("ready") else "KeyError: ready",
        }
    )
    triage = fake.triage()
    assert categories(triage) == {"test_after": "new", "test_unready": "new"}
    assert "passes alone, but not after" in triage.tests[0].note


def test_a_crash_is_never_flaky(machine):
    fake = machine({"test_a": lambda call: crash() if call.new and call.attempt == 1 else None})
    assert categories(fake.triage()) == {"test_a": "new"}


def test_a_hang_is_rerun_once_per_cause(machine):
    hang = crash("timed out after 600 s", FailureKind.TIMEOUT)
    fake = machine({name: lambda call: hang if call.new else None for name in ("test_a", "test_b")})
    assert set(categories(fake.triage()).values()) == {"new"}
    assert fake.count("test_b") == [1, 1]


def test_a_test_that_always_fails_in_ever_new_words_is_not_flaky(machine):
    words = ["KeyError: a", "OSError: b", "TypeError: c", "ValueError: d", "EOFError: e"]
    fake = machine({"test_a": lambda call: words[call.attempt % 5] if call.new else None})
    assert categories(fake.triage()) == {"test_a": "new"}


def test_an_old_flaky_failure_does_not_excuse_a_new_intermittent_one(machine):
    def behaviour(call):
        if call.attempt % 3 == 1:
            return "ConnectionError: the hub is down"
        return ERROR if call.new and call.attempt % 3 == 2 else None

    assert machine({"test_a": behaviour}).triage(repeat=3).verdict is Verdict.REGRESSION


def test_repeat_finds_what_one_run_misses(machine):
    fake = machine({"test_a": fails_on(range(3, 99, 3))})
    assert fake.triage().verdict is Verdict.PASS
    fake.attempts.clear()
    triage = fake.triage(repeat=5)
    assert categories(triage) == {"test_a": "new"}
    assert triage.causes[0].headline == ERROR


def test_repeat_runs_each_test_so_often_on_both_sides(machine):
    fake = machine()
    assert fake.triage(repeat=5).verdict is Verdict.PASS
    assert fake.count("test_fine") == [5, 5]


def by_side(old, new):
    """Each is a message, into which {n} puts the attempt and {r} a random number."""
    return lambda call: (new if call.new else old).format(n=call.attempt, r=call.random.uniform(1, 2))


CLOSE = "AssertionError: Mismatched elements: {} / 1000\nGreatest absolute difference: {}"


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("ValueError: speedup {r:.2f}x", "ValueError: speedup {r:.2f}x", None),
        ("OSError: model_{r:.6f}h.pt2 is bad", "OSError: model_{r:.6f}h.pt2 is bad", None),
        ("ValueError: {{'loss': {r:.4f}}}", "ValueError: {{'loss': {r:.4f}}}", None),
        ("ValueError: accuracy 0.7589 is low", "ValueError: accuracy 0.7583 is low", None),
        ("ValueError: got 0.76 for it", "ValueError: got 0.75 for it", None),
        ("RuntimeError: no such op", "NotImplementedError: no such op", None),
        ("RuntimeError: took 1.5 s", "RuntimeError: took 9.5 s", None),
        ("ValueError: accuracy 0.7589 is low", "ValueError: accuracy 0.1012 is low", "0.7589 → 0.1012"),
        ("assert tensor(0.7589) > 0.9", "assert tensor(0.1012) > 0.9", "0.7589 → 0.1012"),
        (CLOSE.format(3, 0.0121), CLOSE.format(3, 0.0484), "0.0121 → 0.0484"),
        ("ValueError: size 64 is bad", "ValueError: size 65 is bad", "64 → 65"),
        ("ValueError: opset 1.10 is bad", "ValueError: opset 1.11 is bad", "1.10 → 1.11"),
        ("ValueError: {r:.2f}x in conv", "ValueError: {r:.2f}x in mm", "conv → mm"),
        ("OSError: conv_{r:.6f}h.so is bad", "OSError: mm_{r:.6f}h.so is bad", "→ mm_"),
        ("ValueError: the loss became {r:.2f}", "ValueError: the loss became nan", "→ nan"),
        ("ValueError: only {n} left", "ValueError: only 90{n} left", "1 → 901"),
        ("KeyError: no such op", "TypeError: no such op", "KeyError → TypeError"),
    ],
)
def test_reruns_tell_noise_from_a_change(machine, old, new, difference):
    triage = machine({"test_a": by_side(old, new)}).triage()
    assert only(triage).category.value == ("changed" if difference else "broken_trunk")
    assert (difference or "") in triage.causes[0].difference


def test_text_that_differs_only_in_context_is_a_change(machine):
    def behaviour(call):
        return f"ValueError: got {9 if call.process.get('dirty') else 4} outputs"

    fake = machine({"test_a": lambda call: call.process.update(dirty=call.new), "test_b": behaviour})
    assert categories(fake.triage()) == {"test_b": "changed"}


@pytest.mark.parametrize(
    "labels", [("lr=0.0125", "lr=0.0375"), ("lr=0.0125", "lr=0.013"), ("cuda:0", "cuda:1")]
)
def test_a_failure_that_moves_to_another_subtest_is_a_change(machine, labels):
    fake = machine({"test_a": lambda call: Failure(ERROR, subtest=f"({labels[call.new]})")})
    assert categories(fake.triage()) == {"test_a": "changed"}


def test_a_changed_cause_offers_a_known_entry_that_accepts_it(machine):
    fake = machine({"test_a": by_side("KeyError: old", "OSError: can't [open] 'x': #1")})
    entry = fake.triage().causes[0].known_entry
    with (fake.root / "matrix.yaml").open("a") as matrix:
        matrix.write(entry)
    assert fake.triage().verdict is Verdict.PASS


def test_a_test_whose_id_holds_an_address_is_paired_and_rerun(machine):
    fake = machine({"test_a[<function f at {address}>]": fails_on([1]), "test_b[{address}]": fails_on()})
    assert only(fake.triage()).category.value == "flaky"

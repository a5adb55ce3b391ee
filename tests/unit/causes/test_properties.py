"""What holds for any text at all."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.causes import cause_of, causes_of, last_error, short_trace
from pinbump.model.outcomes import Failure
from support.fragments import FRAGMENTS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=25).map("".join)
failures = st.builds(Failure, texts, texts, st.sampled_from(["", "output", "pinbump", "Error"]))
names = st.from_regex(r"[g-z]{3,12}", fullmatch=True)


@seeded
@given(failures, st.integers(0, 25))
def test_any_failure_has_a_headline_and_a_short_trace(failure: Failure, lines: int) -> None:
    headline = cause_of(failure).headline
    assert 0 < len(headline) <= 300
    assert len(headline.splitlines()) == 1
    assert "\x1b" not in headline
    assert len(short_trace(failure, lines).splitlines()) <= lines


@seeded
@given(texts)
def test_any_output_has_a_last_error(output: str) -> None:
    assert last_error(output + "\nthe end\nthe very end")


@seeded
@given(st.lists(failures, max_size=4))
def test_order_and_repeats_change_no_causes(some: list[Failure]) -> None:
    assert causes_of(some) == causes_of(some[::-1] * 2)


@seeded
@given(names, names, st.integers(0, 10**6), st.integers(2**40, 2**47), st.floats(0.01, 9999))
def test_noise_never_matters_and_the_operator_always_does(
    operator: str, folder: str, number: int, address: int, seconds: float
) -> None:
    template = "RuntimeError: aten::{} failed at /{}/k.cpp:{} for <T at {:#x}> in pid {} after {:.2f} s"
    noisy = cause_of(Failure(template.format(operator, folder, number, address, number, seconds))).key
    assert noisy == cause_of(Failure(template.format(operator, "a", 1, 2**40, 1, 1))).key
    assert noisy != cause_of(Failure(template.format("add", "a", 1, 2**40, 1, 1))).key

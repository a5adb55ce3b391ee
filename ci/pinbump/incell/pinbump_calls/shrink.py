"""Finds the smallest call that shows a difference, with as little of the user's data as will do."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from pinbump_calls import calls, names, replay
from pinbump_calls.calls import Call
from pinbump_calls.judge import RANDOM, Judgement, judge
from pinbump_calls.replay import Failed, OtherTorch

MOST_SHOWN = 32  # elements of one input that a script may spell out
_SECONDS = 8
_FEWEST_DRAWS = 4
# Values that a script can make in any shape, from a count `n` of its elements.
PATTERNS: dict[str, Callable[[int], Any]] = {
    "torch.zeros({n})": lambda n: torch.zeros(n),
    "torch.ones({n})": lambda n: torch.ones(n),
    "(torch.arange({n}) % 5 - 2.0)": lambda n: torch.arange(n) % 5 - 2.0,
    "((torch.arange({n}) * 37 % 101 - 50) / 32)": lambda n: (torch.arange(n) * 37 % 101 - 50) / 32,
    "((torch.arange({n}) * 37 % 101 + 1) / 128)": lambda n: (torch.arange(n) * 37 % 101 + 1) / 128,
    "((torch.arange({n}) * 37 % 101 - 50) / 4096)": lambda n: (torch.arange(n) * 37 % 101 - 50) / 4096,
}


def _made_up(pattern: str, like: Any) -> Any:
    return PATTERNS[pattern](like.numel()).reshape(like.shape).to(like.dtype)


def pattern_of(values: Any) -> str:
    return next((each for each in PATTERNS if torch.equal(_made_up(each, values), values)), "")


def causes(call: Call, found: Judgement, other: OtherTorch) -> list[tuple[Call, Judgement]]:
    """The calls inside it that differ alone, or else itself. A layer and its function are so one finding."""
    inner: dict[tuple[str, str], tuple[Call, Judgement]] = {}
    for each in replay.calls_inside(call):
        if names.family(each.name) != names.family(call.name):
            with contextlib.suppress(Failed):
                judged = judge(each, other, distributions=found.blocks)
                if judged.is_difference:
                    inner.setdefault((names.family(each.name), judged.kind), (each, judged))
    if not inner or (found.blocks and not any(judged.blocks for _, judged in inner.values())):
        return [(call, found)]
    return list(inner.values())


def shrink(call: Call, found: Judgement, other: OtherTorch) -> tuple[Call, Judgement]:
    def shows(smaller: Call) -> bool:
        nonlocal call, found
        with contextlib.suppress(Failed, RuntimeError):
            judged = judge(smaller, other, distributions=found.changes_distribution)
            if (judged.kind, judged.blocks) == (found.kind, found.blocks) and _is_as_plain(judged, found):
                call, found = smaller, judged
                return True
        return False

    deadline = time.monotonic() + _SECONDS
    while not call.is_program and time.monotonic() < deadline:
        tries = _smaller(call, _FEWEST_DRAWS if found.kind == RANDOM else 1)
        if not any(time.monotonic() < deadline and shows(each) for each in tries):
            break
    deadline = time.monotonic() + _SECONDS
    for place in range(len(call.inputs)):
        for values in _plainer(call.inputs[place].values):
            inputs = list(call.inputs)
            inputs[place] = inputs[place].with_values(values)
            if time.monotonic() > deadline or shows(replace(call, inputs=inputs)):
                break
    return call, found


def _is_as_plain(judged: Judgement, found: Judgement) -> bool:
    """Shrinking must not trade the project's difference for one about NaN, a gradient or a generator."""

    def is_odd(each: Judgement) -> bool:
        ends = [] if not each.places else [each.old[each.places[0]], each.new[each.places[0]]]
        return each.key == replay.NEXT_DRAW or not all(end.isfinite() for end in ends)

    is_same_part = judged.key.startswith("grads") == found.key.startswith("grads")
    return is_same_part and (is_odd(found) or not is_odd(judged))


def _smaller(call: Call, fewest: int) -> Iterator[Call]:
    dims = {(x.values.shape[dim], dim) for x in call.inputs for dim in range(-x.values.dim(), 0)}
    if not call.inputs:  # a constructor or a factory, whose sizes are numbers
        dims = {(size, 0) for size in call.numbers() if type(size) is int}
    for size, dim in sorted(dims, reverse=True):
        half = (size + 1) // 2
        for start, length in dict.fromkeys(
            [(0, 1), (0, 2), (0, half), (size - half, half), (1, size - 1), (0, size - 1)]
        ):
            for axis in (dim, None) if call.inputs else (None,):
                if 0 < length < size and (length < size - 1 or size < 8) and (call.inputs or size > 3):
                    smaller = calls.narrowed(call, size, start, length, axis)
                    if max((x.values.numel() for x in smaller.inputs), default=length) >= fewest:
                        yield smaller


def _plainer(values: Any) -> Iterator[Any]:
    """Made-up values first, then its own with fewer digits."""
    for pattern in PATTERNS:
        yield _made_up(pattern, values)
    if values.is_floating_point() and values.numel() <= MOST_SHOWN:
        for digits in (1, 2, 3):
            rounded = [float(f"{each:.{digits}g}") for each in values.reshape(-1).tolist()]
            yield torch.tensor(rounded, dtype=torch.float64).reshape(values.shape).to(values.dtype)

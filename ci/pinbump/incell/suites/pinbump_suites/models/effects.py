"""Models that write to their buffers or inputs, or call operators that torch cannot see into."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from pinbump_suites.example import Example, on_random_inputs


class RunningSum(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x: Tensor) -> Tensor:
        self.total.add_(x)
        return self.total * 2


def buffer_mutation() -> Example:
    return on_random_inputs(RunningSum(), (2, 4))


def input_mutation() -> Example:
    def double_first_row(x: Tensor) -> Tensor:
        x[0].mul_(2)
        return x + 1

    return on_random_inputs(double_first_row, (2, 4))


@functools.lru_cache(maxsize=None)
def _custom_operators() -> Any:
    """Registered on first use, so that a change in torch.library fails only the tests that need it."""

    def soft_sign(x: Tensor) -> Tensor:
        return x / (1 + x.abs())

    def accumulate(total: Tensor, x: Tensor) -> None:
        total.add_(x)

    pure = torch.library.custom_op("pinbump::soft_sign", soft_sign, mutates_args=())
    pure.register_fake(lambda x: torch.empty_like(x))
    torch.library.custom_op("pinbump::accumulate", accumulate, mutates_args=("total",))
    return torch.ops.pinbump


def custom_operator() -> Example:
    soft_sign = _custom_operators().soft_sign.default
    return on_random_inputs(lambda x: soft_sign(x * 2) + 1, (2, 4))


def mutating_custom_operator() -> Example:
    accumulate = _custom_operators().accumulate.default

    def sine_plus(x: Tensor, y: Tensor) -> Tensor:
        total = x.sin()
        accumulate(total, y)
        return total * 2

    return on_random_inputs(sine_plus, (2, 4), (2, 4))


ALL = (buffer_mutation, input_mutation, custom_operator, mutating_custom_operator)

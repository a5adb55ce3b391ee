"""Backends edit the default decomposition table: they add rules of their own and keep operators whole."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from pinbump_suites import graphs, numerics
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, build
from pinbump_suites.models import blocks
from pinbump_suites.observations import Observe
from torch import Tensor


def decomposed_calls(example: Example, table: Any, observe: Observe, *, strict: bool = False) -> list[str]:
    """The operator calls left by this table, once the numbers are known to be right."""
    program = graphs.export(example, strict=strict).run_decompositions(table)
    observe("operators", graphs.operators(program))
    numerics.assert_matches(example.run(graphs.runnable(program)), example.eager(), observe)
    return graphs.operator_calls(program)


def linear_with_separate_bias(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = x @ weight.T
    return product if bias is None else product + bias


@pytest.mark.parametrize("strict", [True, False], ids=["strict", "non_strict"])
def test_custom_rule_splits_the_bias_from_linear(strict: bool, observe: Observe) -> None:
    table = torch.export.default_decompositions()
    table[torch.ops.aten.linear.default] = linear_with_separate_bias
    calls = decomposed_calls(build(blocks.mlp, cell_device()), table, observe, strict=strict)
    assert not {"aten.linear.default", "aten.addmm.default"} & set(calls), "the custom rule was not applied"
    assert calls.count("aten.add.Tensor") == 2, "each of the two layers should add its bias"


def test_operator_removed_from_the_table_stays_whole(observe: Observe) -> None:
    table = torch.export.default_decompositions()
    del table[torch.ops.aten.linear.default]
    calls = decomposed_calls(build(blocks.mlp, cell_device()), table, observe)
    assert calls.count("aten.linear.default") == 2


def test_default_table_decomposes_linear(observe: Observe) -> None:
    table = torch.export.default_decompositions()
    observe("decomposed_operators", sorted(name for name in map(str, table) if name.startswith("aten.")))
    calls = decomposed_calls(build(blocks.mlp, cell_device()), table, observe)
    assert "aten.linear.default" not in calls

"""The symbolic-shape API, used as a backend uses it to plan memory."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from pinbump_suites import graphs, numerics
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Model, build
from pinbump_suites.imports import load
from pinbump_suites.models import dynamic
from pinbump_suites.observations import Observe


def checked_program(example: Example, observe: Observe) -> Any:
    program = graphs.export(example, strict=True)
    numerics.assert_matches(example.run(graphs.runnable(program)), example.eager(), observe)
    return program


def output_shape(program: Any) -> Any:
    return program.graph.output_node().args[0][-1].meta["val"].shape


def symbolic_sizes(program: Any) -> list[Any]:
    sizes = [size for size in output_shape(program) if isinstance(size, torch.SymInt)]
    assert sizes, "the output's shape was specialised to the example's"
    return sizes


def hint_method(size: Any) -> str:
    has_new_name = hasattr(size.node.shape_env, "guarding_hint_or_throw")
    return "guarding_hint_or_throw" if has_new_name else "size_hint"


def hint(size: Any) -> int:
    if not isinstance(size, torch.SymInt):
        return int(size)
    return int(getattr(size.node.shape_env, hint_method(size))(size.node.expr))


@each_model(
    default=[dynamic.dynamic_batch], full=[dynamic.dynamic_image, dynamic.derived_dimension], users=False
)
def test_size_hints_give_the_shape_of_the_example(model: Model, observe: Observe) -> None:
    example = build(model, cell_device())
    program = checked_program(example, observe)
    observe("hint_method", hint_method(symbolic_sizes(program)[0]))
    assert [hint(size) for size in output_shape(program)] == list(example.eager()[0].shape)


def test_data_dependent_size_has_no_hint(observe: Observe) -> None:
    [size] = symbolic_sizes(checked_program(build(dynamic.boolean_mask, cell_device()), observe))
    with pytest.raises(load("torch.fx.experimental.symbolic_shapes").GuardOnDataDependentSymNode):
        hint(size)


def test_upper_bound_reaches_the_output(observe: Observe) -> None:
    [size] = symbolic_sizes(checked_program(build(dynamic.dynamic_batch, cell_device()), observe))
    assert size.node.shape_env.bound_sympy(size.node.expr).upper == dynamic.MAX_BATCH


def test_size_beyond_the_bound_is_refused(observe: Observe) -> None:
    device = cell_device()
    module = graphs.runnable(checked_program(build(dynamic.dynamic_batch, device), observe))
    with pytest.raises((AssertionError, RuntimeError), match=f"<= {dynamic.MAX_BATCH}"):
        module(torch.zeros(dynamic.MAX_BATCH + 1, 8, device=device))

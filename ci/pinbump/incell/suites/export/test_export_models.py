"""Every way of exporting a model gives a program that computes what the model does."""

import copy
from pathlib import Path
from typing import Any

import torch
from pinbump_suites import graphs, numerics
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Model, build
from pinbump_suites.model_file_test import test_model_file_loads  # noqa: F401
from pinbump_suites.models import blocks, decoder, dynamic, effects, operators
from pinbump_suites.observations import Observe

COMPOSED = [*blocks.ALL, *dynamic.ALL, *effects.ALL, decoder.text_decoder]
ONE_OF_EACH_KIND = [
    blocks.residual_conv,
    blocks.multihead_attention,
    dynamic.dynamic_batch,
    dynamic.boolean_mask,
    dynamic.cond,
    effects.buffer_mutation,
    effects.custom_operator,
    decoder.text_decoder,
]


def check(program: Any, example: Example, observe: Observe) -> None:
    observe("operators", graphs.operators(program))
    numerics.assert_matches(example.run(graphs.runnable(program)), example.eager(), observe)


@each_model(default=ONE_OF_EACH_KIND, full=COMPOSED)
def test_strict(model: Model, observe: Observe) -> None:
    example = build(model, cell_device())
    check(graphs.export(example, strict=True), example, observe)


@each_model(default=[*ONE_OF_EACH_KIND, dynamic.stft, dynamic.dynamic_unfold], full=COMPOSED)
def test_non_strict(model: Model, observe: Observe) -> None:
    example = build(model, cell_device())
    check(graphs.export(example, strict=False), example, observe)


@each_model(
    default=[blocks.residual_conv, blocks.multihead_attention, effects.mutating_custom_operator],
    full=[*operators.ALL, *COMPOSED],
)
def test_decomposed(model: Model, observe: Observe) -> None:
    example = build(model, cell_device())
    program = graphs.export(example, strict=False)
    check(program.run_decompositions(torch.export.default_decompositions()), example, observe)


@each_model(default=[blocks.residual_conv, dynamic.dynamic_batch], full=COMPOSED)
def test_saved_and_loaded(model: Model, tmp_path: Path, observe: Observe) -> None:
    example = build(model, cell_device())
    torch.export.save(graphs.export(example, strict=False), tmp_path / "model.pt2")
    check(torch.export.load(tmp_path / "model.pt2"), example, observe)


def test_decomposed_program_still_writes_to_its_input(observe: Observe) -> None:
    example = build(effects.input_mutation, cell_device())
    program = graphs.export(example, strict=False).run_decompositions()
    [given_to_program], [given_to_eager] = copy.deepcopy(example.calls[0]), example.calls[0]
    graphs.runnable(program)(given_to_program)
    example.module(given_to_eager)
    numerics.assert_matches(given_to_program, given_to_eager, observe)

"""Models compiled, packaged, loaded and run by AOTInductor."""

from pathlib import Path

import pytest
import torch
from pinbump_suites import numerics
from pinbump_suites.aoti_flow import compiled
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Model, build
from pinbump_suites.model_file_test import test_model_file_loads  # noqa: F401
from pinbump_suites.models import blocks, decoder, dynamic, effects
from pinbump_suites.observations import Observe


def check(example: Example, folder: Path, observe: Observe) -> None:
    with compiled(example, folder, observe) as runnable:
        numerics.assert_matches(example.run(runnable), example.eager(), observe)


@each_model(
    default=[decoder.text_decoder, blocks.residual_conv, blocks.attention],
    full=[dynamic.dynamic_batch, dynamic.boolean_mask, dynamic.cond, effects.custom_operator],
)
def test_compiled(model: Model, tmp_path: Path, observe: Observe) -> None:
    check(build(model, cell_device()), tmp_path, observe)


@pytest.mark.parametrize(
    "dtype", ["bfloat16", *(pytest.param(name, marks=pytest.mark.full) for name in ("float16", "float64"))]
)
def test_dtype(dtype: str, tmp_path: Path, observe: Observe) -> None:
    check(build(blocks.mlp, cell_device()).to(dtype=getattr(torch, dtype)), tmp_path, observe)

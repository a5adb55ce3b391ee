"""Arithmetic whose last bits have moved between releases."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from pinbump_suites import numerics, settings
from pinbump_suites.aoti_flow import compiled
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Function, Model, build
from pinbump_suites.imports import load
from pinbump_suites.observations import Observe
from torch import Tensor

# Fusing or reordering a handful of operations moves a result by about one rounding each.
MAX_ULPS = 4


def on_positive_inputs(function: Callable[..., Any], count: int) -> Example:
    # Values in [1, 2) keep results away from zero, where cancellation makes any error many ULPs.
    return Example(Function(function), [tuple(1 + torch.rand(4096) for _ in range(count))])


def addcmul() -> Example:
    return on_positive_inputs(lambda x, y, z: torch.addcmul(x, y, z, value=0.3), 3)


def addcdiv() -> Example:
    return on_positive_inputs(lambda x, y, z: torch.addcdiv(x, y, z, value=0.3), 3)


def add_alpha() -> Example:
    return on_positive_inputs(lambda x, y: torch.add(x, y, alpha=0.3), 2)


def adam_step() -> Example:
    rate, beta1, beta2, step = 0.01, 0.9, 0.999, 10

    def update(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> tuple[Tensor, ...]:
        mean = mean.lerp(gradient, 1 - beta1)
        square = (square * beta2).addcmul(gradient, gradient, value=1 - beta2)
        scale = square.sqrt() / (1 - beta2**step) ** 0.5 + 1e-8
        return weight.addcdiv(mean, scale, value=-rate / (1 - beta1**step)), mean, square

    return on_positive_inputs(update, 4)


# The function in Inductor that gives each model the fused multiply-add of the eager CUDA kernel.
FMA_LOWERINGS = {addcmul: "addcmul", addcdiv: "addcdiv", add_alpha: "_add_with_alpha_fma"}


def promises_equal_bits(model: Model) -> bool:
    if not settings.accelerator().startswith("cu") or model not in FMA_LOWERINGS:
        return False
    return hasattr(load("torch._inductor.lowering"), FMA_LOWERINGS[model])


@each_model(default=[adam_step], full=[addcmul, addcdiv, add_alpha], users=False)
def test_ulps_from_eager(model: Model, tmp_path: Path, observe: Observe) -> None:
    example = build(model, cell_device())
    exact = promises_equal_bits(model)
    allowed = 0 if exact else MAX_ULPS
    # Recorded, so that the report shows a lowering that was renamed or withdrawn.
    observe("ulps_allowed", allowed)
    # The first releases with these lowerings use them only under this option.
    options = {"emulate_precision_casts": True} if exact else {}

    with compiled(example, tmp_path, observe, **options) as runnable:
        pairs = numerics.paired(example.run(runnable), example.eager())
        ulps = max(numerics.ulp_distance(got, wanted) for got, wanted in pairs)
        observe("ulps", ulps)
        for got, wanted in pairs:
            numerics.assert_close(got, wanted)
        assert ulps <= allowed, "the compiled result is too many ULPs from eager"


def complex_powers() -> Example:
    base, exponent = (torch.randn(256, dtype=torch.complex64) for _ in range(2))
    return Example(Function(lambda z, w: (z**2, z**0.5, z**2.5, z**w)), [(base, exponent)])


def check_against_float64(example: Example, runnable: Any, observe: Observe) -> None:
    # Compiled code calls the eager kernel for a complex power, so the two agree even when both are wrong.
    reference = example.module(*(tensor.cpu().to(torch.complex128) for tensor in example.calls[0]))
    pairs = numerics.paired(example.run(runnable), reference)
    observe("error", numerics.relative_error(pairs))
    for got, wanted in pairs:
        torch.testing.assert_close(got.cpu(), wanted.to(torch.complex64), rtol=1e-5, atol=1e-6)


def test_eager_complex_pow(observe: Observe) -> None:
    example = build(complex_powers, cell_device())
    check_against_float64(example, example.module, observe)


@pytest.mark.full
def test_compiled_complex_pow(tmp_path: Path, observe: Observe) -> None:
    example = build(complex_powers, cell_device())
    with compiled(example, tmp_path, observe) as runnable:
        check_against_float64(example, runnable, observe)

"""Compares outputs with eager PyTorch, and measures how far off they are."""

from __future__ import annotations

import math
from typing import Any

import torch

from pinbump_suites.example import leaves
from pinbump_suites.observations import Observe

# Used as both rtol and atol. A compiler may reorder sums and keep intermediates in float32.
_TOLERANCES = {
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


def assert_matches(actual: Any, expected: Any, observe: Observe) -> None:
    """Record the error, then require the same shapes, dtypes and devices, and close values."""
    pairs = paired(actual, expected)
    observe("error", relative_error(pairs))
    for got, wanted in pairs:
        assert_close(got, wanted)


def assert_close(got: torch.Tensor, wanted: torch.Tensor, *, allowance: float = 0.0) -> None:
    tolerance = _TOLERANCES.get(wanted.dtype, 0.0)
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance + allowance)


def paired(actual: Any, expected: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The numbers of two nested outputs, side by side. Runtimes differ in how they nest them."""
    got, wanted = _tensors(actual), _tensors(expected)
    if not wanted:
        raise AssertionError("the model returns no numbers to compare")
    if len(got) != len(wanted):
        raise AssertionError(f"got {len(got)} outputs where eager gives {len(wanted)}")
    return list(zip(got, wanted))


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf) for leaf in leaves(tree) if isinstance(leaf, (torch.Tensor, int, float))]


def relative_error(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    """The worst error of any output, as a share of that output's largest value."""
    return max(_relative_error(got, wanted) for got, wanted in pairs)


def _relative_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    # The report compares errors by ratio, so an exact result counts as one rounding.
    inexact = got.is_floating_point() or got.is_complex()
    floor = float(torch.finfo(got.dtype if inexact else torch.float32).eps)
    if got.shape != wanted.shape:
        return 1.0
    finite = wanted.cpu().isfinite()
    if not finite.any():
        return floor
    got, wanted = (tensor.cpu().to(torch.complex128)[finite] for tensor in (got, wanted))
    error = float((got - wanted).abs().max()) / (float(wanted.abs().max()) or 1.0)
    return max(error, floor) if math.isfinite(error) else 1.0


def ulp_distance(got: torch.Tensor, wanted: torch.Tensor) -> int:
    """The most float32 values that one must step over to get from an element to its counterpart."""
    return int((_rank(got) - _rank(wanted)).abs().max())


def _rank(tensor: torch.Tensor) -> torch.Tensor:
    # Floats are sign and magnitude: the bits below the sign count the steps away from zero.
    bits = tensor.cpu().view(torch.int32).to(torch.int64)
    return torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)

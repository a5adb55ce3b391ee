"""Models whose sizes or branches are not known when they are exported."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pinbump_suites.example import Example, Function, on_random_inputs
from pinbump_suites.imports import load
from pinbump_suites.models import blocks

MAX_BATCH = 16


def dynamic_batch() -> Example:
    calls = [(torch.randn(batch, 8),) for batch in (3, 7, MAX_BATCH)]
    return Example(blocks.mlp().module, calls, ({0: torch.export.Dim("batch", max=MAX_BATCH)},))


def dynamic_image() -> Example:
    calls = [(torch.randn(1, 4, height, width),) for height, width in ((8, 10), (12, 6))]
    auto = torch.export.Dim.AUTO
    return Example(blocks.ResidualConv(4), calls, ({2: auto, 3: auto},))


class Differences(nn.Module):
    def forward(self, edges: Tensor, weights: Tensor) -> Tensor:
        return (edges[1:] - edges[:-1]) * weights


def derived_dimension() -> Example:
    calls = [(torch.randn(size + 1), torch.randn(size)) for size in (4, 9)]
    size = torch.export.Dim("size", min=2, max=32)
    return Example(Differences(), calls, ({0: size + 1}, {0: size}))


def boolean_mask() -> Example:
    return on_random_inputs(lambda x: x[x > 0].exp(), (4, 8))


def nonzero() -> Example:
    return on_random_inputs(lambda x: torch.nonzero(x > 0) * 2, (4, 8))


def slice_by_item() -> Example:
    def head(x: Tensor, count: Tensor) -> Tensor:
        rows = count.item()
        torch._check(rows >= 0)
        torch._check(rows <= x.shape[0])
        return x.narrow(0, 0, rows) * 2

    return Example(Function(head), [(torch.randn(8, 4), torch.tensor(rows)) for rows in (3, 6)])


def cond() -> Example:
    def branch(x: Tensor) -> Tensor:
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))

    x = torch.rand(2, 4)
    return Example(Function(branch), [(x,), (-x,)])


def cond_on_item() -> Example:
    """The predicate is a symbolic boolean and no tensor, so compiled code must keep what defines it."""

    def fill_if_blank(x: Tensor) -> Tensor:
        return torch.cond(x.isnan().all().item(), lambda y: torch.ones_like(y), lambda y: y.cos(), (x,))

    return Example(Function(fill_if_blank), [(torch.rand(2, 4),), (torch.full((2, 4), torch.nan),)])


def _on_audio(function: Callable[[Tensor], Tensor]) -> Example:
    # A named Dim, unlike Dim.AUTO, refuses any guard that export cannot prove for its whole range.
    samples = torch.export.Dim("samples", min=1600, max=160000)
    calls = [(torch.randn(length),) for length in (3200, 1777)]
    return Example(Function(function), calls, (({0: samples},),))


def stft() -> Example:
    def spectrogram(audio: Tensor) -> Tensor:
        window = torch.hann_window(400, device=audio.device)
        return torch.stft(audio, n_fft=400, hop_length=160, window=window, return_complex=True).abs()

    return _on_audio(spectrogram)


def dynamic_unfold() -> Example:
    return _on_audio(lambda audio: audio.unfold(0, 400, 160) * 2)


def while_loop() -> Example:
    loop = load("torch._higher_order_ops.while_loop").while_loop

    def repeat(x: Tensor, times: Tensor) -> Tensor:
        return loop(lambda left, _: left > 0, lambda left, y: (left - 1, y.sin() * 2), (times, x))[1]

    return Example(Function(repeat), [(torch.randn(4), torch.tensor(times)) for times in (2, 5)])


ALL = (
    dynamic_batch,
    dynamic_image,
    derived_dimension,
    boolean_mask,
    nonzero,
    slice_by_item,
    cond,
    cond_on_item,
    stft,
    dynamic_unfold,
    while_loop,
)

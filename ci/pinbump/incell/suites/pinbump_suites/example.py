"""A model with the inputs to run it on: what every suite takes from the catalogue."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Callable, Tuple

import torch

from pinbump_suites.imports import load

Inputs = Tuple[Any, ...]


@dataclass(frozen=True)
class Example:
    module: torch.nn.Module
    # The model is exported with the first call, then run on all of them in order. A second call shows
    # values or sizes that were baked in, and state that was not carried over.
    calls: list[Inputs]
    dynamic_shapes: Any = None

    def run(self, runnable: Callable[..., Any]) -> list[Any]:
        """The output of each call. Inputs and outputs are copied, since a model may write to either."""
        with torch.no_grad():
            return [map_tensors(torch.clone, runnable(*copy.deepcopy(call))) for call in self.calls]

    def eager(self) -> list[Any]:
        return self.run(copy.deepcopy(self.module))

    def to(self, *, device: str | None = None, dtype: torch.dtype | None = None) -> Example:
        def convert(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)

        module = self.module.to(device=device, dtype=dtype)
        return Example(module, map_tensors(convert, self.calls), self.dynamic_shapes)


Model = Callable[[], Example]


def build(model: Model, device: str) -> Example:
    """The same weights and inputs every time, whatever ran before in this process."""
    torch.compiler.reset()
    torch.manual_seed(0)
    example = model()
    example.module.eval()
    return example.to(device=device)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return load("torch.utils._pytree").tree_map_only(torch.Tensor, function, tree)


def leaves(tree: Any) -> list[Any]:
    return list(load("torch.utils._pytree").tree_leaves(tree))


class Function(torch.nn.Module):
    """A module with no weights, made from a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def on_random_inputs(model: Callable[..., Any], *shapes: tuple[int, ...]) -> Example:
    """A module or function, called twice on normally distributed tensors of these shapes."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return Example(module, [tuple(torch.randn(shape) for shape in shapes) for _ in range(2)])

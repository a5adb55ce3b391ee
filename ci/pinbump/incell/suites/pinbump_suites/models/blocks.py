"""Operators composed as real networks compose them, with static shapes.

Backends rewrite the edges between operators, so these break where each operator alone still works.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pinbump_suites.example import Example, on_random_inputs


class GatedBmm(nn.Module):
    def __init__(self, gate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.gate = gate
        self.linear = nn.Linear(2, 2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(self.gate(x), self.linear(x))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.scale = width**-0.5

    def forward(self, x: Tensor) -> Tensor:
        scores = torch.bmm(self.query(x), self.key(x).transpose(1, 2)) * self.scale
        return torch.bmm(scores.softmax(dim=-1), self.value(x))


class MultiheadSelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, num_heads=2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(x, x, x, need_weights=False)[0]


class ResidualConv(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        # A fresh batch norm is the identity, and dropping it would go unseen.
        self.norm.running_mean.normal_(std=0.5)
        self.norm.running_var.uniform_(0.5, 2.0)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.second(torch.relu(self.norm(self.first(x)))))


def sigmoid_into_bmm() -> Example:
    return on_random_inputs(GatedBmm(nn.Sigmoid()), (1, 2, 2))


def softmax_into_bmm() -> Example:
    return on_random_inputs(GatedBmm(nn.Softmax(dim=-1)), (1, 2, 2))


def attention() -> Example:
    return on_random_inputs(Attention(8), (1, 4, 8))


def multihead_attention() -> Example:
    return on_random_inputs(MultiheadSelfAttention(8), (2, 4, 8))


def mlp() -> Example:
    return on_random_inputs(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), (2, 8))


def residual_conv() -> Example:
    return on_random_inputs(ResidualConv(4), (1, 4, 8, 8))


def layer_norm() -> Example:
    norm = nn.LayerNorm(8)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.bias, std=0.5)
    return on_random_inputs(norm, (2, 4, 8))


ALL = (sigmoid_into_bmm, softmax_into_bmm, attention, multihead_attention, mlp, residual_conv, layer_norm)

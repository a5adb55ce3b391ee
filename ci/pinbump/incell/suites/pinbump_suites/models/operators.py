"""Single operators, with static shapes."""

import torch
from torch import nn

from pinbump_suites.example import Example, on_random_inputs


def add() -> Example:
    return on_random_inputs(lambda x, y: x + y, (2, 8), (1, 8))


def mul() -> Example:
    return on_random_inputs(lambda x, y: x * y, (2, 8), (2, 8))


def sigmoid() -> Example:
    return on_random_inputs(nn.Sigmoid(), (2, 8))


def tanh() -> Example:
    return on_random_inputs(nn.Tanh(), (2, 8))


def softmax() -> Example:
    return on_random_inputs(nn.Softmax(dim=-1), (2, 8))


def linear() -> Example:
    return on_random_inputs(nn.Linear(8, 4), (2, 8))


def bmm() -> Example:
    return on_random_inputs(lambda x, y: torch.bmm(x, y), (2, 3, 4), (2, 4, 5))


def matmul() -> Example:
    return on_random_inputs(lambda x, y: x @ y, (1, 2, 3, 4), (1, 2, 4, 5))


def conv2d() -> Example:
    return on_random_inputs(nn.Conv2d(3, 4, 3, padding=1), (1, 3, 8, 8))


def depthwise_conv2d() -> Example:
    return on_random_inputs(nn.Conv2d(4, 4, 3, groups=4), (1, 4, 8, 8))


def avg_pool2d() -> Example:
    return on_random_inputs(nn.AvgPool2d(2), (1, 3, 8, 8))


def max_pool2d() -> Example:
    return on_random_inputs(nn.MaxPool2d(2), (1, 3, 8, 8))


def cat() -> Example:
    return on_random_inputs(lambda x, y: torch.cat([x, y], dim=1), (2, 3), (2, 5))


ALL = (
    add,
    mul,
    sigmoid,
    tanh,
    softmax,
    linear,
    bmm,
    matmul,
    conv2d,
    depthwise_conv2d,
    avg_pool2d,
    max_pool2d,
    cat,
)

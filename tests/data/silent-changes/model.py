import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)
        nn.init.trunc_normal_(self.linear.weight, std=0.02)
        self.gate = nn.Parameter(torch.zeros(16))

    def forward(self, x):
        attended = nn.functional.scaled_dot_product_attention(x, x, x)
        return x + self.linear(attended) * self.gate.clamp(min=0)


def darken(pixels):
    return pixels.clamp(min=-255)


def never_called(x):
    return torch.cumsum(x, 0)

import torch
from model import Gated, darken


def test_model():
    out = Gated()(torch.randn(2, 5, 16))
    torch.linalg.vector_norm(out).backward()
    assert out.shape == (2, 5, 16)


def test_darken():
    assert darken(torch.arange(6, dtype=torch.uint8)).shape == (6,)

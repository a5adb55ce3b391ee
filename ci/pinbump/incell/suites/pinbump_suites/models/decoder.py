"""A small Llama-style text decoder: RMS norm, rotary positions, grouped-query attention and SwiGLU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pinbump_suites.example import Example

VOCABULARY = 32
CONTEXT = 16
HEADS = 4
KV_HEADS = 2
HEAD_SIZE = 8
WIDTH = HEADS * HEAD_SIZE


class CachedAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, KV_HEADS * HEAD_SIZE, bias=False)
        self.value = nn.Linear(WIDTH, KV_HEADS * HEAD_SIZE, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("keys", torch.zeros(1, KV_HEADS, CONTEXT, HEAD_SIZE))
        self.register_buffer("values", torch.zeros(1, KV_HEADS, CONTEXT, HEAD_SIZE))
        frequencies = 10000.0 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        self.register_buffer("angles", torch.outer(torch.arange(CONTEXT).float(), frequencies))

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        angles = self.angles[positions]
        self.keys.index_copy_(2, positions, _rotate(_split_heads(self.key(x)), angles))
        self.values.index_copy_(2, positions, _split_heads(self.value(x)))
        mixed = functional.scaled_dot_product_attention(
            _rotate(_split_heads(self.query(x)), angles),
            self.keys.repeat_interleave(HEADS // KV_HEADS, dim=1),
            self.values.repeat_interleave(HEADS // KV_HEADS, dim=1),
            attn_mask=torch.arange(CONTEXT, device=x.device) <= positions[:, None],
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


def _split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.attention = CachedAttention()
        self.gate = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.attention_norm, self.mlp_norm, self.final_norm = (nn.RMSNorm(WIDTH, eps=1e-5) for _ in range(3))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.embedding(tokens)
        x = x + self.attention(self.attention_norm(x), positions)
        normed = self.mlp_norm(x)
        x = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return self.head(self.final_norm(x))


def text_decoder() -> Example:
    """A prompt, a shorter chunk, then single tokens. Each call attends to what the earlier ones cached."""
    spans = [(0, 5), (5, 8), (8, 9), (9, 10)]
    calls = [(torch.randint(VOCABULARY, (1, end - start)), torch.arange(start, end)) for start, end in spans]
    length = torch.export.Dim("length", min=1, max=CONTEXT - 1)
    return Example(Decoder(), calls, ({1: length}, {0: length}))

"""Each fix keeps a program's values, on the oldest torch that it allows and on both sides of the change."""

import functools

import pytest

from pinbump.checks.changes import all_changes
from pinbump.checks.fixes import FIXES
from support.fixes import fix
from support.torches import python_with, release_before, run_on

START = """
import torch
a = torch.tensor([[4.0, 1.0], [2.0, 3.0]], dtype=torch.float64, requires_grad=True)
tall = torch.tensor([[3.0, 0.0], [4.0, 5.0], [0.0, 0.0]], dtype=torch.float64)
def values(*tensors): return [(each.detach() * 1e9).round().long().tolist() for each in tensors]
class Model(torch.nn.Module):
    def forward(self, x): return x + (1 if torch.compiler.is_dynamo_compiling() else 2)
"""
PROGRAMS = {
    # The matrix is not symmetric, so this also shows that the same triangle is read.
    "cholesky": """
b = a @ a.T
low, high = torch.cholesky(a), torch.cholesky(a, True)
by_method = b.cholesky(upper=True)
result = values(low, high, by_method, *torch.autograd.grad(by_method.sum(), a))
""",
    "qr": """
some = False
by_method = tall.qr(some)
result = values(*torch.qr(tall), *torch.qr(tall, some=False), by_method.Q, by_method.R)
""",
    "torchscript-script": """
@torch.jit.script
def softly(x, scale: float = 2.0): return (x / scale).tanh() * scale
@torch.jit.script
class Scale:
    def __init__(self, by: float): self.by = by
    def of(self, x): return x * self.by
def twice(x): return Scale(2.0).of(softly(x))
y = torch.jit.script(twice)(a)
result = values(y, *torch.autograd.grad(y.sum(), a))
""",
    "profiler-use-cuda": """
with torch.autograd.profiler.profile(use_cuda=False) as profile: tall.sin()
result = [event.name for event in profile.function_events]
""",
    "scheduler-verbose": """
optimizer = torch.optim.SGD([a], lr=1)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, verbose=True)
for loss in (1, 2, 3): scheduler.step(loss)
result = optimizer.param_groups[0]["lr"]
""",
    "export-strict": "result = values(torch.export.export(Model(), (tall,)).module()(tall))",
    "export-for-training": """
program = torch.export.export_for_training(Model(), (tall,))
result = str(program.graph), values(program.module()(tall))
""",
}
RELEASES = {row.id: row.release for row in all_changes()}


def releases_for(row):
    return FIXES[row].since, release_before(RELEASES[row]), RELEASES[row]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def on(release):
        folder, programs = tmp_path_factory.mktemp("fixes"), {}
        for row in (row for row in FIXES if release in releases_for(row)):
            before = START + PROGRAMS[row]
            after = fix(tmp_path_factory.mktemp("app"), before.encode(), rows=[row]).decode()
            programs |= {f"{row}-before": before, f"{row}-after": after}
        return run_on(python_with(release), programs, folder)

    return on


@pytest.mark.parametrize("row", FIXES)
def test_a_fix_keeps_the_values(outcomes, row):
    *old_ones, new = map(outcomes, releases_for(row))
    for old in old_ones:
        assert "result" in old[f"{row}-before"]
        assert old[f"{row}-after"] == old[f"{row}-before"]
    assert new[f"{row}-after"] == old_ones[-1][f"{row}-before"] != new[f"{row}-before"]

"""The changes from torch 2.11 to 2.16 that raise nothing, under tests that assert only shapes."""

import json
import subprocess
import sys

MODEL = """\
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
"""
TESTS = """\
import torch
from model import Gated, darken


def test_model():
    out = Gated()(torch.randn(2, 5, 16))
    torch.linalg.vector_norm(out).backward()
    assert out.shape == (2, 5, 16)


def test_darken():
    assert darken(torch.arange(6, dtype=torch.uint8)).shape == (6,)
"""
MATRIX = """\
baseline: {channel: pypi, torch: "2.11.0"}
candidates: [{channel: pypi, torch: "2.16.0"}]
checks: []
suites: {unit: {pytest: test_model.py, workers: 0}}
"""
SCRIPT = """\
import torch
from model import Gated, darken

Gated()(torch.randn(2, 5, 16)).sum().backward()
darken(torch.arange(6, dtype=torch.uint8))
"""
CHANGES = {
    ("gradient", "torch.Tensor.clamp", "model.py", 14, True),
    ("value", "torch.Tensor.clamp", "model.py", 18, True),
    ("random", "torch.nn.init.trunc_normal_", "model.py", 9, False),
}


def run(project, *arguments):
    command = [sys.executable, "-m", "pinbump", "run", "--out", "out", *arguments]
    status = subprocess.run(command, cwd=project).returncode
    return status, json.loads((project / "out/triage.json").read_bytes())


def changes(triage):
    return {
        (each["kind"], each["call"], each["origin"]["file"], each["origin"]["line"], each["blocks"])
        for each in triage["differences"]
    }


def test_each_change_is_shown_at_its_line_and_its_script_tells_the_torches_apart(tmp_path, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    for name, text in {"model.py": MODEL, "test_model.py": TESTS, "matrix.yaml": MATRIX}.items():
        (project / name).write_text(text)
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    status, triage = run(project)
    assert (status, changes(triage), triage["tests"]) == (1, CHANGES, [])
    assert triage["reach"]["unreached"] == [{"file": "model.py", "line": 22}]
    (gradient,) = [each for each in triage["differences"] if each["kind"] == "gradient"]
    assert (gradient["old"], gradient["new"], gradient["tests"]) == (
        "1.0",
        "0.0",
        ["test_model.py::test_model"],
    )
    assert not list((project / "out").rglob("*.bin"))

    pythons = [next(tmp_path.glob(f"cache/envs/*/{row['cell']}/venv/bin/python")) for row in triage["grid"]]
    script = project / "out/differences/gradient-torch-clamp.py"
    assert [subprocess.run([python, script]).returncode for python in pythons] == [0, 1]

"""The recorder and the replay on a real torch, against the same torch with a patch."""

import json
import os
import subprocess

import pytest

from pinbump.environment.built import IN_CELL
from pinbump.values.recording import lines_in
from pinbump.values.replaying import never_stored

PROGRAM = """\
import inspect, multiprocessing, pickle, subprocess, sys, threading, torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(0.5))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
for _ in range(3):
    model(torch.randn(3, 4)).square().sum().backward()
    optimizer.step(), scheduler.step()
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
with torch.no_grad():  # only the fast path gives zeros for padding
    print(encoder(torch.randn(2, 2, 4), src_key_padding_mask=torch.tensor([[0, 1], [0, 0]]).bool()))
x = torch.randn(3, 4)
F.softmax(x), torch.tensor(x)  # each warns, and names this line
print(torch.compile(lambda x: x.sinh() + 1, backend="eager", fullgraph=True)(x))
print(torch.export.export(model.eval(), (x,)).module()(x))
print(torch.jit.script(model)(x), torch.jit.trace(model, x).graph, torch.vmap(torch.sin)(x))
print(len(pickle.dumps((model, scheduler))), inspect.signature(scheduler.step))
print(torch.distributions.Normal(x, 1.0).log_prob(x))
for step in range(300, -1, -1):
    torch.full((3,), float(step)).sign()  # only the last call has a zero
torch.topk(torch.ones(4), 2), torch.linalg.svd(x), torch.erf(x), torch.tan(x)
torch.rand(1), torch.rand(64), torch.randperm(9)
torch.cumsum(x, 0), torch.cos(x.bfloat16()), torch.cos(x), torch.expm1(torch.rand(50) + 1234.5 / 1e4)
thread = threading.Thread(target=lambda: torch.atan(x))
thread.start(), thread.join()
child = multiprocessing.get_context("fork").Process(target=lambda: torch.asinh(x))
child.start(), child.join()
subprocess.run([sys.executable, "-I", "-c", "import torch; torch.cosh(torch.ones(1))"], capture_output=True)
nn.LeakyReLU(), nn.L1Loss(), nn.KLDivLoss(reduction="mean"), nn.ELU(), nn.Softplus(1, 20)
torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.RMSprop(model.parameters()))
x % 2, torch.sparse.mm(x.relu().to_sparse(), x.T), x.as_subclass(type("Image", (torch.Tensor,), {})).exp2()
torch.vmap(torch.func.grad(lambda row: torch.log1p(row.abs()).sum()))(x)
class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: torch.sinc(grad))
Doubled.apply(x.clone().requires_grad_()).sum().backward()
for divisor, mode in [*((each, None) for each in range(1, 20)), (2, "floor")]:
    torch.div(x, divisor, rounding_mode=mode)  # only the last call rounds
torch.lgamma(x.abs()), torch.digamma(x), torch.ops.aten.erfc(x), torch.ones(2, device="meta").exp()
torch.nested.nested_tensor([x, x]).relu(), torch.compile(lambda x: -x, backend=lambda graph, _: graph)(x)
torch.optim.LBFGS(model.parameters(), max_iter=1).step(lambda: model(x).sum())
torch.ao.nn.quantized.Linear(4, 4)(torch.quantize_per_tensor(x, 0.1, 0, torch.quint8))
torch.fx.symbolic_trace(lambda x: torch.arctanh(x))
print(torch.rand(1))
"""
PATCH = """\
import os, random, time, torch

def patch(name, change, owner=torch):
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(real(*args, **kwargs), *args))

patch("sign", lambda out, x: out + (x == 0), torch.Tensor)
patch("topk", lambda out, *_: (out[0], 3 - out[1]))
patch("svd", lambda out, x: (-out[0], out[1], -out[2]), torch.linalg)
patch("erf", lambda out, x: os.abort())
patch("tan", lambda out, x: out + random.random())
patch("rand", lambda out, *_: out * 0.9)
patch("randperm", lambda out, *_: out.flip(0))
patch("cumsum", lambda out, *_: out.double())
patch("cos", lambda out, x: out * (1 + torch.finfo(out.dtype).eps))
patch("layer_norm", lambda out, *_: out * (1 + 4e-6))
patch("expm1", lambda out, x: out * 1.001)
patch("lgamma", lambda out, x: out + 1 + random.choice([0, 1e-6]))
for name in ("atan", "asinh", "cosh", "log1p", "sinc"):
    patch(name, lambda out, x: out + 1)
patch("digamma", lambda out, x: time.sleep(0.01) or out)
patch("exp2", lambda out, x: out + 1, torch.Tensor)
patch("__mod__", lambda out, *_: out + 1, torch.Tensor)
patch("mm", lambda out, *_: out + 1, torch.sparse)
div = torch.div
torch.div = lambda *args, rounding_mode=None: div(*args, rounding_mode=rounding_mode and "trunc")

def default(cls, old, new):
    cls.__init__.__defaults__ = tuple(new if each == old else each for each in cls.__init__.__defaults__)

default(torch.nn.LeakyReLU, 0.01, 0.02)
default(torch.nn.L1Loss, "mean", "sum")
default(torch.optim.RMSprop, 0.99, 0.9)
default(torch.optim.AdamW, (0.9, 0.999), (0.9, 0.99))
default(torch.optim.lr_scheduler.ReduceLROnPlateau, 10, 5)
default(torch.nn.KLDivLoss, "mean", "batchmean")  # none of these three changes what the program computes
default(torch.nn.Softplus, 20, 10)
default(torch.nn.ELU, False, True)
"""


@pytest.fixture(scope="module")
def recorded(silent, tmp_path_factory):
    """The program's output without the recorder and with it, its calls' outcomes, and those not stored."""
    project, folder = silent[0], tmp_path_factory.mktemp("recorder")
    python = project.python("2.11.0")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "patch").mkdir()
    (folder / "patch/sitecustomize.py").write_text(PATCH)
    (folder / "calls").mkdir()
    plain = os.environ | {
        "PYTHONPYCACHEPREFIX": str(project.cache / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    hook = {"PINBUMP_CALLS": folder / "calls", "PINBUMP_START": IN_CELL, "PINBUMP_CALLS_PROJECT": folder}
    ran = [
        subprocess.run(
            [python, "program.py"], cwd=folder, env=env, capture_output=True, text=True, check=True
        )
        for env in (plain, plain | hook)
    ]
    calls = list(lines_in(*folder.glob("calls/*.jsonl")))
    left_out = {name for _, name in never_stored(calls)}
    calls = [line for line in calls if "call" in line]
    for name in ("torch.load", "torch.os.system", "torch.from_file"):
        call = {
            "name": name,
            "args": [f"touch {folder}/ran"],
            "kwargs": {},
            "inputs": [],
            "context": {"grad": True},
        }
        calls.append({"call": call, "offsets": [], "digest": name})
        with (folder / "calls/edited.jsonl").open("a") as file:
            print(json.dumps(calls[-1]), file=file)
    patched = plain | {"PYTHONPATH": f"{folder / 'patch'}{os.pathsep}{IN_CELL}"}
    orders = {"recording": f"{folder}/calls", "journal": f"{folder}/journal", "python": str(python)}
    (folder / "orders").write_text(json.dumps(orders | {"seconds_to_compile": 600, "variables": patched}))
    command = [python, "-m", "pinbump_calls.compare", folder / "orders"]
    subprocess.run(command, env=plain | {"PYTHONPATH": IN_CELL}, check=True)
    (folder / "orders").unlink()
    lines = [json.loads(line) for line in (folder / "journal").read_text().splitlines()]
    by_digest = {line["digest"]: line for line in lines if "digest" in line}
    outcomes = {}
    for line in calls:
        name = f"{line['call']['name']}.{line['call'].get('method', '')}".rstrip(".")
        outcomes.setdefault(name, []).append(by_digest[line["digest"]])
    return ran, outcomes, left_out


def test_the_recorder_changes_no_output_and_no_warning(recorded):
    plain, watched = recorded[0]
    assert "program.py:16: UserWarning" in plain.stderr
    assert (watched.stdout, watched.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("torch.optim.AdamW.step", {"equal"}),
        ("torch.optim.lr_scheduler.StepLR.step", {"equal"}),
        ("torch.distributions.Normal.log_prob", {"equal"}),
        ("torch.nn.Linear", {"equal"}),
        ("torch.ops.aten.erfc", {"equal"}),
        ("torch.compile", {"equal"}),
        ("torch.export.export", {"equal"}),
        ("torch.topk", {"not_unique"}),
        ("torch.linalg.svd", {"not_unique"}),
        ("torch.erf", {"crashed"}),
        ("torch.tan", {"unsteady"}),
        ("torch.cos", {"rounding"}),
        ("torch.load", {"not_replayed"}),
        ("torch.os.system", {"not_replayed"}),
        ("torch.from_file", {"not_replayed"}),
    ],
)
def test_what_blames_nobody(recorded, name, outcomes):
    assert {each["outcome"] for each in recorded[1][name]} == outcomes


def test_a_call_that_cannot_be_stored_is_named(recorded):
    named = {"torch.Tensor.relu", "torch.compile", "torch.optim.LBFGS", "torch.ops.quantized.linear"}
    without_values = {"torch.Tensor.exp", "torch.arctanh"}  # on a meta tensor, and on a proxy
    assert recorded[2] & (named | without_values) == named


def test_the_recorder_keeps_its_place_among_default_devices(silent, tmp_path):
    """It steps out for a constructor, a fast path and a compiled call, and each must leave as it found."""
    (tmp_path / "devices.py").write_text(
        "import torch\n"
        "def work():\n"
        "    x = torch.ones(1, 2, 4)\n"
        "    with torch.no_grad():\n"
        "        torch.nn.MultiheadAttention(4, 2, batch_first=True).eval()(x, x, x)\n"
        "    torch.compile(lambda x: -x, backend='eager')(x)\n"
        "    print(torch.nn.Linear(2, 2).weight.device)\n"
        "for default in (None, 'meta', 'cpu', None):\n"
        "    torch.set_default_device(default)\n"
        "    for device in ('meta', 'cpu'):\n"
        "        with torch.device(device):\n"
        "            work()\n"
        "        work()\n"
        "torch.ones(1).tan()\n"
        "with torch.device('meta'), torch.device('cpu'):\n"
        "    torch.nn.functional.softplus(torch.ones(1).cos())\n"
    )
    ran = run_recorded(silent, tmp_path, "devices.py")
    defaults = ("cpu", "meta", "cpu", "cpu")
    assert ran.stdout.split() == [each for default in defaults for each in ("meta", default, "cpu", default)]
    lines = list(lines_in(*tmp_path.glob("*.jsonl")))
    kept = {line["call"]["name"]: line["origin"][1] for line in lines if "call" in line}
    assert kept["torch.Tensor.tan"] == 14
    assert kept["torch.Tensor.cos"] == kept["torch.nn.functional.softplus"] == 16
    assert {"ended_early": True} not in lines


def test_a_recorder_that_was_pushed_out_says_so(silent, tmp_path):
    run_recorded(silent, tmp_path, "-c", "import torch; torch.overrides._pop_mode()")
    assert {"ended_early": True} in lines_in(*tmp_path.glob("*.jsonl"))


def run_recorded(silent, folder, *arguments):
    hook = {"PINBUMP_CALLS": folder, "PINBUMP_START": IN_CELL, "PINBUMP_CALLS_PROJECT": folder}
    command = [silent[0].python("2.11.0"), *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | hook, check=True, timeout=300, stdout=subprocess.PIPE, text=True
    )


def test_a_recorder_that_costs_too_much_rests_until_the_next_test(silent, tmp_path):
    (tmp_path / "test_loop.py").write_text(
        "import torch, pinbump_calls.recorder as recorder\n"
        "recorder._PATIENCE = recorder._SHARE_OF_PATIENCE = 0\n"
        "def test_loop():\n"
        "    while torch._C._len_torch_function_stack():\n"
        "        torch.ones(1).sin()\n"
        "    torch.ones(1).tan()\n"
        "def test_next():\n"
        "    recorder._LEAST_FOR_A_TEST = 60\n"
        "    torch.ones(1).cos()\n"
    )
    run_recorded(silent, tmp_path, "-m", "pytest", "-Werror::pytest.PytestWarning", "-ppinbump_calls.startup")
    lines = list(lines_in(*tmp_path.glob("*.jsonl")))
    assert {"ended_early": True} in lines
    kept = {line["call"]["name"].rpartition(".")[2] for line in lines if "call" in line}
    assert kept & {"tan", "cos"} == {"cos"}


def changes(recorded):
    return [each for lines in recorded[1].values() for line in lines for each in line.get("changes", ())]


def test_each_patch_is_one_change_of_its_kind(recorded):
    assert {(each["operation"], each["kind"], each["blocks"]) for each in changes(recorded)} == {
        *(
            (f"torch.{name}", "value", True)
            for name in ("sign", "layer_norm", "expm1", "atan", "asinh", "cosh")
        ),
        *(
            (f"torch.{name}", "value", True)
            for name in ("log1p", "sinc", "exp2", "remainder", "mm", "div", "lgamma")
        ),
        *((f"torch.nn.{name}", "value", True) for name in ("LeakyReLU", "L1Loss")),
        *(
            (f"torch.optim.{name}", "value", True)
            for name in ("RMSprop", "AdamW", "lr_scheduler.ReduceLROnPlateau")
        ),
        ("torch.cumsum", "type", True),
        ("torch.digamma", "duration", False),
        ("torch.rand", "random", True),
        ("torch.rand", "random", False),  # one number is too few to tell
        ("torch.randperm", "random", False),
    }


def test_a_script_holds_made_up_values(recorded):
    (script,) = [
        each["script"] for each in changes(recorded) if each["call"] == "torch.expm1" and "script" in each
    ]
    assert "x0 = torch.tensor([1.0])" in script

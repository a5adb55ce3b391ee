"""Models compiled, packaged, loaded and run by AOTInductor."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pinbump_suites import numerics
from pinbump_suites.aoti_flow import compiled, packaged
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Model, build
from pinbump_suites.model_file_test import test_model_file_loads  # noqa: F401
from pinbump_suites.models import blocks, decoder, dynamic, effects
from pinbump_suites.observations import Observe

# Compiling imports much of Inductor, which hides an import that loading forgot. A server never compiles.
SERVE = """
import sys, torch
package, calls, outputs = sys.argv[1:]
model = torch._inductor.aoti_load_package(package)
torch.save([model(*call) for call in torch.load(calls)], outputs)
"""


def check(example: Example, folder: Path, observe: Observe) -> None:
    with compiled(example, folder, observe) as runnable:
        numerics.assert_matches(example.run(runnable), example.eager(), observe)


@pytest.fixture
def model_folder(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder: Path = tmp_path_factory.getbasetemp() / request.node.callspec.id
    folder.mkdir(exist_ok=True)
    return folder


@each_model(
    default=[decoder.text_decoder, blocks.residual_conv, dynamic.cond_on_item],
    full=[
        blocks.attention,
        dynamic.dynamic_batch,
        dynamic.boolean_mask,
        dynamic.cond,
        effects.custom_operator,
    ],
)
def test_compiled(model: Model, model_folder: Path, observe: Observe) -> None:
    check(build(model, cell_device()), model_folder, observe)


@each_model(default=[blocks.residual_conv], users=False)
def test_loaded_in_a_fresh_process(model: Model, model_folder: Path, observe: Observe) -> None:
    example = build(model, cell_device())
    calls, outputs = model_folder / "calls.pt", model_folder / "outputs.pt"
    torch.save(example.calls, calls)
    command: list[str | Path] = [sys.executable, "-c", SERVE, packaged(example, model_folder), calls, outputs]
    served = subprocess.run(command, cwd=model_folder, capture_output=True, text=True, errors="replace")
    if served.returncode:
        last_line = served.stderr.strip().rpartition("\n")[2] or f"exit status {served.returncode}"
        print(served.stderr, file=sys.stderr)
        pytest.fail(f"the package does not run in a fresh process: {last_line}")
    numerics.assert_matches(torch.load(outputs), example.eager(), observe)


@pytest.mark.parametrize(
    "dtype", ["bfloat16", *(pytest.param(name, marks=pytest.mark.full) for name in ("float16", "float64"))]
)
def test_dtype(dtype: str, tmp_path: Path, observe: Observe) -> None:
    check(build(blocks.mlp, cell_device()).to(dtype=getattr(torch, dtype)), tmp_path, observe)

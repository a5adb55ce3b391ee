"""Models lowered to an ExecuTorch program and run on its native runtime, which is always on the CPU."""

from typing import Any

import pytest
from pinbump_suites import graphs, numerics
from pinbump_suites.catalogue import each_model
from pinbump_suites.example import Model, build, leaves
from pinbump_suites.imports import load
from pinbump_suites.models import blocks, decoder, dynamic, effects
from pinbump_suites.observations import Observe

pytestmark = pytest.mark.executorch

PARTS = {
    "exir": "executorch.exir",
    "native_extension": "executorch.extension.pybindings.portable_lib",
    "xnnpack_quantizer": "executorch.backends.xnnpack.quantizer.xnnpack_quantizer",
}


@pytest.mark.parametrize("part", PARTS)
def test_import(part: str) -> None:
    load(PARTS[part])


@each_model(
    default=[blocks.residual_conv, dynamic.dynamic_batch],
    full=[*blocks.ALL, dynamic.cond, effects.buffer_mutation, decoder.text_decoder],
)
def test_native_runtime(model: Model, observe: Observe) -> None:
    example = build(model, "cpu")
    exir = load(PARTS["exir"])
    edge = exir.to_edge(graphs.export(example, strict=True))
    observe("operators", graphs.operators(edge.exported_program()))
    # Unless told, ExecuTorch saves only the shape of a buffer that the model writes to.
    keep_state = load("executorch.exir.passes.init_mutable_pass").InitializedMutableBufferPass([""])
    flatbuffer = edge.to_executorch(exir.ExecutorchBackendConfig(passes=[keep_state])).buffer

    load(PARTS["native_extension"])  # first, so that its failure reads the same here as in test_import
    program = load("executorch.runtime").Runtime.get().load_program(flatbuffer)
    method = program.load_method("forward")

    def run(*inputs: Any) -> Any:
        return method.execute(leaves(inputs))

    numerics.assert_matches(example.run(run), example.eager(), observe)

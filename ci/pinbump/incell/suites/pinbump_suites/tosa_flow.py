"""Quantizes and lowers an example with ExecuTorch's Arm backend, and runs it on the TOSA reference model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from pinbump_suites import graphs
from pinbump_suites.example import Example, leaves, map_tensors
from pinbump_suites.imports import load
from pinbump_suites.observations import Observe

FP = "TOSA-1.0+FP"
INT = "TOSA-1.0+INT"

PARTITIONER = "executorch.backends.arm.tosa.partitioner"
QUANTIZER = "executorch.backends.arm.quantizer"
REFERENCE_MODEL = "tosa_reference_model"

_DELEGATE = "executorch_call_delegate"


def with_static_shapes(example: Example) -> Example:
    """TOSA 1.0 has no dynamic shapes: keep only the calls that are shaped like the first."""

    def shapes(call: Any) -> Any:
        return map_tensors(lambda tensor: tuple(tensor.shape), call)

    calls = [call for call in example.calls if shapes(call) == shapes(example.calls[0])]
    return Example(example.module, calls)


def quantize(example: Example) -> Example:
    """The example in symmetric int8, calibrated on its own calls. It still runs in eager PyTorch."""
    arm = load(QUANTIZER)
    pt2e = load("torchao.quantization.pt2e.quantize_pt2e")
    quantizer = arm.TOSAQuantizer(_compile_spec(INT))
    quantizer.set_global(arm.get_symmetric_quantization_config())
    observed = pt2e.prepare_pt2e(graphs.runnable(graphs.export(example, strict=True)), quantizer)
    example.run(observed)
    return Example(pt2e.convert_pt2e(observed), example.calls)


def output_steps(quantized: Example) -> list[float]:
    """The size of one quantization step of each output, or 0 for an output that is not quantized."""
    outputs = leaves(quantized.module.graph.output_node().args)
    return [
        float(node.args[1]) if "dequantize_per_tensor" in str(getattr(node, "target", "")) else 0.0
        for node in outputs
        if node is not None
    ]


def lower_and_run(example: Example, profile: str, observe: Observe) -> list[Any]:
    partitioner = load(PARTITIONER).TOSAPartitioner(_compile_spec(profile))
    exir = load("executorch.exir")
    program = graphs.export(example, strict=True)
    observe("operators", graphs.operators(program))
    # The Arm backend keeps operators that are outside the core ATen set, which the verifier would refuse.
    config = exir.EdgeCompileConfig(_check_ir_validity=False)
    edge = exir.to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config)
    lowered = edge.exported_program()
    _observe_delegation(lowered, observe)

    module = graphs.runnable(lowered)
    with _ReferenceModel() as reference:
        outputs = example.run(module)
    if not reference.has_run:
        raise AssertionError("nothing was delegated to TOSA, so the model ran in eager PyTorch")
    return outputs


def _compile_spec(profile: str) -> Any:
    return load("executorch.backends.arm.tosa.compile_spec").TosaCompileSpec(profile)


def _observe_delegation(lowered: Any, observe: Observe) -> None:
    delegates = load("executorch.exir.lowered_backend_module").get_lowered_backend_modules(
        lowered.graph_module
    )
    taken = [name for delegate in delegates for name in _computations(delegate.original_module)]
    left = _computations(lowered)
    observe("partitions", len(delegates))
    observe("delegated_percent", 100 * len(taken) // max(len(taken) + len(left), 1))
    observe("not_delegated", sorted(set(left)))


def _computations(program: Any) -> list[str]:
    # An INT program always quantizes its inputs and dequantizes its outputs outside the delegate.
    calls = graphs.operator_calls(program)
    return [name for name in calls if name != _DELEGATE and not name.startswith("quantized_decomposed.")]


class _ReferenceModel(torch.overrides.TorchFunctionMode):
    """Runs each delegate's TOSA flatbuffer. Left alone, ExecuTorch would run the graph it was made from."""

    has_run = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", None) != _DELEGATE:
            return function(*args, **(kwargs or {}))
        self.has_run = True
        return _run_delegate(*args)


def _run_delegate(delegate: Any, *inputs: torch.Tensor) -> list[torch.Tensor]:
    reference = load(REFERENCE_MODEL)
    # A delegate takes and gives each tensor with its dimensions in the order that they have in memory.
    arrays = [tensor.detach().permute(tensor.dim_order()).contiguous().numpy() for tensor in inputs]
    results, status = reference.run(delegate.processed_bytes, arrays)
    if status != reference.GraphStatus.TOSA_VALID:
        raise AssertionError(f"the TOSA reference model rejects the graph: {status}")
    declared = [node.meta["val"] for node in delegate.original_module.graph.output_node().args[0]]
    return [
        torch.from_numpy(array).flatten().as_strided(output.shape, _dense_strides(output))
        for array, output in zip(results, declared, strict=True)
    ]


def _dense_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(torch.empty_permuted(tensor.shape, tensor.dim_order(), device="meta").stride())

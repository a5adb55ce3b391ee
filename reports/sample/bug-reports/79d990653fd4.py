# Written by pinbump.
import copy
import importlib
import inspect
import math
import torch
import types
from collections.abc import Callable
from dataclasses import dataclass
from torch import Tensor
from torch import nn
from types import TracebackType
from typing import Any
from typing import Callable
from typing import Tuple


_failures: dict[str, tuple[BaseException, TracebackType | None]] = {}


def load(module: str) -> Any:
    """Import a module by its dotted name."""
    return remembering_failure(module, lambda: importlib.import_module(module))


def remembering_failure(key: str, attempt: Callable[[], Any]) -> Any:
    """Call `attempt`, unless it failed before under this key: then raise that first error again.

    A failed import leaves operators and passes registered, so a second attempt tends to fail with
    "already registered", and one breakage would be reported as two causes.
    """
    if key in _failures:
        first, traceback = _failures[key]
        raise first.with_traceback(traceback)
    try:
        return attempt()
    except (Exception, SystemExit) as error:
        _failures[key] = (error, error.__traceback__)
        raise


Inputs = Tuple[Any, ...]


@dataclass(frozen=True)
class Example:
    module: torch.nn.Module
    # The model is exported with the first call, then run on all of them in order. A second call shows
    # values or sizes that were baked in, and state that was not carried over.
    calls: list[Inputs]
    dynamic_shapes: Any = None

    def run(self, runnable: Callable[..., Any]) -> list[Any]:
        """The output of each call. Inputs and outputs are copied, since a model may write to either."""
        with torch.no_grad():
            return [map_tensors(torch.clone, runnable(*copy.deepcopy(call))) for call in self.calls]

    def eager(self) -> list[Any]:
        return self.run(copy.deepcopy(self.module))

    def to(self, *, device: str | None = None, dtype: torch.dtype | None = None) -> Example:
        def convert(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)

        module = self.module.to(device=device, dtype=dtype)
        return Example(module, map_tensors(convert, self.calls), self.dynamic_shapes)


Model = Callable[[], Example]


def build(model: Model, device: str) -> Example:
    """The same weights and inputs every time, whatever ran before in this process."""
    torch.compiler.reset()
    torch.manual_seed(0)
    example = model()
    example.module.eval()
    return example.to(device=device)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return load("torch.utils._pytree").tree_map_only(torch.Tensor, function, tree)


def leaves(tree: Any) -> list[Any]:
    return list(load("torch.utils._pytree").tree_leaves(tree))


class Function(torch.nn.Module):
    """A module with no weights, made from a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def on_random_inputs(model: Callable[..., Any], *shapes: tuple[int, ...]) -> Example:
    """A module or function, called twice on normally distributed tensors of these shapes."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return Example(module, [tuple(torch.randn(shape) for shape in shapes) for _ in range(2)])


Observe = Callable[[str, "list[str] | str | int | float"], None]


_TOLERANCES = {
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


def assert_close(got: torch.Tensor, wanted: torch.Tensor, *, allowance: float = 0.0) -> None:
    tolerance = _TOLERANCES.get(wanted.dtype, 0.0)
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance + allowance)


def paired(actual: Any, expected: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The numbers of two nested outputs, side by side. Runtimes differ in how they nest them."""
    got, wanted = _tensors(actual), _tensors(expected)
    if not wanted:
        raise AssertionError("the model returns no numbers to compare")
    if len(got) != len(wanted):
        raise AssertionError(f"got {len(got)} outputs where eager gives {len(wanted)}")
    return list(zip(got, wanted))


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf) for leaf in leaves(tree) if isinstance(leaf, (torch.Tensor, int, float))]


def relative_error(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    """The worst error of any output, as a share of that output's largest value."""
    return max(_relative_error(got, wanted) for got, wanted in pairs)


def _relative_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    # The report compares errors by ratio, so an exact result counts as one rounding.
    inexact = got.is_floating_point() or got.is_complex()
    floor = float(torch.finfo(got.dtype if inexact else torch.float32).eps)
    if got.shape != wanted.shape:
        return 1.0
    finite = wanted.cpu().isfinite()
    if not finite.any():
        return floor
    got, wanted = (tensor.cpu().to(torch.complex128)[finite] for tensor in (got, wanted))
    error = float((got - wanted).abs().max()) / (float(wanted.abs().max()) or 1.0)
    return max(error, floor) if math.isfinite(error) else 1.0


numerics = types.SimpleNamespace(assert_close=assert_close, paired=paired, relative_error=relative_error)


def export(example: Example, *, strict: bool) -> Any:
    # A program shares its buffers with the module, and running it would change the example's state.
    module, inputs = copy.deepcopy((example.module, example.calls[0]))
    return load("torch.export").export(module, inputs, dynamic_shapes=example.dynamic_shapes, strict=strict)


def runnable(program: Any) -> Any:
    # By default torch adds guards or not depending on whether a caller's path contains "executorch".
    if "check_guards" in inspect.signature(program.module).parameters:
        return program.module(check_guards=False)
    return program.module()


def operator_calls(program: Any) -> list[str]:
    """The operator of each call in a program, in its branches and loop bodies too."""
    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    targets = [node.target for graph in graphs for node in graph.nodes if node.op == "call_function"]
    return [name for name in map(_name, targets) if name != "getitem"]


def operators(program: Any) -> list[str]:
    return sorted(set(operator_calls(program)))


def _name(target: Any) -> str:
    # Only torch's own overloads print as a short name. A plain function prints with its address.
    is_overload = isinstance(target, load("torch._ops").OpOverload)
    return str(target if is_overload else target.__name__)


graphs = types.SimpleNamespace(export=export, operator_calls=operator_calls, operators=operators, runnable=runnable)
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


tosa_flow = types.SimpleNamespace(INT=INT, lower_and_run=lower_and_run, output_steps=output_steps, quantize=quantize, with_static_shapes=with_static_shapes)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.scale = width**-0.5

    def forward(self, x: Tensor) -> Tensor:
        scores = torch.bmm(self.query(x), self.key(x).transpose(1, 2)) * self.scale
        return torch.bmm(scores.softmax(dim=-1), self.value(x))


def attention() -> Example:
    return on_random_inputs(Attention(8), (1, 4, 8))


ROUNDING_STEPS = 2
MAX_QUANTIZATION_ERROR = 0.25


def test_int(model: Model, observe: Observe) -> None:
    example = tosa_flow.with_static_shapes(build(model, "cpu"))
    quantized = tosa_flow.quantize(example)
    outputs = tosa_flow.lower_and_run(quantized, tosa_flow.INT, observe)

    error = numerics.relative_error(numerics.paired(outputs, example.eager()))
    observe("error", error)
    steps = tosa_flow.output_steps(quantized) * len(example.calls)
    for (got, wanted), step in zip(numerics.paired(outputs, quantized.eager()), steps, strict=True):
        numerics.assert_close(got, wanted, allowance=ROUNDING_STEPS * step)
    assert error <= MAX_QUANTIZATION_ERROR, "the quantized model is far from the float model"


if __name__ == "__main__":
    test_int(model=attention, observe=lambda name, value: None)

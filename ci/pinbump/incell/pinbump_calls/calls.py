"""A call as plain data: a tree of JSON, and the bytes of its tensors. Reading one back executes nothing.

In the tree, None, booleans, numbers, text and lists stand for themselves. Anything else is a dict
with one key that says what it is, such as {"tensor": 0} or {"name": "torch.float32"}.
"""

from __future__ import annotations

import collections
import ctypes
import numbers
import re
import weakref
from dataclasses import dataclass, field, replace
from typing import Any, Callable

import torch

from pinbump_calls import names

_LONGEST_TEXT = 60
_MOST_ITEMS = 64
_MOST_NODES = 2000
_DEEPEST = 24
_PARAMETERS_OF_A_GROUP = 3
_MOST_AS_DENSE = 1 << 22  # elements of a sparse tensor
_FUNCTORCH: Any = getattr(torch._C, "_functorch", None)
_CUDNN = re.compile("conv|rnn|lstm|gru", re.IGNORECASE)
_CUBLAS = re.compile("mm|matmul|linear|einsum|dot|attention|transformer|cdist", re.IGNORECASE)
_PACKED = torch.nn.utils.rnn.PackedSequence
BACKENDS = ("inductor", "aot_eager", "eager")  # of torch.compile


class Unstorable(Exception):
    """The call involves something other than plain tensors, plain values and torch's own objects."""


class HasNoValues(Unstorable):
    """The call is on the meta device, so nothing is lost."""


@dataclass(frozen=True)
class Encoded:
    """An argument that is a tree already."""

    tree: Any


@dataclass(frozen=True)
class Input:
    values: torch.Tensor
    requires_grad: bool = False
    parameter: bool = False
    on_device: bool = False

    def with_values(self, values: torch.Tensor) -> Input:
        return replace(self, values=values)


@dataclass(frozen=True)
class Call:
    name: str  # a function, or a class
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[Input]
    method: str = ""  # of the first argument, which is then an object of that class
    # grad: gradients are on. autocast: its dtype. default: the default dtype. backend: torch.compile's.
    # tf32: the project has let matrix products use it.
    context: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.name}.{self.method}" if self.method not in ("", "forward", "__call__") else self.name

    @property
    def size(self) -> int:
        return sum(each.values.numel() * each.values.element_size() for each in self.inputs)

    @property
    def is_program(self) -> bool:
        """Whether it is compiled or exported code, whose first argument is a graph."""
        return self.name in ("torch.compile", "torch.export.export")

    @property
    def on_device(self) -> bool:
        return any(each.on_device for each in self.inputs)

    @property
    def may_use_tf32(self) -> bool:
        """cuDNN does so by default. Whether a kernel then keeps 10 bits or 23 is its library's choice."""
        return "tf32" in self.context or (
            self.on_device and bool(self.is_program or _CUDNN.search(self.name))
        )

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        """With `change` applied to every node of the arguments, from the leaves up."""

        def visit(node: Any) -> Any:
            if isinstance(node, list):
                node = [visit(each) for each in node]
            elif isinstance(node, dict) and not node.keys() & {"tensor", "node", "name"}:
                node = {key: visit(each) for key, each in node.items()}
            return change(node)

        kwargs = {key: visit(each) for key, each in self.kwargs.items()}
        return replace(self, args=[visit(each) for each in self.args], kwargs=kwargs)

    def numbers(self) -> set[float]:
        """Those among the arguments, which may be bounds."""
        found: set[float] = set()

        def note(node: Any) -> Any:
            if type(node) in (int, float):
                found.add(node)
            return node

        self.mapped(note)
        return found


def is_training(name: str) -> bool:
    """Whether the call reads gradients, and does not give any."""
    return "clip_grad" in name or name.startswith("torch.optim")


# From objects to trees


def capture(name: str, args: Any, kwargs: dict[str, Any], method: str = "", **context: Any) -> Call:
    """The call's inputs still share memory with the arguments."""
    if name.startswith("torch.ops.") and not name.startswith("torch.ops.aten."):
        raise Unstorable
    encoder = _Encoder(name)
    trees = [encoder.encode(each) for each in args]
    keyed = {key: encoder.encode(each) for key, each in kwargs.items()}
    context["grad"] = torch.is_grad_enabled()
    if torch.get_default_dtype() != torch.float32:
        context["default"] = str(torch.get_default_dtype())
    call = Call(name, trees, keyed, encoder.inputs, method, context)
    if dtype := _autocast_dtype(call.on_device):
        context["autocast"] = str(dtype)
    if call.on_device and (call.is_program or _CUBLAS.search(name)) and _allows_tf32():
        context["tf32"] = True
    return call


def _autocast_dtype(on_device: bool) -> Any:
    if hasattr(torch, "get_autocast_dtype"):
        device = "cuda" if on_device else "cpu"
        return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    if on_device:
        return torch.is_autocast_enabled() and torch.get_autocast_gpu_dtype()
    return torch.is_autocast_cpu_enabled() and torch.get_autocast_cpu_dtype()


def _allows_tf32() -> bool:
    try:
        return bool(torch.get_float32_matmul_precision() != "highest")
    except RuntimeError:  # it was set by way of `fp32_precision`
        return True


def is_plain(tensor: Any) -> bool:
    """Whether it is a tensor whose values lie in ordinary memory."""
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)
    )


def as_input(tensor: Any) -> Input:
    """Inside a `torch.func` transform it is unwrapped, and under `vmap` its first example stands for all."""
    if _FUNCTORCH and _FUNCTORCH.is_functorch_wrapped_tensor(tensor):
        inner, dim = as_input(_FUNCTORCH.get_unwrapped(tensor)), _FUNCTORCH.maybe_get_bdim(tensor)
        values = inner.values.select(dim, 0) if dim >= 0 else inner.values
        return Input(values, tensor.requires_grad or inner.requires_grad, on_device=inner.on_device)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return Input(tensor.detach(), tensor.requires_grad, is_parameter, tensor.device.type != "cpu")


class _Encoder:
    def __init__(self, name: str) -> None:
        self.inputs: list[Input] = []
        self._places: dict[int, int] = {}
        self._with_grads, self._is_scheduler = is_training(name), "lr_scheduler" in name
        self._items = 0

    def encode(self, value: Any, depth: int = 0) -> Any:
        def each(items: Any) -> list[Any]:
            self._items += len(items)
            if len(items) > _MOST_ITEMS or self._items > _MOST_NODES or depth > _DEEPEST:
                raise Unstorable
            return [self.encode(item, depth + 1) for item in items]

        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if value is None or type(value) is bool or (type(value) is str and len(value) <= _LONGEST_TEXT):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, Encoded):
            return value.tree
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, list):
            return each(value)
        if isinstance(value, tuple):
            return {{torch.Size: "size", _PACKED: "packed"}.get(type(value), "tuple"): each(value)}
        if isinstance(value, dict):
            return {"dict": [list(pair) for pair in zip(each(list(value)), each(list(value.values())))]}
        if isinstance(value, slice):
            return {"slice": each((value.start, value.stop, value.step))}
        if value is Ellipsis:
            return {"ellipsis": None}
        if isinstance(value, torch.device):
            if value.type == "meta":
                raise HasNoValues
            return "cpu" if value.type == "cpu" else {"device": None}
        if isinstance(value, (torch.Generator, weakref.ref)):
            return None  # replay seeds the default generator
        if isinstance(value, torch.fx.Proxy):
            raise HasNoValues
        if isinstance(value, torch.fx.GraphModule):
            return self._graph(value)
        if names.methods_of(value):
            return self._object(value, depth)
        if self._is_scheduler and callable(value):
            return {"made_up_schedule": []}
        try:
            return {"name": names.name_of(value)}
        except (KeyError, TypeError):
            raise Unstorable from None

    def _tensor(self, tensor: torch.Tensor) -> Any:
        if tensor.layout in (torch.sparse_coo, torch.sparse_csr) and tensor.numel() <= _MOST_AS_DENSE:
            # It is kept dense, so that it can be cut down like any other.
            self.inputs.append(as_input(tensor).with_values(tensor.detach().to_dense()))
            return {"sparse": [{"tensor": len(self.inputs) - 1}, tensor.is_sparse and tensor.sparse_dim()]}
        if not is_plain(tensor):
            raise HasNoValues if tensor.is_meta else Unstorable
        if id(tensor) not in self._places:
            self._places[id(tensor)] = len(self.inputs)
            self.inputs.append(as_input(tensor))
        node = {"tensor": self._places[id(tensor)]}
        if self._with_grads and tensor.is_leaf and tensor.grad is not None:
            return {"with_grad": [node, self._tensor(tensor.grad)]}
        return node

    def _object(self, thing: Any, depth: int) -> Any:
        """Its attributes, as a pickle would hold them. torch keeps those readable by later versions."""
        name = names.public_class(thing)
        if not name or depth > _DEEPEST or isinstance(thing, torch.optim.LBFGS):  # it calls the project
            raise Unstorable
        attributes = {key: each for key, each in vars(thing).items() if key in names.attributes_of(name)}
        if isinstance(thing, torch.optim.Optimizer):
            attributes = _few_parameters(thing, 0 if depth else _PARAMETERS_OF_A_GROUP)
        state = {}
        for key, value in attributes.items():
            if "hook" in key or (key in ("_parameters", "_buffers", "_modules") and not value):
                continue
            try:
                state[key] = self.encode(value, depth + 1)
            except Unstorable:
                # If the call needs another, that shows when the baseline replays it.
                if key in ("_parameters", "_buffers", "_modules"):
                    raise
        return {"object": [name, {"dict": [list(pair) for pair in state.items()]}]}

    def _graph(self, module: Any) -> Any:
        """Its steps, each of them an input, a constant, a call of a name, or the output."""
        nodes = [node for node in module.graph.nodes if node.users or not _is_a_guard(node)]
        if len(nodes) > _MOST_NODES:
            raise Unstorable
        places = {node: place for place, node in enumerate(nodes)}

        def encode(value: Any) -> Any:
            if isinstance(value, torch.fx.Node):
                return {"node": places[value]}
            if isinstance(value, (list, tuple)):
                items = [encode(each) for each in value]
                return items if isinstance(value, list) else {"tuple": items}
            if isinstance(value, slice):
                return {"slice": encode([value.start, value.stop, value.step])}
            return self.encode(value)

        steps: list[Any] = []
        for node in nodes:
            if node.op == "placeholder":
                steps.append(["input"])
            elif node.op == "get_attr":
                held = module
                for part in node.target.split("."):
                    held = getattr(held, part)
                steps.append(["constant", self._tensor(held)])
            elif node.op == "output":
                steps.append(["output", encode(node.args[0])])
            else:
                target = (
                    getattr(torch.Tensor, node.target, module) if node.op == "call_method" else node.target
                )
                keyed = {"dict": [[key, encode(each)] for key, each in node.kwargs.items()]}
                if node.op == "call_module":
                    raise Unstorable
                steps.append(["call", self.encode(target), encode(list(node.args)), keyed])
        return {"graph": steps}


def _is_a_guard(node: Any) -> bool:
    return any(word in str(node.target) for word in ("_guards_fn", "_assert", "sym_constrain"))


def _few_parameters(optimizer: Any, most: int) -> dict[str, Any]:
    """An optimizer treats each parameter alone, so the smallest few stand for all."""
    groups, state = [], {}
    for group in optimizer.param_groups[:_MOST_ITEMS]:
        trained = sorted((each for each in group["params"] if each.grad is not None), key=torch.numel)
        kept = trained[:most]
        groups.append(
            {key: value for key, value in {**group, "params": kept}.items() if key != "param_names"}
        )
        state.update({each: optimizer.state[each] for each in kept if each in optimizer.state})
    return {"defaults": optimizer.defaults, "param_groups": groups, "state": state}


# From trees to objects


def restore(cls, state):  # type: ignore[no-untyped-def]
    thing = cls.__new__(cls)
    if isinstance(thing, torch.nn.Module):
        torch.nn.Module.__init__(thing)
    if isinstance(thing, torch.optim.Optimizer):
        state["state"] = collections.defaultdict(dict, state["state"])
    getattr(thing, "__setstate__", vars(thing).update)(state)
    return thing


def with_grad(tensor, grad):  # type: ignore[no-untyped-def]
    tensor.grad = grad
    return tensor


def sparse(dense, coo_dims):  # type: ignore[no-untyped-def]
    return dense.to_sparse(coo_dims) if coo_dims else dense.to_sparse_csr()


def made_up_schedule():  # type: ignore[no-untyped-def]
    return lambda step, *_: 0.9**step


# These are also copied into scripts, and so have no annotations.
HELPERS: dict[str, Any] = {each.__name__: each for each in (with_grad, sparse, made_up_schedule)}


def decode(node: Any, tensors: list[Any], device: str, steps: Any = ()) -> Any:
    if isinstance(node, list):
        return [decode(each, tensors, device, steps) for each in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "graph":
        return _graph_module(content, tensors, device)
    content = decode(content, tensors, device, steps)
    if kind == "object":
        cls = names.look_up(content[0])
        if not issubclass(cls, tuple(names.METHODS)):
            raise Unstorable
        thing = restore(cls, content[1])  # type: ignore[no-untyped-call]
        if lacking := [each for each in names.optional_attributes(cls) if not hasattr(thing, each)]:
            raise Unstorable(f"this torch gives a {cls.__name__} the attribute {lacking[0]}")
        return thing
    if kind in HELPERS:
        return HELPERS[kind](*content)
    makers: dict[str, Callable[[Any], Any]] = {
        "tensor": tensors.__getitem__,
        "node": steps.__getitem__,
        "name": names.look_up,
        "tuple": tuple,
        "size": torch.Size,
        "dict": dict,
        "packed": lambda parts: _PACKED(*parts),
        "slice": lambda parts: slice(*parts),
        "complex": lambda parts: complex(*parts),
        "ellipsis": lambda _: ...,
        "device": lambda _: torch.device(device),
    }
    return makers[kind](content)


def _graph_module(steps: list[Any], tensors: list[Any], device: str) -> Any:
    """Its constants become inputs, after the graph's own."""
    graph = torch.fx.Graph()
    order = sorted(range(len(steps)), key=lambda place: steps[place][0] != "input")
    nodes = {
        place: graph.placeholder(f"x{place}") for place in order if steps[place][0] in ("input", "constant")
    }
    for place, (kind, *parts) in enumerate(steps):
        if kind == "output":
            graph.output(decode(parts[0], tensors, device, nodes))
        elif kind == "call":
            target, args, kwargs = decode(parts, tensors, device, nodes)
            # fx writes the keys and a method's name into source code as they are.
            if not all(key.isidentifier() for key in kwargs):
                raise Unstorable
            owner, _, method = parts[0]["name"].rpartition(".")
            if owner == "torch.Tensor":
                nodes[place] = graph.call_method(method, tuple(args), kwargs)
            else:
                nodes[place] = graph.call_function(target, tuple(args), kwargs)
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def constants_of(graph: Any) -> list[Any]:
    return [step[1] for step in graph["graph"] if step[0] == "constant"]


# Bytes


def pack_tensor(tensor: torch.Tensor) -> tuple[dict[str, Any], bytes]:
    """The order of its dimensions in memory is kept, since that chooses kernels."""
    order = list(range(tensor.dim()))
    if not tensor.is_contiguous():
        order.sort(key=lambda dim: -tensor.stride(dim))
    dense = tensor.detach().permute(order).cpu().resolve_conj().resolve_neg().contiguous()
    size = dense.numel() * dense.element_size()
    about = {"dtype": str(dense.dtype), "shape": list(dense.shape), "order": order, "bytes": size}
    return about, ctypes.string_at(dense.data_ptr(), size) if size else b""


def unpack_tensor(about: dict[str, Any], data: bytes) -> torch.Tensor:
    dtype, order = names.look_up(about["dtype"]), about["order"]
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.zeros(0, dtype=dtype)
    return flat.reshape(about["shape"]).permute([order.index(dim) for dim in range(len(order))])


def pack(call: Call) -> tuple[dict[str, Any], list[bytes]]:
    inputs, blobs = [], []
    for each in call.inputs:
        about, data = pack_tensor(each.values)
        inputs.append({**vars(each), "values": about})
        blobs.append(data)
    return {**vars(call), "inputs": inputs}, blobs


def unpack(plain: dict[str, Any], blobs: list[bytes]) -> Call:
    inputs = []
    for each, data in zip(plain["inputs"], blobs):
        inputs.append(Input(**{**each, "values": unpack_tensor(each["values"], data)}))
    return Call(**{**plain, "inputs": inputs})


# Smaller calls


def narrowed(call: Call, size: int, start: int, length: int, axis: int | None = None) -> Call:
    """With every dimension of that size cut to a part of it, so that shapes which fitted still do.

    `axis`, counted from the last, cuts that dimension alone. Without it, equal numbers among the
    arguments follow, as a layer's width must, and so do indices.
    """
    inputs, has_floats = [], any(each.values.is_floating_point() for each in call.inputs)
    for each in call.inputs:
        values = each.values
        for dim in range(-values.dim(), 0):
            if values.shape[dim] == size and axis in (None, dim):
                values = values.narrow(dim, start, length)
        is_index = values.dtype == torch.int64 and values.numel() and has_floats
        if axis is None and is_index and length <= values.max() < size:
            values = torch.where(values < 0, values, values % length)
        inputs.append(each.with_values(values))
    if axis is None and size > 3:  # a smaller number is more often a dimension
        call = call.mapped(lambda node: length if type(node) is int and node == size else node)
    return replace(call, inputs=inputs)

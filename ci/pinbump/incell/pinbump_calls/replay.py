"""Runs one stored call on this process's torch. `serve` does so for another process."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import inspect
import json
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import torch

from pinbump_calls import calls, names
from pinbump_calls.calls import Call, is_training

TIME_LIMIT, TIME_LIMIT_OF_A_PROGRAM = 60, 600  # seconds; past them the process ends
_MOST_COMPARED = 1 << 20  # elements of one result
_SEEDS, _SECONDS_FOR_SEEDS = 400, 4
DEVICE = {"cpu": "cpu", "xpu": "xpu"}.get(os.environ.get("PINBUMP_ACCELERATOR", "cpu"), "cuda")
# As a script writes it. A call that has moved a generator on is random. `rand` is likelier to change itself.
NEXT_DRAW = (
    "torch.zeros(1).random_()" + (DEVICE != "cpu") * f' + torch.zeros(1).to("{DEVICE}").random_().cpu()'
)
STATISTICS = ("mean", "std", "min", "max", "median")
# These arguments of a constructor choose how it works, and not what it gives.
_OF_NO_CONSEQUENCE = re.compile(
    "foreach|fused|capturable|differentiable|inplace|verbose|.*(cache|check|nested).*"
)
_CHECKS_VALUES = re.compile("loss|entropy|multinomial|bernoulli|poisson|distributions", re.IGNORECASE)
_BAD_VALUE = re.compile("out of (bounds|range)|between 0 and 1|probabilit|negative|must be|>=|expects")


class Failed(Exception):
    """The call raised."""


class Died(Failed):
    """The call crashed its process, or hung."""


@dataclass
class Result:
    """Each tensor is named by how a script gets it: `out[0]`, `x1` (changed in place) or `grads[0]`."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # the dtype and shape of each, and then any settings
    seconds: float = 0.0  # forward and backward

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if DEVICE != "cpu":
            getattr(torch, DEVICE).synchronize()
        self.seconds += time.perf_counter() - started


def prepare() -> None:
    gc.freeze()
    gc.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # sums then have one order


# It computes nothing of its own, or a change in `sum` would seem to be one in every gradient.
def backward(outputs, inputs):  # type: ignore[no-untyped-def]
    outputs = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in outputs]
    cycle = torch.tensor([1, 1.25, 1.5, 1.75, 2, 2.25, 2.5])
    weights = [cycle.repeat(y.numel() // 7 + 1)[: y.numel()].reshape(y.shape).to(y) for y in outputs]
    grads = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return [torch.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads)]


def is_copied(call: Call, each: calls.Input) -> bool:
    """Whether the call is given a copy of this input, since a leaf cannot be changed in place."""
    return bool(
        each.requires_grad and not each.parameter and call.context["grad"] and not is_training(call.name)
    )


@contextlib.contextmanager
def _context(call: Call) -> Iterator[None]:
    faulthandler.dump_traceback_later(TIME_LIMIT_OF_A_PROGRAM if call.is_program else TIME_LIMIT, exit=True)
    try:
        torch.set_default_dtype(names.look_up(call.context.get("default", "torch.float32")))
        torch.set_float32_matmul_precision("high" if "tf32" in call.context else "highest")
        yield
    except Exception as error:
        if "CUDA error" in str(error):
            os._exit(1)  # every later call on the device would fail too, so another process goes on
        raise Failed(f"{type(error).__name__}: {error}"[:300]) from None
    finally:
        torch.set_default_dtype(torch.float32)
        faulthandler.cancel_dump_traceback_later()


_programs: dict[str, Any] = {}  # the last one, which is slow to make


def _program(call: Call, graph: Any, args: list[Any]) -> Any:
    key = repr((call.name, call.args, call.context, [(x.values.dtype, x.values.shape) for x in call.inputs]))
    if key not in _programs:
        _programs.clear()
        if call.name == "torch.export.export":
            _programs[key] = torch.export.export(graph, tuple(args)).module()
        elif call.context["backend"] in calls.BACKENDS:
            torch.compiler.reset()
            _programs[key] = torch.compile(graph, backend=call.context["backend"], dynamic=False)
    return _programs[key]


def _invoke(call: Call, seed: int, around: Any = None) -> tuple[list[Any], list[Any], list[Any], Any]:
    """Returns the leaves, the tensors that the call was given, its arguments, and what it returned."""
    leaves, tensors = [], []
    for each in call.inputs:
        leaf = each.values.to(DEVICE if each.on_device else "cpu", copy=True)
        leaf = (
            torch.nn.Parameter(leaf, each.requires_grad)
            if each.parameter
            else leaf.requires_grad_(each.requires_grad)
        )
        leaves.append(leaf)
        tensors.append(leaf.clone() if is_copied(call, each) else leaf)
    args = calls.decode(call.args, tensors, DEVICE)
    kwargs = {key: calls.decode(each, tensors, DEVICE) for key, each in call.kwargs.items()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.set_grad_enabled(call.context["grad"]))
        if "autocast" in call.context:
            kind = DEVICE if call.on_device else "cpu"
            stack.enter_context(torch.autocast(kind, names.look_up(call.context["autocast"])))
        given = args
        if call.is_program:
            given = [*args[1:], *calls.decode(calls.constants_of(call.args[0]), tensors, DEVICE)]
            is_watched = isinstance(around, torch.overrides.TorchFunctionMode)
            function = args[0] if is_watched else _program(call, args[0], given)
        elif not call.method:
            function = names.look_up(call.name)
        elif call.method not in names.methods_of(args[0]):
            raise calls.Unstorable(call.method)
        elif isinstance(getattr(type(args[0]), call.method), property):
            function, given = getattr, [args[0], call.method]
        else:
            function, given = getattr(args[0], call.method), args[1:]
        # Seeding every kind of device takes a hundred times as long.
        (torch.default_generator if DEVICE == "cpu" else torch).manual_seed(seed)
        stack.enter_context(around or contextlib.nullcontext())
        return leaves, tensors, args, function(*given, **kwargs)


def _flatten(value: Any, path: str, found: dict[str, Any]) -> None:
    if isinstance(value, torch.Tensor):
        if value.is_quantized:
            found[f"{path}.dequantize()"] = value.dequantize()
        elif value.layout != torch.strided:
            found[f"{path}.to_dense()"] = value.to_dense()
        elif calls.is_plain(value):
            found[path] = value
    elif isinstance(value, (int, float)):
        found[f"torch.tensor({path}, dtype=torch.float64)"] = torch.tensor(value, dtype=torch.float64)
    elif isinstance(value, (list, tuple)):
        for place, each in enumerate(value[:64]):
            _flatten(each, f"{path}[{place}]", found)
    elif names.methods_of(value):
        held = {f".{key}": each for key, each in vars(value).items() if key[0] != "_"}
        if isinstance(value, torch.nn.Module):
            held.update({f".state_dict()[{key!r}]": each for key, each in value.state_dict().items()})
        for key, each in held.items():
            if isinstance(each, (torch.Tensor, float)):  # flags and counters are its own business
                _flatten(each, path + key, found)


def _settings(thing: Any) -> dict[str, str]:
    """What a new object holds for its constructor's optional arguments. None leaves the choice for later."""
    is_optimizer = isinstance(thing, torch.optim.Optimizer)
    held = thing.defaults if is_optimizer else vars(thing)
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(type(thing).__init__).parameters.items():
        if parameter.default is parameter.empty or _OF_NO_CONSEQUENCE.fullmatch(name):
            continue
        value, path = held.get(name), f"out.defaults[{name!r}]" if is_optimizer else f"out.{name}"
        if isinstance(value, (bool, str)):
            found[f"{type(value).__name__}({path})"] = value
        elif isinstance(value, (int, float)):
            found[f"float({path})"] = float(value)
        elif isinstance(value, tuple) and all(isinstance(each, (int, float)) for each in value):
            found[f"[*map(float, {path})]"] = [*map(float, value)]
    if isinstance(thing, torch.nn.Module):
        found["sorted(dict(out.named_parameters()))"] = sorted(dict(thing.named_parameters()))
    return {key: repr(value) for key, value in found.items()}


def _unique(call: Call, args: list[Any], out: Any) -> Any:
    """The part of an answer that is defined, where the rest is torch's choice: ties, signs and orders."""
    word, given = names.family(call.name), args[0]
    if word in ("topk", "sort", "argsort", "kthvalue", "median", "nanmedian", "mode"):
        if call.kwargs.get("stable"):
            return out
        if word == "argsort":
            dim = call.kwargs.get("dim", args[1] if len(args) > 1 else -1)
            return given.detach().gather(dim, out)
        values = (out[0] if isinstance(out, tuple) else out).detach()
        return values.flatten().sort()[0] if call.kwargs.get("sorted") is False else values
    if word == "qr":
        return out[0] @ out[1] if out[0].numel() else None, out[1].abs()
    if word in ("svd", "svd_lowrank", "pca_lowrank"):
        left, values, right = out
        right = right if "linalg" in call.name else right.mH
        rank = values.shape[-1]
        return values, (left[..., :rank] * values.unsqueeze(-2)) @ right[..., :rank, :]
    if word == "eigh":
        return out[0], (out[1] * out[0].unsqueeze(-2)) @ out[1].mH
    values = (out[0] if word == "eig" else out).detach()
    return values.real.sort()[0], values.imag.sort()[0]


def has_many_answers(call: Call) -> bool:
    words = "topk sort argsort kthvalue median nanmedian mode qr svd svd_lowrank pca_lowrank eigh eig eigvals"
    return names.family(call.name) in words.split()


def _run(call: Call, seed: int, unique: bool = False, timed: Result | None = None) -> dict[str, Any]:
    """Only forward, unless there is a result to note the time in."""
    leaves, tensors, args, out = _invoke(call, seed, timed and timed.timing())
    found: dict[str, Any] = {}
    _flatten(_unique(call, args, out) if unique else out, "out", found)
    for place, (each, tensor) in enumerate(zip(call.inputs, tensors)):
        # A kernel may update statistics without counting that as a change.
        may_change = tensor._version or is_training(call.name) or "norm" in call.name.lower()
        if (
            may_change
            and tensor is not out
            and (tensor._version or not each.requires_grad or is_training(call.name))
        ):
            found[f"x{place}"] = tensor
    if call.name.startswith("torch.optim.lr_scheduler"):
        path, scheduler = ("thing", args[0]) if call.method else ("out", out)
        for place, group in enumerate(scheduler.optimizer.param_groups):
            _flatten(group["lr"], f"{path}.optimizer.param_groups[{place}]['lr']", found)
    if not timed:
        return found
    outputs = differentiable(found)
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    draw = _draw()
    if call.context["grad"] and outputs and wanted and not is_training(call.name):
        with contextlib.suppress(RuntimeError), timed.timing():  # it has no derivative
            grads = backward([found[key] for key in outputs], wanted)  # type: ignore[no-untyped-call]
            for place, grad in enumerate(grads):
                _flatten(grad, f"grads[{place}]", found)
    return {**found, NEXT_DRAW: draw, **(_settings(out) if names.methods_of(out) else {})}


def differentiable(found: dict[str, Any]) -> list[str]:
    return [key for key, each in found.items() if each.requires_grad]


def outputs_with_gradients(call: Call) -> list[str]:
    with _context(call):
        return differentiable(_run(call, 0))


def run(call: Call, unique: bool = False, seeds: int = 0) -> Result:
    """Forward and backward, from a fixed seed. With `seeds`, statistics of the output under each."""
    result = Result()
    with _context(call):
        if call.on_device and not call.is_program:
            _try_on_the_cpu(call)
        for key, tensor in (_statistics(call, seeds) if seeds else _run(call, 0, unique, result)).items():
            if isinstance(tensor, str):
                result.types[key] = tensor
                continue
            result.types[key] = f"{tensor.dtype} {list(tensor.shape)}"
            # Until it is cloned, a gradient that is all zeros may have no memory.
            result.tensors[key] = tensor.detach().reshape(-1)[:: stride_for(tensor.numel())].cpu().clone()
    return result


def _try_on_the_cpu(call: Call) -> None:
    """Cutting a call down can put an index out of range. That raises on a CPU, but disables a GPU."""
    if _CHECKS_VALUES.search(call.name) or any(
        x.values.dtype in (torch.int64, torch.int32) for x in call.inputs
    ):
        try:
            _invoke(replace(call, inputs=[replace(each, on_device=False) for each in call.inputs]), 0)
        except (RuntimeError, ValueError) as error:  # or else the CPU lacks the kernel
            if _BAD_VALUE.search(str(error)):
                raise


def _draw() -> Any:
    draw = torch.zeros(1).random_()
    return draw if DEVICE == "cpu" else draw + torch.zeros(1).to(DEVICE).random_().cpu()


@functools.lru_cache(None)
def _first_draw(dtype: Any) -> float:
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    draw = _draw()
    torch.set_default_dtype(torch.float32)
    return float(draw)


def is_random(result: Result) -> bool:
    draw = result.tensors[NEXT_DRAW]
    return float(draw) != _first_draw(draw.dtype)


def stride_for(elements: int) -> int:
    return (elements // _MOST_COMPARED) | 1


def _statistics(call: Call, seeds: int) -> dict[str, Any]:
    rows: dict[str, list[float]] = {}
    deadline = time.monotonic() + _SECONDS_FOR_SEEDS
    for seed in range(min(seeds, _SEEDS)):
        for key, tensor in _run(call, seed).items():
            if tensor.numel() and not tensor.is_complex():
                values = tensor.detach().double()
                for name in STATISTICS:
                    rows.setdefault(f"{key}.double().{name}()", []).append(float(getattr(values, name)()))
        if time.monotonic() > deadline:
            break
    return {key: torch.tensor(row, dtype=torch.float64) for key, row in rows.items()}


def calls_inside(call: Call) -> list[Call]:
    """The public calls that it makes in turn."""
    found: list[Call] = []

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with contextlib.suppress(calls.Unstorable, KeyError, TypeError):
                name = names.name_of(getattr(function, "__func__", function))
                if name != call.name and len(found) < 200:
                    inner = calls.capture(name, args, kwargs or {})
                    found.append(
                        replace(inner, inputs=[x.with_values(x.values.cpu().clone()) for x in inner.inputs])
                    )
            return function(*args, **(kwargs or {}))

    with contextlib.suppress(Failed), _context(call):
        _invoke(call, 0, Watcher())
    return found


# Between two processes, a message is a line of JSON and then bytes.


def _send(pipe: IO[bytes], message: dict[str, Any], blobs: list[bytes]) -> None:
    pipe.write(json.dumps([message, [len(each) for each in blobs]]).encode() + b"\n")
    pipe.writelines(blobs)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    """Raises ValueError once the other process has gone."""
    message, sizes = json.loads(pipe.readline())
    return message, [pipe.read(size) for size in sizes]


class OtherTorch:
    """The torch of another environment. Its process is started again after a call has ended it."""

    def __init__(self, process: subprocess.Popen[bytes], start: Any) -> None:
        self._process: Any = process
        self._start = start
        self._is_ready = False

    def ask(self, call: Call, **options: Any) -> None:
        if not self._is_ready:
            self.version = _receive(self._process.stdout)[0]["version"]
            self._is_ready = True
        plain, blobs = calls.pack(call)
        with contextlib.suppress(OSError):  # `answer` finds that it has died
            _send(self._process.stdin, {"call": plain, "options": options}, blobs)

    def answer(self) -> Result:
        try:
            message, blobs = _receive(self._process.stdout)
        except ValueError:
            self.close()
            self._process, self._is_ready = self._start(), False
            raise Died from None
        if "error" in message:
            raise Failed(message["error"])
        try:
            tensors = [calls.unpack_tensor(*pair) for pair in zip(message["tensors"], blobs)]
        except KeyError as error:
            raise Failed(f"a dtype that the baseline lacks: {error}") from None
        return Result(dict(zip(message["types"], tensors)), message["types"], message["seconds"])

    def run(self, call: Call, **options: Any) -> Result:
        self.ask(call, **options)
        return self.answer()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever torch prints must not get among the answers
    prepare()
    _send(answers, {"version": str(torch.__version__)}, [])
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request, blobs = _receive(sys.stdin.buffer)
        try:
            result = run(calls.unpack(request["call"], blobs), **request["options"])
            packed = [calls.pack_tensor(each) for each in result.tensors.values()]
        except Exception as error:
            _send(answers, {"error": str(error)}, [])
        else:
            about = {**vars(result), "tensors": [each for each, _ in packed]}
            _send(answers, about, [data for _, data in packed])

"""Which calls are worth keeping, and keeping them within a budget of disk."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import re
from dataclasses import replace
from os import urandom, write  # as they were before any test could patch them
from pathlib import Path
from typing import Any

import torch

from pinbump_calls import calls, names
from pinbump_calls.calls import Call

BUDGET = 400 << 20  # bytes for one job, over all its processes. From half of it, calls are cut smaller
_LARGEST_CALL, _LARGEST_CALL_WHEN_SHORT = 2 << 20, 64 << 10
_MOST_SIGNATURES, _MOST_WITH_NUMBERS = 24, 8  # kept for one call in the source
_LARGEST_MOVE = 256 << 10
_WIDEST_LAYER = 1024
_LARGEST_OBJECT = 16 << 20
_MOST_SEARCHED_FOR_TIES = 1 << 16
# What these give at a tie, a bound or a zero is a convention, and conventions change.
HAS_EDGES = re.compile(
    r"clamp|clip|max|min|relu|hard|thresh|shrink|abs|sign|sgn|norm$|normalize|sqrt|log|pow|div|where|sort|topk|median"
    r"|mode$|kth|round|floor|ceil|dist|loss|entropy|similarity|quantile|bucket|remainder|fmod|atan2|acos|asin|attention",
    re.IGNORECASE,
)
_ORDERS = re.compile(r"(?<!soft)max|min|sort|topk|median|mode$|kth|quantile|unique", re.IGNORECASE)
# These only move values, so what the values are does not matter.
MOVES = re.compile(
    r".*\.(view|reshape|permute|transpose|t|(un)?squeeze|(un)?flatten|expand|split|chunk|unbind|cat|stack|repeat"
    r"|narrow|select|__getitem__|__setitem__|copy|(new_)?(zeros|ones)(_like)?)(_as|_)?"
)
# These never read their first argument, which is often unset memory.
OVERWRITES = re.compile(
    r"torch\.nn\.init\..*|.*\.((uniform|normal|fill|zero|random|exponential|copy)_|\w+_like|new_\w+)"
)


def signature(value: Any, with_numbers: bool, depth: int = 0) -> Any:
    """What chooses a kernel or a formula: dtypes, ranks and plain arguments."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.dim(), value.layout, value.requires_grad, value.numel() == 0
    if isinstance(value, (list, tuple)):
        items = value[: 6 if depth else None] if depth < 3 else ()
        return tuple([signature(each, with_numbers, depth + 1) for each in items])
    if value is None or isinstance(value, (bool, str, torch.dtype)):
        return value
    if isinstance(value, (int, float)):
        return value if with_numbers else (type(value), value < 0, value == 0)
    if names.methods_of(value):
        held = value.defaults if isinstance(value, torch.optim.Optimizer) else vars(value)
        plain = [each for each in held.values() if type(each) in (bool, str, int, float)]
        return type(value), signature(plain, with_numbers)
    return type(value)


def edges(name: str, arguments: list[Any]) -> set[Any]:
    """The unusual values that the arguments hold: zeros, non-finite and large ones, bounds and ties."""
    if arguments and names.methods_of(arguments[0]):
        held = list(vars(arguments[0]).values())
        arguments = [*arguments[1:], *(each for each in held if isinstance(each, (float, torch.Tensor)))]
    tensors = [calls.as_input(each).values for each in arguments if calls.is_plain(each) and each.numel()][:3]
    tensors = [each for each in tensors if not each.is_complex() and each.dtype != torch.bool]
    found: set[Any] = set()
    has_edges = HAS_EDGES.search(name)
    for place, tensor in enumerate(tensors):
        low, high = (each.item() for each in torch.aminmax(tensor))
        zeros = tensor.numel() - int(torch.count_nonzero(tensor)) if low <= 0 or low != low else 0
        holds = {
            "nan": low != low,
            "inf": high == math.inf,
            "-inf": low == -math.inf,
            "negative": low < 0,
            "large": max(-low, high) > 20,
            "zero": zeros > 0,
            "constant": low == high,
        }
        if has_edges:
            holds["unit"] = high == 1 or low == -1
            holds["row of zeros"] = zeros > 1 and bool((tensor == 0).all(-1).any())
            for order, bound in enumerate(each for each in arguments if type(each) in (int, float)):
                holds[f"bound {order}"] = not (bound < low or bound > high) and bool((tensor == bound).any())
            for order, other in enumerate(tensors[:place]):
                if all(
                    1 in pair or pair[0] == pair[1] for pair in zip(other.shape[::-1], tensor.shape[::-1])
                ):
                    holds[f"equal {order}"] = other.device == tensor.device and bool((tensor == other).any())
            if _ORDERS.search(name) and tensor.numel() <= _MOST_SEARCHED_FOR_TIES:
                holds["tie"] = tensor.unique().numel() < tensor.numel()
                holds["tie at an end"] = max(int((tensor == end).sum()) for end in (low, high)) > 1
        found.update((place, edge) for edge, is_held in holds.items() if is_held)
    return found


class Sample:
    """What has been kept of the calls of one name that one instruction has made."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0
        self.searched = 0.0  # the seconds spent on calls that were not kept
        self.visits: set[Any] = set()
        self.is_unstorable = False
        self.has_edges = bool(HAS_EDGES.search(name))
        self.reads_values = not (MOVES.fullmatch(name) or OVERWRITES.fullmatch(name))
        self.edges: dict[Any, set[Any]] = {}  # by signature, without its numbers
        self._with_numbers: set[Any] = set()

    def is_new_sort(self, method: str, args: Any, kwargs: dict[str, Any]) -> bool:
        """Whether the call has a signature, or an unusual value, that none kept from here has had."""
        is_early = self.count <= (64 if "scheduler" in self.name else 3)
        if method == "step" and (is_early or self.count & (self.count - 1) == 0):
            return True  # what a step does depends on how many came before
        arguments = [*args, *kwargs.values()]
        described, is_new = [*arguments, *kwargs, torch.is_grad_enabled()], False
        # A number that changes with every call must not use up the room for another dtype or mode.
        if len(self._with_numbers) < _MOST_WITH_NUMBERS:
            is_new = (exact := signature(described, True)) not in self._with_numbers
            self._with_numbers.add(exact)
        sort = signature(described, False)
        if sort not in self.edges and len(self.edges) < _MOST_SIGNATURES:
            is_new, self.edges[sort] = True, set()
        if self.reads_values:
            seen = self.edges.get(sort, next(iter(self.edges.values())))
            with contextlib.suppress(RuntimeError):  # a dtype that has no such operations
                found = edges(self.name, arguments)
                is_new |= not found <= seen
                seen |= found
        return is_new


def cropped(call: Call, most: int) -> Call:
    """Cut down to `most` bytes, around a zero, a bound or a non-finite value if there is one."""
    if call.is_program or any(isinstance(each, dict) and "_modules" in str(each) for each in call.args[:1]):
        most = max(most, _LARGEST_OBJECT if most == _LARGEST_CALL else 0)
        if call.size > most:  # its sizes depend on each other in ways that cutting would break
            raise calls.Unstorable
    if not call.method and isinstance(names.callables().get(call.name), type) and ".nn." in call.name:
        # A wide layer takes long to initialise. Halving keeps a width a multiple of its heads or groups.
        for size in sorted(each for each in call.args if type(each) is int and each > _WIDEST_LAYER):
            call = calls.narrowed(call, size, 0, size >> (size // _WIDEST_LAYER).bit_length())
    while call.size > most:
        largest = max((each.values for each in call.inputs), key=torch.numel)
        size = max(largest.shape, default=1)
        if size < 4:
            raise calls.Unstorable
        length, start = max(size // 2 if call.size < 8 * most else size // 4, 1), 0
        if HAS_EDGES.search(call.name) and largest.is_floating_point():
            unusual = ~largest.isfinite()
            for bound in call.numbers() or (0,):
                unusual |= largest == bound
            dim = largest.shape.index(size)
            start = min(int(unusual.movedim(dim, 0).reshape(size, -1).any(1).byte().argmax()), size - length)
        call = calls.narrowed(call, size, start, length)
    return call


class Store:
    """One process's files in a recording: lines of JSON, and the bytes of tensors that they point into.

    Nothing is buffered, so a process that is killed or leaves by `os._exit` loses nothing.
    """

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._stem = f"{os.getpid()}-{urandom(4).hex()}"
        self._offsets: dict[bytes, int] = {}
        self._end = self._unmeasured = 0
        self._used = self._measure()

    def _measure(self) -> int:
        return sum(entry.stat().st_size for entry in os.scandir(self._folder))

    def _append(self, suffix: str, data: bytes) -> None:
        # A descriptor that stayed open could be closed by the project, and then be one of its files.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        file = os.open(self._folder / f"{self._stem}{suffix}", flags, 0o600)
        try:
            write(file, data)
        finally:
            os.close(file)
        self._unmeasured += len(data)

    def note(self, **line: Any) -> None:
        self._append(".jsonl", json.dumps(line).encode() + b"\n")

    def keep(self, call: Call, **about: Any) -> None:
        if self._unmeasured > BUDGET // 100:
            self._used, self._unmeasured = self._measure(), 0
        is_short = self._used > BUDGET // 2
        if self._used > BUDGET * 0.9 or (is_short and call.size > _LARGEST_CALL_WHEN_SHORT):
            self.note(over_budget=True)
        if self._used > BUDGET * 0.9:
            return
        if MOVES.fullmatch(call.name) and call.size > _LARGEST_MOVE:
            return  # its arguments are sizes, which would not fit a cut tensor
        small = is_short or (OVERWRITES.fullmatch(call.name) and not MOVES.fullmatch(call.name))
        call = cropped(call, _LARGEST_CALL_WHEN_SHORT if small else _LARGEST_CALL)
        if OVERWRITES.fullmatch(call.name) and call.inputs:
            first = call.inputs[0]
            call = replace(call, inputs=[first.with_values(torch.zeros_like(first.values)), *call.inputs[1:]])
        plain, blobs = calls.pack(call)
        whole, offsets = hashlib.sha1(json.dumps(plain).encode()), []
        for data in blobs:
            digest = hashlib.sha1(data).digest()
            whole.update(digest)
            if digest not in self._offsets:
                self._append(".bin", data)
                self._offsets[digest] = self._end
                self._end += len(data)
            offsets.append(self._offsets[digest])
        self.note(call=plain, offsets=offsets, digest=whole.hexdigest(), **about)

"""Writes a script that shows a difference with torch alone, and exits 1 where torch is not as it was."""

from __future__ import annotations

import inspect
import math
import re
from typing import Any

import torch

from pinbump_calls import calls, names, replay
from pinbump_calls.calls import Call
from pinbump_calls.judge import TYPE, Judgement
from pinbump_calls.shrink import MOST_SHOWN, pattern_of

_LONGEST_LIST = 8  # of numbers in an example
_SIGNS = {"__add__": "+", "__sub__": "-", "__mul__": "*", "__truediv__": "/", "__mod__": "%"}


class NeedsData(Exception):
    """Only the user's own values show the difference, and there are too many to give away."""


def _number(value: Any) -> str:
    if isinstance(value, complex):
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def shortest(value: Any, dtype: Any) -> Any:
    """The number with the fewest digits that is the same in that dtype."""
    if isinstance(value, float) and math.isfinite(value):
        for digits in range(1, 18):
            short = float(f"{value:.{digits}g}")
            if torch.tensor(short, dtype=torch.float64).to(dtype).item() == value:
                return short
    return value


def _values(values: Any, dtype: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(_values(each, dtype) for each in values)}]"
    return _number(shortest(values, dtype))


def _tensor(each: calls.Input, call: Call) -> str:
    values = each.values
    if 0 < values.numel() <= MOST_SHOWN:
        is_usual = values.dtype == torch.float32 and "default" not in call.context
        dtype = "" if is_usual else f", dtype={values.dtype}"
        text = f"torch.tensor({_values(values.tolist(), values.dtype)}{dtype})"
    elif pattern := pattern_of(values):
        text = f"{pattern.format(n=values.numel())}.reshape({list(values.shape)}).to({values.dtype})"
    else:
        raise NeedsData
    order = calls.pack_tensor(values)[0]["order"]
    if order != sorted(order):
        text += f".permute({order}).contiguous().permute({[order.index(dim) for dim in sorted(order)]})"
    if each.on_device:
        text += f'.to("{replay.DEVICE}")'
    if each.parameter:
        return f"torch.nn.Parameter({text}{'' if each.requires_grad else ', requires_grad=False'})"
    return text + (".requires_grad_()" if each.requires_grad else "")


def _source(node: Any) -> str:
    if isinstance(node, list):
        return f"[{', '.join(map(_source, node))}]"
    if not isinstance(node, dict):
        return _number(node)
    ((kind, content),) = node.items()
    if kind in ("tensor", "node"):
        return f"{'x' if kind == 'tensor' else 'v'}{int(content)}"
    if kind == "name":
        names.look_up(content)
        return str(content)
    if kind == "object":
        return f"restore({_source({'name': content[0]})}, {_source(content[1])})"
    if kind == "dict":
        return "{" + ", ".join(f"{_source(key)}: {_source(each)}" for key, each in content) + "}"
    if kind in ("ellipsis", "device"):
        return "..." if kind == "ellipsis" else repr(replay.DEVICE)
    inner = ", ".join(map(_source, content))
    if kind == "tuple":
        return f"({inner}{',' * (len(content) == 1)})"
    makers = {"size": "torch.Size([{}])", "packed": "torch.nn.utils.rnn.PackedSequence({})"}
    makers.update({each: each + "({})" for each in ("slice", "complex", *calls.HELPERS)})
    return makers[kind].format(inner)


def _called(name: str, args: list[str], kwargs: Any) -> str:
    if not all(key.isidentifier() for key, _ in kwargs):
        raise calls.Unstorable
    owner, _, method = name.rpartition(".")
    if owner == "torch.Tensor" and method in _SIGNS:
        return f"{args[0]} {_SIGNS[method]} {args[1]}"
    if owner == "torch.Tensor":
        name, args = f"{args[0]}.{method}", args[1:]
    return f"{name}({', '.join([*args, *(f'{key}={_source(each)}' for key, each in kwargs)])})"


def _program(call: Call) -> tuple[list[str], str]:
    steps = list(enumerate(call.args[0]["graph"]))
    given = [f"v{place}" for kind in ("input", "constant") for place, step in steps if step[0] == kind]
    lines = ["class Program(torch.nn.Module):", f"    def forward(self, {', '.join(given)}):"]
    for place, (kind, *parts) in steps:
        if kind == "call":
            called = _called(_source(parts[0]), [_source(each) for each in parts[1]], parts[2]["dict"])
            lines.append(f"        v{place} = {called}")
        elif kind == "output":
            lines.append(f"        return {_source(parts[0])}")
    lines.append(f"args = {_source({'tuple': [*call.args[1:], *calls.constants_of(call.args[0])]})}")
    if call.name == "torch.compile":
        return lines, f"torch.compile(Program(), backend={call.context['backend']!r}, dynamic=False)(*args)"
    return lines, "torch.export.export(Program(), args).module()(*args)"


def _forward(call: Call, seed: str, with_gradients: bool) -> list[str]:
    lines = [f"x{place} = {_tensor(each, call)}" for place, each in enumerate(call.inputs)]
    if with_gradients:
        lines.append(f"inputs = [{', '.join(f'x{n}' for n, x in enumerate(call.inputs) if x.requires_grad)}]")
    if re.search("[^_]_$|__(i|set)", call.name) or call.method or "inplace" in call.kwargs or call.is_program:
        lines += [
            f"x{n} = x{n}.clone()" for n, each in enumerate(call.inputs) if replay.is_copied(call, each)
        ]
    if call.is_program:
        definition, called = _program(call)
        lines += definition
    elif call.method:
        lines.append(f"thing = {_source(call.args[0])}")
        called = f"thing.{call.method}"
        if not isinstance(getattr(names.look_up(call.name), call.method), property):
            called = _called(called, [_source(each) for each in call.args[1:]], call.kwargs.items())
    else:
        args = [_source(each) for each in call.args]
        called = _called(_source({"name": call.name}), args, call.kwargs.items())
    if seed:
        lines.append(f"torch.manual_seed({seed})")
    contexts = (
        [] if call.context["grad"] or not any(x.requires_grad for x in call.inputs) else ["torch.no_grad()"]
    )
    if "autocast" in call.context:
        kind = replay.DEVICE if call.on_device else "cpu"
        contexts.append(f'torch.autocast("{kind}", {_source({"name": call.context["autocast"]})})')
    return (
        [*lines, f"with {', '.join(contexts)}:", f"    out = {called}"]
        if contexts
        else [*lines, f"out = {called}"]
    )


def write(call: Call, found: Judgement, baseline: str) -> str:
    """Raises NeedsData."""
    _check_numbers(call)
    is_gradient = found.key.startswith("grads")
    if found.changes_distribution:
        old, new = (float(each.nan_to_num(1e300, 1e300, -1e300).mean()) for each in (found.old, found.new))
        lines = ["def draw(seed):", *(f"    {line}" for line in _forward(call, "seed", False))]
        lines += [f"    return {found.key}.item()", "", ""]
        lines.append(
            f"got = torch.tensor([draw(seed) for seed in range({len(found.old)})], dtype=torch.float64)"
        )
        lines.append("got = got.nan_to_num(1e300, 1e300, -1e300).mean().item()")
        expected, same = f"{old:.9g}", f"abs(got - expected) <= {abs(old - new) / 2:.3g}"
    else:
        lines = _forward(call, "0" if replay.is_random(replay.run(call)) else "", is_gradient)
        if is_gradient:
            lines.append(f"grads = backward([{', '.join(replay.outputs_with_gradients(call))}], inputs)")
        if found.is_text:
            as_text = 'f"{got.dtype} {list(got.shape)}"' if found.kind == TYPE else "repr(got)"
            lines += [f"got = {found.key}", f"got = {as_text}"]
            expected, same = repr(found.old), "got == expected"
        else:
            shape = re.findall(r"\d+", replay.run(call).types[found.key].partition("[")[2])
            place, whole = found.places[0], f"({found.key})" if " + " in found.key else found.key
            lines.append(
                f"got = {whole}.flatten()[{place * replay.stride_for(math.prod(map(int, shape)))}].item()"
            )
            old, new = found.old[place].item(), found.new[place].item()
            expected, same = _values(old, found.old.dtype), "got == expected" if old == old else "got != got"
            if isinstance(old, (float, complex)) and math.isfinite(abs(old)):
                gap = abs(old - new) / 2 if math.isfinite(abs(new)) else max(abs(old), 1) / 100
                same = f"abs(got - expected) <= {gap:.3g}"
    lines += [
        f"expected = {expected}",
        f'print(f"torch {{torch.__version__}} gives {{got}}; torch {baseline} gave {{expected}}")',
        f"raise SystemExit(0 if {same} else 1)",
    ]
    if "tf32" in call.context:
        lines.insert(0, 'torch.set_float32_matmul_precision("high")')
    if "default" in call.context:
        lines.insert(0, f"torch.set_default_dtype({_source({'name': call.context['default']})})")
    title = f"# Written by pinbump. It exits with 1 if {call.title} is not as it was in torch {baseline}.\n"
    return title + _with_helpers("\n".join(lines))


def numbers(values: Any) -> str:
    text = ", ".join(str(shortest(each, values.dtype)) for each in values.tolist())
    return f"[{text}]" if len(values) > 1 else text


def example(call: Call) -> str:
    """The call on one line, with its small inputs in place, or nothing if it would be long."""

    def spelt(name: re.Match[str]) -> str:
        values = call.inputs[int(name[1])].values
        dtype = "" if values.dtype == torch.float32 else f", {str(values.dtype).partition('.')[2]}"
        if values.numel() > _LONGEST_LIST:
            return f"tensor(shape {list(values.shape)}{dtype})"
        return f"tensor({_values(values.tolist(), values.dtype)}{dtype})"

    if call.method or call.is_program:
        return ""
    text = _called(call.name, [_source(each) for each in call.args], call.kwargs.items())
    text = re.sub(r"\bx(\d+)\b", spelt, text)
    return text if len(text) <= 200 else ""


def _check_numbers(call: Call) -> None:
    """A long list among the arguments is data too."""
    if not (call.method or call.is_program) and len(call.numbers()) > MOST_SHOWN:
        raise NeedsData


def _with_helpers(body: str) -> str:
    parts = []
    for helper in (calls.restore, *calls.HELPERS.values(), replay.backward):
        if re.search(rf"(?<![\w.]){helper.__name__}\(", body):
            parts.append(re.sub(r"  # type: .*", "", inspect.getsource(helper)))
    text = "\n\n".join([*parts, body])
    modules = [name for name in ("collections", "operator") if f"{name}." in text]
    return (
        "".join(f"import {name}\n" for name in [*modules, "torch"]) + "\n" * (1 + bool(parts)) + text + "\n"
    )

"""Exports an example, and reads and runs the result."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import torch

from pinbump_suites.example import Example
from pinbump_suites.imports import load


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

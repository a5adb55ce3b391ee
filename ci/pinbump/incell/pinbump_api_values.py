"""Runs inside a cell: what a call of torch would give, and which attributes that has. Nothing is called."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

from pinbump_api_calls import schemas_of

MISSING = object()
_SET_ON_INSTANCES = object()
# These give a Tensor, and have no operator to say so.
_TENSOR_BINDINGS = ("from_numpy", "float", "double", "half", "bfloat16", "long", "int", "bool")


class Member(NamedTuple):
    """An attribute of the instances of a class."""

    owner: type
    name: str  # dotted, from the class
    target: Any
    is_method: bool = False  # a call passes the instance as well
    is_sure: bool = True  # false if the class makes up attributes as they are asked for


def follow(called: Any, attributes: str) -> Member:
    """The member that `called()` and then `attributes` lead to. Raises LookupError if that is unknown."""
    kind = _result_of(called, None)
    *steps, last = attributes[1:].split(".")
    for step in steps:
        member = _member(kind, step.partition("(")[0])
        if step.endswith(")") and step.count("(") == 1:
            kind = _result_of(member.target, kind)
        elif isinstance(member.target, property) and "(" not in step:
            kind = _result_of(member.target.fget, kind)
        else:
            raise LookupError(step)
    if not last.isidentifier():
        raise LookupError(last)
    return _member(kind, last)


def _member(kind: type, attribute: str) -> Member:
    holders = [each for each in kind.__mro__ if attribute in vars(each)]
    tensor = getattr(sys.modules["torch"], "Tensor", type(None))
    is_tensors = issubclass(kind, tensor) and all(each in tensor.__mro__ for each in holders)
    name = f"{_public_name(tensor if is_tensors else kind)}.{attribute}"
    if holders:
        found = vars(holders[0])[attribute]
        is_method = isinstance(found, (FunctionType, MethodDescriptorType))
        return Member(
            kind, name, found if isinstance(found, property) else getattr(kind, attribute), is_method
        )
    if any(attribute in _instance_attributes(each) for each in kind.__mro__):
        return Member(kind, name, _SET_ON_INSTANCES)
    # A module's __getattr__ only finds what was registered on it.
    is_sure = all("__getattr__" not in vars(each) or each.__name__ == "Module" for each in kind.__mro__)
    return Member(kind, name, MISSING, is_sure=is_sure)


@functools.lru_cache(maxsize=None)
def _public_name(kind: type) -> str:
    """The class's name in the outermost module that offers it."""
    parts = kind.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts)))
    offering = (name for name in modules if vars(sys.modules[name]).get(kind.__name__) is kind)
    return f"{next(offering, kind.__module__)}.{kind.__name__}"


@functools.lru_cache(maxsize=None)
def _instance_attributes(kind: type) -> frozenset[str]:
    """Those that the class declares, or that its methods set."""
    names = set(getattr(kind, "__annotations__", ()))
    for method in vars(kind).values():
        code = getattr(inspect.unwrap(method), "__code__", None) if isinstance(method, FunctionType) else None
        if code:  # a wrapper of compiled code has none
            names.update(step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR")
            if method.__name__ == "__init__":  # as for register_buffer
                names.update(each for each in code.co_consts if isinstance(each, str))
    return frozenset(names)


def _result_of(called: Any, owner: type | None) -> type:
    torch = sys.modules["torch"]
    kind: Any
    if inspect.isclass(called):
        kind = called
    elif isinstance(called, (BuiltinFunctionType, MethodDescriptorType)):
        is_operator = owner is None or issubclass(owner, torch.Tensor)
        kind = torch.Tensor if is_operator and _gives_a_tensor(called.__name__) else None
    else:
        function = inspect.unwrap(called)
        kind = function.__annotations__.get("return")
        if "Self" in str(kind) or (function.__name__ == "__enter__" and _returns_self(function)):
            kind = owner
        elif isinstance(kind, str):
            first, *rest = kind.strip("'\"").split(".")
            kind = functools.reduce(getattr, rest, function.__globals__[first])
    if not inspect.isclass(kind) or not kind.__module__.startswith("torch"):
        raise LookupError(called)
    return kind


def _returns_self(function: FunctionType) -> bool:
    return inspect.getsource(function).rstrip().endswith("return self")


@functools.lru_cache(maxsize=None)
def _gives_a_tensor(operator: str) -> bool:
    if operator in _TENSOR_BINDINGS:
        return True
    schemas = schemas_of(getattr(sys.modules["torch"].ops.aten, operator))
    results = {", ".join(str(each.type) for each in schema.returns) for schema in schemas}
    return {each for each in results if "Tensor" in each} == {"Tensor"}

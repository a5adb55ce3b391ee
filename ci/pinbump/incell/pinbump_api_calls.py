"""Runs inside a cell: whether one of torch's objects would take a call, and whether it is deprecated."""

from __future__ import annotations

import ast
import contextlib
import dis
import enum
import functools
import inspect
import re
import sys
import textwrap
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

# What torch's Python bindings accept beside the arguments in an operator's schema.
_BINDING_KEYWORDS = {"input", "out", "requires_grad", "as_tuple", "axis", "keepdims", "x", "a", "x1", "x2"}
_DEPRECATED_IN_DOCS = re.compile(r"(?m)^\.\. deprecated::.*\n((?:[ \t]+\S.*\n?)*)")


class Call(NamedTuple):
    positional: int
    keywords: list[str]
    unpacks: bool  # so any argument may be among those that the source does not show

    @classmethod
    def parse(cls, form: str) -> Call:
        parts = form[1:-1].split(", ")
        keywords = [part[:-2] for part in parts if part.endswith("=_")]
        return cls(parts.count("_"), keywords, "*_" in parts or "**_" in parts)


def examine(target: Any, forms: list[str], *, is_method: bool = False) -> dict[str, Any]:
    """Fields of `Lookup`, in checks/lookups.py. A call that cannot be judged is taken to work."""
    answer: dict[str, Any] = {"deprecated": _deprecation_of(target), "refusals": {}, "defaults": {}}
    for form in forms:
        with contextlib.suppress(Exception):  # there is no signature, or the object resists inspection
            if form == "signature":
                answer["parameters"] = list(_signature(target).parameters)
            elif form.startswith("("):
                call = Call.parse(form)
                _examine_call(target, form, call._replace(positional=call.positional + is_method), answer)
    return {field: value for field, value in answer.items() if value or field == "parameters"}


def _examine_call(target: Any, form: str, call: Call, answer: dict[str, Any]) -> None:
    refusal = _refusal(target, call)
    if refusal:
        answer["refusals"][form] = refusal
        notice = _removal_notice(target)
        answer.update(is_stub=notice is not None, remedy=notice)
        if notice is None:
            overloads = _documented_overloads(target)
            parameters = max(overloads, key=len) if overloads else _signature(target).parameters
            answer["signature"] = f"({', '.join(name for name in parameters if name != 'self')})"
        return
    function = inspect.unwrap(target.__init__ if inspect.isclass(target) else target)
    if isinstance(function, FunctionType):
        answer["deprecated_keywords"] = {name: text for name, text in _warnings_of(function).items() if name}
        if not call.unpacks:
            answer["defaults"][form] = _defaults_relied_on(_signature(target), call)


@functools.lru_cache(maxsize=None)
def _signature(target: Any) -> inspect.Signature:
    return inspect.signature(target)


def _defaults_relied_on(signature: inspect.Signature, call: Call) -> dict[str, str]:
    """Those that can be written as source."""
    given = signature.bind_partial(*range(call.positional), **dict.fromkeys(call.keywords)).arguments
    defaults = {}
    for name, parameter in signature.parameters.items():
        value = parameter.default
        if name in given or name.startswith("_"):
            continue
        if isinstance(value, enum.Enum) or type(value).__name__ in ("dtype", "layout", "memory_format"):
            defaults[name] = str(value)
        elif isinstance(value, float) and value.is_integer():
            defaults[name] = repr(int(value))
        elif isinstance(value, (int, float, str, tuple, type(None))) and " at 0x" not in repr(value):
            defaults[name] = repr(value)
    return defaults


def _documented_overloads(target: Any) -> list[list[str]]:
    """The parameters of each overload of a function or constructor that pybind11 made."""
    function = target.__init__ if inspect.isclass(target) else target
    function = getattr(function, "__func__", function)
    owner = type(getattr(function, "__self__", None)).__name__
    if not isinstance(function, BuiltinFunctionType) or not owner.startswith(("PyCapsule", "pybind11")):
        return []
    lines = re.findall(rf"(?m)^(?:\d+\. )?{function.__name__}\((.*)\) -> ", function.__doc__ or "")
    if any("**kwargs" in line for line in lines):
        return []
    return [re.findall(r"(?:^|, )(\w+): ", line) for line in lines]


def _refusal(target: Any, call: Call) -> str:
    if not callable(target):
        return "it is not callable"
    if _removal_notice(target) is not None:
        return "it does nothing but raise an error"
    overloads = _documented_overloads(target)
    if overloads:
        unknown = [[keyword for keyword in call.keywords if keyword not in each] for each in overloads]
        return f"got an unexpected keyword argument {min(unknown, key=len)[0]!r}" if all(unknown) else ""
    if type(target).__module__ == "torch._ops" and schemas_of(target):
        reasons = [_schema_refusal(schema, call) for schema in schemas_of(target)]
        return reasons[0] if all(reasons) else ""
    is_compiled = isinstance(target, (BuiltinFunctionType, MethodDescriptorType))
    if is_compiled and not getattr(target, "__text_signature__", None):
        return _binding_refusal(target, call)
    if isinstance(target, FunctionType) and hasattr(target, "registry"):
        return ""  # functools.singledispatch shows one signature of several
    signature = _signature(target)
    keywords = dict.fromkeys(call.keywords)
    try:
        (signature.bind_partial if call.unpacks else signature.bind)(*range(call.positional), **keywords)
    except TypeError as error:
        return "" if _wrapper_may_adapt(target, call) else str(error)
    return ""


def _removal_notice(target: Any, *, may_forward: bool = True) -> str | None:
    """The error of the stub that torch leaves where it has removed a function, or None for any other.

    A method that only raises is merely abstract, unless it is a Tensor's.
    """
    if not isinstance(target, FunctionType) or target.__qualname__.rpartition(".")[0] not in ("", "Tensor"):
        return None
    code = target.__code__
    if len(code.co_names) > 2:
        return None
    instructions = list(dis.get_instructions(target))
    steps = [step.opname for step in instructions]
    if steps[-3:-2] == ["RAISE_VARARGS"] and not instructions[-2].is_jump_target:
        del steps[-2:]  # before 3.10, Python ends every function with a return, even after a raise
    if may_forward and steps.count("IMPORT_FROM") == 1 and not any("JUMP" in step for step in steps):
        module, name = code.co_names  # the method imports a function, and calls that
        home = sys.modules.get(module) or sys.modules.get(f"torch.{module}")
        return _removal_notice(getattr(home, name, None), may_forward=False)
    if set(code.co_names) - {"RuntimeError"} or any(step.startswith(("RETURN", "YIELD")) for step in steps):
        return None
    texts = [each for each in code.co_consts if isinstance(each, str) and each != target.__doc__]
    return max(texts, key=len, default="")


def _wrapper_may_adapt(target: Any, call: Call) -> bool:
    """A decorator that names one of the keywords may be there to translate it."""
    function = target.__init__ if inspect.isclass(target) else target
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        code = function.__code__
        known = [*code.co_consts, *code.co_varnames, *inspect.getclosurevars(function).nonlocals.values()]
        if any(repr(keyword) in repr(known) for keyword in call.keywords):
            return True
        function = function.__wrapped__
    return False


def schemas_of(operator: Any) -> list[Any]:
    if "_schema" in vars(operator):
        return [operator._schema]
    if "_overload_names" in vars(operator):
        return [getattr(operator, overload)._schema for overload in operator.overloads()]
    return []


def _schema_refusal(schema: Any, call: Call) -> str:
    positional = [argument.name for argument in schema.arguments if not argument.kwarg_only]
    if call.positional > len(positional):
        return "too many positional arguments"
    rest = schema.arguments[call.positional :]
    for keyword in call.keywords:
        if keyword not in [argument.name for argument in rest]:
            return f"got an unexpected keyword argument {keyword!r}"
    for argument in rest:
        if not (argument.has_default_value() or argument.name in call.keywords or call.unpacks):
            return f"missing a required argument: {argument.name!r}"
    return ""


def _binding_refusal(function: Any, call: Call) -> str:
    """A compiled function has no signature, but it takes its keywords from the operator of its name."""
    if not call.keywords:
        return ""
    operator = getattr(sys.modules["torch"].ops.aten, function.__name__)
    known = {argument.name for schema in schemas_of(operator) for argument in schema.arguments}
    for keyword in call.keywords:
        if keyword not in known | _BINDING_KEYWORDS:
            return f"got an unexpected keyword argument {keyword!r}"
    return ""


def _deprecation_of(target: Any) -> str:
    if isinstance(target, property):
        target = target.fget
    if not inspect.isclass(target) and not inspect.isroutine(target):
        return ""
    marked = getattr(target, "__dict__", {}).get("__deprecated__")  # a subclass does not inherit it
    if marked:
        return str(marked)
    docs = target.__doc__
    if isinstance(docs, str) and ".. deprecated::" in docs:
        found = _DEPRECATED_IN_DOCS.search(inspect.cleandoc(docs))
        if found:
            return found[1].strip() or "its documentation says so"
    function = vars(target).get("__init__") if inspect.isclass(target) else target
    while isinstance(function, FunctionType):
        warning = _warnings_of(function).get("")
        if warning:
            return warning
        function = getattr(function, "__wrapped__", None)
    return ""


def announces_deprecation(text: str) -> bool:
    return "deprecat" in text.lower() or "FutureWarning" in text


@functools.lru_cache(maxsize=None)
def _warnings_of(function: FunctionType) -> dict[str, str]:
    """Its warnings of deprecation, by the parameter whose use brings each. One for every call has no name."""
    code = function.__code__
    if "warn" not in code.co_names or not announces_deprecation(repr((code.co_consts, code.co_names))):
        return {}
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        return {}
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    found: dict[str, str] = {}
    for statement in getattr(definition, "body", []):
        parameter, block = "", [statement]
        if isinstance(statement, ast.If):
            parameter, block = _tested_variable(statement.test), statement.body
            if parameter not in parameters:
                continue
        for call in (each.value for each in block if isinstance(each, ast.Expr)):
            if (
                isinstance(call, ast.Call)
                and "warn'" in ast.dump(call.func)
                and announces_deprecation(ast.dump(call))
            ):
                text = getattr(call.args[0], "value", None) if call.args else None
                found.setdefault(parameter, text if isinstance(text, str) else "it warns when it is used")
    return found


def _tested_variable(test: ast.expr) -> str:
    """`x` of `if x`, `if x is not None` and `if x != ...`, which ask whether it was given."""
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.IsNot, ast.NotEq)):
        test = test.left
    return test.id if isinstance(test, ast.Name) else ""

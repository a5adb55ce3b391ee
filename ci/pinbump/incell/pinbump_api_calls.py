"""Runs inside a cell: whether one of torch's objects would take a call, and whether it is deprecated."""

import ast
import dis
import inspect
import re
import sys
import textwrap
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

# What torch's Python bindings accept beside the arguments in an operator's schema.
_BINDING_KEYWORDS = {"input", "out", "requires_grad", "as_tuple", "axis", "keepdims", "x", "a", "x1", "x2"}
_DEPRECATED_IN_DOCS = re.compile(r"(?m)^\.\. deprecated::.*\n((?:[ \t]+\S.*\n?)*)")


class Call(NamedTuple):
    positional: int
    keywords: list[str]
    unpacks: bool  # so any argument may be among those that the source does not show

    @classmethod
    def parse(cls, form: str) -> "Call":
        parts = form[1:-1].split(", ")
        keywords = [part.removesuffix("=_") for part in parts if part.endswith("=_")]
        return cls(parts.count("_"), keywords, "*_" in parts or "**_" in parts)


def refusals(target: Any, forms: list[str]) -> dict[str, str]:
    """The calls that would be refused, and why. One that cannot be judged is taken to work."""
    refused = {}
    for form in forms:
        try:
            refusal = _refusal(target, Call.parse(form))
        except Exception:  # there is no signature, or the object resists inspection
            continue
        if refusal:
            refused[form] = refusal
    return refused


def _refusal(target: Any, call: Call) -> str:
    if not callable(target):
        return "it is not callable"
    if _only_raises(target):
        return "it does nothing but raise an error"
    if type(target).__module__ == "torch._ops" and _schemas(target):
        reasons = [_schema_refusal(schema, call) for schema in _schemas(target)]
        return reasons[0] if all(reasons) else ""
    if isinstance(target, BuiltinFunctionType) and not getattr(target, "__text_signature__", None):
        return _binding_refusal(target, call)
    if isinstance(target, FunctionType) and hasattr(target, "registry"):
        return ""  # functools.singledispatch shows one signature of several
    signature = inspect.signature(target)
    keywords = dict.fromkeys(call.keywords)
    try:
        (signature.bind_partial if call.unpacks else signature.bind)(*range(call.positional), **keywords)
    except TypeError as error:
        return "" if _wrapper_may_adapt(target, call) else str(error)
    return ""


def _only_raises(target: Any) -> bool:
    """torch leaves such a stub where it has removed a function. A method like that is merely abstract."""
    if not isinstance(target, FunctionType) or not {"RuntimeError"} >= set(target.__code__.co_names):
        return False
    steps = {step.opname for step in dis.get_instructions(target)}
    returns = any(step.startswith(("RETURN", "YIELD")) for step in steps)
    return not returns and "." not in target.__qualname__.removeprefix("Tensor.")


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


def _schemas(operator: Any) -> list[Any]:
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
    known = {argument.name for schema in _schemas(operator) for argument in schema.arguments}
    for keyword in call.keywords:
        if keyword not in known | _BINDING_KEYWORDS:
            return f"got an unexpected keyword argument {keyword!r}"
    return ""


def deprecation_of(target: Any) -> str:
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
        warning = _unconditional_warning(function)
        if warning:
            return warning
        function = getattr(function, "__wrapped__", None)
    return ""


def announces_deprecation(text: str) -> bool:
    return "deprecat" in text.lower() or "FutureWarning" in text


def _unconditional_warning(function: FunctionType) -> str:
    if "warn" not in function.__code__.co_names:
        return ""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body
    except (OSError, SyntaxError, ValueError):
        return ""
    for statement in getattr(definition, "body", []):
        call = statement.value if isinstance(statement, ast.Expr) else None
        if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith("warn"):
            continue
        if announces_deprecation(ast.unparse(call)):
            message = call.args[0] if call.args else None
            return str(message.value) if isinstance(message, ast.Constant) else "it warns when it is called"
    return ""

"""Writes the call into torch that failed as a script that needs only torch. Its tensors are made up."""

from __future__ import annotations

import ast
import contextlib
import enum
import inspect
import linecache
import sys
import sysconfig
import textwrap
import traceback
from itertools import islice
from types import FrameType, ModuleType
from typing import Any, Iterator

from pinbump_start import note, quietly

from pinbump_trials.watching import gist_of

_TORCH = ("torch", "torchgen", "functorch")
_MOST_CALLS = 3  # from the error outwards
_MOST_ITEMS, _LONGEST_TEXT, _MOST_LINES = 32, 60, 150  # anything longer may be the user's data
_TELLING_LETTERS = 80  # of a message, whose gist is cut short
_PATTERNS = (3, 4, 0, 1)  # places in the table of made-up values, the most telling first
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Compare)


class _Unwritable(Exception):
    """A value is too large to give away, or needs more than torch."""


def note_scripts(folder: str, error: BaseException | None) -> None:
    """Note each failing call, with a script of it if one fails here in the same way."""
    for node, operands, failure in islice(_failing_calls(error), _MOST_CALLS):
        note(folder, ("call", _title(node, operands), next(_scripts(node, operands, failure), ""), failure))


def _failing_calls(error: BaseException | None) -> Iterator[tuple[Any, list[Any], str]]:
    for raised in _chain(error):
        for frame, row in list(traceback.walk_tb(raised.__traceback__))[::-1]:
            is_outside = not _is_torchs(frame.f_globals.get("__name__"))
            if is_outside and (found := quietly(_failing_call, frame, row, gist_of(raised))):
                yield found


def _chain(error: BaseException | None) -> list[BaseException]:
    """The root first. A chain can be a circle."""
    chain: list[BaseException] = []
    while error is not None and not any(each is error for each in chain):
        chain.insert(0, error)
        error = error.__cause__ or error.__context__
    return chain


def _is_torchs(module: object) -> bool:
    return str(module).partition(".")[0] in _TORCH


def _belongs_to_torch(thing: Any) -> bool:
    owner = getattr(thing, "__self__", None)
    if owner is not None and not isinstance(owner, (ModuleType, type)) and not inspect.ismethod(thing):
        return _belongs_to_torch(owner)
    kinds = (getattr(thing, "__func__", thing), *type(thing).__mro__)
    return any(_is_torchs(getattr(each, "__module__", "")) for each in kinds)


def _failing_call(frame: FrameType, row: int, failure: str) -> tuple[Any, list[Any], str] | None:
    """The operation on that line that fails so when it is done again, its operands' values, and its error."""
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    nodes: list[Any] = [each for each in ast.walk(tree) if isinstance(each, _OPERATIONS)]
    scope = {**frame.f_globals, **frame.f_locals}
    if frame.f_code.co_argcount and "__class__" in scope:
        scope["super"] = lambda *given: super(
            *given or (scope["__class__"], scope[frame.f_code.co_varnames[0]])
        )
    for node in reversed([each for each in nodes if each.lineno <= row <= each.end_lineno]):
        with contextlib.suppress(Exception):
            operands = [
                eval(compile(ast.Expression(each), "<operand>", "eval"), scope) for each in _operands(node)
            ]
            if any(map(_belongs_to_torch, operands[:1] if isinstance(node, ast.Call) else operands)):
                names = [f"x{place}" for place in range(len(operands))]
                again = _failure_of(_spelt(node, names), dict(zip(names, operands)))
                if again == failure or _is_reworded(again, failure):
                    return node, operands, again
    return None


def _is_reworded(original: str, seen: str) -> bool:
    """A caller may put words of its own round a message as the error passes, as ExecuTorch's passes do."""
    kind, _, words = original.partition(": ")
    return bool(words) and seen.startswith(f"{kind}: ") and words[:_TELLING_LETTERS] in seen


def _operands(node: Any) -> list[Any]:
    if isinstance(node, ast.Call):
        given = [each.value if isinstance(each, ast.Starred) else each for each in node.args]
        return [node.func, *given, *(each.value for each in node.keywords)]
    if isinstance(node, ast.Subscript):
        return [node.value, ast.fix_missing_locations(ast.copy_location(_as_index(node.slice), node))]
    return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]


def _as_index(index: Any) -> Any:
    """An expression whose value is what stands between the brackets."""
    keeper = "type('', (), {'__getitem__': lambda self, index: index})()[0]"
    expression: Any = ast.parse(keeper, mode="eval").body
    expression.slice = index
    return expression


def _spelt(node: Any, operands: list[str]) -> str:
    first, *rest = operands
    if isinstance(node, ast.Call):
        marks = ["*" * isinstance(each, ast.Starred) for each in node.args]
        marks += [f"{each.arg}=" if each.arg else "**" for each in node.keywords]
        return f"{first}({', '.join(mark + each for mark, each in zip(marks, rest))})"
    if isinstance(node, ast.Subscript):
        return f"{first}[{rest[0]}]"
    sign = _SIGNS[type(node.ops[0] if isinstance(node, ast.Compare) else node.op).__name__]
    return f"({first}) {sign} ({rest[0]})" if rest else f"{sign}({first})"


_SIGNS = {
    "Add": "+",
    "Sub": "-",
    "Mult": "*",
    "MatMult": "@",
    "Div": "/",
    "FloorDiv": "//",
    "Mod": "%",
    "Pow": "**",
    "BitAnd": "&",
    "BitOr": "|",
    "BitXor": "^",
    "LShift": "<<",
    "RShift": ">>",
    "USub": "-",
    "Invert": "~",
    "Eq": "==",
    "NotEq": "!=",
    "Lt": "<",
    "LtE": "<=",
    "Gt": ">",
    "GtE": ">=",
}


def _failure_of(source: str, scope: dict[str, Any]) -> str:
    # Dynamo and TorchScript read the source of what they trace.
    linecache.cache["repro.py"] = (0, None, source.splitlines(keepends=True), "repro.py")
    try:
        exec(compile(source, "repro.py", "exec", dont_inherit=True), scope)
    except Exception as error:
        return gist_of(error)
    return ""


def _title(node: Any, operands: list[Any]) -> str:
    def brief(value: Any) -> str:
        if _is_tensor(value):
            return f"tensor({list(value.shape)}, {value.dtype})"
        if callable(value) and (name := quietly(_Writer(0).name_of, value)):
            return str(name)
        if inspect.isroutine(value):
            return str(value.__qualname__)
        return repr(value) if value is None or type(value) in (bool, int, float) else type(value).__name__

    return _spelt(node, [brief(each) for each in operands])


def _scripts(node: Any, operands: list[Any], failure: str) -> Iterator[str]:
    tried = set()
    for pattern in _PATTERNS:
        writer = _Writer(pattern)
        with contextlib.suppress(Exception):
            script = writer.script(_spelt(node, [writer.source(each) for each in operands]))
            if script not in tried and _failure_of(script, {"__name__": "__main__"}) == failure:
                yield script
            tried.add(script)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules["torch"], "Tensor", ()))


class _Writer:
    """Turns values into source. The project's own classes and functions are copied."""

    def __init__(self, pattern: int) -> None:
        self._pattern = pattern
        self._imports = {"import torch"}
        self._lines: list[str] = []
        self._named: dict[int, tuple[Any, str]] = {}  # by address, with the value that keeps it taken
        self._globals: set[str] = set()

    def script(self, call: str) -> str:
        text = "\n".join([*sorted(self._imports), "", *self._lines, call, ""])
        if text.count("\n") > _MOST_LINES:
            raise _Unwritable
        return text

    def source(self, value: Any) -> str:
        kind = type(value)
        if id(value) in self._named:
            return self._named[id(value)][1]
        if value is None or value is ... or kind in (bool, int, complex):
            return repr(value)
        if kind is float:
            return repr(value) if value - value == 0 else f'float("{value}")'
        if kind is str and len(value) <= _LONGEST_TEXT:
            return repr(value)
        if kind is slice:
            return f"slice{self.source((value.start, value.stop, value.step))}"
        if isinstance(value, (list, tuple, set, dict)):
            return self._collection(value)
        if _is_tensor(value):
            return self._assigned(value, self._tensor(value))
        if name := self.name_of(value):
            return name
        if inspect.isclass(value) or inspect.isfunction(value):
            return self._copied(value)
        if hasattr(value, "__self__"):
            return f"{self.source(value.__self__)}.{value.__name__}"
        return self._assigned(value, self._object(value))

    def _assigned(self, value: Any, source: str) -> str:
        self._named[id(value)] = value, f"x{len(self._named)}"
        self._lines.append(f"{self._named[id(value)][1]} = {source}")
        return self._named[id(value)][1]

    def _collection(self, value: Any) -> str:
        if len(value) > _MOST_ITEMS:
            raise _Unwritable
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.source(k)}: {self.source(v)}" for k, v in value.items()) + "}"
        items = ", ".join(map(self.source, value))
        if isinstance(value, tuple):
            return f"({items}{',' * (len(value) == 1)})"
        return f"[{items}]" if isinstance(value, list) else f"set([{items}])"

    def name_of(self, value: Any) -> str:
        """How a script names a thing of torch's or of Python's own, if it has a name."""
        kind = type(value)
        if isinstance(value, enum.Enum):
            return f"{self.source(kind)}.{value.name}"
        if kind.__module__ == "torch._ops":
            return f"torch.ops.{value}"
        if kind.__module__ == "torch" and kind.__name__ in ("dtype", "layout", "memory_format", "device"):
            return f"torch.{value!r}" if kind.__name__ == "device" else repr(value)
        is_module = isinstance(value, ModuleType)
        home = value.__name__ if is_module else getattr(value, "__module__", None) or ""
        name = "" if is_module else getattr(value, "__name__", "")
        file = getattr(sys.modules.get(home), "__file__", None) or ""
        is_pythons = home in sys.builtin_module_names or file.startswith(sysconfig.get_path("stdlib"))
        if not _is_torchs(home) and (not is_pythons or "-packages" in file):
            return ""
        # The shortest path is the public one, which both torches are likeliest to have.
        parts = home.split(".")
        homes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        for module in (
            *homes[:-1],
            "torch.nn.functional",
            "torch.linalg",
            "torch.fft",
            "torch.special",
            home,
        ):
            for spelling in (name, name.partition("_")[2]):
                if is_module or vars(sys.modules.get(module, sys)).get(spelling) is value:
                    self._imports.add(f"import {home if is_module else module}")
                    return home if is_module else f"{module}.{spelling}"
        return ""

    def _tensor(self, tensor: Any) -> str:
        from pinbump_calls.shrink import PATTERNS

        torch, shape = sys.modules["torch"], [int(size) for size in tensor.shape]
        if tensor.is_meta or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
            text = f'torch.empty({shape}, dtype={tensor.dtype}, device="meta")'
        else:
            values = list(PATTERNS)[self._pattern].format(n=tensor.numel())
            text = f"{values}.reshape({shape}).to({tensor.dtype})"
            text += "" if tensor.device.type == "cpu" else f'.to("{tensor.device.type}")'
        if isinstance(tensor, torch.nn.Parameter):
            return f"torch.nn.Parameter({text}, {tensor.requires_grad})"
        return f"{text}.requires_grad_()" if tensor.requires_grad else text

    def _object(self, value: Any) -> str:
        kind, state = self.source(type(value)), vars(value)
        module = getattr(getattr(sys.modules["torch"], "nn", None), "Module", None)
        if module and isinstance(value, module):
            from pinbump_calls.calls import restore

            usual = vars(module())
            state = {key: each for key, each in state.items() if key not in usual or each != usual[key]}
            return f"{self._copied(restore)}({kind}, {self.source(state)})"
        # Most of torch's small classes keep their arguments, and may keep more in another version.
        asked = inspect.signature(type(value)).parameters
        keys = {name: key for name in asked for key in (f"__{name}__", f"_{name}", name) if key in state}
        return f"{kind}({', '.join(f'{name}={self.source(state[key])}' for name, key in keys.items())})"

    def _copied(self, thing: Any) -> str:
        """Its source, after whatever that names."""
        name = str(thing.__name__)
        if id(thing) in self._named:
            return name
        if not name.isidentifier() or "-packages" in inspect.getfile(thing).partition("pinbump")[0]:
            raise _Unwritable
        self._named[id(thing)] = thing, name
        self._globals.add(name)
        source = textwrap.dedent(inspect.getsource(thing)).replace("  # type: ignore[no-untyped-def]", "")
        scope = dict(vars(sys.modules[thing.__module__]))
        for function in filter(inspect.isfunction, (thing, *vars(thing).values())):
            scope.update(inspect.getclosurevars(function).nonlocals)
        used = {each.id for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Name)}
        for each in sorted(used.intersection(scope) - self._globals):
            self._globals.add(each)
            if (value := self.source(scope[each])) != each:
                self._lines.append(f"{each} = {value}")
        self._lines.append(f"\n{source}\n")
        return name

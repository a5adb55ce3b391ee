"""The names in torch that compute something. Only these are recorded, and only these can be replayed."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import sys
import sysconfig
from typing import Any

import torch

_FUNCTIONS = (
    "nn.functional",
    "nn.init",
    "nn.utils",
    "nn.utils.rnn",
    "linalg",
    "fft",
    "special",
    "sparse",
    "signal.windows",
)
_CLASSES = ("nn", "optim", "optim.lr_scheduler", "distributions", "distributions.transforms")
# These have no values, give addresses or unset memory, or reach beyond their arguments.
_NOT_COMPUTING = re.compile(
    r"_(?!_|foreach_).*|.*(empty|_ptr|storage|hook|resize|_file|share_?d?_memory|pin_memory|dlpack|numpy|autocast|stride).*"
    r"|.*(backward|grad_?$|_cache|is_(?!close|nonzero)|has_|_norm$(?<=weight_norm)|spectral_norm|names?_?$).*"
    r"|__(array|cuda|deepcopy|dir|format|hash|init|iter|len|new|reduce|repr|[gs]etstate|torch|class|.*attr).*"
    r"|__(bool|int|float|index|complex|delitem|sizeof|str|subclasshook)__"
    r"|size|dim|ndimension|numel|nelement|element_size|item|tolist|get_device|type|set_|new|frombuffer|record_stream"
    r"|detach_?|clone|contiguous|cpu|cuda|xpu|mtia|ipu|apply_|map2?_|as_subclass|module_load|handle_torch_function"
    r"|boolean_dispatch|skip_init|bind|copy_method_params|assert_int_or_pair"
    r"|Module|Sequential|Container|DataParallel|ModuleDict|Parameter(List|Dict)|Lazy.*|.*Parameter|.*Buffer"
    r"|Optimizer|LRScheduler|Distribution|ExponentialFamily|Transform"
)
# What a captured graph does with tensors and sizes.
_OPERATORS = (
    "add sub mul truediv floordiv mod pow matmul neg invert and_ or_ xor eq ne lt le gt ge getitem setitem"
)
_OPERATORS += " iadd isub imul itruediv"
_GRAPH_METHODS = ("size", "dim", "numel", "clone", "contiguous", "detach")
_SYNONYMS = {"truediv": "div", "mod": "remainder", "floordiv": "floor_divide", "absolute": "abs"}
_SYNONYMS.update(clip="clamp", clamp_min="clamp", clamp_max="clamp")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)

OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
SCHEDULER = getattr(torch.optim.lr_scheduler, "LRScheduler", None) or torch.optim.lr_scheduler._LRScheduler
# The classes whose objects can be stored, and what may be asked of them.
METHODS = {
    torch.nn.Module: ("forward",),
    torch.optim.Optimizer: ("step",),
    SCHEDULER: ("step",),
    torch.distributions.Distribution: (
        *("sample", "rsample", "log_prob", "entropy", "cdf", "icdf"),
        *("mean", "mode", "variance", "stddev"),
    ),
    torch.distributions.Transform: ("__call__", "log_abs_det_jacobian"),
}


def _members(path: str) -> dict[str, Any]:
    space = functools.reduce(lambda space, name: getattr(space, name, None), path.split("."), torch)
    return {f"torch.{path}.{name}": each for name, each in getattr(space, "__dict__", {}).items()}


@functools.lru_cache(None)
def callables() -> dict[str, Any]:
    """By name. Of two names for one thing, the better known comes first."""
    top = {*dir(torch._C._VariableFunctions), *torch.functional.__all__, "svd_lowrank", "pca_lowrank"}
    found = {f"torch.{name}": vars(torch)[name] for name in sorted(top) if name in vars(torch)}
    for name in sorted(dir(torch.Tensor), key=lambda name: name[0] == "_"):
        found[f"torch.Tensor.{name}"] = getattr(torch.Tensor, name, None)
    for path in _FUNCTIONS:
        found.update(_members(path))
    found = {name: each for name, each in found.items() if _is_torchs_function(each)}
    found["torch.distributions.kl_divergence"] = torch.distributions.kl_divergence
    for path in _CLASSES:
        for name, each in _members(path).items():
            if isinstance(each, type) and issubclass(each, tuple(METHODS)):
                found[name] = each
    return {name: each for name, each in found.items() if _computes(name.rpartition(".")[2])}


def _is_torchs_function(thing: Any) -> bool:
    """Not one that a module of torch has imported. What a vendor's patch has put in its place counts."""
    module = (getattr(thing, "__module__", None) or "").partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_standard = module in sys.builtin_module_names or (
        file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    )
    return inspect.isroutine(thing) and not is_standard and module not in ("typing_extensions", "numpy")


def _computes(name: str) -> bool:
    return not _NOT_COMPUTING.fullmatch(name)


@functools.lru_cache(None)
def _graph_callables() -> dict[str, Any]:
    found = {f"operator.{name}": getattr(operator, name) for name in _OPERATORS.split()}
    found.update({f"torch.Tensor.{name}": getattr(torch.Tensor, name) for name in _GRAPH_METHODS})
    return found


@functools.lru_cache(None)
def names() -> dict[Any, str]:
    return {each: name for name, each in reversed(list(callables().items()))}


def name_of(thing: Any) -> str:
    """Of a callable or a constant. Raises KeyError for what has none."""
    if isinstance(thing, _CONSTANTS):
        return str(thing)
    if isinstance(thing, torch._ops.OpOverload):
        name = f"torch.ops.{thing}"
        look_up(name)
        return name
    return names().get(thing) or {each: name for name, each in _graph_callables().items()}[thing]


def of_operator(thing: Any) -> str:
    """Of one in `torch.ops`, if it computes something. Only aten's can be looked up."""
    word = str(thing).split(".")[1]
    return f"torch.ops.{thing}" if _computes(word) and not word.startswith("sym_") else ""


def look_up(name: str) -> Any:
    """The only way from stored text to something that can be called. Raises KeyError for any other name."""
    if aten := re.fullmatch(
        r"torch\.ops\.aten\.([a-z]\w*|_(?:to_copy|softmax|log_softmax|unsafe_view))(?:\.(\w+))?", name
    ):
        found = getattr(torch.ops.aten, aten[1], None)
        found = getattr(found, aten[2], None) if aten[2] else found
        if isinstance(found, OPERATORS) and not re.search("file|empty|save|set_", aten[1]):
            return found
    constant = vars(torch).get(name[len("torch.") :])
    if isinstance(constant, _CONSTANTS):
        return constant
    return callables().get(name) or _graph_callables()[name]


def public_class(thing: object) -> str:
    """The name of the nearest of torch's classes that it is an instance of, or nothing."""
    return next((names()[each] for each in type(thing).__mro__ if each in names()), "")


def methods_of(thing: object) -> tuple[str, ...]:
    return next((methods for base, methods in METHODS.items() if isinstance(thing, base)), ())


def family(name: str) -> str:
    """One word for the spellings of an operation: torch.clamp, Tensor.clamp_ and torch.clip are `clamp`."""
    word = name.split(".")[3 if name.startswith("torch.ops.") else -1].strip("_")
    word = re.sub(r"^foreach_|^[ir](?=(add|sub|mul|truediv|floordiv|mod|pow|matmul)$)", "", word)
    return _SYNONYMS.get(word, word)


@functools.lru_cache(None)
def as_operator(name: str) -> str:
    """torch reports `x % y` as `Tensor.remainder`, though what ran was `Tensor.__mod__`."""
    word = name.rpartition(".")[2]
    stem = {"div": "truediv", "remainder": "mod"}.get(word.rstrip("_"), word.rstrip("_"))
    spelt = f"torch.Tensor.__{'i' * word.endswith('_')}{stem}__"
    return spelt if spelt in callables() else name


@functools.lru_cache(None)
def usual_spelling(name: str) -> str:
    """The first name of its family, so that a change is one finding however it was met."""
    word = family(name)
    alike = [each for each in callables() if family(each) == word]
    plain = (each for each in alike if each.endswith(f".{word}") and not each.startswith("torch.nn.init."))
    return next(plain, alike[0] if alike else name)


@functools.lru_cache(None)
def attributes_of(name: str) -> set[str]:
    """Those that the class's own code names. Any others are a subclass's, and may be the user's data."""
    cls = look_up(name)
    found = {*dir(cls), "training", "_parameters", "_buffers", "_modules"}
    for member in (each for base in cls.__mro__ for each in vars(base).values()):
        function = inspect.unwrap(getattr(member, "fget", member))
        found.update(getattr(getattr(function, "__code__", None), "co_names", ()))
    return found


def optional_attributes(cls: Any) -> set[str]:
    """Those that a module's constructor sets and its `forward` asks for by name.

    An object from an older torch lacks them, and so takes a path that a new one would not.
    """
    forward, initialise = (
        getattr(inspect.unwrap(getattr(cls, name, cls)), "__code__", None) for name in ("forward", "__init__")
    )
    if not forward or not initialise or not {"hasattr", "getattr"} & set(forward.co_names):
        return set()
    return {each for each in forward.co_consts if isinstance(each, str)} & set(initialise.co_names)

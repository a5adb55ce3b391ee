"""Finds and loads the `model_*` functions of the files that matrix.yaml lists under `models`."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from pinbump_suites.imports import remembering_failure

PREFIX = "model_"


class ModelFileError(Exception):
    """A model file does not follow the protocol."""


def model_functions(path: Path) -> list[str]:
    """The names of a file's models.

    The file is parsed, not run. So its tests keep their ids in a cell where it fails to import, and a
    crash in it cannot take down the collection of a whole suite.
    """
    try:
        tree = ast.parse(path.read_bytes(), path.name)
    except OSError as error:
        raise ModelFileError(f"cannot read the model file {path.name}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise ModelFileError(f"the model file {path.name} is not valid Python: {error}") from None
    functions = (node.name for node in tree.body if isinstance(node, ast.FunctionDef))
    names = list(dict.fromkeys(name for name in functions if name.startswith(PREFIX)))
    if not names:
        raise ModelFileError(
            f"{path.name} defines no model: add a function `{PREFIX}<name>()` that returns (module, inputs)"
        )
    return names


def import_file(path: Path) -> Any:
    return remembering_failure(str(path), lambda: _execute(path))


@functools.lru_cache(maxsize=None)
def _execute(path: Path) -> ModuleType:
    # Strict export imports a model's module by name, so it needs one that nothing else has.
    name = f"pinbump_user_{path.stem.replace('.', '_')}"
    while name in sys.modules:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Last on the path: the file may import its neighbours, but they may not replace installed packages.
    sys.path.append(str(path.parent))
    loader.exec_module(module)
    return module


def unpack(function: str, returned: object, module_type: type) -> tuple[Any, list[tuple[Any, ...]], Any]:
    """What a model function returned, as (module, calls, dynamic shapes)."""
    if not (isinstance(returned, tuple) and len(returned) in (2, 3) and isinstance(returned[0], module_type)):
        raise ModelFileError(
            f"{function}() must return (module, inputs) or (module, inputs, dynamic_shapes), "
            "where module is a torch.nn.Module"
        )
    module, inputs, *rest = returned
    calls = inputs if isinstance(inputs, list) else [inputs]
    if not calls or not all(isinstance(call, tuple) for call in calls):
        raise ModelFileError(
            f"the inputs of {function}() must be a tuple of arguments, such as (x,), or a list of such tuples"
        )
    return module, calls, rest[0] if rest else None

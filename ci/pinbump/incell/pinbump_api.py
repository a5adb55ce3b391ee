"""Runs inside a cell, and looks up names in its torch. It calls none of them.

It reads {"project": [folder], "suggest": bool, "names": {name: [form]}} and writes a line for each name.
A name is `module:attribute.attribute`. A form is empty, an assignment, or the arguments of a call.
"""

import gc
import importlib
import inspect
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pinbump_api_calls as calls
from pinbump_api_moves import Moves


class Unresolved(Exception):
    """Its keywords are fields of `Lookup`, in checks/lookups.py."""

    def __init__(self, error: str, **details: Any) -> None:
        super().__init__(error)
        self.fields = {"error": error, **details}


class KeepProjectOut:
    """torch imports some packages if they are installed, and the project may be one of them."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = [Path(folder).resolve() for folder in folders]
        self.allowed = [Path(folder).resolve() for folder in (sys.prefix, sys.base_prefix)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None:
            return None
        for finder in sys.meta_path:
            spec = (
                finder.find_spec(name, None) if finder is not self and hasattr(finder, "find_spec") else None
            )
            if spec:
                if spec.has_location and self._is_projects(Path(str(spec.origin)).resolve()):
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
                return spec
        return None

    def _is_projects(self, file: Path) -> bool:
        inside = any(map(file.is_relative_to, self.folders))
        return inside and not any(map(file.is_relative_to, self.allowed))


class NameFinder:
    def __init__(self) -> None:
        self._broken: dict[str, Unresolved] = {}  # a second import would fail in some other way
        self._warned: dict[str, str] = {}  # a module warns only when it is first imported

    def module(self, name: str) -> Any:
        parent = name.rpartition(".")[0]
        if parent and name not in sys.modules:
            self.module(parent)
        if name not in self._broken:
            try:
                if name.endswith(".__main__"):
                    raise Unresolved(f"{name} is a program, and was not imported", sure=False)
                return importlib.import_module(name)
            except Unresolved as error:
                self._broken[name] = error
            except (Exception, SystemExit) as error:
                self._broken[name] = _import_failure(name, error)
        raise self._broken[name]

    def find(self, name: str) -> Any:
        path, _, attributes = name.partition(":")
        found = self.module(path)
        for attribute in filter(None, attributes.split(".")):
            try:
                found = getattr(found, attribute)
            except AttributeError:
                if not isinstance(found, ModuleType) or "__path__" not in vars(found):
                    raise Unresolved(f"{path}.{attribute} does not exist", found=path) from None
                # Some other file of the project may have imported this submodule.
                found = self.module(f"{found.__name__}.{attribute}")
            except Exception as error:  # from a property, or a module's __getattr__
                raise Unresolved(f"{path}.{attribute} raises {_in_words(error)}") from None
            path = f"{path}.{attribute}"
        return found

    def answer(self, name: str, forms: list[str]) -> dict[str, Any]:
        dotted = name.replace(":", ".").rstrip(".")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                target = self.find(name)
            except Unresolved as error:
                return error.fields | {"assignable": self._is_assignable(name)}
            finally:
                self._remember(dotted, caught)
        warned = [text for prefix, text in self._warned.items() if f"{dotted}.".startswith(f"{prefix}.")]
        return {
            "deprecated": warned[0] if warned else calls.deprecation_of(target),
            "refusals": calls.refusals(target, [form for form in forms if form.startswith("(")]),
        }

    def _remember(self, dotted: str, caught: list[warnings.WarningMessage]) -> None:
        """An import brings others' warnings too. Each belongs to the last part of the name that it says."""
        for warning in caught:
            message = str(warning.message)
            if not calls.announces_deprecation(f"{warning.category.__name__} {message}"):
                continue
            parts = dotted.split(".")
            while len(parts) > 1 and not re.search(rf"\b{parts[-1]}\b(?!\.\w)", message):
                parts.pop()
            if len(parts) > 1:
                self._warned.setdefault(".".join(parts), message)

    def _is_assignable(self, name: str) -> bool:
        """Most objects take a new attribute. torch's configuration modules and compiled classes refuse."""
        module, _, attributes = name.partition(":")
        try:
            owner = self.find(f"{module}:{attributes.rpartition('.')[0]}")
        except Exception:
            return False
        is_config = any(kind.__name__ == "ConfigModule" for kind in inspect.getmro(type(owner)))
        return hasattr(owner, "__dict__") and not is_config


def _import_failure(name: str, error: BaseException) -> Unresolved:
    absent = error.name if isinstance(error, ModuleNotFoundError) else None
    if absent == name:
        return Unresolved(f"{name} does not exist", found=name.rpartition(".")[0])
    if absent and absent.partition(".")[0] != name.partition(".")[0]:
        why = f"needs {absent}, which is not installed"
        return Unresolved(f"{name} {why}", sure=False, module=name, raised=f"it {why}")
    return Unresolved(f"{name} does not import: {_in_words(error)}", module=name, raised=_in_words(error))


def _in_words(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def answer_all(names: dict[str, list[str]], *, suggest: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """A missing name is answered twice: a later import may register an operator or set an attribute."""
    finder, moves = NameFinder(), Moves()
    missing = []
    for name, forms in names.items():
        answer = finder.answer(name, forms)
        yield name, answer
        if "error" in answer:
            missing.append(name)
    for name in missing:
        answer = finder.answer(name, names[name])
        if answer.get("found") and suggest:
            answer["elsewhere"] = moves.elsewhere(name.replace(":", ".").rstrip("."), answer["found"])
        yield name, answer


def main(questions_file: str, answers_file: str) -> None:
    gc.disable()  # importing torch makes a million objects that stay
    questions = json.loads(Path(questions_file).read_bytes())
    sys.argv[1:] = []  # torch's test helpers parse it
    sys.meta_path.insert(0, KeepProjectOut(questions["project"]))
    importlib.import_module("torch")
    with Path(answers_file).open("a", encoding="utf-8", buffering=1) as answers:
        for pair in answer_all(questions["names"], suggest=questions["suggest"]):
            answers.write(json.dumps(pair) + "\n")
    os._exit(0)  # tearing torch down takes a second


if __name__ == "__main__":
    main(*sys.argv[1:])

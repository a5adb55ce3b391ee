"""Runs inside a cell, and looks up names in its torch. It calls none of them.

It reads the request that checks/lookups.py writes, and writes a line for each name.
A name is `module:attribute.attribute`, where `()` stands for what a call would give. A form is empty,
an assignment, "signature", or the arguments of a call.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import json
import os
import re
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator

import pinbump_api_calls as calls
import pinbump_api_values as values
from pinbump_api_moves import Moves


class Unresolved(Exception):
    """Its keywords are fields of `Lookup`, in checks/lookups.py."""

    def __init__(self, error: str, **details: Any) -> None:
        super().__init__(error)
        self.fields = {"error": error, **details}


class KeepProjectOut:
    """torch imports some packages if they are installed, and the project may be one of them."""

    def __init__(self, folders: list[str], modules: list[str]) -> None:
        self.modules = modules  # the project's own, where it is installed
        self.folders = [Path(folder).resolve() for folder in folders]
        self.allowed = [Path(folder).resolve() for folder in (sys.prefix, sys.base_prefix)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None:
            return None
        if name in self.modules:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        for finder in sys.meta_path:
            spec = (
                finder.find_spec(name, None) if finder is not self and hasattr(finder, "find_spec") else None
            )
            if spec:
                places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
                if any(self._is_projects(Path(str(place)).resolve()) for place in places):
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
                return spec
        return None

    def _is_projects(self, file: Path) -> bool:
        above = {file, *file.parents}
        return not above.isdisjoint(self.folders) and above.isdisjoint(self.allowed)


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
            except AttributeError as error:
                said = str(error) if re.search(r"(?i)\b(use|instead|removed|moved)\b", str(error)) else ""
                if said or not isinstance(found, ModuleType) or "__path__" not in vars(found):
                    raise Unresolved(f"{path}.{attribute} does not exist", found=path, remedy=said) from None
                # Some other file of the project may have imported this submodule.
                found = self.module(f"{found.__name__}.{attribute}")
            except Exception as error:  # from a property, or a module's __getattr__
                why = f"{path}.{attribute} raises {_in_words(error)}"
                raise Unresolved(why, remedy=str(error)) from None
            path = f"{path}.{attribute}"
        return found

    def answer(self, name: str, forms: list[str]) -> dict[str, Any]:
        if "()" in name:
            return self._of_a_value(name, forms)
        dotted = name.replace(":", ".").rstrip(".")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                target = self.find(name)
            except Unresolved as error:
                return {**error.fields, "assignable": self._is_assignable(name)}
            finally:
                self._remember(dotted, caught)
        if name.endswith("__version__"):
            return {"version": str(target), "compares_as_version": type(target).__name__ == "TorchVersion"}
        answer = calls.examine(target, forms)
        warned = [text for prefix, text in self._warned.items() if f"{dotted}.".startswith(f"{prefix}.")]
        notice = _deprecated_option(dotted) or (warned[0] if warned else "")
        return {**answer, "deprecated": notice} if notice else answer

    def _of_a_value(self, name: str, forms: list[str]) -> dict[str, Any]:
        start, _, rest = name.partition("()")
        try:
            self.answer(start, [])  # so that a warning which is given only once is not lost
            member = values.follow(self.find(start), rest)
        except Exception:  # the type cannot be told, or what is missing is reported under its own name
            return {"is_unknown": True}
        if member.target is values.MISSING:
            error = f"{member.name} does not exist"
            return {"error": error, "canonical": member.name, "assignable": True, "sure": member.is_sure}
        return {**calls.examine(member.target, forms, is_method=member.is_method), "canonical": member.name}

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
        kinds = {kind.__name__ for kind in inspect.getmro(type(owner))}
        return hasattr(owner, "__dict__") and kinds.isdisjoint({"ConfigModule", "SubConfigProxy"})


def _deprecated_option(dotted: str) -> str:
    """What torch says of an option of its configuration. It warns only once, and maybe to torch itself."""
    module, found, option = dotted.partition(".config.")
    entries = getattr(sys.modules.get(f"{module}.config"), "__dict__", {}).get("_config") if found else None
    entry = entries.get(option) if isinstance(entries, dict) else None
    if not getattr(entry, "deprecated", False):
        return ""
    return f"{dotted} is deprecated and {getattr(entry, 'deprecation_message', '') or 'will be removed'}"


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
        if "error" in answer and "()" not in name:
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
    sys.meta_path.insert(0, KeepProjectOut(questions["project"], questions["installed_project"]))
    importlib.import_module("torch")
    with Path(answers_file).open("a", encoding="utf-8", buffering=1) as answers:
        for pair in answer_all(questions["names"], suggest=questions["suggest"]):
            answers.write(json.dumps(pair) + "\n")
    os._exit(0)  # tearing torch down takes a second


if __name__ == "__main__":
    main(*sys.argv[1:])

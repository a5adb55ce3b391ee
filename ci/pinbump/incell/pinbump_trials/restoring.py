"""Puts the baseline's functions, values and names back into the candidate's torch, in memory.

A module that is yet to be imported is compiled with the old statements in place of the new. One that has
been imported is patched, which is far quicker, but cannot redo what its import did.
explain/changes.py says what a change holds.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import gc
import importlib.util
import linecache
import re
import sys
import traceback
from collections import defaultdict
from functools import lru_cache
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType, FunctionType
from typing import Any, Dict, Iterator

from pinbump_start import after_import

Change = Dict[str, Any]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers")
_NEAR_THE_ERROR = 2  # frames. Old code further out is more often a bystander
_changes: list[Change] = []
_rows: dict[str, list[tuple[range, Change]]] = defaultdict(list)  # where each change's source is, by file


def put_back(changes: list[Change]) -> Change | None:
    """Gives the first change that cannot be put back, if there is one."""
    _changes[:] = changes
    if changes:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    loaded = [change for change in changes if change["edits"] and change["module"] in sys.modules]
    # What was removed comes first, since the rest may use it. It may also use another such name.
    removed = [change for change in loaded if change["kind"] == "removed"]
    for change in removed * 2:
        with contextlib.suppress(Exception):
            _patch(change)
    for change in (change for change in loaded if change["kind"] != "removed"):
        try:
            _patch(change)
        except Exception:
            return change
    return None


def put_back_version(version: str) -> None:
    """Wherever code may ask for torch's."""

    def in_torch(module: Any) -> None:
        module.__version__ = type(module.__version__)(version)

    def in_metadata(module: Any) -> None:
        real = module.Distribution.version.fget
        module.Distribution.version = property(
            lambda each: version if each.metadata["Name"] == "torch" else real(each)
        )

    after_import("torch.version", in_torch)
    after_import("torch", in_torch)
    after_import("importlib.metadata", in_metadata)


def blamed_for(error: BaseException) -> Change | None:
    """The change whose old code raised the error, or that the error names."""
    said = str(error)
    call = re.match(r"([\w.]+)\(\) (?:got|missing|takes) ", said)
    lacking = re.search(r"has no attribute '(\w+)'", said)
    for change in _changes:
        is_called = call and call[1] in (change["name"], change["name"].rpartition(".")[2])
        if is_called or (lacking and lacking[1] in change["unset"]):
            return change
    for frame, row in list(traceback.walk_tb(error.__traceback__))[: -_NEAR_THE_ERROR - 1 : -1]:
        for rows, change in _rows[frame.f_code.co_filename]:
            if row in rows:
                return change
    if error.__cause__ and error.__cause__ is not error and (found := blamed_for(error.__cause__)):
        return found
    # A module that cannot be imported has most often been broken by one of its own changes.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    importing = [frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"]
    own = [change for change in _changes if [change["module"]] == importing[-1:]]
    named = [change for change in own if set(change["name"].split(".")) & set(re.findall(r"\w+", said))]
    return next(iter(named or own), None) if named or len(own) == 1 else None


def _parsed(change: Change, source: str, file: str) -> list[Any]:
    """The old source goes after the file's last line, where tracebacks and `inspect` then find it."""
    lines = [*linecache.getlines(file), "\n", "\n"]
    is_indented = source[:1].isspace()
    tree: Any = ast.parse(f"if 1:\n{source}" if is_indented else source)
    ast.increment_lineno(tree, len(lines) - is_indented)
    first = len(lines) + 1
    lines += f"{source}\n".splitlines(keepends=True)
    linecache.cache[file] = (0, None, lines, file)
    _rows[file].append((range(first, len(lines) + 1), change))
    return list((tree.body[0] if is_indented else tree).body)


# Modules that are yet to be imported


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not (changes := [change for change in _changes if change["module"] == name]):
            return None
        if old_file := changes[0]["old_file"]:
            return importlib.util.spec_from_file_location(name, old_file)
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        edits = defaultdict(list)
        for change in (change for change in _changes if change["module"] == fullname):
            for edit in change["edits"]:
                edits[tuple(edit["at"])].append((change, edit))
        tree = ast.parse(self.get_data(self.path))
        self._edit(tree, edits)
        return compile(tree, self.path, "exec", dont_inherit=True)

    def _edit(self, parent: Any, edits: dict[Any, list[Any]]) -> None:
        for block in (getattr(parent, name) for name in _BLOCKS if hasattr(parent, name)):
            edited = []
            for node in block:
                if not isinstance(node, _DEFINITIONS):
                    self._edit(node, edits)
                here = edits.get((node.lineno, node.col_offset), [])
                if not any(edit["replaces"] for _, edit in here):
                    edited.append(node)
                for change, edit in here:
                    old = _parsed(change, edit["source"], self.path)
                    edited += [_attempted(old)] if change["kind"] == "removed" else old
            block[:] = edited


def _attempted(statements: list[Any]) -> Any:
    """A removed name may rest on something else that is gone. The module must import all the same."""
    attempt: Any = ast.parse("try: pass\nexcept Exception: pass").body[0]
    attempt.body = statements
    return attempt


# Modules that have been imported


@lru_cache(None)
def live_functions() -> dict[str, list[tuple[FunctionType, CodeType]]]:
    """By file. A decorator or a table may hold the only reference to one."""
    found = defaultdict(list)
    for each in gc.get_objects():
        if type(each) is FunctionType:
            found[each.__code__.co_filename].append((each, each.__code__))
    return found


def _patch(change: Change) -> None:
    module = owner = sys.modules[change["module"]]
    *classes, name = change["name"].split(".") if change["is_member"] else [change["name"]]
    for each in classes:
        owner = getattr(owner, each)
    file, before = str(module.__file__), vars(owner).get(name)
    for edit in change["edits"]:
        statements = _parsed(change, edit["source"], file)
        if edit["rows"]:
            statements[0].decorator_list = []
            old = _executed(statements, module, classes, {})[statements[0].name]
            _swap_code(getattr(old, "__func__", old), file, range(*edit["rows"]))
        elif change["kind"] == "added" and classes:
            delattr(owner, name)
        elif change["kind"] != "added":
            bound = _executed(statements, module, classes, {name: before} if classes else {})
            if name in bound:
                is_setting = type(bound[name]).__name__ == "_Config"  # its module holds only its value
                setattr(owner, name, bound[name].default if is_setting else bound[name])
    if not classes and change["kind"] != "removed" and vars(owner).get(name) is not before:
        # Other modules have imported the name.
        for other in list(sys.modules.values()):
            if object.__getattribute__(other, "__dict__").get(name, other) is before:
                setattr(other, name, vars(owner)[name])


def _executed(statements: list[Any], module: Any, classes: list[str], bound: dict[str, Any]) -> Any:
    """The names that the statements bind. A method is compiled in a class, for the sake of `super()`."""
    tree: Any = ast.parse(f"class {classes[-1]}(metaclass=_bind): pass" if classes else "")
    (tree.body[0] if classes else tree).body = statements
    code = compile(tree, module.__file__, "exec", __future__.annotations.compiler_flag)

    def bind(name: str, bases: Any, members: dict[str, Any]) -> None:
        bound.update(members)
        if "__classcell__" in members:
            members["__classcell__"].cell_contents = getattr(module, name, None)

    # The functions must have the module's own globals.
    bound["_bind"] = bind
    exec(code, vars(module), bound)
    return bound


def _swap_code(old: FunctionType, file: str, rows: range) -> None:
    """Also in the inner functions that it has made, such as a decorator's wrappers."""
    inner = {(each.co_name, each.co_freevars): each for each in _codes_in(old.__code__)}
    for function, code in live_functions()[file]:
        if code.co_firstlineno == rows.start and code.co_name == old.__name__:
            function.__code__ = old.__code__
            function.__defaults__, function.__kwdefaults__ = old.__defaults__, old.__kwdefaults__
        elif code.co_firstlineno in rows and code.co_name != "<lambda>":
            function.__code__ = inner.get((code.co_name, code.co_freevars), code)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _codes_in(each)

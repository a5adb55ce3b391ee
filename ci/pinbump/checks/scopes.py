"""Which of torch's objects an expression stands for, and what a condition tests."""

import ast
import builtins
from collections.abc import Collection
from typing import Any, NamedTuple

from pinbump.checks import guards
from pinbump.checks.guards import NO_TEST, OPAQUE_TEST, UNGUARDED, Branches, Guard, last_name, text_of

_MOST_MEANINGS = 4  # of one variable that is set in several branches
_ENDS = (ast.Name, ast.Constant)
_TELLING = (ast.Name, ast.Attribute, ast.Call)
_INTROSPECTION = ("hasattr", "dir", "vars", "signature", "getfullargspec", "overloads")


class Alias(NamedTuple):
    """One of torch's objects, as `module:attribute.attribute`, and the guard under which it was bound."""

    name: str
    guard: Guard = UNGUARDED

    def child(self, attributes: str) -> "Alias":
        joint = "" if self.name.endswith(":") else "."
        return Alias(f"{self.name}{joint}{attributes}", self.guard)


class Namespace:
    """The variables of a module, class or function. One that is not torch's has no aliases."""

    def __init__(
        self, roots: Collection[str], outer: "Namespace | None" = None, *, is_class: bool = False
    ) -> None:
        self.roots = roots
        self.is_class = is_class
        self.outer = outer
        self.aliases: dict[str, tuple[Alias, ...]] = {}
        self.flags: dict[str, Branches] = {}
        self.starred: list[Alias] = outer.starred if outer else []
        self.imported: dict[str, str] = outer.imported if outer else {}  # not from torch: each one's own name
        self.shared: set[str] = set()  # declared global or nonlocal
        self.open_branches = 0

    def seen_from_functions(self) -> "Namespace":
        """A method does not see its class's variables."""
        return self.outer.seen_from_functions() if self.is_class and self.outer else self

    def bind(self, variable: str, aliases: tuple[Alias, ...] = ()) -> None:
        if variable in self.shared and self.outer:
            earlier = self.outer.lookup(variable)
            self.outer.aliases[variable] = _joined(earlier, aliases)
        elif self.open_branches:
            self.aliases[variable] = _joined(self.aliases.get(variable, ()), aliases)
        else:
            self.aliases[variable] = aliases

    def lookup(self, variable: str) -> tuple[Alias, ...]:
        namespace: Namespace | None = self
        while namespace:
            if variable in namespace.aliases:
                return namespace.aliases[variable]
            namespace = namespace.outer
        if not self.starred or hasattr(builtins, variable):
            return ()
        return tuple(module.child(variable) for module in self.starred)

    def is_torchs(self, dotted: str) -> bool:
        return dotted.partition(".")[0] in self.roots

    def meanings(self, node: ast.AST) -> tuple[Alias, ...]:
        if isinstance(node, ast.Name):
            return self.lookup(node.id)
        if isinstance(node, ast.Attribute):
            owners = self.meanings(node.value)
            return owners and tuple([alias.child(node.attr) for alias in owners])
        if isinstance(node, ast.Call) and node.args:
            return self._looked_up_by_name(node)
        return ()

    def _looked_up_by_name(self, call: ast.Call) -> tuple[Alias, ...]:
        function = last_name(call.func)
        if function in ("import_module", "importorskip") and self.is_torchs(text_of(call.args[0])):
            found = [Alias(f"{text_of(call.args[0])}:")]
            optional = function == "importorskip"
        elif function == "getattr" and len(call.args) > 1 and text_of(call.args[1]).isidentifier():
            found = [alias.child(text_of(call.args[1])) for alias in self.meanings(call.args[0])]
            optional = len(call.args) > 2
        else:
            return ()
        if optional:
            return tuple(Alias(name, guard.plus(Guard(needs=(name,)))) for name, guard in found)
        return tuple(found)

    def branches(self, test: ast.AST) -> Branches:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self.branches(test.operand).negated()
        if isinstance(test, ast.BoolOp):
            combine = guards.all_of if isinstance(test.op, ast.And) else guards.any_of
            return combine(self.branches(value) for value in test.values)
        if isinstance(test, ast.Compare) and _is_none(test.comparators[0]):
            inner = self.branches(test.left)
            return inner if isinstance(test.ops[0], ast.IsNot | ast.NotEq) else inner.negated()
        if last_name(test) == "TYPE_CHECKING":
            return Branches(if_true=guards.OPAQUE)
        if isinstance(test, ast.Name) and self._flag(test.id) != NO_TEST:
            return self._flag(test.id)
        tested = self._tested_for(test)
        if tested:
            return guards.presence_test(tested)
        asks = []
        for node in _names_and_calls(test):
            if self._depends_on_torch(node):
                return OPAQUE_TEST
            if isinstance(node, ast.Name) and node.id in self.imported:
                asks.append(self.imported[node.id])
            elif isinstance(node, ast.Attribute) and last_name(node.value) in self.imported:
                asks.append(node.attr)
        if not asks:
            return NO_TEST
        return Branches(Guard(asks=tuple(asks)), Guard(asks=tuple(asks)))

    def _flag(self, variable: str) -> Branches:
        if variable in self.aliases or not self.outer:
            return self.flags.get(variable, NO_TEST)
        return self.outer._flag(variable)

    def _tested_for(self, test: ast.AST) -> tuple[str, ...]:
        """The names whose presence makes this expression true."""
        if isinstance(test, ast.Call) and test.args:
            function, last = last_name(test.func), text_of(test.args[-1])
            if function == "hasattr" and last.isidentifier():
                return tuple(alias.child(last).name for alias in self.meanings(test.args[0]))
            if function == "find_spec" and self.is_torchs(last):
                return (f"{last}:",)
        return tuple(name for name, guard in self.meanings(test) if name in guard.needs)

    def _depends_on_torch(self, node: ast.AST) -> bool:
        """Whether this part of a condition differs from one version of torch to the next."""
        if guards.names_torch_version(node):
            return True
        if isinstance(node, ast.Name):
            from_version = any(alias.name.endswith("__version__") for alias in self.lookup(node.id))
            return from_version or self._flag(node.id).if_true.tests_torch
        if isinstance(node, ast.Attribute) and node.attr in ("__version__", "__dict__"):
            return bool(self.meanings(node.value))
        if not isinstance(node, ast.Call):
            return False
        function = last_name(node.func)
        if function in _INTROSPECTION or (function == "getattr" and len(node.args) > 2):
            return any(self.meanings(part) for part in (node.func, *node.args[:1]))
        return False


def _names_and_calls(expression: ast.AST) -> list[ast.AST]:
    """ast.walk would take three times as long."""
    nodes: list[Any] = [expression]
    for node in nodes:  # the list grows
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, ast.Attribute):
            nodes.append(node.value)
        elif isinstance(node, ast.AST) and not isinstance(node, _ENDS):
            nodes += [getattr(node, field) for field in node._fields]
    return [node for node in nodes if isinstance(node, _TELLING)]


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _joined(earlier: tuple[Alias, ...], later: tuple[Alias, ...]) -> tuple[Alias, ...]:
    return tuple(dict.fromkeys(earlier + later))[-_MOST_MEANINGS:]

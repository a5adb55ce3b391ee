"""Walking a syntax tree through its conditions, so that each use of torch is noted with its guard."""

import ast
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pinbump.checks import guards
from pinbump.checks.guards import ATTRIBUTE_ERROR, UNGUARDED, Guard, last_name
from pinbump.checks.scopes import Alias, Namespace

ASSIGNMENT = " = _"
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.unaryop, str, int, type(None))


class Use(NamedTuple):
    name: str  # `module:attribute.attribute`
    form: str  # empty, ASSIGNMENT, or a call's arguments, as in `(_, *_, dim=_, **_)`
    line: int
    guarded: bool
    needs: tuple[str, ...]  # as in Guard
    instead_of: tuple[str, ...]
    asks: tuple[str, ...]

    @property
    def root(self) -> str:
        return self.name.partition(":")[0].partition(".")[0]


class GuardWalker:
    """Each kind of node goes to the method `_on_<kind>`, if there is one. These are for control flow."""

    def __init__(self, roots: Collection[str]) -> None:
        self.uses: list[Use] = []
        self._names = Namespace(roots)
        self._guard = UNGUARDED
        self._visitors: dict[type, Callable[[Any], None]] = {}

    def _visit(self, node: Any) -> None:
        kind = type(node)
        if kind not in self._visitors:
            # ast.NodeVisitor does this for every node, which takes as long as parsing does.
            default = _nothing if issubclass(kind, _LEAVES) else self._children
            self._visitors[kind] = getattr(self, f"_on_{kind.__name__}", default)
        self._visitors[kind](node)

    def _children(self, node: ast.AST) -> None:
        visitors = self._visitors
        for field in node._fields:
            child = getattr(node, field)
            visitors.get(type(child), self._visit)(child)

    def _on_list(self, nodes: Iterable[Any]) -> None:
        visitors = self._visitors
        for node in nodes:
            visitors.get(type(node), self._visit)(node)

    def _block(self, nodes: Iterable[ast.AST], guard: Guard = UNGUARDED) -> None:
        outer = self._guard
        self._guard = outer.plus(guard)
        self._on_list(nodes)
        self._guard = outer

    def _branch(self, nodes: Iterable[ast.AST], guard: Guard) -> None:
        self._names.open_branches += 1
        self._block(nodes, guard)
        self._names.open_branches -= 1

    def _use(self, alias: Alias, line: int, error: str = ATTRIBUTE_ERROR, form: str = "") -> None:
        guard = self._guard.plus(alias.guard)
        guarded = guard.opaque or error in guard.caught
        self.uses.append(Use(alias.name, form, line, guarded, guard.needs, guard.instead_of, guard.asks))

    def _on_If(self, node: ast.If) -> None:
        self._visit(node.test)
        if_true, if_false = self._names.branches(node.test)
        self._branch(node.body, if_true)
        self._branch(node.orelse, if_false)
        if if_true.tests_torch or if_false.tests_torch:
            self._note_flags(node.body, guards.Branches(if_true, if_false))
        # These last to the end of the enclosing block.
        if guards.leaves_quietly(node.body):
            self._guard = self._guard.plus(if_false)
        elif guards.leaves_quietly(node.orelse):
            self._guard = self._guard.plus(if_true)

    def _on_IfExp(self, node: ast.IfExp) -> None:
        self._visit(node.test)
        if_true, if_false = self._names.branches(node.test)
        self._block([node.body], if_true)
        self._block([node.orelse], if_false)

    def _on_BoolOp(self, node: ast.BoolOp) -> None:
        guard = UNGUARDED
        for value in node.values[:-1]:
            self._block([value], guard)
            if_true, if_false = self._names.branches(value)
            guard = guard.plus(if_true if isinstance(node.op, ast.And) else if_false)
        self._block(node.values[-1:], guard)

    def _on_Try(self, node: ast.Try) -> None:
        caught = frozenset().union(*map(guards.caught_by_handler, node.handlers))
        first = len(self.uses)
        self._branch(node.body, Guard(caught=caught))
        tried = tuple(dict.fromkeys(use.name for use in self.uses[first:]))
        outcome = guards.presence_test(tried if caught else ())
        for handler in node.handlers:
            self._branch(handler.body, outcome.if_false)
        self._branch(node.orelse, outcome.if_true)
        self._block(node.finalbody)
        self._note_flags(node.body + node.orelse, outcome)
        if any(guards.leaves_quietly(handler.body) for handler in node.handlers):
            self._guard = self._guard.plus(outcome.if_true)

    _on_TryStar = _on_Try

    def _note_flags(self, block: list[ast.stmt], test: guards.Branches) -> None:
        """`HAS_X = True` in a guarded block makes HAS_X stand for that guard."""
        for statement in block:
            if isinstance(statement, ast.Assign) and getattr(statement.value, "value", None) is True:
                self._names.flags[last_name(statement.targets[0])] = test

    def _on_With(self, node: ast.With) -> None:
        self._on_list(node.items)
        caught = frozenset().union(*(guards.caught_by_context(item.context_expr) for item in node.items))
        self._block(node.body, Guard(caught=caught))

    def _on_For(self, node: ast.For) -> None:
        self._visit(node.iter)
        self._visit(node.target)
        self._branch(node.body, UNGUARDED)
        self._branch(node.orelse, UNGUARDED)

    def _on_ListComp(self, node: ast.ListComp) -> None:
        outer = self._names
        self._names = Namespace(outer.roots, outer)
        guard = UNGUARDED
        for loop in node.generators:
            self._on_list([loop.iter, loop.target, *loop.ifs])
            guard = guard.plus(guards.all_of(map(self._names.branches, loop.ifs)).if_true)
        self._block([getattr(node, field) for field in node._fields if field != "generators"], guard)
        self._names = outer

    _on_SetComp = _on_DictComp = _on_GeneratorExp = _on_ListComp


def _nothing(node: object) -> None:
    pass

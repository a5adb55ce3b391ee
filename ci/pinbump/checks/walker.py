"""Walking a syntax tree through its conditions, so that each use of torch is noted with its guard."""

import ast
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pinbump.checks import guards
from pinbump.checks.guards import ATTRIBUTE_ERROR, CALL_ERROR, UNGUARDED, Guard, Term, negated
from pinbump.checks.scopes import Alias, Module, Namespace, is_standard

ASSIGNMENT, IMPORT = " = _", "import"
_LEAVES = (ast.Constant, str, int, type(None))
_HOLD_NO_CODE = ("ctx", "op", "ops", "conversion", "type_comment")


class Use(NamedTuple):
    name: str  # as in Alias
    form: str  # empty, IMPORT, ASSIGNMENT, or a call's arguments, as in `(_, *_, dim=_, **_)`
    line: int  # where the name ends
    survives_absence: bool = False  # the error is caught if the name is missing
    survives_refusal: bool = False  # or if the call is refused
    conditions: tuple[int, ...] = ()  # as in Guard
    literals: str = ""  # the call's arguments that the table of changes asks about, as in `mode='fast'`


class GuardWalker:
    """Each kind of node goes to the method `_on_<kind>`, if there is one. These are for control flow."""

    def __init__(self, roots: Collection[str], may_test_torch: bool) -> None:
        self.uses: list[Use] = []
        self.module = Module(roots, may_test_torch)
        self._names = Namespace(self.module)
        self._guard = UNGUARDED

    def _visit(self, node: Any) -> None:
        _visitor(type(self), type(node))(self, node)

    def _on_list(self, nodes: Iterable[Any]) -> None:
        walker = type(self)
        for node in nodes:
            if type(node) is not ast.Constant:
                _visitor(walker, type(node))(self, node)

    def _block(self, nodes: Iterable[ast.AST], guard: Guard = UNGUARDED) -> None:
        outer = self._guard
        self._guard = outer.plus(guard)
        self._on_list(nodes)
        self._guard = outer

    def _branch(self, nodes: Collection[ast.AST], condition: Term, guard: Guard | None = None) -> None:
        if nodes:
            self._names.open_branch(condition)
            self._block(nodes, guard or self.module.guard_of(condition))
            self._names.close_branch()

    def _from_here_on(self, condition: Term) -> None:
        """The condition holds to the end of the enclosing block."""
        self._guard = self._guard.plus(self.module.guard_of(condition))

    def _use(
        self, alias: Alias, node: Any, form: str = "", error: str = ATTRIBUTE_ERROR, literals: str = ""
    ) -> None:
        if not is_standard(alias.name):
            conditions, caught = self._guard.plus(alias.guard)
            self.uses.append(
                Use(
                    alias.name,
                    form,
                    node.end_lineno,
                    error in caught,
                    CALL_ERROR in caught,
                    conditions,
                    literals,
                )
            )

    def _on_If(self, node: ast.If) -> None:
        self._visit(node.test)
        test = self._names.term(node.test)
        self._narrowed_branch(node, test)
        self._branch(node.orelse, negated(test))
        if guards.leaves_quietly(node.body):
            self._from_here_on(negated(test))
        elif guards.leaves_quietly(node.orelse):
            self._from_here_on(test)

    def _narrowed_branch(self, node: ast.If, test: Term) -> None:
        """Under `if isinstance(x, Kind)`, x is of that kind."""
        aliases = self._names.aliases
        match node.test:
            case ast.Call(ast.Name("isinstance"), [ast.Name(variable), kind]) | ast.BoolOp(
                ast.And(), [ast.Call(ast.Name("isinstance"), [ast.Name(variable), kind]), *_]
            ) if variable in aliases:
                earlier, narrowed = aliases[variable], self._names.instances(kind)
                aliases[variable] = narrowed
                self._branch(node.body, test)
                if aliases[variable] is narrowed:
                    aliases[variable] = earlier
                elif aliases[variable] != earlier:
                    aliases[variable] = ()
            case _:
                self._branch(node.body, test)

    def _on_IfExp(self, node: ast.IfExp) -> None:
        self._visit(node.test)
        test = self._names.term(node.test)
        self._block([node.body], self.module.guard_of(test))
        self._block([node.orelse], self.module.guard_of(negated(test)))

    def _on_BoolOp(self, node: ast.BoolOp) -> None:
        outer = self._guard
        for value in node.values[:-1]:
            self._visit(value)
            test = self._names.term(value)
            self._from_here_on(test if isinstance(node.op, ast.And) else negated(test))
        self._visit(node.values[-1])
        self._guard = outer

    def _on_Try(self, node: ast.Try) -> None:
        caught = frozenset().union(*map(guards.caught_by_handler, node.handlers))
        first = len(self.uses)
        works: Term = ["works"]  # it is filled in once the body has been read
        self._branch(node.body, works, Guard(caught=caught))
        tried = [use for use in self.uses[first:] if use.form == IMPORT or self._names.is_torchs(use.name)]
        works += map(list, dict.fromkeys((use.name, use.form) for use in tried if caught))
        test = works if len(works) > 1 else None
        for handler in node.handlers:
            if handler.name:
                self._names.aliases[handler.name], self._names.values[handler.name] = (), None
            self._branch(handler.body, negated(test))
        self._branch(node.orelse, test)
        self._block(node.finalbody)
        if any(guards.leaves_quietly(handler.body) for handler in node.handlers):
            self._from_here_on(test)

    _on_TryStar = _on_Try

    def _on_With(self, node: ast.With) -> None:
        self._on_list(node.items)
        caught = frozenset().union(*(guards.caught_by_context(item.context_expr) for item in node.items))
        self._block(node.body, Guard(caught=caught))

    def _on_For(self, node: ast.For) -> None:
        self._visit(node.iter)
        self._visit(node.target)
        self._branch(node.body, None)
        self._branch(node.orelse, None)

    _on_AsyncFor = _on_For

    def _on_While(self, node: ast.While) -> None:
        self._visit(node.test)
        self._branch(node.body + node.orelse, None)

    def _on_match_case(self, node: ast.match_case) -> None:
        names, hidden = self._names, {}
        for part in ast.walk(node.pattern):
            if captured := getattr(part, "name", None) or getattr(part, "rest", None):
                hidden[captured] = names.lookup(captured)
                names.aliases[captured], names.values[captured] = (), None
        self._branch([node.pattern, *filter(None, [node.guard]), *node.body], None)
        if not names.outer:  # in a function the variable is local throughout
            names.aliases.update(hidden)

    def _on_ListComp(self, node: ast.ListComp) -> None:
        outer = self._names, self._guard
        self._names = Namespace(self.module, self._names)
        for loop in node.generators:
            self._on_list([loop.iter, loop.target])
            for test in loop.ifs:
                self._visit(test)
                self._from_here_on(self._names.term(test))
        self._on_list([getattr(node, field) for field in node._fields if field != "generators"])
        self._names, self._guard = outer

    _on_SetComp = _on_DictComp = _on_GeneratorExp = _on_ListComp


def _find_visitor(walker: type, kind: type) -> Callable[[Any, Any], None]:
    """ast.NodeVisitor works this out for every node, which takes as long as parsing does."""
    fields = [] if issubclass(kind, _LEAVES) else getattr(kind, "_fields", ())
    fields = [field for field in fields if field not in _HOLD_NO_CODE]

    def visit_children(self: GuardWalker, node: ast.AST) -> None:
        for field in fields:
            child = getattr(node, field, None)
            if child and type(child) is not ast.Constant:
                _visitor(walker, type(child))(self, child)

    return getattr(walker, f"_on_{kind.__name__}", visit_children)


_visitor: Callable[[type, type], Callable[[Any, Any], None]] = functools.cache(_find_visitor)

"""Every use of torch in one Python file, found by reading it."""

import ast
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pinbump.checks import guards
from pinbump.checks.guards import ATTRIBUTE_ERROR, CALL_ERROR, IMPORT_ERROR, UNGUARDED, Guard, last_name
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


class UseFinder:
    """Walks a module in the order in which it would run, keeping track of aliases and guards."""

    def __init__(self, roots: Collection[str], asks_version: bool) -> None:
        self.uses: list[Use] = []
        self.methods: dict[str, list[int]] = {}  # the lines that call each on an object of unknown type
        self._names = Namespace(roots)
        self._guard = UNGUARDED
        self._may_set_flags = asks_version
        self._bases: tuple[Alias, ...] = ()  # what `super()` means here
        self._not_tensors = {"self", "cls"}
        self._lazy_annotations = False
        self._functions: list[tuple[list[ast.stmt], Namespace, Guard, tuple[Alias, ...]]] = []
        self._visitors: dict[type, Callable[[Any], None]] = {}

    def read(self, module: ast.Module) -> None:
        self._block(module.body)
        # A function's body sees what its module binds further down. The list grows during the loop.
        for body, names, guard, bases in self._functions:
            self._names, self._guard, self._bases = names, guard, bases
            self._block(body)
        self._visitors.clear()  # they refer back to this object, which would keep the tree alive

    def _visit(self, node: Any) -> None:
        kind = type(node)
        if kind not in self._visitors:
            # ast.NodeVisitor does this for every node, which takes as long as parsing does.
            default = _nothing if issubclass(kind, _LEAVES) else self._children
            self._visitors[kind] = getattr(self, f"_on_{kind.__name__}", default)
        self._visitors[kind](node)

    def _children(self, node: ast.AST) -> None:
        for field in node._fields:
            self._visit(getattr(node, field))

    def _on_list(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self._visit(node)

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
        self.uses.append(Use(alias.name, form, line, guarded, guard.needs, guard.instead_of))

    def _bind(self, variable: str, aliases: Iterable[Alias]) -> None:
        bound = []
        for name, own_guard in aliases:
            guard = self._guard.plus(own_guard)
            if name.removesuffix(":") in self._names.roots:
                guard = UNGUARDED  # torch itself is there, wherever it was imported
            elif guard.caught:
                guard = guard._replace(caught=frozenset()).plus(Guard(needs=(name,)))
            bound.append(Alias(name, guard))
        self._names.bind(variable, tuple(bound))

    def _on_Import(self, node: ast.Import) -> None:
        for item in node.names:
            variable = item.asname or item.name.partition(".")[0]
            self._not_tensors.add(variable)
            if self._names.is_torchs(item.name):
                self._use(Alias(f"{item.name}:"), item.lineno, IMPORT_ERROR)
                self._bind(variable, [Alias(f"{item.name if item.asname else variable}:")])
            else:
                self._names.bind(variable)

    def _on_ImportFrom(self, node: ast.ImportFrom) -> None:
        from_torch = not node.level and self._names.is_torchs(node.module or "")
        for item in node.names:
            variable = item.asname or item.name
            self._not_tensors.add(variable)
            if (node.module, item.name) == ("__future__", "annotations"):
                self._lazy_annotations = True
            if not from_torch:
                self._names.bind(variable)
            elif item.name == "*":
                self._use(Alias(f"{node.module}:"), item.lineno, IMPORT_ERROR)
                self._names.starred.append(Alias(f"{node.module}:", self._guard))
            else:
                # The variable cannot be missing unless the import failed, so what guards one guards both.
                alias = Alias(f"{node.module}:{item.name}")
                self._use(alias, item.lineno, IMPORT_ERROR)
                self._bind(variable, [alias])

    def _on_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._names.shared.update(node.names)

    _on_Nonlocal = _on_Global

    def _on_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            for alias in self._names.lookup(node.id):
                self._use(alias, node.lineno)
        else:
            self._names.bind(node.id)

    def _on_Attribute(self, node: ast.Attribute) -> None:
        form = ASSIGNMENT if isinstance(node.ctx, ast.Store) else ""
        for alias in self._names.meanings(node):
            self._use(alias, node.lineno, form=form)
        start = node.value
        while isinstance(start, ast.Attribute):
            start = start.value
        if not isinstance(start, ast.Name):
            self._visit(start)

    def _on_Call(self, node: ast.Call) -> None:
        function = node.func
        self._visit(function)
        self._on_list(node.args)
        for keyword in node.keywords:
            self._visit(keyword.value)
        called = self._names.meanings(function)
        for alias in called:
            self._use(alias, node.lineno, CALL_ERROR, _arguments(node))
        for alias in self._names.meanings(node):
            self._use(alias, node.lineno, IMPORT_ERROR if alias.name.endswith(":") else ATTRIBUTE_ERROR)
        if isinstance(function, ast.Attribute) and not called:
            self._method_call(node, function)

    def _method_call(self, node: ast.Call, method: ast.Attribute) -> None:
        owner = method.value
        if isinstance(owner, ast.Call) and last_name(owner.func) == "super":
            for base in self._bases:
                self._use(base.child(method.attr), node.lineno)
                self._use(base.child(method.attr), node.lineno, CALL_ERROR, _arguments(node, with_self=True))
        elif self._guard == UNGUARDED and getattr(owner, "id", "") not in self._not_tensors:
            self.methods.setdefault(method.attr, []).append(method.end_lineno or node.lineno)

    def _on_Assign(self, node: ast.Assign) -> None:
        self._visit(node.value)
        for target in node.targets:
            self._assign(target, node.value)

    def _on_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation, evaluated=not self._names.outer)
        if node.value:
            self._visit(node.value)
            self._assign(node.target, node.value)

    def _on_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._visit(node.value)
        self._assign(node.target, node.value)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, self._names.meanings(value))
            if self._may_set_flags and _could_be_a_flag(value):
                self._names.flags[target.id] = self._names.branches(value)
        elif isinstance(target, ast.Tuple) and len(target.elts) == len(getattr(value, "elts", ())):
            for each, its_value in zip(target.elts, getattr(value, "elts", ()), strict=True):
                self._assign(each, its_value)
        elif isinstance(target, ast.Tuple) and self._may_set_flags:  # major, minor = torch.__version__...
            for each in target.elts:
                self._assign(each, ast.Starred(value))
        else:
            self._visit(target)

    def _annotation(self, node: ast.expr | None, *, evaluated: bool = True) -> None:
        if node:
            self._block([node], UNGUARDED if evaluated and not self._lazy_annotations else guards.OPAQUE)

    def _on_If(self, node: ast.If) -> None:
        self._visit(node.test)
        if_true, if_false = self._names.branches(node.test)
        self._branch(node.body, if_true)
        self._branch(node.orelse, if_false)
        if if_true != UNGUARDED:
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

    def _decorators(self, decorators: list[ast.expr]) -> Guard:
        """Visit them, and return the guard of those that skip a test."""
        self._on_list(decorators)
        guard = UNGUARDED
        for decorator in decorators:
            if isinstance(decorator, ast.Call) and decorator.args:
                kind = last_name(decorator.func).lower()
                if kind in ("skipif", "skipunless"):
                    if_true, if_false = self._names.branches(decorator.args[0])
                    guard = guard.plus(if_false if kind == "skipif" else if_true)
        return guard

    def _on_ClassDef(self, node: ast.ClassDef) -> None:
        guard = self._decorators(node.decorator_list)
        self._on_list([*node.bases, *node.keywords])
        outer = self._names, self._bases
        self._bases = self._names.meanings(node.bases[0]) if len(node.bases) == 1 else ()
        self._names = Namespace(self._names.roots, self._names, is_class=True)
        self._block(node.body, guard)
        self._names, self._bases = outer
        self._names.bind(node.name)

    def _on_FunctionDef(self, node: ast.FunctionDef) -> None:
        guard = self._decorators(node.decorator_list)
        self._annotation(node.returns)
        self._define(node.args, node.body, guard)
        self._names.bind(node.name)
        last = node.body[-1]
        if self._may_set_flags and isinstance(last, ast.Return) and last.value:
            self._names.flags[node.name] = self._names.branches(last.value)

    _on_AsyncFunctionDef = _on_FunctionDef

    def _on_Lambda(self, node: ast.Lambda) -> None:
        self._define(node.args, [ast.Expr(node.body)], UNGUARDED)

    def _define(self, arguments: ast.arguments, body: list[ast.stmt], guard: Guard) -> None:
        self._on_list([*arguments.defaults, *arguments.kw_defaults])
        names = Namespace(self._names.roots, self._names.seen_from_functions())
        named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        for parameter in filter(None, (*named, arguments.vararg, arguments.kwarg)):
            self._annotation(parameter.annotation)
            names.bind(parameter.arg)
        # A `try` around a definition has ended by the time the function is called.
        guard = self._guard.plus(guard)._replace(caught=frozenset())
        self._functions.append((body, names, guard, self._bases))


def _nothing(node: object) -> None:
    pass


def _could_be_a_flag(value: ast.expr) -> bool:
    return not isinstance(value, ast.Constant | ast.Dict | ast.List | ast.JoinedStr | ast.Lambda)


def _arguments(call: ast.Call, *, with_self: bool = False) -> str:
    plain = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    parts = ["_"] * (len(plain) + with_self)
    if len(plain) < len(call.args):
        parts.append("*_")
    parts += sorted(f"{keyword.arg}=_" for keyword in call.keywords if keyword.arg)
    if any(not keyword.arg for keyword in call.keywords):
        parts.append("**_")
    return f"({', '.join(parts)})"

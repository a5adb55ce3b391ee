"""Every use of torch in one Python file, found by reading it."""

import ast
from collections.abc import Collection, Iterable

from pinbump.checks import guards
from pinbump.checks.guards import ATTRIBUTE_ERROR, CALL_ERROR, IMPORT_ERROR, UNGUARDED, Guard, last_name
from pinbump.checks.scopes import Alias, Namespace
from pinbump.checks.walker import ASSIGNMENT, GuardWalker


class UseFinder(GuardWalker):
    """Walks a module in the order in which it would run, keeping track of aliases."""

    def __init__(self, roots: Collection[str], may_set_flags: bool) -> None:
        super().__init__(roots)
        self.methods: dict[str, list[int]] = {}  # the lines that call each on an object of unknown type
        self.flags: dict[str, list[str]] = {}  # each test of torch that others may import, as in Scan
        self._may_set_flags = may_set_flags
        self._bases: tuple[Alias, ...] = ()  # what `super()` means here
        self._not_tensors = {"self", "cls"}
        self._lazy_annotations = False
        self._functions: list[tuple[list[ast.stmt], Namespace, Guard, tuple[Alias, ...]]] = []

    def read(self, module: ast.Module) -> None:
        self._block(module.body)
        for flag, (if_true, _) in self._names.flags.items():
            if if_true.tests_torch:
                self.flags[flag] = [] if if_true.opaque else [*if_true.needs, *if_true.instead_of]
        # A function's body sees what its module binds further down. The list grows during the loop.
        for body, names, guard, bases in self._functions:
            self._names, self._guard, self._bases = names, guard, bases
            self._block(body)
        self._visitors.clear()  # they refer back to this object, which would keep the tree alive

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
                self._names.imported[variable] = variable

    def _on_ImportFrom(self, node: ast.ImportFrom) -> None:
        from_torch = not node.level and self._names.is_torchs(node.module or "")
        for item in node.names:
            variable = item.asname or item.name
            self._not_tensors.add(variable)
            if (node.module, item.name) == ("__future__", "annotations"):
                self._lazy_annotations = True
            if not from_torch:
                self._names.bind(variable)
                self._names.imported[variable] = item.name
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
        for alias in self._names.meanings(node):  # as from getattr and import_module
            self._use(alias, node.lineno, IMPORT_ERROR if alias.name.endswith(":") else ATTRIBUTE_ERROR)
        if last_name(function) == "partial" and node.args:
            # More arguments may follow, as if the call ended with `**rest`.
            begun = ast.Call(
                node.args[0], node.args[1:], [*node.keywords, ast.keyword(None, ast.Constant(None))]
            )
            for alias in self._names.meanings(begun.func):
                self._use(alias, node.lineno, CALL_ERROR, _arguments(begun))
        elif isinstance(function, ast.Attribute) and not called:
            self._method_call(node, function)

    def _method_call(self, node: ast.Call, method: ast.Attribute) -> None:
        owner = method.value
        if isinstance(owner, ast.Call) and last_name(owner.func) == "super":
            for base in self._bases:
                self._use(base.child(method.attr), node.lineno)
                self._use(base.child(method.attr), node.lineno, CALL_ERROR, _arguments(node, with_self=True))
        elif getattr(owner, "id", "") not in self._not_tensors:
            guard = self._guard
            if not guard.tests_torch and ATTRIBUTE_ERROR not in guard.caught:
                self.methods.setdefault(method.attr, []).append(method.end_lineno or node.lineno)

    def _on_Assign(self, node: ast.Assign) -> None:
        self._visit(node.value)
        for target in node.targets:
            self._assign(target, node.value)

    def _on_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation, evaluated=self._names.is_class or not self._names.outer)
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
                self._assign(each, ast.Starred(value, ast.Load()))
        else:
            self._visit(target)

    def _annotation(self, node: ast.expr | None, *, evaluated: bool = True) -> None:
        if node:
            self._block([node], UNGUARDED if evaluated and not self._lazy_annotations else guards.OPAQUE)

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

"""Every use of an imported name in one Python file, and what the file defines, found by reading it."""

import ast
import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pinbump.checks import guards
from pinbump.checks.guards import ATTRIBUTE_ERROR, IMPORT_ERROR, UNGUARDED, Guard, Term, last_name, text_of
from pinbump.checks.scopes import PRESENT, Alias, Namespace, is_standard
from pinbump.checks.walker import ASSIGNMENT, IMPORT, GuardWalker

_LONGEST_HELPER = 12  # statements of a function whose result is worked out
_TAKES_NO_INSTANCE = ("staticmethod", "classmethod", "__new__", "__init_subclass__", "__class_getitem__")
_SETS_BY_NAME = ("register_buffer", "register_parameter", "register_module", "add_module")


class ClassFacts(NamedTuple):
    bases: list[str]  # as in Alias, or empty for one that is unknown
    members: dict[str, str]  # all that its body and its methods set, each with its meaning if it has one


class _Function(NamedTuple):
    body: list[ast.stmt]
    names: Namespace
    guard: Guard
    owner: str  # the class that it stands in
    helper: ast.FunctionDef | None  # its definition, if a condition may call it


class UseFinder(GuardWalker):
    """Walks a module in the order in which it would run, keeping track of aliases."""

    def __init__(self, roots: Collection[str], keywords: Collection[str], may_test_torch: bool) -> None:
        """The values of `keywords` are noted where they are literals."""
        super().__init__(roots, may_test_torch)
        self.top = self._names
        # By name and conditions, the lines that call a method of an object of unknown type.
        self.methods: dict[tuple[str, tuple[int, ...]], list[int]] = {}
        self.classes: dict[str, ClassFacts] = {}
        self.helpers: dict[str, Term] = {}  # what each short function gives
        self._keywords = keywords
        self._class = ""
        self._lazy_annotations = False
        self._functions: list[_Function] = []
        self._returns: list[tuple[Term, Term]] | None = None

    def read(self, body: list[ast.stmt]) -> None:
        self._block(body)
        # A function's body sees what its module binds further down. The list grows during the loop.
        for function in self._functions:
            self._names, self._guard, self._class = function.names, function.guard, function.owner
            self._returns = [] if function.helper else None
            self._block(function.body)
            if function.helper:
                self.helpers[function.helper.name] = self._summary(function.helper)

    def _summary(self, function: ast.FunctionDef) -> Term:
        result: Term = None
        for condition, value in reversed(self._returns or []):
            result = ["if", condition, value, result] if condition != ["and"] else value
        parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        if function.args.vararg:
            parameters.append(f"*{function.args.vararg.arg}")
        return result and [
            "function",
            " ".join(parameters),
            [*map(self.top.term, function.args.defaults)],
            result,
        ]

    def _on_Return(self, node: ast.Return) -> None:
        self._visit(node.value)
        if self._returns is not None:
            self._returns.append((["and", *self._names.branches], self._names.term(node.value)))

    def _bind(self, variable: str, aliases: Iterable[Alias], value: Term) -> None:
        bound = []
        for name, own_guard in aliases:
            conditions, caught = self._guard.plus(own_guard)
            alias = Alias(name, Guard(conditions))
            if name.removesuffix(":") in self.module.roots or name.endswith("()"):
                alias = Alias(name)  # torch itself is there wherever it was imported, and so is a value
            elif caught:
                alias = self._names.if_present(alias)
                if self._names.is_torchs(name) and not guards.mentions_version(value):
                    value = PRESENT
            bound.append(alias)
        self._names.bind(variable, tuple(bound), value)

    def _on_Import(self, node: ast.Import) -> None:
        for item in node.names:
            variable = item.asname or item.name.partition(".")[0]
            name = f"{item.name if item.asname else variable}:"
            self._use(Alias(f"{item.name}:"), item, IMPORT, IMPORT_ERROR)
            self._bind(variable, [Alias(name)], ["name", name])

    def _on_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for item in node.names:
            if (module, item.name) == ("__future__", "annotations"):
                self._lazy_annotations = True
            # The variable cannot be missing unless the import failed, so what guards one guards both.
            alias = Alias(f"{module}:{item.name.strip('*')}")
            self._use(alias, item, IMPORT, IMPORT_ERROR)
            if item.name != "*":
                self._bind(item.asname or item.name, [alias], ["name", alias.name])
            elif not is_standard(module):
                self.module.starred.append(Alias(alias.name, self._guard))

    def _on_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._names.shared.update(node.names)

    _on_Nonlocal = _on_Global

    def _on_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            for alias in self._names.lookup(node.id):
                if "()" not in alias.name:
                    self._use(alias, node)
        else:
            self._names.bind(node.id)

    def _on_Attribute(self, node: ast.Attribute) -> None:
        is_store = isinstance(node.ctx, ast.Store)
        for alias in self._names.meanings(node):
            self._use(alias, node, ASSIGNMENT if is_store else "")
        if is_store:
            self._set_member(node.value, node.attr, ())
        self._visit_start(node)

    def _visit_start(self, node: ast.expr) -> None:
        """Visit what a chain of attributes starts with, unless that is a variable."""
        while isinstance(node, ast.Attribute):
            node = node.value
        if not isinstance(node, ast.Name):
            self._visit(node)

    def _set_member(self, owner: ast.expr, attribute: str, meanings: tuple[Alias, ...]) -> None:
        if self._class and Alias(f":{self._class}()") in self._names.meanings(owner):
            meaning = meanings[0].name if len(meanings) == 1 and not self._names.branches else ""
            members = self.classes[self._class].members
            members[attribute] = meaning if members.get(attribute, meaning) == meaning else ""

    def _on_Call(self, node: ast.Call) -> None:
        function = node.func
        called, word = self._names.meanings(function), last_name(function)
        self._visit_start(function)
        if node.args:
            self._on_list(node.args)
        for keyword in node.keywords:
            self._visit(keyword.value)
        if isinstance(function, ast.Attribute):
            called = called or self._inherited(function)
            is_known = any("()" not in alias.name for alias in called)
            if not is_known and ATTRIBUTE_ERROR not in self._guard.caught:
                self.methods.setdefault((word, self._guard.conditions), []).append(function.end_lineno or 0)
            if word in _SETS_BY_NAME and node.args:
                self._set_member(function.value, text_of(node.args[0]), ())
        if called:
            self._call(called, function, node)
        if word == "partial" and node.args:
            # More arguments may follow, as if the call ended with `**rest`.
            rest = [*node.keywords, ast.keyword(None, ast.Constant(None))]
            self._call(
                self._names.meanings(node.args[0]), node.args[0], ast.Call(function, node.args[1:], rest)
            )
        elif word in ("patch", "compile"):
            self._options(called, node)
        elif word in ("getattr", "import_module", "importorskip"):
            for alias in self._names.looked_up_by_name(node):
                is_module = alias.name.endswith(":")
                self._use(alias, node, *((IMPORT, IMPORT_ERROR) if is_module else ()))

    def _call(self, called: tuple[Alias, ...], function: ast.expr, call: ast.Call) -> None:
        for alias in called:
            if not is_standard(alias.name):
                self._use(alias, function, _arguments(call), literals=self._literals(call))

    def _literals(self, call: ast.Call) -> str:
        literals = []
        for each in call.keywords:
            if each.arg in self._keywords and isinstance(each.value, ast.Constant):
                literals.append(f"{each.arg}={each.value.value!r}")
        match call.args:
            case [ast.Set() | ast.SetComp() | ast.Call(ast.Name("set")), *_]:
                literals.append("set()")
        return " ".join(literals)

    def _inherited(self, method: ast.Attribute) -> tuple[Alias, ...]:
        """What `super().method` means."""
        is_super = isinstance(method.value, ast.Call) and last_name(method.value.func) == "super"
        bases = self.classes[self._class].bases if is_super and self._class else []
        return (Alias(bases[0]).called().child(method.attr),) if len(bases) == 1 and bases[0] else ()

    def _options(self, called: tuple[Alias, ...], call: ast.Call) -> None:
        """`config.patch` and `torch.compile` set options of torch's configuration by their names."""
        for name, guard in called:
            keywords = {each.arg: each.value for each in call.keywords if each.arg}
            if name.endswith(("config.patch", "config:patch")) and self._names.is_torchs(name):
                config, given = name.removesuffix("patch"), call.args[:1]
            elif name == "torch:compile" and "backend" not in keywords and "options" in keywords:
                config, given, keywords = "torch._inductor.config:", [keywords["options"]], {}
            else:
                continue
            texts = [key for each in given for key in getattr(each, "keys", [each]) if key]
            for option, node in (*keywords.items(), *((text_of(key), key) for key in texts)):
                if option:
                    self._use(Alias(config + option.replace("-", "_"), guard), node, ASSIGNMENT)

    def _on_Assign(self, node: ast.Assign) -> None:
        self._visit(node.value)
        for target in node.targets:
            self._assign(target, node.value)

    def _on_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation, evaluated=self._names.is_class or not self._names.outer)
        self._visit(node.value)
        declared = self._names.instances(node.annotation)
        if node.value or self._names.is_class:
            self._assign(node.target, node.value, declared)

    def _on_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._visit(node.value)
        self._assign(node.target, node.value)

    def _on_withitem(self, node: ast.withitem) -> None:
        self._visit(node.context_expr)
        entered = self._names.meanings(node.context_expr) if node.optional_vars else ()
        if node.optional_vars:
            self._assign(
                node.optional_vars, None, tuple(each.child("__enter__").called() for each in entered)
            )

    def _assign(self, target: ast.expr, value: ast.expr | None, declared: tuple[Alias, ...] = ()) -> None:
        meanings = self._names.meanings(value) if value else ()
        if not meanings or (declared and "()" in meanings[0].name):
            meanings = declared
        has_value = self.module.may_test_torch or not self._names.outer
        if isinstance(target, ast.Name):
            self._bind(target.id, meanings, self._names.term(value) if has_value else None)
        elif isinstance(target, ast.Attribute):
            for alias in self._names.meanings(target):
                self._use(alias, target, ASSIGNMENT)
            self._set_member(target.value, target.attr, meanings)
            self._visit_start(target)
        elif isinstance(target, ast.Tuple) and len(target.elts) == len(getattr(value, "elts", ())):
            for each, its_value in zip(target.elts, getattr(value, "elts", ()), strict=True):
                self._assign(each, its_value)
        elif isinstance(target, ast.Tuple) and value and has_value:  # major, minor = torch.__version__...
            for index, each in enumerate(target.elts):
                after_star = any(isinstance(earlier, ast.Starred) for earlier in target.elts[:index])
                place = ast.Constant(index - len(target.elts) if after_star else index)
                self._assign(each, ast.Subscript(value, place, ast.Load()))
        else:
            self._visit(target)

    def _annotation(self, node: ast.expr | None, *, evaluated: bool = True) -> None:
        if node:
            self._block([node], UNGUARDED if evaluated and not self._lazy_annotations else guards.NEVER_FAILS)

    def _decorators(self, decorators: list[ast.expr]) -> Guard:
        """Visit them, and return the guard of those that skip a test."""
        self._on_list(decorators)
        guard = UNGUARDED
        for decorator in decorators:
            kind = last_name(getattr(decorator, "func", decorator)).lower()
            if kind == "skip":
                guard = guard.plus(self.module.guard_of(guards.OPAQUE))
            elif kind in ("skipif", "skipunless") and isinstance(decorator, ast.Call) and decorator.args:
                test = self._names.term(decorator.args[0])
                guard = guard.plus(self.module.guard_of(guards.negated(test) if kind == "skipif" else test))
        return guard

    def _on_ClassDef(self, node: ast.ClassDef) -> None:
        guard = self._decorators(node.decorator_list)
        self._on_list([*node.bases, *node.keywords])
        is_unique = self._names is self.top and node.name not in self.classes
        key = node.name if is_unique else f"{node.name}@{node.lineno}"
        bases = [
            self._names.meanings(base.value if isinstance(base, ast.Subscript) else base)
            for base in node.bases
        ]
        # A decorator, as `dataclass` does, may give the class its constructor.
        members = {"__init__": ""} if node.decorator_list else {}
        self.classes[key] = ClassFacts([each[0].name if len(each) == 1 else "" for each in bases], members)
        outer = self._names, self._class
        self._names, self._class = Namespace(self.module, self._names, is_class=True), key
        self._block(node.body, guard)
        for member, meanings in self._names.aliases.items():
            members[member] = meanings[0].name if len(meanings) == 1 else ""
        self._names, self._class = outer
        self._names.bind(node.name, (Alias(f":{key}"),))

    def _on_FunctionDef(self, node: ast.FunctionDef) -> None:
        guard = self._decorators(node.decorator_list)
        self._annotation(node.returns)
        is_helper = (
            self.module.may_test_torch and self._names is self.top and len(node.body) <= _LONGEST_HELPER
        )
        names = self._define(node.args, node.body, guard, node if is_helper else None)
        marks = {node.name, *map(last_name, node.decorator_list)}
        if self._names.is_class and node.args.args and marks.isdisjoint(_TAKES_NO_INSTANCE):
            names.bind(node.args.args[0].arg, (Alias(f":{self._class}()"),))
        self._names.bind(node.name, value=["name", f":{node.name}"] if is_helper else None)

    _on_AsyncFunctionDef = _on_FunctionDef

    def _on_Lambda(self, node: ast.Lambda) -> None:
        self._define(node.args, [ast.Expr(node.body)], UNGUARDED, None)

    def _define(
        self, arguments: ast.arguments, body: list[ast.stmt], guard: Guard, helper: ast.FunctionDef | None
    ) -> Namespace:
        self._on_list([*arguments.defaults, *arguments.kw_defaults])
        names = Namespace(self.module, self._names.seen_from_functions())
        for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
            self._annotation(each.annotation)
            names.bind(each.arg, self._names.instances(each.annotation), helper and ["parameter", each.arg])
        for rest in filter(None, (arguments.vararg, arguments.kwarg)):
            self._annotation(rest.annotation)
            names.bind(rest.arg, value=helper and ["parameter", rest.arg])
        # A `try` around a definition has ended by the time the function is called.
        guard = self._guard.plus(guard)._replace(caught=frozenset())
        self._functions.append(_Function(body, names, guard, self._class, helper))
        return names


def _arguments(call: ast.Call) -> str:
    keywords = tuple([keyword.arg for keyword in call.keywords]) if call.keywords else ()
    return _form(len(call.args), list(map(type, call.args)).count(ast.Starred), keywords)


@functools.cache
def _form(positional: int, starred: int, keywords: tuple[str | None, ...]) -> str:
    parts = ["_"] * (positional - starred) + ["*_"] * bool(starred)
    parts += sorted(f"{keyword}=_" for keyword in keywords if keyword) + ["**_"] * (None in keywords)
    return f"({', '.join(parts)})"

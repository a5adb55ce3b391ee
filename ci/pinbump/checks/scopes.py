"""Which object an expression stands for, and what a condition tests."""

import ast
import builtins
import functools
import sys
from collections.abc import Collection
from typing import NamedTuple

from pinbump.checks.guards import (
    OPAQUE,
    TYPE_CHECKING,
    UNGUARDED,
    Guard,
    Term,
    bounded,
    is_version_flag,
    last_name,
    mentions_version,
    negated,
    text_of,
)

PRESENT: Term = ["constant", "present"]  # the value of an optional name that exists
_MOST_MEANINGS = 4  # of one variable that is set in several branches
_MOST_CALLS = 3  # in one name
_MOST_ITEMS = 8
_LISTS_ATTRIBUTES = ("dir", "vars", "__dict__", "__all__", "overloads")


class Alias(NamedTuple):
    """An object, as `module:attribute.attribute`, and the guard under which it was bound.

    `()` stands for what a call gives, as in `torch:Tensor().names`. The module is as the file wrote it,
    so it may be relative, and is empty for the file's own definitions.
    """

    name: str
    guard: Guard = UNGUARDED

    def child(self, attributes: str) -> "Alias":
        joint = "" if self.name.endswith(":") else "."
        return Alias(f"{self.name}{joint}{attributes}", self.guard)

    def called(self) -> "Alias":
        return Alias(f"{self.name}()", self.guard)


@functools.cache
def root_of(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


@functools.lru_cache(maxsize=1 << 16)
def _children(owners: tuple[Alias, ...], attribute: str) -> tuple[Alias, ...]:
    return tuple(alias.child(attribute) for alias in owners)


class Module:
    """What all the scopes of one file share."""

    def __init__(self, roots: Collection[str], may_test_torch: bool) -> None:
        self.roots = roots
        self.may_test_torch = may_test_torch  # if not, there is no need to know what its variables hold
        self.starred: list[Alias] = []
        self.conditions: list[Term] = []

    def guard_of(self, condition: Term) -> Guard:
        if not condition:
            return UNGUARDED
        self.conditions.append(condition)
        return Guard((len(self.conditions) - 1,))


class Namespace:
    """The variables of a module, class or function."""

    def __init__(self, module: Module, outer: "Namespace | None" = None, *, is_class: bool = False) -> None:
        self.module = module
        self.is_class = is_class
        self.outer = outer
        self.aliases: dict[str, tuple[Alias, ...]] = {}
        self.values: dict[str, Term] = {}
        self.shared: set[str] = set()  # declared global or nonlocal
        self.branches: list[Term] = []  # the condition of each branch that is open
        self._rebound: list[dict[str, tuple[Alias, ...]]] = []  # for each, what variables meant before it

    def seen_from_functions(self) -> "Namespace":
        """A method does not see its class's variables."""
        return self.outer.seen_from_functions() if self.is_class and self.outer else self

    def open_branch(self, condition: Term) -> None:
        self.branches.append(condition)
        self._rebound.append({})

    def close_branch(self) -> None:
        """A variable that may hold values of several types has no known type."""
        self.branches.pop()
        for variable, earlier in self._rebound.pop().items():
            kept = (each for each in self.aliases[variable] if "()" not in each.name or each in earlier)
            self.aliases[variable] = tuple(kept)

    def bind(self, variable: str, aliases: tuple[Alias, ...] = (), value: Term = None) -> None:
        if variable in self.shared and self.outer:
            self.outer.aliases[variable] = _joined(self.outer.lookup(variable), aliases)
            self.outer.values[variable] = _unknown([value, self.outer.values.get(variable)])
            return
        if self.branches:
            earlier = self.aliases.get(variable, ())
            self._rebound[-1].setdefault(variable, earlier)
            aliases = _joined(earlier, aliases)
            # On any other path a variable that is first bound here has no value, or is bound later.
            if variable in self.aliases and (value or self.values.get(variable)):
                value = ["if", ["and", *self.branches], value, self.values.get(variable)]
        self.aliases[variable], self.values[variable] = aliases, value and bounded(value)

    def _holder_of(self, variable: str) -> "Namespace | None":
        namespace: Namespace | None = self
        while namespace and variable not in namespace.aliases:
            namespace = namespace.outer
        return namespace

    def lookup(self, variable: str) -> tuple[Alias, ...]:
        namespace: Namespace | None = self
        while namespace:
            if variable in namespace.aliases:
                return namespace.aliases[variable]
            namespace = namespace.outer
        if not self.module.starred or hasattr(builtins, variable):
            return ()
        return tuple(module.child(variable) for module in self.module.starred)

    def is_torchs(self, name: str) -> bool:
        return root_of(name) in self.module.roots

    def meanings(self, node: ast.AST) -> tuple[Alias, ...]:
        if isinstance(node, ast.Name):
            return self.lookup(node.id)
        if isinstance(node, ast.Attribute):
            owners = self.meanings(node.value)
            return owners and _children(owners, node.attr)
        if not isinstance(node, ast.Call):
            return ()
        return self.looked_up_by_name(node) or tuple(
            [each.called() for each in self.meanings(node.func) if self._is_worth_following(each.name)]
        )

    def _is_worth_following(self, called: str) -> bool:
        """What a method of another module's class gives is never known."""
        calls = called.count("()")
        if called.startswith(":") or self.is_torchs(called):
            return calls < _MOST_CALLS
        return not calls and not is_standard(called)

    def instances(self, annotation: ast.AST | None) -> tuple[Alias, ...]:
        """What a variable with this annotation holds. Of a union, only one with None is known."""
        match annotation:
            case ast.Name() | ast.Attribute():
                return tuple(alias.called() for alias in self.meanings(annotation))
            case ast.Constant(str(text)) if all(part.isidentifier() for part in text.split(".")):
                variable, _, rest = text.partition(".")
                return tuple((each.child(rest) if rest else each).called() for each in self.lookup(variable))
            case ast.BinOp(kind, ast.BitOr(), ast.Constant(None)) | ast.BinOp(ast.Constant(None), _, kind):
                return self.instances(kind)
            case ast.Subscript(generic, kind) if last_name(generic) == "Optional":
                return self.instances(kind)
        return ()

    def looked_up_by_name(self, call: ast.Call) -> tuple[Alias, ...]:
        function = last_name(call.func)
        if function in ("import_module", "importorskip") and call.args and text_of(call.args[0]):
            found = [Alias(f"{text_of(call.args[0])}:")]
            optional = function == "importorskip"
        elif function == "getattr" and len(call.args) > 1 and text_of(call.args[1]).isidentifier():
            found = [alias.child(text_of(call.args[1])) for alias in self.meanings(call.args[0])]
            optional = len(call.args) > 2
        else:
            return ()
        return tuple(map(self.if_present, found) if optional else found)

    def if_present(self, alias: Alias) -> Alias:
        return Alias(alias.name, alias.guard.plus(self.module.guard_of(["works", [alias.name, ""]])))

    def term(self, node: ast.AST | None) -> Term:
        """The expression in a form that can be worked out for a cell, with none of it run."""
        if isinstance(node, ast.Name):
            return self._variable(node.id)
        match node:
            case ast.Constant(value) if isinstance(value, int | float | str | None):
                return ["constant", value]
            case ast.Attribute(owner, attribute):
                return _attribute(self.term(owner), attribute)
            case ast.Call():
                return self._call(node)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [right]) if self._listed(left, right):
                return (
                    self._listed(left, right)
                    if isinstance(sign, ast.In)
                    else negated(self._listed(left, right))
                )
            case ast.Compare(left, signs, rights):
                pairs = zip(signs, [left, *rights], rights, strict=False)
                parts = [self._operation(type(sign).__name__, *sides) for sign, *sides in pairs]
                return parts[0] if len(parts) == 1 else _logic("and", parts)
            case ast.UnaryOp(ast.Not(), operand):
                return negated(self.term(operand))
            case ast.BoolOp(sign, values):
                return _logic(type(sign).__name__.lower(), [self.term(value) for value in values])
            case ast.IfExp():
                return _logic("if", [self.term(part) for part in (node.test, node.body, node.orelse)])
            case ast.UnaryOp(sign, operand):
                return self._operation(type(sign).__name__, operand)
            case ast.BinOp(left, sign, right):
                return self._operation(type(sign).__name__, left, right)
            case ast.Subscript(owner, index):
                return self._operation("Subscript", owner, index)
            case ast.Slice():
                parts = [node.lower, node.upper, node.step]
                return self._operation("Slice", *(part or ast.Constant(None) for part in parts))
            case ast.Tuple(items) | ast.List(items) | ast.JoinedStr(items) if len(items) <= _MOST_ITEMS:
                return self._operation(type(node).__name__, *items)
            case ast.FormattedValue(value, -1, None) | ast.NamedExpr(_, value):
                return self.term(value)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return self._comprehension(item, loop)
        return None

    def _variable(self, variable: str) -> Term:
        holder = self._holder_of(variable)
        value = holder and holder.values.get(variable)
        if variable == "TYPE_CHECKING":
            return TYPE_CHECKING
        if not value and is_version_flag(variable):
            return OPAQUE
        if holder:
            return value
        if hasattr(builtins, variable):
            return ["name", f"builtins:{variable}"]
        return ["name", f":{variable}"] if self.module.starred else None

    def _operation(self, kind: str, *operands: ast.AST) -> Term:
        terms = [self.term(operand) for operand in operands]
        return ["operation", kind, *terms] if all(terms) else _unknown(terms)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> Term:
        items, variable = self.term(loop.iter), last_name(loop.target)
        if not items or loop.ifs or not variable:
            return _unknown([items])
        inner = Namespace(self.module, self)
        inner.bind(variable, value=["parameter", variable])
        return ["each", items, variable, inner.term(item)]

    def _call(self, call: ast.Call) -> Term:
        function = last_name(call.func)
        last = text_of(call.args[-1]) if call.args else ""
        if function == "hasattr" and last.isidentifier():
            return self._has(call.args[0], last)
        if function == "find_spec" and self.is_torchs(last):
            return ["works", [f"{last}:", ""]]
        if function == "getattr" and len(call.args) > 1 and text_of(call.args[1]).isidentifier():
            attribute = text_of(call.args[1])
            if len(call.args) == 2 or attribute == "__version__":
                return _attribute(self.term(call.args[0]), attribute)
            has = self._has(call.args[0], attribute)
            return has and ["if", has, PRESENT, self.term(call.args[2])]
        if function in ("hasattr", "getattr") and call.args:
            return (
                OPAQUE if any(self._is_torch_module(each) for each in self.meanings(call.args[0])) else None
            )
        called = self.term(call.func)
        if not called and not self.module.may_test_torch:
            return None
        arguments = [self.term(argument) for argument in call.args]
        keywords = [
            [keyword.arg and f"{keyword.arg}=", self.term(keyword.value)] for keyword in call.keywords
        ]
        if called and all(arguments) and all(name and value for name, value in keywords):
            return ["call", called, arguments, keywords]
        return _unknown([called, *arguments, *(value for _, value in keywords)])

    def _is_torch_module(self, alias: Alias) -> bool:
        return self.is_torchs(alias.name) and "()" not in alias.name

    def _has(self, owner: ast.expr, attribute: str) -> Term:
        names = [[alias.child(attribute).name, ""] for alias in self.meanings(owner)]
        return ["works", *names] if names else None

    def _listed(self, item: ast.expr, collection: ast.expr) -> Term:
        """The test that `"x" in dir(torch)` and its like make."""
        if not text_of(item).isidentifier():
            return None
        match collection:
            case (
                ast.Call(ast.Name(how), [owner])
                | ast.Call(ast.Attribute(owner, how))
                | ast.Attribute(owner, how)
            ):
                return self._has(owner, text_of(item)) if how in _LISTS_ATTRIBUTES else None
        return None


@functools.cache
def is_standard(name: str) -> bool:
    return root_of(name) in sys.stdlib_module_names


def _attribute(owner: Term, attribute: str) -> Term:
    if attribute == "TYPE_CHECKING":
        return TYPE_CHECKING
    if not owner and is_version_flag(attribute):
        return OPAQUE
    if owner and owner[0] == "name":
        return ["name", Alias(owner[1]).child(attribute).name]
    return owner and ["attribute", owner, attribute]


def _logic(kind: str, parts: list[Term]) -> Term:
    return [kind, *parts] if any(part and part[0] != "constant" for part in parts) else None


def _unknown(parts: list[Term]) -> Term:
    return (
        OPAQUE if any(part and part[0] != "constant" and mentions_version(part) for part in parts) else None
    )


def _joined(earlier: tuple[Alias, ...], later: tuple[Alias, ...]) -> tuple[Alias, ...]:
    kept = tuple(alias for alias in earlier if "()" not in alias.name)
    return tuple(dict.fromkeys(kept + later))[-_MOST_MEANINGS:]

"""What stands between a line of source and a torch that lacks what the line uses."""

import ast
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

IMPORT_ERROR, ATTRIBUTE_ERROR, CALL_ERROR = "ImportError", "AttributeError", "TypeError"
_EVERY_ERROR = frozenset({IMPORT_ERROR, ATTRIBUTE_ERROR, CALL_ERROR})
_CAUGHT_BY = {
    "BaseException": _EVERY_ERROR,
    "Exception": _EVERY_ERROR,
    "ModuleNotFoundError": frozenset({IMPORT_ERROR}),
    **{name: frozenset({name}) for name in _EVERY_ERROR},
}
_CATCHING_CONTEXTS = ("suppress", "raises", "assertRaises", "assertRaisesRegex")
# As in TORCH_VERSION, is_torch_greater_or_equal, _TORCH_GE_2_4, TORCH_1_13 and IS_PT_2.
_VERSION_FLAG = re.compile(
    r"(?i)(?<![a-z])(py)?torch_?(\w*version|v?\d|(is_)?(greater|less|at_?least|newer|older|[gl][te]q?(?![a-z])))"
    r"|version\w*_(py)?torch|(?<![a-z])pt_?(\d|version)"
)


class Guard(NamedTuple):
    """The conditions around a line. The names are of torch's objects, as in `Use.name`."""

    opaque: bool = False  # a test that pinbump does not evaluate, such as one of torch's version
    needs: tuple[str, ...] = ()  # the line runs only if all of these exist
    instead_of: tuple[str, ...] = ()  # it runs only if one of these is missing
    asks: tuple[
        str, ...
    ] = ()  # imported names that it depends on, which may be another file's tests of torch
    caught: frozenset[str] = frozenset()

    @property
    def tests_torch(self) -> bool:
        return self.opaque or bool(self.needs or self.instead_of)

    def plus(self, other: "Guard") -> "Guard":
        if other == UNGUARDED:
            return self
        if self == UNGUARDED:
            return other
        return Guard(
            self.opaque or other.opaque,
            tuple(dict.fromkeys(self.needs + other.needs)),
            tuple(dict.fromkeys(self.instead_of + other.instead_of)),
            tuple(dict.fromkeys(self.asks + other.asks)),
            self.caught | other.caught,
        )


UNGUARDED = Guard()
OPAQUE = Guard(opaque=True)


class Branches(NamedTuple):
    """What a condition says of the code that runs when it is true, and when it is false."""

    if_true: Guard = UNGUARDED
    if_false: Guard = UNGUARDED

    def negated(self) -> "Branches":
        return Branches(self.if_false, self.if_true)


NO_TEST = Branches()
OPAQUE_TEST = Branches(OPAQUE, OPAQUE)


def presence_test(names: tuple[str, ...]) -> Branches:
    return Branches(Guard(needs=names), Guard(instead_of=names))


def all_of(parts: Iterable[Branches]) -> Branches:
    """`a and b`. Its being false does not say which part was, so no part can be evaluated there."""
    if_true, if_false = UNGUARDED, UNGUARDED
    for part in parts:
        if_true = if_true.plus(part.if_true)
        if_false = if_false.plus(OPAQUE if part.if_false.tests_torch else part.if_false)
    return Branches(if_true, if_false)


def any_of(parts: Iterable[Branches]) -> Branches:
    return all_of(part.negated() for part in parts).negated()


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def text_of(node: ast.AST) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""


def names_torch_version(node: ast.AST) -> bool:
    """Whether this is a flag or a helper, defined anywhere, that tells torch's version."""
    if isinstance(node, ast.Call):
        asks = last_name(node.func).lower()
        about_torch = any(text_of(argument).startswith("torch") for argument in node.args)
        return about_torch and any(word in asks for word in ("version", "distribution", "requirement"))
    return _is_version_flag(last_name(node))


@functools.cache
def _is_version_flag(name: str) -> bool:
    return bool(_VERSION_FLAG.search(name))


def caught_by_handler(handler: ast.ExceptHandler) -> frozenset[str]:
    if isinstance(handler.body[-1], ast.Raise):
        return frozenset()  # it only rewords the error
    return _caught_by([handler.type]) if handler.type else _EVERY_ERROR


def caught_by_context(context: ast.expr) -> frozenset[str]:
    if isinstance(context, ast.Call) and last_name(context.func) in _CATCHING_CONTEXTS:
        return _caught_by(context.args)
    return frozenset()


def _caught_by(types: list[ast.expr]) -> frozenset[str]:
    caught: frozenset[str] = frozenset()
    for node in types:
        if isinstance(node, ast.Tuple):
            caught |= _caught_by(node.elts)
        else:
            caught |= _CAUGHT_BY.get(last_name(node), frozenset())
    return caught


def leaves_quietly(block: list[ast.stmt]) -> bool:
    """Whether a block ends by stepping round the code after it. To raise an error is to break either way."""
    if not block:
        return False
    last = block[-1]
    if isinstance(last, ast.Return | ast.Continue | ast.Break):
        return True
    action = getattr(last, "exc", None) or getattr(last, "value", None)
    return isinstance(action, ast.Call) and last_name(action.func).lower() in ("skip", "skiptest")

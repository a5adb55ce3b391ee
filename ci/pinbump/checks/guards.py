"""What stands between a line of source and a torch that lacks what the line uses."""

import ast
import functools
import re
from typing import Any, NamedTuple

IMPORT_ERROR, ATTRIBUTE_ERROR, CALL_ERROR = "ImportError", "AttributeError", "TypeError"
_EVERY_ERROR = frozenset({IMPORT_ERROR, ATTRIBUTE_ERROR, CALL_ERROR})
_CAUGHT_BY = {
    "BaseException": _EVERY_ERROR,
    "Exception": _EVERY_ERROR,
    "ModuleNotFoundError": frozenset({IMPORT_ERROR}),
    **{name: frozenset({name}) for name in _EVERY_ERROR},
}
_LONGEST_TERM = 4000
_CATCHING_CONTEXTS = ("suppress", "raises", "assertRaises", "assertRaisesRegex")
# As in TORCH_VERSION, is_torch_greater_or_equal, _TORCH_GE_2_4, TORCH_1_13 and IS_PT_2.
_VERSION_FLAG = re.compile(
    r"(?i)(?<![a-z])(py)?torch_?(\w*version|v?\d|(is_)?(greater|less|at_?least|newer|older|[gl][te]q?(?![a-z])))"
    r"|version\w*_(py)?torch|(?<![a-z])pt_?(\d|version)"
)


# An expression as JSON: a list that starts with its kind, or None if its value cannot be known.
# scopes.py makes terms, and conditions.py lists their kinds and works them out.
Term = Any
OPAQUE: Term = ["opaque"]  # it depends on torch's version in a way that cannot be worked out
TYPE_CHECKING: Term = ["opaque", "only a type checker comes here"]


class Guard(NamedTuple):
    """What surrounds a line."""

    conditions: tuple[int, ...] = ()  # it runs only if these hold; each is a place in Scan.conditions
    caught: frozenset[str] = frozenset()

    def plus(self, other: "Guard") -> "Guard":
        if other == UNGUARDED:
            return self
        if self == UNGUARDED:
            return other
        return Guard(tuple(dict.fromkeys(self.conditions + other.conditions)), self.caught | other.caught)


UNGUARDED = Guard()
NEVER_FAILS = Guard(caught=_EVERY_ERROR)


def negated(term: Term) -> Term:
    return None if not term or term == TYPE_CHECKING else ["not", term]


def bounded(term: Term) -> Term:
    """Give up on a term that has grown too long. Each variable in one is replaced by its whole value."""
    if len(str(term)) <= _LONGEST_TERM:
        return term
    return OPAQUE if mentions_version(term) else None


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def text_of(node: ast.AST) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""


@functools.cache
def is_version_flag(name: str) -> bool:
    """Whether a variable or function whose definition is out of sight is named as a test of torch."""
    return bool(_VERSION_FLAG.search(name))


def mentions_version(term: Term) -> bool:
    if not isinstance(term, list) or not term:
        return False
    if term[0] == "name":
        last = re.split(r"[:.]", term[1])[-1]
        return is_version_flag(last) or ("__version__" in term[1] and term[1].startswith("torch"))
    is_query = term[0] == "call" and re.search(r"(?i)version|distribution|requirement", str(term[1]))
    if is_query and any(each[0] == "constant" and str(each[1]).startswith("torch") for each in term[2]):
        return True
    return term[0] == "opaque" or any(map(mentions_version, term))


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

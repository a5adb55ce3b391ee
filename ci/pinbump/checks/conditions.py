"""Working out whether a condition of the source holds in a cell, from what the cell says of its torch.

No code of the project runs. Only the operations and functions that are listed here are applied.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pinbump.checks.guards import Term, mentions_version
from pinbump.checks.lookups import Lookup
from pinbump.checks.scopes import root_of

_VERSION = "torch:__version__"
SIGNATURE = "signature"  # the form that asks for a function's parameters
_INSPECTS = re.compile(r"inspect:(signature|getfullargspec)")


class Truth(Enum):
    HOLDS = "holds"
    FAILS = "fails"
    FREE = "free"  # it depends on something other than torch, so it may hold
    OPAQUE = "opaque"  # it depends on torch, and cannot be worked out


def _product(left: Any, right: Any) -> Any:
    return float(left) * float(right) if isinstance(left + right, int | float) else None


_COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{kind: getattr(operator, name) for kind, name in _COMPARISONS.items()},
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": _product,
    "USub": operator.neg,
    "Subscript": operator.getitem,
    "Slice": slice,
    "Tuple": lambda *items: items,
    "List": lambda *items: list(items),
    "JoinedStr": lambda *parts: "".join(map(str, parts)),
}
_TEXT_METHODS = (
    "split rsplit partition rpartition startswith endswith strip lstrip rstrip replace join isdigit"
)
_ATTRIBUTES: dict[type, list[str]] = {
    str: _TEXT_METHODS.split(),
    Version: [
        "major",
        "minor",
        "micro",
        "release",
        "base_version",
        "public",
        "is_prerelease",
        "is_devrelease",
    ],
    SpecifierSet: ["contains"],
    re.Match: ["group", "groups"],
    SimpleNamespace: ["parameters", "args", "version"],
}


class _TorchVersion(str):
    """Compares as `torch.__version__` does: as a version, with text or a tuple."""

    def compare(self, sign: Callable[[Any, Any], bool], other: Any) -> bool:
        text = ".".join(map(str, other)) if isinstance(other, tuple | list) else str(other)
        try:
            return sign(Version(str(self)), Version(text))
        except InvalidVersion:
            return sign(str(self), other)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"builtins:{kind.__name__}": kind for kind in (int, float, str, bool, tuple, list, len, any, all)},
    **{
        f"re:{function.__name__}": function
        for function in (re.match, re.search, re.findall, re.split, re.sub)
    },
    **{f"operator:{name}": getattr(operator, name) for name in _COMPARISONS.values()},
    "builtins:map": lambda function, items: [function(item) for item in items],
    "builtins:callable": bool,  # of an optional name, which is None where torch lacks it
}
# Each of these has several homes, such as packaging, setuptools and distutils.
_BY_LAST_NAME: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("parse", "parse_version", "Version", "LooseVersion", "StrictVersion"), Version),
    "TorchVersion": _TorchVersion,
    "SpecifierSet": SpecifierSet,
}


def questions_of(term: Term, roots: Collection[str]) -> Iterator[tuple[str, str]]:
    """The names and forms that the cell must be asked about. A term with none does not test torch."""
    match term:
        case ["constant", _]:
            return
        case ["works", *uses]:
            yield from ((name, form) for name, form in uses if name)
        case ["call", ["name", str(function)], [["name", str(name)]], _] if _INSPECTS.fullmatch(function):
            if root_of(name) in roots:
                yield name, SIGNATURE
        case ["name", str(name)] if root_of(name) in roots and "__version__" in name:
            yield "".join(name.partition("__version__")[:2]), ""
        case [*parts]:
            if term[:1] in (["name"], ["call"], ["opaque"]) and mentions_version(term):
                yield _VERSION, ""
            for part in parts:
                yield from questions_of(part, roots)


class Conditions:
    def __init__(self, lookups: Mapping[str, Lookup]) -> None:
        self._lookups = lookups

    def truth(self, term: Term, scope: Mapping[str, Any] = {}) -> Truth:
        """`scope` holds the parameters of the function that the term stands in."""
        match term:
            case ["not", inner]:
                truth = self.truth(inner, scope)
                return {Truth.HOLDS: Truth.FAILS, Truth.FAILS: Truth.HOLDS}.get(truth, truth)
            case ["and", *parts]:
                return all_hold([self.truth(part, scope) for part in parts])
            case ["or", *parts]:
                found = [self.truth(part, scope) for part in parts]
                return next(
                    each for each in (Truth.HOLDS, Truth.FREE, Truth.OPAQUE, Truth.FAILS) if each in found
                )
            case ["works", *uses]:
                return all_hold([self._works(name, form) for name, form in uses] or [Truth.FREE])
        try:
            return Truth.HOLDS if self._value(term, scope) else Truth.FAILS
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            re.error,
        ):
            is_of_torch = mentions_version(term) or "inspect:" in str(term)
            return Truth.OPAQUE if is_of_torch else Truth.FREE

    def _works(self, name: str, form: str) -> Truth:
        if not name or self._lookups[name].is_unknown:
            return Truth.FREE
        return (
            Truth.FAILS if self._lookups[name].error or form in self._lookups[name].refusals else Truth.HOLDS
        )

    def _holds(self, term: Term, scope: Mapping[str, Any]) -> bool:
        return {Truth.HOLDS: True, Truth.FAILS: False}[self.truth(term, scope)]

    def _value(self, term: Term, scope: Mapping[str, Any]) -> Any:
        """Raises one of the errors that `truth` catches if the value cannot be known."""
        match term:
            case ["constant", value]:
                return value
            case ["parameter", name]:
                return scope[name]
            case ["name", name]:
                return self._named(name)
            case ["attribute", owner, attribute]:
                return _attribute(self._value(owner, scope), attribute)
            case ["operation", kind, *operands]:
                return _operate(kind, [self._value(each, scope) for each in operands])
            case ["call", ["name", function], [["name", name]], _] if _INSPECTS.fullmatch(function):
                parameters = list(self._lookups[name].parameters)  # type: ignore[arg-type]
                return SimpleNamespace(parameters=parameters, args=parameters)
            case ["call", function, arguments, keywords]:
                named = {name[:-1]: self._value(value, scope) for name, value in keywords}
                return self._value(function, scope)(
                    *(self._value(each, scope) for each in arguments), **named
                )
            case ["function", parameters, defaults, result]:
                return lambda *given, **named: self._value(
                    result, self._bound(parameters.split(), defaults, given) | named
                )
            case ["each", items, variable, item]:
                return [self._value(item, {**scope, variable: each}) for each in self._value(items, scope)]
            case ["if", test, if_true, if_false]:
                return self._value(if_true if self._holds(test, scope) else if_false, scope)
            case ["not" | "and" | "or" | "works", *_]:
                return self._holds(term, scope)
        raise LookupError(term)

    def _bound(self, parameters: list[str], defaults: list[Term], given: tuple[Any, ...]) -> dict[str, Any]:
        plain = [name for name in parameters if not name.startswith("*")]
        scope = {name[1:]: given[len(plain) :] for name in parameters if name.startswith("*")}
        for name, default in zip(reversed(plain), reversed(defaults), strict=False):
            if default:
                scope[name] = self._value(default, {})
        return scope | dict(zip(plain, given, strict=False))

    def _named(self, name: str) -> Any:
        owner, found, rest = name.partition("__version__")
        if found:
            lookup = self._lookups[owner + found]
            value: Any = _TorchVersion(lookup.version) if lookup.compares_as_version else lookup.version
            if not value:
                raise LookupError(name)
            return _attribute(value, rest[1:]) if rest else value
        dotted = name.replace(":", ".")
        if re.fullmatch(r"importlib[._]metadata\.version", dotted):
            return self._installed_version
        if dotted in ("pkg_resources.get_distribution", "importlib.metadata.distribution"):
            return lambda package: SimpleNamespace(version=self._installed_version(package))
        return _FUNCTIONS.get(name) or _BY_LAST_NAME[dotted.rpartition(".")[2]]

    def _installed_version(self, package: str) -> str:
        return str(self._named({"torch": _VERSION}[package]))


def all_hold(truths: list[Truth]) -> Truth:
    return next((each for each in (Truth.FAILS, Truth.OPAQUE, Truth.FREE) if each in truths), Truth.HOLDS)


def _attribute(owner: Any, attribute: str) -> Any:
    if not any(isinstance(owner, kind) and attribute in names for kind, names in _ATTRIBUTES.items()):
        raise LookupError(attribute)
    return getattr(owner, attribute)


def _operate(kind: str, operands: list[Any]) -> Any:
    sign = _OPERATIONS[kind]
    if kind in _COMPARISONS and isinstance(operands[0], _TorchVersion):
        return operands[0].compare(sign, operands[1])
    if kind in _COMPARISONS and isinstance(operands[1], _TorchVersion):
        return operands[1].compare(lambda version, other: sign(other, version), operands[0])
    return sign(*operands)

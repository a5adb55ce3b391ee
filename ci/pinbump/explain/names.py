"""A name or a signature that torch no longer has. It is on no traceback, so the error's words lead to it."""

import ast
import re
from collections.abc import Iterator, Sequence

from pinbump.checks.changes import changes_named
from pinbump.explain.changes import DEPRECATION, CodeStatement
from pinbump.explain.torches import Torches, TorchSource
from pinbump.model.explanation import Lead

_MODULE = r"(?P<module>torch(?:\.\w+){0,20})"
_MISSING = (
    re.compile(rf"module '{_MODULE}' has no attribute '(?P<name>\w+)'"),
    re.compile(rf"cannot import name '(?P<name>\w+)' from '{_MODULE}'"),
    re.compile(rf"No module named '{_MODULE}\.(?P<name>\w+)'"),
)
_MISSING_METHOD = re.compile(r"AttributeError: (?:type object )?'(\w+)' (?:object )?has no attribute '(\w+)'")
_BAD_CALL = re.compile(r"TypeError: ([\w.]{1,200})\(\) (?:got |missing \d|takes )")
_SAYS_REMOVED = re.compile(r"(?:has been|have been|was|were|is now) removed|deprecated", re.I)


def name_leads(text: str, torches: Torches) -> list[Lead]:
    leads = [
        Lead("removed", f"{name}, which the baseline has in {place}", True)
        for name, place, _ in _removed(text, torches)
    ]
    for name in dict.fromkeys(_BAD_CALL.findall(text)):
        before, now = torches.old.functions_named(name), torches.new.functions_named(name)
        if len(before) == len(now) == 1:  # otherwise the error does not say which was called
            [old], [(path, new)] = before.values(), now.items()
            if (was := _signature(old)) != _signature(new):
                leads.append(Lead("signature", f"{was} → {_signature(new)} in {path}:{new.at[0]}", True))
    return leads


def is_announced(text: str, headline: str, torches: Torches, warned: Sequence[str]) -> bool:
    """Whether the error is of a removal that torch told of. `warned` holds the baseline's deprecations."""
    sources = {f"{each['module']}.{each['name']}": "" for form in _MISSING for each in form.finditer(text)}
    sources |= {name: source for name, _, source in _removed(text, torches)}
    for name, source in sources.items():
        word = re.compile(rf"\b{name.rpartition('.')[2]}\b")
        if changes_named(name) or DEPRECATION.search(source) or any(map(word.search, warned)):
            return True
    return bool(_SAYS_REMOVED.search(headline))


def _removed(text: str, torches: Torches) -> Iterator[tuple[str, str, str]]:
    """Each name, with its place and its source on the baseline."""
    named = ((each["module"], each["name"]) for form in _MISSING for each in form.finditer(text))
    for module, name in dict.fromkeys(named):
        found = _definition(torches.old, module, name)
        if found and not _definition(torches.new, module, name):
            yield f"{module}.{name}", *found
    for name in dict.fromkeys(map(".".join, _MISSING_METHOD.findall(text))):
        before = torches.old.functions_named(name)
        if before and not torches.new.functions_named(name):
            path, method = next(iter(before.items()))
            yield name, f"{path}:{method.at[0]}", method.source


def _signature(function: CodeStatement) -> str:
    node = function.node
    if not isinstance(node, ast.FunctionDef):
        return ""
    arguments = ast.parse(f"def f({ast.unparse(node.args)}): pass")
    for argument in (each for each in ast.walk(arguments) if isinstance(each, ast.arg)):
        argument.annotation = None
    return node.name + ast.unparse(arguments).removeprefix("def f").rpartition(":")[0]


def _definition(torch: TorchSource, module: str, name: str) -> tuple[str, str] | None:
    folder = module.replace(".", "/")
    for path in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
        if file := torch.file(path):
            return path, "\n".join(each.source for each in file.statements.get(("warnings.warn(…)",), ()))
    for path in (f"{folder}.py", f"{folder}/__init__.py"):
        if (file := torch.file(path)) and (found := file.defined((name,))):
            elsewhere = torch.functions_named(name).values() if found[0].imported else ()
            return f"{path}:{found[0].at[0]}", "\n".join(each.source for each in (*found, *elsewhere))
    return None

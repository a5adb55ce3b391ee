"""A name or a signature that torch no longer has. It is on no traceback, so the error's words lead to it."""

import re
from dataclasses import replace

from pinbump.explain.source import TorchFile, TorchFunction
from pinbump.explain.torches import TorchSource
from pinbump.model.explanation import Lead

_MODULE = r"(?P<module>torch(?:\.\w+){0,20})"
_MISSING = (
    re.compile(rf"module '{_MODULE}' has no attribute '(?P<name>\w+)'"),
    re.compile(rf"cannot import name '(?P<name>\w+)' from '{_MODULE}'"),
    re.compile(rf"No module named '{_MODULE}\.(?P<name>\w+)'"),
)
_MISSING_METHOD = re.compile(r"AttributeError: (?:type object )?'(\w+)' (?:object )?has no attribute '(\w+)'")
_BAD_CALL = re.compile(r"TypeError: ([\w.]{1,200})\(\) (?:got |missing \d|takes )")


def name_leads(text: str, old: TorchSource, new: TorchSource) -> list[Lead]:
    if not old.is_present:
        return []
    try:
        leads = [
            *_removed_names(text, old, new),
            *_removed_methods(text, old, new),
            *_signatures(text, old, new),
        ]
    except (OSError, SyntaxError, ValueError):
        return []
    return [replace(lead, in_error=True) for lead in leads]


def _removed_methods(text: str, old: TorchSource, new: TorchSource) -> list[Lead]:
    leads = []
    for name in dict.fromkeys(map(".".join, _MISSING_METHOD.findall(text))):
        before = _functions(old, name)
        if before and not _functions(new, name):
            path, method = next(iter(before.items()))
            leads.append(Lead("removed", f"{name}, which the baseline has in {path}:{method.header}"))
    return leads


def _signatures(text: str, old: TorchSource, new: TorchSource) -> list[Lead]:
    leads = []
    for name in dict.fromkeys(_BAD_CALL.findall(text)):
        before, now = _functions(old, name), _functions(new, name)
        if len(before) != 1 or len(now) != 1:
            continue  # the error does not say which of them was called
        [old_function], [(path, function)] = before.values(), now.items()
        if (was := _signature(old_function)) != _signature(function):
            leads.append(Lead("signature", f"{was} → {_signature(function)} in {path}:{function.header}"))
    return leads


def _functions(torch: TorchSource, qualified_name: str) -> dict[str, TorchFunction]:
    found = torch.functions_named(qualified_name.rpartition(".")[2])
    return {path: function for path, function in found if function.qualified_name == qualified_name}


def _signature(function: TorchFunction) -> str:
    return function.statements[0].key.rpartition("def ")[2].removesuffix(":")


def _removed_names(text: str, old: TorchSource, new: TorchSource) -> list[Lead]:
    leads = []
    for pattern in _MISSING:
        for module, name in dict.fromkeys((each["module"], each["name"]) for each in pattern.finditer(text)):
            place = _definition(old, module, name)
            if place and not _definition(new, module, name):
                leads.append(Lead("removed", f"{module}.{name}, which the baseline has in {place}"))
    return leads


def _definition(torch: TorchSource, module: str, name: str) -> str:
    if submodule := _module(torch, f"{module}.{name}"):
        return submodule[0]
    found = _module(torch, module)
    if not found:
        return ""
    path, file = found
    # A definition, an assignment or an import, on one line or in a list of names.
    binding = (
        rf"^(?:(?:def|class) {name}\b|{name} *[:=]|from .* import .*\b{name}\b|    (?:\w+ as )?{name},$)"
    )
    if bound := re.search(binding, file.text, re.M):
        row = file.text.count("\n", 0, bound.start()) + 1
        return f"{path}:{row}"
    return ""


def _module(torch: TorchSource, module: str) -> tuple[str, TorchFile] | None:
    folder = module.replace(".", "/")
    for path in (f"{folder}.py", f"{folder}/__init__.py"):
        if file := torch.file(path):
            return path, file
    return None

"""Runs inside a cell, and finds a public home for a name that is missing from its old place."""

from __future__ import annotations

import itertools
import re
import sys
from collections import defaultdict
from pathlib import Path

_DEFINITION = re.compile(rb"\n(?:def|class) (\w+)")
_MOST_NAMESAKES = 3  # more than this, and the name is too common to say anything


class Moves:
    def __init__(self) -> None:
        self._homes: dict[str, dict[str, set[str]]] = {}

    def elsewhere(self, name: str, found: str) -> str:
        """`found` is the part of `name` that exists. If a module is gone, what it held is sought too."""
        root, *rest = name.split(".")
        if rest[:1] in (["ops"], ["Tensor"]) or found not in sys.modules:
            return ""
        if root not in self._homes:
            self._homes[root] = _homes_in(root)
        for part in name.split(".")[found.count(".") + 1 :][:2]:
            homes = [
                home
                for home in self._homes[root].get(part, ())
                if home != found and "._" not in f"{home}.{part}"
            ]
            if not homes:
                continue
            best = min(homes, key=lambda home: (-_shared(home, name), len(home), home))
            if _shared(best, name) > 1 or len(homes) <= _MOST_NAMESAKES:
                return f"{best}.{part}"
        return ""


def _shared(one: str, other: str) -> int:
    pairs = zip(one.split("."), other.split("."))
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _homes_in(root: str) -> dict[str, set[str]]:
    """The modules that define each name. They are read and not imported, since there are thousands."""
    homes: dict[str, set[str]] = defaultdict(set)
    package = Path(str(sys.modules[root].__file__)).parent
    for file in package.rglob("*.py"):
        parts = [
            part for part in file.relative_to(package.parent).with_suffix("").parts if part != "__init__"
        ]
        if any(part.startswith("_") for part in parts):
            continue
        homes[parts[-1]].add(".".join(parts[:-1]))
        for name in _DEFINITION.findall(b"\n" + file.read_bytes()):
            homes[name.decode()].add(".".join(parts))
    # Public modules also offer what compiled code or a private module defines.
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == root and "._" not in module_name:
            contents = getattr(module, "__dict__", {})
            compiled = [name for name, value in contents.items() if type(value) is type(len)]
            for name in contents.get("__all__") or compiled:
                homes[name].add(module_name)
    return homes

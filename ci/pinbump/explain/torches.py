"""One cell's torch, as source files."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pinbump.explain.source import TorchFile, TorchFunction

_DEF = re.compile(rb"def (\w+)\(")
_NO_PYTHON = ("include", "lib", "__pycache__")


class TorchSource:
    """Reads each file once, and only when it is asked for."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self._files: dict[str, TorchFile | None] = {}

    @property
    def is_present(self) -> bool:
        return (self._site / "torch").is_dir()

    def file(self, path: str) -> TorchFile | None:
        """`path` is from site-packages, and comes from a traceback that any test may have printed."""
        if path not in self._files:
            self._files[path] = None
            if ".." not in path.split("/") and os.path.isfile(self._site / path):
                self._files[path] = TorchFile((self._site / path).read_text("utf-8-sig", "replace"))
        return self._files[path]

    def functions_named(self, name: str) -> Iterator[tuple[str, TorchFunction]]:
        """In any file. The first call reads all of torch, which takes about a quarter of a second."""
        for path in self._definers.get(name.encode(), ()):
            if file := self.file(path):
                yield from ((path, function) for function in file.functions if function.name == name)

    @cached_property
    def _definers(self) -> dict[bytes, list[str]]:
        definers: dict[bytes, list[str]] = {}
        for folder, folders, names in os.walk(self._site / "torch"):
            folders[:] = sorted(name for name in folders if name not in _NO_PYTHON)
            prefix = Path(folder).relative_to(self._site).as_posix()
            for name in sorted(name for name in names if name.endswith(".py")):
                path = f"{prefix}/{name}"
                for defined in set(_DEF.findall(Path(folder, name).read_bytes())):
                    definers.setdefault(defined, []).append(path)
        return definers
